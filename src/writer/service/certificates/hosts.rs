//! Keeping the hosts that get certificates in step with the domains, and showing them to admins.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::config::ManagementHost;
use crate::link::time::Time;
use crate::link::{Host, quoted};
use crate::wire::api::{CertificateQuery, Certificates, HostCertificate};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{Store, StoreError};

const PAGE_HOSTS_MAX: u32 = 1000;
const PAGE_HOSTS_DEFAULT: u32 = 100;
/// How often the hosts are brought up to date even if no domain has changed.
const UPDATE_INTERVAL: Duration = Duration::from_secs(60);

struct LastUpdate {
    domains_rev: i64,
    at: Instant,
}

pub struct CertificateService {
    store: Store,
    settings: Arc<SettingsCache>,
    /// Whether this writer has `--acme`.
    is_enabled: bool,
    /// The host of the public URL, and the management host.
    configured: Vec<String>,
    last_update: Mutex<Option<LastUpdate>>,
}

impl CertificateService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, management_host: &ManagementHost, is_enabled: bool) -> Self {
        let mut configured = Vec::from_iter(Host::of(settings.get().public_url.url()).map(|host| host.to_string()));
        if let ManagementHost::Only(host) = management_host {
            configured.push(host.to_string());
        }
        Self { store, settings, is_enabled, configured, last_update: Mutex::default() }
    }

    /// Adds the hosts that need certificates, and erases the certificates of those that no longer do.
    ///
    /// Without `--acme` it only erases, and that includes expired certificates: nothing will renew them, and they would
    /// be chosen before a wildcard from `--tls-cert`.
    pub async fn update_hosts(&self) -> Result<(), StoreError> {
        let mut last = self.last_update.lock().await;
        let domains_rev = self.settings.get().domains_rev();
        if last.as_ref().is_some_and(|last| last.domains_rev == domains_rev && last.at.elapsed() < UPDATE_INTERVAL) {
            return Ok(());
        }

        if self.is_enabled {
            self.store.add_certificate_hosts(&self.configured).await?;
        }
        self.store.remove_certificate_hosts(&self.configured, !self.is_enabled).await?;
        *last = Some(LastUpdate { domains_rev, at: Instant::now() });
        Ok(())
    }

    /// Makes sure that a domain which any writer has just added or removed is reflected.
    async fn catch_up(&self) -> Result<(), StoreError> {
        self.settings.refresh().await?;
        self.update_hosts().await
    }

    pub async fn list(&self, query: &CertificateQuery) -> Result<Certificates, ServiceError> {
        let limit = query.limit.unwrap_or(PAGE_HOSTS_DEFAULT);
        if !(1..=PAGE_HOSTS_MAX).contains(&limit) {
            return Err(ServiceError::field("limit", format!("give a number from 1 to {PAGE_HOSTS_MAX}")));
        }
        let after = query.cursor.as_deref().unwrap_or_default();
        if !after.is_empty() && after.parse::<Host>().is_err() {
            return Err(ServiceError::field("cursor", "pass the next_cursor of the previous page"));
        }

        self.catch_up().await?;
        let mut certificates =
            self.store.certificates_after(after, query.failing == Some(true), i64::from(limit) + 1).await?;
        let has_more = certificates.len() > limit as usize;
        certificates.truncate(limit as usize);
        let next_cursor = certificates.last().filter(|_| has_more).map(|last| last.host.clone());
        Ok(Certificates { certificates, next_cursor })
    }

    /// `default` names the host of the public URL.
    pub async fn read(&self, name: &str) -> Result<HostCertificate, ServiceError> {
        let host = match name {
            "default" => self.configured.first().cloned().unwrap_or_default(),
            _ => name.parse::<Host>().map_err(|cause| ServiceError::field("host", cause))?.to_string(),
        };
        self.catch_up().await?;

        self.store.certificate(&host).await?.ok_or_else(|| {
            let why = if self.is_enabled {
                "only the installation's own host names and its registered domains get one"
            } else {
                "the server was started without --acme"
            };
            ServiceError::not_found(format!("{} has no automatic certificate: {why}", quoted(name)))
        })
    }

    /// Has the host's certificate ordered now. If an order is in progress, that order is the renewal.
    pub async fn renew(&self, name: &str) -> Result<HostCertificate, ServiceError> {
        let host = self.read(name).await?.host;
        if !self.is_enabled {
            return Err(ServiceError::conflict("certificates are not renewed: the server was started without --acme"));
        }

        if let Some(allowed_at) = self.store.request_order(&host).await? {
            let retry_after_seconds = (allowed_at.unix_ms() - Time::now().unix_ms()).max(0) as u64 / 1000 + 1;
            let message = format!("the CA's rate limits allow no further order for {host} until {allowed_at:.0}");
            return Err(ServiceError::new(ErrorKind::RateLimited { retry_after_seconds }, message));
        }
        self.read(&host).await
    }

    /// What to answer the CA, if an order in progress has this token.
    pub async fn challenge_response(&self, token: &str) -> Result<Option<String>, ServiceError> {
        Ok(self.store.challenge_response(token).await?)
    }
}
