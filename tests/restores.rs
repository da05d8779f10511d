//! The database may go back in time or be the wrong one, and stored data may be from another version.

use std::fs;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

#[test]
fn an_edge_from_another_installation_keeps_serving_and_pauses_nothing() {
    let (mut stack, other) = (Stack::with_own_postgres(&[], &[]), Stack::start());
    let links = Links::seed(stack.edge.address, &stack.admin_key, 200);
    let load = links.load(stack.edge.catch_up().address, &[]);
    other
        .postgres
        .sql(&format!("INSERT INTO keys (sha256, role, owner_id) VALUES (sha256('{}'), 'edge', 1)", stack.edge_key));
    stack.writer.use_database(&other.postgres.url());
    stack.edge.process.wait_for_log("another database");
    assert_eq!(stack.edge.metric("feed_diverged"), 1.0);
    let theirs = other.api.shorten(PAGE);
    stack.edge.get(&theirs).is(503);
    drop(load.finish());

    let listed = other.api.get("edges").json();
    let foreign = listed["edges"].as_array().unwrap().iter().find(|edge| edge["state"] == "foreign").unwrap();
    other.carom(&["edges", "dismiss", foreign["id"].as_str().unwrap()]).success();
    wait_for("the edge to sync afresh", || stack.edge.get(&theirs).status == 302);
    stack.edge.catch_up().get(&links.all()[0].0).is(404);
    stack.edge.restart();
    stack.edge.catch_up().get(&theirs).is(302);
}

#[test]
fn an_edge_that_has_been_away_for_long_pauses_nothing() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 200);
    stack.edge.catch_up();
    assert!(stack.edge.process.stop(Signal::TERM).success());
    let last_seen = stack.postgres.sql("SELECT max(rev) FROM feed_heads");
    links.add(stack.writer.address, 200);
    stack.postgres.sql("UPDATE feed_heads SET committed_at = now() - interval '31 days'");
    stack.writer.restart();
    // Not every head goes, since scoring these links adds one at any moment.
    let are_gone = format!("SELECT min(rev) > {last_seen} FROM feed_heads");
    wait_for("the heads that the edge saw to go", || stack.postgres.sql(&are_gone) == "t");
    stack.edge.restart();
    stack.api.shorten(PAGE);
    stack.edge.process.wait_for_log("syncing afresh");
    links.check(stack.edge.catch_up().address);
}

#[test]
fn data_from_a_newer_carom_or_another_postgres_is_refused_with_the_way_out() {
    let dir = scratch();
    let start = |args: &[&str]| {
        run(command(CAROM, args)
            .args(["--admin-listen", "none", "--listen", &address().to_string(), "--data-dir"])
            .arg(dir.path()))
    };
    for (name, text) in [
        ("postgres/PG_VERSION", "99\n".into()),
        ("table/manifest", format!("carom table 3 {:016x}\n{{}}", xxhash_rust::xxh3::xxh3_64_with_seed(b"{}", 3))),
    ] {
        fs::create_dir(dir.path().join(name).parent().unwrap()).unwrap();
        fs::write(dir.path().join(name), text).unwrap();
    }
    start(&["serve"]).fails(1, "Postgres 99").fails(1, "--restore");
    start(&["edge", "--writer", "unix:/none", "--key", "x"]).fails(1, "newer Carom");
}
