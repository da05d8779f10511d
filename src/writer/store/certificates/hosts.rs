//! Which hosts get certificates, and what admins see of them.

use tokio_postgres::Row;

use crate::link::time::Time;
use crate::wire::api::{CertificateState, HostCertificate};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::{column, optional_time, time_of};

/// The assignments that tell edges of a new value of `pem`. Edges keep the later of two entries, so the time must rise
/// even if the clock does not.
pub(super) const MARK_CHANGED: &str =
    "nonce = DEFAULT, changed_at = greatest(clock_timestamp(), changed_at + interval '1 millisecond')";
pub(super) const NEW_VERSION: &str = "UPDATE certificates_version SET version = DEFAULT";
const ERASE: &str = "pem = NULL, issuer = NULL, expires_at = NULL, renewal_id = NULL, error = NULL";
const MARK_CONFIGURED: &str = "UPDATE certificates SET configured_at = now() WHERE host = ANY ($1)";
/// Writers that have a host in their settings record that more often than this.
const CONFIGURED_TTL: &str = "interval '1 hour'";
/// Matches the IPv4 and IPv6 addresses among hosts, which get no certificates.
const IP_ADDRESS: &str = r"^[0-9.]+$|^\[";
const SHOWN_COLUMNS: &str = "host, issuer, expires_at, error, order_at, is_requested,
                             leased_until > now() AS is_leased, order_at <= now() OR pem IS NULL AS is_due";

fn shown(row: &Row) -> HostCertificate {
    let error: Option<String> = row.get("error");
    let state = if row.get("is_leased") {
        CertificateState::Ordering
    } else if error.is_some() && !row.get::<_, bool>("is_requested") {
        CertificateState::Failing
    } else if row.get("is_due") {
        CertificateState::Waiting
    } else {
        CertificateState::Valid
    };

    HostCertificate {
        host: row.get("host"),
        state,
        issuer: row.get("issuer"),
        expires_at: optional_time(row, "expires_at"),
        error,
        next_attempt_at: time_of(row.get("order_at")),
    }
}

impl Store {
    /// Begins a transaction that may change many rows of `certificates`, or both it and another table. One runs at a
    /// time, so they cannot deadlock.
    pub(super) async fn lock_certificates(&self) -> Result<Connection, StoreError> {
        let mut connection = self.jobs.get().await?;
        connection.begin("SELECT FROM certificates_version FOR UPDATE").await?;
        Ok(connection)
    }

    /// Gives a row to each registered domain and each of the `configured` hosts that lacks one, or has been removed.
    pub async fn add_certificate_hosts(&self, configured: &[String]) -> Result<(), StoreError> {
        let sql = "INSERT INTO certificates (host)
                   SELECT host FROM (SELECT host FROM domains WHERE id <> 0 AND NOT removed UNION SELECT unnest($1)) AS wanted
                   WHERE host !~ $2 AND NOT EXISTS (SELECT FROM certificates WHERE host = wanted.host AND NOT removed)
                   ON CONFLICT (host) DO UPDATE SET removed = false, order_at = greatest(now(), certificates.not_before)";
        let mut connection = self.lock_certificates().await?;
        connection.query(sql, &[&configured.to_vec(), &IP_ADDRESS]).await?;
        connection.query(MARK_CONFIGURED, &[&configured.to_vec()]).await?;
        connection.commit("").await
    }

    /// Erases the certificate and key of each host that is neither a registered domain nor in any writer's settings.
    /// With `removes_abandoned`, it also removes the hosts that no writer seems to be ordering: those whose certificate
    /// has expired, and those that have none and have been due for a day.
    pub async fn remove_certificate_hosts(
        &self,
        configured: &[String],
        removes_abandoned: bool,
    ) -> Result<(), StoreError> {
        // Without --acme there usually are no rows, and this then takes no lock.
        if self.jobs.query("SELECT FROM certificates WHERE NOT removed LIMIT 1", &[]).await?.is_empty() {
            return Ok(());
        }

        let sql = format!(
            "WITH gone AS (
                 UPDATE certificates SET removed = true, configured_at = NULL, is_requested = false, {ERASE}, {MARK_CHANGED}
                 WHERE NOT removed AND ($1 AND coalesce(expires_at, order_at + interval '1 day') < now() OR
                     coalesce(configured_at < now() - {CONFIGURED_TTL}, true)
                     AND host NOT IN (SELECT host FROM domains WHERE NOT removed))
                 RETURNING true)
             {NEW_VERSION} WHERE EXISTS (SELECT FROM gone)"
        );
        let mut connection = self.lock_certificates().await?;
        connection.query(MARK_CONFIGURED, &[&configured.to_vec()]).await?;
        connection.query(&sql, &[&removes_abandoned]).await?;
        connection.commit("").await
    }

    /// Makes an order due for each host whose last order went to another CA, whose limits no longer apply.
    pub async fn reorder_from(&self, directory: &str) -> Result<(), StoreError> {
        let sql = "UPDATE certificates SET directory = $1, renewal_id = NULL, order_at = now(), not_before = now(),
                       failures = 0, outages = 0, failures_refilled_at = now(), issues_refilled_at = now()
                   WHERE directory <> $1";
        let mut connection = self.lock_certificates().await?;
        connection.query(sql, &[&directory]).await?;
        connection.commit("").await
    }

    pub async fn certificates_after(
        &self,
        host: &str,
        only_failing: bool,
        limit: i64,
    ) -> Result<Vec<HostCertificate>, StoreError> {
        let sql = format!(
            "SELECT {SHOWN_COLUMNS} FROM certificates WHERE host > $1 AND NOT removed AND (NOT $2 OR error IS NOT NULL)
             ORDER BY host LIMIT $3"
        );
        Ok(column(&self.requests.query(&sql, &[&host, &only_failing, &limit]).await?, shown))
    }

    pub async fn certificate(&self, host: &str) -> Result<Option<HostCertificate>, StoreError> {
        let sql = format!("SELECT {SHOWN_COLUMNS} FROM certificates WHERE host = $1 AND NOT removed");
        Ok(self.requests.query(&sql, &[&host]).await?.first().map(shown))
    }

    /// Makes the host's order due, unless one is in progress. If the CA's limits forbid that, it changes nothing, and
    /// returns when they will allow it.
    pub async fn request_order(&self, host: &str) -> Result<Option<Time>, StoreError> {
        let sql = "WITH requested AS (
                       UPDATE certificates SET order_at = least(order_at, now()), is_requested = true
                       WHERE host = $1 AND NOT removed AND leased_until <= now() AND not_before <= now())
                   SELECT not_before FROM certificates WHERE host = $1 AND NOT removed AND not_before > now()";
        Ok(self.requests.commit(sql, &[&host]).await?.first().map(|row| time_of(row.get(0))))
    }
}
