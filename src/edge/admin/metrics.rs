//! The edge's metrics, read from the threads' own counters at each scrape.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::edge::certificates::CertificateStatus;
use crate::edge::clicks::Shipper;
use crate::edge::events::Sinks;
use crate::edge::replication::Replica;
use crate::edge::shared::Shared;
use crate::edge::shared::stats::{CoreStats, Histogram, Latency, Statuses};
use crate::edge::writers::EdgeKey;

/// Reported even while they are zero, so that a rate sees the first of each.
const USUAL_STATUSES: [u16; 4] = [302, 404, 410, 503];

pub struct Metrics {
    pub shared: Arc<Shared>,
    pub replica: Arc<Replica>,
    pub key: Arc<EdgeKey>,
    pub certificates: Arc<CertificateStatus>,
    pub shippers: [Arc<Shipper>; 2],
    pub sinks: Arc<Sinks>,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Metrics")
    }
}

impl Metrics {
    fn sum(&self, of: impl Fn(&CoreStats) -> u64) -> u64 {
        self.shared.cores.iter().map(|core| of(&core.stats)).sum()
    }

    fn answers(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut family =
            out.encode_descriptor("answers", "Responses, by kind of request and status.", None, MetricType::Counter)?;
        for (kind, statuses) in
            [("visit", (|stats| &stats.visits) as fn(&CoreStats) -> &Statuses), ("api", |stats| &stats.proxied)]
        {
            for status in 100..600 {
                let count = self.sum(|stats| statuses(stats).get(status));
                if count > 0 || USUAL_STATUSES.contains(&status) {
                    let labels = [("kind", kind.to_owned()), ("status", status.to_string())];
                    family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
                }
            }
        }
        Ok(())
    }

    fn tls(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut family =
            out.encode_descriptor("tls_handshakes", "TLS handshakes, by result.", None, MetricType::Counter)?;
        for (result, count) in [
            ("full", self.sum(|stats| stats.handshakes.full.get())),
            ("resumed", self.sum(|stats| stats.handshakes.resumed.get())),
            ("failed", self.sum(|stats| stats.handshakes.failed.get())),
            ("abandoned", self.sum(|stats| stats.handshakes.abandoned.get())),
        ] {
            family.encode_family(&[("result", result)])?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }

        let Some(expiry) = self.shared.tls.certificates.earliest_expiry() else { return Ok(()) };
        let help = "When the first of the edge's certificates expires, in Unix time.";
        out.encode_descriptor("certificate_expiry_timestamp_seconds", help, None, MetricType::Gauge)?
            .encode_gauge(&(expiry.unix_ms() / 1000))
    }

    fn eviction(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let quota = self.replica.quota.as_deref();
        let help = "Links that have left a bounded table to make room.";
        out.encode_descriptor("table_evictions", help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&quota.map_or(0, |quota| quota.evictions()), None)?;

        let is_warming = quota.is_some_and(|quota| !quota.popularity.is_warm.load(Relaxed));
        for (name, help, value) in [
            (
                "table_bytes_max",
                "The table's limit, or 0 if it has none.",
                quota.map_or(0, |quota| quota.bytes_max as i64),
            ),
            ("table_bounded", "1 while links that the table lacks are fetched.", self.replica.is_bounded().into()),
            ("table_warming", "1 until a bounded table has asked for the most clicked links.", is_warming.into()),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        Ok(())
    }

    fn histogram(
        &self,
        out: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        of: fn(&CoreStats) -> &Latency,
    ) -> fmt::Result {
        let Histogram { total_seconds, count, buckets } =
            Histogram::sum(self.shared.cores.iter().map(|core| of(&core.stats)));
        out.encode_descriptor(name, help, None, MetricType::Histogram)?.encode_histogram::<NoLabelSet>(
            total_seconds,
            count,
            &buckets,
            None,
        )
    }
}

/// The page faults of this process that have waited for the disk.
#[allow(unsafe_code)]
fn major_faults() -> u64 {
    // SAFETY: `rusage` holds only integers, so zeroes are a valid value, and `getrusage` writes only to that value.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_majflt as u64
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.answers(&mut out)?;
        self.tls(&mut out)?;
        self.eviction(&mut out)?;
        crate::edge::fetch::encode_metrics(&self.shared, &mut out)?;
        self.certificates.encode(&mut out)?;
        self.sinks.encode_metrics(&mut out)?;
        self.histogram(
            &mut out,
            "redirect_duration_seconds",
            "Time in the edge for a visit that did not wait.",
            |stats| &stats.turn_latency,
        )?;
        self.histogram(&mut out, "miss_duration_seconds", "Time that a miss waited for the feed.", |stats| {
            &stats.miss_latency
        })?;
        self.histogram(&mut out, "api_duration_seconds", "Time that an API request waited for a writer.", |stats| {
            &stats.proxy_latency
        })?;
        let mut connections = out.encode_descriptor("connections", "Open connections.", None, MetricType::Gauge)?;
        for (number, core) in self.shared.cores.iter().enumerate() {
            connections.encode_family(&[("loop", number)])?.encode_gauge(&(core.connections.load(Relaxed) as i64))?;
        }

        for (name, help, count) in [
            ("hot_cache_hits", "Redirects from a hot cache.", self.sum(|stats| stats.hot_hits.get())),
            ("hot_cache_misses", "Redirects from the table.", self.sum(|stats| stats.hot_misses.get())),
            ("loop_stalls", "Turns of a serving loop that took over 20 ms.", self.sum(|stats| stats.stalls.get())),
            ("major_faults", "Page faults that waited for the disk.", major_faults()),
            (
                "click_details_dropped",
                "Clicks that were counted, but whose details were dropped.",
                self.shared.details.dropped.load(Relaxed),
            ),
            (
                "clicks_dropped",
                "Clicks that were dropped because a buffer or the spool had no room.",
                self.shared.totals.dropped.load(Relaxed),
            ),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
        let size = self.shared.table.size();
        for (name, help, value) in [
            (
                "feed_lag_seconds",
                "Time since the table was last known to hold all of the feed.",
                self.replica.lag().as_secs_f64(),
            ),
            (
                "feed_diverged",
                "1 if the database lacks commits that the table has.",
                f64::from(u8::from(self.replica.is_diverged())),
            ),
            ("key_refused", "1 while the writer refuses this edge's key.", f64::from(u8::from(self.key.is_refused()))),
            (
                "table_damaged_shards",
                "Shards that are damaged and being rebuilt from the feed.",
                self.shared.table.incomplete_shards().count() as f64,
            ),
            ("table_links", "Links and tombstones in the table.", size.links as f64),
            ("table_bytes", "The size of the table's files.", size.bytes as f64),
            (
                "spool_bytes",
                "Click counts that are waiting for a writer.",
                self.shippers.iter().map(|shipper| shipper.waiting_bytes() as f64).sum(),
            ),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        Ok(())
    }
}
