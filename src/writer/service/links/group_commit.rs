//! Group commit: the creates that arrive during one transaction share the next.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::Histogram;
use rand::distr::{Alphanumeric, SampleString};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::codes::CodeGenerator;
use super::erased_codes::{allow_replacing, replacement_warning};
use super::idempotency::{CreateResult, IdempotencyKey, encode_results};
use super::insert::{self, Candidate};
use super::loops::{HOPS_MAX, RedirectChain};
use super::prefixes::check_drafts_before_lock;
use crate::link::{Code, PublicUrl};
use crate::wire::api::Link;
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{KeyId, LinkDraft, StoredLink};
use crate::writer::service::auth::Caller;
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::store::{IdempotencyRecord, Store, StoreError};

/// A link's weight estimates the work of storing it: 1, plus 1 for each this many bytes of its text.
const BYTES_PER_WEIGHT: usize = 4096;
/// The most weight in one transaction: 256 links or about 1 MiB. This keeps the feed's lock short. A request is never
/// split, so a heavier one gets a transaction to itself.
const GROUP_WEIGHT_MAX: usize = 256;
/// The most weight that may wait in the queue: 16,384 links or about 64 MiB. Single creates and bulk requests each have
/// this much.
const QUEUED_WEIGHT_MAX: usize = 16_384;
/// How many links are tried together when looking for one that Postgres refuses.
const TRIAL_LINKS_MAX: usize = 32;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The new links of one request.
#[derive(Clone, Default)]
pub struct CreateBatch {
    /// Links that failed validation are here too, because their errors are part of the response that is stored for a
    /// retry.
    pub items: Vec<Result<LinkDraft, ServiceError>>,
    /// The caller's key, if it has a quota.
    pub quota_key: Option<KeyId>,
    /// The host that the request was sent to. The loop check treats it as one of ours.
    pub request_host: Option<PublicUrl>,
    pub idempotency: Option<IdempotencyKey>,
}

impl CreateBatch {
    /// A batch with no idempotency key.
    pub fn of(caller: &Caller, items: Vec<Result<LinkDraft, ServiceError>>) -> Self {
        let quota_key = caller.key().filter(|key| key.grant.quota.is_some()).map(|key| key.id);
        Self { items, quota_key, request_host: caller.origin.request_host.clone(), idempotency: None }
    }
}

/// A batch in the queue.
struct QueuedBatch {
    batch: Arc<CreateBatch>,
    /// For each item, the start of its redirect chain, if its destination is on one of our hosts.
    chains: Vec<Option<RedirectChain>>,
    weight: usize,
}

impl QueuedBatch {
    fn new(batch: Arc<CreateBatch>, snapshot: &SettingsSnapshot) -> Self {
        let (mut chains, mut weight) = (Vec::new(), 0);
        for item in &batch.items {
            let chain = item
                .as_ref()
                .ok()
                .and_then(|draft| RedirectChain::of(&draft.content, snapshot, batch.request_host.as_ref()));
            let bytes = match item {
                Ok(LinkDraft { content, .. }) => {
                    let texts = content.long_url.iter().chain(&content.title).chain(&content.tags);
                    texts.map(String::len).sum::<usize>() + content.options.routing_json().map_or(0, |json| json.len())
                }
                Err(error) => error.message.len(),
            };
            weight += 1 + bytes / BYTES_PER_WEIGHT + chain.as_ref().map_or(0, |chain| chain.branches() * HOPS_MAX);
            chains.push(chain);
        }
        Self { batch, chains, weight }
    }

    /// Whether the batch can be stored without reading anything first.
    fn is_simple(&self) -> bool {
        let is_simple = |draft: &LinkDraft| !draft.reuse && draft.alias().is_none();
        self.batch.quota_key.is_none()
            && self.batch.idempotency.is_none()
            && self.batch.items.iter().all(|item| item.as_ref().is_ok_and(is_simple))
            && self.chains.iter().all(Option::is_none)
    }

    fn idempotency_id(&self) -> Option<&[u8]> {
        self.batch.idempotency.as_ref().map(|key| &key.id[..])
    }
}

#[derive(Clone)]
enum Outcome {
    Committed(Vec<CreateResult>),
    /// A response is already stored under the batch's idempotency key, so nothing was created.
    AlreadyStored,
    /// Postgres refused a value somewhere in the transaction, so nothing was stored.
    ValueRefused(ServiceError),
    Failed(ServiceError),
}

type QueueEntry = (QueuedBatch, oneshot::Sender<Outcome>);

pub struct GroupCommitter {
    queue: mpsc::Sender<QueueEntry>,
    /// Single creates have their own capacity, so that bulk requests cannot fill the queue for them.
    single_capacity: Semaphore,
    bulk_capacity: Semaphore,
    /// Lets only one transaction's worth of bulk links into the queue, so a single create never waits behind more than
    /// that.
    bulk_slots: Semaphore,
    store: Store,
    settings: Arc<SettingsCache>,
}

struct Worker {
    store: Store,
    settings: Arc<SettingsCache>,
    codes: CodeGenerator,
    duration: Histogram,
}

impl GroupCommitter {
    pub fn start(store: Store, settings: Arc<SettingsCache>, codes: CodeGenerator, duration: Histogram) -> Self {
        let (queue, receiver) = mpsc::channel(QUEUED_WEIGHT_MAX);
        tokio::spawn(Worker { store: store.clone(), settings: settings.clone(), codes, duration }.run(receiver));
        Self {
            queue,
            single_capacity: Semaphore::new(QUEUED_WEIGHT_MAX),
            bulk_capacity: Semaphore::new(QUEUED_WEIGHT_MAX),
            bulk_slots: Semaphore::new(GROUP_WEIGHT_MAX),
            store,
            settings,
        }
    }

    /// Stores links that have no idempotency key, and returns once they are durable: a result for each, in order.
    pub async fn create(&self, batch: CreateBatch) -> Result<Vec<CreateResult>, ServiceError> {
        Ok(self
            .create_unless_stored(batch)
            .await?
            .expect("only a request with an idempotency key has a stored response"))
    }

    /// Like `create_unless_stored`, for an admin: an alias that is an erased link's code replaces that link.
    pub async fn create_replacing_erased(
        &self,
        mut batch: CreateBatch,
    ) -> Result<Option<Vec<CreateResult>>, ServiceError> {
        // A single alias is tried first, so that only a taken one costs the read. A refusal stores no response.
        if matches!(&batch.items[..], [Ok(draft)] if draft.alias().is_some()) {
            let results = self.create_unless_stored(batch.clone()).await?;
            let is_taken = matches!(results.as_deref(), Some([Err(error)]) if error.kind == ErrorKind::Conflict);
            if !is_taken || !allow_replacing(&self.store, &mut batch.items).await? {
                return Ok(results);
            }
        } else {
            allow_replacing(&self.store, &mut batch.items).await?;
        }
        self.create_unless_stored(batch).await
    }

    /// Like `create`, but returns `None` if a response turns out to be stored under the batch's idempotency key.
    pub async fn create_unless_stored(
        &self,
        mut batch: CreateBatch,
    ) -> Result<Option<Vec<CreateResult>>, ServiceError> {
        check_drafts_before_lock(&self.store, &mut batch.items).await?;
        if batch.items.iter().all(Result::is_err) {
            return Ok(Some(batch.items.into_iter().filter_map(Result::err).map(Err).collect()));
        }

        let mut batch = Arc::new(batch);
        let mut outcome = self.submit(QueuedBatch::new(batch.clone(), &self.settings.get())).await?;
        if let Outcome::ValueRefused(_) = outcome {
            self.mark_refused_links(Arc::make_mut(&mut batch)).await?;
            // Retry with a weight that fills a transaction, so that no other caller's link can make it fail again.
            let queued = QueuedBatch::new(batch, &self.settings.get());
            outcome = self.submit(QueuedBatch { weight: queued.weight.max(GROUP_WEIGHT_MAX), ..queued }).await?;
        }
        match outcome {
            Outcome::Committed(results) => Ok(Some(results)),
            Outcome::AlreadyStored => Ok(None),
            Outcome::ValueRefused(error) | Outcome::Failed(error) => Err(error),
        }
    }

    async fn submit(&self, queued: QueuedBatch) -> Result<Outcome, ServiceError> {
        let busy = || ServiceError::unavailable("too many links are waiting to be stored; try again shortly");
        let is_bulk = queued.batch.items.len() > 1;
        let capacity = if is_bulk { &self.bulk_capacity } else { &self.single_capacity };
        let _capacity = capacity.try_acquire_many(queued.weight.min(QUEUED_WEIGHT_MAX) as u32).map_err(|_| busy())?;

        let stored = async {
            let slots = queued.weight.min(GROUP_WEIGHT_MAX) as u32;
            let _slots = if is_bulk { Some(self.bulk_slots.acquire_many(slots).await) } else { None };
            let (done, outcome) = oneshot::channel();
            self.queue.try_send((queued, done)).map_err(|_| busy())?;
            Ok(outcome.await.expect("every batch gets an outcome"))
        };
        tokio::time::timeout(COMMIT_TIMEOUT, stored).await.unwrap_or_else(|_| Err(StoreError::TimedOut.into()))
    }

    /// Finds the links that passed validation but have a value that Postgres refuses, and replaces them with errors, so
    /// that the rest can be stored. The trials are short transactions, and other callers' links are stored between
    /// them.
    async fn mark_refused_links(&self, batch: &mut CreateBatch) -> Result<(), StoreError> {
        let trial_link = |draft: &LinkDraft| {
            let random = Alphanumeric.sample_string(&mut rand::rng(), Code::GENERATED_LEN);
            let code = draft.alias().cloned().unwrap_or(Code::parse(&random).expect("letters and digits make a code"));
            StoredLink::new(draft.domain, code, draft.content.clone())
        };
        for items in batch.items.chunks_mut(TRIAL_LINKS_MAX) {
            let links: Vec<StoredLink> = items.iter().flatten().map(trial_link).collect();
            if self.store.try_insert_links(&Vec::from_iter(&links)).await?.is_none() {
                continue;
            }
            for (item, link) in items.iter_mut().filter(|item| item.is_ok()).zip(&links) {
                if let Some(refusal) = self.store.try_insert_links(&[link]).await? {
                    *item = Err(refusal.into());
                }
            }
        }
        Ok(())
    }
}

impl Worker {
    async fn run(mut self, mut queue: mpsc::Receiver<QueueEntry>) {
        let mut deferred = None;
        loop {
            let first = if deferred.is_some() { deferred.take() } else { queue.recv().await };
            let Some(first) = first else { return };

            let (mut group, mut callers, mut weight, mut ids) = (Vec::new(), Vec::new(), 0, HashSet::new());
            let waiting = std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()));
            for (queued, done) in waiting {
                // A caller that has given up must not have its link appear later.
                if done.is_closed() {
                    continue;
                }

                let is_full = !group.is_empty() && weight + queued.weight > GROUP_WEIGHT_MAX;
                // A retry waits for the next transaction, where it finds the stored response of the first attempt.
                if is_full || queued.batch.idempotency.as_ref().is_some_and(|key| !ids.insert(key.id)) {
                    deferred = Some((queued, done));
                    break;
                }
                weight += queued.weight;
                group.push(queued);
                callers.push(done);
            }

            let outcomes = match self.commit(&group).await {
                Ok(outcomes) => outcomes,
                Err(error) if error.is_data_error() => vec![Outcome::ValueRefused(error.into()); group.len()],
                Err(error) => vec![Outcome::Failed(error.into()); group.len()],
            };
            for (caller, outcome) in callers.into_iter().zip(outcomes) {
                // The caller may have timed out meanwhile.
                let _ = caller.send(outcome);
            }
        }
    }

    async fn commit(&mut self, group: &[QueuedBatch]) -> Result<Vec<Outcome>, StoreError> {
        if group.is_empty() {
            return Ok(Vec::new());
        }
        let started = Instant::now();
        let outcomes = match self.commit_simple(group).await? {
            Some(outcomes) => outcomes,
            None => self.commit_in_steps(group).await?,
        };
        self.duration.observe(started.elapsed().as_secs_f64());
        Ok(outcomes)
    }

    /// The fast path, which takes one round trip instead of three. Most groups need nothing read first, and their
    /// generated codes are almost always free. Returns `None`, having stored nothing, if the group needs the slow path.
    async fn commit_simple(&mut self, group: &[QueuedBatch]) -> Result<Option<Vec<Outcome>>, StoreError> {
        if !group.iter().all(QueuedBatch::is_simple) || self.store.wanted_link_events() {
            return Ok(None);
        }
        let mut links = Vec::new();
        for draft in group.iter().flat_map(|queued| queued.batch.items.iter().flatten()) {
            links.push(StoredLink::new(draft.domain, self.codes.code_for(&draft.code).await?, draft.content.clone()));
        }
        if !self.store.add_links(&links.iter().collect::<Vec<_>>()).await? {
            return Ok(None);
        }
        let snapshot = self.settings.get();
        let mut results = links.into_iter().map(|link| Ok(snapshot.to_api_link(link)));
        let outcome =
            |queued: &QueuedBatch| Outcome::Committed(results.by_ref().take(queued.batch.items.len()).collect());
        Ok(Some(group.iter().map(outcome).collect()))
    }

    async fn commit_in_steps(&mut self, group: &[QueuedBatch]) -> Result<Vec<Outcome>, StoreError> {
        // Generating a code can take a round trip, so it is done before the lock is taken.
        let mut candidates_by_batch = Vec::new();
        for QueuedBatch { batch, chains, .. } in group {
            let mut candidates = Vec::new();
            for (item, chain) in batch.items.iter().zip(chains) {
                if let Ok(draft) = item {
                    let code = self.codes.code_for(&draft.code).await?;
                    candidates.push(Candidate { draft, code, quota_key: batch.quota_key, chain: chain.as_ref() });
                }
            }
            candidates_by_batch.push(candidates);
        }

        let mut transaction = self.store.begin_change().await?;
        let used_ids =
            transaction.used_idempotency_ids(group.iter().filter_map(QueuedBatch::idempotency_id).collect()).await?;
        let is_already_stored = |queued: &QueuedBatch| queued.idempotency_id().is_some_and(|id| used_ids.contains(id));
        let mut candidates = Vec::new();
        for (queued, of_batch) in group.iter().zip(candidates_by_batch) {
            if !is_already_stored(queued) {
                candidates.extend(of_batch);
            }
        }
        let snapshot = self.settings.get();
        let mut stored =
            insert::insert_candidates(&mut transaction, &snapshot, &mut self.codes, &candidates).await?.into_iter();

        let (mut outcomes, mut records) = (Vec::new(), Vec::new());
        for queued in group {
            if is_already_stored(queued) {
                outcomes.push(Outcome::AlreadyStored);
                continue;
            }
            let mut results = Vec::new();
            for item in &queued.batch.items {
                let result = match item {
                    Ok(_) => stored.next().expect("each draft has a result"),
                    Err(error) => Err(error.clone()),
                };
                let warning = item.as_ref().ok().and_then(replacement_warning);
                results.push(result.map(|link| Link { warning, ..snapshot.to_api_link(link) }));
            }
            // The response is not stored if no link was created, so that the caller can correct the request and send it
            // again under the same key.
            if let Some(IdempotencyKey { id, request_sha256 }) = &queued.batch.idempotency
                && results.iter().any(Result::is_ok)
            {
                records.push(IdempotencyRecord { id, request_sha256, results: encode_results(&results) });
            }
            outcomes.push(Outcome::Committed(results));
        }
        transaction.save_idempotency_records(&records).await?;
        transaction.commit().await.map(|()| outcomes)
    }
}
