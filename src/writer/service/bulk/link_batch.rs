//! Editing, deleting or restoring one batch of a job's links.
//!
//! Each link's new content is worked out and screened before the feed's lock is taken. Under the lock the links are read
//! again, and the batch ends before the first one that has changed meanwhile, so no other edit is ever overwritten.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;

use super::change::change_for;
use crate::link::Schemes;
use crate::wire::api::BulkRefusal;
use crate::writer::error::ServiceError;
use crate::writer::model::{BatchOutcome, BulkWork, ClaimedJob, LinkContent, LinkId, StoredLink};
use crate::writer::service::abuse::Screener;
use crate::writer::service::auth::{Caller, RateLimits};
use crate::writer::service::links::{Edit, Editor, LinkValidator};
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::Store;

/// An error may quote a value of any length.
const DETAIL_BYTES_MAX: usize = 600;
/// So many links of a bulk edit or restore count as one against a key's rate, since they cost far less than single edits.
pub const LINKS_PER_CHARGE: u64 = 100;
/// Large links cost more: so many bytes of one batch count as one more.
const BYTES_PER_CHARGE: usize = 64 << 10;
/// How much an edit may add to the links of one batch.
const ADDED_BYTES_MAX: usize = 1 << 20;

pub fn refusal_detail(cause: &str) -> String {
    cause[..cause.floor_char_boundary(DETAIL_BYTES_MAX)].into()
}

/// A batch that has been recorded.
pub struct FinishedBatch {
    pub outcome: BatchOutcome,
    /// How long the work under the feed's lock took. The commit is left out, since a smaller batch would not shorten it.
    pub locked: Duration,
    /// How long the commit took, for which the lock was held too.
    pub committing: Duration,
}

impl FinishedBatch {
    pub fn without_lock(outcome: BatchOutcome) -> Self {
        Self { outcome, locked: Duration::ZERO, committing: Duration::ZERO }
    }
}

struct PreparedLink {
    seq: i64,
    link: StoredLink,
    /// `Ok(None)` if the link stays as it is.
    after: Result<Option<LinkContent>, ServiceError>,
    /// The destinations that the link gains.
    new_urls: Vec<(&'static str, String)>,
}

impl PreparedLink {
    fn is_changed(&self) -> bool {
        matches!(self.after, Ok(Some(_)))
    }
}

pub struct LinkBatchRunner<'a> {
    pub store: &'a Store,
    pub snapshot: &'a SettingsSnapshot,
    pub schemes: &'a Schemes,
    pub screener: &'a Screener,
    pub limits: &'a RateLimits,
    pub caller: &'a Caller,
    pub job: &'a ClaimedJob,
}

impl LinkBatchRunner<'_> {
    /// Works on up to `size` links. `None` if none was recorded, because something else changed the job or a link first.
    pub async fn run(&self, size: usize) -> Result<Option<FinishedBatch>, ServiceError> {
        let work = &self.job.plan.work;
        let added_bytes = match work {
            BulkWork::Edit(plan) => {
                serde_json::to_vec(&(&plan.change, &plan.add_tags)).expect("it is plain data").len()
            }
            _ => 0,
        };
        let size = size.min(ADDED_BYTES_MAX / added_bytes.max(1)).max(1);
        let mut seqs = self.store.next_seqs(self.job, size).await?;
        if seqs.is_empty() {
            return Ok(None);
        }
        let sets_limit = matches!(work, BulkWork::Edit(plan) if plan.change.max_clicks.flatten().is_some());
        let batch = self.store.link_batch(&seqs, sets_limit).await?;
        seqs.truncate(batch.covered);

        if !matches!(work, BulkWork::Delete) {
            self.charge(seqs.len(), batch.text_bytes + added_bytes * seqs.len()).await?;
        }

        let prepare = |(seq, link)| self.prepare(seq, link);
        let mut links: Vec<PreparedLink> = block_in_place(|| batch.links.into_iter().map(prepare).collect());
        self.check_prefixes(&mut links).await?;
        self.screen(&mut links).await?;

        if links.iter().any(PreparedLink::is_changed) {
            return self.store_changes(&seqs, links).await;
        }
        let outcome = self.outcome(seqs.len(), &links);
        let is_recorded = self.store.record_batch(self.job, &outcome).await?;
        Ok(is_recorded.then_some(FinishedBatch::without_lock(outcome)))
    }

    async fn charge(&self, links: usize, bytes: usize) -> Result<(), ServiceError> {
        let Some(rate) = self.limits.link_rate(self.caller) else { return Ok(()) };
        let (before, after) = (self.job.processed, self.job.processed + links as u64);
        let for_links = (after.div_ceil(LINKS_PER_CHARGE) - before.div_ceil(LINKS_PER_CHARGE)) as usize;
        // A charge above the rate could never be paid.
        let charge = (for_links + bytes / BYTES_PER_CHARGE).min(rate.get() as usize);
        self.limits.charge_links(self.caller, charge).await
    }

    fn prepare(&self, seq: i64, link: StoredLink) -> PreparedLink {
        let mut new_urls = Vec::new();
        let after = if self.job.plan.selection.matches(&link) {
            self.changed(&link, &mut new_urls).map(|after| Some(after).filter(|after| *after != link.content))
        } else {
            Ok(None)
        };
        PreparedLink { seq, link, after, new_urls }
    }

    fn changed(
        &self,
        link: &StoredLink,
        new_urls: &mut Vec<(&'static str, String)>,
    ) -> Result<LinkContent, ServiceError> {
        let validator = LinkValidator { snapshot: self.snapshot, schemes: self.schemes, caller: self.caller };
        let mut after = link.clone();
        match &self.job.plan.work {
            BulkWork::Edit(plan) => {
                let change = change_for(plan, &self.job.plan.selection, &link.content);
                let change = validator.check_edit(change, &link.content)?;
                *new_urls = change.destinations();
                validator.apply(change, &mut after.content)?;
                after.count_clicks_as_used(link.content.options.max_clicks.is_some());
                after.content.owner = plan.new_owner.unwrap_or(link.content.owner);
            }
            BulkWork::Delete => self.caller.delete(&mut after.content),
            BulkWork::Restore => {
                validator.restore(&mut after.content)?;
                new_urls.extend(after.content.destinations().map(|(field, url)| (field, url.into())));
            }
            BulkWork::Import { .. } => unreachable!("an import has rows, and no links"),
        }
        Ok(after.content)
    }

    fn editor(&self) -> Editor<'_> {
        let is_whole_handover = matches!(&self.job.plan.work, BulkWork::Edit(plan) if plan.is_whole_handover);
        Editor { is_whole_handover, ..Editor::new(self.snapshot, self.caller) }
    }

    async fn check_prefixes(&self, links: &mut [PreparedLink]) -> Result<(), ServiceError> {
        let changes =
            links.iter().filter_map(|PreparedLink { link, after, .. }| Some((link, after.as_ref().ok()?.as_ref()?)));
        let changes = Vec::from_iter(changes);
        let verdicts = self.editor().check_before_lock(self.store, &changes).await?;
        refuse_changed(links, verdicts);
        Ok(())
    }

    async fn screen(&self, links: &mut [PreparedLink]) -> Result<(), ServiceError> {
        let mut urls = Vec::new();
        for link in links.iter().filter(|link| link.is_changed()) {
            urls.push(Vec::from_iter(link.new_urls.iter().map(|(field, url)| (*field, url.as_str()))));
        }
        let verdicts = self.screener.screen(self.caller, &urls).await?;
        refuse_changed(links, verdicts);
        Ok(())
    }

    async fn store_changes(
        &self,
        seqs: &[i64],
        mut links: Vec<PreparedLink>,
    ) -> Result<Option<FinishedBatch>, ServiceError> {
        let ids = Vec::from_iter(links.iter().filter(|link| link.is_changed()).map(|prepared| prepared.link.id()));
        let mut transaction = self.store.begin_change().await?;
        let started = Instant::now();
        let current = transaction.links(&ids).await?;
        let mut current: HashMap<LinkId, LinkContent> =
            current.into_iter().map(|link| (link.id(), link.content)).collect();

        let (mut edits, mut processed) = (Vec::new(), seqs.len());
        for (place, PreparedLink { seq, link, after, .. }) in links.iter().enumerate() {
            let Ok(Some(after)) = after else { continue };
            // Visits add to the used clicks at any time, and storing a link never lowers them.
            let clicks_used = link.content.clicks_used;
            let before = current.remove(&link.id()).map(|before| LinkContent { clicks_used, ..before });
            let Some(before) = before.filter(|before| *before == link.content) else {
                processed = seqs.partition_point(|earlier| earlier < seq);
                links.truncate(place);
                break;
            };
            edits.push(Edit { before, link: StoredLink { content: after.clone(), ..link.clone() } });
        }

        refuse_changed(&mut links, self.editor().store(&mut transaction, &edits).await?);

        let outcome = self.outcome(processed, &links);
        if processed == 0 || !transaction.record_batch(self.job, &outcome).await? {
            transaction.roll_back().await?;
            return Ok(None);
        }
        let locked = started.elapsed();
        transaction.commit().await?;
        Ok(Some(FinishedBatch { outcome, locked, committing: started.elapsed() - locked }))
    }

    fn outcome(&self, processed: usize, links: &[PreparedLink]) -> BatchOutcome {
        let mut outcome = BatchOutcome { processed, ..BatchOutcome::default() };
        for PreparedLink { seq, link, after, .. } in links {
            match after {
                Ok(None) => {}
                Ok(Some(_)) => outcome.changed_seqs.push(*seq),
                Err(error) => outcome.refusals.push(BulkRefusal {
                    short_code: Some(link.code.to_string()),
                    domain: self.snapshot.host(link.domain).map(Into::into),
                    line: None,
                    detail: refusal_detail(without_alias_advice(&error.message)),
                }),
            }
        }
        outcome.changed = outcome.changed_seqs.len();
        outcome
    }
}

/// The check on prefixes speaks to someone who is choosing an alias.
fn without_alias_advice(message: &str) -> &str {
    message.trim_start_matches("custom_alias: ").trim_end_matches("; choose another")
}

/// `verdicts` has one for each link that is about to change.
fn refuse_changed(links: &mut [PreparedLink], verdicts: Vec<Result<(), ServiceError>>) {
    for (link, verdict) in links.iter_mut().filter(|link| link.is_changed()).zip(verdicts) {
        if let Err(error) = verdict {
            link.after = Err(error);
        }
    }
}
