//! The web console: pages rendered on the server, whose forms call the same services as the API.

mod admin;
mod advisory;
mod audit;
mod blocklist;
mod bulk;
mod certificates;
mod domain_files;
mod fields;
mod form;
mod guard;
mod home;
mod import_wording;
mod keys;
mod layout;
mod link;
mod list;
mod merge;
mod navigation;
mod pager;
mod report;
mod request;
mod resume;
mod review;
mod routing;
mod shorten;
mod sign_in;
mod sinks;
mod times;
mod transfer;
mod utm;
mod widgets;
mod wording;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::http::{HeaderValue, Method};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use crate::http::BODY_BYTES_MAX;
use crate::wire::Problem;
use crate::writer::service::auth::RequestOrigin;
use crate::writer::web::state::App;
use layout::{ErrorPage, add_navigation_to_errors};
use request::ConsoleRequest;

const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; \
                      base-uri 'none'; frame-ancestors 'none'";

pub fn routes() -> Router<Arc<App>> {
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(home::show))
        .route("/-/", get(home::show).post(home::shorten))
        .route("/-/sign-in", get(sign_in::show).post(sign_in::submit))
        .route("/-/sign-out", post(sign_in::sign_out))
        .route("/-/link", get(link::show).post(link::change))
        .route("/-/link/qr", get(link::qr_page))
        .route("/-/link/qr/{format}", get(link::qr))
        .route("/-/bulk", get(bulk::show).post(bulk::submit))
        .route("/-/bulk/job", get(bulk::show_job).post(bulk::stop_job))
        .route("/-/transfer", get(transfer::show).post(transfer::confirm))
        .route(
            "/-/transfer/upload",
            get(transfer::show).post(transfer::upload).layer(DefaultBodyLimit::max(BODY_BYTES_MAX)),
        )
        .route("/-/transfer/export", get(transfer::download))
        .route("/-/clicks.csv", get(report::report_csv))
        .route("/-/links.csv", get(report::links_csv))
        .route("/-/audit", get(audit::show))
        .route("/-/analytics", get(report::overview))
        .route("/-/admin/sinks", get(sinks::show).post(sinks::change))
        .route("/-/admin/blocklist", get(blocklist::show).post(blocklist::change))
        .route("/-/admin/review", get(review::show).post(review::change))
        .route("/-/admin/{section}", get(admin::show).post(admin::change))
        .route("/-/console.css", file("text/css", include_str!("console.css")))
        .route("/-/console.js", file("text/javascript", include_str!("console.js")))
        .route("/-/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
        .route("/-/{*rest}", get(async |_: ConsoleRequest| ErrorPage(Problem::new(404, "there is no such page"))))
        .layer(from_fn(add_navigation_to_errors))
        .layer(from_fn(sign_in::ask_when_needed))
        .layer(from_fn(guard_pages))
}

/// The check against cross-site request forgery. A page cannot forge `Sec-Fetch-Site` or `Origin`, and a browser sends
/// at least one of them with every form.
fn is_from_our_page(request: &Request) -> bool {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    if let Some(site) = header("sec-fetch-site") {
        return site == "same-origin";
    }
    let ours = request.extensions().get::<RequestOrigin>().and_then(|origin| origin.request_host.as_ref());
    let theirs = header("origin").and_then(|origin| origin.parse::<url::Url>().ok());
    ours.zip(theirs).is_some_and(|(ours, theirs)| ours.url().authority() == theirs.authority())
}

async fn guard_pages(request: Request, next: Next) -> Response {
    let mut response = if request.method() == Method::POST && !is_from_our_page(&request) {
        ErrorPage(Problem::new(403, "that form was sent from another site, so nothing was changed")).into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    // A private link has its token in the URL, which must not leak to other sites.
    response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}
