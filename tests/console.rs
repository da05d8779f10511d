//! The web console, in a real browser and as plain requests.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const OURS: &str = "Sec-Fetch-Site: same-origin\r\n";

fn post(stack: &Stack, target: &str, fields: &str, form: &str) -> Response {
    stack.edge.connect().request("POST", target, fields, form)
}

/// The fields of a signed-in browser's form.
fn sign_in(stack: &Stack, form: &str) -> String {
    let answer = post(stack, "/-/sign-in", &format!("{OURS}Origin: https://carom.test\r\n"), form).is(303);
    let (cookie, attributes) = answer.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.ends_with("HttpOnly; SameSite=Lax; Secure"), "{attributes}");
    format!("Cookie: other=1; {cookie}\r\n{OURS}")
}

#[test]
fn a_person_signs_in_shortens_follows_sees_the_click_edits_and_disables() {
    let (serve, browser) = (Serve::start(&[]), Browser::start());
    let site =
        Mock::start(|request| ("200 OK\r\nContent-Type: text/plain", format!("at {}", request.url.path()).into()));
    browser.open(&run(command(CAROM, &["login-link", "--data-dir"]).arg(&serve.data_dir)).success());
    browser.follow("main button");
    assert!(browser.text(".empty").contains("No links yet"));

    let title = "<img src=x onerror=alert(1)> \"&amp;";
    browser.fill("#long_url", "javascript:alert(1)");
    browser.click("summary");
    browser.fill("#custom_alias", "sale/é");
    browser.fill("#title", title);
    browser.follow("main button");
    assert!(browser.text("#long_url-error").to_lowercase().contains("javascript"));
    assert_eq!(browser.evaluate("[long_url.value, custom_alias.value]"), json!(["javascript:alert(1)", "sale/é"]));
    browser.fill("#long_url", &format!("{}/first", site.url()));
    browser.follow("main button");
    assert_eq!(browser.text(".title"), title);
    assert_eq!(browser.evaluate("document.querySelector('figure img').naturalWidth > 0"), true);
    browser.click("[data-copy]");
    wait_for("the copy", || browser.text("[data-copy]") == "Copied");

    let page = browser.evaluate("location.href");
    let visit = || {
        browser.follow("#short");
        let seen = browser.text("body");
        browser.open(page.as_str().unwrap());
        seen
    };
    assert_eq!(visit(), "at /first");
    wait_for("the click to show", || {
        browser.open(page.as_str().unwrap());
        browser.text("#people") == "1"
    });
    assert!(browser.text(".rankings").contains("Chrome"));

    let short_path = "/sale/%C3%A9";
    let head = || Client::connect(serve.address).request("HEAD", short_path, "", "");
    browser.fill("#long_url", &format!("{}/second", site.url()));
    browser.follow("[value=save]");
    wait_for("the edit", || head().header("location").unwrap().ends_with("second"));
    assert_eq!(visit(), "at /second");
    browser.follow("[value=disable]");
    wait_for("the 410", || head().status == 410);
    assert!(visit().contains("no longer available"));

    browser.follow("nav a");
    for (words, found) in [("second", title), ("absent", "Nothing matches")] {
        browser.fill("[type=search]", words);
        browser.follow("[role=search] button");
        assert!(browser.text("main").contains(found));
    }
    browser.follow("header button");
    browser.open(page.as_str().unwrap());
    assert_eq!(browser.text("h1"), "Sign in");
}

#[test]
fn forms_from_other_sites_are_refused_and_sessions_end_with_their_keys() {
    let stack = Stack::start();
    let key = stack.api.post("keys", json!({"role": "user"})).json();
    let user = sign_in(&stack, &format!("key={}", key["key"].as_str().unwrap()));
    let (cookie, form) = (user.replace(OURS, ""), format!("long_url={PAGE}"));
    for foreign in ["", "Sec-Fetch-Site: same-site\r\n", "Origin: https://evil.example\r\n", "Origin: null\r\n"] {
        post(&stack, "/-/", &format!("{cookie}{foreign}"), &form).is(403);
    }
    post(&stack, "/api/v1/urls", &user, &json!({"long_url": PAGE}).to_string()).is(401);
    assert_eq!(stack.links_stored(), 0);
    post(&stack, "/-/", &format!("{cookie}Origin: https://carom.test\r\n"), &form).is(303);

    let get = |target: &str| stack.edge.connect().request("GET", target, &cookie, "");
    assert!(get("/").is(200).header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    get("/-/analytics").is(200);
    get("/-/admin/keys").is(403);
    post(&stack, "/-/admin/keys", &user, "role=admin").is(403);
    let theirs = &stack.api.shorten(PAGE)[1..];
    for page in ["link", "link/qr/png", "clicks.csv"] {
        get(&format!("/-/{page}?code={theirs}")).is(404);
    }
    post(&stack, &format!("/-/link?code={theirs}"), &user, "action=delete").is(404);

    stack.api.delete(&format!("keys/{}", key["id"])).is(204);
    get("/-/analytics").leads_to("/-/sign-in?next=%2F-%2Fanalytics");
    post(&stack, "/-/sign-in", OURS, &format!("key={}", stack.edge_key)).is(403);
    assert!(!post(&stack, "/-/sign-in", OURS, "key=carom_wrong").is(401).body.contains("carom_wrong"));
}

#[test]
fn a_sign_in_link_works_once_and_an_admin_manages_keys_domains_and_the_blocklist() {
    let stack = Stack::start();
    let link = stack.carom(&["login-link"]).success();
    let (path, once) = link.strip_prefix(PUBLIC_URL).unwrap().split_once('?').unwrap();
    stack.edge.get(&format!("{path}?{once}")).is(200);
    let admin = sign_in(&stack, once);
    post(&stack, path, OURS, once).is(403);

    let change = |section: &str, form: &str| post(&stack, &format!("/-/admin/{section}"), &admin, form);
    let made = change("keys", "role=user&owner=%3Cb%3E&quota=5").is(200).body;
    assert!(made.contains("&lt;b&gt;") && !made.contains("<b>"));
    let user = Api::new(stack.edge.address, made.split("data-copy=\"").nth(1).unwrap().split('"').next().unwrap());
    change("blocklist", "entry=shop.example&confirmed=yes").is(303);
    user.post("urls", json!({"long_url": PAGE})).is(400);
    change("blocklist", "subject=shop.example").is(303);
    user.shorten(PAGE);
    change("keys", "subject=3").is(303);
    user.get("urls").is(401);

    assert!(change("domains", "host=brand.example&root_url=nonsense").is(400).body.contains("root_url-error"));
    change("domains", "host=brand.example").is(303);
    change("domains?edit=brand.example", &format!("root_url={PAGE}")).is(303);
    stack.edge.catch_up().get_on("brand.example", "/").leads_to(PAGE);
    change("domains", "subject=brand.example").is(303);
    stack.edge.catch_up().get_on("brand.example", "/").is(410);
    assert!(stack.edge.connect().request("GET", "/-/admin/edges", &admin, "").body.contains("following"));

    // A form cannot hold these exactly, and must not change them.
    let exact =
        json!({"long_url": PAGE, "custom_alias": "exact", "expires_at": "2200-01-01T00:00:30Z", "tags": ["a,b"]});
    stack.api.create(exact.clone());
    post(
        &stack,
        "/-/link?code=exact",
        &admin,
        &format!("action=save&long_url={PAGE}&title=T&tags=a,b&expires_at=2200-01-01T00:00"),
    )
    .is(303);
    let link = stack.api.get("urls/exact").json();
    assert_eq!(
        [&link["title"], &link["tags"], &link["expires_at"]],
        [&json!("T"), &exact["tags"], &exact["expires_at"]]
    );
}

#[test]
fn an_anonymous_link_has_a_private_page() {
    let stack = Stack::with(&["--anonymous"], &[]);
    assert!(stack.edge.get("/").is(200).body.contains("Shorten a link"));
    let made = post(&stack, "/-/", OURS, &format!("long_url={PAGE}&custom_alias=mine")).is(303);
    let private = made.header("location").unwrap();
    assert!(stack.edge.get(private).is(200).body.contains("keep it private"));
    assert!(stack.edge.get(&private.replace("/link", "/clicks.csv")).is(200).body.starts_with("by,name,people,bots"));
    stack.edge.get("/-/link?code=mine").leads_to("/-/sign-in?next=%2F-%2Flink%3Fcode%3Dmine");
    stack.edge.get(&private.replace("code=mine", &format!("code={}", &stack.api.shorten(PAGE)[1..]))).is(404);
    post(&stack, private, OURS, "action=delete").is(303);
    stack.edge.catch_up().get("/mine").is(410);
}

#[test]
fn signing_in_returns_only_to_a_page_of_the_console_and_a_reader_gets_no_buttons() {
    let stack = Stack::start();
    let submit = |next: &str| {
        let form = url::form_urlencoded::Serializer::new(format!("key={}", stack.admin_key))
            .append_pair("next", next)
            .finish();
        post(&stack, "/-/sign-in", OURS, &form)
    };
    submit("/-/link?code=caf%C3%A9").leads_to("/-/link?code=caf%C3%A9");
    for elsewhere in [
        "https://other.example/-/",
        "//other.example/-/",
        "/-/..//other.example",
        "/-/%2e%2e/sale",
        "/-/..\\sale",
        "/sale",
    ] {
        submit(elsewhere).leads_to("/-/");
    }

    stack.user("ana").create(json!({"long_url": PAGE, "custom_alias": "hers"}));
    let reader = stack.api.post("keys", json!({"role": "reader", "owner": "ana"})).json();
    let reader = sign_in(&stack, &format!("key={}", reader["key"].as_str().unwrap()));
    let get = |target: &str| stack.edge.connect().request("GET", target, &reader, "");
    assert!(!get("/-/link?code=hers").is(200).body.contains("Disable"));
    assert!(get("/-/admin/keys").is(403).body.contains("Signed in as"));
    post(&stack, "/-/link?code=hers", &reader, "action=disable").is(403);

    for doubled in ["https://https://example.com", "HTTP://https://example.com/a", "https://https//example.com"] {
        stack.api.post("urls", json!({"long_url": doubled})).problem(400, "scheme twice");
    }
    stack.api.shorten("https://archive.example/https://example.com");
}

#[test]
fn without_a_writer_the_console_is_a_page_and_the_api_a_problem() {
    let mut stack = Stack::start();
    stack.writer.process.kill();
    for path in ["/", "/?q=a", "/-/sign-in"] {
        assert_eq!(stack.edge.get(path).is(503).header("content-type"), Some("text/html; charset=utf-8"));
    }
    stack.api.get("urls").problem(503, "writer");
}
