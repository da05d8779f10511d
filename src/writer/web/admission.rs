//! Admission control: running each request to the API or the console within its caller's limits.

use std::pin::pin;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::header::RETRY_AFTER;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use tracing::Instrument;

use super::authenticate::{RefusedKey, bearer, origin, session};
use super::extract::RawBody;
use super::form;
use super::state::{App, State};
use crate::admission::{Admission, CallerId, Concurrency, KEY_ID_HEADER, Permit, SMALL_BYTES, Work};
use crate::http::BODY_BYTES_MAX;
use crate::http::response::Prepared;
use crate::wire::{EDGE_KEY_HEADER, Problem, is_api_path};

/// The console's files. They are small and constant, and the sign-in page needs them.
const STATIC_FILES: [&str; 3] = ["/-/console.css", "/-/console.js", "/-/icon.svg"];

/// The limits on concurrent requests. One key's small creates can fill one transaction, and its other requests can use
/// half of the database connections that requests share.
pub fn admission() -> Admission {
    Admission::new(Concurrency { small_creates: 256, others: 4 }, Concurrency { small_creates: 16, others: 2 })
}

pub async fn within_limits(app: State, request: Request, next: Next) -> Result<Response, Problem> {
    let path = request.uri().path();
    if STATIC_FILES.contains(&path) {
        return Ok(next.run(request).await);
    }
    let is_api = is_api_path(path.as_bytes());
    let is_from_edge = request.headers().contains_key(EDGE_KEY_HEADER);

    let (caller, request) = find_caller(&app, request).await?;
    let mut response = match run(&app, caller, request, next).await {
        Ok(response) => response,
        Err(problem) if is_api => problem.into_response(),
        Err(problem) => refusal_page(&problem),
    };

    if is_from_edge && let CallerId::Key(id) = caller {
        response.headers_mut().insert(KEY_ID_HEADER, id.into());
    }
    Ok(response)
}

fn refusal_page(problem: &Problem) -> Response {
    let status = StatusCode::from_u16(problem.status).expect("a problem has a status");
    let page = Prepared::page(problem.status, None, &problem.title, "Nothing was changed. Try again in a moment.");
    let wait = [(RETRY_AFTER, problem.retry_after_seconds.unwrap_or(1))];
    (status, wait, Html(page.body)).into_response()
}

/// A body whose length is not declared counts as one of the largest size.
fn body_bytes(body: &Body) -> usize {
    body.size_hint().exact().map_or(BODY_BYTES_MAX, |bytes| bytes as usize)
}

/// This only picks the queue. The handler checks the credentials again, so a key that is revoked meanwhile is refused.
async fn find_caller(app: &App, request: Request) -> Result<(CallerId, Request), Problem> {
    let (mut parts, mut body) = request.into_parts();

    let caller = if parts.uri.path() == "/yourls-api.php" {
        // The key may be in the form. A large form is left unread until the request has been admitted.
        let mut form = Bytes::new();
        if body_bytes(&body) <= SMALL_BYTES {
            form = RawBody::from_request(Request::new(body), &()).await?.0;
            body = form.clone().into();
        }
        let given = form::parameters(&parts, form).await;
        let key = given.ok().and_then(|mut given| given.remove("signature"));
        by_key(app, &mut parts, key).await
    } else if is_api_path(parts.uri.path().as_bytes()) {
        let key = bearer(&parts).ok().flatten().map(String::from);
        by_key(app, &mut parts, key).await
    } else {
        by_session(app, &parts).await
    };

    Ok((caller, Request::from_parts(parts, body)))
}

async fn by_key(app: &App, parts: &mut Parts, key: Option<String>) -> CallerId {
    let address = origin(parts).address;
    match app.authenticator.identify(parts, key.as_deref()).await {
        Ok(caller) => caller.key().map_or(CallerId::anonymous(address), |key| CallerId::Key(key.id.0)),
        Err(problem) => {
            parts.extensions.insert(RefusedKey(problem));
            CallerId::unverified(address)
        }
    }
}

async fn by_session(app: &App, parts: &Parts) -> CallerId {
    let address = origin(parts).address;
    let Some(secret) = session(parts) else {
        return CallerId::anonymous(address);
    };

    let Ok(_permit) = app.authenticator.admit_lookup(address).await else { return CallerId::anonymous(address) };
    match app.services.sessions.look_up(secret).await {
        Ok(Some(key)) => CallerId::Key(key.id.0),
        Ok(None) | Err(_) => CallerId::anonymous(address),
    }
}

async fn run(app: &App, caller: CallerId, request: Request, next: Next) -> Result<Response, Problem> {
    // Signing in has a limit of its own, on failures. A stranger behind the same proxy must not be able to prevent it.
    if let CallerId::Anonymous(network) = caller
        && request.uri().path() != "/-/sign-in"
    {
        app.services.limits.charge_anonymous_request(network).await?;
    }

    let work = Work::of(request.method(), request.uri().path(), body_bytes(request.body()));
    let permit = app.admission.admit(caller, work).await.map_err(|full| Problem::new(full.status, full.detail))?;
    if work == Work::SmallCreate {
        return Ok(next.run(request).await);
    }

    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let handling = async move { hold_until_sent(without_blocking_others(next.run(request)).await, permit).await };
    if is_read {
        // Postgres keeps running a query after the client hangs up, so the handler must keep running too, and keep its
        // permit.
        tokio::spawn(handling.in_current_span()).await.map_err(|_| Problem::new(503, "the writer is stopping"))
    } else {
        Ok(handling.await)
    }
}

/// Runs a handler that may compute for long, as it does to draw a QR code or to read or write megabytes of JSON.
/// Meanwhile the runtime moves this thread's other tasks to another thread.
async fn without_blocking_others(handler: impl Future<Output = Response>) -> Response {
    let mut handler = pin!(handler);
    std::future::poll_fn(|cx| tokio::task::block_in_place(|| handler.as_mut().poll(cx))).await
}

struct UnsentBody {
    bytes: Bytes,
    _permit: Permit,
}

impl AsRef<[u8]> for UnsentBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps the permit of a request with a large response until the socket has taken the whole body, which is when hyper
/// drops it.
async fn hold_until_sent(response: Response, permit: Permit) -> Response {
    if response.body().size_hint().exact().is_none_or(|bytes| bytes <= SMALL_BYTES as u64) {
        return response;
    }
    let (parts, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.expect("a body of known size is in memory");
    Response::from_parts(parts, Bytes::from_owner(UnsentBody { bytes, _permit: permit }).into())
}
