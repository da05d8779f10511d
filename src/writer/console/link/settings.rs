//! The form for a link's destination, labels, times and status.

use maud::{Markup, html};

use crate::link::time::Time;
use crate::link::{RedirectStatus, labels};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkChange};
use crate::writer::console::fields::Fields;
use crate::writer::console::merge::{Merge, Setting, original_values};
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{Form, status_help};

pub const FORM_ID: &str = "settings-form";
const SETTINGS: [Setting; 7] = [
    ("long_url", "the destination"),
    ("title", "the title"),
    ("tags", "the list of tags"),
    ("starts_at", "the start"),
    ("expires_at", "the expiry"),
    ("redirect_status", "the status"),
    ("forward_query", "passing the query string on"),
];
/// The tick box that agrees to an expiry in the past.
const EXPIRE_NOW_FIELD: &str = "expire_now";
const PAST_EXPIRY: &str = "that time has passed, so the link would stop working at once. Nothing was saved. \
                           Choose a later time, or tick the box below and save again";

fn as_form(request: &ConsoleRequest, link: &Link) -> Fields {
    Fields::filled([
        ("long_url", Some(link.long_url.clone())),
        ("title", link.title.clone()),
        ("tags", Some(link.tags.join(", "))),
        ("starts_at", link.starts_at.map(|time| request.zone.input_value(time))),
        ("expires_at", link.expires_at.map(|time| request.zone.input_value(time))),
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
    Merge::new(&SETTINGS, sent, &normalized, &as_form(request, link))
}

/// Whether the request has this form in it. Disable and Enable send it too.
fn was_sent(request: &ConsoleRequest) -> bool {
    request.form.0.contains_key("long_url")
}

pub fn has_unsaved_edits(request: &ConsoleRequest, link: &Link) -> bool {
    was_sent(request) && merge(request, link).has_edits()
}

/// What the form changes, if anything. Fields that were not edited are left out, which also keeps what a form cannot
/// hold: an expiry's seconds, or a comma in a tag.
pub fn edits(request: &ConsoleRequest, link: &Link) -> Result<Option<LinkChange>, Problem> {
    let merge = merge(request, link);
    merge.check_conflicts()?;

    let form = &merge.values;
    let status = form.parsed::<i64>("redirect_status", "a status")?.map(RedirectStatus::try_from).transpose();
    let status = status.map_err(|cause| Problem::field("redirect_status", cause))?;
    let time = |name: &str| merge.is_edited(name).then(|| request.form.time(name)).transpose();
    let change = LinkChange {
        long_url: merge.is_edited("long_url").then(|| form.text("long_url").unwrap_or_default()),
        title: merge.is_edited("title").then(|| form.text("title")),
        tags: merge.is_edited("tags").then(|| form.list("tags").unwrap_or_default()),
        starts_at: time("starts_at")?,
        expires_at: time("expires_at")?,
        redirect_status: status.filter(|_| merge.is_edited("redirect_status")),
        forward_query: merge.is_edited("forward_query").then(|| form.get("forward_query").is_some()),
        ..LinkChange::default()
    };

    let expires_now = change.expires_at.flatten().is_some_and(|expiry| expiry <= Time::now());
    if expires_now && request.form.get(EXPIRE_NOW_FIELD).is_none() {
        return Err(Problem::field("expires_at", PAST_EXPIRY));
    }
    Ok(merge.has_edits().then_some(change))
}

/// What the form first showed. After Disable or Enable that is what the request says, so that saving still notices
/// what was changed elsewhere. After a refused save it is what is stored, so that saving again overrules a conflict.
fn originals(request: &ConsoleRequest, stored: &Fields, merge: Option<&Merge>, was_refused: bool) -> Markup {
    html! {
        @for (name, label) in SETTINGS {
            @let field = format!("original_{name}");
            @let is_pending = !was_refused && merge.is_some_and(|merge| merge.is_edited(name));
            @if let Some(sent) = request.form.get(&field).filter(|_| is_pending) {
                input type="hidden" name=(field) value=(sent);
            } @else {
                (original_values(&[(name, label)], stored))
            }
        }
    }
}

/// `problem` is what was wrong with this card's form.
pub fn card(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>) -> Markup {
    let stored = as_form(request, link);
    let unsaved = was_sent(request).then(|| merge(request, link));
    let form = Form { values: unsaved.as_ref().map_or(&stored, |merge| &merge.values), problem };
    html! {
        section.card #settings {
            h2 { "Settings" }
            form id=(FORM_ID) method="post" data-keep="settings" {
                (originals(request, &stored, unsaved.as_ref(), problem.is_some()))
                (form.field("long_url", "Destination", "text", ""))
                div.grid.pairs {
                    (form.field("title", "Title", "text", ""))
                    (form.field("tags", "Tags", "text", "email, autumn"))
                    (form.time_field("starts_at", "Starts", &request.zone))
                    (form.time_field("expires_at", "Expires", &request.zone))
                }
                @if form.error("expires_at") == Some(PAST_EXPIRY) { (form.checkbox(EXPIRE_NOW_FIELD, "Yes, expire the link now")) }
                div.grid.pairs { (form.status_choice("redirect_status", "Redirect status")) }
                (status_help())
                (form.checkbox("forward_query", "Pass the visitor’s query string to the destination"))
                (form.other_error(&["long_url", "title", "tags", "starts_at", "expires_at"]))
                button name="action" value="save" { "Save" }
            }
        }
    }
}
