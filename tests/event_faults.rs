//! Events outlast restarts and outages, and one sink's trouble is no other's.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::events::bytes_below;
use crate::harness::*;

/// Clicks that their URLs tell apart.
fn click(edge: &Edge, numbers: Range<usize>) {
    let mut client = edge.connect();
    for number in numbers {
        client.get(&format!("/a?n={number}")).is(302);
    }
}

fn stack_with_link(writer_args: &[&str], edge_args: &[&str]) -> Stack {
    let stack = Stack::with(writer_args, edge_args);
    stack.api.create(json!({"long_url": "https://shop.example/", "custom_alias": "a", "forward_query": true}));
    stack.edge.catch_up();
    stack
}

fn number_of(event: &Value) -> usize {
    event["url"].as_str().unwrap().split_once("n=").unwrap().1.parse().unwrap()
}

fn numbers(events: &[Value]) -> Vec<usize> {
    events.iter().map(number_of).collect()
}

fn status(stack: &Stack, sink: &str) -> Value {
    stack.api.get(&format!("sinks/{sink}")).is(200).json()["status"].take()
}

#[test]
fn clicks_keep_their_ids_through_kills_an_upgrade_and_an_outage_of_the_sink() {
    let (mut stack, hook) = (stack_with_link(&[], &[]), Webhook::start());
    let old =
        Edge::launch_with(command(released_carom(), &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[]);
    let old = old.ready();
    stack.api.create(json!({"long_url": "https://shop.example/", "custom_alias": "b", "forward_query": true}));
    stack.edge.catch_up();
    hook.respond_with(|_| 500);
    hook.add_sink(&stack.api, "sms", json!({}));

    click(&old, 100..103);
    click(&stack.edge, 0..10);
    wait_for("the failure to show", || {
        let status = status(&stack, "sms");
        status["waiting"] == 10 && status["failing"] == true && status["lag_seconds"].as_f64() > Some(0.0)
    });
    assert!(status(&stack, "sms")["last_error"].as_str().unwrap().contains("500"));

    // The edge starts with no writer to tell it of the sink. The kill may lose the total of `/b`, but not its event.
    stack.api.expect_clicks("/a", 13);
    stack.writer.process.kill();
    stack.edge.restart();
    let spooled = stack.edge.metric("event_spool_bytes");
    stack.edge.get("/b?n=10").is(302);
    wait_for("the click to be spooled", || stack.edge.metric("event_spool_bytes") > spooled);
    stack.edge.restart();
    click(&stack.edge, 11..20);
    stack.edge.process.signal(Signal::USR2);
    wait_for("the upgrade", || stack.edge.process.log().matches("loop 0 uses").count() == 2);
    click(&stack.edge, 20..30);
    assert!(stack.edge.process.stop(Signal::TERM).success());

    // The writer dies after the sink has got a request, and before it has answered.
    let hang = hook.hang();
    stack.writer.restart();
    stack.edge.restart();
    wait_for("a request", || hang.requests() > 0);
    stack.writer.restart();
    drop(hang);

    wait_for("every click", || status(&stack, "sms")["delivered"] == 30);
    let mut delivered = numbers(&hook.wait_for_events(30));
    delivered.sort_unstable();
    assert_eq!(delivered, Vec::from_iter(0..30));
    let attempts = Vec::from_iter(hook.deliveries().into_iter().flat_map(|delivery| delivery.events));
    assert!(hook.events().len() > 30);
    assert_eq!(HashSet::<String>::from_iter(attempts.iter().map(Value::to_string)).len(), 30);

    let status = status(&stack, "sms");
    assert_eq!(json!([status["waiting"], status["dropped"], status["failing"]]), json!([0, 0, false]));
    stack.api.expect_clicks("/a", 32);
}

#[test]
fn a_new_edge_records_for_the_sinks_as_soon_as_it_is_ready() {
    let (mut stack, hook) = (stack_with_link(&[], &[]), Webhook::start());
    hook.add_sink(&stack.api, "sms", json!({}));

    // After an outage, the feed and the list of sinks are each asked for again at their own pace.
    stack.writer.process.kill();
    let mut edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &[]);
    edge.process.wait_for_log("follow the sinks");
    stack.writer.restart();
    let edge = edge.ready();
    click(&edge, 0..3);
    assert_eq!(numbers(&hook.wait_for_events(3)), [0, 1, 2]);
}

#[test]
fn a_sink_that_hangs_or_refuses_holds_up_nothing_else() {
    let (stack, hung, picky) = (stack_with_link(&[], &[]), Webhook::start(), Webhook::start());
    let hang = hung.hang();
    picky.respond_with(|delivery| if numbers(&delivery.events).contains(&3) { 422 } else { 204 });
    hung.add_sink(&stack.api, "hung", json!({}));
    picky.add_sink(&stack.api, "picky", json!({}));

    click(&stack.edge, 0..8);
    assert_eq!(numbers(&picky.wait_for_events(7)), [0, 1, 2, 4, 5, 6, 7]);
    for number in [3, 8] {
        stack.api.shorten(&format!("https://shop.example/?n={number}"));
    }
    assert_eq!(number_of(&picky.wait_for_events(8)[7]), 8);
    stack.api.expect_clicks("/a", 8);
    wait_for("the counts", || {
        let status = status(&stack, "picky");
        json!([status["delivered"], status["refused"], status["waiting"], status["failing"]]) == json!([8, 2, 0, false])
    });
    assert!(status(&stack, "picky")["last_error"].as_str().unwrap().contains("422"));

    wait_for("the backlog to show", || status(&stack, "hung")["waiting"] == 10);
    drop(hang);
    assert_eq!(hung.wait_for_events(10).len(), 10);
}

#[test]
fn a_rate_limit_does_not_keep_a_refused_event_in_the_way() {
    let (stack, hook) = (Stack::start(), Webhook::start());
    let is_limited = AtomicBool::new(false);
    hook.respond_with(move |delivery| match is_limited.fetch_not(Ordering::SeqCst) {
        true => 429,
        false if numbers(&delivery.events).contains(&3) => 404,
        false => 204,
    });
    hook.add_sink(&stack.api, "limited", json!({}));

    stack.api.shorten("https://shop.example/?n=3");
    wait_for("the refusal", || status(&stack, "limited")["refused"] == 1);
    stack.api.shorten("https://shop.example/?n=4");
    assert_eq!(numbers(&hook.wait_for_events(1)), [4]);
}

#[test]
fn past_their_bounds_the_spool_and_the_outbox_drop_the_oldest_and_count_them() {
    let stack = stack_with_link(&["--queued-events-max", "3"], &["--event-spool-bytes-max", "16000"]);
    let (clicks, links) = (Webhook::start(), Webhook::start());
    for (hook, name) in [(&clicks, "link.clicked"), (&links, "link.created")] {
        hook.respond_with(|_| 503);
        hook.add_sink(&stack.api, name, json!({"events": [name]}));
    }
    let counts = |sink: &str| ["waiting", "dropped"].map(|name| status(&stack, sink)[name].as_u64().unwrap() as usize);

    click(&stack.edge, 0..1000);
    for number in 0..8 {
        stack.api.shorten(&format!("https://shop.example/?n={number}"));
    }
    wait_for("the outbox to be cut", || counts("link.created") == [3, 5]);
    wait_for("the spool to be cut", || counts("link.clicked").iter().sum::<usize>() == 1000);
    let spool = std::fs::read_dir(stack.edge.data("spool/events")).unwrap().next().unwrap().unwrap().path();
    let files =
        std::fs::read_dir(spool).unwrap().flatten().filter(|file| file.path().extension() == Some("events".as_ref()));
    assert!((8000..=16_000).contains(&files.map(|file| file.metadata().unwrap().len()).sum::<u64>()));

    for hook in [&clicks, &links] {
        hook.respond_with(|_| 204);
    }
    wait_for("the spool to empty", || counts("link.clicked")[0] == 0);
    let dropped = counts("link.clicked")[1];
    assert!(dropped > 500);
    assert_eq!(numbers(&clicks.wait_for_events(1000 - dropped)), Vec::from_iter(dropped..1000));
    assert_eq!(numbers(&links.wait_for_events(3)), [5, 6, 7]);
}

#[test]
fn other_links_clicks_do_not_push_out_those_of_a_filtered_sink_that_is_down() {
    let mut stack = stack_with_link(&[], &["--event-spool-bytes-max", "64000"]);
    let (tagged, unborn, all) = (Webhook::start(), Webhook::start(), Webhook::start());
    let link =
        json!({"long_url": "https://shop.example/", "custom_alias": "b", "forward_query": true, "tags": ["rare"]});
    stack.api.create(link);
    tagged.respond_with(|_| 503);
    tagged.add_sink(&stack.api, "tagged", json!({"events": ["link.clicked"], "tag": "rare"}));
    unborn.add_sink(&stack.api, "unborn", json!({"events": ["link.clicked"], "owner": "nobody-yet"}));
    all.add_sink(&stack.api, "all", json!({"events": ["link.clicked"]}));
    let counts = |stack: &Stack, sink| {
        let status = status(stack, sink);
        json!([status["waiting"], status["dropped"], status["failing"]])
    };

    // Each round is half of a spool, and has one click that matches, by a visitor of its own.
    let padding = "x".repeat(300);
    for round in 0..4 {
        let mut client = stack.edge.catch_up().connect();
        for number in 0..90 {
            client.get(&format!("/a?padding={padding}")).is(302);
            if number == 45 {
                client
                    .request("GET", &format!("/b?n={round}"), &format!("Referer: https://r{round}.example/\r\n"), "")
                    .is(302);
            }
        }
        all.wait_for_events(91 * (round + 1));
        wait_for("only the matches to wait", || counts(&stack, "tagged") == json!([round + 1, 0, true]));
    }
    assert_eq!(counts(&stack, "unborn"), json!([0, 0, false]));

    // A writer that is away for a while is not the sink's error. Clicks that it has not seen outlast a restart too.
    tagged.respond_with(|_| 204);
    stack.writer.process.kill();
    stack.edge.restart();
    stack.edge.get("/b?n=4").is(302);
    wait_for("the click to be in both inboxes and the third spool", || {
        memchr::memmem::find_iter(&bytes_below(&stack.edge.data("spool/events")), "?n=4").count() == 3
    });
    stack.edge.restart();
    stack.edge.process.wait_for_log("filter events");
    stack.writer.restart();

    let events = tagged.wait_for_events(5);
    assert_eq!((numbers(&events), &events[2]["referrer"]), (vec![0, 1, 2, 3, 4], &json!("r2.example")));
    let everything = all.wait_for_events(365);
    assert!(events.iter().all(|event| everything.contains(event)));
    wait_for("the sink to work", || counts(&stack, "tagged") == json!([0, 0, false]));
    let status = status(&stack, "tagged");
    assert_eq!(status["last_error"], "the webhook answered 503 Service Unavailable");
    let listed = stack.carom(&["sinks"]).success();
    let row = listed.lines().find(|row| row.starts_with("tagged")).unwrap();
    assert!(row.contains(&status["last_error_at"].as_str().unwrap()[..4]) && row.contains("503"), "{row}");
}
