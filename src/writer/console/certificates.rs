//! The automatic certificates, on the page of the domains.

use maud::{Markup, html};

use super::fields::url_with_query;
use super::pager::Pager;
use super::request::ConsoleRequest;
use super::times::Zone;
use super::widgets::{alert, cell, empty_state, table, url_text};
use super::wording::sentence;
use crate::wire::Problem;
use crate::wire::api::{CertificateQuery, CertificateState, HostCertificate};

/// The name of the Renew button, whose value is the host.
pub const RENEW_FIELD: &str = "renew";
const PAGER: Pager = Pager { cursor: "certificates_after", trail: "certificates_trail" };
const FAILING_PARAM: &str = "failing";

fn first_page_url(failing: Option<&str>) -> String {
    url_with_query("/-/admin/domains", [(FAILING_PARAM, failing)]) + "#certificates"
}

/// The URL of the page of certificates that the request was made from.
pub fn current_url(request: &ConsoleRequest) -> String {
    request.url_keeping("/-/admin/domains", &[PAGER.cursor, PAGER.trail, FAILING_PARAM])
}

fn row(certificate: &HostCertificate, zone: &Zone) -> [Markup; 5] {
    let HostCertificate { host, state, issuer, expires_at, error, next_attempt_at } = certificate;
    let next_attempt = match state {
        CertificateState::Waiting => html! { "Waiting" },
        CertificateState::Ordering => html! { "In progress" },
        CertificateState::Valid => zone.day(*next_attempt_at),
        CertificateState::Failing => zone.minute(*next_attempt_at),
    };
    [
        html! {
            (url_text(host))
            @if *state == CertificateState::Failing { span.badge { "failing" } }
            @if let Some(error) = error { p.error { (sentence(error)) } }
        },
        cell(issuer.as_ref()),
        cell(expires_at.map(|time| zone.day(time))),
        next_attempt,
        html! { form method="post" { button.quiet name=(RENEW_FIELD) value=(host) { "Renew" } } },
    ]
}

/// Empty if no host gets a certificate. `problem` is why a renewal was refused.
pub async fn section(request: &ConsoleRequest, problem: Option<&Problem>) -> Result<Markup, Problem> {
    let failing = request.query.get(FAILING_PARAM);
    let query =
        CertificateQuery { cursor: request.query.text(PAGER.cursor), limit: None, failing: Some(failing.is_some()) };
    let page = request.services.certificates.list(&query).await?;
    if page.certificates.is_empty() && failing.is_none() && problem.is_none() {
        return Ok(html! {});
    }

    Ok(html! {
        section.card #certificates {
            div.range {
                h2 { "Certificates" }
                @if failing.is_some() { a href=(first_page_url(None)) { "Show all" } }
                @else { a href=(first_page_url(Some("on"))) { "Show only failing" } }
            }
            @if let Some(problem) = problem { (alert(problem)) }
            @if page.certificates.is_empty() { (empty_state("Nothing is failing", "A host is listed here if its last order failed.")) }
            @else { (table(["Host", "Issuer", "Expires", "Next order", ""], page.certificates.iter().map(|certificate| row(certificate, &request.zone)))) }
            (PAGER.links(request, page.next_cursor.as_deref()))
        }
    })
}
