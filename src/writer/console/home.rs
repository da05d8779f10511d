//! The front page: shortening a URL, and the list of links.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::fields::url_with_query;
use super::guard;
use super::layout::Page;
use super::link::{badge, link_page_url};
use super::request::ConsoleRequest;
use super::widgets::{Form, day, empty_state, nonce, number, without_scheme};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkQuery, NewLink};
use crate::writer::service::auth::{Access, Caller};
use crate::writer::service::links::IdempotencyKey;

const OPTIONS: [&str; 5] = ["custom_alias", "expires_at", "title", "password", "max_clicks"];

fn shorten_form(request: &ConsoleRequest, problem: Option<&Problem>) -> Markup {
    let form = Form { values: &request.form, problem };
    let hosts = request.services.domains.hosts_open_to(&request.caller);
    let hosts: Vec<&str> = hosts.iter().map(String::as_str).collect();
    html! {
        form.card method="post" action="/-/" {
            h1 { "Shorten a link" }
            (nonce())
            div.row { (form.field("long_url", "Long URL", "text", "https://example.com/a-long-address")) button { "Shorten" } }
            (form.other_error(&[&OPTIONS[..], &["long_url"]].concat()))
            details open[OPTIONS.iter().any(|name| request.form.get(name).is_some())] {
                summary { "Alias, expiry and more" }
                div.grid {
                    (form.field("custom_alias", "Alias", "text", "autumn-sale"))
                    (form.field("expires_at", "Expires (UTC)", "datetime-local", ""))
                    (form.field("title", "Title", "text", ""))
                    (guard::fields(&form, "none"))
                    @if hosts != ["default"] { (form.choice("domain", "Domain", &hosts)) }
                }
            }
            (super::advisory::notice(request.services.screener.is_enabled()))
        }
    }
}

async fn list(request: &ConsoleRequest) -> Result<Markup, Problem> {
    let ConsoleRequest { query, caller, services, .. } = request;
    let wanted = LinkQuery {
        search: query.text("search"),
        cursor: query.text("cursor"),
        owner: query.text("owner"),
        ..LinkQuery::default()
    };
    let page = services.search.list(caller, wanted).await?;
    Ok(html! {
        section.card {
            form.row action="/-/" role="search" {
                input type="search" name="search" value=[query.get("search")] placeholder="Search your links" aria-label="Search";
                @if caller.is_admin() { label.check { input type="checkbox" name="owner" value="*" checked[query.get("owner").is_some()]; "Everyone’s" } }
                button.quiet { "Search" }
            }
            ul.links {
                @for link in &page.links {
                    li {
                        div {
                            a href=(link_page_url(link, None)) { (without_scheme(&link.short_url)) } (badge(link.state))
                            p.muted { @if let Some(title) = &link.title { bdi { (title) } " · " } (link.long_url) }
                        }
                        div.figure { strong { (number(link.click_count)) } @if link.click_count == 1 { " click" } @else { " clicks" } p.muted { (day(link.created_at)) } }
                    }
                }
            }
            @if let Some(cursor) = &page.next_cursor {
                a.button.quiet href=(url_with_query("/-/", [("search", query.get("search")), ("owner", query.get("owner")), ("cursor", Some(cursor.as_str()))])) { "Older links" }
            } @else if page.links.is_empty() && query.get("search").is_some() {
                (empty_state("Nothing matches", "Search looks at the starts of words in codes, destinations, titles and tags. Try fewer words."))
            } @else if page.links.is_empty() {
                (empty_state("No links yet", "Paste a URL above to make your first."))
            }
        }
    })
}

async fn page(request: &ConsoleRequest, problem: Option<&Problem>) -> Page {
    if request.require(Access::Creator).is_err() {
        let content = html! {
            section.card.narrow {
                h1 { "Short links" }
                p.muted { "If a link brought you here, check that you copied the whole link. To make links, sign in." }
                a.button href="/-/sign-in" { "Sign in" }
            }
        };
        return Ok(request.page("Short links", None, content));
    }
    let links = if request.caller.key().is_some() {
        list(request).await?
    } else {
        html! {}
    };
    Ok(request.page("Links", problem, html! { (shorten_form(request, problem)) (links) }))
}

pub async fn show(request: ConsoleRequest) -> Page {
    page(&request, None).await
}

async fn create(request: &ConsoleRequest, caller: &Caller) -> Result<Link, Problem> {
    let form = &request.form;
    let new = NewLink {
        long_url: form.text("long_url").unwrap_or_default(),
        custom_alias: form.text("custom_alias"),
        domain: form.text("domain"),
        expires_at: form.time("expires_at")?,
        title: form.text("title"),
        ..guard::new_link(form)?
    };
    // The values are part of the key, so going back and sending other values makes another link.
    let idempotency =
        request.submission().map(|submission| IdempotencyKey::new(caller, submission.as_bytes(), &[b"/-/"]));
    Ok(request.services.creator.create_one(caller, new, idempotency).await?)
}

pub async fn shorten(request: ConsoleRequest) -> Page {
    match create(&request, request.require(Access::Creator)?).await {
        Ok(link) => Ok(Redirect::to(&link_page_url(&link, link.manage_token.as_deref())).into_response()),
        Err(problem) => page(&request, Some(&problem)).await,
    }
}
