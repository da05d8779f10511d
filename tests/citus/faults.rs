//! A worker or the coordinator may die at any moment, even between the two phases of a commit.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::checks::*;
use crate::harness::*;

/// Citus's own recovery is off, so that a test passes only if Carom finishes what a failure has interrupted.
const SETTINGS: [&str; 1] = ["citus.recover_2pc_interval=-1"];

/// Node 0 is the coordinator, and the others are its workers.
fn node(stack: &mut Stack, number: usize) -> &mut Postgres {
    if number == 0 { &mut stack.postgres } else { &mut stack.postgres.workers[number - 1] }
}

fn prepared_transactions(stack: &Stack) -> u64 {
    stack.postgres.workers.iter().map(|worker| count(worker, "SELECT count(*) FROM pg_prepared_xacts")).sum()
}

/// Sends a bulk request, and kills a node when the coordinator has committed it and the workers have not. From then on
/// no writer can finish the commit, until `allow_recovery`.
fn interrupt_commit(stack: &mut Stack, victim: usize, api: &Api, request: &Value) {
    stack.postgres.sql(
        "ALTER FUNCTION finish_prepared_transactions RENAME TO held;
         CREATE FUNCTION finish_prepared_transactions() RETURNS void LANGUAGE plpgsql AS 'BEGIN END'",
    );
    // The wait for a standby comes between the coordinator's commit and the workers'.
    stack.postgres.sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    stack.postgres.sql("SELECT pg_reload_conf()");
    wait_for("the setting", || stack.postgres.sql("SHOW synchronous_standby_names") == "absent");
    // It is the checkpointer that puts the setting into effect.
    stack.postgres.sql("CHECKPOINT");

    std::thread::scope(|scope| {
        let sending = scope.spawn(|| api.post("bulk", request.clone()));
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%INTO feed_heads%'";
        wait_for("the first phase", || count(&stack.postgres, waiting) == 1);
        stack.postgres.sql("ALTER SYSTEM RESET synchronous_standby_names");

        node(stack, victim).process.take().unwrap().kill();
        if victim != 0 {
            stack.postgres.sql("SELECT pg_reload_conf()");
        }
        sending.join().unwrap().is(503);
    });
}

fn allow_recovery(postgres: &Postgres) {
    postgres
        .sql("DROP FUNCTION finish_prepared_transactions; ALTER FUNCTION held RENAME TO finish_prepared_transactions");
}

#[test]
#[ignore = "needs Citus"]
fn a_commit_that_is_visible_in_part_is_never_skipped_denied_or_made_twice() {
    let mut stack = Stack::with_postgres(Postgres::distributed(), &[], &[]);
    stack.postgres.restart(&SETTINGS);
    stack.edge.catch_up();
    let bounded = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--table-bytes-max", "1048576"]).ready();
    let known = stack.api.shorten(PAGE);

    for victim in 0..3 {
        let aliases = Vec::from_iter((0..40).map(|number| format!("round{victim}-{number}")));
        let link = |alias| json!({"long_url": format!("{PAGE}/{alias}"), "custom_alias": alias});
        let request = json!({"links": Vec::from_iter(aliases.iter().map(link))});
        let api = stack.api.with(&format!("Idempotency-Key: round {victim}"));
        stack.edge.catch_up().get(&known).is(302);
        let before = stack.links_stored();

        interrupt_commit(&mut stack, victim, &api, &request);
        stack.edge.get(&known).leads_to(PAGE);
        stack.api.post("urls", json!({"long_url": PAGE})).problem(503, "unavailable");
        stack.api.get("urls").problem(503, "unavailable");

        node(&mut stack, victim).restart(&SETTINGS);
        wait_for("the writer to reach every node", || stack.api.get("urls").status == 200);
        assert!(prepared_transactions(&stack) > 0 && stack.links_stored() < before + aliases.len());

        // Each of these would act on links that it cannot see.
        let visible = stack.postgres.sql("SELECT code FROM links");
        let hidden = aliases.iter().find(|alias| !visible.lines().any(|code| code == *alias)).unwrap();
        stack.api.post("urls", json!({"long_url": format!("{PAGE}/{hidden}"), "reuse": true})).is(503);
        api.post("bulk", request.clone()).is(503);
        stack.edge.get(&format!("/{hidden}")).is(503);

        allow_recovery(&stack.postgres);
        for edge in [stack.edge.catch_up(), bounded.catch_up()] {
            for alias in &aliases {
                edge.get(&format!("/{alias}")).leads_to(&format!("{PAGE}/{alias}"));
            }
        }
        let retried = api.post("bulk", request).is(200);
        assert!(aliases.iter().all(|alias| retried.body.contains(&format!("\"short_code\":\"{alias}\""))));
        assert_eq!(stack.links_stored(), before + aliases.len());
        assert_eq!(stack.api.codes(&format!("search=round{victim}")).len(), aliases.len());
    }
}

#[test]
#[ignore = "needs Citus"]
fn a_change_to_one_shard_is_committed_in_two_phases() {
    let stack = Stack::with_postgres(Postgres::distributed(), &[], &[]);
    let path = stack.api.shorten(PAGE);
    drop(stack.writer);

    stack.postgres.sql(&format!(
        "BEGIN; SELECT begin_feed_change(); UPDATE links SET title = 'new' WHERE code = '{}';
         INSERT INTO feed_heads VALUES (nextval('revs'), 1); COMMIT",
        &path[1..]
    ));
    let records = "SELECT count(*) FROM pg_dist_transaction WHERE xmin = (SELECT xmin FROM feed_heads WHERE nonce = 1)";
    assert_eq!(count(&stack.postgres, records), 1);
}

#[test]
#[ignore = "needs Citus"]
fn a_session_that_waits_for_a_worker_is_not_taken_for_a_hung_writer() {
    let stack = Stack::with_postgres(Postgres::distributed(), &[], &[]);
    let path = stack.api.shorten(PAGE);

    // The sleep runs on the link's worker. A writer looks for hung sessions every 2 s.
    for (name, seconds) in [("carom", 3.4), ("carom migration", 6.5)] {
        stack.postgres.sql(&format!(
            "BEGIN; SET LOCAL application_name = '{name}'; SELECT begin_feed_change();
             SELECT pg_sleep({seconds}) FROM links WHERE code = '{}'; COMMIT",
            &path[1..]
        ));
    }
}

#[test]
#[ignore = "needs Citus"]
fn killing_nodes_at_random_under_load_loses_no_link_and_doubles_no_click() {
    let seed = std::env::var("CAROM_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("CAROM_SEED={seed}");
    let (mut stack, mut random) =
        (Stack::with_postgres(Postgres::distributed(), &[], &[]), StdRng::seed_from_u64(seed));
    stack.postgres.restart(&SETTINGS);

    let known = Links::seed(stack.edge.catch_up().address, &stack.admin_key, 200);
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    let bounded = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--table-bytes-max", "1048576"]).ready();
    // The first load fails the test at its first 503.
    let loads = [
        known.load(stack.edge.catch_up().address, &[]),
        links.load(stack.edge.address, &MIXED_LOAD),
        links.load(bounded.address, &["--allow-outages"]),
    ];

    for round in 0..6 * soak() as usize {
        wait_for_creates(&stack);
        // The moment of the kill is the thing under test.
        std::thread::sleep(Duration::from_millis(random.random_range(0..300)));
        node(&mut stack, round % 3).restart(&SETTINGS);
    }
    wait_for_creates(&stack);

    let redirects = loads.into_iter().map(|load| load.finish()("redirects")).sum();
    wait_for("every commit to be finished", || prepared_transactions(&stack) == 0);
    wait_for("the bounded edge's clicks", || bounded.metric("spool_bytes") == 0.0);
    check_nothing_is_lost(&stack, &links, redirects);
}
