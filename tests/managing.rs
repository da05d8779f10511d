//! Editing, disabling and deleting links.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

#[test]
fn a_change_reaches_every_edge_and_its_hot_cache_unprompted() {
    let stack = Stack::start();
    let (second, path) = (stack.another_edge(), stack.api.shorten(PAGE));
    let mut clients = [stack.edge.connect(), second.connect()];
    let (mut clicks, link) = (0, format!("urls{path}"));
    let mut expect = |status, location: Option<&str>| {
        for client in &mut clients {
            let mut agreed = 0;
            wait_for("the change", || {
                let answer = client.get(&path);
                clicks += u64::from(answer.status < 400);
                agreed += usize::from((answer.status, answer.header("location")) == (status, location));
                agreed == 5
            });
        }
        clicks
    };
    expect(302, Some(PAGE));
    stack.api.patch(&link, json!({"long_url": "https://shop.example/b c", "redirect_status": 307})).is(200);
    expect(307, Some("https://shop.example/b%20c"));
    assert_eq!(stack.api.patch(&link, json!({"disabled": true})).json()["state"], "disabled");
    expect(410, None);
    stack.api.patch(&link, json!({"disabled": false, "starts_at": 4_000_000_000_u64})).is(200);
    expect(404, None);
    stack.api.patch(&link, json!({"starts_at": null})).is(200);
    stack.api.expect_clicks(&path, expect(307, Some("https://shop.example/b%20c")));
    assert_eq!(stack.api.delete(&link).is(204).header("content-length"), None);
    expect(410, None);
}

#[test]
fn an_edit_changes_only_what_it_names_and_obeys_the_rules() {
    let stack = Stack::start();
    let new = json!({"long_url": PAGE, "custom_alias": "a", "title": " Autumn <b> ", "tags": ["x", "é, \"y\"", "x"], "expires_at": 4_000_000_000_u64});
    let mut link = stack.api.post("urls", new).is(201).json();
    assert_eq!((&link["title"], &link["tags"]), (&json!("Autumn <b>"), &json!(["x", "é, \"y\""])));
    link["forward_query"] = json!(true);
    assert_eq!(stack.api.patch("urls/a", json!({"forward_query": true})).json(), link);
    for (change, cause) in [
        (json!({"long_url": "javascript:1"}), "never"),
        (json!({"long_url": null}), "long_url"),
        (json!({"long_url": "https://go.example/a"}), "loop"),
        (json!({"starts_at": 4_000_000_001_u64}), "before expires_at"),
        (json!({"custom_alias": "b"}), "unknown field"),
        (json!({"title": "a\u{1b}[2J"}), "control"),
        (json!({"title": "a".repeat(1001)}), "1000"),
        (json!({"tags": [""]}), "empty"),
        (json!({"tags": (0..51).map(|n| n.to_string()).collect::<Vec<_>>()}), "50"),
    ] {
        stack.api.patch("urls/a", change).problem(400, cause);
    }
    assert_eq!(stack.api.get("urls/a").json(), link);
    let cleared = stack.api.patch("urls/a", json!({"title": null, "tags": [], "expires_at": null})).json();
    assert_eq!((&cleared["title"], &cleared["tags"], &cleared["expires_at"]), (&json!(null), &json!([]), &json!(null)));
}

#[test]
fn a_link_that_is_extended_while_it_is_being_reclaimed_loses_nothing() {
    let stack = Stack::with(&["--expired-grace", "1h"], &[]);
    let [extended, deleted] = [PAGE; 2].map(|page| stack.api.shorten(page));
    stack.edge.get(&extended).is(302);
    stack.expect_clicks(1);
    // The edit lands after the job has chosen the link, while the job waits for the feed's lock.
    let lock = i64::from_be_bytes(*b"caromrev");
    stack.postgres.sql(&format!(
        "SELECT pg_advisory_lock({lock});
         BEGIN; UPDATE links SET expires_at = now() - interval '2 hours', changed_at = now() - interval '2 hours'
             WHERE code = '{}'; COMMIT;
         DO $$ BEGIN
             WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND mode = 'ExclusiveLock'
                 AND pg_backend_pid() = ANY (pg_blocking_pids(pid))) LOOP PERFORM pg_sleep(0.01); END LOOP;
         END $$;
         SELECT set_config('test.rev', nextval('revs')::text, true);
         UPDATE links SET expires_at = NULL, rev = current_setting('test.rev')::bigint WHERE expires_at IS NOT NULL;
         INSERT INTO feed_heads VALUES (nextval('revs'), 1)",
        &extended[1..]
    ));
    stack.api.delete(&format!("urls{deleted}")).is(204);
    stack.postgres.sql("UPDATE links SET changed_at = now() - interval '31 days' WHERE deleted");
    wait_for("a later round", || stack.postgres.sql("SELECT count(long_url) FROM links") == "1");
    stack.wait_for_folds();
    assert_eq!(stack.api.clicks(&extended), 1);
    stack.edge.catch_up().get(&extended).leads_to(PAGE);
}

#[test]
fn deleted_and_long_expired_links_become_tombstones_that_keep_their_codes() {
    let stack = Stack::with(&["--expired-grace", "1h"], &[]);
    for alias in ["deleted", "long-expired", "just-expired"] {
        let path = stack.api.create(json!({"long_url": PAGE, "custom_alias": alias, "title": "secret"}));
        stack.edge.get(&path).is(302);
    }
    wait_for("the clicks", || stack.clicks_stored() == 3);
    stack.api.delete("urls/deleted?permanent=true").is(204);
    stack.api.patch("urls/long-expired", json!({"expires_at": unix_seconds() - 7200})).is(200);
    stack.api.patch("urls/just-expired", json!({"expires_at": unix_seconds() - 60})).is(200);
    stack.postgres.sql("UPDATE links SET changed_at = now() - interval '2 hours'");
    wait_for("the tombstones", || {
        stack.postgres.sql("SELECT string_agg(code, ' ') FROM links WHERE long_url IS NOT NULL OR title IS NOT NULL")
            == "just-expired"
    });
    stack.wait_for_folds();
    assert_eq!(stack.clicks_stored(), 1);
    let (fresh, jo) = (stack.another_edge(), stack.user("jo"));
    for alias in ["deleted", "long-expired", "just-expired"] {
        fresh.get(&format!("/{alias}")).is(410);
        jo.post("urls", json!({"long_url": PAGE, "custom_alias": alias})).problem(409, "taken");
    }
    for method in ["GET", "PATCH", "DELETE"] {
        stack.api.call(method, "urls/deleted", "{}").is(404);
    }
    stack.api.patch("urls/just-expired", json!({"expires_at": null})).is(200);
    fresh.catch_up().get("/just-expired").leads_to(PAGE);
}

#[test]
fn a_longer_code_can_be_asked_for() {
    let stack = Stack::start();
    for length in [7, 8, 16] {
        let path = stack.api.create(json!({"long_url": PAGE, "code_length": length}));
        assert!(path.len() == 1 + length && path[1..].bytes().all(|byte| byte.is_ascii_alphanumeric()));
        stack.edge.get(&path).leads_to(PAGE);
    }
    for length in [-1, 6, 17] {
        stack.api.post("urls", json!({"long_url": PAGE, "code_length": length})).problem(400, "7 to 16");
    }
}

#[test]
fn links_can_be_managed_from_the_command_line() {
    let stack = Stack::start();
    let short_url =
        stack.carom(&["shorten", PAGE, "--alias", "sale", "--title", "Autumn", "--tag", "a", "--tag", "b"]).success();
    stack.carom(&["shorten", "https://other.example/"]).success();
    let table = stack.carom(&["links", "list", "--tag", "b"]).success();
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        (rows.len(), &rows[1][..3], &rows[1][4..]),
        (2, &[&short_url, "0", "active"][..], &[PAGE, "Autumn"][..])
    );
    assert!(stack.carom(&["links", "list", "--limit", "1"]).stderr.contains("--cursor"));
    let edited: Value = stack
        .carom(&["links", "edit", &short_url, "--to", "https://b.example/", "--title", "", "--forward-query", "--json"])
        .success()
        .parse()
        .unwrap();
    assert_eq!(
        (&edited["long_url"], &edited["title"], &edited["forward_query"]),
        (&json!("https://b.example/"), &json!(null), &json!(true))
    );
    stack.carom(&["links", "edit", "sale"]).fails(2, "what to change");
    for (action, status) in [("disable", 410), ("enable", 302), ("show", 302), ("delete", 410)] {
        stack.carom(&["links", "delete", "https://typo.example/sale"]).fails(1, "not a registered domain");
        stack.carom(&["links", action, "sale"]).success();
        stack.edge.catch_up().get("/sale").is(status);
    }
    assert!(stack.carom(&["completions", "bash"]).success().contains("--forward-query"));
}

#[test]
fn if_match_lets_through_only_a_change_to_the_version_that_was_read() {
    let stack = Stack::start();
    stack.api.create(json!({"long_url": "https://shop.example/", "custom_alias": "sale"}));
    let tag = || stack.api.get("urls/sale").is(200).header("etag").unwrap().to_owned();
    let matching = |tags: &str| stack.api.with(&format!("If-Match: {tags}"));
    let first = tag();
    stack.edge.get("/sale").is(302);
    stack.api.expect_clicks("/sale", 1);
    assert_eq!(tag(), first);

    // Of the callers that all read the same version, exactly one may change it.
    let mut answers: Vec<Response> = std::thread::scope(|scope| {
        let api = matching(&first);
        let calls: Vec<_> = (0..6)
            .map(|number| {
                let api = api.clone();
                scope.spawn(move || api.patch("urls/sale", json!({"title": number.to_string()})))
            })
            .collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    answers.sort_by_key(|answer| answer.status);
    assert_eq!(answers.iter().map(|answer| answer.status).collect::<Vec<_>>(), [200, 412, 412, 412, 412, 412]);
    let second = tag();
    assert_eq!(answers[0].header("etag"), Some(&*second));

    for stale in [&first, &format!("W/{second}"), second.trim_matches('"'), ""] {
        matching(stale).get("urls/sale").problem(412, "If-Match");
        matching(stale).delete("urls/sale").problem(412, "If-Match");
    }
    matching("unquoted").delete("urls/sale").problem(412, "double quotes");
    stack.user("jo").with(&format!("If-Match: {first}")).delete("urls/sale").is(404);
    matching(&format!("{first}, {second}")).patch("urls/sale", json!({"tags": ["a"]})).is(200);
    matching("*").patch("urls/sale", json!({"tags": ["b"]})).is(200);

    let shown: Value = stack.carom(&["links", "show", "sale", "--json"]).success().parse().unwrap();
    let disable = || stack.carom(&["links", "disable", "sale", "--if-match", shown["etag"].as_str().unwrap()]);
    disable().success();
    disable().fails(1, "has changed");
    matching(&tag()).delete("urls/sale").is(204);

    let document = stack.api.get("openapi.json").json();
    for method in ["get", "patch", "delete"] {
        let call = &document["paths"]["/api/v1/urls/{code}"][method];
        let header = call["parameters"].as_array().unwrap().iter().find(|given| given["name"] == "If-Match").unwrap();
        assert_eq!((&header["in"], &header["required"]), (&json!("header"), &json!(false)));
        assert!(call["responses"]["412"]["content"]["application/problem+json"].is_object());
        assert_eq!(call["responses"]["200"]["headers"]["ETag"].is_object(), method != "delete");
    }
}
