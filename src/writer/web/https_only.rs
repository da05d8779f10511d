//! The middleware that keeps the API and the console off plain HTTP, if the public URL is HTTPS.

use axum::extract::Request;
use axum::http::Method;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use super::state::State;
use crate::config::ManagementHost;
use crate::wire::{EXPOSED_HEADER, Problem};

/// Sends a request that reached an edge unencrypted to HTTPS. A request with a key is refused instead, because a program
/// would follow the redirect, and go on sending its key unencrypted first.
pub async fn over_https(app: State, request: Request, next: Next) -> Response {
    if !(app.public_url.is_https() && request.headers().contains_key(EXPOSED_HEADER)) {
        return next.run(request).await;
    }

    let mut url = app.public_url.url().clone();
    if let ManagementHost::Only(host) = &app.config.management_host {
        url.set_host(Some(host.as_str())).expect("a host is valid in a URL");
    }
    let origin = url.origin().ascii_serialization();

    let response = if carries_key(&request) {
        let detail = format!(
            "send keys only to {origin}; this one has crossed the network unencrypted, so consider replacing it. If a proxy ends TLS in front of Carom, add its address to --trusted-proxy"
        );
        Problem::new(403, detail).into_response()
    } else {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        Redirect::permanent(&format!("{origin}{target}")).into_response()
    };
    // The console's path `/` may later become a domain's front page.
    ([(CACHE_CONTROL, "private, no-store")], response).into_response()
}

fn carries_key(request: &Request) -> bool {
    let (uri, has_form) = (request.uri(), request.method() == Method::POST);
    let mut parameters = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    request.headers().contains_key(AUTHORIZATION)
        || match uri.path() {
            "/-/sign-in" => has_form,
            "/yourls-api.php" => has_form || parameters.any(|(name, _)| name == "signature"),
            _ => false,
        }
}
