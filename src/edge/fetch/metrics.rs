//! The metrics of fetches and of the record cache.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::edge::shared::Shared;
use crate::edge::shared::fetch::Source;
use crate::edge::shared::stats::{CoreStats, FetchStats, Histogram};

pub fn encode_metrics(shared: &Shared, out: &mut DescriptorEncoder) -> fmt::Result {
    encode_fetches(shared, out)?;

    let sum = |of: fn(&CoreStats) -> u64| shared.cores.iter().map(|core| of(&core.stats)).sum::<u64>();
    let cache = shared.table.cache_stats();
    for (name, help, count) in [
        ("link_hits", "Requests for a code that this edge's own copy answered.", sum(CoreStats::hits)),
        ("record_cache_hits", "Requests that the record cache answered.", sum(|stats| stats.record_cache_hits.get())),
        ("record_cache_evictions", "Records that have left the record cache to make room.", cache.evictions),
    ] {
        out.encode_descriptor(name, help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
    }
    for (name, help, value) in [
        ("record_cache_on", "1 while the table does not fit in memory.", i64::from(!shared.table.is_in_memory())),
        (
            "record_cache_warming",
            "1 while the record cache is filling itself from the disk.",
            i64::from(shared.is_warming.load(Relaxed)),
        ),
        ("record_cache_bytes", "The memory that the record cache uses.", cache.bytes as i64),
        ("record_cache_records", "Records in the record cache.", cache.records as i64),
    ] {
        out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
    }
    Ok(())
}

fn encode_fetches(shared: &Shared, out: &mut DescriptorEncoder) -> fmt::Result {
    let sum = |source: Source, of: &dyn Fn(&FetchStats) -> u64| {
        shared.cores.iter().map(|core| of(&core.stats.fetches[source as usize])).sum::<u64>()
    };
    let sources = [(Source::Disk, "disk"), (Source::Spelling, "spelling"), (Source::Writer, "writer")];

    let mut family = out.encode_descriptor("fetches", "Requests that needed a fetch.", None, MetricType::Counter)?;
    for (source, name) in sources {
        let count = sum(source, &|stats| stats.requests.get());
        family.encode_family(&[("source", name)])?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
    }

    let help = "Requests that got a 503 because too many fetches were waiting, or because theirs took too long.";
    let mut family = out.encode_descriptor("fetches_failed", help, None, MetricType::Counter)?;
    for (source, name) in sources {
        for (reason, count) in [
            ("refused", sum(source, &|stats| stats.refused.get())),
            ("timeout", sum(source, &|stats| stats.timeouts.get())),
        ] {
            let labels = [("source", name), ("reason", reason)];
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
    }

    let help = "Time that a request waited for a fetch.";
    let mut family = out.encode_descriptor("fetch_duration_seconds", help, None, MetricType::Histogram)?;
    for (source, name) in sources {
        let latencies = shared.cores.iter().map(|core| &core.stats.fetches[source as usize].latency);
        let Histogram { total_seconds, count, buckets } = Histogram::sum(latencies);
        family.encode_family(&[("source", name)])?.encode_histogram::<NoLabelSet>(
            total_seconds,
            count,
            &buckets,
            None,
        )?;
    }
    Ok(())
}
