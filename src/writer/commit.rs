//! Group commit: the creates that arrive during one transaction share the next.

use std::collections::HashSet;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::codes::Codes;
use super::store::{Draft, Store, StoreError, StoredLink};
use crate::link::Code;
use crate::link::time::Time;
use crate::protocol::Problem;

/// A transaction takes no more calls once it has this many links, which keeps the feed's lock short.
const GROUP_LINKS_TARGET: usize = 256;
const QUEUED_LINKS_MAX: usize = 16_384;
const CALL_DEADLINE: Duration = Duration::from_secs(5);

type Outcomes = Vec<Result<StoredLink, Problem>>;

struct Call {
    drafts: Vec<Draft>,
    done: oneshot::Sender<Result<Outcomes, Problem>>,
}

pub struct Committer {
    queue: mpsc::Sender<Call>,
    room: Semaphore,
}

impl Committer {
    pub async fn start(store: Store) -> Result<Self, StoreError> {
        let (queue, calls) = mpsc::channel(QUEUED_LINKS_MAX);
        tokio::spawn(run(calls, Codes::new(store.clone()).await?, store));
        Ok(Self { queue, room: Semaphore::new(QUEUED_LINKS_MAX) })
    }

    /// Stores links, and returns once they are durable: an outcome for each, in order.
    pub async fn create(&self, drafts: Vec<Draft>) -> Result<Outcomes, Problem> {
        let busy = || Problem::new(503, "too many links are waiting to be stored; try again shortly");
        let _room = self.room.try_acquire_many(drafts.len() as u32).map_err(|_| busy())?;
        let (done, outcomes) = oneshot::channel();
        self.queue.try_send(Call { drafts, done }).map_err(|_| busy())?;
        match tokio::time::timeout(CALL_DEADLINE, outcomes).await {
            Ok(outcomes) => outcomes.expect("every call is answered"),
            Err(_) => Err(StoreError::TimedOut.into()),
        }
    }
}

async fn run(mut calls: mpsc::Receiver<Call>, mut codes: Codes, store: Store) {
    while let Some(first) = calls.recv().await {
        let (mut group, mut links) = (Vec::new(), 0);
        // A caller that has given up must not have its link appear later.
        for call in std::iter::once(first)
            .chain(std::iter::from_fn(|| calls.try_recv().ok()))
            .filter(|call| !call.done.is_closed())
        {
            links += call.drafts.len();
            group.push(call);
            if links >= GROUP_LINKS_TARGET {
                break;
            }
        }
        let drafts: Vec<&Draft> = group.iter().flat_map(|call| &call.drafts).collect();
        let mut outcomes = match store_group(&drafts, &mut codes, &store).await {
            Err(error) if error.is_about_data() => Ok(store_singly(&drafts, &mut codes, &store).await),
            outcomes => outcomes.map_err(Problem::from),
        }
        .map(Vec::into_iter);
        for call in group {
            let own = outcomes.as_mut().map(|rest| rest.take(call.drafts.len()).collect());
            let _ = call.done.send(own.map_err(|problem| problem.clone()));
        }
    }
}

/// Postgres has refused a value that the rules let through. Only its own link may fail.
async fn store_singly(drafts: &[&Draft], codes: &mut Codes, store: &Store) -> Outcomes {
    let mut outcomes = Vec::new();
    for draft in drafts {
        match store_group(&[draft], codes, store).await {
            Ok(one) => outcomes.extend(one),
            Err(error) => outcomes.push(Err(error.into())),
        }
    }
    outcomes
}

async fn store_group(drafts: &[&Draft], codes: &mut Codes, store: &Store) -> Result<Outcomes, StoreError> {
    let mut outcomes: Vec<Option<Result<StoredLink, Problem>>> = drafts.iter().map(|_| None).collect();
    let (created_at, mut change) = (Time::now(), None);
    // Aliases share the namespace, so the primary key has the last word, and a clash takes the next code.
    while outcomes.iter().any(Option::is_none) {
        let mut rows: Vec<(usize, Code)> = Vec::new();
        for (place, draft) in drafts.iter().enumerate().filter(|(place, _)| outcomes[*place].is_none()) {
            rows.push((place, if let Some(alias) = &draft.alias { alias.clone() } else { codes.next().await? }));
        }
        // A code that is twice in the group is tried once now, and clashes in the next round.
        let mut seen = HashSet::new();
        rows.retain(|(place, code)| seen.insert((drafts[*place].domain, code.clone())));
        let change = match &mut change {
            Some(change) => change,
            none => none.insert(store.begin_change().await?),
        };
        let stored = change.insert_links(rows.iter().map(|(place, code)| (code, drafts[*place])), created_at).await?;
        for (place, code) in rows {
            let draft = drafts[place];
            if stored.contains(&(draft.domain, code.to_string())) {
                outcomes[place] = Some(Ok(StoredLink::new(code, draft, created_at)));
            } else if draft.alias.is_some() {
                outcomes[place] = Some(Err(Problem::new(
                    409,
                    format!("custom_alias: {:?} is already taken; choose another", code.as_str()),
                )));
            }
        }
    }
    if let Some(change) = change {
        change.commit().await?;
    }
    Ok(outcomes.into_iter().flatten().collect())
}
