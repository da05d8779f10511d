//! Storing the clicks that edges and CDN logs report.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;

use super::folder::ClickFolder;
use crate::link::time::Time;
use crate::link::{Code, DomainId};
use crate::wire::api::{CDN_HITS_MAX, CdnHits, CountedHits};
use crate::wire::clicks::{Batch, BatchKind, Delivery, Detail, hour_of};
use crate::writer::error::ServiceError;
use crate::writer::service::abuse::{AbuseScorer, Screener};
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{CacheHit, Store};

/// Counts each reported click once, however often it is sent.
pub struct ClickIngest {
    store: Store,
    settings: Arc<SettingsCache>,
    screener: Arc<Screener>,
    scorer: Arc<AbuseScorer>,
    folder: Arc<ClickFolder>,
    clicks_received: Counter,
    totals_only: bool,
}

impl ClickIngest {
    pub fn new(
        store: Store,
        settings: Arc<SettingsCache>,
        screener: Arc<Screener>,
        scorer: Arc<AbuseScorer>,
        folder: Arc<ClickFolder>,
        clicks_received: Counter,
        totals_only: bool,
    ) -> Self {
        Self { store, settings, screener, scorer, folder, clicks_received, totals_only }
    }

    /// Stores an edge's batch. Returns false if the batch was counted before, as happens when an edge retries.
    pub async fn add_batch(&self, bytes: Vec<u8>, delivery: &Delivery) -> Result<bool, ServiceError> {
        let batch =
            Batch::parse(bytes).ok_or_else(|| ServiceError::invalid("the batch is damaged, or from a newer Carom"))?;
        self.folder.check_room(batch.kind())?;
        let Some(added) = self.store.add_clicks(&batch, delivery).await? else { return Ok(false) };

        if batch.kind() == BatchKind::Totals {
            self.clicks_received.inc_by(added);
        }
        self.screener.note_clicks(&batch);
        self.scorer.clicks.add_batch(&batch);
        Ok(true)
    }

    /// Counts the cache hits from part of a CDN's log.
    pub async fn add_cdn_hits(&self, log: &CdnHits) -> Result<CountedHits, ServiceError> {
        if log.hits.len() > CDN_HITS_MAX {
            return Err(ServiceError::field("hits", format!("a request takes at most {CDN_HITS_MAX} hits")));
        }

        self.folder.check_room(BatchKind::Details)?;
        let snapshot = self.settings.refresh().await?;
        let domain_of = |host: &str| {
            host.parse().ok().and_then(|host| snapshot.find(&host)).map_or(DomainId::DEFAULT, |found| found.domain.id)
        };
        let mut hits = Vec::new();
        for hit in &log.hits {
            let link = Code::parse(&hit.code).ok().map(|code| (domain_of(&hit.host), code));
            let at = hit.at.unwrap_or_else(Time::now);
            let detail = hit.traits.as_ref().and_then(|traits| Detail::in_hour(hour_of(at.unix_ms()), traits));
            let traits = detail.map(|detail| detail.traits);
            hits.push(CacheHit { mark: hit.mark, link, detail: detail.filter(|_| !self.totals_only), at, traits });
        }
        let counted = self.store.add_cdn_hits(log.id.as_bytes(), &hits).await?;

        let new_hits = hits.iter().zip(&log.hits).skip(counted.already_counted as usize);
        self.scorer.clicks.add_hits(new_hits.filter_map(|(hit, logged)| Some((hit.link.as_ref()?, logged.at))));
        Ok(counted)
    }
}
