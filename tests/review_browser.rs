//! Reporting, reviewing, blocking and locking, in a browser.

use crate::harness::*;
use crate::review::{BEHIND_PROXY, OPEN, report, wait_until_listed};

/// Checks the open page at both widths and in both schemes. `CAROM_TEST_SCREENSHOTS` names a folder for pictures.
#[track_caller]
fn check_page(browser: &Browser, name: &str) {
    for (screen, scheme) in [(Browser::DESKTOP, "light"), (Browser::PHONE, "dark")] {
        browser.set_screen(screen);
        browser.set_color_scheme(scheme);
        assert_eq!(browser.accessibility_faults(), [""; 0], "{name}, {scheme}");
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true, "{name}, {scheme}");
        if let Ok(folder) = std::env::var("CAROM_TEST_SCREENSHOTS") {
            std::fs::write(format!("{folder}/abuse-{name}.{scheme}.png"), browser.screenshot()).unwrap();
        }
    }
}

#[test]
fn a_visitor_reports_a_link_and_an_admin_blocks_its_host_and_undoes_that() {
    let (stack, browser) = (Stack::with(&OPEN, &BEHIND_PROXY), Browser::start());
    let open = |target: &str| browser.open(&format!("http://{}{target}", stack.edge.address));
    let path = stack.nobody().shorten(&format!("https://paypa1-login.example/{}", "long".repeat(40)));
    wait_until_listed(&stack, "waiting", &path);

    open(&format!("{path}+"));
    check_page(&browser, "preview");
    browser.follow("a[href^='/-/report']");
    browser.fill("#details", "It asks for my <b>password</b>.");
    check_page(&browser, "report");
    browser.follow("button");
    assert_eq!(browser.text("h1"), "Thank you");
    report(&stack, "203.0.113.1", &format!("link={path}")).is(200);
    stack.edge.catch_up();
    open(&path);
    assert!(browser.text("h1").starts_with("Warning"));
    check_page(&browser, "warning");

    open("/-/admin/review");
    browser.sign_in(&stack.admin_key);
    let case = browser.text(".case");
    assert!(case.contains("imitates paypal.com") && case.contains("my <b>password</b>"), "{case}");
    browser.follow("[value=block_host]");
    assert!(browser.has_focus("#reach") && browser.text("#reach").contains("1 of this server's 1 link."));
    check_page(&browser, "review");
    stack.edge.catch_up().get(&path).is(200);
    browser.follow("#reach button");
    assert!(browser.text(".done").contains("is blocked") && browser.text("main").contains("No link waits"));
    stack.edge.catch_up().get(&path).is(410);

    browser.follow("a[href$=stopped]");
    check_page(&browser, "stopped");
    browser.follow("[name=undo]");
    assert!(browser.text(".done").contains("waits for review again"));
    open("/-/admin/review");
    browser.follow("[value=clear]");
    stack.edge.catch_up().get(&path).is(302);

    open("/-/admin/blocklist");
    browser.fill("#entry", "example");
    browser.follow("main form button");
    assert!(browser.text("#reach").contains("Every site whose name ends in .example"));
    check_page(&browser, "blocklist");
    browser.follow("#reach a");
    assert_eq!(stack.api.get("blocklist").json()["entries"], json!([]));

    let key = stack.api.post("keys", json!({"role": "user", "owner": "jo"})).json()["key"].as_str().unwrap().to_owned();
    let owner = Api::new(stack.edge.address, &key);
    owner.create(json!({"long_url": "https://shop.example/", "custom_alias": "sale"}));
    owner.patch("urls/sale", json!({"disabled": true})).is(200);
    open("/-/link?code=sale");
    browser.follow("[value=lock]");
    browser.follow(".account button");
    open("/-/link?code=sale");
    browser.sign_in(&key);
    assert!(browser.text("#locked").contains("An admin has") && browser.text("[value=enable]").is_empty());
}
