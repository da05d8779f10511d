//! The audit log's page, and a link's own part of the log.

use maud::{Markup, html};
use serde::de::DeserializeOwned;

use super::fields::url_with_query;
use super::layout::Page;
use super::pager::{PAGER, Pager};
use super::request::ConsoleRequest;
use super::widgets::{Form, alert, confirm_button, empty_state, table, url_text, without_scheme};
use super::wording::{capitalized, field_name};
use crate::link::{Rule, Variant};
use crate::wire::Problem;
use crate::wire::api::{AuditEntry, AuditPage, AuditQuery, AuditSubject, FieldChange, Link, has_hidden_credentials};
use crate::writer::service::auth::Access;

/// The action of the button that points a link at an earlier destination.
pub const REVERT_ACTION: &str = "revert";
const PATH: &str = "/-/audit";
const HISTORY_PAGER: Pager = Pager { cursor: "history", trail: "history_trail" };
const LINK_ENTRIES_MAX: u16 = 10;
const VALUE_CHARS_MAX: usize = 300;

const SUBJECTS: [(&str, &str); 8] = [
    ("", "Anything"),
    ("link", "Links"),
    ("key", "Keys"),
    ("domain", "Domains"),
    ("cdn", "CDN zones"),
    ("sink", "Sinks"),
    ("blocklist", "The blocklist"),
    ("review", "Reviews"),
];
const ACTIONS: [(&str, &str); 7] = [
    ("", "Any"),
    ("created", "Created"),
    ("updated", "Updated"),
    ("deleted", "Deleted"),
    ("restored", "Restored"),
    ("erased", "Erased"),
    ("revoked", "Revoked"),
];

/// The log has a list as JSON. This writes it as the console's forms do.
fn list_in_words(field: &str, json: &str) -> Option<String> {
    fn join<T: DeserializeOwned + ToString>(json: &str, separator: &str) -> Option<String> {
        let items: Vec<T> = serde_json::from_str(json).ok()?;
        Some(if items.is_empty() {
            "none".into()
        } else {
            Vec::from_iter(items.iter().map(T::to_string)).join(separator)
        })
    }
    match field {
        "rules" => join::<Rule>(json, "; "),
        "split" => join::<Variant>(json, "; "),
        "tags" | "domains" | "events" | "include" | "credentials" => join::<String>(json, ", "),
        _ => None,
    }
}

fn value(request: &ConsoleRequest, field: &str, text: &str) -> Markup {
    let list = list_in_words(field, text);
    let text = list.as_deref().unwrap_or(text);
    let shown = format!("{text:.VALUE_CHARS_MAX$}");
    html! {
        @match (text, text.parse()) {
            (_, Ok(time)) if field.ends_with("_at") => (request.zone.minute(time)),
            _ if field.ends_with("url") || ["host", "entry"].contains(&field) => (url_text(&shown)),
            ("true", _) => "yes",
            ("false", _) => "no",
            _ => bdi { (shown) },
        }
        @if shown.len() < text.len() { "…" }
    }
}

fn changes(request: &ConsoleRequest, entry: &AuditEntry) -> Markup {
    html! {
        ul.changes {
            @for FieldChange { field, before, after } in entry.changes().into_iter().filter(|change| change.field != "deleted") {
                li {
                    span.muted { (capitalized(&field_name(field))) ": " }
                    @if let Some(text) = &before { (value(request, field, text)) }
                    @if before.is_some() && after.is_some() { " → " }
                    @if let Some(text) = &after { (value(request, field, text)) }
                }
            }
        }
    }
}

fn subject(entry: &AuditEntry) -> Markup {
    let Some(code) = entry.short_code.as_deref() else {
        let is_address = !matches!(entry.subject, AuditSubject::Key | AuditSubject::Sink);
        return html! { (entry.subject) " " @if is_address { (url_text(&entry.name)) } @else { bdi { (entry.name) } } };
    };
    let name = url_text(without_scheme(&entry.name));
    // An erased link has no values left, and no page.
    if entry.after.is_none() {
        return name;
    }
    let page = url_with_query("/-/link", [("code", Some(code)), ("domain", entry.domain.as_deref())]);
    html! { a href=(page) { (name) } }
}

/// `link` is the link as it is now.
fn revert_button(request: &ConsoleRequest, link: &Link, entry: &AuditEntry) -> Markup {
    let is_possible = |url: &&str| *url != link.long_url && !has_hidden_credentials(url);
    let may_edit = request.may_edit() && link.restorable_until.is_none();
    html! {
        @if let Some(url) = entry.earlier_destination().filter(is_possible).filter(|_| may_edit) {
            (confirm_button("Go back", &format!("The link will lead to {url:.VALUE_CHARS_MAX$} again."), REVERT_ACTION, url))
        }
    }
}

/// The latest changes to a link. The bearer of a manage token has no access to the log, and gets nothing.
pub async fn link_card(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>) -> Result<Markup, Problem> {
    let Ok(caller) = request.require(Access::Reader) else { return Ok(html! {}) };
    let (code, domain) = (Some(link.short_code.clone()), Some(link.domain.clone().unwrap_or("default".into())));
    let query = AuditQuery { code, domain, limit: Some(LINK_ENTRIES_MAX), ..AuditQuery::default() };
    let cursor = request.query.text(HISTORY_PAGER.cursor);
    let page = request.services.audit.list(caller, AuditQuery { cursor: cursor.clone(), ..query }).await?;

    let rows = page.entries.iter().map(|entry| {
        [
            request.zone.second(entry.time),
            html! { bdi { (entry.actor) } },
            html! { (capitalized(entry.action.into())) (changes(request, entry)) },
            revert_button(request, link, entry),
        ]
    });
    Ok(html! {
        // Turning its page loads the whole of the link's, so the card then takes the focus.
        section.card #history tabindex="-1" autofocus[cursor.is_some() && problem.is_none()] {
            h2 { "History" }
            @if let Some(problem) = problem { (alert(problem)) }
            @if page.entries.is_empty() {
                p.muted { "The audit log has no changes to this link." }
            } @else {
                (table(["When", "Who", "Change", ""], rows))
            }
            (HISTORY_PAGER.links(request, page.next_cursor.as_deref()))
        }
    })
}

async fn read(request: &ConsoleRequest) -> Result<AuditPage, Problem> {
    let given = &request.query;
    let query = AuditQuery {
        code: given.text("code"),
        domain: given.text("domain"),
        subject: given.parsed::<AuditSubject>("subject", "one of the choices")?,
        action: given.parsed("action", "one of the choices")?,
        key: given.parsed("key", "a key's number")?,
        cursor: given.text("cursor"),
        ..AuditQuery::default()
    };
    Ok(request.services.audit.list(&request.caller, query).await?)
}

fn entries(request: &ConsoleRequest, page: &AuditPage) -> Markup {
    let rows = page.entries.iter().map(|entry| {
        [
            request.zone.second(entry.time),
            html! { bdi { (entry.actor) } },
            html! { (capitalized(entry.action.into())) " " (subject(entry)) },
            changes(request, entry),
        ]
    });
    html! {
        section.card #entries aria-label="Changes" {
            @if !page.entries.is_empty() {
                (table(["When", "Who", "What", "Values"], rows))
            } @else if page.next_cursor.is_some() {
                (empty_state("Nothing found yet", "None of these changes match. An older one may."))
            } @else {
                (empty_state("No changes", "Changes that match the filters appear here, the newest first."))
            }
            (PAGER.links(request, page.next_cursor.as_deref()))
        }
    }
}

pub async fn show(request: ConsoleRequest) -> Page {
    let is_admin = request.require(Access::Reader)?.is_admin();
    let page = read(&request).await;
    let form = Form { values: &request.query, problem: page.as_ref().err() };
    let content = html! {
        h1 { "Audit log" }
        form.card action=(PATH) aria-label="Filters" {
            div.grid.compact {
                (form.field("code", "Link’s code", "text", "Any"))
                (form.field("domain", "Domain", "text", "Any"))
                @if is_admin { (form.labelled_choice("subject", "Changes to", &SUBJECTS)) }
                (form.labelled_choice("action", "Kind of change", &ACTIONS))
                (form.field("key", "By the key numbered", "number", "Any"))
            }
            (form.other_error(&["code", "domain", "key"]))
            button.quiet { "Filter" }
        }
        @if let Ok(page) = &page { (entries(&request, page)) }
    };
    Ok(request.page("Audit log", page.as_ref().err(), content))
}
