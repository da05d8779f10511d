//! The lists of suspected links, and the page of one.

use maud::{Markup, html};

use super::case::{PATH, card, page_url};
use super::decisions::{Outcome, apply};
use crate::wire::Problem;
use crate::wire::api::{AbuseQuery, ListedStatus};
use crate::writer::console::fields::url_with_query;
use crate::writer::console::layout::Page;
use crate::writer::console::pager::PAGER;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::{alert, empty_state};
use crate::writer::service::auth::Access;

const PAGE_CASES: u16 = 20;
const TABS: [(ListedStatus, &str); 3] =
    [(ListedStatus::Waiting, "Waiting"), (ListedStatus::Stopped, "Stopped"), (ListedStatus::Cleared, "Cleared")];

fn list_url(status: ListedStatus) -> String {
    url_with_query(PATH, [("status", (status != ListedStatus::Waiting).then(|| status.into()))])
}

async fn list(request: &ConsoleRequest) -> Result<Markup, Problem> {
    let status = request.query.parsed("status", "waiting, stopped or cleared")?.unwrap_or(ListedStatus::Waiting);
    let query = AbuseQuery { status: Some(status), cursor: request.query.text("cursor"), limit: Some(PAGE_CASES) };
    let page = request.services.review.list(&query).await?;
    Ok(html! {
        nav aria-label="Status" {
            @for (tab, label) in TABS { a href=(list_url(tab)) aria-current=[(tab == status).then_some("page")] { (label) } }
        }
        @for case in &page.links { (card(request, case, true)) }
        @if page.links.is_empty() {
            section.card {
                @if status == ListedStatus::Waiting {
                    (empty_state("No link waits for review", "Links come here when they look like abuse, or when a visitor reports one."))
                } @else {
                    (empty_state("Nothing here yet", "Decisions on suspected links show here, where you can undo them."))
                }
            }
        }
        (PAGER.links(request, page.next_cursor.as_deref()))
    })
}

async fn page(request: &ConsoleRequest, question: Option<Markup>, problem: Option<&Problem>) -> Page {
    let cases = match request.query.get("code") {
        None => list(request).await?,
        Some(code) => {
            let case = request.services.review.read(request.query.get("domain"), code).await?;
            html! { a.back href=(PATH) { "← The queue" } (card(request, &case, false)) }
        }
    };
    let content = html! {
        h1 { "Review" }
        @if let Some(problem) = problem { (alert(problem)) }
        @if let Some(question) = question { (question) }
        (cases)
    };
    Ok(request.page("Review", problem, content))
}

pub async fn show(request: ConsoleRequest) -> Page {
    request.require(Access::Admin)?;
    page(&request, None, None).await
}

pub async fn change(request: ConsoleRequest) -> Page {
    request.require(Access::Admin)?;
    match apply(&request).await {
        Ok(Outcome::Done(message)) => Ok(request.done(&page_url(&request), &message)),
        Ok(Outcome::Question(question)) => page(&request, Some(question), None).await,
        Err(problem) => page(&request, None, Some(&problem)).await,
    }
}
