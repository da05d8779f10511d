//! The writer's metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arc_swap::ArcSwap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;

use super::store::{ReadKind, Replicas};
use crate::tls::CertificateStore;
use crate::wire::api::SinkStatus;

type Labels<const N: usize> = [(&'static str, String); N];

fn latency() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0])
}

#[derive(Clone, Default)]
pub struct OrderCounts {
    pub issued: Counter,
    pub failed: Counter,
}

/// Reports when the first certificate of the writer's own TLS listeners expires.
#[derive(Debug)]
pub struct CertificateExpiry(pub Arc<CertificateStore>);

impl Collector for CertificateExpiry {
    fn encode(&self, mut out: DescriptorEncoder) -> std::fmt::Result {
        let Some(expiry) = self.0.earliest_expiry() else { return Ok(()) };
        let help = "When the first of the writer's own certificates expires, in Unix time.";
        out.encode_descriptor("certificate_expiry_timestamp_seconds", help, None, MetricType::Gauge)?
            .encode_gauge(&(expiry.unix_ms() / 1000))
    }
}

/// Reports each replica's health, and where the reads that replicas may answer have gone.
pub struct ReplicaMetrics(pub Arc<Replicas>);

impl std::fmt::Debug for ReplicaMetrics {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("ReplicaMetrics")
    }
}

impl Collector for ReplicaMetrics {
    fn encode(&self, mut out: DescriptorEncoder) -> std::fmt::Result {
        // The encoder does not escape a label's value, and a socket's path may hold anything.
        let replicas = self.0.all.iter().map(|replica| (replica.name.replace(['"', '\\', '\n'], "_"), replica));
        let replicas = Vec::from_iter(replicas);

        let help = "Reads that a replica may answer, by the server that answered.";
        let mut reads = out.encode_descriptor("reads", help, None, MetricType::Counter)?;
        let by_replica = replicas.iter().map(|(name, replica)| (name.as_str(), &replica.reads));
        for (server, counts) in by_replica.chain([("primary", &self.0.primary_reads)]) {
            for kind in ReadKind::iter() {
                let labels = [("kind", kind.into()), ("server", server)];
                reads.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&counts.get(kind), None)?;
            }
        }

        let unusable = replicas.iter().filter(|(_, replica)| !replica.is_usable()).count();
        out.encode_descriptor("replicas_unusable", "Replicas that reads do not go to.", None, MetricType::Gauge)?
            .encode_gauge(&(unusable as i64))?;

        let help = "1 while reads go to the replica.";
        let mut usable = out.encode_descriptor("replica_usable", help, None, MetricType::Gauge)?;
        for (name, replica) in &replicas {
            usable.encode_family(&[("replica", name.as_str())])?.encode_gauge(&i64::from(replica.is_usable()))?;
        }

        let help = "The age of the oldest write that the replica has not replayed.";
        let mut lags = out.encode_descriptor("replica_lag_seconds", help, None, MetricType::Gauge)?;
        for (name, replica) in &replicas {
            if let Some(lag) = replica.lag() {
                lags.encode_family(&[("replica", name.as_str())])?.encode_gauge(&lag.as_secs_f64())?;
            }
        }

        let help = "Reads that failed on the replica, and went to the primary.";
        let mut failures = out.encode_descriptor("replica_failures", help, None, MetricType::Counter)?;
        for (name, replica) in &replicas {
            let labels = [("replica", name.as_str())];
            failures.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&replica.failures(), None)?;
        }
        Ok(())
    }
}

/// Reports each sink's status, by the sink's name. It comes from the database, so every writer reports the same.
#[derive(Clone, Debug, Default)]
pub struct SinkMetrics(pub Arc<ArcSwap<Vec<(String, SinkStatus)>>>);

impl Collector for SinkMetrics {
    fn encode(&self, mut out: DescriptorEncoder) -> std::fmt::Result {
        let sinks = self.0.load();
        let mut gauge = |name: &str, help: &str, value: fn(&SinkStatus) -> f64| -> std::fmt::Result {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (sink, status) in sinks.iter() {
                family.encode_family(&[("sink", sink.as_str())])?.encode_gauge(&value(status))?;
            }
            Ok(())
        };
        gauge("sink_events_waiting", "Events that the sink has not taken yet.", |status| status.waiting as f64)?;
        gauge("sink_lag_seconds", "The age of the sink's oldest waiting event.", |status| status.lag_seconds)?;
        gauge("sink_failing", "1 while the last attempt to deliver has failed.", |status| status.failing.into())?;

        let help = "Events that have left the sink's queues, by what became of them.";
        let mut family = out.encode_descriptor("sink_events", help, None, MetricType::Counter)?;
        for (sink, SinkStatus { delivered, refused, dropped, .. }) in sinks.iter() {
            for (outcome, count) in [("delivered", delivered), ("refused", refused), ("dropped", dropped)] {
                let labels = [("sink", sink.as_str()), ("outcome", outcome)];
                family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(count, None)?;
            }
        }
        Ok(())
    }
}

pub struct Metrics {
    pub responses: Family<Labels<2>, Counter>,
    pub request_duration: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub commit_duration: Histogram,
    pub clicks: Counter,
    pub click_log_age: Gauge<u64, AtomicU64>,
    pub creates_paused: Gauge,
    pub purges_waiting: Gauge,
    pub reviews_waiting: Gauge,
    pub limit_writers: Gauge,
    pub certificate_orders: OrderCounts,
    pub certificates_failing: Gauge,
    pub sinks: SinkMetrics,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            responses: Family::default(),
            request_duration: Family::new_with_constructor(latency),
            commit_duration: latency(),
            clicks: Counter::default(),
            click_log_age: Gauge::default(),
            creates_paused: Gauge::default(),
            purges_waiting: Gauge::default(),
            reviews_waiting: Gauge::default(),
            limit_writers: Gauge::default(),
            certificate_orders: OrderCounts::default(),
            certificates_failing: Gauge::default(),
            sinks: SinkMetrics::default(),
        };
        registry.register_collector(Box::new(metrics.sinks.clone()));
        registry.register("answers", "Responses, by route and status", metrics.responses.clone());
        registry.register("call_duration_seconds", "Time to respond to a request", metrics.request_duration.clone());
        registry.register(
            "commit_duration_seconds",
            "Time to store a group of links durably",
            metrics.commit_duration.clone(),
        );
        registry.register("clicks", "Clicks received from edges, repeats included", metrics.clicks.clone());
        registry.register(
            "click_log_age_seconds",
            "The age of the oldest clicks that have not been folded into their links' rows",
            metrics.click_log_age.clone(),
        );
        registry.register(
            "creates_paused",
            "1 while an edge holds links that the database lacks",
            metrics.creates_paused.clone(),
        );
        registry.register(
            "reviews_waiting",
            "Links in the review queue, up to 10,000",
            metrics.reviews_waiting.clone(),
        );
        registry.register("purges_waiting", "CDN purges that have not been sent", metrics.purges_waiting.clone());
        registry.register(
            "rate_limit_writers",
            "Writers that share the rate limits, or 0 while the database cannot say",
            metrics.limit_writers.clone(),
        );

        let OrderCounts { issued, failed } = metrics.certificate_orders.clone();
        registry.register("certificates_issued", "Certificates that this writer got from the CA", issued);
        registry.register(
            "certificate_orders_failed",
            "Attempts of this writer to get a certificate that failed",
            failed,
        );
        registry.register(
            "certificates_failing",
            "Hosts whose last certificate order failed",
            metrics.certificates_failing.clone(),
        );
        metrics
    }
}
