//! Each committed change of a link is one event, and nothing else is.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

fn link(alias: &str) -> Value {
    json!({"long_url": PAGE, "custom_alias": alias})
}

/// Each event as its type, without `link.`, and its code.
fn summary(events: &[Value]) -> Vec<String> {
    let line =
        |event: &Value| format!("{} {}", &event["type"].as_str().unwrap()[5..], event["short_code"].as_str().unwrap());
    events.iter().map(line).collect()
}

#[test]
fn every_way_of_changing_a_link_makes_one_event_in_order() {
    let (stack, hook) = (Stack::start(), Webhook::start());
    let (api, sales) = (&stack.api, stack.user("sales"));
    api.create(link("before"));
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM event_outbox_ends"), "0");

    // The stack's writer has not heard of the sink, and must not take its fast path for the next link.
    let other = Writer::start(&stack.database_url, &[]);
    let types = json!({"events": ["link.created", "link.updated", "link.deleted"]});
    hook.add_sink(&Api::new(other.address, &stack.admin_key), "links", types);
    let generated = sales.shorten(PAGE);

    let guarded =
        json!({"long_url": PAGE, "custom_alias": "one", "tags": ["sms"], "password": "sesame", "max_clicks": 5});
    for _ in 0..2 {
        sales.with("Idempotency-Key: once").create(guarded.clone());
    }
    sales.post("urls", link("one")).is(409);
    assert_eq!(sales.create(json!({"long_url": PAGE, "reuse": true})), generated);
    stack.edge.connect().request("POST", "/one", "", "password=sesame").is(303);
    wait_for("the used click to be published", || {
        stack.postgres.sql("SELECT count(*) FROM links WHERE has_unpublished_clicks") == "0"
    });

    api.post("bulk", json!({"links": [link("two"), link("two"), link("before")]})).is(200);
    let file = "short_code,long_url\nthree,https://phish.example/\n";
    stack.import("links.csv", file, &["--dry-run"]).success();
    for _ in 0..2 {
        stack.import("links.csv", file, &[]).success();
    }
    stack.import("links.csv", "short_code,long_url\ntwo,https://shop.example/b\n", &["--overwrite"]).success();

    for _ in 0..2 {
        sales.patch("urls/one", json!({"long_url": "https://shop.example/c"})).is(200);
    }
    sales.patch("urls/one", json!({"long_url": "javascript:"})).is(400);
    api.post("blocklist", json!({"entry": "phish.example"})).is(201);
    wait_for("the sweep", || stack.edge.get("/three").status == 410);
    sales.delete("urls/one").is(204);
    sales.call("POST", "urls/one/restore", "").is(200);
    sales.delete("urls/one?permanent=true").is(204);
    api.delete("urls/two").is(204);
    api.delete("urls/two?permanent=true").is(204);
    api.create(link("last"));

    let first = format!("created {}", &generated[1..]);
    let expected = [
        &first,
        "created one",
        "created two",
        "created three",
        "updated two",
        "updated one",
        "updated three",
        "deleted one",
        "updated one",
        "deleted one",
        "deleted two",
        "created last",
    ];
    let events = hook.wait_for_events(expected.len());
    assert_eq!(summary(&events), expected);
    let deleted = &events[9];
    let wanted = json!({
        "id": deleted["id"], "type": "link.deleted", "time": deleted["time"], "short_code": "one", "domain": null,
        "owner": "sales", "tags": ["sms"], "url": "https://shop.example/c",
    });
    assert_eq!(*deleted, wanted);
    assert!(hook.deliveries().iter().all(|delivery| !String::from_utf8_lossy(&delivery.body).contains("argon2")));

    api.delete("sinks/links").is(204);
    wait_for("the sink's rows to go", || stack.postgres.sql("SELECT count(*) FROM event_outbox_ends") == "0");
    api.shorten(PAGE);
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM event_outbox"), "0");
}

#[test]
fn one_writer_at_a_time_delivers_and_another_takes_over_when_it_dies() {
    let (mut stack, hook) = (Stack::start(), Webhook::start());
    let hang = hook.hang();
    hook.add_sink(&stack.api, "links", json!({"events": ["link.created"]}));
    stack.api.create(link("first"));
    wait_for("the first request", || hang.requests() == 1);

    let other = Writer::start(&stack.database_url, &[]);
    let aliases = Vec::from_iter((0..600).map(|number| format!("link{number}")));
    let links = Vec::from_iter(aliases.iter().map(|alias| link(alias)));
    Api::new(other.address, &stack.admin_key).post("bulk", json!({"links": links})).is(200);
    let lease = || stack.postgres.sql("SELECT expires_at FROM event_outbox_leases");
    let before = lease();
    wait_for("the lease to be renewed", || lease() != before);
    assert_eq!(hang.requests(), 1);

    stack.writer.process.kill();
    drop(hang);
    let expected = Vec::from_iter(["first".to_owned()].iter().chain(&aliases).map(|alias| format!("created {alias}")));
    assert_eq!(summary(&hook.wait_for_events(601)), expected);
    assert_eq!(hook.events().len(), 602);
}
