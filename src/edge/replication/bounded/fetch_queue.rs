//! The order in which requests are fetched, which bounds what a scan of random codes costs the database.
//!
//! Only a lookup tells a real code from a made-up one. So a visitor is served at once until one of their codes turns
//! out not to exist. For a while after that they take turns with the others who have missed, and all of those share one
//! rate of misses. Links that exist never count against that rate. Nothing here reads a clock.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::admission::CallerId;

/// In lookups, for all visitors who have missed lately.
const MISSES_PER_SECOND: f64 = 2000.0;
const MISSES_BURST: f64 = 500.0;
/// Anyone can make up paths below a prefix too. But most are real visits, so each costs only this part of a miss.
const BELOW_PREFIX_WEIGHT: f64 = 0.1;
/// Visitors are grouped by hash, so memory is fixed however many addresses a scan has.
const GROUPS: usize = 4096;
/// How long a group takes turns for each miss that it was served at once. So those misses too average at most
/// `GROUPS` in this time.
const PENALTY: Duration = Duration::from_secs(2);

pub struct Queued<T> {
    pub item: T,
    /// In lookups.
    cost: usize,
    group: usize,
    /// It was served at once, and not in its turn.
    was_trusted: bool,
}

pub struct FetchQueue<T> {
    by_group: HashMap<usize, VecDeque<Queued<T>>>,
    /// The keys of `by_group`, in the order of their turns.
    turns: VecDeque<usize>,
    /// For each group, when it is next served at once.
    trusted_from: Vec<Instant>,
    misses_allowed: f64,
    refilled_at: Instant,
    hasher: RandomState,
}

impl<T> FetchQueue<T> {
    pub fn new(now: Instant) -> Self {
        Self {
            by_group: HashMap::new(),
            turns: VecDeque::new(),
            trusted_from: vec![now; GROUPS],
            misses_allowed: MISSES_BURST,
            refilled_at: now,
            hasher: RandomState::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// The group in which a code waits that these visitors have asked for.
    pub fn group_of(&self, visitors: impl Iterator<Item = CallerId>) -> usize {
        let groups = visitors.map(|visitor| self.hasher.hash_one(visitor) as usize % GROUPS);
        groups.min_by_key(|&group| self.trusted_from[group]).unwrap_or(0)
    }

    pub fn push(&mut self, item: T, group: usize, cost: usize) {
        self.queue_of(group).push_back(Queued { item, cost, group, was_trusted: false });
    }

    /// Makes a request the next of its group again. `cost` is its new cost, if that has changed.
    pub fn put_back(&mut self, queued: Queued<T>, cost: Option<usize>) {
        self.queue_of(queued.group).push_front(Queued { cost: cost.unwrap_or(queued.cost), ..queued });
    }

    fn queue_of(&mut self, group: usize) -> &mut VecDeque<Queued<T>> {
        self.by_group.entry(group).or_insert_with(|| {
            self.turns.push_back(group);
            VecDeque::new()
        })
    }

    /// Takes the requests for one read: one from each group in turn, until they cost `cost_max`. It drops those that
    /// are `expired`.
    pub fn take(&mut self, now: Instant, cost_max: usize, is_expired: impl Fn(&T) -> bool) -> Vec<Queued<T>> {
        let refill = (now - self.refilled_at).as_secs_f64() * MISSES_PER_SECOND;
        (self.misses_allowed, self.refilled_at) = (MISSES_BURST.min(self.misses_allowed + refill), now);

        let (mut batch, mut cost, mut allowed) = (Vec::new(), 0, self.misses_allowed);
        let mut passed_over = Vec::new();
        while cost < cost_max
            && let Some(group) = self.turns.pop_front()
        {
            let queue = self.by_group.get_mut(&group).expect("a group with a turn has a queue");
            while queue.pop_front_if(|queued| is_expired(&queued.item)).is_some() {}

            let was_trusted = self.trusted_from[group] <= now;
            if !queue.is_empty() && !was_trusted && allowed <= 0.0 {
                passed_over.push(group);
                continue;
            }
            if let Some(queued) = queue.pop_front() {
                cost += queued.cost;
                allowed -= if was_trusted { 0.0 } else { queued.cost as f64 };
                batch.push(Queued { was_trusted, ..queued });
            }
            if queue.is_empty() {
                self.by_group.remove(&group);
            } else {
                self.turns.push_back(group);
            }
        }

        for group in passed_over.into_iter().rev() {
            self.turns.push_front(group);
        }
        batch
    }

    /// Notes that no link has the code of a request that `take` returned.
    pub fn charge_miss(&mut self, queued: &Queued<T>, now: Instant) {
        self.charge(queued, queued.cost as f64, now);
    }

    /// Like `charge_miss`, for a code that a prefix answers.
    pub fn charge_below_prefix(&mut self, queued: &Queued<T>, now: Instant) {
        self.charge(queued, queued.cost as f64 * BELOW_PREFIX_WEIGHT, now);
    }

    fn charge(&mut self, queued: &Queued<T>, misses: f64, now: Instant) {
        let trusted_from = &mut self.trusted_from[queued.group];
        if queued.was_trusted {
            *trusted_from = now.max(*trusted_from) + PENALTY.mul_f64(misses);
        } else {
            *trusted_from = (now + PENALTY).max(*trusted_from);
            self.misses_allowed -= misses;
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.turns.clear();
        self.by_group.drain().flat_map(|(_, queue)| queue).map(|queued| queued.item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ_INTERVAL: Duration = Duration::from_millis(5);

    /// Each item says whether its link exists. Returns how many real links and how many misses one read looks up.
    fn read(queue: &mut FetchQueue<bool>, now: Instant) -> (usize, usize) {
        let (real, missing): (Vec<_>, Vec<_>) = queue.take(now, 2048, |_| false).into_iter().partition(|it| it.item);
        for queued in &missing {
            queue.charge_miss(queued, now);
        }
        (real.len(), missing.len())
    }

    #[test]
    fn a_scan_gets_a_fixed_rate_and_delays_no_other_visitor() {
        let (scanner, careful, clumsy) = (1, 2, 3);
        let mut now = Instant::now();
        let mut queue = FetchQueue::new(now);
        queue.push(false, scanner, 1);
        queue.push(false, clumsy, 1);
        read(&mut queue, now);

        (0..50_000).for_each(|_| queue.push(false, scanner, 1));
        let mut misses = 0;
        for _ in 0..200 {
            now += READ_INTERVAL;
            (0..100).for_each(|_| queue.push(true, careful, 1));
            queue.push(true, clumsy, 1);
            let (real, missing) = read(&mut queue, now);
            assert_eq!(real, 101);
            misses += missing;
        }
        assert!((2000..=2500).contains(&misses), "{misses}");
    }

    #[test]
    fn a_scan_from_many_addresses_is_bounded_too() {
        let mut now = Instant::now();
        let (mut queue, mut misses) = (FetchQueue::new(now), 0);
        for round in 0..2000 {
            now += READ_INTERVAL;
            queue.drain().for_each(drop);
            (0..128).for_each(|number| queue.push(false, (round * 128 + number) % GROUPS, 1));
            misses += read(&mut queue, now).1;
        }
        assert!(misses <= 10 * 4048 + GROUPS + 500, "{misses} in ten seconds");
    }

    #[test]
    fn paths_below_a_prefix_get_ten_times_the_rate_of_misses() {
        let mut now = Instant::now();
        let (mut queue, mut served) = (FetchQueue::new(now), 0);
        (0..100_000).for_each(|_| queue.push(false, 1, 1));
        for _ in 0..200 {
            now += READ_INTERVAL;
            for queued in queue.take(now, 2048, |_| false) {
                queue.charge_below_prefix(&queued, now);
                served += 1;
            }
        }
        assert!((20_000..=25_000 + 2048).contains(&served), "{served}");
    }

    #[test]
    fn real_links_do_not_use_up_the_rate_of_misses() {
        let mut now = Instant::now();
        let mut queue = FetchQueue::new(now);
        for _ in 0..200 {
            now += READ_INTERVAL;
            queue.push(false, 1, 1);
            (0..300).for_each(|_| queue.push(true, 1, 1));
            assert_eq!(read(&mut queue, now), (300, 1));
        }
    }
}
