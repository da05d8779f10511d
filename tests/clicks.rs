//! Every redirect is counted, once.

use carom::clicks::{DetailWriter, sorted_batches};
use carom::link::{DomainId, LinkKey};
use carom::wire::clicks::{Row, Rows};

use crate::harness::*;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// The clicks that have been described for a link, in the hours that overlap these Unix seconds.
fn clicks_dated(stack: &Stack, path: &str, from: i64, to: i64) -> u64 {
    let stats =
        stack.api.get(&format!("urls{path}/stats?interval=hour&from={}&to={}", from.max(0), to + 1)).is(200).json();
    stats["series"].as_array().unwrap().iter().map(|point| point["clicks"].as_u64().unwrap()).sum()
}

#[test]
fn n_redirects_give_exactly_n_clicks() {
    let stack = Stack::start();
    let (path, untouched) = (stack.api.shorten("https://shop.example/a"), stack.api.shorten("https://shop.example/b"));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut client = stack.edge.connect();
                for _ in 0..250 {
                    client.get(&path).is(302);
                    client.request("HEAD", &untouched, "", "").is(302);
                    client.request("POST", &untouched, "", "").is(405);
                }
                client.get(&format!("{path}/")).is(302);
            });
        }
    });
    stack.api.expect_clicks(&path, 2008);
    assert_eq!(stack.api.get(&format!("urls{path}")).json()["click_count"], 2008);
    assert_eq!(stack.api.clicks(&untouched), 0);
}

#[test]
fn totals_stay_exact_over_more_links_than_the_hot_cache_holds() {
    let mut stack = Stack::with(&[], &["--cores", "0"]);
    let args =
        ["--seed", "40000", "--zipf-s", "0.5", "--pipeline", "16", "--connections", "8", "--duration", "3", "--json"];
    let report: Value = run(&mut stack.command(LOADGEN, &args)).success().parse().unwrap();
    assert!(stack.edge.process.stop(Signal::TERM).success());
    stack.edge.restart();
    wait_for("the spool to empty", || std::fs::read_dir(stack.edge.data("spool/totals")).unwrap().count() == 0);
    stack.expect_clicks(report["redirects"].as_u64().unwrap());
}

#[test]
fn clicks_survive_a_writer_outage_and_an_edge_restart() {
    let mut stack = Stack::start();
    let path = stack.api.shorten("https://shop.example/a");
    stack.edge.get(&path).is(302);
    stack.writer.process.kill();
    (0..99).for_each(|_| drop(stack.edge.get(&path).is(302)));
    assert!(stack.edge.process.stop(Signal::TERM).success());
    stack.edge.restart();
    (0..50).for_each(|_| drop(stack.edge.get(&path).is(302)));
    stack.writer.restart();
    stack.api.expect_clicks(&path, 150);
}

#[test]
fn a_batch_that_is_sent_again_is_not_counted_again() {
    let mut stack = Stack::start();
    let path = stack.api.shorten("https://shop.example/a");
    stack.edge.get("/nothing").is(404);
    stack.writer.process.kill();
    stack.edge.get(&path).is(302);
    let spool = stack.edge.data("spool/totals");
    let find_sealed = || {
        std::fs::read_dir(&spool)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .find(|file| file.extension().unwrap() == "sealed")
    };
    wait_for("a sealed batch", || find_sealed().is_some());
    let (file, bytes) = find_sealed().map(|file| (file.clone(), std::fs::read(file).unwrap())).unwrap();
    stack.writer.restart();
    stack.api.expect_clicks(&path, 1);

    // As if the edge had died before it heard the acknowledgement.
    stack.edge.process.kill();
    std::fs::write(&file, bytes).unwrap();
    stack.edge.restart();
    wait_for("the batch to be sent again", || !file.exists());
    assert_eq!(stack.api.clicks(&path), 1);
}

#[test]
fn clicks_arrive_in_the_right_hour_whatever_the_edges_clock_says() {
    let mut stack = Stack::start();
    let launch = |stack: &Stack, dir, seconds: i64| {
        let faketime = command("faketime", &["--exclude-monotonic", "-f", &format!("{seconds:+}"), CAROM]);
        Edge::launch_with(faketime, dir, &[stack.writer.address], &stack.edge_key, &[]).ready()
    };
    let expect_click = |stack: &Stack, path: &str, since: i64, clicks: u64| {
        stack.api.expect_clicks(path, clicks);
        wait_for("the details", || clicks_dated(stack, path, 0, since + 100 * DAY) == clicks);
        assert_eq!(clicks_dated(stack, path, since - 5, unix_seconds()), clicks);
    };

    for seconds in [-8 * DAY - 29 * 60, 8 * DAY] {
        let (path, since) = (stack.api.shorten("https://shop.example/a"), unix_seconds());
        let mut edge = launch(&stack, scratch(), seconds);
        edge.process.wait_for_log("this machine's clock is");
        edge.get(&path).is(302);
        expect_click(&stack, &path, since, 1);
    }

    // An edge that starts during an outage learns the time only after the clicks.
    let (path, since) = (stack.api.shorten("https://shop.example/a"), unix_seconds());
    let mut edge = launch(&stack, scratch(), -8 * DAY);
    wait_for("the table to be saved", || {
        std::fs::read_to_string(edge.data("table/manifest")).unwrap().contains(r#""synced":true"#)
    });
    stack.writer.process.kill();
    edge.restart();
    edge.get(&path).is(302);
    wait_for("the spool", || std::fs::read_dir(edge.data("spool/details")).unwrap().count() > 0);
    stack.writer.restart();
    expect_click(&stack, &path, since, 1);
}

#[test]
fn batches_without_a_stream_count_once_at_any_age() {
    let stack = Stack::start();
    // As a 0.1.0 edge sends them: after a long outage, and with a clock that is ahead.
    for (written_at, clicked_at) in
        [(unix_seconds() - 20 * DAY, unix_seconds() - 20 * DAY), (unix_seconds() + 8 * DAY, unix_seconds())]
    {
        let path = stack.api.shorten("https://shop.example/a");
        let link = LinkKey { domain: DomainId::DEFAULT, code: &path.as_bytes()[1..] };
        let (mut rows, mut details) = (Vec::new(), DetailWriter::new(Vec::new()));
        Row::encode_link(link, 5, &mut rows);
        details.push(link, 5, 0, |_| (written_at / HOUR) as i32).unwrap();
        details.end_batch().unwrap();

        for mut batch in [sorted_batches(Rows(&rows)), details.out().clone()] {
            batch[32..40].copy_from_slice(&(written_at * 1000).to_le_bytes());
            let checksum = xxhash_rust::xxh3::xxh3_64(&batch[12..]);
            batch[4..12].copy_from_slice(&checksum.to_le_bytes());
            let head = format!(
                "POST /edge/v1/clicks HTTP/1.1\r\nHost: writer\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n\r\n",
                stack.edge_key,
                batch.len()
            );
            let mut client = Client::connect(stack.writer.address);
            for _ in 0..2 {
                client.send([head.as_bytes(), &batch].concat());
                client.read().is(200);
            }
        }
        assert_eq!(stack.api.clicks(&path), 5);
        assert_eq!(clicks_dated(&stack, &path, clicked_at, clicked_at + 5), 5);
    }
}
