//! `carom database distribute`, and adding a worker afterwards.

use std::process::{Command, Stdio};

use super::checks::*;
use crate::harness::*;

fn distribute(url: &str) -> Command {
    command(CAROM, &["database", "distribute", "--database-url", url])
}

/// How many of the large tables are not distributed.
fn tables_left(postgres: &Postgres) -> u64 {
    let distributed = "SELECT logicalrelid FROM pg_dist_partition WHERE partmethod = 'h'";
    count(postgres, &format!("SELECT count(*) FROM large_tables WHERE name::regclass NOT IN ({distributed})"))
}

#[test]
#[ignore = "needs Citus"]
fn a_database_in_use_is_distributed_despite_an_interruption_and_two_runs_at_once() {
    let stack = Stack::with_postgres(Postgres::citus(), &[], &[]);
    let (postgres, dir) = (&stack.postgres, scratch());
    let links = Links::seed(stack.edge.address, &stack.admin_key, 1000);
    let load = links.load(stack.edge.catch_up().address, &MIXED_LOAD);

    // A long read, such as a dump, holds up the command and not the requests behind it.
    let mut psql = Postgres::command("psql");
    psql.args(["-X", &postgres.url(), "-c", "LOCK links IN ACCESS SHARE MODE; SELECT pg_sleep(600)"]);
    let _long_read = Process::start(psql.stdin(Stdio::null()), dir.path().join("read.log"));
    wait_for("the read", || postgres.sleeping_sessions() == 1);

    // The copy cannot begin while a transaction that has written is open.
    let mut psql = Postgres::command("psql");
    psql.args(["-X", &postgres.url(), "-c", "SELECT pg_current_xact_id(), pg_sleep(600)"]).stdin(Stdio::null());
    let _open_transaction = Process::start(&mut psql, dir.path().join("psql.log"));
    wait_for("the transaction", || postgres.sleeping_sessions() == 2);

    let start = |log| Process::start(&mut distribute(&postgres.url()), dir.path().join(log));
    let (cancel, copying) = ("SELECT pg_terminate_backend(pid)", "query LIKE 'SELECT create_distributed_table_con%'");
    let mut first = start("first.log");
    first.wait_for_log("links: waiting for the transactions");
    stack.carom(&["backup", "file", "--database-url", &postgres.url()]).fails(1, "partly distributed");
    wait_for_creates(&stack);
    postgres.sql(&format!("{cancel} FROM pg_stat_activity WHERE query LIKE 'LOCK links%'"));
    first.wait_for_log(": copied");
    wait_for("the copy", || count(postgres, "SELECT count(*) FROM pg_replication_slots") > 0);
    postgres.sql(&format!("{cancel} FROM pg_stat_activity WHERE {copying}"));
    assert!(!first.wait().success() && first.log().contains("can be run again"), "{}", first.log());
    assert!(tables_left(postgres) > 0);
    check_features(&stack, "half-done");

    // Postgres goes on with the copy of a command that has been killed.
    let mut killed = start("killed.log");
    wait_for("the second copy", || {
        count(postgres, &format!("SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND {copying}")) > 0
    });
    killed.kill();
    let mut both = [start("one.log"), start("other.log")];
    for run in &mut both {
        run.wait_for_log("waiting for a copy that another run began");
    }
    postgres.sql(&format!("{cancel} FROM pg_stat_activity WHERE query LIKE 'SELECT pg_current_xact_id%'"));
    for run in &mut both {
        assert!(run.wait().success() && run.log().contains("links: distributed, in 8 shards"), "{}", run.log());
    }
    assert_eq!(tables_left(postgres), 0);

    wait_for_creates(&stack);
    let redirects = load.finish()("redirects");
    check_features(&stack, "done");
    check_nothing_is_lost(&stack, &links, redirects);

    let spread =
        "SELECT max(result::int) < 2 * min(result::int) FROM run_command_on_shards('links', 'SELECT count(*) FROM %s')";
    assert_eq!(postgres.sql(spread), "t");
}

#[test]
#[ignore = "needs Citus"]
fn each_mistake_in_the_cluster_is_explained_and_no_superuser_is_needed() {
    let (mut postgres, mut worker) = (Postgres::citus_node(), Postgres::citus_node());
    let url = format!("postgres://app@{}/postgres", postgres.address);
    let fails = |url: &str, remedy: &str| drop(run(&mut distribute(url)).fails(1, remedy));

    postgres.sql("CREATE ROLE app LOGIN; GRANT ALL ON SCHEMA public TO app");
    fails(&url, "CREATE EXTENSION citus");
    postgres.sql("CREATE EXTENSION citus");
    fails(&url, "citus_add_node");
    assert_eq!(postgres.sql("SELECT to_regclass('links') IS NULL"), "t");

    worker.sql("CREATE EXTENSION citus");
    for (function, node) in [("citus_set_coordinator_host", postgres.address), ("citus_add_node", worker.address)] {
        postgres.sql(&format!("SELECT {function}('{}', {})", node.ip(), node.port()));
    }
    fails(&worker.url(), "give the URL of the coordinator");
    worker.process.take().unwrap().kill();
    fails(&url, &format!("cannot use the worker at {}", worker.address));
    worker.restart(&[]);
    fails(&url, "has this role");
    worker.sql("SET citus.enable_ddl_propagation = off; CREATE ROLE app LOGIN; GRANT ALL ON SCHEMA public TO app");

    for setting in ["off", "local"] {
        worker.restart(&[&format!("synchronous_commit={setting}")]);
        fails(&url, &format!("{} has synchronous_commit = {setting}", worker.address));
    }
    worker.restart(&[]);

    let grant = "GRANT EXECUTE ON FUNCTION recover_prepared_transactions() TO app";
    fails(&url, grant);
    postgres.sql(grant);

    postgres.add_numbered(0..1000, "'https://shop.example/'");
    postgres.restart(&["wal_level=replica"]);
    fails(&url, "wal_level = logical");
    assert_eq!(count(&postgres, "SELECT count(*) FROM pg_dist_partition"), 0);
    postgres.restart(&[]);
    run(&mut distribute(&url)).success();

    let key = run(&mut command(CAROM, &["keys", "create", "--role", "admin", "--database-url", &url])).success();
    let writer = Writer::start(&url, &[]);
    let api = Api::new(writer.address, &key);
    let path = api.shorten(PAGE);
    assert_eq!(api.post("urls", json!({"long_url": PAGE, "reuse": true})).json()["short_code"], path[1..]);
    assert_eq!(count(&postgres, "SELECT count(*) FROM links"), 1001);
}

/// A cluster that was distributed by the first Carom that could, and so lacks every migration since.
fn distributed_long_ago() -> Postgres {
    let (postgres, migrated) = (Postgres::citus(), Postgres::empty_database());
    run(&mut command(CAROM, &["keys", "create", "--role", "admin", "--database-url", &migrated.url()])).success();
    postgres.sql("CREATE TABLE carom_migrations (version int4 PRIMARY KEY, name text, applied_on text, checksum text)");

    let early = "SELECT version, name, checksum FROM carom_migrations
                 WHERE version <= (SELECT version FROM carom_migrations WHERE name = 'distribution') ORDER BY version";
    for row in migrated.sql(early).lines() {
        let [version, name, checksum] = Vec::from_iter(row.split('|'))[..] else { panic!("{row}") };
        let file = std::fs::File::open(format!("src/writer/store/migrations/V{version}__{name}.sql")).unwrap();
        run(Postgres::command("psql").args(["-Xq1", "-v", "ON_ERROR_STOP=1", "-f", "-", &postgres.url()]).stdin(file))
            .success();
        postgres.sql(&format!("INSERT INTO carom_migrations VALUES ({version}, '{name}', '', '{checksum}')"));
    }
    postgres.sql("SELECT citus_add_local_table_to_metadata('two_phase_commit')");
    for table in postgres.sql("SELECT name, distribution_column FROM large_tables").lines() {
        let (name, column) = table.split_once('|').unwrap();
        postgres.sql(&format!("SET citus.shard_count = 4; SELECT create_distributed_table('{name}', '{column}')"));
        postgres.sql(&format!("SELECT truncate_local_data_after_distributing_table('{name}')"));
    }
    postgres
}

#[test]
#[ignore = "needs Citus"]
fn later_migrations_change_a_distributed_database_and_a_new_table_is_distributed_too() {
    let mut stack = Stack::with_postgres(distributed_long_ago(), &[], &[]);
    run(&mut distribute(&stack.postgres.url())).success();
    let path = stack.api.shorten(PAGE);

    // One more migration, sent as a writer would send it.
    let statements = [
        "SET LOCAL citus.multi_shard_modify_mode = sequential",
        "ALTER TABLE links ADD COLUMN note text",
        "CREATE INDEX links_by_note ON links (note) WHERE note IS NOT NULL",
        r#"CREATE TABLE notes (code text COLLATE "C" PRIMARY KEY, note text)"#,
        "INSERT INTO notes SELECT code, 'first' FROM links",
        "INSERT INTO large_tables VALUES ('notes', 'code')",
    ];
    let mut psql = Postgres::command("psql");
    psql.args(["-Xq1", "-v", "ON_ERROR_STOP=1", &stack.postgres.url()]);
    run(psql.args(statements.iter().flat_map(|statement| ["-c", statement]))).success();
    stack.writer.restart();
    check_features(&stack, "migrated");

    assert_eq!(tables_left(&stack.postgres), 1);
    let output = run(distribute(&stack.postgres.url()).args(["--shards", "16"]));
    assert!(output.stderr.contains("links: already distributed, in 4 shards"), "{output:?}");
    assert!(output.stderr.contains("--shards had no effect"), "{output:?}");
    assert!(output.stderr.contains("notes: distributed, in 4 shards"), "{output:?}");
    // Citus joins two distributed tables only if they are colocated.
    assert_eq!(stack.postgres.sql("SELECT code FROM notes JOIN links USING (code)"), path[1..]);
}

#[test]
#[ignore = "needs Citus"]
fn adding_a_worker_and_rebalancing_under_load_loses_nothing() {
    let mut stack = Stack::with_postgres(Postgres::distributed(), &[], &[]);
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    let load = links.load(stack.edge.catch_up().address, &MIXED_LOAD);

    wait_for_creates(&stack);
    stack.postgres.add_worker();
    stack.postgres.sql("SELECT citus_rebalance_start()");
    stack.postgres.sql("SELECT citus_rebalance_wait()");
    let holders = "SELECT count(DISTINCT nodeport) FROM citus_shards WHERE table_name = 'links'::regclass";
    assert_eq!(count(&stack.postgres, holders), 3);

    // A cluster with more workers than shards needs a shard to be split.
    stack.postgres.sql(
        "SELECT citus_split_shard_by_split_points(shardid, ARRAY[((shardminvalue::bigint + shardmaxvalue::bigint) / 2)::text],
             (SELECT ARRAY[min(nodeid), max(nodeid)] FROM pg_dist_node WHERE groupid <> 0), 'force_logical')
         FROM (SELECT * FROM pg_dist_shard WHERE logicalrelid = 'links'::regclass LIMIT 1) AS first",
    );

    wait_for_creates(&stack);
    let redirects = load.finish()("redirects");
    check_features(&stack, "rebalanced");
    check_nothing_is_lost(&stack, &links, redirects);
}
