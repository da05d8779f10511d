//! Every page, in a real browser: it fits a phone, says who is signed in, and axe-core finds nothing serious.
//!
//! If `CAROM_TEST_SCREENSHOTS` names a directory, each page is saved there, for a desktop and a phone, light and dark.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use crate::harness::*;

const PAGE: &str = "https://shop.example/autumn/catalogue?utm_source=newsletter";
/// Parameters that choose what a page shows, and do not make it another kind of page.
const VIEW_PARAMS: [&str; 9] = ["back", "cursor", "trail", "days", "timezone", "tag", "owner", "search", "more"];
/// Names from the API, which people should never have to read.
const API_TERMS: [&str; 5] = ["long_url", "custom_alias", "expires_at", "not_found_url", "Retry-After"];

struct Inspector<'a> {
    stack: &'a Stack,
    browser: Browser,
    seen: BTreeSet<String>,
    faults: Vec<String>,
}

/// Such as `link-code` for `/-/link?code=sale&days=7`.
fn kind_of_page(target: &str) -> String {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let names = query.split('&').map(|pair| pair.split('=').next().unwrap());
    let names = BTreeSet::from_iter(names.filter(|name| !VIEW_PARAMS.contains(name)));
    let words = Vec::from_iter(path.split('/').chain(names).filter(|word| !["", "-"].contains(word)));
    if words.is_empty() { "links".into() } else { words.join("-") }
}

impl<'a> Inspector<'a> {
    fn new(stack: &'a Stack) -> Self {
        let browser = Browser::start();
        browser.set_time_zone("America/Los_Angeles");
        browser.set_screen(Browser::DESKTOP);
        Self { stack, browser, seen: BTreeSet::new(), faults: Vec::new() }
    }

    fn open(&self, target: &str) {
        self.browser.open(&format!("http://{}{target}", self.stack.edge.address));
    }

    fn save_screenshots(&self, name: &str) {
        let Some(directory) = std::env::var_os("CAROM_TEST_SCREENSHOTS").map(PathBuf::from) else { return };
        std::fs::create_dir_all(&directory).unwrap();
        for (device, screen) in [("desktop", Browser::DESKTOP), ("phone", Browser::PHONE)] {
            self.browser.set_screen(screen);
            for scheme in ["light", "dark"] {
                self.browser.set_color_scheme(scheme);
                std::fs::write(directory.join(format!("{name}.{device}.{scheme}.png")), self.browser.screenshot())
                    .unwrap();
            }
        }
    }

    /// Checks the open page. Colours do not depend on the width, so two passes cover both widths and both schemes.
    fn check(&mut self, name: &str) {
        self.save_screenshots(name);
        let browser = &self.browser;
        browser.evaluate("document.querySelectorAll('details').forEach((folded) => (folded.open = true))");

        let text = browser.text("body");
        let mut faults =
            Vec::from_iter(API_TERMS.iter().filter(|&term| text.contains(term)).map(|term| format!("says {term}")));
        for (screen, scheme) in [(Browser::PHONE, "dark"), (Browser::DESKTOP, "light")] {
            browser.set_screen(screen);
            browser.set_color_scheme(scheme);
            faults.extend(browser.accessibility_faults().into_iter().map(|fault| format!("{scheme}: {fault}")));
            if browser.evaluate("document.documentElement.scrollWidth > innerWidth") == true {
                faults.push(format!("is wider than {} pixels", screen[0]));
            }
        }
        self.faults.extend(faults.into_iter().map(|fault| format!("{name}: {fault}")));
    }

    fn visit(&mut self, name: &str, target: &str) {
        self.open(target);
        self.check(name);
    }

    /// Presses a form's button, and checks the answer.
    fn send(&mut self, name: &str, button: &str) {
        self.browser.follow(button);
        self.check(name);
    }

    /// Follows the console's links from the open page. Each must work, and each new kind of page is checked.
    fn crawl(&mut self, name_prefix: &str, owner: &str, check: impl Fn(&str) -> bool) {
        let cookies = self.browser.devtools("Network.getCookies", json!({}))["cookies"].take();
        let cookie =
            |cookie: &Value| format!("{}={}", cookie["name"].as_str().unwrap(), cookie["value"].as_str().unwrap());
        let cookies =
            format!("Cookie: {}\r\n", Vec::from_iter(cookies.as_array().unwrap().iter().map(cookie)).join("; "));

        let mut targets = VecDeque::from([self.browser.target()]);
        while let Some(target) = targets.pop_front() {
            let name = format!("{name_prefix}{}", kind_of_page(&target));
            if !self.seen.insert(name.clone()) {
                continue;
            }
            let head = self.stack.edge.connect().request("HEAD", &target, &cookies, "");
            if head.status != 200 {
                self.faults.push(format!("a link to {target} answers {}", head.status));
            }
            if !head.header("content-type").is_some_and(|kind| kind.starts_with("text/html")) {
                continue;
            }

            self.open(&target);
            if !self.browser.text("header .account").contains(owner) {
                self.faults.push(format!("{name}: does not say who is signed in"));
            }
            let links = self.browser.evaluate(
                "[...document.links].filter((link) => link.origin == origin && link.pathname.startsWith('/-/'))
                    .map((link) => link.pathname + link.search)",
            );
            targets.extend(serde_json::from_value::<Vec<String>>(links).unwrap());
            if check(&name) {
                self.check(&name);
            }
        }
    }

    #[track_caller]
    fn expect_no_faults(&self) {
        assert!(self.faults.is_empty(), "{}", self.faults.join("\n"));
    }
}

/// A team's links with made-up clicks, and some values that are awkward to lay out.
fn fill_with_examples(stack: &Stack, receiver: &Mock) {
    let (api, marketing) = (&stack.api, stack.user("marketing"));
    let long_url = format!("https://shop.example/{}", "a-long-path/".repeat(40));
    api.post("domains", json!({"host": "münchen.example", "root_url": long_url})).is(201);
    api.post("blocklist", json!({"entry": "phish.example", "reason": "x".repeat(150)})).is(201);
    api.post("sinks", json!({"name": "sms", "kind": "webhook", "url": receiver.url(), "events": ["link.deleted"]}))
        .is(201);
    marketing.create(json!({"long_url": PAGE, "custom_alias": "webinar", "tags": ["events"]}));

    api.create(json!({"long_url": long_url, "title": "W".repeat(120), "tags": ["t".repeat(50)]}));
    api.create(json!({"long_url": "https://münchen.example/öffnungszeiten", "custom_alias": "café", "password": "open sesame"}));
    api.patch(
        &format!("urls{}", api.create(json!({"long_url": PAGE, "custom_alias": "summer"}))),
        json!({"disabled": true}),
    )
    .is(200);
    api.delete(&format!("urls{}", api.create(json!({"long_url": PAGE, "custom_alias": "spring"})))).is(204);
    api.create(json!({
        "long_url": "https://shop.example/autumn", "custom_alias": "autumn-sale", "title": "Autumn catalogue",
        "tags": ["email", "autumn"], "expires_at": "2200-01-01T00:00:00Z",
        "rules": [{"if": {"os": ["ios"]}, "url": "https://apps.example/shop"}],
    }));
    api.patch("urls/autumn-sale", json!({"long_url": PAGE})).is(200);

    let mut hits = Vec::new();
    for day in 0..30 {
        for number in 0..8 + (day * 7) % 13 + (30 - day) {
            let traits = if number % 9 == 8 { String::new() } else { visitor(number * number / 3) };
            hits.push(hit("autumn-sale", unix_seconds() - 3600 - day as i64 * 86_400, &traits));
        }
    }
    api.send_hits(&hits);
    stack.edge.catch_up();
}

/// An anonymous link that imitates a bank, and has a burst of clicks. Returns once it shows the warning page.
fn add_suspected_link(stack: &Stack) {
    let path =
        stack.nobody().create(json!({"long_url": "https://paypa1-login.example/signin", "custom_alias": "prize"}));
    let mut visitor = stack.edge.catch_up().connect();
    wait_for("the warning page", || (0..20).any(|_| visitor.get(&path).status == 200));
}

#[test]
fn every_page_that_the_console_links_to_is_accessible() {
    let (stack, receiver) = (Stack::start(), Mock::start(|_| ("200 OK", Vec::new())));
    fill_with_examples(&stack, &receiver);
    let mut inspector = Inspector::new(&stack);
    inspector.open("/-/sign-in");
    inspector.browser.sign_in(&stack.admin_key);
    inspector.crawl("", "admin", |_| true);
    for kind in [
        "links",
        "link-code",
        "link-qr-code",
        "analytics",
        "admin-keys",
        "admin-domains-edit",
        "admin-sinks-name",
        "admin-review",
        "audit",
        "bulk",
        "transfer",
    ] {
        assert!(inspector.seen.contains(kind), "{kind} is not among {:?}", inspector.seen);
    }

    inspector.visit("deleted-links", "/-/?state=deleted");
    inspector.visit("deleted-link", "/-/link?code=spring");
    inspector.open("/-/link?code=summer");
    inspector.browser.click("details.confirm:has(button[value=delete]) summary");
    inspector.browser.follow("button[value=delete]");
    inspector.check("undo");

    // A reader is offered no link that is closed to them.
    let reader = stack.api.post("keys", json!({"role": "reader", "owner": "marketing"})).is(201).json();
    inspector.open("/-/sign-in");
    inspector.browser.sign_in(reader["key"].as_str().unwrap());
    inspector.crawl("reader-", "marketing", |name| name == "reader-link-code");
    inspector.expect_no_faults();
}

#[test]
fn the_pages_of_visitors_and_the_answers_to_forms_are_accessible() {
    let (stack, receiver) = (Stack::with(&["--anonymous"], &[]), Mock::start(|_| ("200 OK", Vec::new())));
    add_suspected_link(&stack);
    fill_with_examples(&stack, &receiver);
    let mut inspector = Inspector::new(&stack);
    for (name, target) in
        [("password", "/caf%C3%A9"), ("gone", "/summer"), ("warning", "/prize"), ("preview", "/autumn-sale+")]
    {
        inspector.visit(&format!("visitor-{name}"), target);
    }
    inspector.visit("visitor-report", "/-/report?link=prize");
    inspector.open("/");
    inspector.browser.fill("#long_url", "example.com/page");
    inspector.send("shorten-refused", "#shorten button");

    inspector.visit("sign-in", "/-/admin/keys");
    inspector.browser.sign_in(&stack.admin_key);
    inspector.send("key-made", "main form button");
    inspector.visit("no-such-page", "/-/nothing");
    inspector.visit("review-waiting", "/-/admin/review");
    inspector.send("review-block-host", "[value=block_host]");
    inspector.visit("deleted-links", "/-/?owner=*&state=deleted");
    inspector.send("deleted-link", ".links .short");

    inspector.open("/-/");
    inspector.browser.click("[data-tick-all]");
    inspector.send("bulk-question", "#ticked [value=delete]");
    inspector.send("bulk-job", "main [value=delete]");

    let file = stack.edge.dir.path().join("links.csv");
    std::fs::write(&file, "code,url\nmenu,https://shop.example/menu\nbad,javascript:alert(1)\n").unwrap();
    inspector.open("/-/transfer");
    inspector.browser.fill("#file", file.to_str().unwrap());
    inspector.send("import-question", "[enctype] button");
    inspector.expect_no_faults();
}
