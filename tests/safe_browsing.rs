//! Google Safe Browsing, against a mock of the service.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use base64::Engine;
use sha2::{Digest, Sha256};

use crate::harness::*;

/// A `FullHashDetail`: the threat's type, and perhaps an attribute.
type Detail = &'static [u8];
const MALWARE: Detail = &[8, 1];
const SOCIAL_ENGINEERING: Detail = &[8, 2];
const CANARY: Detail = &[8, 2, 16, 1];
const NOT_YET_DEFINED: Detail = &[8, 99];

fn link(long_url: &str) -> Value {
    json!({"long_url": long_url})
}

/// A length-delimited field of a protocol buffer.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

struct Service {
    mock: Mock,
    listed: Arc<Mutex<Vec<(&'static str, Detail)>>>,
    is_down: Arc<AtomicBool>,
}

impl Service {
    fn start(cache_seconds: u8, listed: &[(&'static str, Detail)]) -> Self {
        let (listed, is_down) = (Arc::new(Mutex::new(listed.to_vec())), Arc::new(AtomicBool::new(false)));
        let mock = Mock::start({
            let (listed, is_down) = (listed.clone(), is_down.clone());
            move |request| {
                let asked: Vec<Vec<u8>> = request
                    .url
                    .query_pairs()
                    .filter(|(name, _)| name == "hashPrefixes")
                    .map(|(_, prefix)| base64::prelude::BASE64_STANDARD.decode(&*prefix).unwrap())
                    .collect();
                assert!(request.url.path() == "/v5/hashes:search" && asked.iter().all(|prefix| prefix.len() == 4));

                let mut body = field(2, &[8, cache_seconds]);
                for (expression, detail) in listed.lock().unwrap().iter() {
                    let hash = Sha256::digest(expression);
                    if asked.iter().any(|prefix| hash.starts_with(prefix)) {
                        body.extend(field(1, &[field(1, &hash), field(2, detail)].concat()));
                    }
                }
                (if is_down.load(Ordering::Relaxed) { "503 Down" } else { "200 OK" }, body)
            }
        });
        Self { mock, listed, is_down }
    }

    fn stack(&self) -> Stack {
        Stack::with(&["--anonymous", "--safe-browsing-key", "hunter2", "--safe-browsing-url", &self.mock.url()], &[])
    }
}

#[track_caller]
fn assert_has_advisory(text: &str) {
    for part in ["is suspected", "security/malware", "Advisory provided by Google", "/v4/advisory", "listed in error"] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[test]
fn every_destination_of_a_link_is_screened() {
    let service = Service::start(0, &[("phish.example/", MALWARE)]);
    let stack = service.stack();
    let with = |field: &str, value: Value| json!({"long_url": "https://shop.example/", field: value});
    let links = [
        with("rules", json!([{"if": {"os": ["ios"]}, "url": "https://phish.example/"}])),
        with("expired_url", json!("https://fine.example/")),
        with("split", json!([{"url": "https://phish.example/", "weight": 1}])),
        with("expired_url", json!("https://phish.example/")),
    ];

    let results = stack.api.post("bulk", json!({"links": links})).is(200).json()["results"].take();
    let fields = [0, 1, 2, 3].map(|place| results[place]["detail"].as_str().and_then(|text| text.split(':').next()));
    assert_eq!(fields, [Some("rules"), None, Some("split"), Some("expired_url")]);
    let url = format!("urls/{}", results[1]["short_code"].as_str().unwrap());
    assert_has_advisory(&stack.api.patch(&url, links[0].clone()).is(400).body);
}

#[test]
fn safe_browsing_is_asked_by_prefix_when_a_link_is_created_or_edited() {
    let listed =
        [("phish.example/kit/", SOCIAL_ENGINEERING), ("canary.example/", CANARY), ("new.example/", NOT_YET_DEFINED)];
    let service = Service::start(120, &listed);
    let stack = service.stack();
    let phish = link("https://a.b.Phish.example/kit/x/login?next=1");
    stack.api.post("urls", phish.clone()).problem(400, "social engineering is suspected");
    stack.api.post("urls", phish.clone()).problem(400, "Advisory provided by Google");
    assert_eq!(service.mock.received().len(), 1);

    let destination = Mock::start(|_| ("200 OK", Vec::new()));
    let [canary, ..] =
        ["https://canary.example/", "https://new.example/", &destination.url()].map(|url| stack.api.shorten(url));
    stack.api.patch(&format!("urls{canary}"), phish).problem(400, "social engineering");
    for request in service.mock.received() {
        assert!(!request.head.contains("example") && request.head.contains("key=hunter2"));
    }

    service.is_down.store(true, Ordering::Relaxed);
    stack.api.shorten("https://unchecked.example/");
    stack.nobody().post("urls", link("https://unchecked.example/")).problem(503, "safety");
    assert!(!stack.writer.process.log().contains("hunter2") && destination.received().is_empty());
}

#[test]
fn a_popular_link_is_blocked_with_an_advisory_only_while_google_keeps_listing_it() {
    const URL: &str = "https://turned.example/page";
    let service = Service::start(0, &[]);
    let mut stack = service.stack();
    let made = stack.nobody().post("urls", link(URL)).is(201).json();
    let [code, token] = ["short_code", "manage_token"].map(|name| made[name].as_str().unwrap());
    let until_status = |status: u16| {
        wait_for(&format!("a {status}"), || stack.edge.get(&format!("/{code}")).status == status);
    };
    let pass_minutes = |minutes: u8| {
        stack.postgres.sql(&format!(
            "UPDATE safe_browsing_hits SET confirmed_at = confirmed_at - interval '{minutes} minutes',
                                           check_at = check_at - interval '{minutes} minutes'"
        ))
    };
    let hits =
        |condition: &str| stack.postgres.sql(&format!("SELECT count(*) FROM safe_browsing_hits WHERE {condition}"));

    // The clicks of waiting make the link popular.
    service.listed.lock().unwrap().push(("turned.example/", MALWARE));
    until_status(410);
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM blocklist_entries"), "0");

    let console = |target: &str| stack.edge.get(target).is(200).body;
    let form =
        stack.edge.connect().request("POST", "/-/", "Sec-Fetch-Site: same-origin\r\n", &format!("long_url={URL}"));
    assert_has_advisory(&form.is(400).body);
    assert_has_advisory(&console(&format!("/-/link?code={code}&token={token}")));
    assert!(console("/-/").contains("listed in error"));
    assert_has_advisory(&stack.api.post("urls", link(URL)).is(400).body);
    assert_has_advisory(stack.api.get(&format!("urls/{code}")).json()["advisory"].as_str().unwrap());
    assert_has_advisory(&stack.carom(&["links", "show", code]).success());
    assert_has_advisory(&stack.carom(&["blocklist"]).success());

    // Google is not named for a block that an admin has made too.
    stack.api.post("blocklist", json!({"entry": "turned.example"})).is(201);
    assert!(!stack.api.post("urls", link(URL)).problem(400, "blocklist").body.contains("Google"));
    stack.api.delete("blocklist?entry=turned.example").is(204);

    pass_minutes(10);
    wait_for("the hit to be renewed", || hits("confirmed_at > now() - interval '5 minutes'") == "1");

    service.is_down.store(true, Ordering::Relaxed);
    let calls = service.mock.received().len();
    pass_minutes(25);
    until_status(302);
    wait_for("a check to fail", || service.mock.received().len() > calls);
    assert!(!stack.carom(&["blocklist"]).success().contains("Google"));
    service.is_down.store(false, Ordering::Relaxed);
    pass_minutes(1);
    until_status(410);

    service.listed.lock().unwrap().clear();
    pass_minutes(10);
    until_status(302);
    assert_eq!(hits("true"), "0");

    // An admin can remove a hit. A new writer has not checked the link yet, so it does once the link is popular.
    service.listed.lock().unwrap().push(("turned.example/", MALWARE));
    stack.writer.restart();
    wait_for("the block", || stack.edge.get(&format!("/{code}")).status == 410);
    stack.carom(&["blocklist", "remove", URL]).success();
    wait_for("the link to come back", || stack.edge.get(&format!("/{code}")).status == 302);
}
