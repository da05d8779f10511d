//! Each domain has its own links and its own settings.

use crate::harness::*;

#[test]
fn the_same_code_differs_by_domain_until_the_domain_is_removed() {
    let stack = Stack::start();
    stack.carom(&["domains", "add", "Bücher.example"]).success();
    stack.api.post("domains", json!({"host": "xn--bcher-kva.example."})).problem(409, "already");
    stack.api.post("domains", json!({"host": "GO.example"})).problem(400, "default domain's own");
    stack.api.post("domains", json!({"host": "https://a.example/"})).problem(400, "host name");
    stack.api.create(json!({"long_url": "https://default.example/", "custom_alias": "sale"}));
    let short_url =
        stack.carom(&["shorten", "https://books.example/", "--alias", "sale", "--domain", "bücher.example"]).success();
    assert_eq!(short_url, "https://xn--bcher-kva.example/sale");

    stack.edge.get_on("XN--bcher-kva.example.:8443", "/sale").leads_to("https://books.example/");
    stack.edge.get_on("elsewhere.example", "/sale").leads_to("https://default.example/");
    assert!(stack.carom(&["links", "show", &short_url]).success().contains("books.example"));
    wait_for("its click", || stack.api.get("urls/sale/stats?domain=b%C3%BCcher.example").json()["clicks"] == 1);
    stack.api.expect_clicks("/sale", 1);

    stack.carom(&["domains", "remove", "bücher.example"]).success();
    stack.edge.catch_up().get_on("xn--bcher-kva.example", "/sale").is(410);
    stack
        .api
        .post("urls?domain=xn--bcher-kva.example", json!({"long_url": "https://a.example/"}))
        .problem(400, "not a registered");
    stack.api.delete("domains/default").problem(400, "cannot be removed");
    assert_eq!(stack.carom(&["domains"]).success().lines().count(), 2);
    stack.carom(&["domains", "add", "bücher.example"]).success();
    stack.edge.catch_up().get_on("xn--bcher-kva.example", "/sale").leads_to("https://books.example/");
}

#[test]
fn a_domain_decides_its_front_page_its_misses_its_case_and_its_robots() {
    let stack = Stack::start();
    let settings = json!({
        "host": "brand.example", "root_url": "https://www.example/", "not_found_url": "https://old.example/s/", "keep_path": true,
        "ignore_case": true, "robots_txt": "User-agent: *\nDisallow: /\n",
    });
    assert_eq!(stack.api.post("domains", settings.clone()).is(201).json(), settings);
    for (alias, domain) in
        [("été", "brand.example"), ("Gone", "brand.example"), ("gone", "brand.example"), ("sale", "default")]
    {
        stack.api.create(json!({"long_url": "https://new.example/", "custom_alias": alias, "domain": domain}));
    }
    stack.api.delete("urls/Gone?domain=brand.example").is(204);
    let on_brand = |target| stack.edge.catch_up().get_on("brand.example", target);
    on_brand("/").leads_to("https://www.example/");
    on_brand("/%C3%89T%C3%89.").leads_to("https://new.example/");
    on_brand("/Gone").is(410);
    assert_eq!(
        on_brand("/Old%20one?x=1").leads_to("https://old.example/s/Old%20one?x=1").header("cache-control"),
        Some("private, no-store")
    );
    assert_eq!(on_brand("/robots.txt").body, "User-agent: *\nDisallow: /\n");
    stack.edge.get("/SALE").is(404);
    assert!(stack.edge.get("/robots.txt").body.contains("Allow: /"));

    stack.carom(&["domains", "edit", "default", "--not-found-url", "https://old.example", "--keep-path"]).success();
    stack.carom(&["domains", "edit", "brand.example", "--not-found-url", "", "--ignore-case=false"]).success();
    on_brand("/%C3%89T%C3%89").is(404);
    stack.edge.get("/@evil.example").leads_to("https://old.example/@evil.example");
    // The old server's name has been pointed at us by mistake.
    stack.edge.get_on("old.example", "/nothing").is(404);
}

fn brand() -> Value {
    json!({
        "host": "brand.example", "root_url": "https://www.example/", "not_found_url": "https://old.example/s/",
        "keep_path": true, "ignore_case": true, "robots_txt": "User-agent: *\nDisallow: /\n",
    })
}

/// The header fields of an admin's session in the console.
fn console_session(stack: &Stack) -> String {
    let fields = "Sec-Fetch-Site: same-origin\r\nContent-Type: application/x-www-form-urlencoded\r\n";
    let answer = stack.edge.connect().request("POST", "/-/sign-in", fields, &format!("key={}", stack.admin_key));
    format!("{fields}Cookie: {}\r\n", answer.header("set-cookie").unwrap().split(';').next().unwrap())
}

#[test]
fn a_removed_domain_keeps_its_settings_and_its_links_say_why_they_are_gone() {
    let stack = Stack::start();
    let (owner, session) = (stack.user("shop"), console_session(&stack));
    let settings = || stack.api.get("domains/brand.example").is(200).json();
    let remove = || stack.api.delete("domains/brand.example").is(204);
    stack.api.post("domains", brand()).is(201);
    for (alias, domain) in [("sale", "brand.example"), ("old", "brand.example"), ("open", "default")] {
        owner.create(json!({"long_url": "https://a.example/", "custom_alias": alias, "domain": domain}));
    }

    remove();
    for path in ["/", "/sale", "/robots.txt", "/unknown"] {
        stack.edge.catch_up().get_on("brand.example", path).is(410);
    }
    let listed = |query: &str| -> Vec<Value> {
        let page = owner.get(&format!("urls?{query}")).is(200).json();
        page["links"].as_array().unwrap().iter().map(|link| link["short_code"].clone()).collect()
    };
    assert_eq!(listed("state=active"), ["open"]);
    assert_eq!(listed("state=domain_removed"), ["old", "sale"]);
    assert_eq!(listed("domain=brand.example"), ["old", "sale"]);
    assert_eq!(owner.get("urls/sale?domain=brand.example").is(200).json()["state"], "domain_removed");
    let table = stack.carom(&["links", "list", "--owner", "shop", "--state", "domain_removed"]).success();
    assert_eq!(table.matches("domain_removed").count(), 2, "{table}");
    let page = stack.edge.connect().request("GET", "/-/link?code=sale&domain=brand.example", &session, "");
    assert!(page.is(200).body.contains("domain removed"));

    stack.user("other").get("urls/sale?domain=brand.example").is(404);
    owner.patch("urls/sale?domain=brand.example", json!({"long_url": "https://b.example/"})).is(200);
    owner.delete("urls/old?domain=brand.example").is(204);

    // It moves to another installation while it is removed, and comes back there.
    let elsewhere = Stack::start();
    elsewhere.import("all.jsonl", stack.carom(&["export"]).success(), &[]).success();
    elsewhere.edge.catch_up().get_on("brand.example", "/").is(410);
    assert_eq!(elsewhere.api.post("domains", json!({"host": "brand.example"})).is(201).json(), brand());

    stack.carom(&["domains", "add", "brand.example"]).success();
    assert_eq!(settings(), brand());
    stack.edge.catch_up().get_on("brand.example", "/sale").leads_to("https://b.example/");
    stack.edge.get_on("brand.example", "/").leads_to("https://www.example/");
    remove();
    for _ in 0..2 {
        stack.edge.connect().request("POST", "/-/admin/domains", &session, "host=brand.example&root_url=").is(303);
    }
    assert_eq!(settings(), brand());
    remove();
    let list = "short_url,long_url\nhttps://brand.example/new,https://a.example/\n";
    stack.import("new.csv", list, &["--create-domains", "--overwrite"]).success();
    assert_eq!(settings(), brand());

    remove();
    let given =
        json!({"host": "brand.example", "root_url": "https://new.example/", "robots_txt": null, "ignore_case": false});
    let mut expected = brand();
    expected.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
    assert_eq!(stack.api.post("domains", given).is(201).json(), expected);
}

#[test]
fn a_blocked_target_stops_redirecting_and_works_again_when_the_block_goes() {
    let dir = scratch();
    let threats = dir.path().join("threats.txt");
    std::fs::write(&threats, "unrelated.example\n").unwrap();
    let stack = Stack::with(&["--blocklist-feed", threats.to_str().unwrap(), "--blocklist-refresh", "1s"], &[]);
    let location = |path| stack.edge.get_on("brand.example", path).header("location").map(String::from);
    stack.api.post("domains", brand()).is(201);

    stack.carom(&["blocklist", "add", "www.example"]).success();
    wait_for("the front page to stop", || location("/").is_none());
    assert_eq!(location("/x").unwrap(), "https://old.example/s/x");
    std::fs::write(&threats, "old.example\n").unwrap();
    wait_for("the not-found target to stop", || location("/x").is_none());
    stack.edge.get_on("brand.example", "/x").is(404);

    // The fields that every release of the edge reads have no target.
    let request = json!({"id": "old", "name": "old", "cursor": {"rev": 0}, "is_synced": false, "is_refill": true});
    let header = feed_header(&stack, &request);
    let sent = header["domains"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&sent["host"], &sent["root_url"], &sent["not_found_url"]],
        [&json!("brand.example"), &json!(null), &json!(null)]
    );

    let mut expected = brand();
    expected["blocked"] = json!(["root_url", "not_found_url"]);
    expected["ignore_case"] = json!(false);
    assert_eq!(stack.api.patch("domains/brand.example", json!({"ignore_case": false})).is(200).json(), expected);
    stack.api.patch("domains/brand.example", json!({"root_url": "https://www.example/b"})).problem(400, "blocklist");
    stack.api.delete("domains/brand.example").is(204);
    assert_eq!(stack.api.post("domains", json!({"host": "brand.example"})).is(201).json(), expected);
    assert!(stack.carom(&["domains"]).success().contains("https://www.example/ (blocked)"));
    let page = stack.edge.connect().request("GET", "/-/admin/domains", &console_session(&stack), "");
    assert_eq!(page.body.matches(">blocked<").count(), 2);

    let table = run(command(CAROM, &["table", "export", "--data-dir"]).arg(stack.edge.catch_up().data(""))).success();
    let saved: Value = table.lines().find(|line| line.contains("brand.example")).unwrap().parse().unwrap();
    assert_eq!(saved["register"], expected, "the edge keeps the values for recovery");

    // An import never opens it: it arrives blocked where it is blocked too, and is left out elsewhere.
    let elsewhere = Stack::start();
    elsewhere.carom(&["blocklist", "add", "www.example"]).success();
    elsewhere.import("all.jsonl", stack.carom(&["export"]).success(), &[]).success();
    let arrived = elsewhere.api.get("domains/brand.example").json();
    assert_eq!([&arrived["root_url"], &arrived["blocked"]], [&expected["root_url"], &json!(["root_url"])]);
    assert_eq!(arrived["not_found_url"], json!(null));

    stack.carom(&["blocklist", "remove", "www.example"]).success();
    std::fs::write(&threats, "unrelated.example\n").unwrap();
    wait_for("the front page to work", || location("/").as_deref() == Some("https://www.example/"));
    wait_for("the not-found target to work", || location("/x").as_deref() == Some("https://old.example/s/x"));
    assert!(stack.api.get("domains/brand.example").json().get("blocked").is_none());
}

/// The header of the page of the feed that an edge gets for `request`.
fn feed_header(stack: &Stack, request: &Value) -> Value {
    let url = format!("http://{}{}", stack.writer.address, carom::wire::FEED_PATH);
    let call =
        reqwest::Client::builder().no_proxy().build().unwrap().post(url).bearer_auth(&stack.edge_key).json(request);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let page = runtime.block_on(async { call.send().await?.error_for_status()?.bytes().await }).unwrap();
    let (len, rest) = page.split_first_chunk().unwrap();
    serde_json::from_slice(&rest[..u32::from_le_bytes(*len) as usize]).unwrap()
}

/// Registers d1.example and so on, each with a robots.txt of 16 KiB that begins with its number.
fn add_large_domains(stack: &Stack, count: usize) {
    stack.postgres.sql(&format!(
        "BEGIN;
         INSERT INTO domains (host, rev, is_ready, robots_txt)
         SELECT 'd' || n || '.example', nextval('revs'), true, rpad(n::text, 16384, '#') FROM generate_series(1, {count}) AS n;
         INSERT INTO feed_heads (rev, nonce) VALUES (nextval('revs'), 1);
         COMMIT"
    ));
}

#[test]
fn many_large_domains_are_listed_and_exported_a_page_at_a_time() {
    let stack = Stack::start();
    add_large_domains(&stack, 300);
    stack.api.shorten("https://a.example/");

    let first = stack.api.get("domains").is(200);
    assert!(first.body.len() <= 4 << 20);
    let cursor = first.json()["next_cursor"].as_str().unwrap().to_owned();
    let second = stack.api.get(&format!("domains?cursor={cursor}")).json();
    assert_eq!(first.json()["domains"].as_array().unwrap().len() + second["domains"].as_array().unwrap().len(), 301);
    assert_eq!(second["next_cursor"], json!(null));
    stack.api.get("domains?cursor=x").problem(400, "cursor");
    assert_eq!(stack.carom(&["domains"]).success().lines().count(), 1 + 301);
    stack.import("f.csv", "short_url,long_url\nhttps://d300.example/a,https://a.example/\n", &[]).success();

    let session = console_session(&stack);
    let page =
        |query: &str| stack.edge.connect().request("GET", &format!("/-/admin/domains?{query}"), &session, "").body;
    assert!(page("").contains(&format!("?cursor={cursor}")) && !page("").contains("d300.example"));
    assert!(page(&format!("cursor={cursor}")).contains("d300.example"));
    assert!(page("edit=d300.example").contains(r#"Edit <bdi dir="ltr">d300.example</bdi>"#));

    assert!(stack.api.get("export").is(200).body.len() <= 4 << 20);
    let lines: Vec<Value> = stack.carom(&["export"]).success().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.iter().take_while(|line| line["register"].is_object()).count(), 301);
    assert_eq!(lines.len(), 301 + 2);
}

#[test]
fn an_edge_gets_every_domain_before_any_link_and_never_serves_without_one() {
    let mut stack = Stack::start();
    stack.api.create(json!({"long_url": "https://default.example/", "custom_alias": "sale"}));
    add_large_domains(&stack, 150);
    let hosts_in = |header: &Value| header["domains"].as_array().unwrap().len();

    // Each domain is sent once, and the cursor stays before the link until all have been. 0.1.0 gets them all at once.
    let mut request = json!({"id": "e", "name": "e", "cursor": {"rev": 0}, "is_synced": false, "is_refill": true});
    assert_eq!(hosts_in(&feed_header(&stack, &request)), 151);
    request["domains_rev"] = json!(0);
    let first = feed_header(&stack, &request);
    assert_eq!([&first["cursor"]["rev"], &first["complete"]], [&json!(0), &json!(false)]);
    request["domains_rev"] = first["domains_rev"].clone();
    let second = feed_header(&stack, &request);
    assert_eq!((hosts_in(&first) + hosts_in(&second), &second["complete"]), (151, &json!(true)));

    let mut edge = stack.another_edge();
    let dir = edge.data("table/domains");
    let files = || -> Vec<_> { std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect() };
    let largest = files().into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    stack.api.patch("domains/d1.example", json!({"robots_txt": "edited"})).is(200);
    edge.catch_up();
    assert!(files().contains(&largest), "an edit leaves the other domains where they are");

    let check = |edge: &Edge| {
        assert_eq!(edge.get_on("d1.example", "/robots.txt").body, "edited");
        assert_eq!(edge.get_on("d150.example", "/robots.txt").body, format!("{:#<16384}", 150));
        edge.get("/sale").leads_to("https://default.example/");
    };
    check(&edge);
    stack.writer.process.kill();
    edge.restart();
    check(&edge);

    let table = |edge: &Edge, action| run(command(CAROM, &["table", action, "--data-dir"]).arg(edge.data("")));
    assert_eq!(table(&edge, "export").success().matches("\"register\"").count(), 151);
    edge.process.kill();
    std::fs::remove_file(&largest).unwrap();
    table(&edge, "verify").fails(1, "missing or damaged");
    edge.restart();
    edge.get_on("d2.example", "/sale").is(503);

    stack.writer.restart();
    wait_for("the edge to sync again", || edge.get_on("d2.example", "/sale").status == 404);
    check(&edge);
}

#[test]
fn a_writer_bounds_the_total_of_all_settings_and_notices_a_restored_database() {
    let mut stack = Stack::start();
    stack.edge.process.kill();
    let api = Api::new(stack.writer.address, &stack.admin_key);
    api.post("domains", json!({"host": "brand.example", "robots_txt": "x".repeat(100)})).is(201);

    // Another history, in which the same revision is another change.
    stack.postgres.sql("UPDATE domains SET ignore_case = true; UPDATE feed_heads SET nonce = nonce + 1");
    assert_eq!(api.get("domains/brand.example").json()["ignore_case"], true);

    // A few oversized files stand for thousands of large ones.
    stack.postgres.sql(
        "INSERT INTO domains (host, rev, is_ready, robots_txt)
         SELECT 'd' || n || '.example', nextval('revs'), true, repeat('#', 1 << 20) FROM generate_series(1, 160) AS n",
    );
    api.patch("domains/brand.example", json!({"root_url": "https://www.example/"})).problem(400, "160 MiB");
    api.patch("domains/brand.example", json!({"robots_txt": "shorter"})).is(200);
    api.patch("domains/d1.example", json!({"robots_txt": null})).is(200);
    api.patch("domains/brand.example", json!({"root_url": "https://www.example/"})).is(200);
}

#[test]
fn nothing_may_loop_through_our_own_domains() {
    let stack = Stack::start();
    stack.api.patch("domains/default", json!({"root_url": "https://later.example/home"})).is(200);
    stack
        .api
        .post("domains", json!({"host": "self.example", "not_found_url": "https://SELF.example/", "keep_path": true}))
        .problem(400, "loop");
    stack.api.post("domains", json!({"host": "later.example"})).is(201);
    for target in ["https://go.example/", "https://later.example:8443/x", "http://carom.test/x"] {
        stack.api.patch("domains/later.example", json!({"not_found_url": target})).problem(400, "loop");
    }
    let home = json!({"long_url": "http://carom.test/", "custom_alias": "home", "domain": "later.example"});
    stack.api.post("urls", home).problem(400, "loop");
    stack
        .api
        .patch("domains/later.example", json!({"not_found_url": "https://old.example/?a", "keep_path": true}))
        .problem(400, "keep_path");
    stack.api.shorten("https://later.example/");
}

#[test]
fn a_new_domain_takes_no_links_until_the_live_edges_have_it() {
    let stack = Stack::start();
    let lagging = stack.another_edge();
    let following = || {
        stack.api.get("edges").json()["edges"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|edge| edge["state"] == "following")
            .count()
    };
    wait_for("both edges to report", || following() == 2);
    lagging.process.signal(Signal::STOP);
    // Kept live however slowly this test runs.
    stack.postgres.sql("UPDATE edges SET seen_at = now() + interval '1 hour'");
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    let link = json!({"long_url": "https://a.example/", "domain": "brand.example"});
    stack.api.post("urls", link.clone()).problem(503, "some edge");
    let edges = stack.carom(&["edges", "--json"]).success().parse::<Value>().unwrap();
    assert!(
        edges["edges"].as_array().unwrap().iter().any(|edge| edge["lag_seconds"].as_f64().unwrap() > 1.0),
        "{edges}"
    );
    lagging.process.signal(Signal::CONT);
    wait_for("the domain to open", || stack.api.post("urls", link.clone()).status == 201);
}

#[test]
fn an_old_export_brings_a_removed_domain_back_only_if_asked() {
    let stack = Stack::start();
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    stack.api.create(json!({"long_url": "https://shop.example/", "custom_alias": "a", "domain": "brand.example"}));
    let export = stack.carom(&["export"]).success();
    stack.api.delete("domains/brand.example").is(204);

    stack.import("all.jsonl", &export, &[]).success();
    stack.edge.catch_up().get_on("brand.example", "/a").is(410);
    stack.import("all.jsonl", &export, &["--create-domains"]).success();
    stack.edge.catch_up().get_on("brand.example", "/a").is(302);
}
