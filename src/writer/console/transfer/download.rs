//! The caller's links as files. An edge holds a whole response in memory, so many links come in several parts.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use maud::{Markup, html};

use crate::transfer::export::csv;
use crate::wire::Problem;
use crate::wire::api::{CSV_MEDIA_TYPE, JSON_LINES};
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::number;
use crate::writer::service::auth::Access;

const LISTED_PARTS_MAX: usize = 20;

pub async fn section(request: &ConsoleRequest) -> Result<Markup, Problem> {
    let after = request.query.parsed("after", "a number")?.unwrap_or(0);
    let first: usize = request.query.parsed::<u32>("part", "a number")?.unwrap_or(1) as usize;
    let mut parts = request.services.exporter.own_parts(&request.caller, after, LISTED_PARTS_MAX + 1).await?;
    let next = (parts.len() > LISTED_PARTS_MAX).then(|| parts.pop()).flatten();
    let is_whole = first == 1 && parts.len() == 1;

    Ok(html! {
        section.card #export {
            h2 { "Export your links" }
            @if parts.is_empty() { p.muted { "You have no links yet." } }
            @for (place, part) in (first..).zip(&parts) {
                @let name = if is_whole { String::new() } else { format!("&part={place}") };
                @let url = format!("/-/transfer/export?after={}&until={}{name}", part.after, part.until);
                div.row {
                    span { @if !is_whole { "Part " (place) ": " } (number(part.links)) @if part.links == 1 { " link" } @else { " links" } }
                    a.button.quiet href={ (url) "&format=csv" } download { "CSV" }
                    a.button.quiet href={ (url) "&format=jsonl" } download { "JSON Lines" }
                }
            }
            @if let Some(next) = next {
                a href={ "/-/transfer?after=" (next.after) "&part=" (first + LISTED_PARTS_MAX) "#export" } { "More parts" }
            }
            p.help {
                "Both files can be imported again. " code { "carom export" } " writes any number of links to one file"
                @if request.caller.is_admin() { ", with every owner’s links and the domains" } "."
            }
        }
    })
}

pub async fn download(request: ConsoleRequest) -> Page {
    let (caller, query) = (request.require(Access::Reader)?, &request.query);
    let after = query.parsed("after", "a number")?.unwrap_or(0);
    let until = query.parsed("until", "a number")?.unwrap_or(i64::MAX);
    let as_csv = query.get("format") == Some("csv");

    let mut file = Vec::new();
    if as_csv {
        // Without the byte-order mark, Excel reads the file in the system's code page.
        file.extend("\u{feff}".as_bytes());
        csv::write_header(&mut file).expect("a Vec takes any write");
    }
    let lines = request.services.exporter.own_part(caller, after, until).await?;
    if as_csv {
        csv::write_rows(lines.into_iter(), &mut file).expect("a Vec takes any write");
    } else {
        lines.iter().for_each(|line| line.write(&mut file));
    }

    let part = query.parsed::<u32>("part", "a number")?.map(|part| format!("-{part}")).unwrap_or_default();
    let (media_type, extension) = if as_csv { (CSV_MEDIA_TYPE, "csv") } else { (JSON_LINES, "jsonl") };
    let disposition = format!("attachment; filename=carom-links{part}.{extension}");
    Ok(([(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, disposition.as_str())], file).into_response())
}
