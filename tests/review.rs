//! Suspected links reach the review queue, and an admin's decisions take effect and can be undone.

use std::time::Instant;

use crate::harness::*;

const PHISH: &str = "https://paypa1-login.example/signin";
const PAGE: &str = "https://shop.example/a";
pub const OPEN: [&str; 3] = ["--anonymous", "--anonymous-rate", "1000"];
pub const BEHIND_PROXY: [&str; 2] = ["--trusted-proxy", "127.0.0.0/8"];

fn case(stack: &Stack, path: &str) -> Value {
    stack.api.get(&format!("abuse{path}")).is(200).json()
}

fn listed(stack: &Stack, status: &str) -> Vec<String> {
    let page = stack.api.get(&format!("abuse?status={status}&limit=100")).is(200).json();
    page["links"].as_array().unwrap().iter().map(|case| format!("/{}", case["short_code"].as_str().unwrap())).collect()
}

#[track_caller]
pub fn wait_until_listed(stack: &Stack, status: &str, path: &str) -> Value {
    wait_for(&format!("{path} to be {status}"), || listed(stack, status).iter().any(|listed| listed == path));
    case(stack, path)
}

fn wait_for_scoring(stack: &Stack) {
    let sql = "SELECT scored_rev >= (SELECT max(rev) FROM feed_heads) FROM installation";
    wait_for("the links to be scored", || stack.postgres.sql(sql) == "t");
}

fn signs(case: &Value) -> Vec<&str> {
    case["reasons"].as_array().unwrap().iter().map(|reason| reason["sign"].as_str().unwrap()).collect()
}

fn click(edge: &Edge, path: &str, times: usize) {
    let mut visitor = edge.connect();
    (0..times).for_each(|_| drop(visitor.get(path)));
}

fn from(stack: &Stack, address: &str) -> Api {
    stack.nobody().with(&format!("X-Forwarded-For: {address}"))
}

pub fn report(stack: &Stack, address: &str, form: &str) -> Response {
    stack.edge.connect().request("POST", "/-/report", &format!("X-Forwarded-For: {address}\r\n"), form)
}

fn decide(stack: &Stack, path: &str, action: &str) -> Response {
    stack.api.post(&format!("abuse{path}/decisions"), json!({"action": action}))
}

fn undo(stack: &Stack, path: &str) -> Response {
    stack.api.delete(&format!("abuse{path}/decisions"))
}

#[track_caller]
fn wait_for_status(stack: &Stack, path: &str, status: u16) {
    wait_for(&format!("{path} to answer {status}"), || stack.edge.get(path).status == status);
}

#[test]
fn a_phishing_burst_gets_a_warning_page_until_it_is_cleared_and_again_after_an_edit() {
    let cdn = ["--cdn", "fastly", "--cdn-ttl", "600"];
    let stack = Stack::with(&[&OPEN[..], &cdn].concat(), &cdn);
    let provider = Mock::start(|_| ("200 OK", b"{}".into()));
    let zone = json!({"zone": "z1", "token": "t0ken", "urls": [provider.url()]});
    stack.api.call("PUT", "domains/go.example/cdn", zone).is(200);
    let released =
        Edge::launch_with(command(released_carom(), &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[])
            .ready();

    let made = stack.nobody().post("urls", json!({"long_url": PHISH})).is(201).json();
    let path = format!("/{}", made["short_code"].as_str().unwrap());
    let maker = Api::new(stack.edge.address, made["manage_token"].as_str().unwrap());
    let (keyed, viral) = (stack.user("jo").shorten(PHISH), stack.nobody().shorten(PAGE));
    assert_eq!(signs(&wait_until_listed(&stack, "waiting", &path)), ["imitation", "new_host"]);
    let tag = stack.edge.get(&path).is(302).header("surrogate-key").unwrap()[..16].to_owned();

    [&viral, &keyed, &path].iter().for_each(|path| click(&stack.edge, path, 60));
    wait_for_status(&stack, &path, 200);
    let warning = stack.edge.get(&path);
    assert!(warning.body.contains("may be unsafe") && warning.header("cache-control").unwrap().contains("no-store"));
    stack.edge.connect().request("POST", &path, "", "referrer=").is(303).leads_to(PHISH);
    assert!(!released.catch_up().get(&path).is(410).body.contains("paypa1"));
    wait_for("the purge", || provider.received().iter().any(|call| call.json().to_string().contains(&tag)));
    let exported = stack.carom(&["export", "--format", "nginx"]).success();
    assert!(!exported.contains(&path) && exported.contains(&viral), "{exported}");
    assert_eq!(maker.get(&format!("urls{path}")).json()["has_warning_page"], true);
    assert_eq!(stack.api.get(&format!("urls{path}/route")).is(200).json()["status"], 200);

    wait_for("the key's link to be scored", || stack.api.get("abuse").json()["links"][1]["score"] == 100);
    assert_eq!(signs(&wait_until_listed(&stack, "waiting", &viral)), ["burst", "new_host"]);
    stack.edge.catch_up().get(&keyed).is(302);
    stack.edge.get(&viral).is(302);

    // Neither pointing the link elsewhere nor an admin's stale view lifts the warning.
    let seen = case(&stack, &path)["version"].clone();
    maker.patch(&format!("urls{path}"), json!({"long_url": PAGE})).is(200);
    stack
        .api
        .post(&format!("abuse{path}/decisions"), json!({"action": "clear", "version": seen}))
        .problem(409, "changed");
    wait_for_scoring(&stack);
    maker.patch(&format!("urls{path}"), json!({"long_url": "https://shop.example/b"})).is(200);
    wait_for_scoring(&stack);
    let edited = wait_until_listed(&stack, "waiting", &path);
    assert_eq!(edited["has_warning_page"], true);
    assert!(edited["reasons"].to_string().contains("It led to paypa1-login.example, and scored 100."), "{edited}");

    assert_eq!(decide(&stack, &path, "clear").is(200).json()["status"], "cleared");
    wait_for_scoring(&stack);
    stack.edge.catch_up().get(&path).is(302);
    assert_eq!(undo(&stack, &path).is(200).json()["has_warning_page"], true);
    stack.edge.catch_up().get(&path).is(200);
    decide(&stack, &path, "clear").is(200);

    let rules = json!([{"if": {"os": ["ios"]}, "url": PHISH}]);
    maker.patch(&format!("urls{path}"), json!({"rules": rules})).is(200);
    wait_for_status(&stack, &path, 200);
    let again = wait_until_listed(&stack, "waiting", &path);
    assert_eq!((&again["host"], &again["decisions"]), (&json!("paypa1-login.example"), &json!([])));
    maker.patch(&format!("urls{path}"), json!({"rules": null})).is(200);
    assert!(case(&stack, &path)["reasons"].to_string().contains("It led to paypa1-login.example"));

    stack.api.delete(&format!("urls{path}?permanent=true")).is(204);
    wait_for("the case to go", || stack.postgres.sql("SELECT count(*) FROM abuse_cases") == "2");
    assert_eq!(stack.postgres.sql("SELECT count(maker) FROM links"), "2");
}

#[test]
fn a_burst_that_two_writers_each_see_a_part_of_is_queued_unless_the_link_or_its_host_is_old() {
    let stack = Stack::with(&OPEN, &[]);
    let second = Writer::start(&stack.database_url, &[]);
    let edges = [&stack.edge, &Edge::launch(&[second.address], &stack.edge_key, &[]).ready()];
    let rows = "short_code,long_url,created_at\nold,https://known.example/,2020-01-01T00:00:00Z\n";
    stack.import("links.csv", rows, &[]).success();
    let newsletter = stack.user("news").shorten("https://www.known.example/issue-9");
    let path = stack.nobody().shorten("https://fresh.example/");

    for path in ["/old", &newsletter, &path] {
        edges.iter().for_each(|edge| click(edge, path, 30));
    }
    let clicked_at = Instant::now();
    wait_until_listed(&stack, "waiting", &path);
    println!("the burst was queued {:.1?} after its last click", clicked_at.elapsed());

    wait_for("the other burst", || signs(&case(&stack, &newsletter)) == ["burst"]);
    assert_eq!((&case(&stack, "/old")["score"], listed(&stack, "waiting")), (&json!(0), vec![path]));
}

#[test]
fn a_campaign_is_queued_and_each_block_stops_it_until_it_is_undone() {
    let stack = Stack::with(&OPEN, &BEHIND_PROXY);
    let (phisher, neighbour) = (from(&stack, "192.0.2.77"), from(&stack, "192.0.2.78"));
    let shorten = |number| phisher.shorten(&format!("https://a{}.prize.example/{number}", number % 2));
    let mut paths = Vec::from_iter((0..9).map(shorten));
    let (same_host, elsewhere) = (neighbour.shorten("https://a0.prize.example/"), phisher.shorten(PAGE));
    wait_for_scoring(&stack);
    assert_eq!(listed(&stack, "waiting"), [""; 0]);

    paths.extend((9..12).map(shorten));
    wait_for("all of the campaign", || listed(&stack, "waiting").len() == 12);
    let first = &paths[0];
    assert_eq!(signs(&case(&stack, first)), ["campaign", "new_host"]);
    let page = stack.api.get("abuse?limit=7").json();
    let rest = stack.api.get(&format!("abuse?limit=7&cursor={}", page["next_cursor"].as_str().unwrap())).json();
    assert_eq!((rest["links"].as_array().unwrap().len(), &rest["next_cursor"]), (5, &Value::Null));
    stack.api.get("abuse?limit=0").problem(400, "limit");
    stack.api.get("abuse?cursor=x").problem(400, "cursor");

    // Sending a decision twice makes it once.
    (0..2).for_each(|_| drop(decide(&stack, first, "block_host").is(200)));
    stack.edge.catch_up().get(first).is(410);
    wait_for_status(&stack, &same_host, 410);
    wait_for("the host's links to leave the queue", || listed(&stack, "waiting").len() == 6);
    assert_eq!(stack.api.get("blocklist").json()["entries"][0]["entry"], "a0.prize.example");
    decide(&stack, first, "clear").problem(409, "undo that first");
    assert_eq!(undo(&stack, first).is(200).json()["status"], "waiting");
    undo(&stack, first).problem(409, "no such decision");
    wait_for_status(&stack, &same_host, 302);
    wait_for("them to return", || listed(&stack, "waiting").len() == 12);

    let other_host = json!({"action": "block_host", "host": "shop.example"});
    stack.api.post(&format!("abuse{first}/decisions"), other_host).problem(400, "does not lead to");
    let reach = stack.carom(&["abuse", "block-maker", &first[1..], "--dry-run"]).success();
    assert!(reach.contains("13 of this server's 14 links"), "{reach}");
    assert!(stack.carom(&["abuse", "block-maker", &first[1..]]).success().contains("Blocked maker:anonymous-"));
    wait_for_status(&stack, &elsewhere, 410);
    phisher.post("urls", json!({"long_url": PAGE})).problem(403, "your network");
    stack.edge.get(&same_host).is(302);
    stack.carom(&["abuse", "undo", &first[1..], "--action", "block-maker"]).success();
    wait_for_status(&stack, &elsewhere, 302);
    phisher.shorten(PAGE);

    stack.carom(&["abuse", "disable", &first[1..]]).success();
    assert_eq!(stack.api.get(&format!("urls{first}")).json()["locked"], true);
    assert!(stack.carom(&["abuse", "list", "--status", "stopped"]).success().contains("10 or more links"));
    stack.carom(&["abuse", "undo", &first[1..]]).success();
    stack.edge.catch_up().get(first).is(302);

    let audited =
        "SELECT string_agg(action, ' ' ORDER BY id) FROM audit_log WHERE subject = 'review' AND key_id IS NOT NULL";
    assert_eq!(stack.postgres.sql(audited), "created deleted created deleted created deleted");
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM audit_log WHERE subject = 'blocklist'"), "4");
}

#[test]
fn an_undo_takes_back_only_its_own_decision_and_a_shared_host_must_be_named() {
    let stack = Stack::start();
    let owner = stack.user("jo");
    let path = owner.shorten(PAGE);
    for action in ["clear", "disable", "block_host"] {
        decide(&stack, &path, action).is(200);
        assert_eq!(undo(&stack, &path).is(200).json()["status"], "unlisted", "{action}");
    }
    wait_for_scoring(&stack);
    assert_eq!(listed(&stack, "waiting"), [""; 0]);
    report(&stack, "203.0.113.1", &format!("link={path}")).is(200);
    assert_eq!(listed(&stack, "waiting"), [path.as_str()]);

    decide(&stack, &path, "block_host").is(200);
    stack.api.delete("blocklist?entry=shop.example").is(204);
    stack.api.post("blocklist", json!({"entry": "shop.example"})).is(201);
    undo(&stack, &path).is(200);
    assert_eq!(stack.api.get("blocklist").json()["entries"][0]["entry"], "shop.example");

    let repeated = owner.shorten("https://twice.example/");
    decide(&stack, &repeated, "block_host").is(200);
    stack.api.post("blocklist", json!({"entry": "twice.example"})).is(201);
    assert_eq!(undo(&stack, &repeated).is(200).json()["state"], "blocked");

    for deleter in [&stack.api, &owner] {
        let deleted = owner.shorten("https://other.example/");
        decide(&stack, &deleted, "disable").is(200);
        deleter.delete(&format!("urls{deleted}")).is(204);
        undo(&stack, &deleted).problem(409, "restore it first");
        assert_eq!(owner.post(&format!("urls{deleted}/restore"), json!({})).is(200).json()["locked"], true);
        undo(&stack, &deleted).is(200);
        stack.edge.catch_up().get(&deleted).is(302);
    }

    for host in ["docs.google.com", "co.uk"] {
        let path = owner.shorten(&format!("https://{host}/form"));
        decide(&stack, &path, "block_host").problem(409, "shared by many people");
        stack.carom(&["abuse", "block-host", &path[1..], "--dry-run"]).fails(1, "shared by many people");
        stack.carom(&["abuse", "block-host", &path[1..], "--host", host]).success();
    }
}

#[test]
fn a_block_stays_until_every_decision_for_it_is_undone_and_bad_input_is_refused() {
    let stack = Stack::start();
    let owner = stack.user("jo");
    let (a, b) = (owner.shorten(PAGE), owner.shorten(PAGE));
    let entries = || stack.api.get("blocklist").json()["entries"].as_array().unwrap().len();

    let dry_run = |host| stack.carom(&["abuse", "block-host", &a[1..], "--host", host, "--dry-run"]);
    dry_run("other.example").fails(1, "does not lead to");
    assert!(dry_run("shop.example").success().contains("2 of this server's 2 links"));
    assert_eq!((entries(), &case(&stack, &a)["decisions"]), (0, &json!([])));

    for action in ["block_host", "block_maker"] {
        for (first, last) in [(&a, &b), (&b, &a)] {
            [&a, &b, &b].iter().for_each(|path| drop(decide(&stack, path, action).is(200)));
            assert_eq!(undo(&stack, first).is(200).json()["state"], "blocked");
            assert_eq!(entries(), 1);
            stack.edge.catch_up().get(last).is(410);
            assert_eq!(undo(&stack, last).is(200).json()["decisions"], json!([]));
            assert_eq!(entries(), 0);
            [&a, &b].iter().for_each(|path| wait_for_status(&stack, path, 302));
        }
    }

    assert!(!stack.api.get("abuse?status=queued").is(400).body.contains("unlisted"));
    assert!(report(&stack, "203.0.113.1", &format!("link={a}&category=scam")).is(400).body.contains("Choose phishing"));
    report(&stack, "203.0.113.1", &format!("link={a}")).is(200);
    assert_eq!(case(&stack, &a)["reports"][0]["category"], "other");
}

#[test]
fn a_keys_links_do_not_flood_the_queue_and_every_kind_of_destination_counts() {
    let stack = Stack::with(&["--anonymous", "--well-known-host", "ourbank.example"], &[]);
    let team = stack.user("team");
    let bulk = |url: &str| team.post("bulk", json!({"links": vec![json!({"long_url": url}); 120]})).is(200);
    bulk("https://launch.example/");
    wait_for_scoring(&stack);
    assert_eq!(listed(&stack, "waiting").len(), 1);
    stack.postgres.change("SELECT setval('revs', nextval('revs') + 10000000000)");
    bulk("https://0urbank.example/");
    wait_for_scoring(&stack);
    assert_eq!(listed(&stack, "waiting").len(), 51);

    for (field, value, sign) in [
        ("split", json!([{"url": PHISH, "weight": 1}]), "imitation"),
        ("expired_url", json!("https://bit.ly/abc"), "shortener"),
    ] {
        let path = stack.nobody().create(json!({"long_url": "https://www.wikipedia.org/", field: value}));
        assert_eq!(signs(&wait_until_listed(&stack, "waiting", &path))[0], sign);
    }

    let line =
        |n| json!({"short_code": format!("i{n}"), "long_url": "https://imported.example/", "owner": "anonymous"});
    stack.import("links.jsonl", String::from_iter((0..30).map(|n| format!("{}\n", line(n)))), &[]).success();
    wait_for_scoring(&stack);
    assert_eq!((&case(&stack, "/i29")["owner"], listed(&stack, "waiting").len()), (&json!("anonymous"), 54));

    let any = team.shorten("mailto:jo@shop.example");
    decide(&stack, &any, "block_host").problem(409, "no host");
    decide(&stack, &any, "block_maker").is(200);
    team.post("urls", json!({"long_url": PAGE})).problem(403, "this key");
    wait_for("the key's links to leave the queue", || listed(&stack, "waiting").len() == 3);
}

#[test]
fn reports_queue_a_link_and_only_several_sources_add_up_to_a_warning() {
    let stack = Stack::with(&OPEN, &BEHIND_PROXY);
    let path = from(&stack, "198.51.100.9").shorten(PAGE);
    let form = format!("link={PUBLIC_URL}{path}&category=spam&details=%3Cb%3Efake%0Ashop%1B");
    click(&stack.edge, &path, 60);
    wait_until_listed(&stack, "waiting", &path);

    let flood = Vec::from_iter((0..8).map(|network| report(&stack, &format!("2001:db8:7:{network}::1"), &form)));
    assert!(flood[0].status == 200 && flood[7].status == 429 && flood[7].header("retry-after").is_some());
    let flooded = case(&stack, &path);
    assert_eq!((&flooded["score"], flooded["reports"].as_array().unwrap().len()), (&json!(55), 1));
    assert_eq!(flooded["reports"][0]["details"], "<b>fake shop");
    stack.edge.catch_up().get(&path).is(302);

    // The same visitor may have an IPv4 address too.
    report(&stack, "203.0.113.1", &form).is(200);
    assert_eq!(case(&stack, &path)["score"], 55);

    for address in ["203.0.113.2", "203.0.113.3"] {
        report(&stack, address, &form).is(200);
    }
    stack.edge.catch_up().get(&path).is(200);

    // Two clearings that both scored the link before either got the feed's lock are one decision.
    std::thread::scope(|scope| {
        let lock = i64::from_be_bytes(*b"caromrev");
        let waiting = "SELECT count(*) FROM pg_locks
            WHERE NOT granted AND mode = 'ExclusiveLock' AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        let hold = format!(
            "SET statement_timeout = '60s'; SELECT pg_advisory_lock({lock});
             DO $$ BEGIN WHILE ({waiting}) < 2 LOOP PERFORM pg_sleep(0.01); END LOOP; END $$"
        );
        let postgres = &stack.postgres;
        scope.spawn(move || postgres.sql(&hold));
        wait_for("the lock to be held", || stack.postgres.sleeping_sessions() == 1);
        for _ in 0..2 {
            scope.spawn(|| decide(&stack, &path, "clear").is(200));
        }
    });
    assert_eq!(undo(&stack, &path).is(200).json()["has_warning_page"], true);

    // After a clearing the same sources count no more. New ones queue the link, but cannot stop it.
    decide(&stack, &path, "clear").is(200);
    report(&stack, "203.0.113.1", &form).is(200);
    assert_eq!(case(&stack, &path)["status"], "cleared");
    (10..35).for_each(|host| drop(report(&stack, &format!("203.0.113.{host}"), &form).is(200)));
    assert_eq!(wait_until_listed(&stack, "waiting", &path)["reports"].as_array().unwrap().len(), 20);
    stack.edge.catch_up().get(&path).is(302);

    // Undoing a second clearing leaves the first one.
    decide(&stack, &path, "clear").is(200);
    assert_eq!(undo(&stack, &path).is(200).json()["status"], "waiting");
    report(&stack, "203.0.113.40", &form).is(200);
    stack.edge.catch_up().get(&path).is(302);

    assert_eq!(stack.postgres.sql("SELECT max(abs(reporter)) <= 65536 FROM abuse_reports"), "t");
    let tables = ["links", "abuse_cases", "abuse_reports", "campaigns", "audit_log"];
    let stored = tables.map(|table| stack.postgres.sql(&format!("SELECT {table}::text FROM {table}"))).concat();
    assert!(["198.51.100", "203.0.113", "2001:db8"].iter().all(|address| !stored.contains(address)));
}

#[test]
fn old_evidence_is_deleted_and_a_warning_that_has_lost_its_case_is_queued_again() {
    let mut stack = Stack::with(&OPEN, &BEHIND_PROXY);
    let path = stack.nobody().shorten(PHISH);
    click(&stack.edge, &path, 60);
    wait_for_status(&stack, &path, 200);
    report(&stack, "203.0.113.1", &format!("link={path}")).is(200);
    wait_for_scoring(&stack);

    // This is what recovery from an edge leaves: the link's row, at a revision that has not been scored.
    stack.writer.process.kill();
    stack.postgres.sql(
        "DELETE FROM abuse_cases; UPDATE installation SET scored_rev = 0; UPDATE abuse_reports SET created_at = '2020-01-01';
         UPDATE click_bursts SET window_start = '2020-01-01'",
    );
    stack.writer.restart();
    let count = |table| stack.postgres.sql(&format!("SELECT count(*) FROM {table}"));
    wait_for("the case", || count("abuse_cases") == "1");
    wait_for("the old rows to go", || count("abuse_reports") == "0" && count("click_bursts") == "0");
    assert!(stack.postgres.sql("SELECT content FROM abuse_cases").contains("before the database was restored"));
}

#[test]
fn an_admin_locks_a_link_that_its_owner_has_disabled_and_the_owner_is_told() {
    let stack = Stack::start();
    let key = stack.api.post("keys", json!({"role": "user", "owner": "jo"})).json()["key"].as_str().unwrap().to_owned();
    let owner = Api::new(stack.edge.address, &key);
    owner.create(json!({"long_url": PAGE, "custom_alias": "sale"}));
    assert_eq!(owner.patch("urls/sale", json!({"disabled": true})).is(200).json()["locked"], false);
    owner.patch("urls/sale", json!({"locked": true})).problem(403, "only an admin");

    stack.carom(&["links", "lock", "sale"]).success();
    assert_eq!(owner.get("urls").json()["links"][0]["locked"], true);
    for command in [&["show", "sale"][..], &["list"]] {
        assert!(stack.carom(&[&["links", "--key", &key], command].concat()).success().contains("locked"));
    }
    owner.patch("urls/sale", json!({"disabled": false})).problem(403, "an admin has disabled");
    stack.api.patch("urls/sale", json!({"locked": true, "disabled": false})).problem(400, "locked");

    stack.carom(&["links", "unlock", "sale"]).success();
    stack.edge.catch_up().get("/sale").is(410);
    owner.patch("urls/sale", json!({"disabled": false})).is(200);
}

#[test]
fn a_dry_run_says_what_an_entry_covers_and_blocks_nothing() {
    let stack = Stack::start();
    for url in ["https://bad.example/", "https://bad.example/a", "https://www.bad.example/", "https://shop.com/"] {
        stack.api.shorten(url);
    }
    stack.api.create(json!({"long_url": PAGE, "expired_url": "https://bad.example/b"}));
    stack.api.delete(&format!("urls{}", stack.api.shorten("https://bad.example/gone"))).is(204);
    // Revisions that no link has make the count cross several windows.
    stack.postgres.sql("SELECT setval('revs', nextval('revs') + 10000000000)");
    stack.api.shorten("https://other.com/");

    for (entry, words, links) in [
        ("bad.example/", "Only the one page http://bad.example/", 1),
        ("BAD.example", "Every page of bad.example and of its subdomains", 4),
        ("com", "Every site whose name ends in .com", 2),
        ("192.0.2.1", "Every page at the address", 0),
        ("tel:+15550100", "Only the destination", 0),
        ("maker:key-999", "made with key 999", 0),
    ] {
        let reach = stack.api.post("blocklist", json!({"entry": entry, "dry_run": true})).is(200).json();
        assert!(reach["covers"].as_str().unwrap().contains(words), "{reach}");
        assert_eq!(
            [&reach["links"], &reach["links_checked"], &reach["is_complete"]],
            [&json!(links), &json!(6), &json!(true)]
        );
    }
    stack.api.post("blocklist", json!({"entry": "maker:jo", "dry_run": true})).problem(400, "entry");
    assert!(stack.carom(&["blocklist", "add", "com", "--dry-run"]).success().contains("2 of this server's 6 links"));
    assert_eq!(stack.api.get("blocklist").json()["entries"], json!([]));
}
