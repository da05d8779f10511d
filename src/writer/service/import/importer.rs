//! Importing the lines of one request, in batches. Postgres stores one batch while the next is being validated.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::checks::{LineCheck, needs_checks};
use super::merge::{ValidatedLine, differs_only_in_total, merge_all, not_imported};
use super::own_links::{HISTORY_LEFT_OUT, OwnLinks};
use super::validate::{ImportBatch, LineValidator, hash_password};
use crate::link::{Code, PublicUrl, Schemes};
use crate::wire::api::{IMPORT_LINES_MAX, ImportLimits, ImportMode, ImportOutcome, Imported, Line};
use crate::writer::error::ServiceError;
use crate::writer::model::{Actor, CodeSpec, LinkContent, LinkDraft, StoredLink};
use crate::writer::service::abuse::Screener;
use crate::writer::service::auth::{Caller, RateLimits};
use crate::writer::service::domains::DomainService;
use crate::writer::service::links::{CreateBatch, GroupCommitter, HashPool};
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::store::Store;

/// A single create waits for the batch that holds the feed's lock, so batches shrink when Postgres is busy.
const BATCH_TIME_TARGET: Duration = Duration::from_millis(20);
const BATCH_LINES_MIN: usize = 200;
const BATCH_LINES_MAX: usize = 1000;
/// Lines without a code go through the group commit, where they share a transaction with single creates.
const LINES_WITHOUT_CODES_MAX: usize = 250;

/// How many lines the next batch should have, given that an `earlier` number of lines `took` this long.
fn batch_lines(earlier: usize, took: Duration) -> usize {
    ((earlier as f64 * BATCH_TIME_TARGET.div_duration_f64(took)) as usize).clamp(BATCH_LINES_MIN, BATCH_LINES_MAX)
}

fn split_lines(json_lines: &[u8]) -> Result<Vec<&[u8]>, ServiceError> {
    let lines = json_lines.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let lines: Vec<&[u8]> = lines.take(IMPORT_LINES_MAX + 1).collect();
    if lines.is_empty() {
        return Err(ServiceError::invalid("the body is empty; send a JSON object on each line"));
    }
    if lines.len() > IMPORT_LINES_MAX {
        return Err(ServiceError::invalid(format!(
            "a request takes at most {IMPORT_LINES_MAX} lines; `carom import` sends a file of any size"
        )));
    }
    Ok(lines)
}

/// Imports domains and links from JSON Lines.
pub struct Importer {
    pub store: Store,
    pub settings: Arc<SettingsCache>,
    pub schemes: Arc<Schemes>,
    pub domains: Arc<DomainService>,
    pub committer: Arc<GroupCommitter>,
    pub passwords: Arc<HashPool>,
    pub limits: Arc<RateLimits>,
    pub screener: Arc<Screener>,
    /// Names this installation in its exports.
    pub origin: String,
}

impl Importer {
    pub async fn limits_of(&self, caller: &Caller) -> Result<ImportLimits, ServiceError> {
        let snapshot = self.settings.refresh().await?;
        let rate = self.limits.link_rate(caller).map_or(usize::MAX, |rate| rate.get() as usize);
        Ok(ImportLimits {
            public_url: snapshot.public_url.to_string(),
            domains: self.domains.hosts_open_to(caller),
            lines_max: IMPORT_LINES_MAX.min(rate),
        })
    }

    /// Replaces the line's password, if it has one, with the hash that importing it would store.
    pub async fn hash_password(&self, caller: &Caller, line: &mut Line) -> Result<(), ServiceError> {
        hash_password(&self.passwords, &self.origin, caller, line).await
    }

    /// Sending the same lines again changes nothing, so a request that failed can be repeated.
    pub async fn import(
        self: &Arc<Self>,
        caller: &Caller,
        json_lines: &[u8],
        mode: ImportMode,
    ) -> Result<Vec<Imported>, ServiceError> {
        let lines = split_lines(json_lines)?;
        if !mode.dry_run {
            self.limits.charge_links(caller, lines.len()).await?;
        }
        self.import_lines(caller, &lines, mode).await
    }

    /// The caller must have been charged for the lines.
    pub async fn import_lines(
        self: &Arc<Self>,
        caller: &Caller,
        mut lines: &[&[u8]],
        mode: ImportMode,
    ) -> Result<Vec<Imported>, ServiceError> {
        let own_host = caller.own_host(&self.settings).await?;
        let snapshot = SettingsSnapshot::clone(&*self.settings.refresh().await?);
        let mut line_validator = LineValidator {
            store: &self.store,
            domains: &self.domains,
            schemes: &self.schemes,
            passwords: &self.passwords,
            passwords_hashed: 0,
            origin: &self.origin,
            caller,
            mode,
            snapshot,
            own_host,
            owners: HashMap::new(),
        };
        if !caller.is_admin() {
            caller.check_not_blocked(self.limits.maker_of(caller), &line_validator.snapshot)?;
            let batch = line_validator.validate(lines).await?;
            return self.store_own_links(caller, batch, &line_validator.snapshot, mode).await;
        }

        // A dry run stores nothing, so it uses one batch: otherwise later lines could not see earlier ones.
        let mut size = if mode.dry_run { lines.len() } else { BATCH_LINES_MIN };
        let (mut results, mut storing) =
            (Vec::new(), JoinSet::<Result<(Vec<Imported>, Duration), ServiceError>>::new());
        loop {
            let next = match lines.split_off(..size.min(lines.len())).filter(|lines| !lines.is_empty()) {
                Some(lines) => Some(line_validator.validate(lines).await?),
                None => None,
            };
            if let Some(stored) = storing.join_next().await {
                let (stored, took) = stored.expect("no task panics")?;
                size = batch_lines(stored.len(), took);
                results.extend(stored);
            }
            let Some(batch) = next else { return Ok(results) };
            // Codes that have all been free so far are likely to go on being so.
            let looks_new = !results.is_empty()
                && results
                    .iter()
                    .all(|result| matches!(result.outcome, ImportOutcome::Created | ImportOutcome::Refused));
            let (snapshot, request_host) = (line_validator.snapshot.clone(), caller.origin.request_host.clone());
            storing.spawn(self.clone().store_batch(caller.actor(), batch, snapshot, request_host, mode, looks_new));
        }
    }

    async fn store_own_links(
        &self,
        caller: &Caller,
        batch: ImportBatch,
        snapshot: &SettingsSnapshot,
        mode: ImportMode,
    ) -> Result<Vec<Imported>, ServiceError> {
        let ImportBatch { mut results, mut with_codes, mut without_codes, with_history } = batch;
        let Self { store, committer, screener, schemes, .. } = self;
        let own = OwnLinks { store, committer, screener, schemes, snapshot, caller, mode };
        own.check_without_codes(&mut without_codes, &mut results);
        own.screen(&mut with_codes, &mut results).await?;
        own.screen(&mut without_codes, &mut results).await?;

        own.import_with_codes(&with_codes, &mut results).await?;
        for lines in without_codes.chunks(LINES_WITHOUT_CODES_MAX) {
            self.import_without_codes(snapshot, CreateBatch::of(caller, Vec::new()), lines, mode, &mut results).await?;
        }
        if mode.dry_run {
            own.apply_quota(&mut results).await?;
        }

        for index in with_history {
            if results[index].outcome == ImportOutcome::Created {
                results[index].detail = Some(HISTORY_LEFT_OUT.into());
            }
        }
        Ok(results)
    }

    async fn store_batch(
        self: Arc<Self>,
        actor: Actor,
        batch: ImportBatch,
        snapshot: SettingsSnapshot,
        request_host: Option<PublicUrl>,
        mode: ImportMode,
        looks_new: bool,
    ) -> Result<(Vec<Imported>, Duration), ServiceError> {
        let (ImportBatch { mut results, with_codes, without_codes, .. }, started) = (batch, Instant::now());
        if !with_codes.is_empty() {
            let check =
                LineCheck { snapshot: &snapshot, request_host: request_host.as_ref(), overwrite: mode.overwrite };
            self.import_with_codes(actor, &check, &with_codes, mode, looks_new, &mut results).await?;
        }
        for lines in without_codes.chunks(LINES_WITHOUT_CODES_MAX) {
            self.import_without_codes(&snapshot, CreateBatch::default(), lines, mode, &mut results).await?;
        }
        Ok((results, started.elapsed()))
    }

    async fn import_with_codes(
        &self,
        actor: Actor,
        check: &LineCheck<'_>,
        lines: &[ValidatedLine],
        mode: ImportMode,
        looks_new: bool,
        results: &mut [Imported],
    ) -> Result<(), ServiceError> {
        if mode.dry_run {
            return self.preview_with_codes(check, lines, mode, results).await;
        }
        let links: Vec<&StoredLink> = lines.iter().map(|line| &line.link).collect();
        if looks_new && !needs_checks(lines) && self.store.add_links(&links).await? {
            return Ok(());
        }
        let mut transaction = self.store.begin_change().await?;
        let (lines, prefixes) = check.run(&mut transaction, lines, results).await?;
        let links: Vec<&StoredLink> = lines.iter().map(|line| &line.link).collect();
        let mut inserted = transaction.insert_links(&links).await?;
        // If two lines have the same code, the first was inserted.
        let conflicts: Vec<&ValidatedLine> = if inserted.len() == lines.len() {
            Vec::new()
        } else {
            lines.into_iter().filter(|line| !inserted.remove(&line.link.id())).collect()
        };
        if !conflicts.is_empty() {
            let mut existing =
                transaction.links(&conflicts.iter().map(|line| line.link.id()).collect::<Vec<_>>()).await?;
            if conflicts.iter().any(|line| line.link.content.options.max_clicks.is_some()) {
                transaction.count_clicks_of_unlimited(&mut existing).await?;
            }
            let before: HashMap<_, _> = existing.iter().map(|link| (link.id(), link.content.clone())).collect();
            let changed = merge_all(conflicts.into_iter(), existing, mode.overwrite, results);

            let (recounted, edited): (Vec<&StoredLink>, Vec<&StoredLink>) = changed.iter().partition(|link| {
                before.get(&link.id()).is_some_and(|before| differs_only_in_total(before, &link.content))
            });
            transaction.set_imported_clicks(&recounted).await?;
            transaction.update_links(actor, &edited).await?;
        }
        prefixes.finish(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// The dry run of `import_with_codes`. It reads the stored links a few at a time, as they may be large. Lines with
    /// the same code stay together and in order.
    async fn preview_with_codes(
        &self,
        check: &LineCheck<'_>,
        lines: &[ValidatedLine],
        mode: ImportMode,
        results: &mut [Imported],
    ) -> Result<(), ServiceError> {
        let mut sorted: Vec<&ValidatedLine> = Vec::new();
        for lines in lines.chunks(BATCH_LINES_MAX) {
            if needs_checks(lines) || mode.overwrite {
                let mut transaction = self.store.begin_change().await?;
                sorted.extend(check.run(&mut transaction, lines, results).await?.0);
                transaction.roll_back().await?;
            } else {
                sorted.extend(lines);
            }
        }
        sorted.sort_by_key(|line| (line.link.domain, &line.link.code));
        let by_link: Vec<&[&ValidatedLine]> =
            sorted.chunk_by(|a, b| (a.link.domain, &a.link.code) == (b.link.domain, &b.link.code)).collect();

        for batch in by_link.chunks(BATCH_LINES_MAX) {
            let ids: Vec<_> = batch.iter().map(|lines| lines[0].link.id()).collect();
            let existing = self.store.links(&ids).await?;
            merge_all(batch.iter().copied().flatten().copied(), existing, mode.overwrite, results);
        }
        Ok(())
    }

    /// `empty_batch` has the quota and the host that apply to the new links.
    async fn import_without_codes(
        &self,
        snapshot: &SettingsSnapshot,
        empty_batch: CreateBatch,
        lines: &[ValidatedLine],
        mode: ImportMode,
        results: &mut [Imported],
    ) -> Result<(), ServiceError> {
        let draft = |line: &ValidatedLine| LinkDraft {
            domain: line.link.domain,
            code: CodeSpec::Generated { len: Code::GENERATED_LEN },
            content: line.link.content.clone(),
            reuse: true,
        };
        let drafts: Vec<LinkDraft> = lines.iter().map(draft).collect();
        let mut destinations = HashSet::new();
        for (line, existing) in lines.iter().zip(self.store.reusable(&drafts.iter().collect::<Vec<_>>()).await?) {
            let LinkContent { long_url, options, .. } = &line.link.content;
            if !destinations.insert((line.link.domain, long_url, options)) || existing.is_some() {
                results[line.index] = Imported {
                    short_url: existing.map(|link| snapshot.short_url(link.domain, &link.code)),
                    ..ImportOutcome::Unchanged.into()
                };
            }
        }
        if mode.dry_run {
            return Ok(());
        }
        snapshot.check_not_paused()?;
        let made =
            self.committer.create(CreateBatch { items: drafts.into_iter().map(Ok).collect(), ..empty_batch }).await?;
        for (line, result) in lines.iter().zip(made) {
            match result {
                Ok(link) => results[line.index].short_url = Some(link.short_url),
                Err(error) => results[line.index] = not_imported(ImportOutcome::Refused, error.message),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batch_size_follows_the_last_duration_within_its_bounds() {
        assert_eq!([0, 5, 40, 3000].map(|ms| batch_lines(800, Duration::from_millis(ms))), [1000, 1000, 400, 200]);
    }
}
