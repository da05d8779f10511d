//! Proxying API and console requests to a writer, and returning the responses to the cores. `visits` does the same for
//! links with a password, a click limit or a warning page, and for previews.

mod preview_pages;
mod visit_pages;
mod visits;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use tokio::sync::{Semaphore, mpsc};

use crate::admission::{Admission, Concurrency, KEY_ID_HEADER, Permit, SMALL_BYTES, TOO_MANY_REQUESTS, Work};
use crate::edge::shared::callers::Caller;
use crate::edge::shared::{ProxyRequest, ProxyResponse, Shared};
use crate::edge::writers::Writers;
use crate::http::response::Prepared;
use crate::http::{HEADERS_MAX, Rejection, RequestHead, response};
use crate::telemetry::trace::{REQUEST_ID_HEADER, Span, TRACEPARENT_HEADER, Tracer};
use crate::wire::{CLIENT_HEADER, EDGE_KEY_HEADER, EXPOSED_HEADER, HOST_HEADER, LEAVING_HEADER, is_api_path};
use visits::{Visit, Visits};

/// The most requests in flight, each on a connection of its own. The rest wait in the queue.
const CONCURRENT_REQUESTS_MAX: usize = 256;
/// One client can count as three callers at once: a key, an unverified caller and an anonymous one. Even together,
/// these limits leave slots for other clients, and the responses that the client does not read come to no more than 16
/// of the largest size.
const PER_KEY: Concurrency = Concurrency { small_creates: 192, others: 8 };
const PER_ADDRESS: Concurrency = Concurrency { small_creates: 16, others: 4 };
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
/// The only request headers that reach the writer. A client's forwarding headers and `Carom-*` headers are dropped.
const FORWARDED_REQUEST_HEADERS: [&str; 11] = [
    "authorization",
    "cookie",
    "origin",
    "sec-fetch-site",
    "content-type",
    "content-encoding",
    "accept",
    "idempotency-key",
    "if-match",
    REQUEST_ID_HEADER,
    TRACEPARENT_HEADER,
];
/// Response headers that describe the hop from the writer, or that the edge adds itself.
const DROPPED_RESPONSE_HEADERS: [&str; 8] = [
    "connection",
    "keep-alive",
    "transfer-encoding",
    "content-length",
    "date",
    KEY_ID_HEADER,
    LEAVING_HEADER,
    REQUEST_ID_HEADER,
];

const UNREACHABLE: Rejection =
    Rejection { status: 503, detail: "no writer can be reached, and nothing was changed; try again shortly" };
const NO_RESPONSE: Rejection = Rejection {
    status: 503,
    detail: "the writer did not respond; try again shortly (if this was a change, it may or may not have taken effect)",
};
const CONSOLE_IS_DOWN: &str = "The console cannot be reached. Short links still work. If you were changing something, check whether it was saved.";
const CONSOLE_IS_BUSY: &str = "Too many of your requests are in progress. Nothing was changed.";
const BAD_PATH: Rejection =
    Rejection { status: 400, detail: "the path has a dot segment or a backslash; send a slash inside a code as %2F" };

struct Proxy {
    admission: Admission,
    slots: Semaphore,
    visits: Visits,
    writers: Writers,
    tracer: Tracer,
    shared: Arc<Shared>,
}

pub async fn run(mut queue: mpsc::Receiver<ProxyRequest>, writers: Writers, tracer: Tracer, shared: Arc<Shared>) {
    let (admission, slots) = (Admission::new(PER_KEY, PER_ADDRESS), Semaphore::new(CONCURRENT_REQUESTS_MAX));
    let proxy = Arc::new(Proxy { admission, slots, visits: Visits::new(shared.clone()), writers, tracer, shared });
    while let Some(queued) = queue.recv().await {
        let proxy = proxy.clone();
        tokio::spawn(async move {
            let core = queued.core;
            let reply = proxy.respond(queued).await;
            let mailbox = &proxy.shared.cores[core];
            assert!(mailbox.proxy_responses.push(reply).is_ok(), "a core has a place for each of its proxied requests");
            mailbox.wake();
        });
    }
}

struct UpstreamRequest {
    method: Method,
    target: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Proxy {
    async fn respond(&self, queued: ProxyRequest) -> ProxyResponse {
        let ProxyRequest { token, caller, is_exposed, arrived, peer, reservations, .. } = queued;
        let (request, is_visit) = (Bytes::from(queued.request), queued.link.is_some());
        let request_bytes = request.len();

        let (mut permit, mut click) = (None, None);
        let response;
        if let Some(link) = queued.link {
            let could_use_tls = is_exposed && queued.has_tls_listener;
            let visit = Visit { link, request, peer, address: caller.address, could_use_tls };
            (response, click) = self.visits.handle(visit, &self.writers).await;
        } else {
            (response, permit) = match rewrite(request, caller.address, is_exposed) {
                Ok(upstream) => self.handle(upstream, &caller).await,
                Err(rejection) => (Prepared::problem(rejection), None),
            };
        }

        let (permit, click) = (permit.filter(|_| response.body.len() > SMALL_BYTES), click.map(Box::new));
        ProxyResponse {
            token,
            arrived,
            request_bytes,
            response,
            caller_id: caller.id,
            is_visit,
            click,
            permit,
            reservations,
        }
    }

    /// Waits behind the caller's own requests, then for one of the slots that all callers share, and then forwards the
    /// request.
    async fn handle(&self, mut upstream: UpstreamRequest, caller: &Caller) -> (Prepared, Option<Permit>) {
        let span = Span::begin(&upstream.headers);
        span.propagate(&mut upstream.headers);
        let path = upstream.target.split('?').next().unwrap_or_default();
        let is_console = !is_api_path(path.as_bytes());

        let permit = self.admission.admit(caller.id, Work::of(&upstream.method, path, upstream.body.len())).await;
        let result = match &permit {
            Ok(_) => match tokio::time::timeout(QUEUE_TIMEOUT, self.slots.acquire()).await {
                Ok(_slot) => forward(upstream, caller, &self.writers, &self.shared).await,
                Err(_) => Err(UNREACHABLE),
            },
            Err(rejection) => Err(*rejection),
        };

        let (status, mut response) =
            result.unwrap_or_else(|rejection| (rejection.status, explain(rejection, is_console)));
        response::header(&mut response.head, REQUEST_ID_HEADER, span.request_id.as_bytes());
        tracing::debug!(
            request_id = span.request_id,
            trace_id = format_args!("{:032x}", span.trace_id),
            status,
            "forwarded"
        );
        self.tracer.end(&span, "forward", status);
        (response, permit.ok())
    }
}

fn explain(rejection: Rejection, is_console: bool) -> Prepared {
    if is_console {
        let text = if rejection == TOO_MANY_REQUESTS { CONSOLE_IS_BUSY } else { CONSOLE_IS_DOWN };
        return Prepared::page(rejection.status, Some(("Retry-After", "1")), "Try again in a moment", text);
    }
    Prepared::problem(rejection)
}

async fn forward(
    UpstreamRequest { method, target, mut headers, body }: UpstreamRequest,
    caller: &Caller,
    writers: &Writers,
    shared: &Shared,
) -> Result<(u16, Prepared), Rejection> {
    headers.insert(EDGE_KEY_HEADER, writers.key.header());
    for (number, server) in writers.in_order() {
        let exchange = async {
            let request = server.request(method.clone(), &target).headers(headers.clone()).body(body.clone());
            let response = request.send().await?;
            writers.check_draining(number, &response);
            note_key(caller, &response, shared);
            read_response(response).await
        };
        match writers.unless_hung(number, exchange).await {
            Some(Ok((status, response))) => {
                // The writer is back. Open the read barrier, or a link that it has just created would get a 503.
                if status.is_success() && !shared.read_barrier.is_open() && shared.is_synced() {
                    shared.read_barrier.set_open(true);
                    shared.read_barrier.request_read();
                }
                return Ok((status.as_u16(), response));
            }
            // Only a request that was never sent may be tried on another writer.
            Some(Err(error)) if error.is_connect() => writers.note_failure(number),
            _ => {
                writers.note_failure(number);
                return Err(NO_RESPONSE);
            }
        }
    }
    Err(UNREACHABLE)
}

fn note_key(caller: &Caller, response: &reqwest::Response, shared: &Shared) {
    let key_id = response.headers().get(KEY_ID_HEADER).and_then(|id| id.to_str().ok()?.parse().ok());
    // Only a client error shows that the credential has no key. A success without a key id may be one of the console's
    // static files, for which no session is looked up, and a 503 may be a lookup that failed.
    if key_id.is_some() || response.status().is_client_error() {
        shared.callers.remember(caller, key_id);
    }
}

fn rewrite(request: Bytes, client: IpAddr, is_exposed: bool) -> Result<UpstreamRequest, Rejection> {
    const PARSED: &str = "the core has parsed this head";
    let head = RequestHead::parse(&request).ok().flatten().expect(PARSED);
    let mut raw_headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut raw = httparse::Request::new(&mut raw_headers);
    raw.parse(head.raw).expect(PARSED);

    // The HTTP client would resolve dot segments and backslashes, so they could lead to a path outside the API.
    let is_dots =
        |segment: &[u8]| matches!(&*percent_encoding::percent_decode(segment).collect::<Vec<u8>>(), b"." | b"..");
    if head.path.contains(&b'\\') || head.path.split(|&byte| byte == b'/').any(is_dots) {
        return Err(BAD_PATH);
    }
    let mut target = String::from_utf8_lossy(head.path).into_owned();
    if !head.query.is_empty() {
        target = format!("{target}?{}", String::from_utf8_lossy(head.query));
    }
    let client = client.to_string();
    let passed = raw.headers.iter().filter_map(|header| {
        Some((FORWARDED_REQUEST_HEADERS.into_iter().find(|name| name.eq_ignore_ascii_case(header.name))?, header.value))
    });
    let headers = passed
        .chain([(CLIENT_HEADER, client.as_bytes()), (HOST_HEADER, head.host)])
        .chain(is_exposed.then_some((EXPOSED_HEADER, &b"1"[..])))
        .filter_map(|(name, value)| Some((HeaderName::from_static(name), HeaderValue::from_bytes(value).ok()?)))
        .collect();
    // HEAD is sent as GET, because the core needs the body's length. The core leaves the body out of its response.
    let method = raw.method.filter(|&method| method != "HEAD").unwrap_or("GET").parse().expect(PARSED);
    Ok(UpstreamRequest { method, target, headers, body: request.slice(head.raw.len()..) })
}

async fn read_response(mut response: reqwest::Response) -> reqwest::Result<(StatusCode, Prepared)> {
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let body = response.bytes().await?;
    let headers: Vec<_> = headers
        .iter()
        .filter(|(name, _)| !DROPPED_RESPONSE_HEADERS.contains(&name.as_str()))
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
        .collect();
    Ok((status, Prepared::new(status.as_u16(), &headers, body)))
}
