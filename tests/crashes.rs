//! Any part may die or hang at any moment.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

/// A link that is followed only once, so that a lost click cannot hide a doubled one.
struct Probe {
    code: String,
    followed_at: Instant,
    was_redirected: bool,
    /// The edge was killed less than a second later, and so was allowed to lose the click.
    may_be_lost: bool,
}

const PROBE_INTERVAL: Duration = Duration::from_millis(20);
const PROBES_PER_ROUND_MAX: u64 = 45;

fn clicks_by_code(stack: &Stack) -> HashMap<String, u64> {
    let rows = stack.postgres.sql("SELECT code, sum(clicks) FROM click_totals GROUP BY code");
    let rows = rows.lines().map(|row| row.split_once('|').unwrap());
    rows.map(|(code, clicks)| (code.to_owned(), clicks.parse().unwrap())).collect()
}

#[test]
fn killing_parts_at_random_loses_no_link_and_doubles_no_click() {
    let seed = std::env::var("CAROM_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("CAROM_SEED={seed}");
    let (mut stack, mut random) = (Stack::with_own_postgres(&[], &[]), StdRng::seed_from_u64(seed));
    let links = Links::seed(stack.edge.address, &stack.admin_key, 500);
    let rounds = 12 * soak();
    let mut unused = Links::seed(stack.edge.address, &stack.admin_key, (rounds * PROBES_PER_ROUND_MAX) as usize).all();
    let load = links.load(stack.edge.catch_up().address, &["--allow-outages", "--creates", "0.2", "--misses", "0.02"]);

    let mut probes = Vec::new();
    for _ in 0..rounds {
        // The moment of the kill is the thing under test.
        for _ in 0..random.random_range(0..PROBES_PER_ROUND_MAX) {
            std::thread::sleep(PROBE_INTERVAL);
            let (path, _) = unused.pop().unwrap();
            let was_redirected = stack.edge.get(&path).status == 302;
            probes.push(Probe {
                code: path[1..].into(),
                followed_at: Instant::now(),
                was_redirected,
                may_be_lost: false,
            });
        }
        match random.random_range(0..3) {
            0 => {
                for probe in &mut probes {
                    probe.may_be_lost |= probe.followed_at.elapsed() < Duration::from_secs(1);
                }
                stack.edge.restart();
            }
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

    stack.wait_for_folds();
    let mut stored = clicks_by_code(&stack);
    for probe in &probes {
        let (clicks, redirects) = (stored.remove(&probe.code).unwrap_or(0), u64::from(probe.was_redirected));
        assert!(clicks == redirects || probe.may_be_lost && clicks == 0, "{} has {clicks} clicks", probe.code);
    }
    assert!(probes.iter().any(|probe| probe.was_redirected && !probe.may_be_lost));

    // The load's clicks can only be bounded: a request whose response was lost may have been counted.
    assert!((checked..=checked + count("redirects") + count("broken")).contains(&stored.values().sum()));
}

#[test]
fn killing_what_is_behind_the_edge_loses_no_click() {
    let mut stack = Stack::with_own_postgres(&[], &[]);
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
    let mut stack = Stack::with_own_postgres(&[], &[]);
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
        wait_for("the first writer to take the lock", || stack.postgres.sleeping_sessions() == 1);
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

/// A file that is deleted while this runs counts as empty.
fn directory_bytes(dir: &Path) -> u64 {
    let files = std::fs::read_dir(dir).unwrap().flatten();
    files.map(|file| file.metadata().map_or(0, |metadata| metadata.len())).sum()
}

#[test]
fn the_spool_keeps_to_its_bound_and_the_cores_hold_the_rest() {
    const SPOOL_BYTES_MAX: u64 = 60_000;
    let mut stack = Stack::with(&[], &["--spool-bytes-max", &SPOOL_BYTES_MAX.to_string()]);
    let links = Links::seed(stack.edge.address, &stack.admin_key, 1000);
    stack.edge.catch_up();
    stack.writer.process.kill();

    let mut clicks = 0;
    wait_for("the spool to fill", || {
        clicks += links.check(stack.edge.address);
        stack.edge.process.log().contains("--spool-bytes-max")
    });
    // These clicks find the spool full.
    clicks += links.check(stack.edge.address);

    // Totals and details each get half of the limit. A merge briefly holds both its inputs and its output.
    assert!(stack.edge.metric("spool_bytes") <= SPOOL_BYTES_MAX as f64);
    for spool in ["spool/totals", "spool/details"] {
        wait_for(&format!("{spool} to be within its half"), || {
            (1..=SPOOL_BYTES_MAX / 2).contains(&directory_bytes(&stack.edge.data(spool)))
        });
    }

    stack.writer.restart();
    stack.expect_clicks(clicks);
}
