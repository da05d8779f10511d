//! Posting events to a webhook, signed as Standard Webhooks specifies.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use lru::LruCache;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Response, StatusCode};
use serde::Serialize;
use sha2::Sha256;
use url::Url;

use super::batches::{CONNECT_TIMEOUT, REQUEST_TIMEOUT, Receiver, Reply, SinkError};
use crate::client::retry_after;
use crate::wire::event::{Event, EventId};
use crate::writer::model::SinkConnection;

/// A request with several events is no larger than this.
const BODY_BYTES_MAX: usize = 256 * 1024;
/// A 413 lowers that limit, but not below this.
const BODY_LIMIT_MIN: usize = 2 * 1024;
/// The 4xx statuses that are about the sender or the moment, and never about an event.
const NEVER_REFUSALS: [u16; 5] = [401, 407, 408, 425, 429];
/// The statuses with which a receiver may turn down an empty list just for being empty.
const INVALID_BODY: [u16; 6] = [400, 406, 409, 410, 415, 422];
/// How long an event is tried again when the webhook gives one of those to everything.
const HOLD_TIME: Duration = Duration::from_secs(60);
/// Each edge has one such event at a time.
const HELD_EVENTS_MAX: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// A response's body is read only so that its connection can be used again.
const RESPONSE_BYTES_MAX: usize = 64 * 1024;
const RETRY_AFTER_MAX: Duration = Duration::from_secs(300);

pub struct Webhook {
    http: reqwest::Client,
    url: Url,
    authorization: Option<String>,
    signer: Hmac<Sha256>,
    body_bytes_max: AtomicUsize,
    held_since: Mutex<LruCache<EventId, Instant>>,
    /// By request id.
    checks: Mutex<LruCache<u128, RefusalCheck>>,
}

/// How far the check of a 4xx has got. It takes up to three requests, and with a slow or rate-limited webhook those do
/// not fit in one attempt.
#[derive(Clone, Copy)]
enum RefusalCheck {
    Refused(StatusCode),
    EmptyListTaken,
}

#[derive(Serialize)]
struct Body<'a> {
    events: &'a [Event<'a>],
}

impl Webhook {
    pub fn new(url: Url, connection: &SinkConnection, tls: rustls::ClientConfig) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .user_agent(concat!("carom/", env!("CARGO_PKG_VERSION")))
            .build()?;
        let basic = connection.username.as_ref().map(|username| {
            let password = connection.password.as_deref().unwrap_or_default();
            format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))
        });
        let signer = Hmac::new_from_slice(&connection.signing_key).expect("HMAC takes a key of any length");
        Ok(Self {
            http,
            url,
            authorization: connection.authorization.clone().or(basic),
            signer,
            body_bytes_max: BODY_BYTES_MAX.into(),
            held_since: Mutex::new(LruCache::new(HELD_EVENTS_MAX)),
            checks: Mutex::new(LruCache::new(HELD_EVENTS_MAX)),
        })
    }

    async fn post(&self, request_id: u128, body: Bytes) -> Result<Response, SinkError> {
        let (id, timestamp) = (format!("msg_{request_id:032x}"), jiff::Timestamp::now().as_second());
        let signature = self.signer.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(&body).finalize();
        let mut request = self
            .http
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes())))
            .body(body);
        if let Some(value) = &self.authorization {
            request = request.header(AUTHORIZATION, value);
        }

        let mut response = request.send().await.map_err(|error| {
            if error.is_timeout() && !error.is_connect() {
                return SinkError::timed_out();
            }
            let error = anyhow::Error::new(error.without_url());
            SinkError::new(format!("cannot reach the webhook: {}", error.root_cause()))
        })?;
        let mut bytes_read = 0;
        while bytes_read < RESPONSE_BYTES_MAX
            && let Ok(Some(chunk)) = response.chunk().await
        {
            bytes_read += chunk.len();
        }
        Ok(response)
    }

    /// A 4xx may blame an event, or come from a wrong secret or path, and dropping would then empty the spool. A request
    /// with no events tells the two apart.
    async fn takes_empty_list(&self) -> Result<bool, SinkError> {
        match self.post(rand::random(), encode(&[])).await {
            Ok(response) if is_rate_limited(&response) => Err(failure(&response)),
            result => Ok(result.is_ok_and(|response| response.status().is_success())),
        }
    }

    fn set_check(&self, request_id: u128, check: Option<RefusalCheck>) {
        let mut checks = self.checks.lock().expect("no thread panics");
        match check {
            Some(check) => checks.put(request_id, check),
            None => checks.pop(&request_id),
        };
    }

    /// What a response means, once any 4xx has been checked.
    fn reply(&self, response: &Response, body_bytes: usize) -> Result<Reply, SinkError> {
        let status = response.status();
        if status == StatusCode::PAYLOAD_TOO_LARGE {
            self.body_bytes_max.fetch_min((body_bytes / 2).max(BODY_LIMIT_MIN), Ordering::Relaxed);
        }
        if status.is_success() {
            Ok(Reply::Accepted)
        } else if may_blame_events(status) {
            Ok(Reply::Refused(answer(status)))
        } else {
            Err(failure(response))
        }
    }

    /// What a 4xx means from a webhook that takes no empty list either. It may just dislike those, so where the status
    /// allows for that, an event is held only for a while.
    fn reply_if_all_is_refused(&self, status: StatusCode, events: &[Event]) -> Result<Reply, SinkError> {
        if !INVALID_BODY.contains(&status.as_u16()) {
            return Err(SinkError::new(answer(status)));
        }
        let (answer, mut held_since) = (answer(status), self.held_since.lock().expect("no thread panics"));
        let [event] = events else { return Ok(Reply::Refused(answer)) };
        if held_since.get_or_insert(event.id, Instant::now).elapsed() < HOLD_TIME {
            let hint = "and also refuses an empty list of events; is the URL right, and does it have the secret?";
            return Err(SinkError::new(format!("{answer}, {hint}")));
        }
        Ok(Reply::GivenUp(answer))
    }
}

impl Receiver for Webhook {
    const EVENTS_PER_REQUEST: usize = 500;

    async fn send(&self, request_id: u128, events: &[Event<'_>]) -> Result<Reply, SinkError> {
        let body = encode(events);
        let body_bytes = body.len();
        if body_bytes > self.body_bytes_max.load(Ordering::Relaxed) && events.len() > 1 {
            return Ok(Reply::Refused("the request is too large".into()));
        }

        let mut check = self.checks.lock().expect("no thread panics").get(&request_id).copied();
        if check.is_none() {
            let response = self.post(request_id, body.clone()).await?;
            if !may_blame_events(response.status()) || response.status() == StatusCode::PAYLOAD_TOO_LARGE {
                return self.reply(&response, body_bytes);
            }
            check = Some(RefusalCheck::Refused(response.status()));
            self.set_check(request_id, check);
        }

        if let Some(RefusalCheck::Refused(status)) = check {
            let is_taken = self.takes_empty_list().await?;
            self.set_check(request_id, (is_taken && events.len() == 1).then_some(RefusalCheck::EmptyListTaken));
            if !is_taken {
                return self.reply_if_all_is_refused(status, events);
            }
            if events.len() > 1 {
                return Ok(Reply::Refused(answer(status)));
            }
        }

        // The webhook may have been mended between the two requests, so a lone event gets one more try.
        let response = self.post(request_id, body).await;
        if !response.as_ref().is_ok_and(is_rate_limited) {
            self.set_check(request_id, None);
        }
        self.reply(&response?, body_bytes)
    }
}

fn is_rate_limited(response: &Response) -> bool {
    response.status() == StatusCode::TOO_MANY_REQUESTS
}

fn may_blame_events(status: StatusCode) -> bool {
    status.is_client_error() && !NEVER_REFUSALS.contains(&status.as_u16())
}

/// The response's body is left out, because it may repeat the request's credentials.
fn answer(status: StatusCode) -> String {
    format!("the webhook answered {status}")
}

fn failure(response: &Response) -> SinkError {
    let message = answer(response.status());
    if response.status().is_redirection() {
        return SinkError::new(format!("{message}; redirects are not followed, so give the final URL"));
    }
    SinkError { message, retry_after: retry_after(response.headers(), RETRY_AFTER_MAX) }
}

fn encode(events: &[Event]) -> Bytes {
    serde_json::to_vec(&Body { events }).expect("an event is plain data").into()
}
