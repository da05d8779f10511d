//! The list of links on the front page: its filters, rows and pages.

use maud::{Markup, html};

use super::bulk::{tick_box, ticked_actions};
use super::fields::url_with_query;
use super::link::{badge, link_page_url_from_list};
use super::pager::PAGER;
use super::request::ConsoleRequest;
use super::widgets::{copy_button, empty_state, number, url_text, without_scheme};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkQuery, LinkState};

/// The part of the query that says which links are listed.
pub const FILTER_PARAMS: [&str; 4] = ["search", "tag", "owner", "state"];
const SHOWN_TAGS_MAX: usize = 5;

/// The list with this request's filters, and these parameters in addition or in their place.
fn url_with(request: &ConsoleRequest, changes: &[(&'static str, Option<&str>)]) -> String {
    let kept = FILTER_PARAMS.into_iter().filter(|name| changes.iter().all(|(changed, _)| changed != name));
    url_with_query("/-/", kept.map(|name| (name, request.query.get(name))).chain(changes.iter().copied()))
}

/// The page of the list that this request asks for.
pub fn current_url(request: &ConsoleRequest) -> String {
    url_with(request, &[PAGER.cursor, PAGER.trail].map(|name| (name, request.query.get(name))))
}

pub fn sign_in_url(request: &ConsoleRequest) -> String {
    let list = current_url(request);
    url_with_query("/-/sign-in", [("next", list.contains('?').then_some(list.as_str()))])
}

pub fn shows_deleted(request: &ConsoleRequest) -> bool {
    request.query.get("state") == Some("deleted")
}

fn filters(request: &ConsoleRequest) -> Markup {
    let query = &request.query;
    let one_owner = query.get("owner").filter(|&owner| owner != "*");
    let chosen = [("tag", "Tag", query.get("tag")), ("owner", "Owner", one_owner)];
    html! {
        form.row action="/-/" role="search" {
            input type="search" name="search" value=[query.get("search")] placeholder="Search links" aria-label="Search";
            @for (name, _, value) in chosen { @if let Some(value) = value { input type="hidden" name=(name) value=(value); } }
            @if request.caller.is_admin() && one_owner.is_none() {
                label.check { input type="checkbox" name="owner" value="*" checked[query.get("owner").is_some()]; "Everyone’s" }
            }
            label.check { input type="checkbox" name="state" value="deleted" checked[shows_deleted(request)]; "Deleted" }
            button.quiet { "Search" }
        }
        p.tags {
            @for (name, label, value) in chosen {
                @if let Some(value) = value {
                    a.tag href=(url_with(request, &[(name, (name == "owner").then_some("*"))])) {
                        (label) ": " bdi { (value) } " " span aria-hidden="true" { "×" } span.offscreen { "(remove this filter)" }
                    }
                }
            }
        }
    }
}

fn row(request: &ConsoleRequest, link: &Link) -> Markup {
    let hidden_tags = link.tags.len().saturating_sub(SHOWN_TAGS_MAX);
    html! {
        li {
            (tick_box(request, link))
            div.about {
                a.short href=(link_page_url_from_list(link, &current_url(request))) { (url_text(without_scheme(&link.short_url))) }
                (badge(link.state))
                @if link.locked { span.badge { "locked by an admin" } }
                @if link.has_warning_page { span.badge { "warning page" } }
                p.muted.line { @if let Some(title) = &link.title { bdi { (title) } " · " } (url_text(&link.long_url)) }
                p.tags {
                    @if let Some(owner) = &link.owner {
                        a.tag.owner href=(url_with(request, &[("owner", Some(owner.as_str()))])) { "by " bdi { (owner) } }
                    }
                    @for tag in link.tags.iter().take(SHOWN_TAGS_MAX) {
                        a.tag href=(url_with(request, &[("tag", Some(tag.as_str()))])) { bdi { (tag) } }
                    }
                    @if hidden_tags > 0 { span.muted { "and " (hidden_tags) " more" } }
                }
            }
            div.figure {
                p { strong { (number(link.click_count)) } @if link.click_count == 1 { " click" } @else { " clicks" } }
                p.muted {
                    @match link.restorable_until {
                        Some(time) => { "kept until " (request.zone.day(time)) },
                        None => (request.zone.day(link.created_at)),
                    }
                }
            }
            @if link.restorable_until.is_none() { (copy_button(&link.short_url)) }
        }
    }
}

fn nothing_found(request: &ConsoleRequest) -> Markup {
    let query = &request.query;
    if query.get("cursor").is_some() {
        empty_state("No older links", "You have reached the end of the list.")
    } else if query.get("search").or(query.get("tag")).is_some() {
        let advice = "Search looks at the starts of words in codes, destinations, titles and tags. Try fewer words.";
        empty_state("Nothing matches", advice)
    } else if shows_deleted(request) {
        empty_state("No deleted links", "A deleted link is listed here for 30 days, while it can be restored.")
    } else {
        empty_state("No links yet", "Links appear here once they are made.")
    }
}

pub async fn section(request: &ConsoleRequest) -> Result<Markup, Problem> {
    let ConsoleRequest { query, caller, services, .. } = request;
    let wanted = LinkQuery {
        search: query.text("search"),
        tag: query.text("tag"),
        cursor: query.text("cursor"),
        owner: query.text("owner"),
        state: shows_deleted(request).then_some(LinkState::Deleted),
        ..LinkQuery::default()
    };
    let page = services.search.list(caller, wanted).await?;

    Ok(html! {
        section.card #links aria-label="Links" {
            (filters(request))
            @if !page.links.is_empty() { (ticked_actions(request, &current_url(request))) }
            ul.links { @for link in &page.links { (row(request, link)) } }
            @if page.links.is_empty() && page.next_cursor.is_none() { (nothing_found(request)) }
            (PAGER.links(request, page.next_cursor.as_deref()))
        }
    })
}
