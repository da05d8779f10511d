//! Rate limits, the blocklist and Safe Browsing.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use base64::Engine;
use sha2::{Digest, Sha256};

use crate::harness::*;

fn link(long_url: &str) -> Value {
    json!({"long_url": long_url})
}

#[test]
fn a_keys_bucket_counts_links_and_admins_have_none() {
    let stack = Stack::with(&["--user-rate", "2"], &[]);
    let bulk = |api: &Api, count| api.post("bulk", json!({"links": vec![link("https://a.example/"); count]}));
    let (own_rate, usual) = (stack.with_key(json!({"role": "user", "rate": 4})), stack.user("jo"));
    bulk(&own_rate, 5).problem(429, "4 links a minute");
    bulk(&own_rate, 4).is(200);
    let wait: u64 = own_rate
        .post("urls", link("https://a.example/"))
        .problem(429, "Retry-After")
        .field("retry-after")
        .unwrap()
        .parse()
        .unwrap();
    assert!((1..=16).contains(&wait));
    bulk(&usual, 2).is(200);
    bulk(&usual, 1).is(429);
    bulk(&stack.api, 100).is(200);
    assert_eq!(stack.links_stored(), 106);
}

#[test]
fn an_address_is_taken_from_headers_only_through_a_trusted_proxy() {
    let stack = Stack::with(&["--anonymous", "--anonymous-rate", "1"], &[]);
    let trusting = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--trusted-proxy", "127.0.0.0/8"]).ready();
    let status = |address, field: &str| {
        Api { address, fields: format!("{field}\r\n") }.post("urls", link("https://a.example/")).status
    };
    assert_eq!(status(stack.edge.address, "X-Forwarded-For: 192.0.2.1"), 201);
    for claim in [
        "X-Forwarded-For: 192.0.2.2",
        "Carom-Client: 192.0.2.3",
        &format!("Carom-Client: 192.0.2.4\r\nCarom-Edge-Key: {}", stack.admin_key),
    ] {
        assert_eq!(
            [stack.edge.address, stack.writer.address].map(|address| status(address, claim)),
            [429, 429],
            "{claim}"
        );
    }
    for (hops, expected) in [
        ("192.0.2.1", 201),
        ("192.0.2.7, 192.0.2.1, 127.0.0.9", 429),
        ("2001:db8:0:1::1", 201),
        ("2001:db8:0:1:ffff::2", 429),
        ("2001:db8:0:2::1", 201),
    ] {
        assert_eq!(status(trusting.address, &format!("X-Forwarded-For: {hops}")), expected, "{hops}");
    }
}

#[test]
fn failed_sign_ins_are_limited_without_locking_out_good_keys() {
    let stack = Stack::with(&["--failed-sign-in-rate", "2"], &[]);
    let unseen = stack.user("jo");
    let guesses: Vec<u16> =
        (0..4).map(|guess| Api::new(stack.edge.address, &format!("carom_{guess}")).get("urls").status).collect();
    assert_eq!(guesses, [401, 401, 429, 429]);
    stack.api.get("urls").is(200);
    unseen.get("urls").is(200);
}

#[test]
fn a_block_refuses_every_spelling_and_sweeps_existing_links() {
    let stack = Stack::start();
    let user = stack.user("jo");
    let [on_host, exact, innocent] =
        ["https://www.phish.example/login", "https://files.example/a%20b.exe?v=1", "https://files.example/other"]
            .map(|url| user.shorten(url));
    stack.carom(&["blocklist", "add", "Phish.example", "--reason", "reported"]).success();
    stack.carom(&["blocklist", "add", "http://files.example/a b.exe?v=1"]).success();
    stack.carom(&["blocklist", "add", "192.0.2.1"]).success();
    for url in [
        "http://PHISH.example.:8080/x",
        "https://ｐhish.example/",
        "https://a@b.phish.example",
        "https://files.example/x/..//%61%2520b.exe?v=1#top",
        "http://0xC0000201/",
    ] {
        user.post("urls", link(url)).problem(400, "blocklist");
        user.patch(&format!("urls{innocent}"), link(url)).problem(400, "blocklist");
    }
    for url in ["https://notphish.example/", "https://phish.example.org/", "https://files.example/a%20b.exe?v=2"] {
        user.shorten(url);
    }
    wait_for("the sweep", || [&on_host, &exact].iter().all(|path| stack.edge.get(path).status == 410));
    stack.edge.get(&innocent).is(302);
    assert_eq!(user.codes("state=blocked").len(), 2);
    user.patch(&format!("urls{on_host}"), link("https://next-phish.example/")).problem(403, "blocked");
    assert!(stack.carom(&["blocklist"]).success().contains("reported"));

    stack.carom(&["blocklist", "remove", "phish.example."]).success();
    wait_for("the link to come back", || stack.edge.get(&on_host).status == 302);
    stack.edge.get(&exact).is(410);
}

#[test]
fn a_threat_feed_that_fails_leaves_the_last_good_one_in_force() {
    let answer = Arc::new(Mutex::new((
        "200 OK",
        "# id,dateadded,url\n\"1\",\"2026-01-01 00:00:00\",\"http://malware.example/a\",\"online\"\n",
    )));
    let feed = Mock::start({
        let answer = answer.clone();
        move |_| {
            let (status, body) = *answer.lock().unwrap();
            (status, body.into())
        }
    });
    let (dir, source) = (scratch(), format!("{}/csv?auth-key=hunter2", feed.url()));
    let hosts = dir.path().join("hosts");
    std::fs::write(&hosts, "127.0.0.1 localhost\r\n0.0.0.0 ads.example\r\n").unwrap();
    let mut stack = Stack::with(
        &["--blocklist-feed", &source, "--blocklist-feed", hosts.to_str().unwrap(), "--blocklist-refresh", "1s"],
        &[],
    );
    let api = stack.api.clone();
    let is_refused = |url| api.post("urls", link(url)).status == 400;
    let later = api.shorten("https://later.example/");
    wait_for("both feeds", || is_refused("https://malware.example/a") && is_refused("https://ads.example/"));

    for broken in [("500 Oops", ""), ("200 OK", "<html>\n<h1>Sign in</h1>\n</html>"), ("200 OK", "")] {
        *answer.lock().unwrap() = broken;
        let seen = feed.received().len();
        wait_for("two more reads", || feed.received().len() > seen + 1);
        assert!(is_refused("https://malware.example/a"));
    }
    stack.writer.restart();
    assert!(is_refused("https://malware.example/a"));
    let listed = stack.carom(&["blocklist"]).success();
    assert!(listed.contains("it is empty") && !(listed + &stack.writer.process.log()).contains("hunter2"));

    *answer.lock().unwrap() = ("200 OK", "later.example\n");
    wait_for("the new list", || stack.edge.get(&later).status == 410 && !is_refused("https://malware.example/a"));
}

/// A length-delimited field of a protocol buffer.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

#[test]
fn safe_browsing_is_asked_by_prefix_at_creation_and_again_once_a_link_is_popular() {
    const DOWN: u8 = 1;
    const WORSE: u8 = 2;
    let mood = Arc::new(AtomicU8::new(0));
    let service = Mock::start({
        let mood = mood.clone();
        move |request| {
            let mood = mood.load(Ordering::Relaxed);
            let asked: Vec<Vec<u8>> = request
                .url
                .query_pairs()
                .filter(|(name, _)| name == "hashPrefixes")
                .map(|(_, prefix)| base64::prelude::BASE64_STANDARD.decode(&*prefix).unwrap())
                .collect();
            assert!(request.url.path() == "/v5/hashes:search" && asked.iter().all(|prefix| prefix.len() == 4));
            // Social engineering; the same as a canary; a threat of a kind that is not defined yet.
            let listed: [(&str, &[u8]); 4] = [
                ("phish.example/kit/", &[8, 2]),
                ("canary.example/", &[8, 2, 16, 1]),
                ("new.example/", &[8, 99]),
                ("turned.example/", &[8, 1]),
            ];
            let found = listed[..if mood == WORSE { 4 } else { 3 }]
                .iter()
                .map(|(expression, detail)| (Sha256::digest(expression), detail));
            let found = found.filter(|(hash, _)| asked.iter().any(|prefix| hash.starts_with(prefix)));
            let mut body: Vec<u8> =
                found.flat_map(|(hash, detail)| field(1, &[field(1, &hash), field(2, detail)].concat())).collect();
            // Only answers that find something may be cached, so that the test can change its mind.
            body.extend(field(2, &[8, if body.is_empty() { 0 } else { 120 }]));
            (if mood == DOWN { "503 Down" } else { "200 OK" }, body)
        }
    });
    let stack =
        Stack::with(&["--anonymous", "--safe-browsing-key", "hunter2", "--safe-browsing-url", &service.url()], &[]);
    let destination = Mock::start(|_| ("200 OK", Vec::new()));
    let phish = link("https://a.b.Phish.example/kit/x/login?next=1");
    stack.api.post("urls", phish.clone()).problem(400, "social engineering");
    stack.api.post("urls", phish.clone()).is(400);
    assert_eq!(service.received().len(), 1);
    let [canary, _, turned, _] =
        ["https://canary.example/", "https://new.example/", "https://turned.example/page", &destination.url()]
            .map(|url| stack.api.shorten(url));
    stack.api.patch(&format!("urls{canary}"), phish).problem(400, "social engineering");
    assert!(
        service
            .received()
            .iter()
            .all(|request| !request.head.contains("example") && request.head.contains("key=hunter2"))
    );

    mood.store(DOWN, Ordering::Relaxed);
    stack.api.shorten("https://unchecked.example/");
    stack.nobody().post("urls", link("https://unchecked.example/")).problem(503, "safety");
    mood.store(WORSE, Ordering::Relaxed);
    wait_for("the popular link to be blocked", || stack.edge.get(&turned).status == 410);
    assert!(stack.carom(&["blocklist"]).success().contains("Safe Browsing: malware"));
    assert!(!stack.writer.process.log().contains("hunter2") && destination.received().is_empty());
}
