//! The pages that show where a link leads: its preview, and the warning in front of a suspected link.

use maud::{Markup, html};
use url::{Url, form_urlencoded};

use super::visit_pages::{page, prepare};
use crate::http::response::Prepared;
use crate::link::Code;
use crate::wire::visit::{Preview, REPORT_PATH};

const URL_CHARS_MAX: usize = 500;
const SUSPICION: &str =
    "This link is suspected of leading to a deceptive or harmful site, and has not been reviewed yet.";

/// Each host stands by itself and in ASCII, so that neither the rest of the URL nor look-alike letters can disguise it.
fn destinations(link: &Preview) -> Markup {
    html! {
        @match link.destinations.len() {
            0 => p { "This link has a password or a click limit, so its destination is not shown." },
            1 => p { "It leads to:" },
            _ => p { "Depending on the visitor, it leads to one of these:" },
        }
        ul {
            @for url in &link.destinations {
                li {
                    @if let Some(host) = Url::parse(url).ok().as_ref().and_then(Url::host_str) { strong { (host) } " " }
                    (format!("{url:.URL_CHARS_MAX$}")) @if url.len() > URL_CHARS_MAX { "…" }
                }
            }
        }
        @if link.is_prefix && !link.destinations.is_empty() { p { "Any path after the link is added to the destination." } }
    }
}

fn report_link(link: &Preview) -> Markup {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("link", &link.short_url).finish();
    html! { p { a href={ (REPORT_PATH) "?" (query) } { "Report this link" } } }
}

pub fn preview(link: &Preview) -> Prepared {
    let path = Code::parse(&link.code).map(|code| format!("/{}", code.as_path()));
    let content = html! {
        p { (link.short_url) " was made on " (link.created_at.timestamp().strftime("%-d %b %Y")) "." }
        @if link.is_suspected { p role="alert" { (SUSPICION) } }
        (destinations(link))
        @if let Ok(path) = path { a.button href=(path) rel="nofollow" { "Open the link" } }
        (report_link(link))
    };
    prepare(200, None, "Where this link leads", content)
}

pub fn warning(link: &Preview, referrer: &str) -> Prepared {
    let fields = html! {
        p role="alert" { (SUSPICION) " Do not enter passwords or payment details there." }
        (destinations(link))
        button.quiet { "Continue anyway" }
        (report_link(link))
    };
    page(200, None, "Warning: this link may be unsafe", referrer, fields)
}
