//! Serving the feed to edges, and recording each edge's position in it.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::entry_signer::EntrySigner;
use crate::link::{labels, quoted};
use crate::wire::api::{Edge, EdgeState};
use crate::wire::feed::FeedRequest;
use crate::wire::fetch::{ClickedPage, ClickedRequest, LOOKUPS_MAX, WantedCode};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{CursorMismatch, FeedPage, Lookups, ReadKind, Store};

/// How often an edge's position is stored while it advances. The next constant applies while it does not.
const REPORT_INTERVAL_ACTIVE: Duration = Duration::from_millis(150);
const REPORT_INTERVAL_IDLE: Duration = Duration::from_secs(2);
const EDGES_MAX: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// An edge's position as this writer last stored it.
struct LastReport {
    rev: u64,
    is_synced: bool,
    stored_at: Instant,
}

pub struct ReplicationService {
    store: Store,
    settings: Arc<SettingsCache>,
    entry_signer: EntrySigner,
    /// By edge id.
    last_reports: Mutex<LruCache<String, LastReport>>,
}

impl ReplicationService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, entry_signer: EntrySigner) -> Self {
        Self { store, settings, entry_signer, last_reports: Mutex::new(LruCache::sparse(EDGES_MAX)) }
    }

    pub async fn edges(&self) -> Result<Vec<Edge>, ServiceError> {
        Ok(self.store.edges().await?)
    }

    /// Lets an edge that is ahead or foreign drop its table and sync from the start.
    pub async fn dismiss_edge(&self, id: &str) -> Result<(), ServiceError> {
        if id.contains('\0') || !self.store.dismiss_edge(id).await? {
            return Err(ServiceError::not_found(format!("no edge with the id {} is ahead or foreign", quoted(id))));
        }
        self.settings.refresh().await?;
        Ok(())
    }

    pub async fn clicked_page(&self, request: &ClickedRequest) -> Result<ClickedPage, ServiceError> {
        if request.after.as_ref().is_some_and(|WantedCode(_, code)| code.contains('\0')) {
            return Err(ServiceError::field("after", "a code cannot contain a NUL"));
        }
        let read = |store: Store| async move { store.clicked_page(request).await };
        Ok(self.store.read_on_replica(ReadKind::Sync, read).await?)
    }

    /// Whether the edge's position is due to be stored. If so, the caller must store it.
    fn claim_report(&self, edge: &FeedRequest) -> bool {
        let mut last_reports = self.last_reports.lock().expect("no thread panics");
        let is_due = last_reports.get(&edge.id).is_none_or(|last| {
            let interval = if last.rev == edge.cursor.rev { REPORT_INTERVAL_IDLE } else { REPORT_INTERVAL_ACTIVE };
            last.is_synced != edge.is_synced || last.stored_at.elapsed() >= interval
        });
        if is_due {
            let report = LastReport { rev: edge.cursor.rev, is_synced: edge.is_synced, stored_at: Instant::now() };
            last_reports.put(edge.id.clone(), report);
        }
        is_due
    }

    /// The encoded page of the feed that follows the edge's cursor.
    pub async fn feed(&self, edge: FeedRequest) -> Result<Vec<u8>, ServiceError> {
        if [&edge.id, &edge.name].iter().any(|text| !labels::line(text, 200).is_ok_and(|line| line.is_some())) {
            return Err(ServiceError::invalid("an edge's id and name must each be one line of at most 200 bytes"));
        }
        let lookups = edge.bounded.as_ref().map_or(Some(Lookups::default()), |bounded| Lookups::new(&bounded.wanted));
        let lookups =
            lookups.ok_or_else(|| ServiceError::invalid(format!("a read may look up at most {LOOKUPS_MAX} codes")))?;

        let start_over =
            |why| Err(ServiceError::new(ErrorKind::EdgeMustResync, format!("{why}; the edge must sync afresh")));
        let (state, cause) = match self.store.feed_page(&edge, &lookups).await? {
            Ok(FeedPage { mut header, records }) => {
                for entry in &mut header.entries {
                    self.entry_signer.sign(entry);
                }

                // An edge that rebuilds a shard reads the feed from the start, which says nothing about its real
                // position.
                if !edge.is_refill && !edge.only_fetches() && self.claim_report(&edge) {
                    let state = if edge.is_synced { EdgeState::Following } else { EdgeState::Syncing };
                    let store = self.store.clone();
                    tokio::spawn(async move { store.report_edge(&edge, state).await });
                }
                // Domains can be megabytes of JSON, so other requests are moved off this thread while they are encoded.
                let encode = || header.encode(&records);
                return Ok(if header.domains.len() > 1 { tokio::task::block_in_place(encode) } else { encode() });
            }
            Err(CursorMismatch::Forgotten) => {
                return start_over("the database no longer remembers the last commit that this edge saw");
            }
            Err(CursorMismatch::Ahead) => (
                EdgeState::Ahead,
                "the database lacks commits that this edge has seen, as after a restore from a backup",
            ),
            Err(CursorMismatch::Foreign) => (EdgeState::Foreign, "this edge's table came from another database"),
        };
        if edge.is_refill || !edge.only_fetches() && self.store.report_edge(&edge, state).await? {
            return start_over("this edge's table has been dismissed");
        }
        self.settings.refresh().await?;
        let advice = "the edge may hold the only copy of some links, so it keeps serving them and applies no changes; see `carom edges`";
        Err(ServiceError::new(ErrorKind::EdgeDiverged, format!("{cause}; {advice}")))
    }
}
