//! Clicks become events, for the sinks that want them and with only the fields that they ask for.

use std::path::Path;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const AGENT: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";
const REFERRER: &str = "https://www.news.example/private-story";
const ADDRESS: &str = "203.0.113.77";

/// The content of every file below `dir`.
pub fn bytes_below(dir: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = entry.path();
        bytes.extend(if path.is_dir() { bytes_below(&path) } else { std::fs::read(path).unwrap_or_default() });
    }
    bytes
}

fn has(bytes: &[u8], wanted: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(bytes, wanted.as_ref()).is_some()
}

fn texts<'a>(events: &'a [Value], field: &str) -> Vec<&'a str> {
    events.iter().map(|event| event[field].as_str().unwrap()).collect()
}

#[test]
fn every_kind_of_click_on_every_kind_of_edge_says_where_the_visitor_went() {
    let (stack, hook) = (Stack::start(), Webhook::start());
    let sales = stack.user("sales");
    let rules = json!([{"if": {"query": {"to": "b"}}, "url": "https://shop.example/b"}]);
    for link in [
        json!({"custom_alias": "plain", "long_url": PAGE, "tags": ["sms", "q1"]}),
        json!({"custom_alias": "query", "long_url": PAGE, "forward_query": true}),
        json!({"custom_alias": "ruled", "long_url": PAGE, "rules": rules}),
        json!({"custom_alias": "docs", "long_url": PAGE, "forward_path": true}),
        json!({"custom_alias": "locked", "long_url": PAGE, "rules": rules, "password": "sesame"}),
    ] {
        sales.create(link);
    }
    let [cold, bounded] = stack.other_kinds_of_edge(&["--totals-only"]);
    stack.edge.catch_up().get("/plain").is(302);
    assert!(!stack.edge.data("spool/events").exists());

    let secret = hook.add_sink(&stack.api, "all", json!({"events": ["link.clicked"], "owner": "sales"}));
    let mut expected = Vec::new();
    for edge in [&stack.edge, &cold, &bounded] {
        let (mut client, headers) = (edge.connect(), format!("User-Agent: {AGENT}\r\nReferer: {REFERRER}\r\n"));
        client.request("HEAD", "/plain", &headers, "").is(302);
        client.request("POST", "/locked", &headers, "password=wrong");

        // A link's later redirects come from the hot cache.
        let visits = ["/plain"; 5].into_iter().chain(["/query?a=1", "/ruled?to=b", "/docs/x/y"]);
        let mut responses = Vec::from_iter(visits.map(|path| client.request("GET", path, &headers, "").is(302)));
        responses.push(client.request("POST", "/locked?to=b", &headers, "password=sesame").is(303));
        expected.extend(responses.iter().map(|response| response.header("location").unwrap().to_owned()));
    }

    let events = hook.wait_for_events(expected.len());
    let mut urls = texts(&events, "url");
    urls.sort_unstable();
    expected.sort_unstable();
    assert_eq!(urls, expected);
    assert!(hook.deliveries().iter().all(|delivery| delivery.is_signed_with(&secret)));

    for event in events.iter().filter(|event| event["short_code"] == "plain") {
        let time: jiff::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
        assert!((unix_seconds() - time.as_second()).abs() < 120);
        let wanted = json!({
            "id": event["id"], "type": "link.clicked", "time": event["time"], "short_code": "plain", "domain": null,
            "owner": "sales", "tags": ["sms", "q1"], "url": PAGE, "referrer": "news.example", "country": null,
            "device": "desktop", "browser": "Firefox", "os": "Linux", "bot": false,
        });
        assert_eq!(*event, wanted);
    }

    wait_for("the status", || stack.api.get("sinks/all").json()["status"]["delivered"] == expected.len());
    let metric = format!(r#"carom_writer_sink_events_total{{sink="all",outcome="delivered"}} {}"#, expected.len());
    wait_for("the metric", || Client::connect(stack.writer.admin).get("/metrics").body.contains(&metric));
}

#[test]
fn personal_data_is_on_disk_only_in_the_spool_of_a_sink_that_asks_for_it() {
    let stack = Stack::with(&[], &["--trusted-proxy", "127.0.0.0/8"]);
    let (plain, nosy) = (Webhook::start(), Webhook::start());
    let path = stack.api.shorten(PAGE);
    let locked = stack.api.create(json!({"long_url": "https://secret.example/", "password": "sesame"}));
    // One connection is older than the sinks, and the other is new each time.
    let mut kept_alive = stack.edge.connect();
    let mut visit = || {
        let headers = format!("User-Agent: {AGENT}\r\nReferer: {REFERRER}\r\nX-Forwarded-For: {ADDRESS}\r\n");
        stack.edge.connect().request("POST", &locked, &headers, "password=sesame").is(303);
        kept_alive.request("GET", &path, &headers, "").is(302);
    };
    let personal = |dir: &str| {
        let bytes = bytes_below(&stack.edge.data(dir));
        assert!(!has(&bytes, "secret.example"));
        [has(&bytes, [203, 0, 113, 77]) || has(&bytes, ADDRESS), has(&bytes, "Gecko/"), has(&bytes, "private-story")]
    };
    let wait_until_spooled = |name: &str| {
        wait_for("the spool", || stack.api.get(&format!("sinks/{name}")).json()["status"]["waiting"] == 2);
    };

    for hook in [&plain, &nosy] {
        hook.respond_with(|_| 503);
    }
    plain.add_sink(&stack.api, "plain", json!({}));
    visit();
    wait_until_spooled("plain");
    assert!(has(&bytes_below(&stack.edge.data("spool/events")), "news.example"));
    assert_eq!(personal(""), [false; 3]);

    nosy.add_sink(&stack.api, "nosy", json!({"include": ["ip", "user_agent", "referrer_url"]}));
    visit();
    wait_until_spooled("nosy");
    assert_eq!(personal("spool/events"), [true; 3]);
    assert!(!has(&bytes_below(&stack.edge.data("")), nosy.url()));

    nosy.respond_with(|_| 204);
    assert_eq!(texts(&nosy.wait_for_events(2), "ip"), [ADDRESS; 2]);
    let event = nosy.events().into_iter().find(|event| event["url"] == PAGE).unwrap();
    assert_eq!([&event["user_agent"], &event["referrer_url"]], [AGENT, REFERRER]);
    wait_for("delivered clicks to leave the disk", || personal("") == [false; 3]);

    nosy.respond_with(|_| 503);
    visit();
    wait_until_spooled("nosy");
    stack.api.delete("sinks/nosy").is(204);
    wait_for("the spool to go", || std::fs::read_dir(stack.edge.data("spool/events")).unwrap().count() == 1);
    assert_eq!(personal(""), [false; 3]);

    plain.respond_with(|_| 204);
    let events = plain.wait_for_events(6);
    assert!(events.iter().all(|event| ["ip", "user_agent", "referrer_url"].iter().all(|&it| event.get(it).is_none())));
}

#[test]
fn filters_choose_clicks_and_a_cdns_hits_alike() {
    let stack = Stack::start();
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    let (sales, link) = (stack.user("sales"), |alias: &str| json!({"long_url": PAGE, "custom_alias": alias}));
    stack.api.create(link("other"));
    sales.create(link("owned"));
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "tagged", "tags": ["sms"]}));
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "branded", "domain": "brand.example"}));

    let filters = [("owned", "owner", "sales"), ("tagged", "tag", "sms"), ("branded", "domain", "brand.example")];
    let hooks = filters.map(|(code, field, value)| {
        let hook = Webhook::start();
        hook.add_sink(&stack.api, code, json!({field: value}));
        (code, hook)
    });
    let mut hits = Vec::new();
    for (host, code) in [("a", "other"), ("a", "owned"), ("a", "tagged"), ("brand.example", "branded")] {
        stack.edge.get_on(host, &format!("/{code}")).is(302);
        hits.push(json!({"mark": hits.len(), "host": host, "code": code, "at": 1_700_000_000, "traits": visitor(0)}));
    }
    let send_log = || stack.api.post("cdn-hits", json!({"id": "log", "hits": hits})).is(200).json()["counted"].take();
    assert_eq!([send_log(), send_log()], [4, 0]);

    for (code, hook) in &hooks {
        let events = hook.wait_for_events(2);
        assert_eq!(texts(&events, "short_code"), [*code; 2]);
        let [hit, click] = [false, true].map(|is_bot| events.iter().find(|event| event["bot"] == is_bot).unwrap());
        assert_eq!([&hit["time"], &hit["country"], &hit["url"]], ["2023-11-14T22:13:20Z", "DE", PAGE]);
        assert_eq!(click["domain"], json!((*code == "branded").then_some("brand.example")));
    }

    // A database that has lost the record of a log, as after a restore, gives its hits the same ids.
    stack.postgres.sql("DELETE FROM cdn_log_runs");
    assert_eq!(send_log(), 4);
    wait_for("the hits again", || stack.api.get("sinks/owned").json()["status"]["delivered"] == 3);
    assert_eq!(hooks[0].1.wait_for_events(2).len(), 2);
}

#[test]
fn tail_prints_events_without_a_sink_and_leaves_nothing_behind() {
    let stack = Stack::start();
    stack.user("sales").post("event-tails", json!({})).is(403);
    stack.api.post("event-tails", json!({"events": []})).problem(400, "events");
    stack.api.get("event-tails/nonsense").problem(404, "no such tail");
    stack.carom(&["events", "tail", "--domain", "unknown.example"]).fails(1, "not a registered domain");
    let tail = |args: &[&str]| {
        let mut command = stack.command(CAROM, &[&["events", "tail"], args].concat());
        let mut process = Process::start(&mut command, stack.edge.dir.path().join("tail.log"));
        process.wait_for_log("Waiting for events");
        process
    };

    let mut process = tail(&["--tag", "sms", "--events", "link.created,link.clicked", "--limit", "2"]);
    stack.edge.get(&stack.api.shorten(PAGE)).is(302);
    let path = stack.api.create(json!({"long_url": PAGE, "tags": ["sms"]}));
    stack.api.patch(&format!("urls{path}"), json!({"title": "Sale"})).is(200);
    stack.edge.get(&path).is(302);
    assert!(process.wait().success());
    let events = Vec::from_iter(process.log().lines().skip(1).map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(texts(&events, "type"), ["link.created", "link.clicked"]);
    assert_eq!(texts(&events, "short_code"), [&path[1..]; 2]);
    assert_eq!((events[0].get("bot"), events[1].get("country")), (None, Some(&Value::Null)));
    wait_for("the edge to stop recording", || stack.edge.metric("event_sinks") == 0.0);

    tail(&[]).kill();
    stack.api.shorten(PAGE);
    for _ in 0..7 {
        stack.api.post("event-tails", json!({"events": ["link.deleted"]})).is(201);
    }
    stack.api.post("event-tails", json!({})).problem(409, "at most 8");
    stack.postgres.sql("UPDATE event_tails SET expires_at = expires_at - interval '15 seconds'");
    wait_for("the spool to go", || std::fs::read_dir(stack.edge.data("spool/events")).unwrap().count() == 0);
    let rows = "SELECT count(*) FROM (SELECT id FROM event_tails UNION SELECT sink_id FROM event_outbox
                UNION SELECT sink_id FROM event_outbox_ends UNION SELECT sink_id FROM sink_progress) AS remains";
    wait_for("the rows to go", || stack.postgres.sql(rows) == "0");

    let post = |path: &str, key: &str, body: &str| {
        Client::connect(stack.writer.address).request("POST", path, &format!("Authorization: Bearer {key}\r\n"), body)
    };
    let user_key = stack.api.post("keys", json!({"role": "user", "owner": "sales"})).json()["key"].take();
    for path in ["/edge/v1/sinks", "/edge/v1/events?sink=1&from=0"] {
        post(path, user_key.as_str().unwrap(), "{}").is(403);
    }
    post("/edge/v1/events?sink=1&from=0", &stack.edge_key, "x").problem(404, "removed");
}
