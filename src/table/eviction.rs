//! Keeping a shard of a bounded table within its share: which records it takes, and which it evicts.
//!
//! Eviction is a compaction that copies only the entries, the newest links and the most popular ones. So every version
//! of an evicted link goes with one rename, and no crash can bring back an older one.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::cases;
use super::files::{REPLACEMENTS_DIR, ShardFiles};
use super::hash::KeyHash;
use super::log::HEADER_BYTES;
use super::quota::{BLOCK_BYTES, Quota, SLOT_BYTES};
use super::shard::ShardWriter;
use super::view::Probe;
use crate::wire::Record;
use crate::wire::record::Records;

// Sizes of a shard, in percent of its share.
/// Above this the shard is due for eviction, and takes no more links from a bulk of changes.
const EVICTION_PERCENT: usize = 108;
/// Above this it takes no fetched link.
const FETCHED_PERCENT: usize = 112;
/// Above this it takes no new link.
const NEW_PERCENT: usize = 115;
/// Above this, edits and entries must wait for an eviction.
const CEILING_PERCENT: usize = 117;
/// The newest links keep this much, however seldom they are requested.
const NEWEST_PERCENT: usize = 5;
/// A link that is larger than this is fetched each time.
const RECORD_PERCENT_MAX: usize = 25;

/// A new index has room for this many links, in percent of those that an eviction keeps.
const INDEX_ROOM_PERCENT: usize = 120;
/// An eviction chooses its cutoffs from this many of the shard's records.
const SAMPLE_RECORDS: usize = 2048;
/// An eviction that drops more links than this empties the shard's record cache, rather than remember each of them.
const REMEMBERED_DROPS_MAX: usize = 1 << 22;

/// How records have reached the edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Fetched,
    /// In a page of the feed that has few changes.
    Changed,
    /// In a page of the feed that has many, as during an import.
    ChangedInBulk,
}

/// Links are kept in this order, the highest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    count: u8,
    rev: u64,
}

struct Sample {
    rank: Rank,
    /// The size of all the records that this one stands for.
    bytes: f64,
}

/// Which of a shard's links an eviction keeps.
struct Cutoffs {
    newest_rev: u64,
    rank_min: Rank,
    /// About how many records are kept.
    records: usize,
}

/// An eviction that is under way.
pub struct Eviction {
    replacement: ShardWriter,
    copied_bytes: usize,
    cutoffs: Cutoffs,
    /// What the kept records and their slots may take, and have taken so far.
    budget_bytes: usize,
    kept_bytes: usize,
    /// The hashes of the links that must go, because an edit has made them too large to hold.
    outgrown: HashSet<u64>,
    /// The links that have not been copied. They must leave the record cache too, because they will get no more edits.
    dropped: Vec<KeyHash>,
}

fn percent(bytes: usize, percent: usize) -> usize {
    bytes * percent / 100
}

impl ShardWriter {
    /// The size of the shard's records and index.
    pub fn disk_bytes(&self) -> usize {
        self.log.len() + size_of_val(self.view.index.mapping().get())
    }

    fn held_links(&self) -> usize {
        self.view.index.links().saturating_sub(self.view.index.auxiliaries())
    }

    /// The most that the shard takes while it stores this much more. An index that grows is on disk twice for a moment.
    fn disk_bytes_with(&self, bytes: usize, new_records: usize) -> usize {
        let records = self.view.index.links() + new_records;
        let grown_bytes = if self.view.index.has_room_for(records) { 0 } else { records * 18 + BLOCK_BYTES };
        self.disk_bytes() + bytes + grown_bytes
    }

    fn has_evictable_records(&self) -> bool {
        self.held_links() > 0 || self.view.index.dead_bytes() > self.log.len() / 5
    }

    /// Stores the entries and the edits of held links among `records`, and the other links that deserve the room.
    ///
    /// Returns the entries and edits that do not fit. The caller must pass them to an eviction, and then offer them
    /// again, before it moves the table's cursor past them.
    pub fn store_within(&mut self, quota: &Quota, records: &[u8], arrival: Arrival) -> io::Result<Vec<u8>> {
        let (share, state) = (quota.share_bytes(), &quota.shards[self.files.number]);
        let admission_percent = match arrival {
            Arrival::ChangedInBulk => EVICTION_PERCENT,
            Arrival::Fetched => FETCHED_PERCENT,
            Arrival::Changed => NEW_PERCENT,
        };
        // A shard that is beyond the ceiling already, as when a full table has just been given a limit, may take long
        // to evict. Edits do not wait for that.
        let has_ceiling = self.disk_bytes() <= percent(share, CEILING_PERCENT) && self.has_evictable_records();

        let (mut stored, mut new_records) = (Vec::new(), 0);
        let (mut waiting, mut newcomers) = (Vec::new(), Vec::new());
        for (record, bytes) in Records::new(records).filter(|(record, _)| !cases::is_list(record)) {
            let hash = KeyHash::new(record.key, self.files.seed);
            let is_new = match self.view.probe(hash, record.key) {
                Probe::Found { record: held, .. } if held.rev >= record.rev => continue,
                Probe::Found { .. } | Probe::Damaged => false,
                // A damaged index may have lost the slot of a record that the log still has.
                Probe::Vacant { .. } => arrival == Arrival::Fetched || !self.shared.is_incomplete(),
            };
            if is_new && !record.is_auxiliary() {
                newcomers.push((hash, bytes));
                continue;
            }

            let size = self.disk_bytes_with(stored.len() + bytes.len(), new_records + usize::from(is_new));
            if has_ceiling && size > percent(share, CEILING_PERCENT) {
                waiting.extend_from_slice(bytes);
            } else {
                stored.extend_from_slice(bytes);
                new_records += usize::from(is_new);
            }
        }

        // The newest come first, in case there is no room for all.
        let mut refused_bytes = 0;
        for &(hash, bytes) in newcomers.iter().rev() {
            let size = self.disk_bytes_with(stored.len() + bytes.len(), new_records + 1);
            // The request that caused a fetch has not been counted yet, so a link that ties is the more popular one.
            let is_unpopular =
                arrival == Arrival::Fetched && quota.popularity.count(hash) < state.count_min.load(Relaxed);
            if bytes.len() > percent(share, RECORD_PERCENT_MAX) || is_unpopular && size > share {
                continue;
            }
            if size > percent(share, admission_percent) {
                refused_bytes = refused_bytes.max(bytes.len());
            } else {
                stored.extend_from_slice(bytes);
                new_records += 1;
            }
        }

        self.apply(&stored)?;
        self.check_size(quota, refused_bytes);
        Ok(waiting)
    }

    /// Stores only the entries and the edits of held links, for a bounded table that is about to be replaced.
    pub fn store_edits(&mut self, records: &[u8]) -> io::Result<()> {
        let mut edits = Vec::new();
        for (record, bytes) in Records::new(records).filter(|(record, _)| !cases::is_list(record)) {
            if record.is_auxiliary() || self.holds(&record) || self.shared.is_incomplete() {
                edits.extend_from_slice(bytes);
            }
        }
        self.apply(&edits)
    }

    fn holds(&self, record: &Record) -> bool {
        !matches!(self.view.probe(KeyHash::new(record.key, self.files.seed), record.key), Probe::Vacant { .. })
    }

    /// Notes whether the shard is due for eviction. `refused_bytes` is the size of a record that found no room, or 0.
    pub fn check_size(&self, quota: &Quota, refused_bytes: usize) {
        let is_full = refused_bytes > 0 || self.disk_bytes() > percent(quota.share_bytes(), EVICTION_PERCENT);
        if is_full && self.has_evictable_records() || self.needs_compaction() {
            quota.shards[self.files.number].wanted_bytes.fetch_max(refused_bytes.max(1), Relaxed);
        }
    }

    /// `waiting` is what `store_within` has returned, if the eviction is to make room for that.
    pub fn begin_eviction(&mut self, quota: &Quota, waiting: &[u8]) -> io::Result<Eviction> {
        let share = quota.share_bytes();
        let (mut outgrown, mut waiting_bytes) = (HashSet::new(), 0);
        for (record, bytes) in Records::new(waiting) {
            if bytes.len() > percent(share, RECORD_PERCENT_MAX) && !record.is_auxiliary() {
                outgrown.insert(KeyHash::new(record.key, self.files.seed).0);
            } else if record.is_auxiliary() {
                waiting_bytes += bytes.len() + SLOT_BYTES;
            } else {
                waiting_bytes = waiting_bytes.max(bytes.len());
            }
        }

        // The room between the share and its limits is usually enough for what is waiting.
        let wanted_bytes = quota.shards[self.files.number].wanted_bytes.load(Relaxed).max(waiting_bytes);
        let extra_bytes = wanted_bytes.saturating_sub(percent(share, (EVICTION_PERCENT - 100) / 2));
        let budget_bytes = share.saturating_sub(extra_bytes + BLOCK_BYTES + HEADER_BYTES);

        let cutoffs = self.choose_cutoffs(quota, budget_bytes);
        let replacement = self.create_successor(percent(cutoffs.records, INDEX_ROOM_PERCENT))?;
        Ok(Eviction {
            replacement,
            copied_bytes: HEADER_BYTES,
            cutoffs,
            budget_bytes,
            kept_bytes: 0,
            outgrown,
            dropped: Vec::new(),
        })
    }

    fn choose_cutoffs(&self, quota: &Quota, budget_bytes: usize) -> Cutoffs {
        // Slots are in the order of their hashes, so the first ones are a fair sample.
        let (index, log) = (&self.view.index, self.view.log.get());
        let slots = index.probe(KeyHash(0)).map(|(_, slot)| slot).filter(|slot| !slot.is_empty());
        let sampled: Vec<(Record, usize)> =
            slots.take(SAMPLE_RECORDS).filter_map(|slot| Record::decode(log.get(slot.offset()..)?)).collect();
        let live_bytes = log.len().saturating_sub(HEADER_BYTES + index.dead_bytes()) + index.links() * SLOT_BYTES;
        let sampled_bytes: usize = sampled.iter().map(|(_, len)| len + SLOT_BYTES).sum();
        let scale = live_bytes as f64 / sampled_bytes.max(1) as f64;

        let (mut links, mut left_bytes, mut kept) = (Vec::new(), budget_bytes as f64, 0);
        for (record, len) in &sampled {
            let bytes = (len + SLOT_BYTES) as f64 * scale;
            if !record.is_auxiliary() {
                let count = quota.popularity.count(KeyHash::new(record.key, self.files.seed));
                links.push(Sample { rank: Rank { count, rev: record.rev }, bytes });
            } else if !cases::is_list(record) {
                left_bytes -= bytes;
                kept += 1;
            }
        }

        links.sort_unstable_by_key(|link| link.rank.rev);
        let (mut newest_rev, mut newest_bytes) = (u64::MAX, 0.0);
        while newest_bytes < percent(budget_bytes, NEWEST_PERCENT) as f64
            && let Some(link) = links.pop_if(|link| link.bytes <= left_bytes)
        {
            (newest_rev, newest_bytes) = (link.rank.rev, newest_bytes + link.bytes);
            left_bytes -= link.bytes;
            kept += 1;
        }

        links.sort_unstable_by_key(|link| Reverse(link.rank));
        let mut rank_min = Rank::default();
        for link in &links {
            if link.bytes > left_bytes {
                rank_min = Rank { rev: link.rank.rev + 1, ..link.rank };
                break;
            }
            left_bytes -= link.bytes;
            kept += 1;
        }
        Cutoffs { newest_rev, rank_min, records: kept * index.links() / sampled.len().max(1) }
    }

    /// Does one step of an eviction, and returns the eviction if more steps remain. Records may be stored between steps.
    pub fn evict(&mut self, quota: &Quota, mut eviction: Eviction) -> io::Result<Option<Eviction>> {
        let mut kept = Vec::new();
        eviction.copied_bytes = self.walk(eviction.copied_bytes, |bytes| {
            let (record, _) = Record::decode(bytes).expect("the walk has checked it");
            let hash = KeyHash::new(record.key, self.files.seed);
            if eviction.keeps(&record, bytes.len(), hash, quota) {
                eviction.kept_bytes += bytes.len() + SLOT_BYTES;
                kept.extend_from_slice(bytes);
            } else if eviction.dropped.len() < REMEMBERED_DROPS_MAX {
                eviction.dropped.push(hash);
            }
        });

        let copied = if self.shared.is_incomplete() {
            Err(io::Error::new(io::ErrorKind::InvalidData, "the shard is damaged"))
        } else {
            eviction.replacement.shared.set_residency(self.shared.residency());
            eviction.replacement.apply(&kept)
        };
        if let Err(error) = copied {
            eviction.abandon();
            return Err(error);
        }
        if eviction.copied_bytes < self.log.len() {
            return Ok(Some(eviction));
        }

        let evicted = self.held_links().saturating_sub(eviction.replacement.held_links());
        let Eviction { replacement, dropped, cutoffs, .. } = eviction;
        self.swap_in(replacement, |cache| {
            if dropped.len() < REMEMBERED_DROPS_MAX {
                dropped.iter().for_each(|&hash| cache.remove(hash))
            } else {
                cache.clear()
            }
        })?;
        quota.evictions.fetch_add(evicted as u64, Relaxed);
        let state = &quota.shards[self.files.number];
        state.count_min.store(cutoffs.rank_min.count, Relaxed);
        state.wanted_bytes.store(0, Relaxed);
        Ok(None)
    }

    /// An empty shard of the next generation, with room in its index for `records`.
    fn create_successor(&self, records: usize) -> io::Result<Self> {
        let files = ShardFiles { dir: self.files.dir.join(REPLACEMENTS_DIR), ..self.files.clone() };
        std::fs::create_dir_all(&files.dir)?;
        Self::create_with_room(files, self.log.generation().wrapping_add(1), records)
    }

    /// Drops every record, entries included. That is all the repair that a damaged shard of a bounded table needs.
    pub fn clear(&mut self) -> io::Result<()> {
        if self.log.len() > HEADER_BYTES || self.shared.is_incomplete() {
            let empty = self.create_successor(0)?;
            self.switch_to(empty)?;
            self.shared.state.incomplete.store(false, Release);
        }
        Ok(())
    }
}

impl Eviction {
    fn keeps(&self, record: &Record, bytes: usize, hash: KeyHash, quota: &Quota) -> bool {
        if record.is_auxiliary() {
            return !cases::is_list(record);
        }
        // A link that was edited after it was copied must be copied again, or its old version would come back.
        if self.replacement.holds(record) {
            return true;
        }

        // The cutoffs are estimates, so the size is checked too. The newest links are copied last, and get more leeway.
        let rank = Rank { count: quota.popularity.count(hash), rev: record.rev };
        let is_new = rank.rev >= self.cutoffs.newest_rev && self.kept_bytes + bytes <= percent(self.budget_bytes, 106);
        let is_popular = rank >= self.cutoffs.rank_min && self.kept_bytes + bytes <= percent(self.budget_bytes, 102);
        (is_new || is_popular) && !self.outgrown.contains(&hash.0)
    }

    /// Deletes the files that it has written so far.
    pub fn abandon(self) {
        self.replacement.remove_files();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{Lookup, OpenTable, Table};

    /// A shard of this table takes several steps to evict.
    const BYTES_MAX: usize = 80 << 20;

    fn records(codes: &[String], first_rev: u64, destination: &str) -> Vec<u8> {
        let mut records = Vec::new();
        for (code, rev) in codes.iter().zip(first_rev..) {
            Record { rev, ..Record::example(code, destination) }.encode(&mut records);
        }
        records
    }

    /// Codes that all belong to shard 0.
    fn codes(table: &Table, count: usize) -> Vec<String> {
        let all = (0..).map(|number: u32| number.to_string());
        all.filter(|code| table.hash(Record::example(code, "").key).shard() == 0).take(count).collect()
    }

    fn held_rev(table: &Table, code: &str) -> Option<u64> {
        let key = Record::example(code, "").key;
        table.reader().lookup(table.hash(key), key, |found| match found {
            Lookup::Found(record) => Some(record.rev),
            Lookup::Missing => None,
            Lookup::Damaged => panic!("the shard is damaged"),
        })
    }

    #[test]
    fn an_eviction_keeps_the_popular_and_the_newest_links_of_a_large_shard() {
        let dir = tempfile::tempdir().unwrap();
        let OpenTable { table, mut writers, .. } = Table::open(dir.path()).unwrap();
        let (quota, shard, codes) = (Quota::open(dir.path(), BYTES_MAX), &mut writers[0], codes(&table, 6000));
        shard.apply(&records(&codes, 1, &"x".repeat(500))).unwrap();
        // More links are popular than fit, and the oldest are the most popular.
        for (number, code) in codes[..4000].iter().enumerate() {
            quota.popularity.add(table.hash(Record::example(code, "").key), if number < 1500 { 9 } else { 3 });
        }

        let mut unfinished = Some(shard.begin_eviction(&quota, &[]).unwrap());
        while let Some(eviction) = unfinished {
            unfinished = shard.evict(&quota, eviction).unwrap();
        }

        let held = |codes: &[String]| codes.iter().filter(|code| held_rev(&table, code).is_some()).count();
        assert_eq!([held(&codes[..1500]), held(&codes[5980..])], [1500, 20]);
        // A link that was never requested may share all of its counters with popular ones.
        assert!(held(&codes[4000..5700]) < 50);
        assert!((85..=106).contains(&(shard.disk_bytes() * 100 / quota.share_bytes())), "{}", shard.disk_bytes());
        assert_eq!(quota.evictions() as usize, codes.len() - held(&codes));
    }

    #[test]
    fn a_link_that_is_edited_during_an_eviction_never_goes_back_to_its_old_version() {
        let dir = tempfile::tempdir().unwrap();
        let OpenTable { table, mut writers, manifest, domains } = Table::open(dir.path()).unwrap();
        let (quota, shard, codes) = (Quota::open(dir.path(), BYTES_MAX), &mut writers[0], codes(&table, 2000));
        shard.apply(&records(&codes, 1, &"x".repeat(500))).unwrap();

        let eviction = shard.begin_eviction(&quota, &[]).unwrap();
        let mut unfinished = Some(shard.evict(&quota, eviction).unwrap().expect("it takes several steps"));
        // The links that have been copied are edited last, when the new shard is already full.
        let reversed = Vec::from_iter(codes.iter().rev().cloned());
        shard.apply(&records(&reversed, 10_000, &"y".repeat(2000))).unwrap();
        while let Some(eviction) = unfinished {
            unfinished = shard.evict(&quota, eviction).unwrap();
        }

        drop((table, writers, manifest, domains));
        let reopened = Table::open(dir.path()).unwrap();
        let revs = Vec::from_iter(codes.iter().filter_map(|code| held_rev(&reopened.table, code)));
        assert!((1..codes.len()).contains(&revs.len()) && revs.iter().all(|&rev| rev >= 10_000));
    }
}
