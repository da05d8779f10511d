//! Signing in, with a key or a one-time link, and out.

use axum::extract::Request;
use axum::http::header::SET_COOKIE;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::{Markup, html};
use url::{Position, Url};

use super::fields::{Fields, url_with_query};
use super::layout::{Page, SignInNeeded, document};
use super::request::{ConsoleRequest, UnsentForm, is_upload};
use super::resume::Draft;
use super::transfer::AFTER_LOST_UPLOAD;
use super::widgets::{Form, nonce};
use crate::admission::SESSION_COOKIE;
use crate::config::Secret;
use crate::wire::Problem;
use crate::writer::service::auth::{Access, Caller, SESSION_LIFETIME};
use crate::writer::web::authenticate::session;

const PATH: &str = "/-/sign-in";

/// The page to open after signing in. Only a page of the console is accepted, so nobody can be sent to another site,
/// or through a short link.
fn next_page(given: Option<&str>) -> String {
    let base = Url::parse("http://console.invalid").expect("it is a URL");
    let url = given.filter(|given| given.starts_with("/-/")).and_then(|given| base.join(given).ok());
    let is_page = |url: &Url| url.path().starts_with("/-/") && !url.path().starts_with("/-/sign-");
    url.filter(is_page).map_or("/-/".into(), |url| url[Position::BeforePath..].into())
}

/// Opening a one-time link only shows a button, or a chat app's preview would use it up.
fn content(form: &Form, once: Option<&str>, next: Option<&str>, draft: &Draft) -> Markup {
    html! {
        form.card.narrow method="post" action=(PATH) {
            h1 { "Sign in" }
            @if let Some(next) = next { input type="hidden" name="next" value=(next); }
            @if next == Some(AFTER_LOST_UPLOAD) {
                p.notice role="alert" { "Your session has ended, so your file was not imported. Sign in, and choose it again." }
            }
            @if !draft.is_empty() {
                p.notice role="alert" { "Your session has ended, so nothing was changed yet. What you typed is kept." }
                (draft.hidden_fields())
            }
            @if let Some(once) = once {
                p.muted { "This link signs you in once." }
                input type="hidden" name="once" value=(once);
                (nonce())
            } @else {
                p.muted {
                    "Paste your key, or run " code { "carom login-link" } " for a link that signs you in."
                    @if !draft.is_empty() { " Open that link in another tab, and then press Sign in here." }
                }
                (form.field("key", "Key", "password", "carom_…"))
            }
            (form.other_error(&["key"]))
            button autofocus[once.is_some()] { "Sign in" }
        }
    }
}

fn page(request: &ConsoleRequest, problem: Option<&Problem>) -> Response {
    let ConsoleRequest { form, query, .. } = request;
    let (next, draft) = (form.get("next").or(query.get("next")), Draft::carried_by(form));
    request.page("Sign in", problem, content(&Form { values: form, problem }, query.get("once"), next, &draft))
}

pub async fn show(request: ConsoleRequest) -> Response {
    page(&request, None)
}

/// Sends someone who must sign in to the sign-in page, which remembers the page or the form that they wanted.
pub async fn ask_when_needed(mut request: Request, next: Next) -> Response {
    let (unsent, uri) = (UnsentForm::default(), request.uri().clone());
    let has_file = is_upload(request.headers());
    if request.method() == Method::POST {
        request.extensions_mut().insert(unsent.clone());
    }
    let response = next.run(request).await;
    if response.extensions().get::<SignInNeeded>().is_none() {
        return response;
    }

    let wanted = if has_file { Some(AFTER_LOST_UPLOAD) } else { uri.path_and_query().map(|target| target.as_str()) };
    let Some(form) = unsent.0.get().filter(|form| !form.0.is_empty()) else {
        return Redirect::to(&url_with_query(PATH, [("next", wanted)])).into_response();
    };
    let content = content(&Form { values: &Fields::default(), problem: None }, None, wanted, &Draft::of(form));
    (StatusCode::UNAUTHORIZED, document("Sign in", html! {}, content)).into_response()
}

fn with_cookie(request: &ConsoleRequest, value: &str, seconds: u64, response: Response) -> Response {
    // A proxy may have ended TLS even if the public URL is plain, and then only the browser's `Origin` header says so.
    let is_secure = request.app.public_url.is_https()
        || request.parts.headers.get("origin").is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    let cookie = format!("{SESSION_COOKIE}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    (AppendHeaders([(SET_COOKIE, cookie)]), response).into_response()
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

pub async fn submit(mut request: ConsoleRequest) -> Page {
    let (next, draft) = (next_page(request.form.get("next")), Draft::carried_by(&request.form));
    let has_signed_in_elsewhere = request.caller.key().is_some() && request.form.get("key").is_none();
    if has_signed_in_elsewhere && !draft.is_empty() {
        return Ok(draft.page(&request, &next));
    }

    let secret = match begin(&request).await {
        Ok(secret) => secret,
        Err(problem) => return Ok(page(&request, Some(&problem))),
    };
    let onwards = if draft.is_empty() {
        Redirect::to(&next).into_response()
    } else {
        request.enter_session(secret.reveal()).await?;
        draft.page(&request, &next)
    };
    Ok(with_cookie(&request, secret.reveal(), SESSION_LIFETIME.as_secs(), onwards))
}

pub async fn sign_out(request: ConsoleRequest) -> Page {
    if let Some(secret) = session(&request.parts) {
        request.services.sessions.end(secret).await?;
    }
    Ok(with_cookie(&request, "", 0, request.done("/-/", "You are signed out.")))
}
