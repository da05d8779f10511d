//! A link's page: sharing it, its clicks, and changing it.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::fields::{Fields, url_with_query};
use super::guard;
use super::layout::Page;
use super::merge::{Merge, Setting, original_values};
use super::report;
use super::request::{ConsoleRequest, LINK_PARAMS};
use super::routing;
use super::widgets::{Form, confirm_button, copy_button, day, without_scheme};
use crate::link::time::Time;
use crate::link::{RedirectStatus, labels};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkChange, LinkState};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::Access;
use crate::writer::service::links::{ETag, IfMatch, QrFormat};
use crate::writer::web::extract::Segment;

const SETTINGS: [Setting; 6] = [
    ("long_url", "the destination"),
    ("title", "the title"),
    ("tags", "the list of tags"),
    ("expires_at", "the expiry"),
    ("redirect_status", "the status"),
    ("forward_query", "passing the query string on"),
];
/// How often a save starts again because another edit came between reading the link and writing it.
const SAVE_RETRIES_MAX: usize = 5;

pub fn link_page_url(link: &Link, token: Option<&str>) -> String {
    url_with_query(
        "/-/link",
        LINK_PARAMS.into_iter().zip([Some(link.short_code.as_str()), link.domain.as_deref(), token]),
    )
}

pub fn badge(state: LinkState) -> Markup {
    html! { @if state != LinkState::Active { span.badge { (state.to_string().replace('_', " ")) } } }
}

fn code(request: &ConsoleRequest) -> &str {
    request.query.get("code").unwrap_or_default()
}

async fn find(request: &ConsoleRequest) -> Result<(Link, ETag), Problem> {
    let caller = request.require(Access::Manager)?;
    let (mut link, tag) =
        request.services.links.read(caller, request.query.get("domain"), code(request), &IfMatch::Any).await?;
    request.services.countries.warn(vec![&mut link]).await;
    Ok((link, tag))
}

fn minute(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%dT%H:%M").to_string()
}

fn as_form(link: &Link) -> Fields {
    Fields::filled([
        ("long_url", Some(link.long_url.clone())),
        ("title", link.title.clone()),
        ("tags", Some(link.tags.join(", "))),
        ("expires_at", link.expires_at.map(minute)),
        ("redirect_status", Some(link.redirect_status.number().to_string())),
        ("forward_query", link.forward_query.then(|| "on".into())),
    ])
}

fn merge(request: &ConsoleRequest, link: &Link) -> Merge {
    let sent = &request.form;
    let tags = sent.list("tags").and_then(|tags| labels::tags(&tags).ok());
    let mut normalized = sent.clone();
    let rewritten =
        Fields::filled([("long_url", request.normalized_url("long_url")), ("tags", tags.map(|tags| tags.join(", ")))]);
    normalized.0.extend(rewritten.0);
    Merge::new(&SETTINGS, sent, &normalized, &as_form(link))
}

/// Only the fields that were edited. That also keeps what a form cannot hold: an expiry's seconds, or a comma in a tag.
fn edits(merge: &Merge) -> Result<LinkChange, Problem> {
    let form = &merge.values;
    let status = form.parsed::<i64>("redirect_status", "a status")?.map(RedirectStatus::try_from).transpose();
    let status = status.map_err(|cause| Problem::field("redirect_status", cause))?;
    Ok(LinkChange {
        long_url: merge.is_edited("long_url").then(|| form.text("long_url").unwrap_or_default()),
        title: merge.is_edited("title").then(|| form.text("title")),
        tags: merge.is_edited("tags").then(|| form.list("tags").unwrap_or_default()),
        expires_at: merge.is_edited("expires_at").then(|| form.time("expires_at")).transpose()?,
        redirect_status: status.filter(|_| merge.is_edited("redirect_status")),
        forward_query: merge.is_edited("forward_query").then(|| form.get("forward_query").is_some()),
        ..LinkChange::default()
    })
}

fn share(request: &ConsoleRequest, link: &Link) -> Markup {
    let qr = |format: &str| request.url_keeping(&format!("/-/link/qr/{format}"), &LINK_PARAMS);
    html! {
        section.card.share {
            div {
                @if let Some(title) = &link.title { p.title { (title) } }
                div.row { h1 { a #short href=(link.short_url) rel="noreferrer" { (without_scheme(&link.short_url)) } (badge(link.state)) } (copy_button(&link.short_url)) }
                p.destination { "→ " (link.long_url) }
                @if !link.rules.is_empty() || !link.split.is_empty() { p.muted { a href="#routing" { "Rules or a split" } " may send visitors elsewhere." } }
                @if let Some(text) = &link.warning { p.notice.sentence role="alert" { (text) } }
                @if let Some(text) = &link.advisory { p.notice { (super::advisory::linked(text)) } }
                p.muted { "Made " (day(link.created_at)) @if let Some(expiry) = link.expires_at { " · expires " (day(expiry)) } }
                @if request.query.get("token").is_some() {
                    p.notice { "Bookmark this page, and keep it private. It is the only way to see this link’s clicks or change it." }
                }
            }
            figure {
                img src=(qr("svg")) alt="The link’s QR code" width="132" height="132";
                figcaption { a href=(qr("svg")) download="qr.svg" { "SVG" } " · " a href=(qr("png")) download="qr.png" { "PNG" } }
            }
        }
    }
}

fn settings(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>) -> Markup {
    let stored = as_form(link);
    let unsaved = (request.form.get("action") == Some("save")).then(|| merge(request, link).values);
    let form = Form { values: unsaved.as_ref().unwrap_or(&stored), problem };
    html! {
        section.card {
            h2 { "Settings" }
            form method="post" {
                (original_values(&SETTINGS, &stored))
                (form.field("long_url", "Destination", "text", ""))
                div.grid {
                    (form.field("title", "Title", "text", ""))
                    (form.field("tags", "Tags", "text", "email, autumn"))
                    (form.field("expires_at", "Expires (UTC)", "datetime-local", ""))
                    (form.choice("redirect_status", "Status", &["302", "301", "307", "308"]))
                }
                (form.checkbox("forward_query", "Pass the visitor’s query string to the destination"))
                (form.other_error(&["long_url", "title", "tags", "expires_at"]))
                button name="action" value="save" { "Save" }
            }
            div.actions {
                form method="post" {
                    @if link.disabled { button.quiet name="action" value="enable" { "Enable" } }
                    @else { button.quiet name="action" value="disable" { "Disable" } }
                }
                (confirm_button("Delete", "The link stops working for good, and its code can never be used again.", "delete", ""))
            }
        }
    }
}

async fn page(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>) -> Page {
    let clicks = report::link_section(request, code(request)).await?;
    let action = request.form.get("action").unwrap_or_default();
    let rules = routing::card(request, link, problem.filter(|_| action == routing::ACTION)).await;
    let content = html! {
        (share(request, link))
        (clicks.markup)
        (rules)
        (settings(request, link, problem.filter(|_| action != routing::ACTION && action != guard::ACTION)))
        (guard::section(request, link, problem))
    };
    Ok(request.page(&link.short_code, problem.or(clicks.problem.as_ref()), content))
}

pub async fn show(request: ConsoleRequest) -> Page {
    page(&request, &find(&request).await?.0, None).await
}

async fn delete(request: &ConsoleRequest) -> Result<(), ServiceError> {
    let caller = request.require(Access::Manager)?;
    let (links, domain) = (&request.services.links, request.query.get("domain"));
    match links.delete(caller, domain, code(request), &IfMatch::Any).await {
        // The form was sent twice, and the first send has deleted the link.
        Err(error) if error.kind == ErrorKind::NotFound && links.was_deleted(caller, domain, code(request)).await? => {
            Ok(())
        }
        outcome => outcome,
    }
}

/// Applies the form to `link`, which was read with this `tag`.
async fn edit(request: &ConsoleRequest, link: &Link, tag: ETag) -> Result<(), Problem> {
    let (change, condition) = match request.form.get("action") {
        Some(action @ ("disable" | "enable")) => {
            (LinkChange { disabled: Some(action == "disable"), ..LinkChange::default() }, IfMatch::Any)
        }
        Some(guard::ACTION) => (guard::change(&request.form, link)?, tag.into()),
        Some(routing::ACTION) => match routing::edits(request, link)? {
            Some(change) => (change, tag.into()),
            None => return Ok(()),
        },
        _ => {
            let merge = merge(request, link);
            merge.check_conflicts()?;
            if !merge.has_edits() {
                return Ok(());
            }
            (edits(&merge)?, tag.into())
        }
    };
    request.services.links.edit(&request.caller, link.domain.as_deref(), &link.short_code, change, &condition).await?;
    Ok(())
}

pub async fn change(request: ConsoleRequest) -> Page {
    if request.form.get("action") == Some("delete") {
        delete(&request).await?;
        return Ok(Redirect::to("/-/").into_response());
    }

    let mut retries = 0;
    loop {
        let (link, tag) = find(&request).await?;
        match edit(&request, &link, tag).await {
            Ok(()) => return Ok(Redirect::to(&report::link_page_keeping_period(&request)).into_response()),
            Err(problem) if problem.status != 412 => return page(&request, &link, Some(&problem)).await,
            Err(_) if retries < SAVE_RETRIES_MAX => retries += 1,
            Err(_) => {
                let problem = Problem::new(409, "nothing was saved, because the link keeps changing; save again");
                return page(&request, &link, Some(&problem)).await;
            }
        }
    }
}

pub async fn qr(Segment(format): Segment, request: ConsoleRequest) -> Page {
    let caller = request.require(Access::Manager)?;
    let format = if format == "png" { QrFormat::Png } else { QrFormat::Svg };
    let image = request.services.links.qr_code(caller, request.query.get("domain"), code(&request), format).await?;
    Ok(([(CONTENT_TYPE, image.media_type)], image.bytes).into_response())
}
