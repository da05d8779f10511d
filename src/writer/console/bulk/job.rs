//! A bulk job's progress and result, and the list of recent jobs.

use std::time::Duration;

use axum::http::HeaderValue;
use axum::http::header::REFRESH;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use tokio::time::Instant;

use crate::link::readable_host;
use crate::wire::Problem;
use crate::wire::api::{BulkAction, BulkJob, BulkRefusal, BulkState};
use crate::writer::console::fields::url_with_query;
use crate::writer::console::import_wording::in_form_terms;
use crate::writer::console::layout::{Page, confirmation};
use crate::writer::console::link::list_url;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{cell, number, table};
use crate::writer::console::wording::{capitalized, explain, sentence};
use crate::writer::service::auth::Access;

/// A small job ends within this time, so its page shows the result at once.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LISTED_JOBS_MAX: usize = 10;

fn job_url(request: &ConsoleRequest, job: &BulkJob) -> String {
    let id = job.id.unwrap_or_default().to_string();
    url_with_query("/-/bulk/job", [("id", Some(id.as_str())), ("back", request.query.get("back"))])
}

pub async fn start_following(request: &ConsoleRequest, job: BulkJob) -> Response {
    let job = request.services.bulk.wait(job, Instant::now() + FIRST_WAIT).await;
    Redirect::to(&job_url(request, &job)).into_response()
}

pub async fn recent_jobs(request: &ConsoleRequest) -> Result<Markup, Problem> {
    let jobs = request.services.bulk.list(&request.caller).await?;
    let row = |job: &BulkJob| {
        [
            html! { a href=(job_url(request, job)) { (capitalized(&job.action.to_string())) " (job " (job.id.unwrap_or_default()) ")" } },
            request.zone.minute(job.created_at),
            html! { (job.state) },
            html! { (number(job.changed)) " of " (number(job.matched)) },
        ]
    };
    Ok(html! {
        @if !jobs.is_empty() {
            section.card {
                h2 { "Recent changes" }
                (table(["Change", "Started", "State", "Links changed"], jobs.iter().take(LISTED_JOBS_MAX).map(row)))
            }
        }
    })
}

/// `refusals` are the first of `total`.
pub fn refusals_table(refusals: &[BulkRefusal], total: u64) -> Markup {
    let row = |refusal: &BulkRefusal| {
        let link = refusal.short_code.as_ref().map(|code| match &refusal.domain {
            Some(domain) => format!("{}/{code}", readable_host(domain)),
            None => code.clone(),
        });
        let subject = html! {
            @if let Some(line) = refusal.line { "Line " (line) @if link.is_some() { ": " } }
            @if refusal.line.is_none() || link.is_some() { bdi { (cell(link)) } }
        };
        [subject, explain(&Problem::new(400, in_form_terms(&refusal.detail)))]
    };
    html! {
        @if total > 0 {
            section.card #refused {
                h2 { (number(total)) " refused" }
                (table(["Link", "Why"], refusals.iter().map(row)))
                @if total > refusals.len() as u64 { p.muted { "Only the first " (number(refusals.len() as u64)) " are listed." } }
            }
        }
    }
}

pub fn left_out_notes(job: &BulkJob) -> Markup {
    html! { @for note in job.left_out.notes() { p.notice { (note) } } }
}

fn summary(job: &BulkJob) -> String {
    let done = match job.action {
        BulkAction::Edit => "changed",
        BulkAction::Delete => "deleted",
        BulkAction::Restore => "restored",
        BulkAction::Import => "imported",
    };
    let [changed, unchanged, refused] = [job.changed, job.unchanged, job.refused].map(number);
    format!("{changed} {done}, {unchanged} unchanged, {refused} refused.")
}

pub async fn show_job(request: ConsoleRequest) -> Page {
    let caller = request.require(Access::Reader)?;
    let job = request.services.bulk.read(caller, request.query.get("id").unwrap_or_default()).await?;
    let (id, may_change) = (job.id.unwrap_or_default(), request.may_edit());
    let title = format!("Bulk {} (job {id})", job.action);

    let content = html! {
        section.card {
            h1 { (title) }
            @match job.state {
                BulkState::Running => {
                    progress.job value=(job.processed) max=(job.matched) aria-label="Progress" {}
                    p { (number(job.processed)) " of " (number(job.matched)) " links: " (summary(&job)) }
                    @if let Some(why) = &job.detail { p.notice { (sentence(why)) } }
                    p.help { "The job goes on if you leave this page." }
                }
                BulkState::Done if job.refused == 0 => (confirmation(&format!("Done: {}", summary(&job)))),
                BulkState::Done => p.notice role="status" tabindex="-1" autofocus { "Ended: " (summary(&job)) },
                BulkState::Stopped => p.notice role="status" tabindex="-1" autofocus {
                    "Stopped after " (number(job.processed)) " of " (number(job.matched)) " links: " (summary(&job))
                    " " (sentence(job.detail.as_deref().unwrap_or_default()))
                },
            }
            (left_out_notes(&job))
            div.actions {
                @if may_change && job.state == BulkState::Running {
                    form method="post" { button.danger { "Stop" } }
                } @else if may_change && job.action == BulkAction::Delete && job.changed > 0 {
                    form method="post" action=(request.url_keeping("/-/bulk", &["back"])) {
                        input type="hidden" name="job" value=(id);
                        button.quiet name="action" value="restore" { "Undo" }
                    }
                }
                a.button.quiet href=(list_url(&request)) { "Back to the links" }
            }
        }
        (refusals_table(&job.refusals, job.refused))
    };

    let mut page = request.page(&title, None, content);
    if job.state == BulkState::Running {
        page.headers_mut().insert(REFRESH, HeaderValue::from_static("2"));
    }
    Ok(page)
}

pub async fn stop_job(request: ConsoleRequest) -> Page {
    let caller = request.require(Access::Member)?;
    let job = request.services.bulk.stop(caller, request.query.get("id").unwrap_or_default()).await?;
    Ok(Redirect::to(&job_url(&request, &job)).into_response())
}
