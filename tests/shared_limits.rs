//! A rate limit holds for all writers together. src/writer/service/auth/buckets.rs tests longer stretches of time.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::harness::*;

const ARGS: [&str; 1] = ["--anonymous"];
const SHARING: &str = "rate_limit_writers";

fn create(api: &Api) -> u16 {
    api.post("urls", json!({"long_url": "https://shop.example/a"})).status
}

fn at(writer: &Writer, caller: &Api) -> Api {
    Api { address: writer.address, ..caller.clone() }
}

fn wait_until_shared_by(writers: &[&Writer], count: usize) {
    for writer in writers {
        wait_for("the writers to see each other", || writer.metric_sum(SHARING) == count as f64);
    }
}

/// Sends `requests` to each of `writers` at once. Returns how many were not refused with 429.
fn count_allowed(writers: &[&Writer], caller: &Api, requests: usize, send: impl Fn(&Api) -> u16 + Sync) -> usize {
    let allowed = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for writer in writers {
            scope.spawn(|| {
                for _ in 0..requests {
                    let status = send(&at(writer, caller));
                    assert!([200, 201, 401, 429].contains(&status), "{status}");
                    allowed.fetch_add(usize::from(status != 429), Relaxed);
                }
            });
        }
    });
    allowed.into_inner()
}

#[track_caller]
fn assert_near_limit(allowed: usize, per_minute: usize, started: Instant) {
    let most = per_minute as f64 * (1.25 + started.elapsed().as_secs_f64() / 60.0);
    assert!(allowed >= per_minute && allowed as f64 <= most, "{allowed} at {per_minute} a minute");
}

#[test]
fn every_limit_holds_for_one_two_and_five_writers_together() {
    let stack = Stack::with(&ARGS, &[]);
    let key = |rate: usize| stack.with_key(json!({"role": "user", "rate": rate}));
    let check_key = |writers: &[&Writer], rate: usize| {
        let (key, started) = (key(rate), Instant::now());
        assert_near_limit(count_allowed(writers, &key, 2 * rate / writers.len() + 3, create), rate, started);
    };

    check_key(&[&stack.writer], 3);
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM rate_buckets"), "0");

    stack.postgres.sql(
        "CREATE TABLE renewals (gap interval);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO renewals VALUES (NEW.seen_at - OLD.seen_at); RETURN NEW; END';
         CREATE TRIGGER note AFTER UPDATE ON writers FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let mut others = vec![Writer::start(&stack.database_url, &ARGS)];
    let two = [&stack.writer, &others[0]];
    wait_until_shared_by(&two, 2);
    check_key(&two, 3);
    check_key(&two, 20);

    others.extend((0..3).map(|_| Writer::start(&stack.database_url, &ARGS)));
    let five = Vec::from_iter(others.iter().chain([&stack.writer]));
    wait_until_shared_by(&five, 5);
    for rate in [1, 3, 50] {
        check_key(&five, rate);
        check_key(&[five[0]; 3], rate);
        check_key(&[five[0], five[0], five[0], five[0], five[1]], rate);
    }
    wait_for("a writer to renew its row", || stack.postgres.sql("SELECT count(*) FROM renewals") != "0");
    assert_eq!(stack.postgres.sql("SELECT min(gap) >= '0.5 s' FROM renewals"), "t");

    // After a burst, tokens come back at the rate, however many writers ask for them.
    let (bulk_key, started) = (key(1200), Instant::now());
    let bulk = |api: &Api| api.post("bulk", json!({"links": vec![json!({"long_url": "bad"}); 20]})).status;
    let mut links = 20 * count_allowed(&five, &bulk_key, 30, bulk);
    let in_burst = links;
    wait_for("tokens to come back", || {
        links += 20 * count_allowed(&five, &bulk_key, 1, bulk);
        links > in_burst
    });
    assert_near_limit(links, 1200, started);

    let (wrong_key, started) = (Api::new(stack.writer.address, "carom_wrong"), Instant::now());
    assert_near_limit(count_allowed(&five, &wrong_key, 12, create), 10, started);
    let started = Instant::now();
    assert_near_limit(count_allowed(&five, &stack.nobody(), 6, create), 10, started);

    // The address has used 30 of its 610 requests. Each exchange writes the writer's row.
    stack.postgres.sql(
        "CREATE SEQUENCE exchanges;
         CREATE FUNCTION count_exchange() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''exchanges''); RETURN NULL; END';
         CREATE TRIGGER counted AFTER INSERT ON writers EXECUTE FUNCTION count_exchange()",
    );
    assert_near_limit(30 + count_allowed(&five, &stack.nobody(), 250, |api| api.get("urls").status), 610, started);
    let exchanges: u64 = stack.postgres.sql("SELECT last_value FROM exchanges").parse().unwrap();
    assert!(exchanges <= 40 + 6 * started.elapsed().as_secs(), "{exchanges} exchanges for 1,250 requests");

    // A writer deletes the full buckets when it starts, and then now and again.
    let count_full = "SELECT count(*) FROM rate_buckets WHERE full_at = 0";
    assert_ne!(stack.postgres.sql(&format!("UPDATE rate_buckets SET full_at = 0; {count_full}")), "0");
    others[0].restart();
    wait_for("full buckets to be deleted", || stack.postgres.sql(count_full) == "0");
}

#[test]
fn while_the_database_is_slow_each_writer_keeps_its_own_count() {
    let stack = Stack::start();
    let other = Writer::start(&stack.database_url, &[]);
    let (both, key) = ([&stack.writer, &other], stack.with_key(json!({"role": "user", "rate": 1})));
    wait_until_shared_by(&both, 2);

    // Every exchange waits for as long as the table `gate` has a row.
    stack.postgres.sql(
        "CREATE TABLE gate AS SELECT;
         CREATE FUNCTION wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN WHILE EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.1); END LOOP; RETURN NULL; END';
         CREATE TRIGGER gated BEFORE INSERT ON rate_buckets EXECUTE FUNCTION wait_at_gate()",
    );
    let started = Instant::now();
    assert_near_limit(count_allowed(&[&other], &key, 4, create), 1, started);
    assert_eq!(other.metric_sum(SHARING), 0.0);

    // What it gave out meanwhile then counts for both.
    stack.postgres.sql("DELETE FROM gate");
    wait_until_shared_by(&both, 2);
    wait_for("the bucket to be reported", || stack.postgres.sql("SELECT count(*) FROM rate_buckets") == "1");
    assert_near_limit(1 + count_allowed(&both, &key, 2, create), 1, started);
}
