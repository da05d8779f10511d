//! A domain's own error pages, the statuses of its redirects, and the files by which apps open its links.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const NOT_FOUND: &str =
    "<h1>Nicht gefunden – schade</h1>\n<script>document.querySelector('h1').innerText = 'ran'</script>";
const APPLE: &str = "{\"applinks\": {\"details\": [{\"appIDs\": [\"ABCDE12345.com.example.app\"]}]}}\n";
const GOOGLE: &str = r#"[{"relation": ["delegate_permission/common.handle_all_urls"],
  "target": {"namespace": "android_app", "package_name": "com.example.app", "sha256_cert_fingerprints": ["14:6D:E9"]}}]"#;

fn settings() -> Value {
    json!({
        "host": "brand.example", "root_url": PAGE, "root_status": 301, "not_found_url": null, "not_found_status": 308,
        "keep_path": false, "ignore_case": false, "robots_txt": null, "not_found_html": NOT_FOUND,
        "gone_html": "<h1>Vorbei</h1>", "apple_app_site_association": APPLE, "assetlinks_json": GOOGLE,
    })
}

#[track_caller]
fn check_served(edge: &Edge) {
    let missing = edge.get_on("brand.example", "/nothing").is(404);
    assert_eq!((&*missing.body, missing.header("cache-control")), (NOT_FOUND, Some("private, no-store")));
    edge.get_on("brand.example", "/").is(301).leads_to(PAGE);

    for (path, text) in [
        ("/.well-known/apple-app-site-association", APPLE),
        ("/apple-app-site-association", APPLE),
        ("/.well-known/assetlinks.json?a=1", GOOGLE),
    ] {
        let file = edge.get_on("brand.example", path).is(200);
        assert_eq!((&*file.body, file.header("content-type")), (text, Some("application/json")));

        // A body after the response to HEAD would be read as the next response.
        let mut client = edge.connect();
        let head = client.request("HEAD", path, "Host: brand.example\r\n", "").is(200);
        assert_eq!(head.header("content-length"), Some(&*text.len().to_string()));
        client.request("POST", path, "Host: brand.example\r\n", "").is(405);
    }
}

#[test]
fn a_domain_serves_its_own_pages_and_app_links_on_every_edge_and_after_an_import() {
    let stack = Stack::start();
    let bounded = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--table-bytes-max", "1048576"]).ready();
    let mut old =
        Edge::launch_with(command(released_carom(), &[]), scratch(), &[stack.writer.address], &stack.edge_key, &[])
            .ready();
    assert_eq!(stack.api.post("domains", settings()).is(201).json(), settings());
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "off", "domain": "brand.example"}));
    stack.api.delete("urls/off?domain=brand.example").is(204);

    for edge in [stack.edge.catch_up(), bounded.catch_up()] {
        check_served(edge);
        assert_eq!(edge.get_on("brand.example", "/off").is(410).body, "<h1>Vorbei</h1>");
        assert!(edge.get("/nothing").is(404).body.contains("Link not found"));
        edge.get("/.well-known/assetlinks.json").is(404);
    }

    // 0.1.0 ignores the new settings, and learns them when it is upgraded.
    old.catch_up().get_on("brand.example", "/").is(302).leads_to(PAGE);
    old.get_on("brand.example", "/off").is(410);
    assert!(old.process.stop(Signal::TERM).success());
    old.use_binary(CAROM);
    wait_for("the upgraded edge to read the domain again", || old.get_on("brand.example", "/").status == 301);
    check_served(old.catch_up());

    let other = Stack::start();
    other.import("all.jsonl", stack.carom(&["export"]).success(), &[]).success();
    check_served(other.edge.catch_up());

    // Neither Apple nor Google follows a redirect, so the files come before the not-found URL.
    stack.carom(&["domains", "edit", "brand.example", "--not-found-url", PAGE, "--root-status", "307"]).success();
    stack.edge.catch_up().get_on("brand.example", "/nothing").is(308).leads_to(PAGE);
    stack.edge.get_on("brand.example", "/").is(307);
    stack.edge.get_on("brand.example", "/.well-known/assetlinks.json").is(200);
}

#[test]
fn a_link_at_an_app_links_path_answers_until_the_domain_sets_a_valid_file() {
    let stack = Stack::with(&["--cdn", "generic"], &[]);
    let cdn = Mock::start(|_| ("200 OK", Vec::new()));
    stack.api.call("PUT", "domains/default/cdn", json!({"urls": [cdn.url()]})).is(200);
    let path = stack.api.create(json!({"long_url": PAGE, "custom_alias": ".well-known/assetlinks.json"}));

    for (field, text, cause) in [
        ("assetlinks_json", "{}".to_owned(), "list of statements"),
        ("assetlinks_json", GOOGLE.replace("14:6D:E9", "146DE9"), "colons"),
        ("assetlinks_json", GOOGLE.replace("relation", "relations"), "statement 1"),
        ("apple_app_site_association", APPLE.replace("]}}", "],}}"), "not valid JSON"),
        ("apple_app_site_association", APPLE.replace("appIDs", "appIds"), "appIDs"),
        ("apple_app_site_association", GOOGLE.into(), "an object"),
        ("apple_app_site_association", APPLE.to_owned() + &" ".repeat(128_000), "128 KB"),
        ("gone_html", "x".repeat(32 * 1024 + 1), "32 KiB"),
        ("not_found_html", " ".into(), "empty"),
        ("root_status", "301".into(), "root_status"),
    ] {
        stack.api.patch("domains/default", json!({field: text})).problem(400, field).problem(400, cause);
    }
    // Its line of an export could not be imported.
    let padded =
        json!({"apple_app_site_association": APPLE.to_owned() + &"\t".repeat(127_000), "gone_html": "x".repeat(9000)});
    stack.api.patch("domains/default", padded).problem(400, "255 KiB");
    stack.api.patch("domains/default", json!({"apple_app_site_association": APPLE})).is(200);
    stack.edge.catch_up().get(&path).is(302).leads_to(PAGE);
    wait_for("the purges of Apple's paths", || stack.api.get("domains/default/cdn").json()["waiting"] == 0);
    let purges_before = cdn.received().len();

    let file = stack.edge.dir.path().join("assetlinks.json");
    std::fs::write(&file, GOOGLE).unwrap();
    let listed = stack.carom(&["domains", "edit", "default", "--assetlinks-json", "assetlinks.json"]).success();
    assert!(listed.contains("apple_app_site_association,assetlinks_json"), "{listed}");
    assert_eq!(stack.edge.catch_up().get(&path).is(200).body, GOOGLE);
    wait_for("the link's redirect to be purged", || cdn.received().len() > purges_before);

    std::fs::write(&file, "").unwrap();
    stack.carom(&["domains", "edit", "default", "--assetlinks-json", "assetlinks.json"]).success();
    stack.edge.catch_up().get(&path).is(302).leads_to(PAGE);
}

#[test]
fn a_page_that_is_set_in_the_console_runs_no_script_on_the_consoles_origin() {
    let (stack, browser) = (Stack::start(), Browser::start());
    let base = format!("http://{}", stack.edge.address);
    browser.open(&format!("{base}/-/sign-in"));
    browser.fill("#key", &stack.admin_key);
    browser.follow("main button");

    browser.open(&format!("{base}/-/admin/domains?edit=default"));
    browser.click("#assetlinks_json-form summary");
    browser.fill("#assetlinks_json", "{}");
    browser.follow("#assetlinks_json-form button");
    assert!(browser.text("#assetlinks_json-form .error").contains("list of statements"));
    browser.click("#not_found_html-form summary");
    browser.fill("#not_found_html", NOT_FOUND);
    browser.follow("#not_found_html-form button");

    browser.open(&format!("{base}/-/admin/domains?edit=default"));
    browser.fill("#root_url", PAGE);
    browser.click("#root_status option:nth-child(2)");
    browser.follow("form.card button");
    stack.edge.catch_up().get("/").is(301);
    assert_eq!(stack.edge.get("/nothing").body, NOT_FOUND);

    browser.open(&format!("{base}/nothing"));
    assert_eq!(browser.text("h1"), "Nicht gefunden – schade");
    assert_eq!(browser.evaluate("window.origin"), "null");
}
