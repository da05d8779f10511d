//! Putting a link's page together, and carrying out its forms.

use maud::html;

use super::address::{code, find, list_url};
use super::{deleted, header, settings};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkChange};
use crate::writer::console::layout::{Page, confirmation};
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::{audit, guard, report, routing};
use crate::writer::service::auth::Access;
use crate::writer::service::links::{ETag, IfMatch};

/// How often a save starts again because another edit came between reading the link and writing it.
const SAVE_RETRIES_MAX: usize = 5;

/// The button that was pressed. Enter in a field of the settings sends none.
fn action(request: &ConsoleRequest) -> &str {
    request.form.get("action").unwrap_or("save")
}

/// A problem is shown in the card whose form was sent. `done` is for a success that is answered without a redirect.
async fn page(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>, done: Option<&str>) -> Page {
    let action = action(request);
    let is_from_header = !["save", routing::ACTION, guard::ACTION, audit::REVERT_ACTION].contains(&action);
    let clicks = report::link_section(request, code(request)).await?;
    let history = audit::link_card(request, link, problem.filter(|_| action == audit::REVERT_ACTION)).await?;
    let owner = header::owner(request, link).await?;
    let trial = routing::trial_card(request, link).await;

    let content = html! {
        @if let Some(message) = done { (confirmation(message)) }
        @if request.caller.key().is_some() { a.back href=(list_url(request)) { "← All links" } }
        (header::card(request, link, &owner, problem.filter(|_| is_from_header)))
        nav aria-label="On this page" {
            a href="#clicks" { "Clicks" } a href="#settings" { "Settings" } a href="#guard" { "Password and limit" } a href="#routing" { "Rules" }
            @if request.caller.key().is_some() { a href="#history" { "History" } }
        }
        (clicks.markup)
        fieldset.cards disabled[!request.may_edit()] {
            (settings::card(request, link, problem.filter(|_| action == "save")))
            (guard::section(request, link, problem))
            (routing::card(request, link, problem.filter(|_| action == routing::ACTION)))
        }
        (trial)
        (history)
    };
    Ok(request.page(&link.short_code, problem.or(clicks.problem.as_ref()), content))
}

/// The page of the link that the request names, whether that is live or deleted.
async fn current_page(request: &ConsoleRequest, problem: Option<&Problem>) -> Page {
    match find(request).await {
        Ok((link, _)) => page(request, &link, problem, None).await,
        Err(missing) if missing.status == 404 => {
            deleted::page(request, &deleted::find(request).await?.ok_or(missing)?, problem).await
        }
        Err(problem) => Err(problem.into()),
    }
}

pub async fn show(request: ConsoleRequest) -> Page {
    current_page(&request, None).await
}

/// Applies the form to `link`, which was read with this `tag`.
async fn edit(request: &ConsoleRequest, link: &Link, tag: ETag) -> Result<(), Problem> {
    let (change, condition) = match action(request) {
        action @ ("disable" | "enable") => {
            (Some(LinkChange { disabled: Some(action == "disable"), ..LinkChange::default() }), IfMatch::Any)
        }
        action @ ("lock" | "unlock") => {
            (Some(LinkChange { locked: Some(action == "lock"), ..LinkChange::default() }), IfMatch::Any)
        }
        audit::REVERT_ACTION => {
            let long_url = Some(request.form.text("subject").unwrap_or_default());
            (Some(LinkChange { long_url, ..LinkChange::default() }), IfMatch::Any)
        }
        guard::ACTION => (Some(guard::change(&request.form, link)?), tag.into()),
        routing::ACTION => (routing::edits(request, link)?, tag.into()),
        "save" => (settings::edits(request, link)?, tag.into()),
        _ => return Err(Problem::new(400, "the form asks for something that this page cannot do")),
    };
    if let Some(change) = change {
        let (links, domain) = (&request.services.links, request.query.get("domain"));
        links.edit(&request.caller, domain, &link.short_code, change, &condition).await?;
    }
    Ok(())
}

/// `link` is as it was before the edit.
async fn confirm(request: &ConsoleRequest, link: &Link) -> Page {
    let message = match action(request) {
        "disable" => "The link is disabled. Visitors are told that it is no longer available.",
        "lock" => "The link is locked, so its owner cannot enable it.",
        "unlock" => "The link is unlocked. It stays disabled until someone enables it.",
        "enable" => "The link is enabled.",
        audit::REVERT_ACTION => "The link leads to its earlier destination again.",
        routing::ACTION => "The rules are saved.",
        guard::ACTION => "The password and click limit are saved.",
        _ => "The settings are saved.",
    };
    if action(request) != "save" && settings::has_unsaved_edits(request, link) {
        let message = format!("{message} Your edits under Settings are still there, and are not saved yet.");
        return page(request, &find(request).await?.0, None, Some(&message)).await;
    }
    Ok(request.done(&report::link_page_keeping_period(request), message))
}

pub async fn change(request: ConsoleRequest) -> Page {
    request.require(Access::Manager)?;
    if deleted::ACTIONS.contains(&action(&request)) {
        return match deleted::change(&request, action(&request)).await {
            Ok(response) => Ok(response),
            Err(error) => current_page(&request, Some(&error.into())).await,
        };
    }

    let mut retries = 0;
    loop {
        let (link, tag) = find(&request).await?;
        match edit(&request, &link, tag).await {
            Ok(()) => return confirm(&request, &link).await,
            Err(problem) if problem.status != 412 => return page(&request, &link, Some(&problem), None).await,
            Err(_) if retries < SAVE_RETRIES_MAX => retries += 1,
            Err(_) => {
                let problem = Problem::new(409, "nothing was saved, because the link keeps changing; save again");
                return page(&request, &link, Some(&problem), None).await;
            }
        }
    }
}
