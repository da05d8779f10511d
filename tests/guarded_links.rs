//! Links with a password or a click limit, on which a writer decides each visit.

use std::io::Write;
use std::process::Stdio;

use crate::harness::*;

const SECRET: &str = "https://secret.example/plans";
const ENDED: &str = "https://shop.example/ended";
const PASSWORD: &str = "open sesame";
const PERSON: &str = "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\n";
const BEHIND_PROXY: [&str; 2] = ["--trusted-proxy", "127.0.0.0/8"];

fn open(edge: &Edge, target: &str) -> Response {
    edge.connect().request("GET", target, PERSON, "")
}

fn form(password: &str) -> String {
    url::form_urlencoded::Serializer::new(String::new()).append_pair("password", password).finish()
}

fn submit(edge: &Edge, target: &str, password: &str) -> Response {
    edge.connect().request("POST", target, PERSON, &form(password))
}

fn submit_from(client: &str, edge: &Edge, target: &str, password: &str) -> Response {
    edge.connect().request("POST", target, &format!("{PERSON}X-Forwarded-For: {client}\r\n"), &form(password))
}

fn guarded(api: &Api, alias: &str, mut fields: Value) -> String {
    (fields["long_url"], fields["custom_alias"]) = (SECRET.into(), alias.into());
    api.create(fields)
}

fn read(api: &Api, code: &str) -> Value {
    api.get(&format!("urls/{code}")).is(200).json()
}

fn edit(api: &Api, code: &str, change: Value) -> Value {
    api.patch(&format!("urls/{code}"), change).is(200).json()
}

#[track_caller]
fn assert_hides(response: Response) -> Response {
    assert!(!format!("{response:?}").contains("secret.example"), "{response:?}");
    assert_eq!(response.header("cache-control"), Some("private, no-store"));
    response
}

fn any_file_has(dir: &std::path::Path, text: &str) -> bool {
    std::fs::read_dir(dir).unwrap().flatten().any(|entry| match std::fs::read(entry.path()) {
        Ok(bytes) => memchr::memmem::find(&bytes, text.as_bytes()).is_some(),
        Err(_) => entry.path().is_dir() && any_file_has(&entry.path(), text),
    })
}

#[test]
fn only_the_password_shows_the_destination() {
    let cdn = ["--cdn", "generic", "--cdn-ttl", "300"];
    let stack = Stack::with(&[&cdn[..], &["--yourls-api"]].concat(), &cdn);
    let bounded = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--table-bytes-max", "1048576"]).ready();
    let old =
        Edge::launch_with(command(released_carom(), &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[]);
    let (old, sales) = (old.ready(), stack.user("sales"));

    let new = json!({"long_url": SECRET, "custom_alias": "plans", "password": PASSWORD, "redirect_status": 308, "forward_query": true});
    let retrying = sales.with("Idempotency-Key: 1");
    let made = retrying.post("urls", new.clone()).is(201);
    assert!(made.json()["has_password"] == true && !made.body.contains(PASSWORD) && !made.body.contains("argon"));
    assert_eq!(retrying.post("urls", new.clone()).is(201).body, made.body);
    retrying.call("POST", "urls", new.to_string().replace("sesame", "barley")).is(422);
    assert!(stack.postgres.sql("SELECT password_hash FROM links").starts_with("$argon2id$"));
    guarded(&sales, "once", json!({"max_clicks": 1}));
    guarded(&sales, "off", json!({"password": PASSWORD}));
    edit(&sales, "off", json!({"disabled": true}));
    guarded(&sales, "later", json!({"password": PASSWORD, "starts_at": "2200-01-01T00:00:00Z"}));

    for edge in [stack.edge.catch_up(), bounded.catch_up()] {
        for target in ["/plans", "/plans).", "/plans?password=open+sesame"] {
            assert!(assert_hides(open(edge, target).is(200)).body.contains("name=\"password\""));
        }
        assert_hides(edge.connect().request("HEAD", "/plans", PERSON, "").is(200));
        assert_hides(edge.connect().request("PUT", "/plans", PERSON, &form(PASSWORD)).is(405));
        assert_hides(submit(edge, "/plans", &"x".repeat(5000)).is(413));
        assert_hides(submit(edge, "/plans", "").is(403));
        assert_hides(submit(edge, "/plans", "open barley").is(403));
        assert_hides(submit(edge, "/off", PASSWORD).is(410));
        assert_hides(submit(edge, "/later", PASSWORD).is(404));

        let admitted = submit(edge, "/plans.?a=1", PASSWORD).is(303).leads_to(&format!("{SECRET}?a=1"));
        assert_eq!(admitted.header("cache-control"), Some("private, no-store"));
        let mut client = edge.connect();
        client.send("POST /plans HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n9\r\npassword=\r\nb\r\nopen+sesame\r\n0\r\n\r\n");
        client.send("GET /plans HTTP/1.1\r\nHost: a\r\n\r\n").read().is(303).leads_to(SECRET);
        client.read().is(200);
    }
    sales.expect_clicks("/plans", 4);
    for target in ["/plans", "/once"] {
        assert_eq!(open(old.catch_up(), target).is(410).header("location"), None);
    }

    for edge in [&stack.edge, &bounded, &old] {
        assert!(any_file_has(edge.dir.path(), "plans"), "the search finds what is there");
        assert!(!any_file_has(edge.dir.path(), "secret.example") && !any_file_has(edge.dir.path(), "sesame"));
    }
    assert!(!stack.writer.process.log().contains("sesame"));
    assert!(!stack.carom(&["export", "--format", "nginx"]).success().contains("secret.example"));
    let stranger = stack.user("stranger");
    let key = stranger.headers.trim().rsplit(' ').next().unwrap();
    assert_hides(stack.edge.get(&format!("/yourls-api.php?signature={key}&action=expand&format=json&shorturl=plans")));

    // `reuse` neither hands out a guarded link, nor an open one in its place.
    let plain = sales.create(json!({"long_url": SECRET, "reuse": true}));
    let limited = sales.create(json!({"long_url": SECRET, "reuse": true, "max_clicks": 1}));
    assert!(![&*plain, "/plans", "/once"].contains(&&*limited) && !["/plans", "/once"].contains(&&*plain));

    edit(&sales, "plans", json!({"password": "neu ü"}));
    submit(&stack.edge, "/plans", PASSWORD).is(403);
    submit(&stack.edge, "/plans", "neu ü").is(303);
    assert_eq!(edit(&sales, "plans", json!({"password": null}))["has_password"], false);
    stack.edge.get("/plans").is(308).leads_to(SECRET);
}

#[test]
fn wrong_passwords_are_limited_across_writers_and_one_address_locks_out_only_itself() {
    let stack = Stack::with(&[], &BEHIND_PROXY);
    let writer = Writer::start(&stack.database_url, &[]);
    let edges = [&stack.edge, &Edge::launch(&[writer.address], &stack.edge_key, &BEHIND_PROXY).ready()];
    // The cheapest hash, so that no attempt comes back while the test runs.
    let hash = bcrypt::hash(PASSWORD, 4).unwrap();
    for code in ["a", "b", "c", "d", "e"] {
        let line = json!({"short_code": code, "long_url": SECRET, "password_hash": hash});
        stack.api.post("import", line).is(200);
    }
    wait_for("the writers to know of each other", || {
        Client::connect(stack.writer.admin).get("/metrics").body.contains("rate_limit_writers 2")
    });

    // Returns how many guesses were checked before the first refusal, and how many attempts may have come back meanwhile.
    let guess_until_refused = |per_minute: u64, client: &dyn Fn(u64) -> String, link: &dyn Fn(u64) -> &'static str| {
        let started = std::time::Instant::now();
        for number in 0..1000 {
            let response = submit_from(&client(number), edges[number as usize % 2], link(number), "guess");
            if response.status == 429 {
                assert!(response.header("retry-after").is_some() && response.body.contains("too many attempts"));
                let most = per_minute * 6 / 5 + (started.elapsed().as_secs() + 1) * per_minute / 60 + 1;
                return assert!((per_minute..=most).contains(&number), "{number} guesses for a limit of {per_minute}");
            }
            response.is(403);
        }
        panic!("no guess was refused");
    };

    for _ in 0..40 {
        submit_from("192.0.2.1", edges[0], "/a", PASSWORD).is(303);
    }
    guess_until_refused(10, &|_| "192.0.2.2".into(), &|_| "/a");
    submit_from("192.0.2.1", edges[1], "/a", PASSWORD).is(303);
    submit_from("192.0.2.2", edges[1], "/b", PASSWORD).is(303);

    guess_until_refused(30, &|number| format!("2001:db8::{number}"), &|number| {
        ["/a", "/b", "/c", "/d"][number as usize % 4]
    });
    guess_until_refused(100, &|number| format!("198.51.100.{}", number % 250), &|_| "/e");
    submit_from("192.0.2.1", edges[1], "/a", PASSWORD).is(303);
}

#[test]
fn of_forty_visitors_at_once_on_two_edges_and_two_writers_exactly_five_get_through() {
    let mut stack = Stack::start();
    let writer = Writer::start(&stack.database_url, &[]);
    let other = Edge::launch(&[writer.address], &stack.edge_key, &["--table-bytes-max", "1048576"]).ready();
    let api = stack.api.clone();
    guarded(&api, "five", json!({"max_clicks": 5, "redirect_status": 301}));
    let plain = api.shorten(ENDED);
    // Enough links for the search index, which a list by state reads, to take in the link while it is active.
    Links::seed(stack.edge.address, &stack.admin_key, 2100);
    wait_for("the search index", || stack.postgres.sql("SELECT indexed_rev > 2048 FROM installation") == "t");

    for (method, headers) in [
        ("HEAD", PERSON.to_owned()),
        ("GET", "User-Agent: Slackbot-LinkExpanding 1.0\r\n".into()),
        ("GET", String::new()),
        ("GET", format!("{PERSON}Sec-Purpose: prefetch\r\n")),
    ] {
        let page = assert_hides(stack.edge.connect().request(method, "/five", &headers, "").is(200));
        assert!(method == "HEAD" || page.body.contains("<form method=\"post\">"));
    }
    assert_eq!(read(&api, "five")["clicks_used"], 0);

    let mut clients = Vec::from_iter((0..40).map(|number| [&stack.edge, &other][number % 2].connect()));
    for client in &mut clients {
        client.send(format!("GET /five HTTP/1.1\r\nHost: a\r\nReferer: https://news.example/a\r\n{PERSON}\r\n"));
    }
    let (admitted, refused): (Vec<_>, Vec<_>) = clients.iter_mut().map(Client::read).partition(|got| got.status == 301);
    assert_eq!(admitted.len(), 5);
    for response in admitted {
        assert_eq!(response.leads_to(SECRET).header("cache-control"), Some("private, no-store"));
    }
    for response in refused {
        assert_hides(response.is(410));
    }

    api.expect_clicks("/five", 5);
    wait_for("the details", || {
        api.get("urls/five/stats").json()["referrers"] == json!([{"name": "news.example", "clicks": 5}])
    });
    let link = read(&api, "five");
    assert_eq!([&link["state"], &link["clicks_used"]], [&json!("expired"), &json!(5)]);
    wait_for("the search index", || stack.postgres.sql("SELECT count(earliest_expiry) FROM search_blocks") == "1");
    assert_eq!(api.codes("state=expired"), ["five"]);
    assert!(api.codes("state=active&search=five").is_empty());

    // The used clicks outlive the writer, and only this link needs it.
    stack.writer.process.kill();
    assert_hides(open(&stack.edge, "/five").is(503));
    open(&stack.edge, &plain).is(302);
    stack.writer.restart();
    wait_for("the writer", || open(&stack.edge, "/five").status == 410);

    edit(&api, "five", json!({"expired_url": ENDED}));
    open(&other, "/five").is(302).leads_to(ENDED);
    assert_eq!(edit(&api, "five", json!({"max_clicks": 6}))["state"], "active");
    // The button lets through a person whose browser was taken for a bot.
    other.connect().request("POST", "/five", "", "").is(303).leads_to(SECRET);
    submit(&other, "/five", "").is(303).leads_to(ENDED);
    api.expect_clicks("/five", 6);
}

#[test]
fn used_clicks_never_come_back_through_an_edit_an_import_or_an_export() {
    let (stack, other) = (Stack::start(), Stack::start());
    let (api, edge) = (&stack.api, &stack.edge);
    let used = |api: &Api, code: &str| read(api, code)["clicks_used"].as_u64().unwrap();

    // The clicks so far count, and neither an edit nor removing the limit forgets them.
    guarded(api, "old", json!({}));
    (0..3).for_each(|_| drop(open(edge, "/old").is(302)));
    api.expect_clicks("/old", 3);
    assert_eq!(edit(api, "old", json!({"max_clicks": 5}))["clicks_used"], 3);
    open(edge.catch_up(), "/old").is(302);
    assert_eq!(edit(api, "old", json!({"max_clicks": null, "title": "a"}))["clicks_used"], json!(null));
    assert_eq!(edit(api, "old", json!({"max_clicks": 5}))["clicks_used"], 4);

    guarded(api, "tightened", json!({}));
    open(edge, "/tightened").is(302);
    api.expect_clicks("/tightened", 1);
    api.post("import?overwrite=true", json!({"short_code": "tightened", "long_url": SECRET, "max_clicks": 1})).is(200);
    open(edge.catch_up(), "/tightened").is(410);

    let import = |query: &str, clicks: u64| {
        let line = json!({"short_code": "moved", "long_url": SECRET, "max_clicks": 9, "click_count": clicks, "password": PASSWORD});
        api.post(&format!("import{query}"), line).is(200).json()["results"][0]["outcome"].take()
    };
    assert_eq!(import("", 2), "created");
    submit(edge, "/moved", "wrong").is(403);
    submit(edge, "/moved", PASSWORD).is(303);
    assert_eq!((import("?overwrite=true", 2), used(api, "moved")), ("unchanged".into(), 3));
    assert_eq!((import("", 6), used(api, "moved")), ("updated".into(), 7));
    assert_eq!((import("?overwrite=true", 0), used(api, "moved")), ("updated".into(), 7));

    for (file, format) in [("all.csv", "csv"), ("all.jsonl", "jsonl")] {
        let before = used(api, "moved");
        let export = stack.carom(&["export", "--format", format]).success();
        other.import(file, &export, &[]).success();
        assert_eq!([used(&other.api, "old"), used(&other.api, "moved")], [4, before], "{format}");

        submit(edge, "/moved", PASSWORD).is(303);
        stack.import(file, &export, &["--overwrite"]).success();
        assert_eq!(used(api, "moved"), before + 1);
    }
    submit(edge, "/moved", PASSWORD).is(410);
    submit(&other.edge, "/moved", PASSWORD).is(303).leads_to(SECRET);
    open(&other.edge, "/moved").is(410);
}

#[test]
fn guards_combine_with_rules_prefixes_domains_and_the_management_host() {
    let args = ["--management-host", "carom.test"];
    let stack = Stack::with(&args, &args);
    let api = &stack.api;
    api.post("domains", json!({"host": "brand.example", "ignore_case": true, "gone_html": "Vorbei"})).is(201);
    let rules = json!([{"if": {"language": ["de"], "os": ["linux"]}, "url": "https://secret.example/de"}]);
    let fields =
        json!({"domain": "brand.example", "password": PASSWORD, "max_clicks": 2, "forward_path": true, "rules": rules});
    guarded(api, "docs", fields);
    let submit = |target: &str, language: &str| {
        let headers = format!("{PERSON}Host: brand.example\r\nAccept-Language: {language}\r\n");
        stack.edge.connect().request("POST", target, &headers, &form(PASSWORD))
    };

    assert_hides(stack.edge.catch_up().get_on("brand.example", "/docs/a/b").is(200));
    assert_hides(submit("/docs/%2e%2e/up", "de").is(404));
    submit("/docs/a/b", "de-AT").is(303).leads_to("https://secret.example/de/a/b");
    submit("/DOCS", "fr").is(303).leads_to(SECRET);
    assert_eq!(submit("/docs/a", "fr").is(410).body, "Vorbei");

    guarded(api, "split", json!({"max_clicks": 9, "split": [{"url": ENDED, "weight": 1}]}));
    open(&stack.edge, "/split").leads_to(ENDED);
    edit(api, "split", json!({"expires_at": 1000}));
    open(&stack.edge, "/split").is(410);

    let rules = json!([{"if": {"os": ["linux"]}, "url": "about:invalid"}]);
    guarded(api, "none", json!({"max_clicks": 9, "rules": rules}));
    open(&stack.edge, "/none").is(404);
    api.patch("domains/default", json!({"not_found_url": ENDED, "keep_path": true, "not_found_status": 307})).is(200);
    wait_for("the domain's change", || stack.edge.get("/never-a-link").status == 307);
    open(&stack.edge, "/none?a").is(307).leads_to(&format!("{ENDED}/none?a"));
    stack.edge.connect().request("POST", "/none", PERSON, "").is(303).leads_to(&format!("{ENDED}/none"));

    guarded(api, "listed", json!({"max_clicks": 100_000}));
    api.post("blocklist", json!({"entry": "secret.example"})).is(201);
    wait_for("the sweep", || open(&stack.edge, "/listed").status == 410);
}

#[test]
fn passwords_are_checked_when_set_and_bounded_in_bulk() {
    let stack = Stack::start();
    for (password, cause) in [(String::new(), "empty"), ("x".repeat(257), "256 bytes"), ("a\n".into(), "line break")] {
        stack.api.post("urls", json!({"long_url": SECRET, "password": password})).problem(400, cause);
    }
    let bulk = |passwords: Vec<String>| {
        let links = Vec::from_iter(passwords.iter().map(|password| json!({"long_url": SECRET, "password": password})));
        stack.api.post("bulk", json!({"links": links}))
    };
    bulk((0..101).map(|number| number.to_string()).collect()).problem(400, "100 different passwords");

    let mut passwords = vec![PASSWORD.to_owned(); 998];
    passwords.extend(["".into(), "\u{10FFFF}".repeat(64)]);
    let results = bulk(passwords.clone()).is(200).json()["results"].take();
    assert_eq!(results[998]["status"], 400);
    for index in [0, 997, 999] {
        submit(&stack.edge, &format!("/{}", results[index]["short_code"].as_str().unwrap()), &passwords[index]).is(303);
    }

    // The command splits a file so that no request has too many.
    let line =
        |number| json!({"short_code": format!("p{number}"), "long_url": SECRET, "password": "x"}).to_string() + "\n";
    stack.import("many.jsonl", String::from_iter((0..101).map(line)), &[]).success();
    submit(&stack.edge, "/p100", "x").is(303);
}

#[test]
fn a_link_whose_visits_are_stuck_delays_neither_other_links_nor_the_api() {
    let stack = Stack::with(&[], &[&BEHIND_PROXY[..], &["--parked-max", "64"]].concat());
    guarded(&stack.api, "busy", json!({"max_clicks": 1000}));
    guarded(&stack.api, "calm", json!({"max_clicks": 1000}));
    stack.edge.catch_up();

    // While the row is locked, none of the link's visits can end.
    let url = stack.postgres.url();
    let mut psql =
        Postgres::command("psql").args(["-XqAt", &url]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(psql.stdin.as_ref().unwrap(), "BEGIN; SELECT code FROM links WHERE code = 'busy' FOR UPDATE;").unwrap();
    std::io::Read::read_exact(psql.stdout.as_mut().unwrap(), &mut [0; 4]).unwrap();
    let mut crowd = Vec::from_iter((0..70).map(|_| stack.edge.connect()));
    for (number, client) in crowd.iter_mut().enumerate() {
        client.send(format!("GET /busy HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.{number}\r\n{PERSON}\r\n"));
    }

    open(&stack.edge, "/calm").is(302);
    stack.api.shorten(ENDED);
    assert_eq!(read(&stack.api, "busy")["clicks_used"], 0);
    drop(psql.stdin.take());
    psql.wait().unwrap();

    let statuses = Vec::from_iter(crowd.iter_mut().map(|client| client.read().status));
    assert!(statuses.iter().all(|status| matches!(status, 302 | 503)), "{statuses:?}");
    assert_eq!(read(&stack.api, "busy")["clicks_used"], statuses.iter().filter(|&&status| status == 302).count());
}

#[test]
fn a_flood_of_right_passwords_leaves_room_for_other_visits() {
    let stack = Stack::with(&[], &BEHIND_PROXY);
    let slow_hash = bcrypt::hash(PASSWORD, 12).unwrap();
    for code in 0..5 {
        let line = json!({"short_code": format!("p{code}"), "long_url": SECRET, "password_hash": slow_hash});
        stack.api.post("import", line).is(200);
    }
    guarded(&stack.api, "calm", json!({"max_clicks": 9}));
    stack.edge.catch_up();

    let mut crowd = Vec::from_iter((0..160).map(|_| stack.edge.connect()));
    for (number, client) in crowd.iter_mut().enumerate() {
        let (code, address, body) = (number % 5, number / 8, form(PASSWORD));
        let headers = format!("Host: a\r\nX-Forwarded-For: 192.0.2.{address}\r\nContent-Length: {}", body.len());
        client.send(format!("POST /p{code} HTTP/1.1\r\n{headers}\r\n\r\n{body}"));
    }
    open(&stack.edge, "/calm").is(302);
    open(&stack.edge, "/p0").is(200);
}

#[test]
fn the_cli_reads_a_password_from_standard_input_and_shows_the_guards() {
    let stack = Stack::start();
    let mut shorten = stack.command(CAROM, &["shorten", SECRET, "--alias", "a", "--ask-password", "--max-clicks", "2"]);
    let mut child = shorten.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b" two words \r\n").unwrap();
    assert!(child.wait().unwrap().success());
    submit(&stack.edge, "/a", " two words ").is(303);

    let shown = stack.carom(&["links", "edit", "a", "--password", PASSWORD]).success();
    assert!(shown.contains("1 of 2 used") && shown.contains("password") && !shown.contains(PASSWORD), "{shown}");
    submit(&stack.edge, "/a", PASSWORD).is(303);
    stack.carom(&["links", "edit", "a", "--no-password", "--no-max-clicks"]).success();
    stack.edge.get("/a").is(302);
}

#[test]
fn a_browser_sets_guards_in_the_console_and_gets_through_the_form() {
    let (stack, browser) = (Stack::start(), Browser::start());
    let shop = Mock::start(|_| ("200 OK\r\nContent-Type: text/html", b"<h1>Shop</h1>".to_vec()));
    let base = format!("http://{}", stack.edge.address);
    browser.open(&format!("{base}/-/sign-in"));
    browser.fill("#key", &stack.admin_key);
    browser.follow("main button");

    browser.click("form.card summary");
    for (field, value) in
        [("#long_url", &*shop.url()), ("#custom_alias", "a"), ("#password", PASSWORD), ("#max_clicks", "1")]
    {
        browser.fill(field, value);
    }
    browser.follow("form.card button");
    assert!(browser.text("#guard").contains("must enter a password. 0 of 1"), "{}", browser.text("main"));

    browser.call(
        "/goog/cdp/execute",
        json!({"cmd": "Emulation.setDeviceMetricsOverride",
        "params": {"width": 320, "height": 568, "deviceScaleFactor": 2, "mobile": true}}),
    );
    browser.open(&shop.url());
    browser.evaluate(&format!("document.body.innerHTML = '<a href={base}/a>go</a>'"));
    browser.follow("a");
    assert_eq!(browser.evaluate("[document.documentElement.scrollWidth, document.scripts.length]"), json!([320, 0]));
    browser.fill("#password", "wrong");
    browser.follow("button");
    assert!(browser.text("[role=alert]").contains("not the password"));
    assert_eq!(browser.evaluate("document.forms[0].referrer.value"), format!("http://{}/", shop.address.ip()));
    browser.fill("#password", PASSWORD);
    browser.follow("button");
    assert_eq!(browser.text("h1"), "Shop");
    assert!(shop.received().iter().all(|request| request.head.starts_with("get ")));

    browser.call("/goog/cdp/execute", json!({"cmd": "Emulation.clearDeviceMetricsOverride", "params": {}}));
    browser.open(&format!("{base}/-/link?code=a"));
    assert_eq!(browser.text("h1 .badge").to_lowercase(), "expired");
    browser.fill("#max_clicks", "2");
    browser.click("[name=remove_password]");
    browser.follow("#guard button");
    assert!(browser.text("#guard").contains("no password. 1 of 2"), "{}", browser.text("main"));
}
