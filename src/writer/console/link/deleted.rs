//! Deleting, restoring and erasing a link, and the page of one that is deleted.

use axum::response::Response;
use maud::html;

use super::address::{code, list_url};
use super::header::{badge, owner};
use crate::wire::Problem;
use crate::wire::api::Link;
use crate::writer::console::audit;
use crate::writer::console::layout::Page;
use crate::writer::console::request::{ConsoleRequest, LINK_PARAMS};
use crate::writer::console::widgets::{alert, confirm_button, number, url_text, without_scheme};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::Access;
use crate::writer::service::links::IfMatch;

pub const ACTIONS: [&str; 3] = ["delete", "restore", "erase"];

/// The link that the request names, if it is deleted and can be restored.
pub async fn find(request: &ConsoleRequest) -> Result<Option<Link>, ServiceError> {
    let caller = request.require(Access::LinkReader)?;
    request.services.links.read_deleted(caller, request.query.get("domain"), code(request)).await
}

pub async fn page(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>) -> Page {
    let owner = owner(request, link).await?;
    let history = audit::link_card(request, link, None).await?;
    let content = html! {
        @if request.caller.key().is_some() { a.back href=(list_url(request)) { "← All links" } }
        section.card {
            @if let Some(title) = &link.title { p.title { bdi { (title) } } }
            h1 { (url_text(without_scheme(&link.short_url))) (badge(link.state)) }
            p.destination { "→ " (url_text(&link.long_url)) }
            p.muted { "Clicks: " (number(link.click_count)) (owner) }
            @if let Some(time) = link.restorable_until {
                p.notice { "This link can be restored until " (request.zone.minute(time)) ". Then it is erased, with its statistics." }
            }
            @if request.may_edit() {
                div.actions {
                    form method="post" { button name="action" value="restore" { "Restore" } }
                    @if !link.locked || request.caller.is_admin() {
                        (confirm_button("Erase now", "The link, its statistics and its history are removed. This cannot be undone.", "erase", ""))
                    }
                }
            }
            @if let Some(problem) = problem { (alert(problem)) }
        }
        (history)
    };
    Ok(request.page(&link.short_code, problem, content))
}

/// Carries out one of `ACTIONS`. If the form was sent twice, the second send finds its work done, and succeeds too.
pub async fn change(request: &ConsoleRequest, action: &str) -> Result<Response, ServiceError> {
    let (caller, links) = (&request.caller, &request.services.links);
    let (domain, code) = (request.query.get("domain"), code(request));
    let outcome = match action {
        "delete" => links.delete(caller, domain, code, &IfMatch::Any).await,
        "restore" => links.restore(caller, domain, code).await.map(drop),
        _ => links.erase(caller, domain, code, &IfMatch::Any).await,
    };
    if let Err(error) = outcome {
        let may_be_done = matches!(error.kind, ErrorKind::NotFound | ErrorKind::Conflict);
        if !may_be_done || links.was_deleted(caller, domain, code).await? == (action == "restore") {
            return Err(error);
        }
        // A link that does not exist is not deleted either.
        links.find_even_deleted(caller, domain, code).await?;
    }

    let (list, own_page) = (list_url(request), request.url_keeping("/-/link", &LINK_PARAMS));
    Ok(match action {
        "delete" => request.done_with_undo(&list, &format!("The link “{code}” is deleted."), &own_page),
        "restore" => request.done(&own_page, "The link is restored."),
        _ => request.done(&list, &format!("The link “{code}” is erased.")),
    })
}
