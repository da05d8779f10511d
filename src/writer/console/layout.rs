//! The frame around every page, and the error page.

use std::sync::{Arc, OnceLock};

use axum::Extension;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::wording::explain;
use crate::wire::Problem;
use crate::writer::error::ServiceError;

pub type Page = Result<Response, ErrorPage>;

pub fn document(title: &str, navigation: Markup, content: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="robots" content="noindex";
            title { (title) " · Carom" }
            link rel="icon" href="/-/icon.svg";
            link rel="stylesheet" href="/-/console.css";
            script src="/-/console.js" defer {}
            a.skip href="#main" { "Skip to the content" }
            header { a.brand href="/-/" { img src="/-/icon.svg" alt=""; "Carom" } (navigation) }
            main #main tabindex="-1" { (content) }
        }
    };
    Html(page.into_string())
}

/// Says that an action succeeded. It takes the focus, so that it is in view and a screen reader reads it.
pub fn confirmation(message: &str) -> Markup {
    html! { p.done role="status" tabindex="-1" autofocus { (message) } }
}

/// Marks a response that `sign_in::ask_when_needed` replaces.
#[derive(Clone)]
pub struct SignInNeeded;

pub fn status(problem: &Problem) -> StatusCode {
    StatusCode::from_u16(problem.status).expect("a problem has a status")
}

/// A problem that takes the whole page.
pub struct ErrorPage(pub Problem);

impl From<Problem> for ErrorPage {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl From<ServiceError> for ErrorPage {
    fn from(error: ServiceError) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let Self(problem) = self;
        if problem.status == 401 {
            return (StatusCode::UNAUTHORIZED, Extension(SignInNeeded)).into_response();
        }
        let page = error_page(&problem, html! {});
        (Extension(ShownProblem(Arc::new(problem))), page).into_response()
    }
}

fn error_page(problem: &Problem, navigation: Markup) -> Response {
    let title = match problem.status {
        403 => "You cannot do that",
        404 | 410 => "Not found",
        429 | 503 => "Please wait a moment",
        500.. => "Something went wrong",
        _ => "That did not work",
    };
    let content = html! {
        section.card.narrow { h1 { (title) } p role="alert" { (explain(problem)) } a href="/-/" { "Back to the start" } }
    };
    (status(problem), document(title, navigation, content)).into_response()
}

/// Marks a response as an error page.
#[derive(Clone)]
struct ShownProblem(Arc<Problem>);

/// Where a request leaves its navigation, once it knows who is signed in.
#[derive(Clone, Default)]
pub struct KnownNavigation(pub Arc<OnceLock<Markup>>);

/// An error that is passed up with `?` knows nothing of its request, so its page is drawn again here.
pub async fn add_navigation_to_errors(mut request: Request, next: Next) -> Response {
    let known = KnownNavigation::default();
    request.extensions_mut().insert(known.clone());
    let response = next.run(request).await;
    if let Some((ShownProblem(problem), navigation)) = response.extensions().get::<ShownProblem>().zip(known.0.get()) {
        return error_page(problem, navigation.clone());
    }
    response
}
