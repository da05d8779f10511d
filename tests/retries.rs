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
    for (alias, options) in
        [("plain", json!({})), ("timed", json!({"expires_at": 4_000_000_000_u64, "forward_path": true}))]
    {
        let mut link = options;
        (link["long_url"], link["custom_alias"], link["reuse"]) =
            (json!("https://shop.example/b"), json!(alias), json!(true));
        assert_eq!(user.create(link.clone()), user.create(link.clone()));
        stack.api.post("urls", link.clone()).is(409);
        link["long_url"] = json!("https://shop.example/c");
        user.post("urls", link).is(409);
    }
    user.patch(&format!("urls{own}"), json!({"disabled": true})).is(200);
    let twice = user.post("bulk", json!({"links": [reusing, reusing]})).json();
    assert!(twice["results"][0] == twice["results"][1] && twice["results"][0]["short_code"] != own[1..]);
}

#[test]
fn a_retry_only_reads_and_another_request_under_its_key_is_charged() {
    let stack = Stack::start();
    let api = stack.with_key(json!({"role": "user", "rate": 4})).with("Idempotency-Key: k");
    let long_url = format!(" https://shop.example/{}", "é".repeat(4000));
    let links = json!({"links": [{"long_url": long_url}, {"long_url": "bad"}]});
    let first = api.post("bulk", links.clone()).is(200).body;
    assert_eq!(stack.postgres.sql("SELECT octet_length(results) < 1000 FROM answers"), "t");

    let written = || stack.postgres.sql("SELECT xmin, (SELECT max(rev) FROM feed_heads) FROM answers");
    let before = written();
    let other = json!({"long_url": PAGE});
    for _ in 0..2 {
        assert_eq!(api.post("bulk", links.clone()).is(200).body, first);
        api.post("urls", other.clone()).problem(422, "different request");
    }
    wait_for("the limit to be reached", || api.post("urls", other.clone()).status == 429);
    assert_eq!(api.post("bulk", links).is(200).body, first);
    assert_eq!(written(), before);
}

#[test]
fn a_retry_is_not_acknowledged_until_a_standby_has_the_first_commit() {
    let mut stack = Stack::with_own_postgres(&[], &[]);
    stack.api.shorten(PAGE);
    let mut standby = stack.postgres.standby();
    standby.process = None;
    stack.postgres.restart(&["synchronous_standby_names=*"]);
    stack.edge.catch_up();

    let (api, link) = (stack.api.with("Idempotency-Key: k"), json!({"long_url": PAGE}));
    for _ in 0..3 {
        std::thread::scope(|scope| {
            let create = scope.spawn(|| api.post("urls", link.clone()));
            // A cancelled wait leaves the commit visible on the primary alone.
            wait_for("the call to end", || {
                stack.postgres.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
                create.is_finished()
            });
            create.join().unwrap().problem(503, "may or may not");
        });
    }
    assert_eq!(stack.links_stored(), 2);

    standby.restart(&[]);
    wait_for("the retry to be answered", || api.post("urls", link.clone()).status == 201);
    standby.process = None;
    api.post("urls", link).is(201);
    assert_eq!(stack.links_stored(), 2);
}

#[test]
fn a_bulk_call_takes_one_insert_whatever_its_links_share() {
    let stack = Stack::start();
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "taken"}));
    stack.postgres.sql(
        "CREATE SEQUENCE inserts;
         CREATE FUNCTION count_insert() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('inserts'); RETURN NULL; END $$;
         CREATE TRIGGER count_insert BEFORE INSERT ON links EXECUTE FUNCTION count_insert()",
    );
    let api = stack.with_key(json!({"role": "user", "quota": 4}));
    let mut links = Vec::new();
    for number in 0..200 {
        let long_url = format!("{PAGE}{number}");
        links.push(json!({"long_url": long_url, "custom_alias": "taken", "reuse": true}));
        links.push(json!({"long_url": PAGE, "custom_alias": "free", "reuse": true}));
        links.push(json!({"long_url": long_url, "custom_alias": "free", "reuse": true}));
        links.push(json!({"long_url": PAGE, "code_length": 12, "reuse": true}));
        links.push(json!({"long_url": long_url}));
    }
    let answer = api.post("bulk", json!({"links": links})).is(200).json();
    let results = answer["results"].as_array().unwrap();

    let statuses =
        |round: usize| Vec::from_iter(results[5 * round..][..5].iter().map(|result| result["status"].as_u64()));
    assert_eq!(statuses(0), [Some(409), None, Some(409), None, None]);
    assert_eq!(statuses(1), [Some(409), None, Some(409), None, None]);
    assert_eq!(statuses(199), [Some(403), None, Some(403), None, Some(403)]);
    assert_eq!([&results[996], &results[998]], [&results[1], &results[3]]);
    assert_eq!((stack.links_stored(), stack.postgres.sql("SELECT last_value FROM inserts")), (5, "1".into()));
}
