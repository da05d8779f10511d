//! The form that makes a link.

use maud::{Markup, html};

use super::request::ConsoleRequest;
use super::widgets::{Form, nonce};
use super::{advisory, guard, utm};
use crate::wire::Problem;
use crate::wire::api::{Link, NewLink};
use crate::writer::service::auth::Caller;
use crate::writer::service::links::IdempotencyKey;

/// Marks a form that was shown to someone who was signed in. If their session ends, it must not make an anonymous link.
pub const SIGNED_IN_FIELD: &str = "signed_in";
const OPTIONS: [&str; 7] = ["custom_alias", "title", "tags", "starts_at", "expires_at", "password", "max_clicks"];
/// The tick box with which an admin agrees to use an erased link's code.
const REUSE_CODE_FIELD: &str = "reuse_code";
const ERASED_CODE: &str = "this was the code of a link that has been erased, and whoever still has that link would get \
                           the new destination. Choose another, or tick the box below and shorten again";

pub fn form(request: &ConsoleRequest, problem: Option<&Problem>) -> Markup {
    let form = Form { values: &request.form, problem };
    let hosts = request.services.domains.hosts_open_to(&request.caller);
    html! {
        form.card #shorten method="post" action="/-/" {
            h1 { "Shorten a link" }
            (nonce())
            @if request.caller.key().is_some() { input type="hidden" name=(SIGNED_IN_FIELD) value="on"; }
            div.row { (form.field("long_url", "Long URL", "text", "https://example.com/a-long-address")) button { "Shorten" } }
            (form.other_error(&[&OPTIONS[..], &["long_url"]].concat()))
            details open[OPTIONS.iter().any(|name| request.form.get(name).is_some() || form.error(name).is_some())] {
                summary { "Alias, tags, expiry and more" }
                div.grid {
                    (form.field("custom_alias", "Alias", "text", "autumn-sale"))
                    (form.field("title", "Title", "text", ""))
                    (form.field("tags", "Tags", "text", "email, autumn"))
                    (form.time_field("starts_at", "Starts", &request.zone))
                    (form.time_field("expires_at", "Expires", &request.zone))
                    (guard::fields(&form, "none"))
                    @if hosts != ["default"] { (form.domain_choice("Domain", None, &hosts)) }
                }
                @if form.error("custom_alias") == Some(ERASED_CODE) { (form.checkbox(REUSE_CODE_FIELD, "Yes, use the code again")) }
            }
            (utm::fields(&form))
            (advisory::notice(request.services.screener.is_enabled()))
        }
    }
}

pub async fn create(request: &ConsoleRequest, caller: &Caller) -> Result<Link, Problem> {
    let form = &request.form;
    let new = NewLink {
        long_url: utm::added_to(form.get("long_url").unwrap_or_default(), form)?,
        custom_alias: form.text("custom_alias"),
        domain: form.text("domain"),
        starts_at: form.time("starts_at")?,
        expires_at: form.time("expires_at")?,
        title: form.text("title"),
        tags: form.list("tags"),
        ..guard::new_link(form)?
    };
    if let Some(alias) = form.get("custom_alias").filter(|_| caller.is_admin() && form.get(REUSE_CODE_FIELD).is_none())
        && request.services.links.is_erased(caller, form.get("domain"), alias).await?
    {
        return Err(Problem { status: 409, ..Problem::field("custom_alias", ERASED_CODE) });
    }

    // The values are part of the key, so going back and sending other values makes another link.
    let idempotency =
        request.submission().map(|submission| IdempotencyKey::new(caller, submission.as_bytes(), &[b"/-/"]));
    Ok(request.services.creator.create_one(caller, new, idempotency).await?)
}
