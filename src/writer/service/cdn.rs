//! Purging changed links from a CDN.
//!
//! A purge is queued in the transaction that makes the change. It is sent once the live edges have that change, or
//! the CDN would only fetch the old redirect again; and it is sent again whenever an edge that lacked it catches up.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use prometheus_client::metrics::gauge::Gauge;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::domains;
use super::settings::SettingsCache;
use crate::client::external_client;
use crate::link::{CacheTag, Cdn, DomainId, LinkKey, PublicUrl};
use crate::wire::api::{NewZone, Zone};
use crate::writer::error::ServiceError;
use crate::writer::model::Actor;
use crate::writer::store::{Purge, Store};

const TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF_MAX: Duration = Duration::from_secs(60);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// Cloudflare's free plan allows 5 requests a minute, so one more is allowed after this long.
const CLOUDFLARE_REQUEST_INTERVAL: Duration = Duration::from_secs(12);
/// As many links as that plan purges in a minute. A longer queue is replaced by one purge of the whole domain.
const CLOUDFLARE_QUEUE_MAX: i64 = 500;

fn check_zone(cdn: Option<Cdn>, zone: &NewZone) -> Result<(), ServiceError> {
    zone.urls
        .iter()
        .try_for_each(|url| url.parse::<PublicUrl>().map(drop))
        .map_err(|cause| ServiceError::field("urls", cause))?;
    let is_word = |text: &String, allowed: fn(&u8) -> bool| {
        (1..=500).contains(&text.len()) && text.as_bytes().iter().all(allowed)
    };
    if !zone.zone.iter().all(|id| is_word(id, u8::is_ascii_alphanumeric))
        || !zone.token.iter().all(|token| is_word(token, u8::is_ascii_graphic))
    {
        return Err(ServiceError::invalid(
            "the zone ID must be only letters and digits, and the token must have no spaces; copy them again from the CDN",
        ));
    }
    match cdn {
        None => Err(ServiceError::invalid("the writer was started without --cdn, so it would purge nothing")),
        Some(Cdn::Cloudfront) => Err(ServiceError::invalid("CloudFront is not purged; it relies on --cdn-ttl")),
        Some(Cdn::Generic) if zone.urls.is_empty() => {
            Err(ServiceError::field("urls", "give the address of each cache"))
        }
        Some(Cdn::Cloudflare | Cdn::Fastly) if zone.zone.is_none() || zone.token.is_none() => {
            Err(ServiceError::invalid("give both a zone and a token"))
        }
        Some(_) => Ok(()),
    }
}

fn tags_per_request(cdn: Cdn) -> i64 {
    if cdn == Cdn::Fastly { 256 } else { 100 }
}

fn tag(domain: DomainId, purge: &Purge) -> String {
    purge
        .code
        .as_ref()
        .map_or(CacheTag::Domain(domain), |code| CacheTag::Link(LinkKey { domain, code: code.as_bytes() }))
        .to_string()
}

struct PurgeError {
    cause: String,
    retry_after: Option<Duration>,
}

impl From<reqwest::Error> for PurgeError {
    fn from(error: reqwest::Error) -> Self {
        Self { cause: anyhow::Error::new(error).root_cause().to_string(), retry_after: None }
    }
}

fn request(cdn: Cdn, base: &str, zone: &NewZone, tags: &[String]) -> reqwest::Result<RequestBuilder> {
    let (http, base) =
        (external_client(&base.parse().expect("it has been checked"), TIMEOUT)?, base.trim_end_matches('/'));
    let (id, token) = (zone.zone.as_deref().unwrap_or_default(), zone.token.as_deref().unwrap_or_default());
    Ok(match cdn {
        Cdn::Cloudflare => http
            .post(format!("{base}/client/v4/zones/{id}/purge_cache"))
            .bearer_auth(token)
            .json(&json!({"tags": tags})),
        Cdn::Fastly => http
            .post(format!("{base}/service/{id}/purge"))
            .header("fastly-key", token)
            .json(&json!({"surrogate_keys": tags})),
        Cdn::Generic | Cdn::Cloudfront => {
            let request = http
                .request(Method::from_bytes(b"PURGE").expect("it is a token"), base)
                .header("surrogate-key", tags.join(" "));
            if token.is_empty() { request } else { request.bearer_auth(token) }
        }
    })
}

async fn send(cdn: Cdn, zone: &NewZone, tags: &[String]) -> Result<(), PurgeError> {
    let own_api =
        [String::from(if cdn == Cdn::Fastly { "https://api.fastly.com" } else { "https://api.cloudflare.com" })];
    let mut outcome = Ok(());
    // One cache that is down must not keep the others stale.
    for base in if zone.urls.is_empty() { &own_api[..] } else { &zone.urls } {
        let attempt = async {
            let response = request(cdn, base, zone, tags)?.send().await?;
            let status = response.status();
            let asked_wait = response.headers().get("retry-after").and_then(|wait| retry_after(wait.to_str().ok()?));
            let is_rate_limited = cdn == Cdn::Cloudflare && status == StatusCode::TOO_MANY_REQUESTS;
            let wait = asked_wait.or(is_rate_limited.then_some(CLOUDFLARE_REQUEST_INTERVAL));
            // Cloudflare reports some failures in the body of a 200.
            let is_done =
                status.is_success() && (cdn != Cdn::Cloudflare || response.json::<Value>().await?["success"] == true);
            if is_done {
                Ok(())
            } else {
                Err(PurgeError { cause: format!("{base} did not purge ({status})"), retry_after: wait })
            }
        };
        outcome = attempt.await.and(outcome);
    }
    outcome
}

fn retry_after(text: &str) -> Option<Duration> {
    let wait = text
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok());
    wait.map(|wait| wait.min(RETRY_AFTER_MAX))
}

/// Manages each domain's CDN zone, and sends the purges that are queued for it.
pub struct CdnService {
    store: Store,
    settings: Arc<SettingsCache>,
    cdn: Option<Cdn>,
    purges_waiting: Gauge,
}

impl CdnService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, cdn: Option<Cdn>, purges_waiting: Gauge) -> Self {
        Self { store, settings, cdn, purges_waiting }
    }

    pub async fn set_zone(&self, actor: Actor, host: &str, new: &NewZone) -> Result<Zone, ServiceError> {
        check_zone(self.cdn, new)?;
        self.store.put_zone(actor, self.domain_id(host).await?, Some(new)).await?;
        self.zone(host).await
    }

    pub async fn zone(&self, host: &str) -> Result<Zone, ServiceError> {
        let zone = self.store.zone(self.domain_id(host).await?).await?;
        zone.ok_or_else(|| ServiceError::not_found("the domain has no zone, so nothing is purged"))
    }

    pub async fn remove_zone(&self, actor: Actor, host: &str) -> Result<(), ServiceError> {
        Ok(self.store.put_zone(actor, self.domain_id(host).await?, None).await?)
    }

    async fn domain_id(&self, host: &str) -> Result<DomainId, ServiceError> {
        let snapshot = self.settings.refresh().await?;
        Ok(snapshot.domain(Some(host)).map_err(|_| domains::unknown(host))?.domain.id)
    }

    /// Sends a batch of purges for each zone that has some due. Returns whether any batch succeeded.
    pub async fn purge(&self) -> anyhow::Result<bool> {
        let Some(cdn) = self.cdn.filter(|&cdn| cdn != Cdn::Cloudfront) else { return Ok(false) };
        let (domains, waiting) = self.store.domains_to_purge().await?;
        self.purges_waiting.set(waiting);
        let batches = domains.into_iter().map(|domain| self.purge_domain(cdn, domain));
        Ok(futures_util::future::try_join_all(batches.collect::<Vec<_>>()).await?.contains(&true))
    }

    async fn purge_domain(&self, cdn: Cdn, domain: DomainId) -> anyhow::Result<bool> {
        let Some((zone, failures)) = self.store.claim_zone(domain).await? else { return Ok(false) };
        if cdn == Cdn::Cloudflare {
            self.store.collapse_purges(domain, CLOUDFLARE_QUEUE_MAX).await?;
        }
        let purges = self.store.due_purges(domain, tags_per_request(cdn)).await?;
        let mut tags: Vec<String> = purges.iter().map(|purge| tag(domain, purge)).collect();
        tags.sort();
        tags.dedup();

        let sent = if tags.is_empty() { Ok(()) } else { send(cdn, &zone, &tags).await };
        if let Err(PurgeError { cause, retry_after }) = sent {
            let wait = retry_after.unwrap_or(BACKOFF_MAX.min(Duration::from_millis(500 << failures.min(10))));
            tracing::warn!("cannot purge the CDN, and will try again in {wait:?}: {cause}");
            self.store.back_off_zone(domain, wait, &cause).await?;
            return Ok(false);
        }

        self.store.finish_purges(domain, &purges).await?;
        Ok(true)
    }
}
