//! Signing in, with a key or a one-time link, and out.

use axum::http::header::SET_COOKIE;
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::layout::Page;
use super::request::ConsoleRequest;
use super::widgets::{Form, nonce};
use crate::admission::SESSION_COOKIE;
use crate::config::Secret;
use crate::wire::Problem;
use crate::writer::service::auth::{Access, Caller, SESSION_LIFETIME};
use crate::writer::web::authenticate::session;

/// Opening a one-time link only shows a button, or a chat app's preview would use it up.
fn page(request: &ConsoleRequest, problem: Option<&Problem>) -> Response {
    let form = Form { values: &request.form, problem };
    let content = html! {
        form.card.narrow method="post" action="/-/sign-in" {
            h1 { "Sign in" }
            @if let Some(once) = request.query.get("once") {
                p.muted { "This link signs you in once." }
                input type="hidden" name="once" value=(once);
                (nonce())
            } @else {
                p.muted { "Paste your key, or run " code { "carom login-link" } " for a link that signs you in." }
                (form.field("key", "Key", "password", "carom_…"))
            }
            (form.other_error(&["key"]))
            button autofocus[request.query.get("once").is_some()] { "Sign in" }
        }
    };
    request.page("Sign in", problem, content)
}

pub async fn show(request: ConsoleRequest) -> Response {
    page(&request, None)
}

fn with_cookie(request: &ConsoleRequest, value: &str, seconds: u64) -> Response {
    // A proxy may have ended TLS even if the public URL is plain, and then only the browser's `Origin` header says so.
    let is_secure = request.app.public_url.is_https()
        || request.parts.headers.get("origin").is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    let cookie = format!("{SESSION_COOKIE}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    ([(SET_COOKIE, cookie)], Redirect::to("/-/")).into_response()
}

async fn begin(request: &ConsoleRequest) -> Result<Secret, Problem> {
    let ConsoleRequest { services, form, .. } = request;
    if let Some(once) = form.get("once") {
        // Another browser's page has another nonce, so only a second send of this form names the same session.
        let session = request.derive_secret(once);
        services.sessions.redeem_login_link(once, &session).await?;
        return Ok(session);
    }

    let given = form.get("key").ok_or_else(|| Problem::field("key", "paste your key here"))?;
    let caller = member_with_key(request, given)
        .await
        .map_err(|problem| Problem { detail: format!("key: {}", problem.detail), ..problem })?;
    Ok(services.sessions.begin(caller.key().expect("a member has a key")).await?)
}

async fn member_with_key(request: &ConsoleRequest, key: &str) -> Result<Caller, Problem> {
    let caller = request.app.authenticator.identify(&request.parts, Some(key)).await?;
    request.services.access.check(&caller, Access::Reader)?;
    Ok(caller)
}

pub async fn submit(request: ConsoleRequest) -> Response {
    match begin(&request).await {
        Ok(secret) => with_cookie(&request, secret.reveal(), SESSION_LIFETIME.as_secs()),
        Err(problem) => page(&request, Some(&problem)),
    }
}

pub async fn sign_out(request: ConsoleRequest) -> Page {
    if let Some(secret) = session(&request.parts) {
        request.services.sessions.end(secret).await?;
    }
    Ok(with_cookie(&request, "", 0))
}
