//! The overview, and the part of a link's page that shows its clicks.

use maud::{Markup, html};

use super::controls::{self, Subject};
use super::{chart, figures};
use crate::wire::Problem;
use crate::wire::api::{Report, Stats, StatsQuery};
use crate::wire::clicks::Calendar;
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{empty_state, url_text};
use crate::writer::console::wording::sentence;
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::Access;

/// A report, or its forms with what is wrong in them.
pub struct Section {
    pub markup: Markup,
    pub problem: Option<Problem>,
}

impl Section {
    /// A wrong value is shown beside its field. Any other error takes the whole page.
    fn refused(request: &ConsoleRequest, subject: Subject, error: ServiceError) -> Result<Self, ServiceError> {
        if !matches!(error.kind, ErrorKind::InvalidField(_)) {
            return Err(error);
        }
        let problem = Problem::from(error);
        let markup = html! { section.card { (controls::show(request, subject, Err(&problem))) } };
        Ok(Self { markup, problem: Some(problem) })
    }
}

fn query_with_comparison(request: &ConsoleRequest, subject: Subject) -> Result<StatsQuery, ServiceError> {
    Ok(StatsQuery { compare: Some(true), ..controls::stats_query(request, subject)? })
}

/// The forms, the totals and the chart. `link` is `None` in the overview.
fn summary(request: &ConsoleRequest, report: &Report, link: Option<&Stats>) -> Markup {
    let subject = if link.is_some() { Subject::Link } else { Subject::Overview };
    let calendar = Calendar::named(&report.timezone).expect("the report was made in this zone");
    html! {
        section.card #clicks {
            (controls::show(request, subject, Ok((report, &calendar))))
            div #period {
                h2 { (calendar.describe(report.from, report.to)) " (" (report.timezone) ")" }
                @if let Some(previous) = &report.previous { p.muted { "Compared with " (calendar.describe(previous.from, previous.to)) } }
            }
            (figures::totals(report, link.map(|link| link.clicks)))
            @if !report.series.is_empty() {
                (chart::show(report, &calendar))
                p.downloads { a href=(subject.url(request, "/-/clicks.csv")) { "The series and breakdowns as CSV" } }
            } @else if link.is_some_and(|link| link.undated_clicks == 0) {
                (empty_state("No clicks in this range", "Share the link. Clicks show here within a few seconds."))
            } @else {
                (empty_state("Nothing to chart in this range", "The chart shows the clicks whose time is known."))
            }
            @for note in &report.notes { p.help { (sentence(note)) } }
        }
    }
}

pub async fn link_section(request: &ConsoleRequest, code: &str) -> Result<Section, ServiceError> {
    let read = async {
        request.services.stats.for_link(&request.caller, code, &query_with_comparison(request, Subject::Link)?).await
    };
    match read.await {
        Ok(stats) => {
            let markup = html! { (summary(request, &stats.report, Some(&stats))) (figures::breakdowns(&stats.report)) };
            Ok(Section { markup, problem: None })
        }
        Err(error) => Section::refused(request, Subject::Link, error),
    }
}

fn heading(request: &ConsoleRequest) -> Markup {
    let query = &request.query;
    html! {
        h1 {
            @match query.get("owner") {
                None => "Your links",
                Some("*") => "Everyone’s links",
                Some(owner) => { bdi { (owner) } "’s links" },
            }
            @if let Some(tag) = query.get("tag") { " tagged “" bdi { (tag) } "”" }
            @match query.get("domain") {
                None => {},
                Some("default") => " on the default domain",
                Some(domain) => { " on " (url_text(domain)) },
            }
        }
    }
}

pub async fn overview(request: ConsoleRequest) -> Page {
    let caller = request.require(Access::Reader)?;
    let read =
        async { request.services.stats.overview(caller, &query_with_comparison(&request, Subject::Overview)?).await };
    let section = match read.await {
        Ok(overview) => {
            let markup = html! {
                (summary(&request, &overview.report, None))
                @if overview.clicks > 0 { (figures::top_links(&request, &overview)) }
                (figures::breakdowns(&overview.report))
            };
            Section { markup, problem: None }
        }
        Err(error) => Section::refused(&request, Subject::Overview, error)?,
    };
    Ok(request.page("Analytics", section.problem.as_ref(), html! { (heading(&request)) (section.markup) }))
}
