//! The admins' page for keys.

use maud::{Markup, html};

use super::request::ConsoleRequest;
use super::widgets::{Form, cell, confirm_button, nonce, table};
use crate::wire::Problem;
use crate::wire::api::{NewKey, Role};
use crate::writer::web::authenticate::session;

pub async fn section(request: &ConsoleRequest, form: &Form<'_>) -> Result<Markup, Problem> {
    let rows = request.services.keys.list().await?.into_iter().map(|key| {
        let revoke = confirm_button(
            "Revoke",
            "The key stops working, and anyone who signed in with it is signed out.",
            "remove",
            &key.id.to_string(),
        );
        [
            html! { (key.owner) span.muted { " #" (key.id) } },
            html! { (key.role) },
            cell(key.quota.map(|quota| format!("{} of {quota}", key.quota_used))),
            cell(key.domains.map(|hosts| hosts.join(", "))),
            request.zone.day(key.created_at),
            key.revoked_at.map_or(revoke, |_| html! { span.badge { "revoked" } }),
        ]
    });
    Ok(html! {
        form.card method="post" {
            h2 { "Make a key" }
            (nonce())
            div.grid {
                (form.choice("role", "Role", &["user", "admin", "edge"]))
                (form.field("owner", "Owner", "text", "a new user"))
                (form.field("rate", "Links a minute", "number", "the default"))
                (form.field("quota", "Quota", "number", "none"))
                (form.field("domains", "Domains", "text", "all"))
            }
            (form.other_error(&["owner", "rate", "quota", "domains"]))
            button { "Make key" }
        }
        section.card { (table(["Owner", "Role", "Quota", "Domains", "Made", ""], rows)) }
    })
}

/// If the form is submitted twice, both requests derive the same secret. So only one key is created, and both responses
/// can show it.
pub async fn make(request: &ConsoleRequest) -> Result<String, Problem> {
    let form = &request.form;
    let new = NewKey {
        name: None,
        expires_at: None,
        role: form.parsed("role", "a role")?.unwrap_or(Role::User),
        owner: form.text("owner"),
        rate: form.parsed("rate", "a whole number")?,
        quota: form.parsed("quota", "a whole number")?,
        domains: form.list("domains"),
    };
    let secret = request.derive_secret(session(&request.parts).expect("an admin of the console has a session"));
    request.services.keys.create_once(request.caller.actor(), new, &secret).await?;
    Ok(secret.reveal().into())
}
