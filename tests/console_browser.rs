//! A link team's daily work in the console, in a real browser.

use base64::prelude::*;
use jiff::{Timestamp, ToSpan};
use rcgen::PublicKeyData;
use sha2::{Digest, Sha256};

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const LOS_ANGELES: &str = "America/Los_Angeles";

fn open(stack: &Stack, browser: &Browser, target: &str) {
    browser.open(&format!("http://{}{target}", stack.edge.address));
}

/// A browser in Los Angeles that asked for `target`, and then had to sign in.
fn signed_in(stack: &Stack, key: &str, screen: [u32; 2], target: &str) -> Browser {
    let browser = Browser::start();
    browser.set_time_zone(LOS_ANGELES);
    browser.set_screen(screen);
    open(stack, &browser, target);
    browser.sign_in(key);
    assert_eq!(browser.target(), target);
    browser
}

#[track_caller]
fn expect_text(browser: &Browser, selector: &str, expected: &str) {
    let text = browser.text(selector);
    assert!(text.contains(expected), "{selector} says {text:?}, on a page that says:\n{}", browser.text("main"));
}

#[track_caller]
fn expect_confirmation(browser: &Browser, expected: &str) {
    expect_text(browser, ".done", expected);
    assert!(browser.has_focus(".done") && browser.is_in_view(".done"));
}

#[track_caller]
fn expect_field_error(browser: &Browser, field: &str, expected: &str) {
    let message = format!("#{field}-error");
    expect_text(browser, &message, expected);
    assert!(browser.has_focus(&format!("#{field}")) && browser.is_in_view(&message));
}

#[test]
fn the_shorten_form_takes_local_times_tags_and_utm_parameters_and_explains_refusals() {
    let stack = Stack::start();
    let key = stack.api.post("keys", json!({"role": "user", "owner": "ana", "rate": 1000})).json();
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "sale"}));
    let browser = signed_in(&stack, key["key"].as_str().unwrap(), Browser::PHONE, "/-/analytics?days=7");
    expect_text(&browser, "header", "ana");
    open(&stack, &browser, "/");
    let shorten = || browser.follow("#shorten button");

    browser.fill("#long_url", "https://https://example.com");
    shorten();
    expect_field_error(&browser, "long_url", "twice");
    browser.fill("#long_url", "example.com/page?a=1#top");
    shorten();
    expect_field_error(&browser, "long_url", "Did you mean https://example.com/page?a=1#top?");
    browser.click("#shorten summary");
    browser.fill("#custom_alias", "sale");
    shorten();
    expect_field_error(&browser, "custom_alias", "\"sale\" is already taken");

    // Los Angeles is at least 7 hours behind UTC, so this clock time is in the past if it is read as UTC.
    let expiry = Timestamp::from_second(unix_seconds() / 60 * 60).unwrap() + 3.hours();
    let local = expiry.to_zoned_datetime(jiff::tz::TimeZone::get(LOS_ANGELES).unwrap());
    expect_text(&browser, "[for=expires_at]", LOS_ANGELES);
    browser.set_value("#starts_at", "2020-07-01T09:00");
    browser.set_value("#expires_at", &local.strftime("%Y-%m-%dT%H:%M").to_string());
    browser.fill("#custom_alias", "café");
    browser.fill("#tags", "email, autumn");
    browser.click("#utm summary");
    browser.fill("#utm_source", "news & views");
    shorten();
    expect_confirmation(&browser, "ready");
    expect_text(&browser, "h1", "/café");
    expect_text(&browser, ".share", &format!("expires {}", local.strftime("%-d %b %Y, %H:%M %Z")));
    let link = stack.api.get("urls/caf%C3%A9").json();
    assert_eq!(link["long_url"], "https://example.com/page?a=1&utm_source=news+%26+views#top");
    assert_eq!([&link["starts_at"], &link["expires_at"]], [&json!("2020-07-01T16:00:00Z"), &json!(expiry.to_string())]);
    assert_eq!(link["tags"].as_array().unwrap().len(), 2);

    // The page is older than the admin's lock.
    browser.follow("[value=disable]");
    stack.api.patch("urls/caf%C3%A9", json!({"locked": true})).is(200);
    browser.follow("[value=enable]");
    expect_text(&browser, ".alert", "admin");
    assert!(browser.has_focus(".alert") && browser.is_in_view(".alert"));

    let slow = stack.api.post("keys", json!({"role": "user", "rate": 1})).json();
    Api::new(stack.edge.address, slow["key"].as_str().unwrap()).shorten(PAGE);
    open(&stack, &browser, "/-/sign-in");
    browser.sign_in(slow["key"].as_str().unwrap());
    browser.fill("#long_url", PAGE);
    shorten();
    expect_text(&browser, ".alert", "a minute; try again in ");
    assert!(browser.has_focus(".alert") && browser.is_in_view(".alert"));
}

#[test]
fn on_a_phone_each_action_is_confirmed_or_refused_in_view_and_typed_work_is_kept() {
    let stack = Stack::start();
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "sale"}));
    let stored = || stack.api.get("urls/sale").json();
    let browser = signed_in(&stack, &stack.admin_key, Browser::PHONE, "/-/link?code=sale");
    expect_text(&browser, "#settings", "301 tells search engines");

    browser.fill("#long_url", "javascript:alert(1)");
    browser.follow("[value=save]");
    expect_field_error(&browser, "long_url", "never allowed");

    browser.fill("#long_url", PAGE);
    browser.fill("#title", "iPhone offer");
    browser.fill("#split", "1 https://a.example/");
    browser.follow("[value=disable]");
    expect_confirmation(&browser, "disabled");
    assert_eq!([browser.value("#title"), browser.value("#split")], ["iPhone offer", "1 https://a.example/"]);
    assert_eq!([&stored()["state"], &stored()["title"]], [&json!("disabled"), &Value::Null]);
    browser.follow("[value=enable]");
    expect_confirmation(&browser, "enabled");

    browser.set_value("#expires_at", "2020-01-01T18:00");
    browser.follow("[value=save]");
    expect_field_error(&browser, "expires_at", "That time has passed");
    assert_eq!(stored()["state"], "active");
    browser.click("[name=expire_now]");
    browser.follow("[value=save]");
    expect_confirmation(&browser, "saved");
    assert_eq!([&stored()["expires_at"], &stored()["title"]], ["2020-01-02T02:00:00Z", "iPhone offer"]);
    assert_eq!(browser.value("#expires_at"), "2020-01-01T18:00");

    browser.fill("#title", "Typed before lunch");
    browser.fill("#max_clicks", "5");
    browser.devtools("Network.clearBrowserCookies", json!({}));
    browser.follow("[value=save]");
    expect_text(&browser, "main", "Your session has ended");
    browser.sign_in(&stack.admin_key);
    expect_text(&browser, "main", "Typed before lunch");
    browser.follow("main button");
    expect_confirmation(&browser, "saved");
    assert_eq!([&stored()["expires_at"], &stored()["title"]], ["2020-01-02T02:00:00Z", "Typed before lunch"]);
    assert_eq!(browser.value("#max_clicks"), "5");

    browser.click(".share .confirm summary");
    browser.evaluate("document.querySelector('.share .confirm').scrollIntoView({block: 'center'})");
    for button in ["[value=disable]", "[value=delete]", ".share .confirm summary"] {
        assert!(browser.is_in_view(button), "{button}");
    }
    assert_eq!(browser.text(".share .confirm summary"), "Cancel");
    browser.click(".share .confirm summary");
    assert_eq!(browser.text(".share .confirm"), "Delete");

    open(&stack, &browser, "/-/admin/domains");
    browser.fill("#host", "brand.example");
    browser.click("[name=keep_path]");
    browser.follow("main button");
    expect_text(&browser, ".alert", "To keep the path, enter a URL under “Unknown codes go to”");
    assert!(browser.has_focus(".alert") && browser.is_in_view(".alert"));
}

#[test]
fn lists_show_tags_owners_and_unicode_and_keep_their_page_and_the_keyboard_reaches_disable() {
    let stack = Stack::start();
    let ana = stack.user("ana");
    for _ in 0..110 {
        ana.shorten(PAGE);
    }
    // The second host has a Cyrillic а among Latin letters.
    ana.create(json!({"long_url": "https://münchen.example/straße", "custom_alias": "café", "tags": ["print"]}));
    ana.create(json!({"long_url": "https://pаypal.example/"}));
    let browser = signed_in(&stack, &stack.admin_key, Browser::DESKTOP, "/-/analytics");

    open(&stack, &browser, "/-/?owner=*");
    for shown in ["/café", "https://münchen.example/straße", "https://xn--pypal-4ve.example/", "print", "by ana"] {
        expect_text(&browser, ".links", shown);
    }
    let first_row = || browser.text(".links .short");
    browser.follow("[rel=next]");
    let (second_page, top) = (browser.target(), first_row());
    browser.follow("[rel=next]");
    assert_ne!(first_row(), top);
    browser.follow("[rel=prev]");
    assert_eq!(first_row(), top);

    browser.follow(".links .short");
    browser.press("Tab");
    assert!(browser.has_focus(".skip") && browser.is_in_view(".skip"));
    browser.press("Enter");
    let tabs = (1..=20).find(|_| {
        browser.press("Tab");
        browser.has_focus("[value=disable]")
    });
    assert!(tabs.is_some_and(|tabs| tabs <= 5), "Disable is {tabs:?} tabs from the skip link");

    browser.click(".share .confirm summary");
    browser.press("Escape");
    assert_eq!(browser.text(".share .confirm"), "Delete");
    browser.click(".share .confirm summary");
    browser.follow("[value=delete]");
    expect_confirmation(&browser, "is deleted");
    let sorted = |target: &str| std::collections::BTreeSet::from_iter(target.split(['?', '&']).map(String::from));
    assert_eq!(sorted(&browser.target()), sorted(&second_page));
    assert_ne!(first_row(), top);

    let root_url = format!("https://shop.example/{}", "x".repeat(1500));
    stack.api.post("domains", json!({"host": "brand.example", "root_url": root_url})).is(201);
    open(&stack, &browser, "/-/admin/domains");
    let lines_of_host = "document.querySelector('td a[href*=brand]').getClientRects().length";
    assert_eq!(browser.evaluate(lines_of_host), 1);
}

#[test]
fn behind_a_proxy_that_ends_tls_a_person_signs_in_shortens_and_downloads_a_qr_code() {
    let (stack, ca, proxy) = (Stack::with(&[], &["--trusted-proxy", "127.0.0.0/8"]), Ca::new(), address());
    let (CertificateFile { cert, key }, edge) = (ca.issue(&["carom.test"]), stack.edge.address);
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).concat();
    let conf = format!(
        "daemon off; pid pid; events {{}} http {{ access_log off; {temporary} proxy_buffering off;
         server {{ listen {proxy} ssl; ssl_certificate {cert}; ssl_certificate_key {key};
         location / {{ proxy_pass http://{edge}; proxy_http_version 1.1; proxy_set_header Host $http_host;
         proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }} }} }}"
    );
    let nginx = command(system_binary("nginx"), &["-p", ".", "-e", "stderr", "-c", "conf"]);
    let _nginx = Peer::start(nginx, &[("conf", &conf)], proxy);

    let public_key =
        rcgen::KeyPair::from_pem(&std::fs::read_to_string(&key).unwrap()).unwrap().subject_public_key_info();
    let browser = Browser::trusting(&BASE64_STANDARD.encode(Sha256::digest(public_key)), "carom.test", proxy.ip());
    let (origin, downloads) = (format!("https://carom.test:{}", proxy.port()), scratch());
    browser.devtools("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": downloads.path()}));
    browser.open(&format!("{origin}/-/sign-in"));
    browser.sign_in(&stack.admin_key);
    browser.fill("#long_url", PAGE);
    browser.click("#shorten summary");
    browser.fill("#custom_alias", "menu/café");
    browser.follow("#shorten button");
    expect_confirmation(&browser, "ready");
    assert_eq!(browser.evaluate("origin"), origin);
    let cookies = browser.devtools("Network.getCookies", json!({}));
    assert!(
        cookies["cookies"]
            .as_array()
            .unwrap()
            .iter()
            .any(|cookie| cookie["httpOnly"] == true && cookie["secure"] == true)
    );

    browser.follow("#qr-style");
    browser.set_value("#color", "#ffff00");
    browser.follow("[value=png]");
    expect_field_error(&browser, "color", "too alike to scan");
    browser.set_value("#color", "#0b7a63");
    wait_for("the preview", || {
        browser.evaluate("document.querySelector('#qr-preview').src.includes('0b7a63')") == true
    });
    browser.fill("#size", "300");
    browser.click("[value=svg]");
    let file = downloads.path().join("menu-café.svg");
    wait_for("the download", || std::fs::read_to_string(&file).is_ok_and(|image| image.ends_with("</svg>")));
    let image = std::fs::read_to_string(file).unwrap();
    assert!(image.contains(r#"width="300""#) && image.contains("#0b7a63"), "{image}");

    browser.follow("header button");
    expect_confirmation(&browser, "signed out");
    expect_text(&browser, "header", "Sign in");
}
