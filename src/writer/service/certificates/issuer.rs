//! Ordering the certificates that are due, and reading the CA's renewal information.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures_util::future::join_all;
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::{sleep, timeout};

use super::schedule::{self, ORDER_BUDGET};
use crate::config::AcmeSettings;
use crate::link::time::{HOUR_MS, Time};
use crate::writer::acme::{AcmeError, AcmeOrder, AcmeSession, Ca, generate_account_key};
use crate::writer::metrics::OrderCounts;
use crate::writer::model::{AcmeAccount, IssuedCertificate, NextOrder, OrderLease};
use crate::writer::store::{LEASE_DURATION, OrderBudget, RenewalCheck, Store, StoreError};

const CONCURRENT_ORDERS_MAX: usize = 64;
/// With one step a second, this keeps a writer well under Let's Encrypt's limits on requests.
const ORDERS_PER_STEP: usize = 4;
const CHECKS_PER_STEP: i64 = 16;
/// For the part of an order after it is made. Each request has its own timeout too.
const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a writer that has just started waits for an edge, at which the CA could reach it.
const EDGE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many times, a second apart, to try storing an order's outcome.
const STORE_ATTEMPTS: usize = 300;

enum Outcome {
    Issued(IssuedCertificate),
    /// The CA refused the order, or the order failed after it was made.
    Failed(AcmeError),
    /// No order was made.
    Unavailable(AcmeError),
}

pub struct CertificateIssuer {
    store: Store,
    ca: Ca,
    email: Option<String>,
    counts: OrderCounts,
    slots: Arc<Semaphore>,
    started: Instant,
    /// Set once the certificates from another CA have been made due.
    has_reordered: OnceCell<()>,
    /// When the account's row was last made sure of. A restore may take it away.
    account_added: Mutex<Option<Instant>>,
    /// Held while the account is registered or its email address is changed.
    registering: Mutex<()>,
}

fn database_error(error: StoreError) -> AcmeError {
    AcmeError::new(format!("the database is unavailable: {error}"))
}

impl CertificateIssuer {
    pub fn new(store: Store, settings: &AcmeSettings, counts: OrderCounts) -> anyhow::Result<Self> {
        Ok(Self {
            store,
            ca: Ca::new(settings.acme_directory.clone())?,
            email: settings.acme_email.clone(),
            counts,
            slots: Arc::new(Semaphore::new(CONCURRENT_ORDERS_MAX)),
            started: Instant::now(),
            has_reordered: OnceCell::new(),
            account_added: Mutex::default(),
            registering: Mutex::default(),
        })
    }

    fn directory(&self) -> &str {
        self.ca.directory.as_str()
    }

    /// Starts a few of the orders that are due, each as a task of its own.
    pub async fn start_orders(self: &Arc<Self>) -> Result<(), StoreError> {
        // Only once, or two writers with different CAs would replace each other's certificates for ever.
        self.has_reordered.get_or_try_init(|| self.store.reorder_from(self.directory())).await?;
        self.add_account().await?;
        if self.started.elapsed() < EDGE_TIMEOUT && !self.store.has_live_edge().await? {
            return Ok(());
        }

        for _ in 0..ORDERS_PER_STEP {
            // A host that has failed before may be slow to fail again, so retries get only half of the slots.
            let takes_retries = self.slots.available_permits() > CONCURRENT_ORDERS_MAX / 2;
            let budget = if takes_retries { ORDER_BUDGET } else { OrderBudget { retry_burst: 0, ..ORDER_BUDGET } };

            let Ok(slot) = self.slots.clone().try_acquire_owned() else { break };
            let Some(lease) = self.store.lease_order(self.directory(), &budget).await? else { break };
            let issuer = self.clone();
            tokio::spawn(async move {
                tokio::select! {
                    outcome = issuer.order(&lease) => issuer.store_outcome(&lease, outcome).await,
                    () = issuer.until_lost(&lease) => {}
                }
                drop(slot);
            });
        }
        Ok(())
    }

    async fn add_account(&self) -> Result<(), StoreError> {
        let mut added = self.account_added.lock().await;
        if added.is_none_or(|added| added.elapsed() > Duration::from_secs(60)) {
            self.store.add_acme_account(self.directory(), &generate_account_key()).await?;
            *added = Some(Instant::now());
        }
        Ok(())
    }

    /// Keeps extending the lease, and returns if it has passed to another order.
    async fn until_lost(&self, lease: &OrderLease) {
        loop {
            sleep(LEASE_DURATION / 5).await;
            if matches!(self.store.extend_lease(lease).await, Ok(false)) {
                return;
            }
        }
    }

    async fn store_outcome(&self, lease: &OrderLease, outcome: Outcome) {
        let next = self.log_and_schedule(lease, &outcome);
        let result = match &outcome {
            Outcome::Issued(issued) => Ok(issued),
            Outcome::Failed(error) | Outcome::Unavailable(error) => Err(error.message.as_str()),
        };

        // The CA allows a host few certificates, so one must not be lost to a short outage of the database.
        for attempt in 0..STORE_ATTEMPTS {
            match self.store.finish_order(lease, self.directory(), result, &next).await {
                Ok(()) => return,
                Err(error) if attempt == 0 => tracing::warn!("cannot store the order for {} yet: {error}", lease.host),
                Err(_) => {}
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn log_and_schedule(&self, lease: &OrderLease, outcome: &Outcome) -> NextOrder {
        let (OrderLease { host, history, .. }, now) = (lease, Time::now());
        let (error, next) = match outcome {
            Outcome::Issued(issued) => {
                tracing::info!("got a certificate for {host}, which expires at {}", issued.expires_at);
                self.counts.issued.inc();
                return schedule::after_issue(*history, issued.starts_at, issued.expires_at, now);
            }
            Outcome::Failed(error) => (error, schedule::after_failure(*history, error.retry_at, now)),
            Outcome::Unavailable(error) => (error, schedule::after_outage(*history, error.retry_at, now)),
        };
        tracing::warn!("cannot get a certificate for {host}, and will try again at {:.0}: {error}", next.at);
        self.counts.failed.inc();
        next
    }

    async fn order(&self, lease: &OrderLease) -> Outcome {
        let session = match self.open_session().await {
            Ok(session) => session,
            Err(error) => {
                // If this fails, the budget is only a little smaller than it could be.
                let _ = self.store.refund_order(self.directory(), &ORDER_BUDGET).await;
                return Outcome::Unavailable(error);
            }
        };

        let order = match session.new_order(&lease.host, lease.replaces.as_deref()).await {
            Ok(order) => order,
            Err(error) if error.is_refusal("accountDoesNotExist") => {
                // The CA has lost its data. The next attempt registers the key again, or else ends up here again.
                let _ = self.store.set_acme_registration(self.directory(), None, None).await;
                return Outcome::Unavailable(error);
            }
            Err(error) if error.refusal.is_some() => return Outcome::Failed(error),
            Err(error) => return Outcome::Unavailable(error),
        };

        match timeout(ORDER_TIMEOUT, self.complete(lease, order)).await {
            Ok(Ok(issued)) => Outcome::Issued(issued),
            Ok(Err(error)) => Outcome::Failed(error),
            Err(_) => Outcome::Failed(AcmeError::new("the CA did not finish the order in time")),
        }
    }

    async fn complete(&self, lease: &OrderLease, mut order: AcmeOrder) -> Result<IssuedCertificate, AcmeError> {
        if let Some(challenge) = order.challenge().await? {
            self.store.set_challenge(lease, &challenge.token, &challenge.response).await.map_err(database_error)?;
        }
        order.complete(&lease.host).await
    }

    async fn account(&self) -> Result<AcmeAccount, AcmeError> {
        let account = self.store.acme_account(self.directory()).await.map_err(database_error)?;
        account.ok_or_else(|| AcmeError::new("the database has lost the ACME account"))
    }

    /// Registers the account first, or changes its email address, if that is needed.
    async fn open_session(&self) -> Result<AcmeSession, AcmeError> {
        let account = self.account().await?;
        if account.url.is_some() && account.email == self.email {
            return AcmeSession::open(&self.ca, &account).await;
        }

        let _registering = self.registering.lock().await;
        let mut account = self.account().await?;
        let session = AcmeSession::open(&self.ca, &account).await?;
        if account.email != self.email {
            match session.set_email(self.email.as_deref()).await {
                Ok(()) => account.email.clone_from(&self.email),
                // Certificates matter more than the address.
                Err(error) => tracing::error!("cannot give --acme-email to the CA: {error}"),
            }
        }

        let (url, email) = (Some(session.account_url()), account.email.as_deref());
        self.store.set_acme_registration(self.directory(), url, email).await.map_err(database_error)?;
        Ok(session)
    }

    /// Reads the renewal information of a few certificates, and schedules their renewals by it.
    pub async fn check_renewals(&self) -> anyhow::Result<()> {
        let retry_at = schedule::after(Time::now(), HOUR_MS);
        let checks = self.store.take_renewal_checks(self.directory(), CHECKS_PER_STEP, retry_at).await?;
        if checks.is_empty() {
            return Ok(());
        }

        let url = self.ca.renewal_info_url().await?;
        join_all(checks.iter().map(|check| self.check_renewal(url.as_deref(), check))).await.into_iter().collect()
    }

    async fn check_renewal(&self, renewal_info_url: Option<&str>, check: &RenewalCheck) -> anyhow::Result<()> {
        let window = match renewal_info_url {
            Some(url) => {
                let window = self.ca.renewal_window(url, &check.renewal_id).await;
                Some(window.map_err(|error| anyhow!("{}: {error:#}", check.host))?)
            }
            None => None,
        };

        let renew_at = window.map(|window| schedule::renewal_time(&window, &check.renewal_id));
        let check_at = schedule::next_renewal_check(window.as_ref(), Time::now());
        Ok(self.store.finish_renewal_check(check, renew_at, check_at).await?)
    }
}
