//! Showing the sinks, and how their deliveries are going.

use maud::{Markup, html};

use super::forms::{self, credential_name, event_name, kind_name, personal_field_name};
use crate::wire::Problem;
use crate::wire::api::{Sink, SinkKind, SinkStatus, unknown_owner_warning};
use crate::writer::console::fields::url_with_query;
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{Form, cell, confirm_button, copy_button, empty_state, nonce, number, table};
use crate::writer::service::auth::Access;

pub const LIST_PATH: &str = "/-/admin/sinks";

/// What a sent form has led to, other than a redirect.
#[derive(Clone, Copy)]
pub enum Outcome<'a> {
    None,
    Refused(&'a Problem),
    /// Why a test event was not delivered.
    TestFailed(&'a str),
    NewSecret(&'a str),
}

pub fn sink_path(name: &str) -> String {
    url_with_query(LIST_PATH, [("name", Some(name))])
}

pub fn chosen_kind(request: &ConsoleRequest) -> SinkKind {
    request.query.get("kind").and_then(|kind| kind.parse().ok()).unwrap_or(SinkKind::Webhook)
}

pub async fn show(request: ConsoleRequest) -> Page {
    request.require(Access::Admin)?;
    match request.query.get("name") {
        Some(name) => sink_page(&request, name, Outcome::None).await,
        None => list_page(&request, None).await,
    }
}

pub async fn list_page(request: &ConsoleRequest, problem: Option<&Problem>) -> Page {
    let sinks = request.services.sinks.list().await?.sinks;
    let rows = sinks.iter().map(|Sink { name, kind, status, .. }| {
        [
            html! { a href=(sink_path(name)) { (name) } (badge(status)) },
            html! { (kind_name(*kind)) },
            html! { (number(status.waiting)) },
            html! { (lag(status)) },
            html! { (number(status.dropped)) },
            html! { (number(status.refused)) },
            last_error(request, status),
        ]
    });

    let values = if problem.is_some() { forms::without_private_key(&request.form) } else { forms::add_defaults() };
    let content = html! {
        h1 { "Sinks" }
        section.card {
            @if sinks.is_empty() {
                (empty_state("There are no sinks", "A sink sends clicks and changes of links to a webhook, Kafka or ClickHouse."))
            } @else {
                (table(["Sink", "Kind", "Waiting", "Lag", "Dropped", "Refused", "Last error"], rows))
            }
        }
        (forms::add_form(chosen_kind(request), &Form { values: &values, problem }))
    };
    Ok(request.page("Sinks", problem, content))
}

pub async fn sink_page(request: &ConsoleRequest, name: &str, outcome: Outcome<'_>) -> Page {
    let sink = request.services.sinks.read(name).await?;
    let problem = if let Outcome::Refused(problem) = outcome { Some(problem) } else { None };
    let is_unsaved = problem.is_some() && request.form.get("action") == Some("save");
    let values = if is_unsaved { forms::without_private_key(&request.form) } else { forms::edit_defaults(&sink) };

    let content = html! {
        a.back href=(LIST_PATH) { "← Sinks" }
        h1 { (sink.name) (badge(&sink.status)) }
        @if let Outcome::NewSecret(secret) = outcome {
            section.card {
                p.notice tabindex="-1" autofocus { "Copy the signing secret now. It is shown only this once." }
                div.row { code #secret { (secret) } (copy_button(secret)) }
            }
        }
        section.card {
            @if let Some(owner) = sink.owner.as_ref().filter(|_| sink.owner_is_unknown) {
                p.notice { (unknown_owner_warning(owner)) }
            }
            (totals(&sink.status))
            (facts(request, &sink))
            @if let Outcome::TestFailed(error) = outcome {
                p.error.alert role="alert" tabindex="-1" autofocus { "The test event was not delivered: " (error) }
            }
            (buttons(&sink))
        }
        (forms::edit_form(&sink, &sink_path(&sink.name), &Form { values: &values, problem }))
    };
    Ok(request.page(&sink.name, problem, content))
}

fn badge(status: &SinkStatus) -> Markup {
    html! { span.badge.plain[!status.failing] { (status.state()) } }
}

fn lag(status: &SinkStatus) -> String {
    match status.lag_seconds as u64 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

fn last_error(request: &ConsoleRequest, status: &SinkStatus) -> Markup {
    let time = status.last_error_at.map(|time| request.zone.second(time));
    cell(status.last_error.as_ref().map(|error| html! { (error) @if let Some(time) = &time { div.muted { (time) } } }))
}

fn totals(status: &SinkStatus) -> Markup {
    html! {
        dl.totals {
            div { dt { "Delivered" } dd { (number(status.delivered)) } }
            div { dt { "Waiting" } dd { (number(status.waiting)) } }
            div { dt { "Lag" } dd { (lag(status)) } }
            div { dt { "Dropped" } dd { (number(status.dropped)) } }
            div { dt { "Refused" } dd { (number(status.refused)) } }
        }
        p.help { "An event is dropped when too many are waiting, and refused when the sink rejects it for good." }
    }
}

fn facts(request: &ConsoleRequest, sink: &Sink) -> Markup {
    let list = |names: Vec<&str>| cell((!names.is_empty()).then(|| names.join(", ")));
    let filters = [("owner", &sink.owner), ("tag", &sink.tag), ("domain", &sink.domain)];
    html! {
        dl.facts {
            dt { (kind_name(sink.kind)) } dd { code { (sink.url) } }
            dt { "Events" } dd { (list(sink.events.iter().copied().map(event_name).collect())) }
            @for (name, value) in filters {
                @if let Some(value) = value { dt { "Only the " (name) } dd { bdi { (value) } } }
            }
            dt { "Personal data" } dd { (list(sink.include.iter().copied().map(personal_field_name).collect())) }
            dt { "Credentials" } dd { (list(sink.credentials.iter().map(|name| credential_name(name)).collect())) }
            dt { "Last delivery" } dd { (cell(sink.status.last_delivered_at.map(|time| request.zone.second(time)))) }
            dt { "Last error" } dd { (last_error(request, &sink.status)) }
        }
    }
}

/// The forms name their target, because the page that shows a new sink's secret has the URL of the list.
fn buttons(sink: &Sink) -> Markup {
    html! {
        div.actions {
            form method="post" action=(sink_path(&sink.name)) { button name="action" value="test" { "Send a test event" } }
            @if sink.kind == SinkKind::Webhook {
                details.confirm {
                    summary.button.quiet { span.when-closed { "Replace the secret" } span.when-open { "Cancel" } }
                    form method="post" action=(sink_path(&sink.name)) {
                        (nonce())
                        p { "Requests are signed with a new secret at once. Events wait while the webhook answers 401." }
                        button.danger name="action" value="rotate" { "Yes, replace it" }
                    }
                }
            }
            (confirm_button("Remove", "The events that are waiting for this sink are discarded.", "remove", &sink.name))
        }
    }
}
