//! The record cache against a model, with readers running, and under a scan.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::link::LinkKey;
use crate::table::disk_reader::offer;
use crate::table::{DiskLookup, KeyHash, ManifestFile, OpenTable, Residency, Table};
use crate::wire::Record;

/// A table that is not in memory, and codes that all fall in its shard 0.
struct Shard {
    opened: OpenTable,
    codes: Vec<String>,
    dir: tempfile::TempDir,
}

fn key(code: &str) -> LinkKey<'_> {
    Record::example(code, "").key
}

fn encoded(code: &str, rev: u64, destination_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    Record { rev, ..Record::example(code, &"x".repeat(destination_bytes)) }.encode(&mut bytes);
    bytes
}

fn rev_of(bytes: &[u8]) -> u64 {
    Record::decode(bytes).unwrap().0.rev
}

fn pages(count: usize) -> usize {
    count * rustix::param::page_size()
}

impl Shard {
    fn new(links: usize, cache_bytes: usize) -> Self {
        let dir = tempfile::tempdir().unwrap();
        ManifestFile::open(dir.path()).unwrap().update(|manifest| manifest.seed = 1).unwrap();
        let opened = Table::open(dir.path()).unwrap();
        opened.table.set_residency(0, Residency::Index);
        opened.table.cache(0).start(cache_bytes, 130).unwrap();

        let in_first = |code: &String| opened.table.hash(key(code)).shard() == 0;
        let codes = (0..).map(|number| format!("c{number}")).filter(in_first).take(links).collect();
        Self { opened, codes, dir }
    }

    fn filled(links: usize, cache_bytes: usize) -> Self {
        let mut shard = Self::new(links, cache_bytes);
        let records: Vec<u8> = shard.codes.iter().flat_map(|code| encoded(code, 1, 100)).collect();
        shard.opened.writers[0].apply(&records).unwrap();
        shard
    }

    fn cache(&self) -> &ShardCache {
        self.opened.table.cache(0)
    }

    /// The encoding of the cached record. This counts as a hit.
    fn cached(&self, link: usize) -> Option<Vec<u8>> {
        let key = key(&self.codes[link]);
        let (arena, mut buffer) = (self.cache().arena.load_full()?, CopyBuffer::default());
        arena.read(self.opened.table.hash(key), key, &mut buffer).map(|(_, bytes)| bytes.to_vec())
    }

    fn fetch(&self, link: usize) -> Option<Vec<u8>> {
        let (mut reader, key) = (self.opened.table.disk_reader(), key(&self.codes[link]));
        reader.start_reads([key].into_iter());
        match reader.lookup(key) {
            DiskLookup::Found(bytes) => Some(bytes.to_vec()),
            DiskLookup::Missing => None,
            DiskLookup::Damaged => panic!("the shard is damaged"),
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Put {
        link: usize,
        rev: u64,
        destination_bytes: usize,
    },
    Request(usize),
    Compact,
    /// Refills the shard with only its links whose numbers are odd.
    Refill,
    Resize(usize),
    Restart(usize),
}

const MODEL_LINKS: usize = 500;

fn step() -> impl Strategy<Value = Step> {
    let destination_bytes = prop_oneof![50 => 0..400usize, 1 => 0..32_768usize];
    let put = (0..MODEL_LINKS, 1..30u64, destination_bytes);
    prop_oneof![
        400 => put.prop_map(|(link, rev, destination_bytes)| Step::Put { link, rev, destination_bytes }),
        400 => (0..MODEL_LINKS).prop_map(Step::Request),
        400 => (0..20usize).prop_map(Step::Request),
        10 => Just(Step::Compact),
        1 => Just(Step::Refill),
        4 => (0..16usize).prop_map(Step::Resize),
        1 => (0..16usize).prop_map(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 50, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_cache_holds_only_current_records_and_keeps_to_its_size(steps in prop::collection::vec(step(), 3000..4000)) {
        let mut limit_bytes = pages(10);
        let mut shard = Shard::new(MODEL_LINKS, limit_bytes);
        let (mut model, mut hits) = (HashMap::<usize, Vec<u8>>::new(), 0);
        for step in steps {
            match step {
                Step::Put { link, rev, destination_bytes } => {
                    let bytes = encoded(&shard.codes[link], rev, destination_bytes);
                    shard.opened.writers[0].apply(&bytes).unwrap();
                    if model.get(&link).is_none_or(|held| rev_of(held) < rev) {
                        model.insert(link, bytes);
                    }
                }
                Step::Request(link) => {
                    let cached = shard.cached(link);
                    hits += usize::from(cached.is_some());
                    prop_assert_eq!(cached.or_else(|| shard.fetch(link)), model.get(&link).cloned());
                }
                Step::Compact => drop(shard.opened.writers[0].compact().unwrap()),
                Step::Refill => {
                    model.retain(|link, _| link % 2 == 1);
                    let writer = &mut shard.opened.writers[0];
                    writer.begin_refill(true).unwrap();
                    model.values().for_each(|bytes| writer.refill(bytes).unwrap());
                    writer.finish_refill().unwrap();
                }
                Step::Resize(count) => {
                    limit_bytes = pages(count);
                    shard.cache().resize(limit_bytes);
                }
                Step::Restart(count) => {
                    let warmer = shard.opened.table.cache_warmer(shard.dir.path(), 0);
                    warmer.save_popular().unwrap();
                    limit_bytes = pages(count);
                    shard.cache().start(limit_bytes, 130).unwrap();
                    warmer.load_popular().unwrap();
                    warmer.load_newest().unwrap();
                }
            }
            // The buckets and one spare segment cannot be given back.
            prop_assert!(shard.cache().stats().bytes <= limit_bytes.max(pages(4)));
        }

        let stats = shard.cache().stats();
        prop_assert_eq!(stats.records, (0..MODEL_LINKS).filter(|&link| shard.cached(link).is_some()).count());
        prop_assert!(hits > 100 && stats.evictions > 0, "{hits} hits, {stats:?}");
    }
}

#[test]
fn readers_never_see_a_record_that_an_applied_edit_has_replaced() {
    const LINKS: usize = 200;
    let Shard { opened: OpenTable { table, mut writers, .. }, codes, dir: _dir } = Shard::filled(LINKS, pages(6));
    let applied: Vec<AtomicU64> = (0..LINKS).map(|_| AtomicU64::new(1)).collect();
    let (is_done, hits) = (AtomicBool::new(false), AtomicU64::new(0));

    let read = |seed| {
        let mut random = rand::rngs::SmallRng::seed_from_u64(seed);
        let (mut reader, mut disk_reader) = (table.reader(), table.disk_reader());
        while !is_done.load(SeqCst) {
            let link = random.random_range(0..LINKS);
            let (key, oldest) = (key(&codes[link]), applied[link].load(SeqCst));
            let rev = match reader.cached(table.hash(key), key) {
                Some(record) => {
                    hits.fetch_add(1, SeqCst);
                    record.rev
                }
                None => match disk_reader.lookup(key) {
                    DiskLookup::Found(bytes) => rev_of(bytes),
                    other => panic!("{other:?}"),
                },
            };
            assert!(rev >= oldest, "revision {rev} was served after {oldest} was applied");
        }
    };

    std::thread::scope(|scope| {
        let readers = [1, 2, 3].map(|seed| scope.spawn(move || read(seed)));
        let (mut random, mut rev) = (rand::rngs::SmallRng::seed_from_u64(0), 1);
        let has_run_enough = |rev| rev > 3000 && hits.load(SeqCst) > 3000 && table.cache_stats().evictions > 3000;
        while !has_run_enough(rev) && !readers.iter().any(|reader| reader.is_finished()) {
            let link = random.random_range(0..LINKS);
            rev += 1;
            writers[0].apply(&encoded(&codes[link], rev, random.random_range(0..200))).unwrap();
            applied[link].store(rev, SeqCst);

            if rev % 500 == 0 {
                writers[0].compact().unwrap();
                table.cache(0).start(pages(6), 130).unwrap();
            } else if rev % 100 == 0 {
                table.cache(0).resize(pages(random.random_range(4..8)));
            }
        }
        is_done.store(true, SeqCst);
    });
}

#[test]
fn a_slow_read_is_not_cached_after_an_edit_or_a_refill() {
    let mut shard = Shard::filled(1, pages(10));
    let (code, shared) = (shard.codes[0].clone(), shard.opened.table.shards[0].clone());
    let (hash, old) = (shard.opened.table.hash(key(&code)), encoded(&code, 1, 100));
    let view = shared.view.load_full();
    let offset = view.index.offsets(hash).next().unwrap();
    let finish_read =
        || offer(&shared, &view, hash, (Record::decode(&old).unwrap().0, &old), offset, Origin::Requested);
    assert!(finish_read());

    let writer = &mut shard.opened.writers[0];
    shared.cache.clear();
    writer.apply(&encoded(&code, 2, 100)).unwrap();
    assert!(!finish_read());

    // In the new log, the new record has the offset that the old one had.
    writer.begin_refill(true).unwrap();
    writer.refill(&encoded(&code, 2, 100)).unwrap();
    writer.finish_refill().unwrap();
    assert_eq!(shared.view.load().index.offsets(hash).next(), Some(offset));
    assert!(!finish_read());
    assert_eq!(shard.cached(0), None);
}

#[test]
fn a_damaged_record_is_not_served_and_marks_its_shard_for_repair() {
    let shard = Shard::filled(2, pages(10));
    let file = std::fs::File::options().write(true).open(shard.dir.path().join("00.records")).unwrap();
    file.write_all_at(b"!", 100).unwrap();

    assert_eq!(shard.opened.table.disk_reader().lookup(key(&shard.codes[0])), DiskLookup::Damaged);
    assert_eq!(Vec::from_iter(shard.opened.table.incomplete_shards()), [0]);
    assert!(shard.cached(0).is_none() && shard.fetch(1).is_some());
}

#[test]
fn a_new_cache_starts_with_the_links_that_were_popular_and_then_the_newest() {
    let shard = Shard::filled(pages(1), pages(40));
    let (popular, newest) = (0..50, shard.codes.len() - 300..shard.codes.len());
    for link in popular.clone() {
        shard.fetch(link);
        shard.cached(link);
    }
    shard.fetch(50);

    let warmer = shard.opened.table.cache_warmer(shard.dir.path(), 0);
    warmer.save_popular().unwrap();
    shard.cache().start(pages(40), 130).unwrap();
    warmer.load_popular().unwrap();
    assert_eq!(shard.cache().stats().records, 50);
    warmer.load_newest().unwrap();

    assert!(popular.into_iter().all(|link| shard.cached(link).is_some()));
    assert!(newest.filter(|&link| shard.cached(link).is_some()).count() > 200);
    assert_eq!((shard.cached(50), shard.cache().stats().evictions), (None, 0));
}

#[test]
fn the_hit_ratio_is_near_the_best_possible_and_a_scan_does_not_lower_it() {
    const LINKS: usize = 40_000;
    let cache = ShardCache::default();
    cache.start(1 << 20, 130).unwrap();
    let (arena, mut buffer) = (cache.arena.load_full().unwrap(), CopyBuffer::default());
    let mut request = |link: usize| {
        let code = link.to_string();
        let hash = KeyHash::new(key(&code), 1);
        let is_hit = arena.read(hash, key(&code), &mut buffer).is_some();
        if !is_hit {
            cache.offer(hash, &encoded(&code, 1, 104), Origin::Requested, || true);
        }
        is_hit
    };

    let (zipf, mut random) =
        (rand_distr::Zipf::new(LINKS as f64, 1.0).unwrap(), rand::rngs::SmallRng::seed_from_u64(1));
    let popular: Vec<usize> = (0..170_000).map(|_| random.sample(zipf) as usize).collect();
    let mut hit_ratio =
        |links: &[usize]| links.iter().filter(|&&link| request(link)).count() as f64 / links.len() as f64;
    hit_ratio(&popular[..150_000]);
    let before = hit_ratio(&popular[150_000..165_000]);
    hit_ratio(&Vec::from_iter(LINKS + 1..2 * LINKS));
    let after = hit_ratio(&popular[165_000..]);

    // The best cache holds the most popular links, and spends no memory on finding them.
    let harmonic = |count: usize| (1..=count).map(|rank| 1.0 / rank as f64).sum::<f64>();
    let best = harmonic((1 << 20) / 130) / harmonic(LINKS);
    assert!(before > best - 0.06 && after > before - 0.02, "{before} and then {after}, of {best}");
}

#[test]
fn an_eviction_takes_from_the_cache_exactly_the_links_that_leave_the_table() {
    let mut shard = Shard::filled(400, pages(256));
    (0..400).for_each(|link| drop(shard.fetch(link)));
    let was_cached = Vec::from_iter((0..400).map(|link| shard.cached(link).is_some()));

    let (quota, writer) = (crate::table::Quota::open(shard.dir.path(), 2 << 20), &mut shard.opened.writers[0]);
    for code in &shard.codes[..100] {
        quota.popularity.add(shard.opened.table.hash(key(code)), 9);
    }
    let mut unfinished = Some(writer.begin_eviction(&quota, &[]).unwrap());
    while let Some(eviction) = unfinished {
        unfinished = writer.evict(&quota, eviction).unwrap();
    }

    let is_cached = Vec::from_iter((0..400).map(|link| shard.cached(link).is_some()));
    assert!(is_cached.contains(&true) && is_cached != was_cached);
    for link in 0..400 {
        assert_eq!(is_cached[link], was_cached[link] && shard.fetch(link).is_some(), "{link}");
    }
}
