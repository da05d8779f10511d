//! A report as a CSV file.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

use super::controls::{Subject, stats_query};
use crate::transfer::as_spreadsheet_text;
use crate::wire::api::{CSV_MEDIA_TYPE, Point, Report, Share};
use crate::wire::clicks::Calendar;
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::service::auth::Access;

fn attachment(name: &str, bytes: Vec<u8>) -> Response {
    let disposition = format!("attachment; filename={name}");
    ([(CONTENT_TYPE, CSV_MEDIA_TYPE), (CONTENT_DISPOSITION, disposition.as_str())], bytes).into_response()
}

fn series_and_breakdowns(report: &Report) -> csv::Result<Vec<u8>> {
    let calendar = Calendar::named(&report.timezone).expect("the report was made in this zone");
    let mut out = csv::Writer::from_writer(Vec::new());
    out.write_record(["by", "name", "people", "bots"])?;
    for &Point { at, clicks, bot_clicks } in &report.series {
        out.serialize((report.interval, report.interval.name(at, &calendar), clicks - bot_clicks, bot_clicks))?;
    }
    for (kind, shares) in report.breakdowns() {
        for Share { name, clicks } in shares {
            out.serialize((kind, as_spreadsheet_text(name), clicks, ""))?;
        }
    }
    Ok(out.into_inner().map_err(|error| error.into_error())?)
}

/// The series and the breakdowns, of a link or of the overview.
pub async fn report_csv(request: ConsoleRequest) -> Page {
    let stats = &request.services.stats;
    let report = if let Some(code) = request.query.get("code") {
        stats.for_link(request.require(Access::LinkReader)?, code, &stats_query(&request, Subject::Link)?).await?.report
    } else {
        stats.overview(request.require(Access::Reader)?, &stats_query(&request, Subject::Overview)?).await?.report
    };
    Ok(attachment("clicks.csv", series_and_breakdowns(&report).expect("a Vec takes any write")))
}

/// A row for each link.
pub async fn links_csv(request: ConsoleRequest) -> Page {
    let (caller, query) = (request.require(Access::Reader)?, stats_query(&request, Subject::Overview)?);
    Ok(attachment("links.csv", request.services.stats.links_csv(caller, &query).await?.bytes))
}
