//! Checking new destinations with Safe Browsing, and blocking links that it lists later, for as long as it lists them.

use super::safe_browsing::{SafeBrowsing, Verdict};
use crate::wire::clicks::Batch;
use crate::writer::error::ServiceError;
use crate::writer::model::LinkId;
use crate::writer::service::auth::Caller;
use crate::writer::service::settings::BlocklistEntry;
use crate::writer::store::{ConfirmedHit, Store, StoreError};

/// At most 6.2 MiB of destinations.
const URLS_PER_STEP_MAX: usize = 100;

fn confirmed(hash: [u8; 16], url: String, verdict: Verdict) -> ConfirmedHit {
    ConfirmedHit { hash, url, threat: verdict.threat as i32, age: verdict.asked_at.elapsed() }
}

/// Checks destinations with Safe Browsing. Without an API key, every destination passes.
pub struct Screener {
    store: Store,
    safe_browsing: Option<SafeBrowsing>,
}

impl Screener {
    pub fn new(store: Store, safe_browsing: Option<SafeBrowsing>) -> Self {
        Self { store, safe_browsing }
    }

    pub fn is_enabled(&self) -> bool {
        self.safe_browsing.is_some()
    }

    /// Takes each link's destinations with the names of their fields, and returns a verdict for each link. If Safe
    /// Browsing is down, a key's links pass, since the holder is known and a link is checked again once it is popular.
    /// An anonymous caller must try again later.
    pub async fn screen(
        &self,
        caller: &Caller,
        links: &[Vec<(&'static str, &str)>],
    ) -> Result<Vec<Result<(), ServiceError>>, ServiceError> {
        let mut results = vec![Ok(()); links.len()];
        let Some(client) = &self.safe_browsing else { return Ok(results) };
        let verdicts = client.check(links.iter().flatten().map(|(_, url)| url.to_string()).collect()).await;
        let mut verdicts = match verdicts.inspect_err(|error| tracing::warn!("cannot ask Safe Browsing: {error:#}")) {
            Ok(verdicts) => verdicts.into_iter(),
            Err(_) if caller.key().is_some() => return Ok(results),
            Err(_) => {
                let why = "the destination cannot be checked for safety just now; try again shortly";
                return Err(ServiceError::unavailable(why));
            }
        };

        for (result, destinations) in results.iter_mut().zip(links) {
            for (field, _) in destinations {
                if let Some(verdict) = verdicts.next().flatten() {
                    *result = Err(ServiceError::field(field, verdict.threat.advisory()));
                }
            }
        }
        Ok(results)
    }

    /// Queues the links that have been clicked often enough for `recheck_popular`.
    pub fn note_clicks(&self, batch: &Batch) {
        if let Some(client) = &self.safe_browsing {
            client.note_clicks(batch);
        }
    }

    /// Records the popular links' destinations that have since been listed, and says whether more are waiting.
    pub async fn recheck_popular(&self) -> anyhow::Result<bool> {
        let Some(client) = &self.safe_browsing else { return Ok(false) };
        let ids: Vec<LinkId> =
            client.to_recheck.lock().expect("no thread panics").iter().take(URLS_PER_STEP_MAX).cloned().collect();
        if ids.is_empty() {
            return Ok(false);
        }

        let links = self.store.links(&ids).await?;
        let open = links.iter().filter(|link| !link.content.blocked);
        let urls: Vec<String> = open.flat_map(|link| link.content.destinations()).map(|(_, url)| url.into()).collect();
        let verdicts = client.check(urls.clone()).await?;

        let hits = tokio::task::spawn_blocking(move || {
            let mut hits = Vec::new();
            for (url, verdict) in urls.into_iter().zip(verdicts) {
                if let Some(verdict) = verdict
                    && let Some(entry) = BlocklistEntry::parse(&url)
                {
                    hits.push(confirmed(entry.hash, url, verdict));
                }
            }
            hits
        });
        self.store.confirm_hits(&hits.await?).await?;

        client.to_recheck.lock().expect("no thread panics").drain(..ids.len());
        Ok(ids.len() == URLS_PER_STEP_MAX)
    }

    /// Renews the hits that are due and still listed, and removes the rest. Says whether more may be due.
    pub async fn recheck_hits(&self) -> anyhow::Result<bool> {
        let Some(client) = &self.safe_browsing else { return Ok(false) };
        let due = self.store.claim_due_hits(URLS_PER_STEP_MAX as i64).await?;
        if due.is_empty() {
            return Ok(false);
        }

        let verdicts = client.check(due.iter().map(|(_, url)| url.clone()).collect()).await?;
        let (mut listed, mut cleared) = (Vec::new(), Vec::new());
        for ((hash, url), verdict) in due.iter().zip(verdicts) {
            match verdict {
                Some(verdict) => listed.push(confirmed(hash[..].try_into()?, url.clone(), verdict)),
                None => cleared.push(&hash[..]),
            }
        }

        self.store.confirm_hits(&listed).await?;
        self.store.remove_hits(cleared).await?;
        Ok(due.len() == URLS_PER_STEP_MAX)
    }

    /// Copies the hits that are in force to the blocklist, and removes those that have lapsed.
    pub async fn publish_hits(&self) -> Result<(), StoreError> {
        self.store.publish_hits().await
    }
}
