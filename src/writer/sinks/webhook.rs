//! Posting events to a webhook, signed as Standard Webhooks specifies.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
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
/// The statuses, besides 413, that can blame an event. Any other failure may pass, or be mended by an admin.
const REFUSALS: [u16; 6] = [400, 406, 409, 410, 415, 422];
/// How long an event is tried again when the webhook seems to refuse everything.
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
        })
    }

    async fn post(&self, request_id: u128, body: Vec<u8>) -> Result<Response, SinkError> {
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

    /// Whether to keep an event that was refused on its own.
    ///
    /// Many receivers answer 400 to a bad signature, and dropping would then empty the spool. A request with no events
    /// shows whether the event is at fault. A receiver may also just dislike empty lists, so the hold has an end.
    async fn should_hold(&self, id: EventId) -> bool {
        let probe = self.post(rand::random(), encode(&[])).await;
        let mut held_since = self.held_since.lock().expect("no thread panics");
        if probe.is_ok_and(|response| response.status().is_success()) {
            // If it was held, the webhook may have been mended just now, so it gets one more try.
            return held_since.pop(&id).is_some();
        }
        held_since.get_or_insert(id, Instant::now).elapsed() < HOLD_TIME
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

        let response = self.post(request_id, body).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(Reply::Accepted);
        }

        // The response's body is left out, because it may repeat the request's credentials.
        let answer = format!("the webhook answered {status}");
        if status.is_redirection() {
            Err(SinkError::new(format!("{answer}; redirects are not followed, so give the final URL")))
        } else if status == StatusCode::PAYLOAD_TOO_LARGE {
            self.body_bytes_max.fetch_min((body_bytes / 2).max(BODY_LIMIT_MIN), Ordering::Relaxed);
            Ok(Reply::Refused(answer))
        } else if !REFUSALS.contains(&status.as_u16()) {
            Err(SinkError { message: answer, retry_after: retry_after(response.headers(), RETRY_AFTER_MAX) })
        } else if let [event] = events
            && self.should_hold(event.id).await
        {
            Err(SinkError::new(format!("{answer}, and also refuses an empty list of events; does it have the secret?")))
        } else {
            Ok(Reply::Refused(answer))
        }
    }
}

fn encode(events: &[Event]) -> Vec<u8> {
    serde_json::to_vec(&Body { events }).expect("an event is plain data")
}
