//! Any part may die or hang at any moment.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

#[test]
fn killing_parts_at_random_loses_no_link_and_doubles_no_click() {
    let seed = std::env::var("CAROM_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("CAROM_SEED={seed}");
    let (mut stack, mut random) = (Stack::start(), StdRng::seed_from_u64(seed));
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    let load = links.load(stack.edge.address, &["--allow-outages", "--creates", "0.2", "--misses", "0.02"]);
    for _ in 0..12 * soak() {
        // The moment of the kill is the thing under test.
        std::thread::sleep(Duration::from_millis(random.random_range(0..900)));
        match random.random_range(0..3) {
            0 => stack.edge.restart(),
            1 => stack.writer.restart(),
            _ => stack.postgres.restart(&[]),
        }
    }
    let count = load.finish();
    assert!(count("creates") > 0 && count("broken") + count("unavailable") > 0);
    let checked = links.check(stack.edge.catch_up().address);
    assert!(stack.edge.process.stop(Signal::TERM).success());
    stack.edge.restart();
    wait_for("the spool to empty", || stack.edge.metric("spool_bytes") == 0.0);
    // A request whose answer was lost may have been counted.
    assert!((checked..=checked + count("redirects") + count("broken")).contains(&stack.clicks_stored()));
}

#[test]
fn killing_what_is_behind_the_edge_loses_no_click() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    let load = links.load(stack.edge.catch_up().address, &[]);
    for round in 0..6 * soak() {
        std::thread::sleep(Duration::from_millis(300 + 37 * round % 500));
        if round % 2 == 0 { stack.writer.restart() } else { stack.postgres.restart(&[]) }
    }
    stack.expect_clicks(load.finish()("redirects"));
}

#[test]
fn an_edges_death_loses_at_most_its_last_second_of_clicks() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    stack.edge.catch_up();
    stack.writer.process.kill();
    let clicks = links.check(stack.edge.address);
    std::thread::sleep(Duration::from_secs(1));
    stack.edge.restart();
    stack.writer.restart();
    stack.expect_clicks(clicks);
}

#[test]
fn a_hung_writer_or_postgres_leaves_known_links_alone() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    let postmaster = stack.postgres.process.as_ref().unwrap().pid();
    let mut clicks = 0;
    for hangs_postgres in [false, true] {
        let load = links.load(stack.edge.catch_up().address, &[]);
        let hung = if hangs_postgres { postmaster } else { stack.writer.process.pid() };
        // The parent first, so that it starts no child meanwhile.
        let signal = |signal| {
            send_signal(hung, signal).unwrap();
            descendants(hung).into_iter().for_each(|(pid, _)| _ = send_signal(pid, signal));
        };
        signal(Signal::STOP);
        stack.edge.get("/unknown").is(503);
        stack.api.post("urls", json!({"long_url": PAGE})).is(503);
        clicks += load.finish()("redirects");
        assert!(stack.edge.process.stop(Signal::TERM).success());
        stack.edge.restart();
        clicks += links.check(stack.edge.address);
        signal(Signal::CONT);
        stack.expect_clicks(clicks);
    }
}

#[test]
fn a_writer_that_hangs_holding_the_lock_does_not_stop_another() {
    let stack = Stack::start();
    let second = Writer::start(&stack.postgres.url(), &[]);
    let edge = Edge::launch(&[stack.writer.address, second.address], &stack.edge_key, &[]).ready();
    stack.api.shorten(PAGE);
    stack.postgres.sql("CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END';
                        CREATE TRIGGER slow BEFORE INSERT ON links FOR EACH ROW WHEN (NEW.code = 'slow') EXECUTE FUNCTION slow()");
    std::thread::scope(|scope| {
        let stuck = scope.spawn(|| stack.api.post("urls", json!({"long_url": PAGE, "custom_alias": "slow"})));
        wait_for("the first writer to take the lock", || {
            stack.postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
        });
        stack.writer.process.signal(Signal::STOP);
        stuck.join().unwrap().is(503);
    });
    let api = Api::new(edge.address, &stack.admin_key);
    wait_for("creates to go through the second", || {
        api.post("urls", json!({"long_url": PAGE, "custom_alias": "next"})).status == 201
    });
    edge.catch_up().get("/next").is(302);
    edge.get("/slow").is(404);
}

#[test]
fn the_spool_keeps_to_its_bound_and_the_cores_hold_the_rest() {
    let mut stack = Stack::with(&[], &["--spool-bytes-max", "60000"]);
    let links = Links::seed(stack.edge.address, &stack.admin_key, 1000);
    stack.edge.catch_up();
    stack.writer.process.kill();
    let mut clicks = 0;
    while !stack.edge.process.log().contains("--spool-bytes-max") {
        clicks += links.check(stack.edge.address);
        assert!(stack.edge.metric("spool_bytes") <= 61_000.0);
    }
    stack.writer.restart();
    stack.expect_clicks(clicks);
}
