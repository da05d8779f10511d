//! Brings the schema up to date. Never edit a released migration: add a new one to the end of [`MIGRATIONS`].

use std::hash::{Hash, Hasher};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use siphasher::sip::SipHasher13;

use super::clicks::move_old_clicks;
use super::links::spellings;
use super::pools::Store;
use super::postgres::{Connection, Connector, StoreError};
use crate::config::Secret;

const MIGRATIONS: &[Migration] = &[
    Migration { version: 1, name: "links", sql: include_str!("migrations/V1__links.sql") },
    Migration { version: 2, name: "safe_defaults", sql: include_str!("migrations/V2__safe_defaults.sql") },
    Migration { version: 3, name: "click_log", sql: include_str!("migrations/V3__click_log.sql") },
    Migration { version: 4, name: "distribution", sql: include_str!("migrations/V4__distribution.sql") },
    Migration { version: 5, name: "shared_limits", sql: include_str!("migrations/V5__shared_limits.sql") },
    Migration { version: 6, name: "link_rules", sql: include_str!("migrations/V6__link_rules.sql") },
    Migration { version: 7, name: "guarded_links", sql: include_str!("migrations/V7__guarded_links.sql") },
    Migration { version: 8, name: "sinks", sql: include_str!("migrations/V8__sinks.sql") },
    Migration { version: 9, name: "event_outbox", sql: include_str!("migrations/V9__event_outbox.sql") },
    Migration { version: 10, name: "abuse", sql: include_str!("migrations/V10__abuse.sql") },
    Migration { version: 11, name: "audit", sql: include_str!("migrations/V11__audit.sql") },
    Migration { version: 12, name: "key_details", sql: include_str!("migrations/V12__key_details.sql") },
    Migration { version: 13, name: "bulk_jobs", sql: include_str!("migrations/V13__bulk_jobs.sql") },
];

/// Has a row for each migration that has been applied. Every release reads it to recognise a newer schema.
const CREATE_HISTORY_TABLE: &str = "CREATE TABLE IF NOT EXISTS carom_migrations (
    version int4 PRIMARY KEY, name varchar(255), applied_on varchar(255), checksum varchar(255))";

/// The advisory lock that makes writers which start together migrate one at a time.
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"caromddl");

struct Migration {
    version: i32,
    name: &'static str,
    sql: &'static str,
}

impl Migration {
    /// Existing databases store this value, so the way it is computed must not change.
    fn checksum(&self) -> String {
        let mut hasher = SipHasher13::new();
        (self.name, self.version, self.sql).hash(&mut hasher);
        hasher.finish().to_string()
    }

    /// A statement ends with a line whose last character is a semicolon, unless that is in a comment or between `$$`.
    fn statements(&self) -> Vec<String> {
        let (mut statements, mut statement) = (Vec::new(), String::new());
        for line in self.sql.split_inclusive('\n') {
            statement += line;
            let is_in_function = statement.matches("$$").count() % 2 == 1;
            if line.trim_end().ends_with(';') && !line.trim_start().starts_with("--") && !is_in_function {
                statements.push(std::mem::take(&mut statement));
            }
        }
        statements.push(statement);
        statements
    }

    async fn apply(&self, connection: &mut Connection) -> Result<(), StoreError> {
        // Citus passes the whole text of a message on to its workers as if it were one statement.
        for statement in self.statements() {
            connection.script(&statement).await?;
        }

        let sql = "INSERT INTO carom_migrations (version, name, applied_on, checksum) VALUES ($1, $2, $3, $4)";
        connection.query(sql, &[&self.version, &self.name, &Timestamp::now().to_string(), &self.checksum()]).await?;
        Ok(())
    }
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(url: &Secret) -> anyhow::Result<Self> {
        let connector = Connector::new(url)?;
        let store = Self::new(&connector);
        migrate(&store).await.with_context(|| format!("cannot use the database at {}", connector.location()))?;
        Ok(store)
    }
}

/// Applies all pending migrations in one transaction, so a failure leaves the schema as it was.
async fn migrate(store: &Store) -> anyhow::Result<()> {
    let mut connection = store.requests.get().await?;
    check_server(&mut connection).await?;
    connection.disable_timeout();

    begin_under_lock(&mut connection).await?;
    connection.script(CREATE_HISTORY_TABLE).await.context("cannot migrate the schema")?;
    for migration in pending_migrations(&mut connection).await? {
        let Migration { version, name, .. } = migration;
        migration
            .apply(&mut connection)
            .await
            .with_context(|| format!("cannot migrate the schema to version {version} ({name})"))?;
    }
    connection.script("COMMIT").await.context("cannot migrate the schema")?;

    backfill_spellings(&mut connection).await.context("cannot index the spellings of existing codes")?;
    upgrade_clicks(store, &mut connection).await.context("cannot upgrade the click statistics")
}

async fn check_server(connection: &mut Connection) -> anyhow::Result<()> {
    let sql = "SELECT current_setting('server_version_num')::int, current_setting('server_encoding')";
    let row = connection.query(sql, &[]).await?.remove(0);
    let (version, encoding): (i32, &str) = (row.get(0), row.get(1));

    ensure!(version >= 150_000, "the server is Postgres {}, and Carom needs 15 or later", version / 10_000);
    ensure!(encoding == "UTF8", "its encoding is {encoding}; create the database with ENCODING 'UTF8'");
    Ok(())
}

/// Unlike [`Connection::begin`], this sets no timeouts. READ COMMITTED lets the transaction see the work of a writer
/// that held the lock before, whatever the database's default isolation level is. Citus can mix changes to
/// tables, types and functions in one transaction only if it uses one connection to each worker. The name
/// tells `free_stuck_lock` that the statements may take any length of time.
async fn begin_under_lock(connection: &mut Connection) -> Result<(), StoreError> {
    let sql = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL citus.multi_shard_modify_mode = sequential;
         SET LOCAL application_name = 'carom migration'; SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
    );
    connection.script(&sql).await.map(drop)
}

/// The migrations that the database lacks. Fails unless those that it has are exactly the first of [`MIGRATIONS`].
async fn pending_migrations(connection: &mut Connection) -> anyhow::Result<&'static [Migration]> {
    let applied = connection.query("SELECT version, checksum FROM carom_migrations ORDER BY version", &[]).await?;

    let newest: i32 = applied.last().map_or(0, |row| row.get("version"));
    ensure!(
        newest as usize <= MIGRATIONS.len(),
        "its schema has version {newest}, from a newer Carom, and this one knows up to {}; run the newer Carom",
        MIGRATIONS.len()
    );

    for (row, migration) in applied.iter().zip(MIGRATIONS) {
        ensure!(
            row.get::<_, Option<String>>("checksum") == Some(migration.checksum()),
            "the table carom_migrations does not match this Carom's migration {} ({}); \
             run the build of Carom that migrated this database",
            migration.version,
            migration.name
        );
    }
    Ok(&MIGRATIONS[applied.len()..])
}

/// Fills in `links.spelling` for links that are older than the column. Each batch is a transaction of its own, so the
/// next start carries on after an interruption.
async fn backfill_spellings(connection: &mut Connection) -> Result<(), StoreError> {
    if connection.query("SELECT has_spellings FROM installation", &[]).await?[0].get(0) {
        return Ok(());
    }

    let mut position = Some(i64::MIN);
    while let Some(after_seq) = position {
        // The lock keeps two writers from updating the same rows at once, which could deadlock.
        begin_under_lock(connection).await?;
        position = spellings::backfill_batch(connection, after_seq).await?;
        connection.script("COMMIT").await?;
    }
    connection.script("UPDATE installation SET has_spellings = true").await.map(drop)
}

/// This takes many transactions, on another connection. `connection` holds the lock meanwhile, so no other writer can
/// start and store clicks.
async fn upgrade_clicks(store: &Store, connection: &mut Connection) -> Result<(), StoreError> {
    begin_under_lock(connection).await?;
    // This is a script, because a query would keep its snapshot while the transaction is idle, and so stop vacuuming.
    let sql = "SET LOCAL idle_in_transaction_session_timeout = 0; SELECT true WHERE to_regclass('old_click_periods') IS NOT NULL";
    if connection.script(sql).await?.is_some() {
        move_old_clicks(store).await?;
    }
    connection.script("COMMIT").await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_migration_has_the_checksum_that_its_release_stored() {
        assert_eq!(MIGRATIONS[0].checksum(), "2916279448474441734");
    }

    #[test]
    fn migrations_are_numbered_from_one_without_gaps() {
        assert!(MIGRATIONS.iter().map(|migration| migration.version).eq(1..=MIGRATIONS.len() as i32));
    }
}
