//! One suspected link, with its reasons and the buttons that decide on it.

use maud::{Markup, html};

use crate::wire::api::{AbuseCase, ReviewAction, ReviewStatus};
use crate::writer::console::fields::url_with_query;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{url_text, without_scheme};

pub const PATH: &str = "/-/admin/review";
const URL_CHARS_MAX: usize = 300;
/// A list shows this many of a link's other destinations, and of its reports.
const LISTED_ITEMS_MAX: usize = 3;

pub fn case_url(code: &str, domain: Option<&str>) -> String {
    url_with_query(PATH, [("code", Some(code)), ("domain", domain)])
}

/// The list or the case that is being shown.
pub fn page_url(request: &ConsoleRequest) -> String {
    request.url_keeping(PATH, &["status", "cursor", "trail", "code", "domain"])
}

/// The hidden fields that say which link a form is about, and which destinations the admin saw.
pub fn subject_fields(case: &AbuseCase) -> Markup {
    html! {
        input type="hidden" name="code" value=(case.short_code);
        input type="hidden" name="domain" value=[&case.domain];
        input type="hidden" name="version" value=(case.version);
    }
}

/// Destinations are in ASCII and are not links, so that an admin is neither fooled by one nor sent there.
fn destination(url: &str) -> Markup {
    html! { p { "→ " code { (format!("{url:.URL_CHARS_MAX$}")) @if url.len() > URL_CHARS_MAX { "…" } } } }
}

fn buttons(case: &AbuseCase) -> Markup {
    let has = |action| case.decisions.iter().any(|made| made.action == action);
    let is_open = case.status != ReviewStatus::Stopped;
    let offers = [
        (ReviewAction::Clear, "Clear", case.status == ReviewStatus::Waiting),
        (ReviewAction::Disable, "Disable", is_open),
        (ReviewAction::BlockHost, "Block host…", case.host.is_some() && !has(ReviewAction::BlockHost)),
        (ReviewAction::BlockMaker, "Block maker…", case.maker.is_some() && !has(ReviewAction::BlockMaker)),
    ];
    html! {
        form.actions method="post" {
            (subject_fields(case))
            @for (action, label, is_offered) in offers {
                @if is_offered { button.quiet name="action" value=(action) { (label) } }
            }
        }
    }
}

pub fn card(request: &ConsoleRequest, case: &AbuseCase, is_in_list: bool) -> Markup {
    let (zone, domain) = (&request.zone, case.domain.as_deref());
    let shown = if is_in_list { LISTED_ITEMS_MAX } else { usize::MAX };
    let link_page = url_with_query("/-/link", [("code", Some(case.short_code.as_str())), ("domain", domain)]);
    html! {
        article.card.case {
            div.score { strong { (case.score) } span.muted { "score" } }
            div.evidence {
                h2 {
                    a href=(case_url(&case.short_code, domain)) { (url_text(without_scheme(&case.short_url))) }
                    @if case.has_warning_page { span.badge { "warning page" } }
                    @match case.status {
                        ReviewStatus::Stopped if case.deleted => span.badge { "deleted" },
                        ReviewStatus::Stopped => span.badge { (case.state) },
                        ReviewStatus::Cleared => span.badge.plain { "cleared" },
                        ReviewStatus::Unlisted => span.badge.plain { "not queued" },
                        ReviewStatus::Waiting => {},
                    }
                }
                (destination(&case.long_url))
                @for url in case.other_urls.iter().take(shown) { (destination(url)) }
                p.muted {
                    "Made by " bdi { (case.owner) } " on " (zone.minute(case.created_at))
                    @if !case.deleted { " · " a href=(link_page) { "Clicks and settings" } }
                }
                ul.reasons {
                    @for reason in &case.reasons { li { span.points { "+" (reason.points) } span { (reason.text) } } }
                    @if case.reasons.is_empty() { li.muted { "There is no sign of abuse." } }
                }
                @for report in case.reports.iter().take(shown) {
                    p.report {
                        span.muted { "Reported on " (zone.minute(report.created_at)) " (" (report.category) ")" }
                        @if let Some(details) = &report.details { br; bdi { (details) } }
                    }
                }
                @if case.other_urls.len().max(case.reports.len()) > shown {
                    p { a href=(case_url(&case.short_code, domain)) { "All destinations and reports" } }
                }
                @for decision in &case.decisions {
                    form.row.decision method="post" {
                        (subject_fields(case))
                        p { (decision) " on " (zone.minute(decision.decided_at)) }
                        button.quiet name="undo" value=(decision.action) { "Undo" }
                    }
                }
                (buttons(case))
            }
        }
    }
}
