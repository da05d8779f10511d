//! A distributed database is backed up node by node, and restored to one point on all of them.

use std::fs;

use super::checks::*;
use crate::harness::*;

fn nodes(stack: &Stack) -> impl Iterator<Item = &Postgres> {
    stack.postgres.workers.iter().chain([&stack.postgres])
}

/// Replaces a node with its base backup, and replays its WAL up to the restore point.
fn restore(node: &mut Postgres) {
    let old = node.dir.path().join("old");
    fs::rename(node.cluster(), &old).unwrap();
    fs::rename(node.dir.path().join("backup"), node.cluster()).unwrap();
    fs::write(node.cluster().join("recovery.signal"), "").unwrap();

    let archive = format!("restore_command=cp {}/pg_wal/%f %p", old.display());
    node.restart(&[&archive, "recovery_target_name=nightly", "recovery_target_action=promote", "hot_standby=off"]);
}

#[test]
#[ignore = "needs Citus"]
fn every_node_is_restored_to_one_point_and_the_edge_brings_back_the_rest() {
    let mut stack = Stack::with_postgres(Postgres::distributed(), &[], &[]);
    let links = Links::seed(stack.edge.address, &stack.admin_key, 300);
    stack.carom(&["backup", "file", "--database-url", &stack.postgres.url()]).fails(1, "citus_create_restore_point");

    let load = links.load(stack.edge.catch_up().address, &MIXED_LOAD);
    for node in nodes(&stack) {
        // The node's own WAL stands in for an archive.
        node.sql("ALTER SYSTEM SET wal_keep_size = '1GB'");
        node.sql("SELECT pg_reload_conf()");
        let mut backup = Postgres::command("pg_basebackup");
        run(backup.args(["--no-sync", "-c", "fast", "-d", &node.url(), "-D"]).arg(node.dir.path().join("backup")))
            .success();
    }
    wait_for_creates(&stack);
    let stored_before = stack.links_stored();
    run(shell(&recipe(include_str!("../../docs/scaling.md"), "citus_create_restore_point"), stack.edge.dir.path())
        .env("SUPERUSER_URL", stack.postgres.url()))
    .success();
    wait_for_creates(&stack);
    assert!(load.finish()("creates") > 0);
    let stored_after = stack.links_stored();
    stack.edge.catch_up();

    stack.writer.process.kill();
    stack.postgres.process.take().unwrap().kill();
    for worker in &mut stack.postgres.workers {
        worker.process.take().unwrap().kill();
        restore(worker);
    }
    restore(&mut stack.postgres);
    stack.writer.restart();
    wait_for("the edge to be ahead", || stack.edge.metric("feed_diverged") == 1.0);

    // Every revision up to the head belongs to a link, a commit or a case for review, so no worker lacks part of one.
    // The load's many links to one new site make a case.
    assert!((stored_before..stored_after).contains(&stack.links_stored()));
    let number = |sql: &str| count(&stack.postgres, sql);
    let (first, head) = (number("SELECT min(rev) FROM links"), number("SELECT max(rev) FROM feed_heads"));
    let commits = number(&format!("SELECT count(*) FROM feed_heads WHERE rev > {first}"));
    let cases = number("SELECT count(*) FROM abuse_cases");
    assert_eq!(stack.links_stored() as u64 + commits + cases, head - first + 1);

    let export = stack.carom(&["table", "export", "--data-dir", "data"]).success();
    stack.import("table.jsonl", export, &["--overwrite"]).success();
    assert_eq!(stack.links_stored(), stored_after);
    links.check(stack.another_edge().address);
    wait_for("creates to resume", || stack.api.post("urls", json!({"long_url": PAGE})).status == 201);
}
