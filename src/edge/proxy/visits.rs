//! Asking a writer about a visit that an edge cannot decide on, and turning its answer into a response.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::preview_pages;
use super::visit_pages::{self, PASSWORD_FIELD, REFERRER_FIELD};
use crate::admission::{Admission, CallerId, Concurrency, Work};
use crate::edge::serving::{Page, Pages};
use crate::edge::shared::Shared;
use crate::edge::shared::visit::{AdmittedVisit, FORM_BYTES_MAX, GuardedLink};
use crate::edge::writers::Writers;
use crate::http::response::{NEVER_CACHE, Prepared};
use crate::http::{Method, RequestHead};
use crate::link::DomainId;
use crate::wire::visit::{Intent, VISIT_PATH, VisitAnswer, VisitRequest};

/// Visits have their own slots, so that they and API requests never wait for each other.
const CONCURRENT_VISITS_MAX: usize = 128;
const PER_LINK: Concurrency = Concurrency { small_creates: 0, others: 32 };
const PER_ADDRESS: Concurrency = Concurrency { small_creates: 0, others: 8 };
/// Passwords wait in a writer to be hashed, and right ones have no rate limit. So they get only some of the slots, and
/// fewer than one link may have.
const CONCURRENT_PASSWORDS_MAX: usize = 16;
/// A writer checks no more than that at once for an address.
const PASSWORDS_PER_ADDRESS: Concurrency = Concurrency { small_creates: 0, others: 1 };
/// Further visitors to one link get a 503 at once, so that they leave a core's places to the visitors of other links.
const WAITING_PER_LINK_MAX: usize = 512;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
const HEADER_BYTES_MAX: usize = 1024;

pub struct Visit {
    pub link: Box<GuardedLink>,
    /// The head as it arrived, then the body without its framing.
    pub request: Bytes,
    /// The client or proxy that sent the request.
    pub peer: Option<IpAddr>,
    /// The client, behind any trusted proxies.
    pub address: IpAddr,
    pub could_use_tls: bool,
}

pub struct Visits {
    admission: Admission,
    slots: Semaphore,
    password_admission: Admission,
    password_slots: Semaphore,
    pages: Pages,
    shared: Arc<Shared>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn header_text(value: &[u8]) -> String {
    text(&value[..value.len().min(HEADER_BYTES_MAX)])
}

fn form_field(body: &[u8], wanted: &str) -> Option<String> {
    url::form_urlencoded::parse(body).find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
}

/// The statistics keep only a referrer's host, so the form carries no more than that.
fn origin_of(referrer: &[u8]) -> String {
    let url = url::Url::parse(&header_text(referrer)).ok();
    let origin = url.as_ref().and_then(|url| Some(format!("{}://{}/", url.scheme(), url.host_str()?)));
    origin.unwrap_or_default()
}

fn previewed_code(link: &GuardedLink, head: &RequestHead) -> Option<String> {
    if link.is_preview {
        return Some(text(&link.code));
    }
    let below_prefix = link.extra_path.is_some() && head.method != Method::Other;
    let path = head.path[1..].strip_suffix(b"+").filter(|_| below_prefix)?;
    Some(percent_encoding::percent_decode(path).decode_utf8().ok()?.into_owned())
}

fn redirect(status: u16, location: &str) -> Prepared {
    Prepared::new(status, &[("Location", location), ("Cache-Control", NEVER_CACHE)], "")
}

impl Visits {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (admission, slots) = (Admission::new(PER_LINK, PER_ADDRESS), Semaphore::new(CONCURRENT_VISITS_MAX));
        Self {
            admission,
            slots,
            password_admission: Admission::new(PASSWORDS_PER_ADDRESS, PASSWORDS_PER_ADDRESS),
            password_slots: Semaphore::new(CONCURRENT_PASSWORDS_MAX),
            pages: Pages::new(&shared),
            shared,
        }
    }

    /// Returns the response, and the click if the visitor was admitted.
    pub async fn handle(&self, visit: Visit, writers: &Writers) -> (Prepared, Option<AdmittedVisit>) {
        let head = RequestHead::parse(&visit.request).ok().flatten().expect("the core has parsed this head");
        let body = &visit.request[head.raw.len()..];
        let intent = match head.method {
            Method::Other if !head.raw.starts_with(b"POST ") => {
                let allow = Some(("Allow", "GET, HEAD, POST"));
                return (Prepared::page(405, allow, "Method not allowed", "This link can only be opened."), None);
            }
            _ if body.len() > FORM_BYTES_MAX => {
                return (Prepared::page(413, None, "Too much was sent", "Go back, and enter only the password."), None);
            }
            _ if head.visitor.is_prefetch => Intent::Look,
            Method::Head => Intent::Look,
            Method::Get => Intent::Open,
            Method::Other => Intent::Submit { password: form_field(body, PASSWORD_FIELD).unwrap_or_default() },
        };
        let referrer = form_field(body, REFERRER_FIELD);
        let referrer = origin_of(referrer.as_ref().map_or(head.visitor.referrer, String::as_bytes));

        let response = match self.ask(&visit, &head, intent, writers).await {
            Some(VisitAnswer::Admitted { location, status, destination, sealed_location }) => {
                let head = visit.request.slice(..head.raw.len());
                let click =
                    AdmittedVisit { link: visit.link, head, peer: visit.peer, referrer, destination, sealed_location };
                return (redirect(status, &location), Some(click));
            }
            Some(VisitAnswer::Expired { location } | VisitAnswer::UseHttps { location }) => {
                redirect(if head.method == Method::Other { 303 } else { 302 }, &location)
            }
            Some(VisitAnswer::AskForPassword) => visit_pages::ask_for_password(&referrer),
            Some(VisitAnswer::WrongPassword) => visit_pages::wrong_password(&referrer),
            Some(VisitAnswer::TooManyAttempts { retry_after_seconds }) => {
                visit_pages::too_many_attempts(retry_after_seconds, &referrer)
            }
            Some(VisitAnswer::AskToContinue) => visit_pages::ask_to_continue(&referrer),
            Some(VisitAnswer::Warn(link)) => preview_pages::warning(&link, &referrer),
            Some(VisitAnswer::Preview(link)) => preview_pages::preview(&link),
            Some(VisitAnswer::TooManyPreviews { retry_after_seconds }) => {
                let wait = retry_after_seconds.to_string();
                let text = "There have been too many previews from your address.";
                Prepared::page(429, Some(("Retry-After", &wait)), "Try again in a moment", text)
            }
            Some(VisitAnswer::NoDestination) => self.pages.prepare_for_unknown_code(&head),
            Some(VisitAnswer::NotFound) => self.pages.prepare(Page::NotFound, head.host),
            Some(VisitAnswer::Gone) => self.pages.prepare(Page::Gone, head.host),
            None => self.pages.prepare(Page::Unavailable, head.host),
        };
        (response, None)
    }

    /// Waits behind the same address's visits, then behind the same link's, and then for a slot. A password first
    /// waits behind other passwords. `None` if that takes too long, or no writer answers.
    async fn ask(
        &self,
        visit: &Visit,
        head: &RequestHead<'_>,
        intent: Intent,
        writers: &Writers,
    ) -> Option<VisitAnswer> {
        let (work, link) = (Work::Other { body_bytes: 0 }, CallerId::link(visit.link.domain, &visit.link.code));
        let address = CallerId::anonymous(visit.address);
        let mut _password_turn = None;
        if matches!(&intent, Intent::Submit { password } if !password.is_empty()) {
            let turn = self.password_admission.admit(address, work).await.ok()?;
            _password_turn =
                Some((turn, tokio::time::timeout(QUEUE_TIMEOUT, self.password_slots.acquire()).await.ok()?));
        }

        let _address_turn = self.admission.admit(address, work).await.ok()?;
        if self.admission.requests_of(link) >= WAITING_PER_LINK_MAX {
            return None;
        }
        let _link_turn = self.admission.admit(link, work).await.ok()?;
        let _slot = tokio::time::timeout(QUEUE_TIMEOUT, self.slots.acquire()).await.ok()?;

        let request = self.describe(visit, head, intent)?;
        let answer = writers.post_once(VISIT_PATH, serde_json::to_vec(&request).ok()?.into()).await;
        serde_json::from_slice(&answer.inspect_err(|error| tracing::debug!("a visit failed: {error:#}")).ok()?).ok()
    }

    /// `None` if the host has become another domain's while the request waited.
    fn describe(&self, visit: &Visit, head: &RequestHead, intent: Intent) -> Option<VisitRequest> {
        let domains = self.shared.domains.load();
        let served = Some(domains.find(head.host)).filter(|served| served.id == visit.link.domain)?;
        Some(VisitRequest {
            domain: (served.id != DomainId::DEFAULT).then(|| served.domain.host.clone()),
            code: text(&visit.link.code),
            changed_at_ms: visit.link.changed_at_ms,
            intent,
            extra_path: visit.link.extra_path.as_deref().map(text),
            previewed_code: previewed_code(&visit.link, head),
            query: text(head.query),
            address: visit.address,
            user_agent: header_text(head.visitor.agent),
            accept_language: header_text(head.visitor.accept_language),
            country: self.shared.countries.of_request(&head.visitor, visit.peer),
            could_use_tls: visit.could_use_tls,
        })
    }
}
