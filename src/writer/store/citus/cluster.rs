//! Checks that a database is the coordinator of a Citus cluster that Carom can use, and says how to mend it if not.

use anyhow::{Context, bail, ensure};

use crate::config::Secret;
use crate::writer::store::postgres::{Connection, Connector, Pool, StoreError};

async fn is_true(connection: &mut Connection, condition: &str) -> Result<bool, StoreError> {
    Ok(connection.query(&format!("SELECT {condition}"), &[]).await?[0].get(0))
}

async fn has_extension(connection: &mut Connection) -> Result<bool, StoreError> {
    is_true(connection, "EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')").await
}

/// Whether Citus manages any table of the database, as it does from the first step of a conversion. This changes
/// nothing, not even an old schema.
pub async fn is_distributed(url: &Secret) -> anyhow::Result<bool> {
    let connector = Connector::new(url)?;
    let check = async {
        let mut connection = Pool::new(connector.clone(), 1).get().await?;
        let has_shards = "EXISTS (SELECT FROM pg_dist_partition)";
        Ok::<_, StoreError>(has_extension(&mut connection).await? && is_true(&mut connection, has_shards).await?)
    };
    check.await.with_context(|| format!("cannot use the database at {}", connector.location()))
}

/// Returns how many workers can take shards.
pub async fn check(connection: &mut Connection) -> anyhow::Result<u32> {
    if !has_extension(connection).await? {
        ensure!(
            is_true(connection, "EXISTS (SELECT FROM pg_available_extensions WHERE name = 'citus')").await?,
            "Citus is not installed on this Postgres server; install it on the coordinator and on each worker"
        );
        bail!(
            "this database does not have the Citus extension; on the coordinator and on each worker, set \
             shared_preload_libraries = 'citus', restart Postgres, and run `CREATE EXTENSION citus` in this database"
        );
    }
    ensure!(
        is_true(connection, "(SELECT groupid = 0 FROM pg_dist_local_group)").await?,
        "this server is a Citus worker; give the URL of the coordinator"
    );

    let sql = "SELECT count(*) FROM pg_dist_node WHERE groupid <> 0 AND noderole = 'primary' AND isactive AND shouldhaveshards";
    let workers: i64 = connection.query(sql, &[]).await?[0].get(0);
    ensure!(
        workers > 0,
        "Citus has no workers that take shards; on the coordinator, run `SELECT citus_set_coordinator_host('HOST', PORT)`, \
         and then `SELECT citus_add_node('HOST', PORT)` for each worker"
    );
    ensure!(
        is_true(connection, "EXISTS (SELECT FROM pg_dist_node WHERE groupid = 0)").await?,
        "the workers do not know the coordinator's address; run `SELECT citus_set_coordinator_host('HOST', PORT)`"
    );
    ensure!(
        is_true(connection, "current_setting('citus.shard_replication_factor') = '1'").await?,
        "citus.shard_replication_factor must be 1; give each worker a standby instead"
    );

    check_workers(connection).await?;
    Ok(workers as u32)
}

async fn check_workers(connection: &mut Connection) -> anyhow::Result<()> {
    let sql =
        "SELECT nodename, nodeport, success, result FROM run_command_on_workers('SHOW max_prepared_transactions')";
    for row in connection.query(sql, &[]).await? {
        let (host, port, answered, result): (&str, i32, bool, &str) = (row.get(0), row.get(1), row.get(2), row.get(3));
        ensure!(
            answered,
            "the coordinator cannot use the worker at {host}:{port} ({result}); check that the worker is running, has \
             this role and this database, and lets the coordinator sign in"
        );
        ensure!(result != "0", "the worker at {host}:{port} has max_prepared_transactions = 0; raise it, and restart");
    }

    // A writer turns this on for its own transactions, but Citus does not pass that on to the workers.
    let sql = "SELECT nodename, nodeport, result FROM run_command_on_workers('SHOW synchronous_commit')
               WHERE result IN ('off', 'local')";
    if let Some(row) = connection.query(sql, &[]).await?.first() {
        let (host, port, setting): (&str, i32, &str) = (row.get(0), row.get(1), row.get(2));
        bail!(
            "the worker at {host}:{port} has synchronous_commit = {setting}, so it could lose an acknowledged change; \
             set it to on, and reload"
        );
    }
    Ok(())
}

/// Checks that the coordinator can copy a table while it is in use, which Citus does by logical replication.
pub async fn check_logical_replication(connection: &mut Connection) -> anyhow::Result<()> {
    ensure!(
        is_true(connection, "current_setting('wal_level') = 'logical'").await?,
        "copying a table that is in use needs wal_level = logical; set it on every node, and restart them"
    );

    // Older releases of Postgres lack this setting, and allow any plugin.
    let refuses_plugin =
        r"EXISTS (SELECT FROM pg_settings WHERE name = 'output_plugin_libraries' AND setting !~ '\mcitus\M')";
    ensure!(
        !is_true(connection, refuses_plugin).await?,
        "copying a table that is in use needs `citus` in output_plugin_libraries; add it on every node, and reload them"
    );
    Ok(())
}

/// Lets the role that owns Carom's tables finish a commit that a failure has interrupted.
pub async fn allow_recovery(connection: &mut Connection) -> anyhow::Result<()> {
    let sql = "SELECT relowner::regrole::text FROM pg_class WHERE oid = 'links'::regclass
               AND NOT has_function_privilege(relowner, 'recover_prepared_transactions()', 'EXECUTE')";
    let Some(row) = connection.query(sql, &[]).await?.pop() else { return Ok(()) };

    let grant = format!("GRANT EXECUTE ON FUNCTION recover_prepared_transactions() TO {}", row.get::<_, &str>(0));
    ensure!(
        is_true(connection, "current_setting('is_superuser')::boolean").await?,
        "writers must be able to finish interrupted commits; on the coordinator, as a superuser, run `{grant}`"
    );
    connection.script(&grant).await?;
    Ok(())
}
