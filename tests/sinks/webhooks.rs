//! What a webhook gets, and what its answers mean.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{PAGE, expect_test_error, follow, read, send_test, status};
use crate::harness::*;

#[test]
fn a_click_reaches_the_manuals_webhook_signed() {
    let (stack, webhook) = (Stack::start(), Webhook::start());
    let output = follow(&stack, "sinks add sms", "https://hooks.example/carom", &webhook.url());
    let secret = output.lines().next().unwrap();
    let path = stack.api.create(json!({"long_url": PAGE, "custom_alias": "offer", "tags": ["sms"]}));
    let firefox = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0";
    let headers = format!("User-Agent: {firefox}\r\nReferer: https://news.example/story\r\n");
    stack.edge.connect().request("GET", &path, &headers, "").is(302);

    let click = &webhook.wait_for_events(2)[1];
    let expected = json!({
        "id": click["id"], "type": "link.clicked", "time": click["time"], "short_code": "offer", "domain": null,
        "owner": "admin", "tags": ["sms"], "url": PAGE, "referrer": "news.example", "country": null,
        "device": "desktop", "browser": "Firefox", "os": "Linux", "bot": false,
    });
    assert_eq!(*click, expected);
    let clicked_at: jiff::Timestamp = click["time"].as_str().unwrap().parse().unwrap();
    assert!(clicked_at <= webhook.deliveries()[1].received_at);
    assert!(webhook.deliveries().iter().all(|delivery| delivery.is_signed_with(secret)));
}

#[test]
fn an_outage_loses_nothing_and_a_refusal_loses_only_the_refused() {
    let (stack, old, new) = (Stack::start(), Webhook::start(), Webhook::start());
    let secret = old.add_sink(&stack.api, "hook", json!({"events": ["link.clicked"]}));
    let [good, bad] = ["good", "bad"].map(|alias| stack.api.create(json!({"long_url": PAGE, "custom_alias": alias})));
    for answer in [302, 401, 403, 404, 408, 429, 500] {
        old.respond_with(move |_| answer);
        expect_test_error(&stack, "hook", &format!("answered {answer}"));
    }

    // Many receivers answer 400 when they have the wrong secret.
    old.respond_with(|_| 400);
    for number in 0..60 {
        stack.edge.get(if number % 30 == 7 { &bad } else { &good }).is(302);
    }
    wait_for("the failure to be shown", || {
        let status = status(&stack, "hook");
        status["waiting"] == 60 && status["last_error"].as_str().is_some_and(|error| error.contains("the secret?"))
    });
    assert!(stack.carom(&["sinks"]).success().contains("failing"));

    new.respond_with(|delivery| match delivery {
        _ if delivery.body.len() > 5000 => 413,
        _ if delivery.events.iter().any(|event| event["short_code"] == "bad") => 422,
        _ => 200,
    });
    stack.carom(&["sinks", "edit", "hook", &new.url()]).success();
    wait_for("the spool to empty", || status(&stack, "hook")["delivered"] == 58);
    let status = status(&stack, "hook");
    assert_eq!(json!([status["refused"], status["dropped"], status["failing"]]), json!([2, 0, false]));
    assert_eq!(new.wait_for_events(58).len(), 58);

    let deliveries = new.deliveries();
    assert!(deliveries.iter().all(|delivery| delivery.is_signed_with(&secret)));
    assert!(deliveries.iter().filter(|delivery| delivery.status == 413).count() <= 2);
}

#[test]
fn any_4xx_that_blames_one_event_loses_only_that_event() {
    let (stack, webhook) = (Stack::start(), Webhook::start());
    webhook.add_sink(&stack.api, "hook", json!({"events": ["link.created"]}));
    let create = |aliases: &[&str]| {
        let links = Vec::from_iter(aliases.iter().map(|alias| json!({"long_url": PAGE, "custom_alias": alias})));
        stack.api.post("bulk", json!({"links": links})).is(200);
    };

    // A 404 for everything is an outage. It ends just before an empty list arrives, which must not condemn the event.
    let empty_lists = AtomicUsize::new(0);
    webhook.respond_with(move |delivery| {
        empty_lists.fetch_add(delivery.events.is_empty().into(), Ordering::SeqCst);
        if empty_lists.load(Ordering::SeqCst) < 2 { 404 } else { 204 }
    });
    create(&["first"]);
    webhook.wait_for_events(1);

    // A firewall answers 403 to some URLs, and a receiver 404 to a link that it does not know.
    webhook.respond_with(|delivery| {
        let mut codes = delivery.events.iter().map(|event| event["short_code"].as_str().unwrap());
        codes.find_map(|code| code.strip_prefix("gets")).map_or(204, |status| status.parse().unwrap())
    });
    create(&["gets403", "second", "gets404", "third"]);
    wait_for("the counts", || {
        let status = status(&stack, "hook");
        json!([status["delivered"], status["refused"], status["failing"]]) == json!([3, 2, false])
    });
    let codes = Vec::from_iter(webhook.events().iter().map(|event| event["short_code"].clone()));
    assert_eq!(codes, ["first", "second", "third"]);
}

#[test]
fn a_webhook_uses_tls_with_a_private_ca_and_follows_no_redirect() {
    let (stack, webhook, ca, front) = (Stack::start(), Webhook::start(), Ca::new(), address());
    let (server, client) = (ca.issue(&[&front.ip().to_string()]), ca.issue(&["carom"]));
    let config = format!(
        "defaults\n mode http\n timeout connect 60s\n timeout client 60s\n timeout server 60s\n\
         listen front\n bind {front} ssl crt server.pem ca-file {} verify required\n \
         http-request redirect location /hook code 307 if {{ path /moved }}\n server receiver {}\n",
        ca.root, webhook.address
    );
    let mut haproxy = Command::new(system_binary("haproxy"));
    haproxy.args(["-f", "haproxy.cfg"]);
    let pem = read(&server.cert) + &read(&server.key);
    let _haproxy = Peer::start(haproxy, &[("haproxy.cfg", &config), ("server.pem", &pem)], front);

    webhook.add_sink(&stack.api, "hook", json!({"url": format!("https://{front}/hook")}));
    expect_test_error(&stack, "hook", "set the sink's ca_cert");
    stack.carom(&["sinks", "edit", "hook", "--ca-cert", &ca.root]).success();
    expect_test_error(&stack, "hook", "cannot reach the webhook");
    stack.carom(&["sinks", "edit", "hook", "--client-cert", &client.cert, "--client-key", &client.key]).success();
    assert_eq!(send_test(&stack, "hook"), "delivered");

    stack.api.patch("sinks/hook", json!({"url": format!("https://{front}/moved")})).is(200);
    expect_test_error(&stack, "hook", "redirects are not followed");
    assert_eq!(webhook.deliveries().len(), 1);
}
