//! Leasing a host for an order, storing the outcome, and scheduling by the CA's renewal information.

use std::time::Duration;

use super::hosts::{MARK_CHANGED, NEW_VERSION};
use crate::link::time::Time;
use crate::writer::model::{IssuedCertificate, NextOrder, OrderHistory, OrderLease};
use crate::writer::store::edges::IS_LIVE;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::{column, time_of};

/// How soon after its writer is killed an order can be started again.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// An order for a customer's domain that has failed before, has no valid certificate to renew, and that no admin has
/// asked for since.
const IS_RETRY: &str =
    "(failures > 0 AND coalesce(expires_at <= now(), true) AND NOT is_requested AND configured_at IS NULL)";

/// The token bucket that limits an account's new orders, across all writers.
pub struct OrderBudget {
    pub refill_ms: i64,
    pub burst: i64,
    /// How much of `burst` retries may use. The rest is kept for new hosts and renewals.
    pub retry_burst: i64,
}

pub struct RenewalCheck {
    pub host: String,
    pub renewal_id: String,
}

fn lease_end() -> String {
    format!("now() + interval '{} seconds'", LEASE_DURATION.as_secs())
}

/// Selects the hosts that may be ordered now, for the directory `$1`.
fn due_hosts_sql(budget: &OrderBudget) -> String {
    let OrderBudget { refill_ms, burst, retry_burst } = budget;
    let has_token = |burst: &i64| {
        format!(
            "(SELECT greatest(orders_refilled_at, now()) <= now() + ({burst} - 1) * interval '{refill_ms} milliseconds'
              FROM acme_accounts WHERE directory = $1)"
        )
    };
    format!(
        "SELECT host FROM certificates WHERE NOT removed AND order_at <= now() AND leased_until <= now()
             AND {} AND (NOT {IS_RETRY} OR {})",
        has_token(burst),
        has_token(retry_burst)
    )
}

impl Store {
    pub async fn has_live_edge(&self) -> Result<bool, StoreError> {
        Ok(!self.jobs.query(&format!("SELECT FROM edges WHERE {IS_LIVE} LIMIT 1"), &[]).await?.is_empty())
    }

    /// Leases the most urgent host whose order is due, and takes a token from the account's budget.
    pub async fn lease_order(&self, directory: &str, budget: &OrderBudget) -> Result<Option<OrderLease>, StoreError> {
        let due_hosts = due_hosts_sql(budget);
        if self.jobs.query(&format!("{due_hosts} LIMIT 1"), &[&directory]).await?.is_empty() {
            return Ok(None);
        }

        // The installation's own hosts come first, then renewals, then new hosts, and then retries. Among new hosts
        // the newest is first, so that one which an admin has just added does not wait for an import of thousands.
        let sql = format!(
            "WITH next AS (
                      {due_hosts} ORDER BY configured_at IS NULL, {IS_RETRY}, pem IS NULL,
                          CASE WHEN pem IS NULL AND NOT {IS_RETRY} THEN order_at END DESC, order_at
                      LIMIT 1),
                  spent AS (
                      UPDATE acme_accounts SET orders_refilled_at = greatest(orders_refilled_at, now()) + $3 * interval '1 millisecond'
                      WHERE directory = $1 AND EXISTS (SELECT FROM next))
             UPDATE certificates SET lease = $2, leased_until = {} WHERE host = (SELECT host FROM next)
             RETURNING host, renewal_id, failures, outages, failures_refilled_at, issues_refilled_at",
            lease_end()
        );
        let id: i64 = rand::random();
        let mut connection = self.lock_certificates().await?;
        let rows = connection.query(&sql, &[&directory, &id, &budget.refill_ms]).await?;
        connection.commit("").await?;

        Ok(rows.first().map(|row| OrderLease {
            id,
            host: row.get("host"),
            replaces: row.get("renewal_id"),
            history: OrderHistory {
                failures: row.get::<_, i32>("failures") as u32,
                outages: row.get::<_, i32>("outages") as u32,
                failures_refilled_at: time_of(row.get("failures_refilled_at")),
                issues_refilled_at: time_of(row.get("issues_refilled_at")),
            },
        }))
    }

    /// Gives back the token of an attempt that sent no order.
    pub async fn refund_order(&self, directory: &str, budget: &OrderBudget) -> Result<(), StoreError> {
        let sql = "UPDATE acme_accounts SET orders_refilled_at = orders_refilled_at - $2 * interval '1 millisecond'
                   WHERE directory = $1";
        self.jobs.query(sql, &[&directory, &budget.refill_ms]).await.map(drop)
    }

    /// Returns false if the lease has lapsed, and the host has been leased again.
    pub async fn extend_lease(&self, lease: &OrderLease) -> Result<bool, StoreError> {
        let sql = format!(
            "UPDATE certificates SET leased_until = {} WHERE host = $1 AND lease = $2 RETURNING true",
            lease_end()
        );
        Ok(!self.jobs.query(&sql, &[&lease.host, &lease.id]).await?.is_empty())
    }

    pub async fn set_challenge(&self, lease: &OrderLease, token: &str, response: &str) -> Result<(), StoreError> {
        let sql =
            "UPDATE certificates SET (challenge_token, challenge_response) = ($3, $4) WHERE host = $1 AND lease = $2";
        self.jobs.query(sql, &[&lease.host, &lease.id, &token, &response]).await.map(drop)
    }

    pub async fn challenge_response(&self, token: &str) -> Result<Option<String>, StoreError> {
        let sql = "SELECT challenge_response FROM certificates WHERE challenge_token = $1 AND NOT removed";
        Ok(self.requests.query(sql, &[&token]).await?.first().map(|row| row.get(0)))
    }

    /// Stores the certificate or the error, and ends the lease. A host that has been removed meanwhile gets neither.
    ///
    /// A certificate is stored even if the lease has lapsed, as in an outage of the database. That ends the later order.
    pub async fn finish_order(
        &self,
        lease: &OrderLease,
        directory: &str,
        outcome: Result<&IssuedCertificate, &str>,
        next: &NextOrder,
    ) -> Result<(), StoreError> {
        let mut connection = self.lock_certificates().await?;

        if let Ok(issued) = outcome {
            let sql = format!(
                "UPDATE certificates SET (pem, issuer, expires_at, renewal_id, check_at) = ($3, $4, $5, $6, now()), lease = $2,
                     {MARK_CHANGED}
                 WHERE host = $1 AND NOT removed"
            );
            let IssuedCertificate { pem, issuer, expires_at, renewal_id, .. } = issued;
            connection.query(&sql, &[&lease.host, &lease.id, pem, issuer, &expires_at.timestamp(), renewal_id]).await?;
            connection.query(NEW_VERSION, &[]).await?;
        }

        let sql = "UPDATE certificates SET error = CASE WHEN NOT removed THEN $3 END, is_requested = false,
                       (directory, order_at, not_before) = ($4, $5, $6),
                       (failures, outages, failures_refilled_at, issues_refilled_at) = ($7, $8, $9, $10),
                       lease = NULL, leased_until = DEFAULT, challenge_token = NULL, challenge_response = NULL
                   WHERE host = $1 AND lease = $2";
        let params: [&dyn Param; 10] = [
            &lease.host,
            &lease.id,
            &outcome.err(),
            &directory,
            &next.at.timestamp(),
            &next.not_before.timestamp(),
            &(next.history.failures as i32),
            &(next.history.outages as i32),
            &next.history.failures_refilled_at.timestamp(),
            &next.history.issues_refilled_at.timestamp(),
        ];
        connection.query(sql, &params).await?;
        connection.commit("").await
    }

    /// Takes some certificates whose renewal information is due to be read. Each is due again at `retry_at`, unless
    /// `finish_renewal_check` is called for it.
    pub async fn take_renewal_checks(
        &self,
        directory: &str,
        limit: i64,
        retry_at: Time,
    ) -> Result<Vec<RenewalCheck>, StoreError> {
        let sql = "UPDATE certificates SET check_at = $3 WHERE host = ANY (ARRAY(
                       SELECT host FROM certificates WHERE renewal_id IS NOT NULL AND check_at <= now()
                           AND directory = $1 AND expires_at > now()
                       ORDER BY check_at LIMIT $2 FOR UPDATE SKIP LOCKED))
                   RETURNING host, renewal_id";
        let rows = self.jobs.query(sql, &[&directory, &limit, &retry_at.timestamp()]).await?;
        Ok(column(&rows, |row| RenewalCheck { host: row.get(0), renewal_id: row.get(1) }))
    }

    /// Moves the renewal to `renew_at`, unless it is due already or is backing off. A time in the certificate's last
    /// twentieth is not followed, because a failure then would leave no time to try again.
    pub async fn finish_renewal_check(
        &self,
        check: &RenewalCheck,
        renew_at: Option<Time>,
        check_at: Time,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE certificates SET check_at = $4, order_at = CASE
                       WHEN $3 IS NULL OR order_at <= now() OR error IS NOT NULL THEN order_at
                       ELSE greatest(not_before, least($3, expires_at - (expires_at - changed_at) / 20)) END
                   WHERE host = $1 AND renewal_id = $2";
        let (renew_at, check_at) = (renew_at.map(Time::timestamp), check_at.timestamp());
        self.jobs.query(sql, &[&check.host, &check.renewal_id, &renew_at, &check_at]).await.map(drop)
    }
}
