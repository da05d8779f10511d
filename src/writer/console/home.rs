//! The front page: the form that makes a link, and the list of links.

use maud::html;

use super::layout::Page;
use super::link::link_page_url;
use super::request::ConsoleRequest;
use super::{list, shorten};
use crate::wire::Problem;
use crate::writer::service::auth::{Access, missing_key};

async fn page(request: &ConsoleRequest, problem: Option<&Problem>) -> Page {
    let (may_create, is_signed_in) = (request.require(Access::Creator).is_ok(), request.caller.key().is_some());
    if !may_create && !is_signed_in {
        let content = html! {
            section.card.narrow {
                h1 { "Short links" }
                p.muted { "If a link brought you here, check that you copied the whole link. To make links, sign in." }
                a.button href=(list::sign_in_url(request)) { "Sign in" }
            }
        };
        return Ok(request.page("Short links", None, content));
    }

    let links = if is_signed_in { Some(list::section(request).await?) } else { None };
    let content = html! {
        @if may_create { (shorten::form(request, problem)) } @else { h1 { "Links" } }
        @if let Some(links) = links { (links) }
    };
    Ok(request.page("Links", problem, content))
}

pub async fn show(request: ConsoleRequest) -> Page {
    page(&request, None).await
}

pub async fn shorten(request: ConsoleRequest) -> Page {
    if request.form.get(shorten::SIGNED_IN_FIELD).is_some() && request.caller.key().is_none() {
        return Err(missing_key().into());
    }
    match shorten::create(&request, request.require(Access::Creator)?).await {
        Ok(link) => Ok(request.done(&link_page_url(&link, link.manage_token.as_deref()), "Your link is ready.")),
        Err(problem) => page(&request, Some(&problem)).await,
    }
}
