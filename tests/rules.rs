//! Links with rules, a split or an `expired_url`.

use std::collections::HashSet;

use crate::harness::*;

const PAGE: &str = "https://shop.example/";
const IOS: &str = "https://apps.example/ios";
const IPHONE: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148";
const GALAXY_TAB: &str = "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36";
const FIELDS: [&str; 4] = ["rules", "split", "forward_path", "expired_url"];

fn ios_rule(url: &str) -> Value {
    json!([{"if": {"os": ["ios"]}, "url": url}])
}

fn every_field() -> Value {
    json!({
        "long_url": PAGE,
        "rules": [
            {"if": {"os": ["ios"]}, "url": IOS},
            {"if": {"device": ["tablet"], "language": ["pt-BR"], "query": {"a": ["1", "\"2\""], "b": true}}, "url": PAGE},
        ],
        "split": [{"url": "https://shop.example/a", "weight": 1}, {"url": "https://shop.example/b", "weight": 0}],
        "forward_path": true,
        "expired_url": "https://shop.example/ended",
    })
}

fn with(mut link: Value, more: Value) -> Value {
    link.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    link
}

#[track_caller]
fn assert_has_every_field(link: &Value) {
    assert_eq!(FIELDS.map(|field| &link[field]), FIELDS.map(|field| every_field()[field].take()).each_ref(), "{link}");
}

fn visit(edge: &Edge, target: &str, headers: &str) -> Response {
    edge.connect().request("GET", target, headers, "")
}

fn agent(agent: &str) -> String {
    format!("User-Agent: {agent}\r\n")
}

#[test]
fn every_kind_of_edge_follows_the_first_matching_rule_and_lets_nothing_cache_it() {
    let dir = scratch();
    let mmdb = write_mmdb(&dir);
    let args = ["--cdn", "cloudflare", "--cdn-ttl", "60", "--trusted-proxy", "127.0.0.0/8", "--geoip", &mmdb];
    let stack = Stack::with(&[], &args);
    let rules = json!([
        {"if": {"os": ["ios"]}, "url": IOS},
        {"if": {"os": ["android"], "device": ["phone", "tablet"]}, "url": "https://apps.example/android"},
        {"if": {"country": ["fr", "AT"], "language": ["de"]}, "url": "https://shop.example/de"},
        {"if": {"query": {"page": "f q"}}, "url": "https://shop.example/faq#top"},
        {"if": {"query": {"page": true}}, "url": "about:invalid"},
    ]);
    let link = json!({"long_url": PAGE, "rules": rules, "redirect_status": 301, "forward_query": true});
    let created = stack.api.post("urls", with(link, json!({"custom_alias": "app"}))).is(201).json();
    assert_eq!(created.get("warning"), None);
    let split = json!([{"url": "https://a.example/", "weight": 1}, {"url": "https://b.example/", "weight": 1}]);
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "ab", "rules": ios_rule(IOS), "split": split}));

    let others = stack.other_kinds_of_edge(&args);
    for edge in [&stack.edge].into_iter().chain(&others) {
        // Each comes three times, which would put it in the hot cache and the record cache.
        for (target, headers, location) in [
            ("/app", "", PAGE),
            ("/app", &agent(IPHONE), IOS),
            ("/app).", &agent(IPHONE), IOS),
            ("/app", &agent(GALAXY_TAB), "https://apps.example/android"),
            ("/app", "Accept-Language: de-AT,en;q=0.5\r\nCF-IPCountry: AT\r\n", "https://shop.example/de"),
            ("/app", "Accept-Language: de\r\nX-Forwarded-For: 198.51.100.7\r\n", "https://shop.example/de"),
            ("/app", "Accept-Language: en,de;q=0.5\r\nCF-IPCountry: AT\r\n", PAGE),
            ("/app", "Accept-Language: de\r\nX-Country-Code: AT\r\n", PAGE),
            ("/app?x=1&page=f+q", "", "https://shop.example/faq?x=1&page=f+q#top"),
        ] {
            for _ in 0..3 {
                let response = visit(edge, target, headers).is(301).leads_to(location);
                assert_eq!(response.header("cache-control"), Some("private, no-store"));
                assert_eq!(response.header("cloudflare-cdn-cache-control"), None);
            }
        }
        edge.get("/app?page=other").is(404);

        let drawn = HashSet::from_iter((0..60).map(|_| edge.get("/ab").header("location").unwrap().to_owned()));
        assert_eq!(drawn, HashSet::from(["https://a.example/", "https://b.example/"].map(String::from)));
        visit(edge, "/ab", &agent(IPHONE)).leads_to(IOS);
    }
    stack.api.expect_clicks("/app", 3 * 9 * 3);

    // A country's header counts only from a trusted proxy.
    let exposed = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--cdn", "cloudflare"]).ready();
    visit(&exposed, "/app", "Accept-Language: de\r\nCF-IPCountry: AT\r\n").leads_to(PAGE);

    // A response that was cached before the link had rules is not served afterwards.
    let plain = stack.api.shorten(PAGE);
    (0..3).for_each(|_| drop(visit(&stack.edge, &plain, &agent(IPHONE)).leads_to(PAGE)));
    stack.api.patch(&format!("urls{plain}"), json!({"rules": ios_rule(IOS)})).is(200);
    visit(stack.edge.catch_up(), &plain, &agent(IPHONE)).leads_to(IOS);
}

#[test]
fn a_report_counts_peoples_clicks_for_each_destination() {
    let stack = Stack::start();
    let long = |end: &str| format!("{PAGE}{}{end}", "x".repeat(600));
    let rules = json!([
        {"if": {"os": ["ios"]}, "url": IOS},
        {"if": {"query": {"to": "a"}}, "url": long("a")},
        {"if": {"query": {"to": "b"}}, "url": long("b")},
    ]);
    let link = json!({"long_url": PAGE, "rules": rules, "forward_path": true});
    let (open, limited) = (stack.api.create(link.clone()), stack.api.create(with(link, json!({"max_clicks": 9}))));
    let plain = stack.api.shorten(PAGE);
    stack.edge.catch_up();

    for (rest, software, times) in
        [("/a", IPHONE, 4), ("", GALAXY_TAB, 3), ("?to=a", GALAXY_TAB, 2), ("?to=b", GALAXY_TAB, 1), ("", "curl/8", 1)]
    {
        (0..times).for_each(|_| drop(visit(&stack.edge, &format!("{open}{rest}"), &agent(software)).is(302)));
    }
    for path in [&limited, &plain] {
        visit(&stack.edge, path, &agent(IPHONE)).is(302);
    }
    let destinations = |path: &str, clicks: u64| {
        let read = || stack.api.get(&format!("urls{path}/stats")).is(200).json();
        let dated =
            |stats: Value| stats["series"].as_array().unwrap().iter().flat_map(|at| at["clicks"].as_u64()).sum::<u64>();
        wait_for("the details", || clicks == dated(read()));
        read()["destinations"].take()
    };

    let shares = destinations(&open, 11);
    assert_eq!([&shares[0], &shares[1]], [&json!({"name": IOS, "clicks": 4}), &json!({"name": PAGE, "clicks": 3})]);
    assert_eq!([&shares[2]["clicks"], &shares[3]["clicks"], &shares[4]], [&json!(2), &json!(1), &Value::Null]);
    assert!(shares[2]["name"].as_str().is_some_and(|name| name.len() == 200 && name.starts_with(PAGE)));
    assert_eq!(destinations(&limited, 1), json!([{"name": "rule 1", "clicks": 1}]));
    assert_eq!(destinations(&plain, 1), json!([]));

    assert!(stack.carom(&["stats", &open[1..]]).success().contains(&format!("{IOS} 4, {PAGE} 3")));
    let form = format!("key={}", stack.admin_key);
    let signed_in =
        stack.edge.connect().request("POST", "/-/sign-in", "Sec-Fetch-Site: same-origin\r\n", &form).is(303);
    let cookie = format!("Cookie: {}\r\n", signed_in.header("set-cookie").unwrap().split(';').next().unwrap());
    let console = |page: &str| visit(&stack.edge, &format!("/-/{page}?code={}", &open[1..]), &cookie).is(200);
    assert!(console("clicks.csv").body.contains(&format!("destinations,{IOS},4,")));
    assert!(console("link").body.contains(">Destinations<"));
}

#[test]
fn an_expired_link_leads_to_its_expired_url_unless_it_is_closed() {
    let stack = Stack::start();
    let link = json!({"long_url": PAGE, "expired_url": "https://shop.example/ended", "redirect_status": 308});
    let path = stack.api.create(with(link, json!({"forward_query": true, "forward_path": true})));
    let edit = |change| drop(stack.api.patch(&format!("urls{path}"), change).is(200));
    (0..3).for_each(|_| drop(stack.edge.get(&path).is(308).leads_to(PAGE)));

    edit(json!({"expires_at": 1000}));
    for rest in ["", "?a=1", "/a"] {
        let response =
            stack.edge.catch_up().get(&format!("{path}{rest}")).is(302).leads_to("https://shop.example/ended");
        assert_eq!(response.header("cache-control"), Some("private, no-store"));
    }
    edit(json!({"disabled": true}));
    stack.edge.catch_up().get(&path).is(410);
    edit(json!({"disabled": false, "expired_url": null}));
    stack.edge.catch_up().get(&path).is(410);
    stack.api.expect_clicks(&path, 3);
}

#[test]
fn the_fields_are_stored_cleared_compared_for_reuse_and_bounded() {
    let stack = Stack::start();
    let api = stack.user("jo");
    let create = |link: Value| api.post("urls", with(link, json!({"reuse": true}))).is(201).json();
    let plain = create(json!({"long_url": PAGE}));
    let full = create(every_field());
    assert_has_every_field(&full);
    assert_has_every_field(&api.post("bulk", json!({"links": [every_field()]})).is(200).json()["results"][0]);

    let retrying = api.with("Idempotency-Key: 1");
    let first = retrying.post("urls", every_field()).is(201);
    assert_eq!(retrying.post("urls", every_field()).is(201).body, first.body);
    let stored = stack.postgres.sql("SELECT results FROM answers");
    assert!(stored.contains("pt-BR") && !stored.contains("shop.example") && !stored.contains(IOS), "{stored}");

    let mut codes = HashSet::from([plain["short_code"].clone(), full["short_code"].clone()]);
    for field in FIELDS {
        let link = json!({"long_url": PAGE, field: every_field()[field]});
        let code = create(link.clone())["short_code"].take();
        assert_eq!(create(link)["short_code"], code);
        assert!(codes.insert(code), "{field}");
    }
    assert_eq!(create(json!({"long_url": PAGE}))["short_code"], plain["short_code"]);

    let url = format!("urls/{}", plain["short_code"].as_str().unwrap());
    let tag = || api.get(&url).header("etag").unwrap().to_owned();
    let plain_tag = tag();
    assert_has_every_field(&api.patch(&url, every_field()).is(200).json());
    assert_has_every_field(&api.patch(&url, json!({"title": null})).is(200).json());
    assert_ne!(tag(), plain_tag);
    let nulls = json!({"rules": null, "split": null, "forward_path": null, "expired_url": null});
    assert_eq!((api.patch(&url, nulls).is(200).json(), tag()), (plain, plain_tag));

    let rule = |conditions: Value| json!({"rules": [{"if": conditions, "url": PAGE}]});
    let long = |bytes: usize| format!("{PAGE}{}", "x".repeat(bytes));
    for (change, named) in [
        (rule(json!({})), "no condition"),
        (rule(json!({"os": []})), "empty"),
        (rule(json!({"os": ["iphone"]})), "ios, android"),
        (rule(json!({"browser": ["chrome"]})), "browser"),
        (rule(json!({"country": ["UK"]})), "GB"),
        (rule(json!({"language": ["german"]})), "pt-BR"),
        (rule(json!({"query": {"a": false}})), "true for any value"),
        (rule(json!({"query": {"a": "\u{0}"}})), "control"),
        (rule(json!({"query": {"a": vec![""; 500], "b": true}})), "500 query values"),
        (json!({"rules": vec![ios_rule(IOS)[0].clone(); 101]}), "at most 100"),
        (json!({"rules": ios_rule("javascript:alert(1)")}), "rules: rule 1: the scheme"),
        (json!({"rules": ios_rule(&long(20_000)), "expired_url": long(20_000)}), "30720 bytes"),
        (json!({"split": [{"url": PAGE, "weight": 0}]}), "every weight is 0"),
        (json!({"split": vec![json!({"url": PAGE, "weight": 1}); 11]}), "at most 10"),
        (json!({"split": [{"url": "about:invalid", "weight": 1}]}), "split: destination 1"),
        (json!({"expired_url": "shop.example"}), "expired_url: the URL has no scheme"),
        (json!({"long_url": "about:invalid"}), "only a link with rules"),
    ] {
        api.patch(&url, change.clone()).problem(400, named);
        api.post("urls", with(json!({"long_url": PAGE}), change)).problem(400, named);
    }

    // The largest link reaches every kind of edge.
    let largest = api.create(json!({"long_url": long(32_747), "rules": ios_rule(&long(30_600)), "forward_path": true}));
    for edge in [&stack.edge].into_iter().chain(&stack.other_kinds_of_edge(&[])) {
        edge.get(&largest).leads_to(&long(32_747));
        visit(edge, &largest, &agent(IPHONE)).leads_to(&long(30_600));
    }
}

#[test]
fn every_destination_is_checked_against_the_blocklist_and_for_loops() {
    let stack = Stack::start();
    let api = stack.user("jo");
    let leading_to = |url: &str| {
        [json!({"rules": ios_rule(url)}), json!({"split": [{"url": url, "weight": 1}]}), json!({"expired_url": url})]
    };
    let link = |alias: &str, more: Value| with(json!({"long_url": PAGE, "custom_alias": alias}), more);

    for (number, fields) in leading_to("https://phish.example/").into_iter().enumerate() {
        api.create(link(&format!("bad{number}"), fields));
    }
    stack.api.post("blocklist", json!({"entry": "phish.example"})).is(201);
    for (number, fields) in leading_to("https://www.phish.example/x").into_iter().enumerate() {
        wait_for("the sweep", || stack.edge.get(&format!("/bad{number}")).status == 410);
        api.post("urls", link("new", fields)).problem(400, "blocklist");
    }
    api.patch("urls/bad0", json!({"rules": ios_rule(IOS)})).problem(403, "only an admin");
    api.patch("urls/bad0", json!({"rules": ios_rule("https://phish.example/"), "title": "Kept"})).is(200);
    assert_eq!(stack.api.patch("urls/bad0", json!({"long_url": IOS})).is(200).json()["state"], "blocked");
    assert_eq!(stack.api.patch("urls/bad0", json!({"rules": null})).is(200).json()["state"], "active");

    api.create(json!({"long_url": format!("{PUBLIC_URL}/a"), "custom_alias": "to-a"}));
    for (number, fields) in leading_to(&format!("{PUBLIC_URL}/to-a")).into_iter().enumerate() {
        api.post("urls", link("a", fields.clone())).problem(400, "loop");
        api.create(link(&format!("via{number}"), fields));
        let back = json!({"long_url": format!("{PUBLIC_URL}/via{number}"), "custom_alias": "a"});
        api.post("urls", back).problem(400, "loop");
    }

    // An expired link still leads to its `expired_url`, and no longer follows its rules.
    for (code, status) in [("via2", 400), ("via0", 201)] {
        api.patch(&format!("urls/{code}"), json!({"expires_at": 1000})).is(200);
        api.post("urls", json!({"long_url": format!("{PUBLIC_URL}/{code}"), "custom_alias": "a"})).is(status);
    }
    api.patch("urls/via0", json!({"expires_at": null})).problem(400, "rules: the URL leads back");

    // An overwrite that opens a link checks the rules that the line does not mention.
    let line = json!({"short_code": "via0", "long_url": PAGE, "expires_at": null});
    let result = stack.api.call("POST", "import?overwrite=true", line).is(200).json()["results"][0].take();
    assert!(result["outcome"] == "refused" && result["detail"].as_str().unwrap().contains("loop"), "{result}");
}

#[test]
fn exports_carry_the_fields_and_a_map_leaves_out_what_it_cannot_hold() {
    let stack = Stack::start();
    stack.api.create(with(every_field(), json!({"custom_alias": "all"})));
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "docs", "forward_path": true}));
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "limited", "max_clicks": 5}));
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "old", "forward_path": true}));
    stack.api.delete("urls/old").is(204);

    for format in ["jsonl", "csv"] {
        let (export, other) = (stack.carom(&["export", "--format", format]).success(), Stack::start());
        other.import(&format!("links.{format}"), &export, &[]).success();
        assert_has_every_field(&other.api.get("urls/all").json());
        assert_eq!(other.api.get("urls/limited").json()["max_clicks"], 5);
        other.edge.get("/old/a").is(410);

        other.api.patch("urls/all", json!({"rules": null, "expired_url": null})).is(200);
        other.api.patch("urls/docs", json!({"rules": ios_rule(IOS)})).is(200);
        other.import(&format!("links.{format}"), &export, &["--overwrite"]).success();
        assert_has_every_field(&other.api.get("urls/all").json());
        assert_eq!(other.api.get("urls/docs").json()["rules"], json!([]));
    }

    let map = stack.carom(&["export", "--format", "haproxy"]);
    assert!(map.stderr.contains("rules or a split") && map.stderr.contains("paths below"), "{}", map.stderr);
    assert_eq!(map.success(), format!("/docs {PAGE}"));
}

#[test]
fn a_restore_brings_the_fields_back_from_the_backup_and_from_the_edge() {
    let mut serve = Serve::start(&[]);
    let api = serve.api();
    let create = |alias: &str, link: Value| api.create(with(link, json!({"custom_alias": alias})));
    create("backed-up", every_field());
    create("edited", json!({"long_url": PAGE}));
    for alias in ["limited", "rerouted"] {
        create(alias, with(every_field(), json!({"max_clicks": 9})));
    }
    let (data_dir, dir) = (serve.data_dir.clone(), scratch());
    let backup = dir.path().join("carom.backup");
    run(command(CAROM, &["backup"]).arg(&backup).env("CAROM_DATA_DIR", &data_dir)).success();

    api.patch("urls/edited", every_field()).is(200);
    api.patch("urls/limited", json!({"max_clicks": 5})).is(200);
    api.patch("urls/rerouted", json!({"rules": ios_rule(PAGE)})).is(200);
    create("new", every_field());
    create("new/page", json!({"long_url": IOS}));
    create("paused", every_field());
    api.patch("urls/paused", json!({"disabled": true})).is(200);
    serve.get("/never-a-link").is(404);
    assert!(serve.process.stop(Signal::INT).success());

    std::fs::rename(data_dir.join("postgres"), data_dir.join("postgres.old")).unwrap();
    let restored =
        Serve::start_with(command(CAROM, &[]), data_dir, scratch(), &["--restore", backup.to_str().unwrap()]);
    // An edge holds no URL of a link with a click limit, so it cannot bring back the new rule of `rerouted`.
    let active = ["backed-up", "edited", "new", "limited"].map(|code| (code, "active"));
    for (code, state) in active.into_iter().chain([("paused", "disabled"), ("rerouted", "disabled")]) {
        let link = restored.api().get(&format!("urls/{code}")).is(200).json();
        assert_has_every_field(&link);
        assert_eq!([&link["state"], &link["long_url"]], [state, PAGE]);
    }
    restored.get("/new/other").leads_to("https://shop.example/a/other");
    restored.get("/new/page").leads_to(IOS);
}

#[test]
fn the_manuals_recipes_work_and_the_cli_shows_routes_and_warnings() {
    let stack = Stack::start();
    let paste = |words: &str| {
        let mut shell = shell(&recipe(include_str!("../docs/rules.md"), words), stack.edge.dir.path());
        run(shell.env("CAROM_URL", format!("http://{}", stack.edge.address)).env("CAROM_KEY", &stack.admin_key))
            .success()
    };
    assert!(
        paste("--alias app")
            .ends_with("rule      2\nleads to  https://play.google.com/store/apps/details?id=example.shop")
    );
    visit(&stack.edge, "/app", &agent(IPHONE)).leads_to("https://apps.apple.com/app/id0000000000");
    paste("--alias v2 ");
    stack.edge.catch_up().get("/v2/api/errors?lang=de").leads_to("https://docs.example/archive/v2/api/errors?lang=de");
    stack.edge.get("/v2/setup.html").is(301).leads_to("https://docs.example/install");

    let rule = "country=DE language=de https://shop.example/de";
    let split = ["--split", "3 https://a.example/", "--split", "1 https://b.example/"];
    let edited = stack.carom(&[&["links", "edit", "v2", "--rule", rule, "--expired-url", PAGE], &split[..]].concat());
    assert!(edited.stderr.contains("--geoip"), "{}", edited.stderr);
    assert!(edited.success().contains(rule));
    assert!(stack.carom(&["shorten", PAGE, "--rule", rule]).stderr.contains("--geoip"));
    let bulk = json!({"links": [{"long_url": PAGE, "rules": [{"if": {"country": ["DE"]}, "url": PAGE}]}]});
    assert!(stack.api.post("bulk", bulk).json()["results"][0]["warning"].is_string());

    let route = |query: &str| stack.api.get(&format!("urls/v2/route?{query}"));
    assert_eq!(
        route("country=de&language=en;q=0.1,de-AT&path=/a&query=b%3Dc+d").is(200).json(),
        json!({"state": "active", "os": null, "device": null, "country": "DE", "language": "de-AT", "rule": 1,
               "status": 301, "answered_by": null, "destinations": [{"url": "https://shop.example/de/a?b=c%20d", "share": 1.0}]})
    );
    assert_eq!(route("path=/../a").json()["destinations"], json!([]));
    route("os=iphone").problem(400, "ios, android");
    stack.user("stranger").get("urls/v2/route").is(404);
    let shown = stack.carom(&["links", "route", "v2", "--user-agent", GALAXY_TAB]).success();
    assert!(shown.contains("tablet") && shown.contains("https://a.example/ (75%)"), "{shown}");

    // The answer is the edge's, also where another link takes the path or the link is closed.
    let api = &stack.api;
    api.create(json!({"long_url": IOS, "custom_alias": "v2/old/api", "forward_path": true}));
    api.create(json!({"long_url": IOS, "custom_alias": "v2/once", "max_clicks": 1, "expired_url": PAGE}));
    for alias in ["v2/off", "v2/gone"] {
        api.create(json!({"long_url": IOS, "custom_alias": alias}));
    }
    api.patch("urls/v2%2Foff", json!({"disabled": true})).is(200);
    api.delete("urls/v2%2Fgone").is(204);
    stack.edge.catch_up().connect().request("POST", "/v2/once", "", "").is(303);
    for path in ["/setup.html", "/old/api", "/old/api/a/b", "/once", "/off", "/gone"] {
        let (said, got) = (route(&format!("path={path}")).is(200).json(), stack.edge.get(&format!("/v2{path}")));
        assert_eq!(said["status"], got.status, "{path}");
        assert_eq!(said["destinations"][0]["url"].as_str(), got.header("location"), "{path}");
        assert!(said["answered_by"].is_string(), "{path}");
    }
    assert_eq!(route("path=/setup.html/").json()["answered_by"], Value::Null);
    assert!(stack.carom(&["links", "route", "v2/once"]).success().ends_with(PAGE));
    assert!(stack.carom(&["links", "route", "v2/off"]).success().ends_with("410 Gone"));
    paste("--alias offer ");

    let clear = ["links", "edit", "v2", "--rule", "", "--split", "", "--expired-url", "", "--forward-path=false"];
    stack.carom(&clear).success();
    let link = stack.api.get("urls/v2").json();
    assert_eq!(FIELDS.map(|field| link[field].to_string()), ["[]", "[]", "false", "null"]);
}

#[test]
fn the_console_edits_rules_and_tries_them_on_a_visitor() {
    let stack = Stack::start();
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "app", "rules": ios_rule(IOS)}));
    let (browser, base) = (Browser::start(), format!("http://{}", stack.edge.address));
    browser.open(&format!("{base}/-/sign-in"));
    browser.fill("[name=key]", &stack.admin_key);
    browser.follow("main button");
    browser.open(&format!("{base}/-/link?code=app"));
    let save = || browser.follow("[value=save-rules]");

    browser.fill("#split", "3 https://a.example/\n1 https://b.example/");
    browser.click("#routing summary");
    browser.fill("#new_country", "de, uk");
    browser.fill("#new_url", "https://shop.example/de");
    save();
    assert!(browser.text("#routing .error").contains("ine 2: \"uk\" is not a country"));
    browser.fill("#rules", &format!("os=ios {IOS}\ncountry=de query.q=</textarea> https://shop.example/de"));
    save();
    assert!(browser.text(".share .notice").contains("--geoip"));
    let link = stack.api.get("urls/app").json();
    assert_eq!(link["rules"][1]["if"], json!({"country": ["DE"], "query": {"q": "</textarea>"}}));
    assert_eq!(link["split"][1], json!({"url": "https://b.example/", "weight": 1}));

    // Saving one field keeps what was changed elsewhere in another.
    stack.api.patch("urls/app", json!({"split": null})).is(200);
    browser.click("[name=forward_path]");
    save();
    let saved = stack.api.get("urls/app").json();
    assert_eq!([&saved["rules"], &saved["split"], &saved["forward_path"]], [&link["rules"], &json!([]), &json!(true)]);

    browser.fill("#try_user_agent", IPHONE);
    browser.fill("#try_path", "/a");
    browser.follow("[name=try]");
    let outcome = browser.text("#trial [role=status]");
    assert!(outcome.contains("Rule 1 matches") && outcome.contains("https://apps.example/ios/a"), "{outcome}");
}
