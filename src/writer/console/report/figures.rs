//! A report's totals, breakdowns and top links.

use maud::{Markup, html};

use super::controls::{PERIOD_PARAMS, Subject};
use crate::wire::api::{ClickCount, OTHER, Overview, Report, Share, TopLink, leading_shares};
use crate::writer::console::fields::url_with_query;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{number, url_text, without_scheme};
use crate::writer::console::wording::capitalized;

const SHOWN_SHARES: usize = 8;

fn change(now: u64, before: u64) -> String {
    if now == before {
        return "no change".into();
    }
    if before == 0 {
        return "up from 0".into();
    }
    let percent = now.abs_diff(before) as f64 * 100.0 / before as f64;
    let sign = if now > before { '+' } else { '−' };
    let decimals = usize::from(percent < 1.0 || (percent > 99.0 && percent < 100.0));
    format!("{sign}{percent:.decimals$}% from {}", number(before))
}

pub fn totals(report: &Report, all_time_clicks: Option<u64>) -> Markup {
    let ((clicks, bots), previous) = (report.totals(), report.previous.as_ref());
    html! {
        dl.totals {
            div.people {
                dt { "People" } dd #people { (number(clicks - bots)) }
                @if let Some(before) = previous { dd.change { (change(clicks - bots, before.clicks - before.bot_clicks)) } }
            }
            div.bots {
                dt { "Bots and previews" } dd { (number(bots)) }
                @if let Some(before) = previous { dd.change { (change(bots, before.bot_clicks)) } }
            }
            @if let Some(all_time_clicks) = all_time_clicks { div { dt { "All clicks, ever" } dd { (number(all_time_clicks)) } } }
        }
    }
}

fn share(name: &str, clicks: u64, people: u64) -> Markup {
    html! { span { (name) } strong { (number(clicks)) } progress value=(clicks) max=(people) aria-hidden="true" {} }
}

/// The leading names, and then `other`, which opens to show the rest.
fn breakdown(title: &str, shares: &[Share], people: u64) -> Markup {
    let (leading, rest) = leading_shares(shares, SHOWN_SHARES);
    let rows = |shares: &[Share]| html! { @for row in shares { li.bar { (share(&row.name, row.clicks, people)) } } };
    html! {
        section.card {
            h2 { (capitalized(title)) }
            ul.ranking {
                (rows(leading))
                @if !rest.is_empty() {
                    li {
                        details {
                            summary.bar { (share(OTHER, rest.iter().map(|row| row.clicks).sum(), people)) }
                            ul { (rows(rest)) }
                        }
                    }
                }
            }
        }
    }
}

pub fn breakdowns(report: &Report) -> Markup {
    let (clicks, bots) = report.totals();
    html! {
        div.rankings {
            @for (title, shares) in report.breakdowns() { @if !shares.is_empty() { (breakdown(title, shares, clicks - bots)) } }
        }
    }
}

fn link_page_url(request: &ConsoleRequest, link: &TopLink) -> String {
    let which = [("code", Some(link.short_code.as_str())), ("domain", link.domain.as_deref())];
    url_with_query("/-/link", which.into_iter().chain(PERIOD_PARAMS.map(|name| (name, request.query.get(name)))))
}

pub fn top_links(request: &ConsoleRequest, overview: &Overview) -> Markup {
    let row = |name: Markup, clicks: u64, bots: u64| {
        html! { tr { td { (name) } td { (number(clicks - bots)) } td { (number(bots)) } td { (number(clicks)) } } }
    };
    let rest = [("Other links", overview.other_links), ("Deleted links", overview.deleted_links)];
    let can_show_more = overview.other_links.clicks > 0 && request.query.get("more").is_none();

    html! {
        section.card #top-links {
            h2 { "Top links" @if overview.top_links_approximate { " (approximate)" } }
            table.figures {
                thead { tr { th { "Link" } th { "People" } th { "Bots" } th { "All" } } }
                tbody {
                    @for link in &overview.top_links {
                        (row(html! { a href=(link_page_url(request, link)) { (url_text(without_scheme(&link.short_url))) } }, link.clicks, link.bot_clicks))
                    }
                    @for (name, ClickCount { clicks, bot_clicks }) in rest { @if clicks > 0 { (row(html! { (name) }, clicks, bot_clicks)) } }
                }
                tfoot { (row(html! { "Total" }, overview.clicks, overview.bot_clicks)) }
            }
            p.downloads {
                @if can_show_more { a href={ (Subject::Overview.url(request, "")) "&more=1#top-links" } { "Show the top 100" } }
                a href=(Subject::Overview.url(request, "/-/links.csv")) { "Every link as CSV" }
            }
        }
    }
}
