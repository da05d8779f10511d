//! The admins' page for the blocklist. It shows an entry's reach, and asks, before it adds the entry.

use maud::{Markup, html};

use super::advisory;
use super::layout::Page;
use super::request::ConsoleRequest;
use super::widgets::{Form, cell, confirm_button, empty_state, number, table, url_text};
use crate::wire::Problem;
use crate::wire::api::{BlockReach, Blocklist, NewBlock};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::Access;

const PATH: &str = "/-/admin/blocklist";

/// `fields` go into the form that confirms the block, which also has the field `confirmed`.
pub fn question(reach: &BlockReach, fields: Markup, cancel_url: &str) -> Markup {
    html! {
        form.card.question #reach method="post" tabindex="-1" autofocus aria-labelledby="reach-title" {
            h2 #reach-title { "Block “" (reach.entry) "”?" }
            p { strong { (reach.covers) } }
            p { (reach.count_in_words()) " Covered links stop working, and new ones are refused. You can undo this." }
            (fields)
            div.actions {
                button.danger name="confirmed" value="yes" { "Yes, block" }
                a.button.quiet href=(cancel_url) { "Cancel" }
            }
        }
    }
}

fn entries(request: &ConsoleRequest, list: &Blocklist) -> Markup {
    let entries = list.entries.iter().map(|block| {
        [
            url_text(&block.entry),
            cell(block.reason.as_deref().map(advisory::linked)),
            request.zone.day(block.created_at),
            confirm_button("Unblock", "The links that it covers will work again.", "remove", &block.entry),
        ]
    });
    let feeds = list.feeds.iter().map(|feed| {
        [
            html! { (feed.name) },
            html! { (number(feed.entries)) },
            cell(feed.loaded_at.map(|time| request.zone.minute(time))),
            cell(feed.error.as_ref()),
        ]
    });
    html! {
        section.card {
            @if list.entries.is_empty() { (empty_state("Nothing is blocked by hand", "A block refuses new links, and stops existing ones.")) }
            @else { (table(["Entry", "Reason", "Added", ""], entries)) }
        }
        @if !list.feeds.is_empty() { section.card { (table(["Threat feed", "Entries", "Loaded", "Error"], feeds)) } }
    }
}

async fn page(request: &ConsoleRequest, reach: Option<BlockReach>, problem: Option<&Problem>) -> Page {
    let (list, form) = (request.services.blocklist.list().await?, Form { values: &request.form, problem });
    let content = html! {
        h1 { "Blocklist" }
        @if let Some(reach) = reach {
            @let fields = html! {
                input type="hidden" name="entry" value=(reach.entry);
                input type="hidden" name="reason" value=[request.form.get("reason")];
            };
            (question(&reach, fields, PATH))
        }
        form.card method="post" {
            h2 { "Block a host or URL" }
            div.grid { (form.field("entry", "Host or URL", "text", "phish.example")) (form.field("reason", "Reason", "text", "")) }
            p.help { "A host also covers its subdomains, and a URL covers one page. Nothing is blocked until you confirm." }
            (form.other_error(&["entry", "reason"]))
            button { "See what it blocks" }
        }
        (entries(request, &list))
    };
    Ok(request.page("Blocklist", problem, content))
}

pub async fn show(request: ConsoleRequest) -> Page {
    request.require(Access::Admin)?;
    page(&request, None, None).await
}

pub async fn change(request: ConsoleRequest) -> Page {
    let actor = request.require(Access::Admin)?.actor();
    let (form, blocklist) = (&request.form, &request.services.blocklist);
    let new = NewBlock { entry: form.text("entry").unwrap_or_default(), reason: form.text("reason"), dry_run: false };

    let outcome = if let Some(entry) = form.get("subject") {
        match blocklist.remove(actor, entry).await {
            // The form may have been sent twice.
            Ok(()) | Err(ServiceError { kind: ErrorKind::NotFound, .. }) => Ok(format!("“{entry}” is unblocked.")),
            Err(error) => Err(error),
        }
    } else if form.get("confirmed").is_some() {
        blocklist.add(actor, new).await.map(|block| format!("“{}” is blocked.", block.entry))
    } else {
        match blocklist.reach(&new).await {
            Ok(reach) => return page(&request, Some(reach), None).await,
            Err(error) => Err(error),
        }
    };
    match outcome {
        Ok(message) => Ok(request.done(PATH, &message)),
        Err(error) => page(&request, None, Some(&error.into())).await,
    }
}
