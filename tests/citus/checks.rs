//! What the tests on Citus have in common.

use std::io::Write;

use crate::harness::*;

pub const PAGE: &str = "https://shop.example/a";
/// Redirects, creates and misses. A 503 is allowed, and a wrong answer is not.
pub const MIXED_LOAD: [&str; 5] = ["--allow-outages", "--creates", "0.2", "--misses", "0.05"];

pub fn count(postgres: &Postgres, sql: &str) -> u64 {
    postgres.sql(sql).parse().unwrap()
}

pub fn wait_for_creates(stack: &Stack) {
    let head = || count(&stack.postgres, "SELECT max(rev) FROM feed_heads");
    let before = head();
    wait_for("more creates", || head() > before + 50);
}

/// Checks every link that was acknowledged, and every link that is stored, on the stack's edge and on a new one.
/// `redirects` is how many the edges have answered so far, and exactly so many clicks must be stored.
#[track_caller]
pub fn check_nothing_is_lost(stack: &Stack, links: &Links, redirects: u64) {
    stack.edge.catch_up();
    // Folding every partition takes long on three nodes, so only a lack of progress counts as a failure.
    let mut folded = stack.clicks_stored();
    while folded < redirects {
        wait_for("more clicks to be folded", || stack.clicks_stored() > folded);
        folded = stack.clicks_stored();
    }
    stack.expect_clicks(redirects);

    let stored = stack.postgres.sql("SELECT code || ' ' || long_url FROM links WHERE NOT deleted");
    writeln!(std::fs::File::options().append(true).open(&links.file).unwrap(), "{stored}").unwrap();
    links.check(stack.edge.address);
    links.check(stack.another_edge().address);
    assert_eq!(stack.edge.metric("feed_diverged"), 0.0);
}

/// Creates, reuses, retries, edits, finds and deletes a link.
#[track_caller]
pub fn check_features(stack: &Stack, alias: &str) {
    let link = json!({"long_url": format!("{PAGE}/{alias}"), "custom_alias": alias});
    let retrying = stack.api.with(&format!("Idempotency-Key: {alias}"));
    assert_eq!(retrying.post("urls", link.clone()).is(201).body, retrying.post("urls", link.clone()).is(201).body);
    let reused = stack.api.post("urls", json!({"long_url": link["long_url"], "reuse": true})).json();
    assert_eq!(reused["short_code"], alias);

    stack.api.patch(&format!("urls/{alias}"), json!({"title": "retitled"})).is(200);
    assert_eq!(stack.api.codes("search=retitled"), [alias]);
    stack.api.get("stats").is(200);
    stack.api.delete(&format!("urls/{alias}")).is(204);
    stack.edge.catch_up().get(&format!("/{alias}")).is(410);
}
