//! Projects hit ratios for the sizing section of docs/deployment.md, by running the real table, record cache and
//! eviction on a scale model.
//!
//! The model's cache or bounded table has 16 MB, and the number of links is scaled by the same factor. The link of rank
//! k gets 1/k of the top link's requests. So each link of the model stands for a run of real links, and the model lacks
//! only the most popular ones, which always hit. The real share of misses is therefore the model's, times
//! H(model's links) / H(real links), where H is the harmonic number.

use anyhow::ensure;
use carom::table::{Arrival, DiskLookup, Lookup, OpenTable, Quota, Residency, SHARDS, Table};
use carom::wire::Record;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Zipf};

const MODEL_BYTES: usize = 16_000_000;
/// About 80 and 20 requests for each link that fits.
const WARM_UP_REQUESTS: usize = 8_000_000;
const MEASURED_REQUESTS: usize = 2_000_000;
const REDIRECTS_PER_SECOND: f64 = 350_000.0;
/// A destination of 100 bytes, and 13 that stand for the link's owner and times.
const DESTINATION: &[u8] = &[b'x'; 113];
const RECORD_BYTES: usize = 140;
/// What such a link takes of a table, with its part of the index.
const LINK_BYTES: f64 = 155.0;

/// The number of links, and the size of the record cache.
const FULL_COPIES: [(f64, f64); 2] = [(1e9, 16e9), (6e9, 64e9)];
/// The number of links, and `--table-bytes-max`.
const BOUNDED_EDGES: [(f64, f64); 6] =
    [(10e6, 400e6), (1e9, 16e9), (1e9, 64e9), (6e9, 64e9), (182e9, 256e9), (182e9, 1024e9)];

fn harmonic(count: f64) -> f64 {
    count.ln() + std::f64::consts::EULER_GAMMA
}

/// A link's age says nothing about its popularity.
fn link(rank: &[u8; 8]) -> Record<'_> {
    let mut record = Record::example("", "");
    (record.key.code, record.destination) = (&rank[..7], Some(DESTINATION));
    Record { rev: xxhash_rust::xxh3::xxh3_64(rank) >> 16, ..record }
}

/// Passes each request to `is_hit`, and returns the share of those after the warm-up that missed.
fn measure_misses(links: u64, mut is_hit: impl FnMut(Record) -> anyhow::Result<bool>) -> anyhow::Result<f64> {
    let (zipf, mut random, mut misses) = (Zipf::new(links as f64, 1.0)?, SmallRng::seed_from_u64(1), 0);
    for request in 0..WARM_UP_REQUESTS + MEASURED_REQUESTS {
        let rank = (zipf.sample(&mut random) as u64).to_le_bytes();
        misses += usize::from(!is_hit(link(&rank))? && request >= WARM_UP_REQUESTS);
    }
    Ok(misses as f64 / MEASURED_REQUESTS as f64)
}

fn simulate_full_copy(links: u64) -> anyhow::Result<f64> {
    let dir = tempfile::tempdir_in("/dev/shm")?;
    let OpenTable { table, mut writers, .. } = Table::open(dir.path())?;
    let mut by_shard = vec![Vec::new(); SHARDS];
    for rank in (1..=links).map(u64::to_le_bytes) {
        link(&rank).encode(&mut by_shard[table.hash(link(&rank).key).shard()]);
    }
    for (shard, records) in by_shard.into_iter().enumerate() {
        writers[shard].apply(&records)?;
        table.cache(shard).start(MODEL_BYTES / SHARDS, RECORD_BYTES)?;
        table.set_residency(shard, Residency::Index);
    }

    let (mut reader, mut disk) = (table.reader(), table.disk_reader());
    let misses = measure_misses(links, |Record { key, .. }| {
        let is_hit = reader.cached(table.hash(key), key).is_some();
        ensure!(is_hit || matches!(disk.lookup(key), DiskLookup::Found(_)), "the table has lost a link");
        Ok(is_hit)
    })?;
    ensure!(table.cache_stats().evictions > 0, "the cache never filled");
    Ok(misses)
}

fn simulate_bounded_edge(links: u64) -> anyhow::Result<f64> {
    let dir = tempfile::tempdir_in("/dev/shm")?;
    let OpenTable { table, mut writers, .. } = Table::open(dir.path())?;
    let (quota, mut reader, mut encoded) = (Quota::open(dir.path(), MODEL_BYTES), table.reader(), Vec::new());

    let misses = measure_misses(links, |record| {
        let hash = table.hash(record.key);
        let (shard, writer) = (hash.shard(), &mut writers[hash.shard()]);
        let is_hit = reader.lookup(hash, record.key, |found| found != Lookup::Missing);
        if !is_hit {
            encoded.clear();
            record.encode(&mut encoded);
            writer.store_within(&quota, &encoded, Arrival::Fetched)?;
        }

        quota.popularity.add(hash, 1);
        if quota.popularity.is_due_for_halving(shard) {
            quota.halve_counts(shard);
        }
        if quota.is_due_for_eviction(shard) {
            let mut unfinished = Some(writer.begin_eviction(&quota, &[])?);
            while let Some(eviction) = unfinished {
                unfinished = writer.evict(&quota, eviction)?;
            }
        }
        Ok(is_hit)
    })?;
    ensure!(quota.evictions() > 0, "the table never filled");
    Ok(misses)
}

fn project(kind: &str, links: f64, bytes: f64, simulate: fn(u64) -> anyhow::Result<f64>) -> anyhow::Result<()> {
    let model_links = (links * MODEL_BYTES as f64 / bytes).round();
    let misses = simulate(model_links as u64)? * harmonic(model_links) / harmonic(links);
    let best = harmonic(bytes / LINK_BYTES) / harmonic(links);
    println!(
        "| {}B | {kind} of {} GB | {:.1}% | {:.1}% | {:.0} |",
        links / 1e9,
        bytes / 1e9,
        100.0 * (1.0 - misses),
        100.0 * best,
        misses * REDIRECTS_PER_SECOND
    );
    Ok(())
}

fn main() -> anyhow::Result<()> {
    println!("| links | each edge has | hit ratio | with exactly the top links | fetches a second |");
    println!("|--:|---|--:|--:|--:|");
    for (links, bytes) in BOUNDED_EDGES {
        project("a bounded table", links, bytes, simulate_bounded_edge)?;
    }
    for (links, bytes) in FULL_COPIES {
        project("a record cache", links, bytes, simulate_full_copy)?;
    }
    Ok(())
}
