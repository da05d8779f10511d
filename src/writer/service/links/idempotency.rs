//! Storing the response to a create under its `Idempotency-Key`, and replaying it to a retry. A replay never takes the
//! feed's lock.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::link::{Destination, Schemes};
use crate::wire::api::{BulkResult, Link, NewLink};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::auth::{Caller, RateLimits};
use crate::writer::store::Store;

/// Larger responses are read one at a time, so that retries cannot fill memory or take all the database connections.
const SMALL_RESPONSE_BYTES_MAX: usize = 64 * 1024;
static LARGE_RESPONSE_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    /// A hash of the caller's identity and the key that they sent.
    pub id: [u8; 32],
    pub request_sha256: [u8; 32],
}

impl IdempotencyKey {
    /// The key is scoped to the caller's owner, or to an anonymous caller's address.
    pub fn new(caller: &Caller, key: &[u8], request: &[&[u8]]) -> Self {
        let scope = caller
            .key()
            .map_or_else(|| format!("at {}\n", caller.origin.address), |key| format!("by {}\n", key.grant.owner.0));
        Self {
            id: Sha256::new_with_prefix(scope).chain_update(key).finalize().into(),
            request_sha256: Sha256::digest(request.join(&b'\n')).into(),
        }
    }
}

/// The outcome for one link of a create request.
pub type CreateResult = Result<Link, ServiceError>;

pub fn to_bulk_result(result: CreateResult) -> BulkResult {
    match result {
        Ok(link) => BulkResult::Link(Box::new(link)),
        Err(error) => BulkResult::Problem(error.into()),
    }
}

/// A new link's destinations as they were sent, in the order of `destinations_mut`.
pub fn destinations_of(new: &NewLink) -> Vec<String> {
    let rules = new.rules.iter().flatten().map(|rule| &rule.url);
    let split = new.split.iter().flatten().map(|variant| &variant.url);
    [&new.long_url].into_iter().chain(rules).chain(split).chain(&new.expired_url).cloned().collect()
}

fn destinations_mut(link: &mut Link) -> impl Iterator<Item = &mut String> {
    let rules = link.rules.iter_mut().map(|rule| &mut rule.url);
    let split = link.split.iter_mut().map(|variant| &mut variant.url);
    [&mut link.long_url].into_iter().chain(rules).chain(split).chain(&mut link.expired_url)
}

/// Encodes results for storage. Destinations are left out, because they are most of a large response and a retry
/// sends them again.
pub fn encode_results(results: &[CreateResult]) -> String {
    let mut stored = Vec::new();
    for result in results {
        let mut result = result.clone();
        for url in result.iter_mut().flat_map(destinations_mut) {
            url.clear();
        }
        stored.push(to_bulk_result(result));
    }
    serde_json::to_string(&stored).expect("results are plain data")
}

/// Reads back the stored response to a request that is being retried.
pub struct ResponseReplayer {
    store: Store,
    schemes: Arc<Schemes>,
    limits: Arc<RateLimits>,
}

impl ResponseReplayer {
    pub fn new(store: Store, schemes: Arc<Schemes>, limits: Arc<RateLimits>) -> Self {
        Self { store, schemes, limits }
    }

    pub async fn has_response(&self, key: &IdempotencyKey) -> Result<bool, ServiceError> {
        Ok(self.store.idempotency_summary(&key.id).await?.is_some())
    }

    /// The stored response, if there is one. `destinations` has `destinations_of` each of the request's links.
    pub async fn replay(
        &self,
        caller: &Caller,
        key: &IdempotencyKey,
        destinations: &[Vec<String>],
    ) -> Result<Option<Vec<BulkResult>>, ServiceError> {
        let Some(summary) = self.store.idempotency_summary(&key.id).await? else { return Ok(None) };
        if summary.request_sha256 != key.request_sha256 {
            self.limits.charge_links(caller, destinations.len().max(1)).await?;
            return Err(ServiceError::new(
                ErrorKind::IdempotencyKeyReused,
                "Idempotency-Key: this key was used in the last 24 hours for a different request; use a new key for each request",
            ));
        }
        if !summary.is_durable {
            self.store.replicate_idempotency_record(&key.id, &summary).await?;
        }

        let is_large = summary.results_bytes > SMALL_RESPONSE_BYTES_MAX;
        let _guard = if is_large { Some(LARGE_RESPONSE_LOCK.lock().await) } else { None };
        let Some(results) = self.store.idempotency_results(&key.id, &summary).await? else { return Ok(None) };
        let mut results: Vec<BulkResult> = serde_json::from_str(&results).expect("a stored response is what we wrote");

        for (result, given) in results.iter_mut().zip(destinations) {
            let BulkResult::Link(link) = result else { continue };
            for (url, given) in destinations_mut(link).zip(given).filter(|(url, _)| url.is_empty()) {
                // Parsing fails only for `NO_DESTINATION`, or if the operator has since stopped allowing the scheme.
                let parsed = Destination::parse(given, &self.schemes);
                *url = parsed.as_ref().map_or(given.as_str(), Destination::as_str).into();
            }
        }
        Ok(Some(results))
    }
}
