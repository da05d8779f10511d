//! Adding, changing and removing sinks.

use super::{expect_test_error, run_script, send_test};
use crate::harness::*;

#[test]
fn secrets_are_sent_to_the_sink_and_shown_nowhere() {
    let (stack, webhook) = (Stack::with(&["--log", "debug"], &[]), Webhook::start());
    let target = "/hook/hush-in-the-path-0123456789?token=hush-in-the-query";
    let url = format!("http://hush-name:hush%40password@{}{target}", webhook.address);
    let first_secret = webhook.add_sink(&stack.api, "sms", json!({"url": url, "events": ["link.clicked"]}));
    assert_eq!(send_test(&stack, "sms"), "delivered");
    let first = &webhook.deliveries()[0];
    assert!(first.is_signed_with(&first_secret));
    assert_eq!((first.target.as_str(), &first.events[0]["type"]), (target, &json!("sink.test")));
    assert_eq!(first.headers["authorization"], "Basic aHVzaC1uYW1lOmh1c2hAcGFzc3dvcmQ=");

    let sink = stack.api.get("sinks/sms").is(200).json();
    assert_eq!(sink["url"], format!("http://{}/hook/***?***", webhook.address));
    assert_eq!(sink["credentials"], json!(["username", "password"]));
    stack.api.patch("sinks/sms", json!({"url": sink["url"]})).problem(400, "give the whole URL");
    let elsewhere = format!("http://{}/", address());
    stack.api.patch("sinks/sms", json!({"url": elsewhere})).problem(400, "password: the URL names a new server");

    let edit =
        "echo 'Bearer hush-token' | carom sinks edit sms --clear username,password --ask-authorization --rotate-secret";
    let second_secret = run_script(&stack, edit);
    assert_eq!(stack.carom(&["sinks", "test", "sms"]).success(), "delivered");
    let second = &webhook.deliveries()[1];
    assert!(second.is_signed_with(&second_secret) && !second.is_signed_with(&first_secret));
    assert_eq!(second.headers["authorization"], "Bearer hush-token");

    let unreachable = json!({"url": format!("{elsewhere}?hush"), "authorization": "Bearer hush-too"});
    let mut shown = vec![stack.api.patch("sinks/sms", unreachable).is(200).body, stack.api.get("sinks").body];
    shown.push(stack.carom(&["sinks", "test", "sms"]).fails(1, "Connection refused").stderr);
    shown.extend([&["sinks"][..], &["sinks", "show", "sms"]].map(|args| stack.carom(args).success()));
    stack.carom(&["sinks", "remove", "sms"]).success();
    stack.api.delete("sinks/sms").problem(404, "no sink");

    let audit = stack.postgres.sql("SELECT action, before, after FROM audit_log WHERE subject = 'sink' ORDER BY id");
    let actions = Vec::from_iter(audit.lines().map(|entry| &entry[..7]));
    assert_eq!(actions, ["created", "updated", "updated", "deleted"]);
    assert!(audit.contains("secret_changed") && audit.contains("authorization_changed"), "{audit}");
    for text in shown.into_iter().chain([audit, stack.writer.process.log(), stack.edge.process.log()]) {
        assert!(
            !["hush", &first_secret[6..], &second_secret[6..]].iter().any(|secret| text.contains(secret)),
            "{text}"
        );
    }
}

#[test]
fn bad_sinks_are_refused_and_the_number_of_sinks_is_limited() {
    let stack = Stack::start();
    let closed = address();
    let add = |fields: Value| {
        let mut sink = json!({"name": "a", "kind": "webhook", "url": format!("http://{closed}/")});
        sink.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        stack.api.post("sinks", sink)
    };
    let kafka = format!("kafka://{closed}/clicks");
    for (fields, message) in [
        (json!({"name": "a/b"}), "name: "),
        (json!({"kind": "pigeon"}), "webhook"),
        (json!({"url": kafka}), "url: give an http"),
        (json!({"kind": "kafka"}), "url: give kafka://"),
        (json!({"kind": "kafka", "url": kafka, "username": "me"}), "password: "),
        (json!({"kind": "clickhouse", "url": format!("http://{closed}/db.t`x")}), "database.table"),
        (json!({"events": []}), "events: "),
        (json!({"events": ["link.eaten"]}), "link.clicked"),
        (json!({"events": ["link.created"], "include": ["ip"]}), "include: "),
        (json!({"domain": "unknown.example"}), "unknown.example"),
        (json!({"tag": "a\0"}), "tag: "),
        (json!({"authorization": "a\r\nb: c"}), "authorization: "),
        (json!({"url": format!("https://{closed}/"), "ca_cert": "text"}), "ca_cert: "),
        (json!({"secret": "mine"}), "secret"),
    ] {
        add(fields).problem(400, message);
    }

    // Each is added while its server is down.
    add(json!({"name": "kafka", "kind": "kafka", "url": kafka})).is(201);
    add(json!({"name": "table", "kind": "clickhouse", "url": format!("http://{closed}/db.t")})).is(201);
    add(json!({"name": "table"})).problem(409, "already");
    expect_test_error(&stack, "kafka", "Connection refused");
    expect_test_error(&stack, "table", "Connection refused");

    let api = &stack.api;
    let mut statuses = std::thread::scope(|scope| {
        let sink =
            |number| json!({"name": format!("s{number}"), "kind": "webhook", "url": format!("http://{closed}/")});
        let calls = Vec::from_iter((0..16).map(sink).map(|sink| scope.spawn(move || api.post("sinks", sink).status)));
        Vec::from_iter(calls.into_iter().map(|call| call.join().unwrap()))
    });
    statuses.sort();
    assert_eq!(statuses, [&[201; 14][..], &[409; 2]].concat());
    add(json!({})).problem(409, "at most 16 sinks");
    assert_eq!(api.get("sinks").json()["sinks"].as_array().unwrap().len(), 16);
}

#[test]
fn a_mistaken_owner_kind_or_scheme_is_pointed_out() {
    let (stack, webhook) = (Stack::start(), Webhook::start());
    let added = run_script(&stack, &format!("carom sinks add typo {} --owner joe 2>&1", webhook.url()));
    assert!(added.contains("no owner named “joe”"), "{added}");
    let is_unknown = || {
        let tail = stack.api.post("event-tails", json!({"owner": "joe", "events": ["link.deleted"]})).is(201).json();
        json!([tail["owner_is_unknown"], stack.api.get("sinks/typo").json()["owner_is_unknown"]])
    };
    assert_eq!(is_unknown(), json!([true, true]));
    stack.user("joe");
    assert_eq!(is_unknown(), json!([false, false]));

    let table = format!("http://{}/default.carom_events", webhook.address);
    stack.carom(&["sinks", "add", "table", &table]).fails(1, "--kind clickhouse");
    stack.carom(&["sinks", "add", "table", &table, "--kind", "webhook"]).success();
    webhook.respond_with(|_| 400);
    expect_test_error(&stack, "table", "one of the kind clickhouse");

    stack.carom(&["sinks", "add", "script", &format!("https://{}/hook.php", stack.writer.address)]).success();
    expect_test_error(&stack, "script", "does not speak TLS on that port");
}
