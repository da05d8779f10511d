//! Giving TLS listeners the certificates, the secrets of session tickets and the default host.

use std::sync::Arc;

use arc_swap::ArcSwap;
use prometheus_client::metrics::gauge::Gauge;

use crate::link::time::Time;
use crate::link::{Host, PublicUrl};
use crate::tls::{ManagedCertificates, TicketSecret};
use crate::wire::tls::{BUCKETS, TlsRequest, TlsSecrets, TlsUpdate, combined_digest};
use crate::writer::error::ServiceError;
use crate::writer::store::{BucketSummary, Store, StoreError, TlsState};

/// A page ends with the bucket that takes it past this size.
const PAGE_BYTES_TARGET: i64 = 1 << 20;

struct Snapshot {
    state: TlsState,
    buckets: Vec<BucketSummary>,
}

/// Answers from a snapshot that a job refreshes, so an idle poll reads nothing from the database.
pub struct TlsDistribution {
    store: Store,
    default_host: String,
    snapshot: ArcSwap<Snapshot>,
    failing_hosts: Gauge,
}

/// Reads the state, after making the current and the next period's ticket secrets and deleting the old ones.
async fn read_state(store: &Store) -> Result<TlsState, StoreError> {
    let state = store.tls_state().await?;
    let in_use = TicketSecret::periods_in_use(state.now);
    let has_old = state.tickets.iter().any(|secret| !in_use.contains(&secret.period));
    let missing: Vec<_> = (TicketSecret::period_at(state.now)..=*in_use.end())
        .filter(|&period| state.tickets.iter().all(|secret| secret.period != period))
        .map(TicketSecret::generate)
        .collect();
    if missing.is_empty() && !has_old {
        return Ok(state);
    }

    store.rotate_ticket_secrets(&missing, in_use).await?;
    store.tls_state().await
}

impl TlsDistribution {
    pub async fn load(store: Store, public_url: &PublicUrl, failing_hosts: Gauge) -> Result<Self, StoreError> {
        let snapshot = Snapshot { state: read_state(&store).await?, buckets: store.bucket_summaries().await? };
        let default_host = Host::of(public_url.url()).map(|host| host.to_string()).unwrap_or_default();
        Ok(Self { store, default_host, snapshot: ArcSwap::from_pointee(snapshot), failing_hosts })
    }

    pub async fn refresh(&self) -> Result<(), StoreError> {
        let (old, state) = (self.snapshot.load_full(), read_state(&self.store).await?);
        // The version is read first, so a change between the two reads is seen again by the next refresh.
        let buckets = if state.certificates_version == old.state.certificates_version {
            old.buckets.clone()
        } else {
            self.store.bucket_summaries().await?
        };

        self.failing_hosts.set(state.failing_hosts.into());
        self.snapshot.store(Arc::new(Snapshot { state, buckets }));
        Ok(())
    }

    /// The next page for a listener. It has secrets only if `is_private` says that nobody else can read it.
    pub async fn update_for(&self, request: &TlsRequest, is_private: bool) -> Result<TlsUpdate, ServiceError> {
        if request.digests.as_ref().is_some_and(|digests| digests.len() != BUCKETS) {
            return Err(ServiceError::field("digests", format!("give {BUCKETS} of them")));
        }

        let snapshot = self.snapshot.load_full();
        Ok(TlsUpdate {
            default_host: self.default_host.clone(),
            digest: combined_digest(&Vec::from_iter(snapshot.buckets.iter().map(|bucket| bucket.digest))),
            failing_hosts: snapshot.state.failing_hosts,
            secrets: if is_private { Some(self.secrets_for(request, &snapshot).await?) } else { None },
        })
    }

    async fn secrets_for(&self, request: &TlsRequest, snapshot: &Snapshot) -> Result<TlsSecrets, StoreError> {
        let (mut numbers, mut bytes, mut has_more) = (Vec::new(), 0, false);
        for (number, (ours, &theirs)) in snapshot.buckets.iter().zip(request.digests.iter().flatten()).enumerate() {
            if ours.digest == theirs {
                continue;
            }
            if bytes >= PAGE_BYTES_TARGET {
                has_more = true;
                break;
            }
            numbers.push(number as u8);
            bytes += ours.bytes;
        }

        let buckets = if numbers.is_empty() { Vec::new() } else { self.store.certificate_buckets(&numbers).await? };
        // A bucket that is newer than the snapshot would be sent again and again, so the listener must wait for the
        // next refresh before it asks for more.
        has_more &= buckets.iter().all(|bucket| bucket.digest == snapshot.buckets[usize::from(bucket.number)].digest);

        let tickets = snapshot.state.tickets.iter().map(|secret| (secret.period, secret.bytes)).collect();
        Ok(TlsSecrets { tickets, buckets, has_more })
    }

    /// Brings this writer's own TLS listeners up to date.
    pub async fn update_own(&self, managed: &mut ManagedCertificates) -> Result<(), ServiceError> {
        loop {
            let request = managed.request();
            let update = self.update_for(&request, true).await?;
            let has_more = update.secrets.as_ref().is_some_and(|secrets| secrets.has_more);

            managed.apply(update, Time::now());
            if !has_more && (request.digests.is_some() || managed.is_current()) {
                return Ok(());
            }
        }
    }
}
