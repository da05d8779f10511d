//! The top of a link's page: where it leads, and the buttons that act on the whole link.

use maud::{Markup, html};

use super::{qr, settings};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkState};
use crate::writer::console::advisory;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::review::case_url;
use crate::writer::console::widgets::{alert, confirm_button, copy_button, url_text, without_scheme};
use crate::writer::console::wording::sentence;

pub fn badge(state: LinkState) -> Markup {
    html! {
        @if state != LinkState::Active {
            span.badge.plain[state == LinkState::Scheduled] { (state.to_string().replace('_', " ")) }
        }
    }
}

/// Says whose the link is, for the end of a line. Only an admin sees other owners' links, and so needs it.
pub async fn owner(request: &ConsoleRequest, link: &Link) -> Result<Markup, Problem> {
    if !request.caller.is_admin() {
        return Ok(html! {});
    }
    let name = request.services.links.owner_name(&request.caller, link.domain.as_deref(), &link.short_code).await?;
    Ok(html! { " · owned by " bdi { (name) } })
}

/// Disable and Enable send the settings form, so that the next page can show what was typed in it.
fn actions(request: &ConsoleRequest, link: &Link) -> Markup {
    let (action, label) = if link.disabled { ("enable", "Enable") } else { ("disable", "Disable") };
    let is_admin = request.caller.is_admin();
    let button = |action: &str, label: &str| {
        html! { button.quiet form=(settings::FORM_ID) formnovalidate name="action" value=(action) { (label) } }
    };
    html! {
        div.actions {
            (copy_button(&link.short_url))
            @if request.may_edit() {
                // Enter in a field presses the first button of its form, which must not be Disable.
                input.offscreen type="submit" form=(settings::FORM_ID) value="Save" tabindex="-1" aria-hidden="true";
                @if is_admin || !link.locked { (button(action, label)) }
                @if is_admin && link.locked { (button("unlock", "Unlock")) }
                @else if is_admin && link.disabled { (button("lock", "Lock")) }
                (confirm_button("Delete", "The link stops working. For 30 days it can be restored, with its statistics.", "delete", ""))
            }
        }
    }
}

/// `problem` is why one of the buttons was refused.
pub fn card(request: &ConsoleRequest, link: &Link, owner: &Markup, problem: Option<&Problem>) -> Markup {
    let zone = &request.zone;
    html! {
        section.card.share {
            div {
                @if let Some(title) = &link.title { p.title { bdi { (title) } } }
                h1 { a #short href=(link.short_url) rel="noreferrer" { (url_text(without_scheme(&link.short_url))) } (badge(link.state)) }
                p.destination { "→ " (url_text(&link.long_url)) }
                @if !link.rules.is_empty() || !link.split.is_empty() { p.muted { a href="#routing" { "Rules or a split" } " may send visitors elsewhere." } }
                @if let Some(text) = &link.warning { p.notice role="alert" { (sentence(text)) } }
                @if let Some(text) = &link.advisory { p.notice { (advisory::linked(text)) } }
                @if link.locked { p.notice #locked { "An admin has disabled and locked this link, so only an admin can enable it." } }
                @if link.has_warning_page { p.notice { "This link is suspected of abuse. Visitors get a warning page until an admin has reviewed it." } }
                p.muted {
                    "Made " (zone.day(link.created_at)) (owner)
                    @if let Some(start) = link.starts_at { " · starts " (zone.minute(start)) }
                    @if let Some(expiry) = link.expires_at { " · expires " (zone.minute(expiry)) }
                    @if request.caller.is_admin() { " · " a href=(case_url(&link.short_code, link.domain.as_deref())) { "Review for abuse" } }
                }
                p.tags { @for tag in &link.tags { span.tag { bdi { (tag) } } } }
                @if request.query.get("token").is_some() {
                    p.notice { "Bookmark this page, and keep it private. It is the only way to see this link’s clicks or change it." }
                }
                (actions(request, link))
                @if let Some(problem) = problem { (alert(problem)) }
            }
            (qr::figure(request))
        }
    }
}
