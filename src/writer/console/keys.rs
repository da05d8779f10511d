//! The admins' page for keys.

use maud::{Markup, html};

use super::request::ConsoleRequest;
use super::widgets::{Form, cell, confirm_button, nonce, table, url_text};
use crate::wire::Problem;
use crate::wire::api::{Key, NewKey, Role};
use crate::writer::web::authenticate::session;

const ROLES: [(&str, &str); 4] = [
    ("user", "User: edits links"),
    ("reader", "Reader: only reads"),
    ("admin", "Admin: does anything"),
    ("edge", "Edge: for a server"),
];

fn limits(key: &Key) -> Markup {
    html! {
        @if key.role == Role::User {
            ul.changes {
                li { @match key.rate { Some(rate) => { (rate) " a minute" }, None => "default rate" } }
                @if let Some(quota) = key.quota { li { (key.quota_used) " of " (quota) " links" } }
                @for host in key.domains.iter().flatten() { li { (url_text(host)) } }
            }
        } @else {
            (cell(None::<&str>))
        }
    }
}

fn row(request: &ConsoleRequest, key: &Key) -> [Markup; 7] {
    let warning = "The key stops working, and anyone who signed in with it is signed out.";
    [
        html! {
            @if let Some(name) = &key.name { bdi { (name) } br; }
            span.muted { "#" (key.id) @if let Some(prefix) = &key.prefix { " " code { (prefix) "…" } } }
        },
        html! { bdi { (key.owner) } br; span.muted { (key.role) } },
        limits(key),
        request.zone.day(key.created_at),
        cell(key.last_used_at.map(|time| request.zone.minute(time))),
        cell(key.expires_at.map(|time| request.zone.minute(time))),
        html! {
            @if key.revoked_at.is_some() {
                span.badge { "revoked" }
            } @else if key.has_expired() {
                span.badge { "expired" }
            } @else {
                (confirm_button("Revoke", warning, "remove", &key.id.to_string()))
            }
        },
    ]
}

pub async fn section(request: &ConsoleRequest, form: &Form<'_>) -> Result<Markup, Problem> {
    let keys = request.services.keys.list().await?;
    let rows = keys.iter().map(|key| row(request, key));
    Ok(html! {
        form.card method="post" {
            h2 { "Make a key" }
            (nonce())
            div.grid {
                (form.field("name", "Name", "text", "what it is for"))
                (form.labelled_choice("role", "Role", &ROLES))
                (form.field("owner", "Owner", "text", "a new user"))
                (form.time_field("expires_at", "Expires", &request.zone))
                (form.field("rate", "Links a minute", "number", "the default"))
                (form.field("quota", "Quota", "number", "none"))
                (form.field("domains", "Domains", "text", "all"))
            }
            (form.other_error(&["name", "owner", "expires_at", "rate", "quota", "domains"]))
            button { "Make key" }
        }
        section.card { (table(["Key", "Owner", "Limits", "Made", "Last used", "Expires", ""], rows)) }
    })
}

/// If the form is submitted twice, both requests derive the same secret. So only one key is created, and both responses
/// can show it.
pub async fn make(request: &ConsoleRequest) -> Result<String, Problem> {
    let form = &request.form;
    let new = NewKey {
        name: form.text("name"),
        expires_at: form.time("expires_at")?,
        role: form.parsed("role", "a role")?.unwrap_or(Role::User),
        owner: form.text("owner"),
        rate: form.parsed("rate", "a whole number")?,
        quota: form.parsed("quota", "a whole number")?,
        domains: form.list("domains"),
    };
    if new.role == Role::Reader && new.owner.is_none() {
        return Err(Problem::field("owner", "name the owner whose links the key may read"));
    }
    let secret = request.derive_secret(session(&request.parts).expect("an admin of the console has a session"));
    request.services.keys.create_once(request.caller.actor(), new, &secret).await?;
    Ok(secret.reveal().into())
}
