//! Group commit: the creates that arrive during one transaction share the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::codes::Codes;
use super::site::SiteCache;
use super::store::{Answer, Change, CodeWish, Draft, KeyId, Store, StoreError, StoredLink};
use crate::link::Code;
use crate::protocol::Problem;
use crate::protocol::api::BulkResult;

/// A transaction takes no more orders once it has this many links, which keeps the feed's lock short.
const GROUP_LINKS_TARGET: usize = 256;
const QUEUED_LINKS_MAX: usize = 16_384;
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Idempotency {
    /// A hash of the caller and their key.
    pub id: [u8; 32],
    pub request_sha256: [u8; 32],
}

/// The links of one call.
#[derive(Clone)]
pub struct Order {
    /// Those that the rules refused are here too, because they are part of the answer that is kept.
    pub items: Vec<Result<Draft, Problem>>,
    /// The key that makes them, if it has a quota.
    pub quota_key: Option<KeyId>,
    pub idempotency: Option<Idempotency>,
}

impl Order {
    fn is_plain(&self) -> bool {
        let is_plain = |draft: &Draft| !draft.reuse && matches!(draft.code, CodeWish::Generated { .. });
        self.quota_key.is_none()
            && self.idempotency.is_none()
            && self.items.iter().all(|item| item.as_ref().is_ok_and(is_plain))
    }
}

type Outcome = Result<Vec<BulkResult>, Problem>;
type Waiting = (Order, oneshot::Sender<Outcome>);

pub struct Committer {
    queue: mpsc::Sender<Waiting>,
    room: Semaphore,
}

struct Worker {
    store: Store,
    site: Arc<SiteCache>,
    codes: Codes,
    duration: Histogram,
}

impl Committer {
    pub fn start(store: Store, site: Arc<SiteCache>, codes: Codes, duration: Histogram) -> Self {
        let (queue, orders) = mpsc::channel(QUEUED_LINKS_MAX);
        tokio::spawn(Worker { store, site, codes, duration }.run(orders));
        Self { queue, room: Semaphore::new(QUEUED_LINKS_MAX) }
    }

    /// Stores links, and returns once they are durable: a result for each, in order.
    pub async fn create(&self, order: Order) -> Outcome {
        let busy = || Problem::new(503, "too many links are waiting to be stored; try again shortly");
        let _room = self.room.try_acquire_many(order.items.len() as u32).map_err(|_| busy())?;
        let (done, outcome) = oneshot::channel();
        self.queue.try_send((order, done)).map_err(|_| busy())?;
        match tokio::time::timeout(DEADLINE, outcome).await {
            Ok(outcome) => outcome.expect("every order is answered"),
            Err(_) => Err(StoreError::TimedOut.into()),
        }
    }
}

/// One link on its way through a transaction.
struct Item<'a> {
    order: usize,
    draft: Option<&'a Draft>,
    /// The code to try next.
    code: Option<Code>,
    result: Option<Result<StoredLink, Problem>>,
}

impl Worker {
    async fn run(mut self, mut queue: mpsc::Receiver<Waiting>) {
        let mut held_over = None;
        while let Some(first) = match held_over.take() {
            None => queue.recv().await,
            some => some,
        } {
            let (mut group, mut links, mut ids): (Vec<Waiting>, _, _) = (Vec::new(), 0, HashSet::new());
            // A caller that has given up must not have its link appear later.
            for (order, done) in std::iter::once(first)
                .chain(std::iter::from_fn(|| queue.try_recv().ok()))
                .filter(|(_, done)| !done.is_closed())
            {
                // A retry waits for the next transaction, where it finds the first try's answer.
                if links >= GROUP_LINKS_TARGET || order.idempotency.as_ref().is_some_and(|key| !ids.insert(key.id)) {
                    held_over = Some((order, done));
                    break;
                }
                links += order.items.len();
                group.push((order, done));
            }
            let (orders, callers): (Vec<Order>, Vec<_>) = group.into_iter().unzip();
            let outcomes = match self.commit(&orders).await {
                Ok(outcomes) => outcomes,
                Err(error) if error.is_about_data() => self.commit_apart(orders).await,
                Err(error) => vec![Err(error.into()); orders.len()],
            };
            callers.into_iter().zip(outcomes).for_each(|(caller, outcome)| drop(caller.send(outcome)));
        }
    }

    /// Postgres has refused a value that the rules let through. Only its own link may fail, so each is tried in a
    /// transaction that is rolled back.
    async fn commit_apart(&mut self, orders: Vec<Order>) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for mut order in orders {
            for item in &mut order.items {
                let alone = Order { items: vec![item.clone()], quota_key: None, idempotency: None };
                if let Err(error) = self.stage(&[alone]).await
                    && error.is_about_data()
                {
                    *item = Err(error.into());
                }
            }
            outcomes.push(self.commit(&[order]).await.map_or_else(|error| Err(error.into()), |mut one| one.remove(0)));
        }
        outcomes
    }

    async fn commit(&mut self, orders: &[Order]) -> Result<Vec<Outcome>, StoreError> {
        if orders.is_empty() {
            return Ok(Vec::new());
        }
        let started = Instant::now();
        let outcomes = match self.commit_plain(orders).await? {
            Some(outcomes) => outcomes,
            None => {
                let (change, outcomes) = self.stage(orders).await?;
                change.commit().await.map(|()| outcomes)?
            }
        };
        self.duration.observe(started.elapsed().as_secs_f64());
        Ok(outcomes)
    }

    /// The usual group needs nothing read first, and its codes are all but sure to be free, so it takes one round trip
    /// and not three. `None` if it is not such a group after all; then nothing has been stored.
    async fn commit_plain(&mut self, orders: &[Order]) -> Result<Option<Vec<Outcome>>, StoreError> {
        if !orders.iter().all(Order::is_plain) {
            return Ok(None);
        }
        let mut links = Vec::new();
        for draft in orders.iter().flat_map(|order| order.items.iter().flatten()) {
            links.push(StoredLink::new(draft.domain, self.codes.grant(&draft.code).await?, draft.content.clone()));
        }
        if !self.store.add_links(&links.iter().collect::<Vec<_>>()).await? {
            return Ok(None);
        }
        let site = self.site.get();
        let mut results = links.into_iter().map(|link| BulkResult::Link(site.show(link).into()));
        Ok(Some(orders.iter().map(|order| Ok(results.by_ref().take(order.items.len()).collect())).collect()))
    }

    async fn stage(&mut self, orders: &[Order]) -> Result<(Change, Vec<Outcome>), StoreError> {
        let mut items = Vec::new();
        for (order, Order { items: given, .. }) in orders.iter().enumerate() {
            for item in given {
                let code = if let Ok(draft) = item { Some(self.codes.grant(&draft.code).await?) } else { None };
                items.push(Item {
                    order,
                    draft: item.as_ref().ok(),
                    code,
                    result: item.as_ref().err().cloned().map(Err),
                });
            }
        }
        let mut change = self.store.begin_change().await?;
        let answers = change
            .answers(orders.iter().filter_map(|order| Some(&order.idempotency.as_ref()?.id[..])).collect())
            .await?;
        let earlier = |order: &Order| {
            order.idempotency.as_ref().and_then(|key| answers.get(&key.id[..]).map(|answer| replay(key, answer)))
        };
        let mut outcomes: Vec<Outcome> = orders.iter().map(|order| earlier(order).unwrap_or(Ok(Vec::new()))).collect();
        let is_replay: Vec<bool> = orders
            .iter()
            .map(|order| order.idempotency.as_ref().is_some_and(|key| answers.contains_key(&key.id[..])))
            .collect();
        items.retain(|item| !is_replay[item.order]);

        let mut quotas =
            change.quotas_left(&orders.iter().filter_map(|order| order.quota_key).collect::<Vec<_>>()).await?;
        while items.iter().any(|item| item.result.is_none()) {
            self.try_once(&mut change, orders, &mut items, &mut quotas).await?;
        }
        change.set_quotas_left(quotas).await?;

        let site = self.site.get();
        for Item { order, result, .. } in items {
            let result = result
                .expect("each has been settled")
                .map_or_else(BulkResult::Problem, |link| BulkResult::Link(site.show(link).into()));
            outcomes[order].as_mut().expect("it is not a replay").push(result);
        }
        // A call that made nothing is not kept, so that it can be put right and sent again under the same key.
        let to_keep = orders.iter().zip(&outcomes).zip(is_replay).filter_map(|((order, outcome), is_replay)| {
            let (key, results) = (order.idempotency.as_ref().filter(|_| !is_replay)?, outcome.as_ref().ok()?);
            let answer = || Answer {
                request_sha256: key.request_sha256.into(),
                results: serde_json::to_string(results).expect("results are plain data"),
            };
            results.iter().any(|result| matches!(result, BulkResult::Link(_))).then(|| (&key.id[..], answer()))
        });
        change.save_answers(&to_keep.collect::<Vec<_>>()).await?;
        Ok((change, outcomes))
    }

    /// Settles what it can. An item whose fate hangs on an earlier one in the group is left for the next round.
    async fn try_once(
        &mut self,
        change: &mut Change,
        orders: &[Order],
        items: &mut [Item<'_>],
        quotas: &mut HashMap<KeyId, i64>,
    ) -> Result<(), StoreError> {
        let mut open: Vec<(&Draft, &mut Item)> = items
            .iter_mut()
            .filter(|item| item.result.is_none())
            .filter_map(|item| Some((item.draft?, item)))
            .collect();
        let wishes: Vec<&Draft> = open.iter().map(|(draft, _)| *draft).filter(|draft| draft.reuse).collect();
        for ((_, item), found) in open.iter_mut().filter(|(draft, _)| draft.reuse).zip(change.reusable(&wishes).await?)
        {
            item.result = found.map(Ok);
        }
        let (mut links, mut tried, mut ids, mut spent) =
            (Vec::<StoredLink>::new(), Vec::new(), HashSet::new(), HashMap::new());
        for (draft, item) in open.into_iter().filter(|(_, item)| item.result.is_none()) {
            let code = item.code.clone().expect("a draft has a code");
            let key = orders[item.order].quota_key;
            if key.is_some_and(|key| quotas[&key] <= 0) {
                item.result = Some(Err(Problem::new(
                    403,
                    "the key has made all the links that its quota allows; ask an admin for another",
                )));
                continue;
            }
            let hangs = key.is_some_and(|key| spent.get(&key) >= Some(&quotas[&key]))
                || draft.reuse && links.iter().any(|link| draft.is_met_by(link));
            if !hangs && ids.insert((draft.domain, code.clone())) {
                key.into_iter().for_each(|key| *spent.entry(key).or_default() += 1);
                links.push(StoredLink::new(draft.domain, code, draft.content.clone()));
                tried.push((draft, item, key));
            }
        }
        let inserted = change.insert_links(&links.iter().collect::<Vec<_>>()).await?;
        for (link, (draft, item, key)) in links.into_iter().zip(tried) {
            match &draft.code {
                _ if inserted.contains(&link.id()) => {
                    key.into_iter().for_each(|key| *quotas.entry(key).or_default() -= 1);
                    item.result = Some(Ok(link));
                }
                CodeWish::Alias(alias) => {
                    item.result = Some(Err(Problem::new(
                        409,
                        format!("custom_alias: {:?} is already taken; choose another", alias.as_str()),
                    )))
                }
                // Aliases share the namespace, so the primary key has the last word, and a clash takes the next code.
                wish => item.code = Some(self.codes.grant(wish).await?),
            }
        }
        Ok(())
    }
}

fn replay(key: &Idempotency, answer: &Answer) -> Outcome {
    if answer.request_sha256 != key.request_sha256 {
        return Err(Problem::new(
            422,
            "Idempotency-Key: it was used in the last 24 hours for a different request; use a new key for each",
        ));
    }
    Ok(serde_json::from_str(&answer.results).expect("a kept answer is what we wrote"))
}
