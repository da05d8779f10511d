//! Editing, deleting and restoring many links at once.

use crate::harness::*;

const PAGE: &str = "https://old.example/a";

/// Gives `owner` the links `{tag}0`, `{tag}1` and so on, each with that tag.
fn seed(stack: &Stack, owner: &str, tag: &str, count: usize) {
    let line = |n| json!({"short_code": format!("{tag}{n}"), "long_url": PAGE, "tags": [tag], "owner": owner});
    stack.api.call("POST", "import", Vec::from_iter((0..count).map(|n| line(n).to_string())).join("\n")).is(200);
}

fn link(api: &Api, code: &str) -> Value {
    api.get(&format!("urls/{code}")).is(200).json()
}

fn progress(api: &Api, job: &Value) -> Value {
    api.get(&format!("bulk/jobs/{}", job["id"])).is(200).json()
}

fn ended(api: &Api, job: &Value) -> Value {
    wait_for("the job to end", || progress(api, job)["state"] != "running");
    progress(api, job)
}

/// Runs a job to its end, which on a busy machine may come after the response.
#[track_caller]
fn run_job(api: &Api, action: &str, request: Value) -> Value {
    let response = api.post(&format!("bulk/{action}"), request);
    if response.status == 202 { ended(api, &response.json()) } else { response.is(200).json() }
}

/// The numbers of links that matched, changed, were unchanged, and were refused.
fn counts(job: &Value) -> [u64; 4] {
    ["matched", "changed", "unchanged", "refused"].map(|name| job[name].as_u64().unwrap())
}

#[track_caller]
fn assert_refused(job: &Value, code: &str, why: &str) {
    let is_it = |refusal: &Value| refusal["short_code"] == code && refusal["detail"].as_str().unwrap().contains(why);
    assert!(job["refusals"].as_array().unwrap().iter().any(is_it), "{job}");
}

#[test]
fn an_edit_moves_every_destination_on_a_host_and_is_audited_and_purged() {
    let stack = Stack::with(&["--cdn", "generic"], &[]);
    let (alice, bob) = (stack.user("alice"), stack.user("bob"));
    let cdn = Mock::start(|_| ("200 OK", Vec::new()));
    stack.carom(&["domains", "cdn", "go.example", "--purge-url", &cdn.url()]).success();
    alice.create(json!({"custom_alias": "plain", "long_url": "https://u:p@OLD.example:8443/a?b=old.example#c"}));
    alice.create(json!({
        "custom_alias": "app", "long_url": "https://other.example/", "expired_url": "http://old.example",
        "rules": [{"if": {"os": ["ios"]}, "url": "https://old.example/ios"}],
        "split": [{"url": "https://old.example/x", "weight": 1}, {"url": "https://www.old.example/y", "weight": 1}],
    }));
    for near in ["https://old.example.org/", "https://oldxexample/", "https://a.example/?url=https://old.example/"] {
        alice.shorten(near);
    }
    let theirs = bob.shorten(PAGE);

    let mut request = json!({
        "filter": {"destination_host": "old.example"}, "set": {"destination_host": "new.example"}, "dry_run": true,
    });
    let count = alice.post("bulk/edit", request.clone()).is(200).json();
    assert_eq!((counts(&count), &count["examples"][0]), ([2, 0, 0, 0], &json!("https://go.example/plain")));
    assert_eq!(link(&alice, "app")["expired_url"], "http://old.example");

    request["dry_run"] = json!(false);
    assert_eq!(counts(&run_job(&alice, "edit", request.clone())), [2, 2, 0, 0]);
    stack.edge.catch_up().get("/plain").leads_to("https://u:p@new.example:8443/a?b=old.example#c");
    stack.edge.get(&theirs).leads_to(PAGE);
    let app = link(&alice, "app");
    let urls = [
        &app["long_url"],
        &app["expired_url"],
        &app["rules"][0]["url"],
        &app["split"][0]["url"],
        &app["split"][1]["url"],
    ];
    let moved = ["http://new.example", "https://new.example/ios", "https://new.example/x"];
    assert_eq!(urls, ["https://other.example/", moved[0], moved[1], moved[2], "https://www.old.example/y"]);
    assert_eq!(counts(&run_job(&alice, "edit", request)), [0; 4]);

    let entry = &alice.get("audit?code=app").is(200).json()["entries"][0];
    assert_eq!([&entry["actor"]["owner"], &entry["after"]["expired_url"]], ["alice", moved[0]]);
    wait_for("a purge", || !cdn.received().is_empty());

    let set = json!({"add_tags": ["a", "b"], "expires_at": "2099-01-01T00:00:00Z", "password": "open sesame"});
    run_job(
        &alice,
        "edit",
        json!({"filter": {"codes": ["plain", "https://go.example/app", &theirs[1..]]}, "set": set}),
    );
    stack.edge.catch_up().get(&theirs).leads_to(PAGE);
    assert_eq!(link(&alice, "plain")["has_password"], true);
    let set = json!({"remove_tags": ["a"], "expires_at": null, "password": null});
    assert_eq!(counts(&run_job(&alice, "edit", json!({"filter": {"tag": "a"}, "set": set}))), [2, 2, 0, 0]);
    let plain = link(&alice, "plain");
    assert_eq!(json!([plain["tags"], plain["expires_at"], plain["has_password"]]), json!([["b"], null, false]));
}

#[test]
fn no_slip_selects_more_than_was_meant() {
    let stack = Stack::start();
    seed(&stack, "alice", "t", 3);
    let alice = stack.user("alice");
    for (filter, why) in [
        (json!({}), "say which links"),
        (json!({"tags": "t"}), "unknown field"),
        (json!({"tag": null}), "null"),
        (json!({"tag": " "}), "empty"),
        (json!({"domain": ""}), "domain"),
        (json!({"destination_host": "https://old.example/"}), "not a host name"),
        (json!({"owner": "*"}), "say which links"),
        (json!({"owner": "alicia"}), "nobody is named"),
        (json!({"codes": vec!["a"; 10_001]}), "at most 10000"),
        (json!([]), "filter"),
    ] {
        stack.api.post("bulk/delete", json!({"filter": filter})).problem(400, why);
    }
    alice.post("bulk/delete", json!({})).problem(400, "filter");
    alice.post("bulk/delete", json!({"filter": {"tag": "t"}, "dryrun": true})).problem(400, "dryrun");
    alice.post("bulk/delete", json!({"filter": {"tag": "t"}, "max_matched": 2})).problem(409, "3 links match");
    alice.post("bulk/delete", json!({"filter": {"owner": "alice"}})).problem(403, "admin");
    assert_eq!(counts(&run_job(&alice, "delete", json!({"filter": {"codes": []}}))), [0; 4]);
    assert_eq!(counts(&run_job(&stack.api, "delete", json!({"filter": {"tag": "t"}}))), [0; 4]);

    for (set, status, why) in [
        (json!({}), 400, "say what to change"),
        (json!({"expire_at": null}), 400, "expire_at"),
        (json!({"max_clicks": 0}), 400, "max_clicks"),
        (json!({"long_url": "javascript:alert(1)"}), 400, "never allowed"),
        (json!({"destination_host": "a.example/b"}), 400, "set.destination_host"),
        (json!({"owner": "alice"}), 403, "admin"),
        (json!({"locked": false}), 403, "admin"),
    ] {
        alice.post("bulk/edit", json!({"filter": {"tag": "t"}, "set": set})).problem(status, why);
    }
    let reader = stack.with_key(json!({"role": "reader", "owner": "alice"}));
    reader.post("bulk/delete", json!({"filter": {"tag": "t"}})).problem(403, "reader");

    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    let limited = stack.with_key(json!({"role": "user", "owner": "alice", "domains": ["brand.example"]}));
    limited.create(json!({"long_url": PAGE, "custom_alias": "t0", "tags": ["t"], "domain": "brand.example"}));
    for (filter, matched) in [(json!({"domain": "default"}), 3), (json!({"codes": ["t0", "https://go.example/t0"]}), 2)]
    {
        let count = limited.post("bulk/delete", json!({"filter": filter, "dry_run": true})).is(200);
        assert_eq!(count.json()["matched"], matched);
    }
    let count = limited.post("bulk/delete", json!({"filter": {"codes": ["t0"]}, "dry_run": true})).json();
    assert_eq!(count["examples"], json!(["https://brand.example/t0"]));
    assert_eq!(counts(&run_job(&limited, "delete", json!({"filter": {"tag": "t"}}))), [1, 1, 0, 0]);
    assert_eq!(alice.codes("").len(), 3);
}

#[test]
fn each_link_passes_the_checks_of_a_single_edit() {
    let stack = Stack::start();
    seed(&stack, "alice", "t", 3);
    let alice = stack.user("alice");
    let edit = |set| run_job(&alice, "edit", json!({"filter": {"tag": "t"}, "set": set}));

    stack.api.patch("urls/t0", json!({"disabled": true})).is(200);
    let job = edit(json!({"disabled": false}));
    assert_eq!(counts(&job), [3, 0, 2, 1]);
    assert_refused(&job, "t0", "only an admin");

    let job = edit(json!({"long_url": "https://go.example/t1"}));
    assert_eq!(counts(&job), [3, 2, 0, 1]);
    assert_refused(&job, "t1", "loop");

    stack.api.post("blocklist", json!({"entry": "new.example/a"})).is(201);
    let job = edit(json!({"destination_host": "new.example"}));
    assert_refused(&job, "t1", "block");
    assert_eq!(link(&alice, "t1")["long_url"], PAGE);

    // A prefix and the links below it change owners together, or not at all, even across batches.
    alice.create(json!({"long_url": PAGE, "custom_alias": "docs", "forward_path": true}));
    seed(&stack, "alice", "filler", 400);
    alice.create(json!({"long_url": PAGE, "custom_alias": "docs/faq"}));
    let bob = stack.user("bob");
    let hand_over = |filter, owner| run_job(&stack.api, "edit", json!({"filter": filter, "set": {"owner": owner}}));
    assert_refused(&hand_over(json!({"codes": ["docs"]}), "bob"), "docs", "someone else has links below");
    assert_refused(&hand_over(json!({"codes": ["docs/faq"]}), "bob"), "docs/faq", "prefix");
    assert_eq!(counts(&hand_over(json!({"owner": "alice"}), "bob")), [405, 405, 0, 0]);
    assert_eq!(counts(&hand_over(json!({"codes": ["docs", "docs/faq"]}), "alice")), [2, 2, 0, 0]);
    assert_eq!((alice.codes("").len(), bob.codes("limit=1000").len()), (2, 403));

    let rules = json!([{"if": {"os": ["ios"]}, "url": PAGE}]);
    bob.patch("urls/t2", json!({"rules": rules})).is(200);
    let job = run_job(&bob, "edit", json!({"filter": {"codes": ["t1", "t2"]}, "set": {"long_url": "about:invalid"}}));
    assert_eq!(counts(&job), [2, 1, 0, 1]);
    assert_refused(&job, "t1", "only a link with rules");
}

#[test]
fn a_handover_keeps_a_prefix_whole_and_takes_its_clicks_along() {
    let stack = Stack::start();
    let (alice, bob) = (stack.user("alice"), stack.user("bob"));
    alice.create(
        json!({"long_url": PAGE, "custom_alias": "docs", "forward_path": true, "starts_at": "2098-01-01T00:00:00Z"}),
    );
    seed(&stack, "alice", "filler", 200);
    alice.create(json!({"long_url": PAGE, "custom_alias": "docs/faq"}));
    stack.edge.catch_up().get("/docs/faq").is(302);
    stack.expect_clicks(1);

    // The prefix would expire before it starts, so the link below it must stay too.
    let set = json!({"owner": "bob", "expires_at": "2097-01-01T00:00:00Z"});
    let job = run_job(&stack.api, "edit", json!({"filter": {"owner": "alice"}, "set": set}));
    assert_eq!(counts(&job), [202, 200, 0, 2]);
    assert_eq!(alice.codes(""), ["docs/faq", "docs"]);

    // The job names other owners' links, so it is not for the other keys of the admin's owner.
    let (user, path) = (stack.user("admin"), format!("bulk/jobs/{}", job["id"]));
    user.get(&path).is(404);
    user.post(&format!("{path}/stop"), json!({})).is(404);
    let listed = |api: &Api| api.get("bulk/jobs").is(200).json()["jobs"].as_array().unwrap().len();
    assert_eq!([listed(&user), listed(&stack.api)], [0, 1]);

    let carol = stack.user("carol");
    let request = json!({"filter": {"owner": "*", "domain": "default"}, "set": {"owner": "carol"}});
    assert_eq!(counts(&run_job(&stack.api, "edit", request)), [202, 202, 0, 0]);
    stack.wait_for_folds();
    let clicks = |api: &Api| api.get("stats").is(200).json()["clicks"].as_u64().unwrap();
    assert_eq!([&alice, &bob, &carol].map(clicks), [0, 0, 1]);
}

#[test]
fn a_count_is_exact_across_windows_and_pays_for_its_lookups() {
    let stack = Stack::start();
    for (owner, tag, count) in [("bob", "a", 600), ("alice", "b", 4900), ("alice", "c", 200)] {
        seed(&stack, owner, tag, count);
    }
    let matched = |filter| {
        stack.api.post("bulk/delete", json!({"filter": filter, "dry_run": true})).is(200).json()["matched"].clone()
    };
    assert_eq!(matched(json!({"owner": "*", "destination_host": "old.example"})), 5700);
    assert_eq!(matched(json!({"owner": "alice"})), 5100);
    assert_eq!(matched(json!({"owner": "alice", "tag": "c"})), 200);
    assert_eq!(matched(json!({"owner": "bob"})), 600);

    let slow = stack.with_key(json!({"role": "user", "owner": "bob", "rate": 1}));
    let request = json!({"filter": {"tag": "a"}, "set": {"long_url": "https://new.example/"}, "dry_run": true});
    assert_eq!(slow.post("bulk/edit", request.clone()).is(200).json()["matched"], 600);
    slow.post("bulk/edit", request).problem(429, "1 links a minute");
}

#[test]
fn the_command_counts_first_and_a_delete_can_be_undone() {
    let stack = Stack::start();
    seed(&stack, "alice", "t", 4);
    let alice = stack.user("alice");
    alice.delete("urls/t3").is(204);

    let delete = ["bulk", "delete", "--where-owner", "alice", "--where-tag", "t"];
    stack.carom(&["bulk", "delete", "--yes"]).fails(2, "say which links");
    stack.carom(&delete).fails(2, "3 links match").fails(2, "--yes");
    stack.edge.catch_up().get("/t0").is(302);
    let report = stack.carom(&[&delete[..], &["--yes"]].concat()).success();
    assert!(report.contains("3 matched, 3 changed"), "{report}");
    stack.edge.catch_up().get("/t0").is(410);

    let job = run_job(&alice, "restore", json!({"filter": {"codes": ["t0"]}}));
    assert_refused(&job, "t0", "admin");
    let undo = report.split("To undo it: carom ").nth(1).unwrap();
    stack.carom(&Vec::from_iter(undo.split_whitespace().chain(["--yes"]))).success();
    stack.edge.catch_up().get("/t0").leads_to(PAGE);
    assert_eq!(alice.codes(""), ["t2", "t1", "t0"]);
    assert_eq!(counts(&run_job(&alice, "restore", json!({"filter": {"tag": "t"}}))), [1, 1, 0, 0]);

    stack.carom(&["bulk", "edit", "--where-code", "t0", "t1", "--add-tag", "x", "--title", "Sale", "-y"]).success();
    assert_eq!(json!([link(&alice, "t1")["tags"], link(&alice, "t1")["title"]]), json!([["t", "x"], "Sale"]));
    assert_eq!(stack.carom(&["bulk", "jobs"]).success().lines().count(), 4);
}

#[test]
fn a_long_job_keeps_to_its_keys_rate_and_outlasts_a_writer_but_not_its_key() {
    let mut stack = Stack::start();
    seed(&stack, "alice", "t", 150);
    let key = stack.api.post("keys", json!({"role": "user", "owner": "alice", "rate": 1})).is(201).json();
    let (slow, alice) = (Api::new(stack.edge.address, key["key"].as_str().unwrap()), stack.user("alice"));
    let start = |title: &str| slow.post("bulk/edit?wait=0", json!({"filter": {"tag": "t"}, "set": {"title": title}}));

    let response = start("first").is(202);
    let first = response.json();
    assert_eq!(response.header("location").unwrap(), format!("/api/v1/bulk/jobs/{}", first["id"]));
    wait_for("the job to wait", || progress(&alice, &first)["detail"].is_string());
    let waiting = progress(&alice, &first);
    assert!(
        waiting["changed"] == 100 && waiting["detail"].as_str().unwrap().contains("100 links a minute"),
        "{waiting}"
    );
    stack.user("bob").get(&format!("bulk/jobs/{}", first["id"])).is(404);

    let others = Vec::from_iter((0..7).map(|_| start("later").is(202).json()));
    start("one too many").problem(429, "8 bulk changes");
    for job in &others[1..] {
        assert_eq!(alice.post(&format!("bulk/jobs/{}/stop", job["id"]), json!({})).is(200).json()["state"], "stopped");
    }
    wait_for("the second job to wait", || progress(&alice, &others[0])["detail"].is_string());

    // Raising the rate and ending the wait stands in for a minute's passing.
    stack.writer.process.kill();
    stack.postgres.sql(&format!("UPDATE keys SET rate = 100000 WHERE id = {}", key["id"]));
    stack
        .postgres
        .sql(&format!("DELETE FROM rate_buckets; UPDATE bulk_jobs SET not_before = now() WHERE id = {}", first["id"]));
    stack.writer.restart();
    wait_for("the edge to reach the writer", || alice.get("bulk/jobs").status == 200);
    let done = ended(&alice, &first);
    assert_eq!((&done["state"], counts(&done)), (&json!("done"), [150, 150, 0, 0]));

    stack.api.delete(&format!("keys/{}", key["id"])).is(204);
    stack.postgres.sql("UPDATE bulk_jobs SET not_before = now()");
    let stopped = ended(&alice, &others[0]);
    assert!(stopped["changed"] == 0 && stopped["detail"].as_str().unwrap().contains("revoked"), "{stopped}");
    assert_eq!(link(&alice, "t149")["title"], "first");
}

#[test]
fn jobs_on_two_writers_at_once_lose_no_change() {
    let stack = Stack::start();
    let second = Writer::start(&stack.database_url, &[]);
    seed(&stack, "alice", "t", 600);
    let jobs = [(stack.writer.address, "a"), (second.address, "b")].map(|(writer, tag)| {
        let request = json!({"filter": {"owner": "alice"}, "set": {"add_tags": [tag]}});
        Api::new(writer, &stack.admin_key).post("bulk/edit?wait=0", request).is(202).json()
    });
    for job in &jobs {
        assert_eq!(counts(&ended(&stack.api, job)), [600, 600, 0, 0]);
    }
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM links WHERE tags @> '{t,a,b}'"), "600");
}

#[test]
fn the_console_changes_ticked_or_filtered_links_after_a_count() {
    let stack = Stack::start();
    seed(&stack, "alice", "t", 3);
    let (alice, browser) = (stack.user("alice"), Browser::start());
    let sign_in = alice.post("login-links", json!({})).is(201).json();
    let base = format!("http://{}", stack.edge.address);
    browser.open(&sign_in["url"].as_str().unwrap().replace(PUBLIC_URL, &base));
    browser.follow("main button");
    let expect = |text: &str| wait_for(text, || browser.text("main").contains(text));

    browser.open(&format!("{base}/-/?tag=t"));
    browser.click("[data-tick-all]");
    browser.click("input[name$='/t1']");
    browser.follow("#ticked [value=delete]");
    expect("Delete 2 links?");
    assert_eq!(alice.codes("").len(), 3);
    browser.follow("button.danger");
    expect("Done: 2 deleted");
    assert_eq!(alice.codes(""), ["t1"]);
    browser.follow("[value=restore]");
    browser.follow("[value=restore]");
    expect("Done: 2 restored");
    browser.follow("main a.button");
    assert_eq!(browser.evaluate("location.search"), "?tag=t");

    browser.open(&format!("{base}/-/bulk"));
    browser.follow("[value=delete]");
    expect("Say which links");
    browser.fill("#tag", "t");
    browser.fill("#new_host", "new.example/x");
    browser.follow("[value=edit]");
    assert!(browser.text("#new_host-error").contains("not a host name"));
    browser.fill("#new_host", "new.example");
    browser.follow("[value=edit]");
    expect("Change 3 links?");
    browser.follow("[value=edit]");
    expect("Done: 3 changed");
    stack.edge.catch_up().get("/t2").leads_to("https://new.example/a");
}
