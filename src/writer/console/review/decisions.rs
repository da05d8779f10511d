//! Carrying out the review pages' forms.

use maud::{Markup, html};

use super::case::{page_url, subject_fields};
use crate::wire::Problem;
use crate::wire::api::{NewBlock, NewDecision, ReviewAction, ReviewStatus, WhichDecision};
use crate::writer::console::blocklist::question;
use crate::writer::console::request::ConsoleRequest;

pub enum Outcome {
    /// What to tell the admin.
    Done(String),
    /// A block that the admin has yet to confirm.
    Question(Markup),
}

async fn undo(request: &ConsoleRequest, code: &str, action: ReviewAction) -> Result<Outcome, Problem> {
    let (review, domain) = (&request.services.review, request.form.get("domain"));
    let mut case = review.read(domain, code).await?;
    // The form may have been sent twice.
    if case.decisions.iter().any(|made| made.action == action) {
        let which = WhichDecision { domain: domain.map(Into::into), action: Some(action) };
        case = review.undo(request.caller.actor(), code, &which).await?;
    }

    let now = match case.status {
        ReviewStatus::Stopped => "is still stopped, by another decision or entry of the blocklist",
        ReviewStatus::Waiting => "waits for review again",
        ReviewStatus::Cleared | ReviewStatus::Unlisted => "is not in the queue",
    };
    Ok(Outcome::Done(format!("The decision is undone. The link “{code}” {now}.")))
}

async fn ask(request: &ConsoleRequest, code: &str, action: ReviewAction) -> Result<Outcome, Problem> {
    let case = request.services.review.read(request.form.get("domain"), code).await?;
    let entry = if action == ReviewAction::BlockHost { &case.host } else { &case.maker };
    let entry = entry.clone().ok_or_else(|| Problem::new(409, "the link has no such host or maker to block"))?;
    let reach = request.services.blocklist.reach(&NewBlock { entry, reason: None, dry_run: true }).await?;

    let fields = html! {
        (subject_fields(&case))
        input type="hidden" name="action" value=(action);
        @if action == ReviewAction::BlockHost { input type="hidden" name="host" value=(reach.entry); }
    };
    Ok(Outcome::Question(question(&reach, fields, &page_url(request))))
}

pub async fn apply(request: &ConsoleRequest) -> Result<Outcome, Problem> {
    let form = &request.form;
    let code = form.get("code").unwrap_or_default();
    if let Some(action) = form.parsed("undo", "a decision")? {
        return undo(request, code, action).await;
    }

    let action = form.parsed("action", "a decision")?;
    let action = action.ok_or_else(|| Problem::new(400, "the form asks for something that this page cannot do"))?;
    if matches!(action, ReviewAction::BlockHost | ReviewAction::BlockMaker) && form.get("confirmed").is_none() {
        return ask(request, code, action).await;
    }

    let new = NewDecision { action, host: form.text("host"), version: form.text("version"), dry_run: false };
    request.services.review.decide(request.caller.actor(), form.get("domain"), code, new).await?;
    Ok(Outcome::Done(match action {
        ReviewAction::Clear => format!("The link “{code}” is cleared. You can undo that under Cleared."),
        ReviewAction::Disable => format!("The link “{code}” is disabled and locked. You can undo that under Stopped."),
        ReviewAction::BlockHost => format!("The host of “{code}” is blocked. You can undo that under Stopped."),
        ReviewAction::BlockMaker => format!("The maker of “{code}” is blocked. You can undo that under Stopped."),
    }))
}
