//! `Idempotency-Key` and `reuse` make one link, however requests race.

use std::collections::HashSet;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

/// The different bodies that 16 calls at once get, half of them through a second writer.
fn race(stack: &Stack, api: &Api, body: Value) -> HashSet<String> {
    let second = Writer::start(&stack.postgres.url(), &[]);
    std::thread::scope(|scope| {
        let call = |number: usize| {
            let (api, body) = (Api { address: [api.address, second.address][number % 2], ..api.clone() }, body.clone());
            scope.spawn(move || api.post("urls", body).is(201).body)
        };
        (0..16).map(call).collect::<Vec<_>>().into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

#[test]
fn a_retry_gets_the_first_answer() {
    let stack = Stack::start();
    let (api, link) = (stack.api.with("Idempotency-Key: k1"), json!({"long_url": PAGE, "title": "t"}));
    let answers = race(&stack, &api, link.clone());
    assert_eq!((answers.len(), stack.links_stored()), (1, 1));
    assert!(
        answers.contains(
            &api.call("POST", "urls", format!(" {{\"title\": \"t\", \"long_url\": \"{PAGE}\"}}")).is(201).body
        )
    );
    api.post("urls", json!({"long_url": "https://other.example/"})).problem(422, "different request");
    api.post("bulk", json!({"links": [link]})).problem(422, "different request");
    assert!(
        !answers.contains(&stack.user("other").with("Idempotency-Key: k1").post("urls", link.clone()).is(201).body)
    );

    let (bulk, links) = (
        stack.api.with("Idempotency-Key: k2"),
        json!({"links": [{"long_url": PAGE, "custom_alias": "x"}, {"long_url": "bad"}]}),
    );
    assert_eq!(bulk.post("bulk", links.clone()).is(200).body, bulk.post("bulk", links).is(200).body);
    let corrected = stack.api.with("Idempotency-Key: k3");
    corrected.post("urls", json!({"long_url": PAGE, "custom_alias": "x"})).is(409);
    corrected.post("urls", json!({"long_url": PAGE, "custom_alias": "y"})).is(201);

    stack.postgres.sql("UPDATE answers SET created_at = now() - interval '25 hours'");
    assert!(!answers.contains(&api.post("urls", link).is(201).body));
}

#[test]
fn a_retry_is_not_charged_again() {
    let stack = Stack::start();
    let api = stack.with_key(json!({"role": "user", "rate": 1, "quota": 1})).with("Idempotency-Key: k");
    assert_eq!(api.shorten(PAGE), api.shorten(PAGE));
}

#[test]
fn reuse_returns_the_callers_own_live_link_that_behaves_the_same() {
    let stack = Stack::start();
    let reusing = json!({"long_url": PAGE, "reuse": true});
    assert_eq!((race(&stack, &stack.api, reusing.clone()).len(), stack.links_stored()), (1, 1));
    let first = stack.api.create(reusing.clone());
    assert_ne!(stack.api.shorten(PAGE), first);

    let user = stack.user("jo");
    let own = user.shorten(PAGE);
    assert_eq!(user.create(reusing.clone()), own);
    for (field, value) in [
        ("long_url", json!("https://shop.example/A")),
        ("expires_at", json!(4_000_000_000_u64)),
        ("redirect_status", json!(301)),
        ("code_length", json!(12)),
    ] {
        let mut other = reusing.clone();
        other[field] = value;
        let made = user.create(other.clone());
        assert!(made != own && user.create(other) == made, "{field}");
        user.delete(&format!("urls{made}")).is(204);
    }
    user.patch(&format!("urls{own}"), json!({"disabled": true})).is(200);
    let twice = user.post("bulk", json!({"links": [reusing, reusing]})).json();
    assert!(twice["results"][0] == twice["results"][1] && twice["results"][0]["short_code"] != own[1..]);
}
