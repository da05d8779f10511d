//! The two requests that an edge makes for events: learning the sinks, and shipping a spool's clicks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::link::DomainId;

pub const SINKS_PATH: &str = "/edge/v1/sinks";
pub const EVENTS_PATH: &str = "/edge/v1/events";

/// All that an edge knows of a sink that takes clicks. It has no URL and no credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkRoute {
    pub id: i64,
    /// It belongs to `carom events tail`, so it must not outlive the edge's contact with the writers.
    pub is_temporary: bool,
    pub domain: Option<DomainId>,
    pub owner_id: Option<u64>,
    /// It has a filter that an edge cannot always apply. This never changes for a sink.
    pub needs_inbox: bool,
    pub includes_ip: bool,
    pub includes_user_agent: bool,
    pub includes_referrer_url: bool,
}

/// Equal for equal lists. Both sides sort their routes by id.
pub fn routes_version(routes: &[SinkRoute]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(routes).expect("routes are plain data"))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SinksRequest {
    pub edge_id: String,
    /// That of the last response that the edge has applied.
    pub version: Option<u64>,
    /// For the spools that have news. A sink's first report also says that the edge is recording for it.
    pub reports: Vec<SpoolReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SinksResponse {
    pub version: u64,
    /// `None` if the edge has this version already.
    pub routes: Option<Vec<SinkRoute>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpoolReport {
    pub sink: i64,
    pub status: SpoolStatus,
    /// Whether the last attempt failed.
    pub is_failing: bool,
    /// The last failure or refusal since the edge started.
    pub last_error: Option<DeliveryError>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryError {
    pub message: String,
    pub at_ms: i64,
}

/// The counts are of events, since the spool was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpoolStatus {
    /// Random and never 0, so that a spool that was lost and made again has counts of its own.
    pub spool_id: i64,
    pub waiting: u64,
    /// When the oldest waiting click was made.
    pub oldest_ms: Option<i64>,
    pub delivered: u64,
    pub refused: u64,
    pub dropped: u64,
}

/// The query of a request whose body is consecutive batches from a sink's spool.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shipment {
    pub sink: i64,
    /// The position of the first click to deliver. The clicks before it are done.
    pub from: u64,
    /// Deliver nothing, and say which clicks pass the sink's filters.
    #[serde(default)]
    pub filter_only: bool,
}

/// How far a writer got with a shipment. A sink's failure is told here and not by a status, which would make the edge
/// turn to another writer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// How many clicks need not be sent again: those below, and those that the sink's filters left out.
    pub done: u64,
    pub delivered: u64,
    pub refused: u64,
    pub dropped: u64,
    /// For `filter_only`: the clicks that pass, in order, counted from `from`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<u32>,
    /// Why the last of the refused clicks was refused.
    pub refusal: Option<String>,
    /// Why the next click could not be delivered.
    pub error: Option<String>,
    pub retry_after_ms: Option<u64>,
}

/// The pauses between attempts on a sink that is failing.
pub struct Backoff;

impl Backoff {
    const FIRST: Duration = Duration::from_millis(250);
    const MAX: Duration = Duration::from_secs(4);
    const RETRY_AFTER_MAX: Duration = Duration::from_secs(300);

    /// `failures` counts the earlier failures in a row. `retry_after` is what the sink has asked for.
    pub fn pause(failures: u32, retry_after: Option<Duration>) -> Duration {
        let own = Self::MAX.min(Self::FIRST * (1 << failures.min(8)));
        own.max(retry_after.unwrap_or_default().min(Self::RETRY_AFTER_MAX))
    }
}
