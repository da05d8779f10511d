//! The form for a bulk change, and the question that follows it.

use maud::{Markup, html};

use super::job::{left_out_notes, recent_jobs, start_following};
use super::ticks::{FROM_LIST_FIELD, ticked_urls};
use crate::link::time::Time;
use crate::wire::Problem;
use crate::wire::api::{
    BulkAction, BulkChange, BulkEdit, BulkFilter, BulkJob, BulkOnlyChange, BulkSelection, LinkChange,
};
use crate::writer::console::fields::Fields;
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{Form, number, url_text, without_scheme};
use crate::writer::service::auth::Access;

const TITLE: &str = "Change many links";
/// The count that the user has agreed to.
pub const CONFIRMED_FIELD: &str = "confirmed";
/// The page of the list to return to, and the filters of the list that the form has no field for.
const KEPT_PARAMS: [&str; 3] = ["back", "search", "state"];
const FIELDS: [&str; 9] =
    ["tag", "destination_host", "owner", "codes", "new_host", "add_tags", "remove_tags", "expires_at", "new_owner"];

fn filter_of(form: &Fields) -> Result<BulkFilter, Problem> {
    let filter = BulkFilter {
        tag: form.text("tag"),
        domain: form.text("domain"),
        destination_host: form.text("destination_host"),
        codes: form
            .get("codes")
            .map(|codes| codes.lines().map(str::trim).filter(|code| !code.is_empty()).map(Into::into).collect()),
        job: form.parsed("job", "a job's number")?,
        owner: form.text("owner"),
        all: form.get("all").is_some(),
    };
    if (BulkFilter { owner: filter.owner.clone().filter(|owner| owner != "*"), ..filter.clone() })
        == BulkFilter::default()
    {
        return Err(Problem::new(400, "say which links to change, or tick “All links”"));
    }
    Ok(filter)
}

fn change_of(form: &Fields) -> Result<BulkChange, Problem> {
    let expires_at = match (form.time("expires_at")?, form.get("no_expiry")) {
        (Some(_), Some(_)) => return Err(Problem::field("expires_at", "give a time or remove the expiry, not both")),
        (None, Some(_)) => Some(None),
        (time, None) => time.map(Some),
    };
    let set = BulkChange {
        link: LinkChange { expires_at, disabled: form.parsed("disabled", "true or false")?, ..LinkChange::default() },
        bulk: BulkOnlyChange {
            destination_host: form.text("new_host"),
            add_tags: form.list("add_tags"),
            remove_tags: form.list("remove_tags"),
            owner: form.text("new_owner"),
        },
    };
    if set == BulkChange::default() { Err(Problem::new(400, "say what to change")) } else { Ok(set) }
}

/// Counts the links, or with a confirmed count starts the job.
async fn send(request: &ConsoleRequest, action: BulkAction) -> Result<BulkJob, Problem> {
    let ConsoleRequest { form, caller, services, .. } = request;
    let max_matched = form.parsed(CONFIRMED_FIELD, "a number")?;
    let (filter, dry_run) = (filter_of(form)?, max_matched.is_none());

    Ok(match action {
        BulkAction::Delete => services.bulk.delete(caller, BulkSelection { filter, dry_run, max_matched }).await?,
        BulkAction::Restore => services.bulk.restore(caller, BulkSelection { filter, dry_run, max_matched }).await?,
        _ => {
            let edit = BulkEdit { filter, set: change_of(form)?, dry_run, max_matched };
            services.bulk.edit(caller, edit).await.map_err(|error| in_form_terms(error.into()))?
        }
    })
}

/// The filter and the change share two names in the API, and cannot in a form.
fn in_form_terms(mut problem: Problem) -> Problem {
    for (api, form) in [("set.destination_host: ", "new_host: "), ("set.owner: ", "new_owner: ")] {
        if let Some(cause) = problem.detail.strip_prefix(api) {
            problem.detail = format!("{form}{cause}");
        }
    }
    problem
}

/// Warns that the links are not those of the list that the user came from. `action` is `None` until one is chosen.
fn unused_filters(request: &ConsoleRequest, action: Option<BulkAction>) -> Markup {
    html! {
        @if let Some(search) = request.query.get("search") {
            p.notice {
                "Your search for “" bdi { (search) } "” does not apply here, so this can cover links that the list did not "
                "show. To change only what the search found, tick those links in the list."
            }
        }
        @if request.query.get("state") == Some("deleted") && action != Some(BulkAction::Restore) {
            p.notice { "The list showed deleted links. Only restoring applies to those: a change or a delete covers the links that are not deleted." }
        }
    }
}

async fn form_page(request: &ConsoleRequest, values: &Fields, problem: Option<&Problem>) -> Page {
    let (form, is_admin) = (Form { values, problem }, request.caller.is_admin());
    let hosts = request.services.domains.hosts_open_to(&request.caller);
    let states = [("", "Leave as they are"), ("true", "Disable"), ("false", "Enable")];

    let content = html! {
        form.card method="post" action=(request.url_keeping("/-/bulk", &KEPT_PARAMS)) {
            h1 { (TITLE) }
            (form.other_error(&FIELDS))
            h2 { "Which links" }
            (unused_filters(request, None))
            p.help { "A link must match every field that you fill in. You will see how many do before anything changes." }
            div.grid {
                (form.field("tag", "With the tag", "text", ""))
                (form.field("destination_host", "Leading to the host", "text", "old.example.com"))
                @if hosts != ["default"] { (form.domain_choice("On the short domain", Some("Any"), &hosts)) }
                @if is_admin { (form.field("owner", "Owned by", "text", "you; * for everyone")) }
            }
            (form.text_area("codes", "Among these short URLs or codes, one on each line", ""))
            @if let Some(job) = values.get("job") {
                label.check { input type="checkbox" name="job" value=(job) checked; "Changed by job " (job) }
            }
            (form.checkbox("all", "All links, if no field above is filled in"))

            h2 { "What to change" }
            div.grid {
                (form.field("new_host", "Move destinations to the host", "text", "new.example.com"))
                (form.field("add_tags", "Add tags", "text", "archive, 2026"))
                (form.field("remove_tags", "Remove tags", "text", ""))
                (form.time_field("expires_at", "Set the expiry to", &request.zone))
                (form.labelled_choice("disabled", "Disable or enable", &states))
                @if is_admin { (form.field("new_owner", "Hand to the owner", "text", "")) }
            }
            (form.checkbox("no_expiry", "Remove the expiry"))
            div.actions {
                button name="action" value="edit" { "Review the change" }
                button.quiet name="action" value="delete" { "Delete them…" }
                button.quiet name="action" value="restore" { "Restore deleted ones…" }
            }
        }
        (recent_jobs(request).await?)
    };
    Ok(request.page(TITLE, problem, content))
}

fn describe_change(request: &ConsoleRequest, BulkChange { link, bulk }: &BulkChange) -> Markup {
    html! {
        ul.plan {
            @if let Some(host) = &bulk.destination_host { li { "Move their destinations to " strong { bdi { (host) } } ", with the same paths" } }
            @if let Some(tags) = &bulk.add_tags { li { "Add the tags " strong { bdi { (tags.join(", ")) } } } }
            @if let Some(tags) = &bulk.remove_tags { li { "Remove the tags " strong { bdi { (tags.join(", ")) } } } }
            @if let Some(owner) = &bulk.owner { li { "Hand them to " strong { bdi { (owner) } } } }
            @if let Some(disabled) = link.disabled { li { @if disabled { "Disable them" } @else { "Enable them" } } }
            @if link.expires_at == Some(None) { li { "Remove their expiry" } }
            @if let Some(Some(time)) = link.expires_at {
                li {
                    "Make them expire on " strong { (request.zone.minute(time)) }
                    @if time <= Time::now() { strong.error { ". That time has passed, so they will stop working at once." } }
                }
            }
        }
    }
}

fn question_page(request: &ConsoleRequest, count: &BulkJob) -> Page {
    let links = format!("{} {}", number(count.matched), if count.matched == 1 { "link" } else { "links" });
    let verb = match count.action {
        BulkAction::Delete => "Delete",
        BulkAction::Restore => "Restore",
        _ => "Change",
    };
    let kept = request.form.0.iter().filter(|(name, _)| *name != "action");

    let content = html! {
        form.card method="post" action=(request.url_keeping("/-/bulk", &KEPT_PARAMS)) {
            h1 { (verb) " " (links) "?" }
            (unused_filters(request, Some(count.action)))
            @match count.action {
                BulkAction::Delete => p { "They stop working at once. You can restore them for 30 days." },
                BulkAction::Restore => p { "They work again, with their statistics." },
                _ => (describe_change(request, &change_of(&request.form)?)),
            }
            ul.muted {
                @for url in &count.examples { li { (url_text(without_scheme(url))) } }
                @if count.matched > count.examples.len() as u64 { li { "and " (number(count.matched - count.examples.len() as u64)) " more" } }
            }
            (left_out_notes(count))
            @for (name, value) in kept { input type="hidden" name=(name) value=(value); }
            input type="hidden" name=(CONFIRMED_FIELD) value=(count.matched);
            div.actions {
                button.danger[count.action == BulkAction::Delete] name="action" value=(count.action) { (verb) " " (links) }
                button.quiet { "Go back" }
            }
        }
    };
    Ok(request.page(TITLE, None, content))
}

pub async fn show(request: ConsoleRequest) -> Page {
    request.require(Access::Member)?;
    form_page(&request, &request.query, None).await
}

pub async fn submit(mut request: ConsoleRequest) -> Page {
    request.require(Access::Member)?;
    if request.form.get(FROM_LIST_FIELD).is_some() {
        let (form, codes) = (&request.form, ticked_urls(&request.form).join("\n"));
        if codes.is_empty() {
            let problem = Problem::new(400, "no link was selected; go back and tick some, or choose links here");
            return form_page(&request, &Fields::default(), Some(&problem)).await;
        }
        request.form = Fields::filled([("codes", Some(codes)), ("action", form.text("action"))]);
    }

    let Some(action) = request.form.parsed("action", "edit, delete or restore")? else {
        return form_page(&request, &request.form, None).await;
    };
    let problem = match send(&request, action).await {
        Ok(job) if job.matched == 0 => {
            let notes = job.left_out.notes().join(" ");
            Problem::new(400, format!("no link matches, so nothing was changed. {notes}").trim_end())
        }
        Ok(count) if count.dry_run => return question_page(&request, &count),
        Ok(job) => return Ok(start_following(&request, job).await),
        Err(problem) => problem,
    };
    form_page(&request, &request.form, Some(&problem)).await
}
