//! Polling the writers for certificates, and saving those that change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use super::disk::{CertificateDir, Contents};
use super::status::CertificateStatus;
use crate::config::DataDir;
use crate::edge::blocking::blocking;
use crate::edge::writers::Writers;
use crate::link::time::Time;
use crate::telemetry::ErrorThrottle;
use crate::tls::{CertificateStore, ManagedCertificates, ServerTls};
use crate::wire::TLS_PATH;
use crate::wire::tls::TlsUpdate;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const NOT_PRIVATE: &str = "the writer does not send private keys over plain HTTP from another machine, so this edge \
    gets no certificates from --acme, and cannot resume other edges' TLS sessions; give the writer --tls-listen, and \
    this edge an https URL in --writer";

pub struct CertificateFollower {
    managed: ManagedCertificates,
    store: Arc<CertificateStore>,
    status: Arc<CertificateStatus>,
    /// Whether the edge has `--tls-cert` files, and so can serve HTTPS without a writer's certificates.
    has_files: bool,
    dir: CertificateDir,
    default_host: Option<String>,
    saved_default_host: Option<String>,
    unsaved_buckets: BTreeSet<u8>,
    refusals: ErrorThrottle,
}

impl CertificateFollower {
    /// Serves the certificates that are on disk.
    pub fn load(data_dir: &DataDir, tls: &ServerTls, has_files: bool, status: Arc<CertificateStatus>) -> Self {
        let dir = CertificateDir::new(data_dir);
        let Contents { buckets, default_host } = dir.load();

        let mut managed = ManagedCertificates::new(tls.clone());
        managed.replace(buckets);
        if let Some(host) = &default_host {
            tls.certificates.set_default_host(host);
        }
        status.count.store(managed.count() as u32, Relaxed);
        status.is_syncing.store(default_host.is_none(), Relaxed);

        Self {
            managed,
            store: tls.certificates.clone(),
            status,
            has_files,
            dir,
            saved_default_host: default_host.clone(),
            default_host,
            unsaved_buckets: BTreeSet::new(),
            refusals: ErrorThrottle::new("get private keys from the writer"),
        }
    }

    pub async fn run(mut self, writers: Writers) {
        let mut poll_errors = ErrorThrottle::new("get certificates");
        let mut save_errors = ErrorThrottle::new("save certificates");
        let mut next_expiry_check = Instant::now();
        self.parse_in_background();

        loop {
            if Instant::now() >= next_expiry_check {
                self.unsaved_buckets.extend(self.managed.drop_expired(Time::now()));
                next_expiry_check = Instant::now() + EXPIRY_CHECK_INTERVAL;
            }

            // The feed's follower reports a refused key, and notices when the key works again.
            let has_more = if writers.key.is_refused() { None } else { poll_errors.report(self.poll(&writers).await) };
            if has_more == Some(true) {
                continue;
            }

            if self.has_files || has_more.is_some() && self.managed.is_current() {
                self.status.is_syncing.store(false, Relaxed);
            }
            if has_more.is_some() && !self.unsaved_buckets.is_empty() {
                self.parse_in_background();
            }
            save_errors.report(self.save().await);
            self.status.count.store(self.managed.count() as u32, Relaxed);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn parse_in_background(&self) {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || store.parse_managed());
    }

    /// Returns true if the writer has more to send.
    async fn poll(&mut self, writers: &Writers) -> anyhow::Result<bool> {
        let request = self.managed.request();
        let response = writers.post(TLS_PATH, postcard::to_stdvec(&request)?.into()).await?;
        let update: TlsUpdate = postcard::from_bytes(&response).context("the writer's response is malformed")?;

        let is_private = update.secrets.is_some();
        let has_more = update.secrets.as_ref().is_some_and(|secrets| secrets.has_more);
        self.status.failing_hosts.store(update.failing_hosts, Relaxed);
        self.default_host = Some(update.default_host.clone());
        self.unsaved_buckets.extend(self.managed.apply(update, Time::now()));

        let is_behind = !self.managed.is_current();
        self.status.is_withheld.store(is_behind && !is_private, Relaxed);
        self.refusals.report(if is_private { Ok(()) } else { Err(anyhow!(NOT_PRIVATE)) });
        Ok(has_more || is_private && is_behind && request.digests.is_none())
    }

    /// What cannot be saved, as on a full disk, is still served, and is tried again after the next poll.
    async fn save(&mut self) -> anyhow::Result<()> {
        let buckets = self.unsaved_buckets.iter().map(|&number| (number, self.managed.bucket(number).clone()));
        // At the next start, a saved default host means that the first sync has finished.
        let is_due = !self.status.is_syncing() && self.default_host != self.saved_default_host;
        let default_host = self.default_host.clone().filter(|_| is_due);
        let contents = Contents { buckets: buckets.collect(), default_host };
        if contents.buckets.is_empty() && contents.default_host.is_none() {
            return Ok(());
        }

        let dir = self.dir.clone();
        blocking(move || dir.save(&contents)).await?;
        self.unsaved_buckets.clear();
        if is_due {
            self.saved_default_host.clone_from(&self.default_host);
        }
        Ok(())
    }
}
