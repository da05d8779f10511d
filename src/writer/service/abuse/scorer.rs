//! Scoring links as they are made, edited, clicked and reported, and queueing those that score high.
//!
//! The work is done outside the feed's lock, which is taken only to store a case that has changed.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;

use super::bursts::ClickTally;
use super::evidence::{Assessment, Assessor};
use super::sampling::Sample;
use crate::link::time::Time;
use crate::scoring::{BURST_CLICKS, HostClassifier};
use crate::writer::model::{Actor, LinkContent, LinkId, ReviewCase, StoredLink};
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{ScoredLink, Store, StoreError};

/// At most 6.2 MiB of destinations.
const LINKS_PER_READ_MAX: usize = 100;
const CASES_PER_CHANGE_MAX: usize = 50;

impl Assessment {
    fn next_case(&self, old: Option<&ReviewCase>, link: &mut LinkContent) -> Option<ReviewCase> {
        if self.is_redundant && old.is_none() && !link.warned && !self.score.needs_warning() {
            return None;
        }
        ReviewCase::after_scoring(old, link, &self.score, Time::now())
    }

    fn changes_anything(&self) -> bool {
        let mut link = self.link.content.clone();
        self.next_case(self.case.as_ref(), &mut link) != self.case || link.warned != self.link.content.warned
    }
}

pub struct AbuseScorer {
    store: Store,
    settings: Arc<SettingsCache>,
    assessor: Assessor,
    pub clicks: ClickTally,
    waiting: Gauge,
}

impl AbuseScorer {
    pub fn new(store: Store, settings: Arc<SettingsCache>, classifier: HostClassifier, waiting: Gauge) -> Self {
        let assessor = Assessor::new(store.clone(), classifier);
        Self { store, settings, assessor, clicks: ClickTally::default(), waiting }
    }

    /// After a restore, a warning would count as a newer edit than those that recovery is about to bring back.
    fn is_paused(&self) -> bool {
        self.settings.get().versions.creates_paused
    }

    /// Scores a page of the links that were made or changed. Returns whether more are waiting.
    pub async fn score_changes(&self) -> Result<bool, StoreError> {
        if self.is_paused() {
            return Ok(false);
        }
        let Some(page) = self.store.links_to_score().await? else { return Ok(false) };
        let Sample { revs, cut_at } = Sample::of(&page.links);
        self.score(self.store.scored_revisions(revs).await?).await?;
        self.store.advance_scoring(cut_at.unwrap_or(page.last_rev)).await?;
        Ok(cut_at.is_some() || !page.is_last)
    }

    /// Scores the new links that have had a burst of clicks.
    pub async fn score_bursts(&self) -> Result<(), StoreError> {
        let clicks = self.clicks.take_busiest();
        if clicks.is_empty() {
            return Ok(());
        }
        let totals = self.store.add_burst_clicks(&clicks).await?;
        let bursting = totals.into_iter().filter(|(_, clicks)| *clicks >= BURST_CLICKS).map(|(id, _)| id);
        self.score_links(&Vec::from_iter(bursting)).await
    }

    pub async fn score_links(&self, ids: &[LinkId]) -> Result<(), StoreError> {
        if self.is_paused() {
            return Ok(());
        }
        for ids in ids.chunks(LINKS_PER_READ_MAX) {
            self.score(self.store.scored_links(ids).await?).await?;
        }
        Ok(())
    }

    pub(super) fn classifier(&self) -> &HostClassifier {
        &self.assessor.classifier
    }

    /// A link with its present score. Nothing is queued.
    pub(super) async fn assess(&self, id: LinkId) -> Result<Option<Assessment>, StoreError> {
        let links = self.store.scored_links(&[id]).await?;
        Ok(self.assessor.assess(links).await?.links.pop())
    }

    async fn score(&self, links: Vec<ScoredLink>) -> Result<(), StoreError> {
        if links.is_empty() {
            return Ok(());
        }
        let assessed = self.assessor.assess(links).await?;
        self.update_cases(assessed.links).await?;
        self.store.put_campaigns(&assessed.grown_campaigns).await?;

        for ids in assessed.outdated.chunks(LINKS_PER_READ_MAX) {
            let links = self.store.scored_links(ids).await?;
            self.update_cases(self.assessor.assess(links).await?.links).await?;
        }
        Ok(())
    }

    async fn update_cases(&self, mut assessed: Vec<Assessment>) -> Result<(), StoreError> {
        assessed.retain(Assessment::changes_anything);
        for assessed in assessed.chunks(CASES_PER_CHANGE_MAX) {
            self.store_cases(assessed).await?;
        }
        Ok(())
    }

    /// Reads the links and their cases again under the lock, because an owner or an admin may have changed them.
    async fn store_cases(&self, assessed: &[Assessment]) -> Result<(), StoreError> {
        let assessed: HashMap<LinkId, &Assessment> = assessed.iter().map(|seen| (seen.link.id(), seen)).collect();
        let ids = Vec::from_iter(assessed.keys().cloned());
        let mut transaction = self.store.begin_change().await?;
        let old_cases = transaction.cases(&ids).await?;

        let (mut cases, mut dropped, mut warned) = (Vec::new(), Vec::new(), Vec::new());
        for mut link in transaction.links(&ids).await? {
            let (id, was_warned) = (link.id(), link.content.warned);
            let (seen, old) = (assessed[&id], old_cases.get(&id));
            // The score of other destinations no longer holds. An edited link is scored again anyway.
            if !link.content.destinations().eq(seen.link.content.destinations()) || seen.predates_clearing(old) {
                continue;
            }

            match seen.next_case(old, &mut link.content) {
                Some(case) => cases.push((id, case)),
                None => dropped.extend(old.map(|_| id)),
            }
            if link.content.warned != was_warned {
                warned.push(link);
            }
        }

        transaction.put_cases(&cases).await?;
        transaction.delete_cases(&dropped).await?;
        transaction.update_links(Actor::Job("abuse scoring"), &Vec::<&StoredLink>::from_iter(&warned)).await?;
        transaction.commit().await
    }

    pub async fn count_waiting(&self) -> Result<(), StoreError> {
        self.waiting.set(self.store.count_waiting_cases().await?);
        Ok(())
    }

    /// Returns whether more may be left.
    pub async fn delete_old_evidence(&self) -> Result<bool, StoreError> {
        self.store.delete_old_evidence().await
    }
}
