//! A link's page: sharing it, its clicks, and changing it.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::frame::{Form, confirmed, copy_button, day, without_scheme};
use super::visit::{Fields, Visit, address};
use super::{Page, report};
use crate::link::RedirectStatus;
use crate::link::time::Time;
use crate::protocol::Problem;
use crate::protocol::api::{Link, LinkChange, LinkState};
use crate::writer::api::callers::Manager;
use crate::writer::api::extract::{Query, Segment};
use crate::writer::api::sharing::{self, QrQuery};
use crate::writer::qr::QrFormat;

/// The part of a query that says which link, and opens it for someone who has not signed in.
pub const WHICH: [&str; 3] = ["code", "domain", "token"];

pub fn link_address(link: &Link, token: Option<&str>) -> String {
    address("/-/link", WHICH.into_iter().zip([Some(link.short_code.as_str()), link.domain.as_deref(), token]))
}

pub fn badge(state: LinkState) -> Markup {
    html! { @if state != LinkState::Active { span.badge { (state) } } }
}

fn code(visit: &Visit) -> &str {
    visit.query.get("code").unwrap_or_default()
}

async fn find(visit: &Visit) -> Result<Link, Problem> {
    let Manager(caller) = visit.admit(Manager::admit)?;
    let (site, link) = visit.writer.find(&caller, visit.query.get("domain"), code(visit)).await?;
    Ok(site.show(link))
}

fn as_form(link: &Link) -> Fields {
    let minute = |time: Time| time.timestamp().strftime("%Y-%m-%dT%H:%M").to_string();
    Fields::filled([
        ("long_url", Some(link.long_url.clone())),
        ("title", link.title.clone()),
        ("tags", Some(link.tags.join(", "))),
        ("expires_at", link.expires_at.map(minute)),
        ("redirect_status", Some(link.redirect_status.number().to_string())),
        ("forward_query", link.forward_query.then(|| "on".into())),
    ])
}

/// Only what differs from the link, since a form cannot hold an expiry's seconds or a comma in a tag.
fn edits(form: &Fields, link: &Link) -> Result<LinkChange, Problem> {
    let before = as_form(link);
    let differs = |name| form.get(name) != before.get(name);
    let status = form.parsed::<i64>("redirect_status", "a status")?.map(RedirectStatus::try_from).transpose();
    Ok(LinkChange {
        long_url: Some(form.text("long_url").unwrap_or_default()),
        title: Some(form.text("title")),
        tags: differs("tags").then(|| form.list("tags").unwrap_or_default()),
        expires_at: differs("expires_at").then(|| form.time("expires_at")).transpose()?,
        redirect_status: status.map_err(|cause| Problem::field("redirect_status", cause))?,
        forward_query: Some(form.get("forward_query").is_some()),
        ..LinkChange::default()
    })
}

fn share(visit: &Visit, link: &Link) -> Markup {
    let qr = |format: &str| visit.carry(&format!("/-/link/qr/{format}"), &WHICH);
    html! {
        section.card.share {
            div {
                @if let Some(title) = &link.title { p.title { (title) } }
                div.row { h1 { a #short href=(link.short_url) rel="noreferrer" { (without_scheme(&link.short_url)) } (badge(link.state)) } (copy_button(&link.short_url)) }
                p.destination { "→ " (link.long_url) }
                p.muted { "Made " (day(link.created_at)) @if let Some(expiry) = link.expires_at { " · expires " (day(expiry)) } }
                @if visit.query.get("token").is_some() {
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

fn settings(visit: &Visit, link: &Link, problem: Option<&Problem>) -> Markup {
    let stored = as_form(link);
    let form = Form { values: if visit.form.get("action") == Some("save") { &visit.form } else { &stored }, problem };
    html! {
        section.card {
            h2 { "Settings" }
            form method="post" {
                (form.field("long_url", "Destination", "text", ""))
                div.grid {
                    (form.field("title", "Title", "text", ""))
                    (form.field("tags", "Tags", "text", "email, autumn"))
                    (form.field("expires_at", "Expires (UTC)", "datetime-local", ""))
                    (form.choice("redirect_status", "Status", &["302", "301", "307", "308"]))
                }
                (form.checkbox("forward_query", "Pass the visitor’s query on"))
                (form.other_error(&["long_url", "title", "tags", "expires_at"]))
                button name="action" value="save" { "Save" }
            }
            div.actions {
                form method="post" {
                    @if link.disabled { button.quiet name="action" value="enable" { "Enable" } }
                    @else { button.quiet name="action" value="disable" { "Disable" } }
                }
                (confirmed("Delete", "It stops working for good, and its code can never be used again.", "delete", ""))
            }
        }
    }
}

async fn page(visit: &Visit, link: &Link, problem: Option<&Problem>) -> Page {
    let stats = visit.writer.stats(&visit.caller, code(visit), &report::wanted(visit)?).await?;
    let content = html! {
        (share(visit, link))
        (report::show(visit, &stats.report, Some(stats.clicks), html! {}))
        (settings(visit, link, problem))
    };
    Ok(visit.page(&link.short_code, problem, content))
}

pub async fn show(visit: Visit) -> Page {
    page(&visit, &find(&visit).await?, None).await
}

pub async fn change(visit: Visit) -> Page {
    let (link, Visit { writer, caller, .. }) = (find(&visit).await?, &visit);
    let change = match visit.form.get("action") {
        Some("delete") => {
            writer.delete(caller, link.domain.as_deref(), &link.short_code).await?;
            return Ok(Redirect::to("/-/").into_response());
        }
        Some(action @ ("disable" | "enable")) => {
            Ok(LinkChange { disabled: Some(action == "disable"), ..LinkChange::default() })
        }
        _ => edits(&visit.form, &link),
    };
    match async { writer.edit(caller, link.domain.as_deref(), &link.short_code, change?).await }.await {
        Ok(_) => Ok(Redirect::to(&visit.carry("/-/link", &WHICH)).into_response()),
        Err(problem) => page(&visit, &link, Some(&problem)).await,
    }
}

pub async fn qr(Segment(format): Segment, visit: Visit) -> Page {
    let query = QrQuery { domain: visit.query.text("domain"), format: (format == "png").then_some(QrFormat::Png) };
    Ok(sharing::qr(visit.state(), visit.admit(Manager::admit)?, Query(query), Segment(code(&visit).into())).await?)
}
