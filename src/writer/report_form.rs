//! The public form for reporting a link. It answers on every host, and needs none of the console's files.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::{CONTENT_SECURITY_POLICY, RETRY_AFTER};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use axum::routing::get;
use maud::{Markup, html};

use super::error::{ErrorKind, ServiceError};
use super::service::abuse::{REPORT_DETAILS_CHARS_MAX, ReportOutcome};
use super::web::authenticate::origin;
use super::web::extract::RawBody;
use super::web::state::{App, State};
use crate::http::public_page::{CONTENT_POLICY, document};
use crate::wire::Problem;
use crate::wire::api::ReportCategory;
use crate::wire::visit::REPORT_PATH;

const TITLE: &str = "Report a link";
const BODY_BYTES_MAX: usize = 32 << 10;
const CATEGORIES: [(ReportCategory, &str); 4] = [
    (ReportCategory::Phishing, "It is phishing or a scam"),
    (ReportCategory::Malware, "It leads to harmful software"),
    (ReportCategory::Spam, "It came as spam"),
    (ReportCategory::Other, "Something else"),
];

pub fn routes() -> Router<Arc<App>> {
    Router::new().route(REPORT_PATH, get(show).post(submit)).layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
}

struct ReportForm {
    link: String,
    /// As it was sent, and empty if none was.
    category: String,
    details: String,
}

impl ReportForm {
    fn parse(encoded: &[u8]) -> Self {
        let fields: HashMap<_, _> = url::form_urlencoded::parse(encoded).into_owned().collect();
        let text = |name: &str| fields.get(name).cloned().unwrap_or_default();
        Self { link: text("link"), category: text("category"), details: text("details") }
    }

    fn category(&self) -> Result<ReportCategory, ServiceError> {
        if self.category.is_empty() {
            return Ok(ReportCategory::Other);
        }
        self.category.parse().map_err(|_| ServiceError::field("category", "Choose phishing, malware, spam or other."))
    }

    /// `error` is a field's name, or nothing, and a sentence.
    fn markup(&self, error: Option<(&str, &str)>) -> Markup {
        let is_wrong = |name| error.is_some_and(|(field, _)| field == name);
        let invalid = |name| is_wrong(name).then_some("true");
        let described_by = |name| is_wrong(name).then_some("error");
        html! {
            p { "Tell the people who run this service about a short link that is harmful. Your IP address is not stored." }
            @if let Some((field, message)) = error {
                p #error role="alert" tabindex="-1" autofocus[field.is_empty()] { (message) }
            }
            form method="post" action=(REPORT_PATH) {
                label for="link" { "The short link" }
                input #link name="link" value=(self.link) required inputmode="url" autocapitalize="off" spellcheck="false"
                    aria-invalid=[invalid("link")] aria-describedby=[described_by("link")] autofocus[is_wrong("link")];
                label for="category" { "What is wrong with it?" }
                select #category name="category" aria-invalid=[invalid("category")]
                    aria-describedby=[described_by("category")] autofocus[is_wrong("category")] {
                    @for (category, label) in CATEGORIES {
                        option value=(category) selected[self.category.parse() == Ok(category)] { (label) }
                    }
                }
                label for="details" { "Details (optional)" }
                textarea #details name="details" rows="3" maxlength=(REPORT_DETAILS_CHARS_MAX)
                    aria-invalid=[invalid("details")] aria-describedby=[described_by("details")] autofocus[is_wrong("details")] {
                    (self.details)
                }
                button { "Send report" }
            }
        }
    }

    fn refusal(&self, error: ServiceError) -> Response {
        let (field, message) = match error.kind {
            ErrorKind::InvalidField(name) => (name, error.message[name.len() + 2..].to_owned()),
            ErrorKind::RateLimited { .. } => {
                ("", "Too many reports have come from your network. Try again in a minute.".into())
            }
            ErrorKind::Forbidden => ("", "The form was sent from another site. Check it, and send it again.".into()),
            _ => ("", "The report could not be stored. Try again in a moment.".into()),
        };
        let problem = Problem::from(error);
        let status = StatusCode::from_u16(problem.status).expect("a problem has a status");
        let wait = AppendHeaders(problem.retry_after_seconds.map(|seconds| (RETRY_AFTER, seconds)));
        (status, wait, page(TITLE, self.markup(Some((field, &message))))).into_response()
    }
}

fn page(title: &str, content: Markup) -> Response {
    ([(CONTENT_SECURITY_POLICY, CONTENT_POLICY)], Html(document(title, content))).into_response()
}

/// Another site could make each of its visitors send a report, and so pass for many sources. A request with neither
/// header is not from a browser, so it speaks only for its own address.
fn is_from_another_site(parts: &Parts) -> bool {
    let header = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
    match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => site != "same-origin",
        (None, Some(theirs)) => {
            let both = origin(parts).request_host.zip(theirs.parse::<url::Url>().ok());
            both.is_none_or(|(ours, theirs)| ours.url().host() != theirs.host())
        }
        (None, None) => false,
    }
}

async fn show(uri: Uri) -> Response {
    page(TITLE, ReportForm::parse(uri.query().unwrap_or_default().as_bytes()).markup(None))
}

async fn submit(app: State, parts: Parts, RawBody(body): RawBody) -> Response {
    let form = ReportForm::parse(&body);
    if is_from_another_site(&parts) {
        return form.refusal(ServiceError::forbidden("the form was sent from another site"));
    }

    let category = match form.category() {
        Ok(category) => category,
        Err(error) => return form.refusal(error),
    };
    let message = match app.services.reports.report(&origin(&parts), &form.link, category, &form.details).await {
        Ok(ReportOutcome::Queued) => "Your report has been received. The people who run this service will see it.",
        Ok(ReportOutcome::AlreadyStopped) => "That link has already been stopped, and leads nowhere.",
        Err(error) => return form.refusal(error),
    };
    page("Thank you", html! { p role="status" { (message) } p { a href=(REPORT_PATH) { "Report another link" } } })
}
