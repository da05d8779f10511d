//! What a bulk change or an upload tells its user, when it does not do all that was meant.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

fn create(api: &Api, codes: &[&str]) {
    for code in codes {
        api.create(json!({"long_url": PAGE, "custom_alias": code}));
    }
}

#[track_caller]
fn edit(api: &Api, filter: Value, set: Value) -> Value {
    let started = api.post("bulk/edit", json!({"filter": filter, "set": set})).json();
    let read = || api.get(&format!("bulk/jobs/{}", started["id"])).is(200).json();
    wait_for("the job to end", || read()["state"] != "running");
    read()
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in: {text}");
}

#[test]
fn a_job_names_what_it_left_out_and_splits_no_near_spellings() {
    let stack = Stack::start();
    let (alice, bob) = (stack.user("alice"), stack.user("bob"));
    create(&alice, &["n3"]);
    create(&bob, &["sale", "sale.", "bobs", "other"]);
    bob.delete("urls/bobs").is(204);

    let job = edit(&alice, json!({"codes": ["n3", "nope", "sale", "https://go.example/n3"]}), json!({"title": "x"}));
    assert_eq!(job["matched"], 1);
    assert_eq!(job["left_out"], json!({"code_count": 2, "codes": ["nope", "sale"], "deleted_links": 0}));
    let codes = Vec::from_iter((0..150).map(|n| format!("x{n}")));
    let left_out = &alice.post("bulk/delete", json!({"filter": {"codes": codes}})).is(200).json()["left_out"];
    assert_eq!((&left_out["code_count"], left_out["codes"].as_array().unwrap().len()), (&json!(150), 100));
    let report = stack.carom(&["bulk", "edit", "--where-code", "n3", "nope", "--title", "y", "-y"]).success();
    assert_says(&report, r#"Nothing matches "nope"."#);

    let job = edit(&stack.api, json!({"codes": ["sale", "other"]}), json!({"owner": "alice"}));
    assert_eq!([&job["changed"], &job["refused"]], [1, 1]);
    assert_says(job["refusals"][0]["detail"].as_str().unwrap(), r#""sale" differs from "sale." only in punctuation"#);
    assert_eq!(edit(&stack.api, json!({"codes": ["sale."]}), json!({"owner": "alice"}))["refused"], 1);
    assert_eq!(edit(&stack.api, json!({"codes": ["sale", "sale."]}), json!({"owner": "alice"}))["changed"], 2);

    create(&bob, &["typo", "typo."]);
    bob.delete("urls/typo.?permanent=true").is(204);
    assert_eq!(edit(&stack.api, json!({"codes": ["typo"]}), json!({"owner": "alice"}))["changed"], 1);

    create(&bob, &["last"]);
    let handover = ["bulk", "edit", "--where-owner", "bob", "--owner", "alice", "-y"];
    let report = stack.carom(&handover).success();
    assert_says(&report, "1 matched, 1 changed");
    assert_says(&report, "1 deleted link keeps its owner. To hand it over too, restore it first.");
    stack.carom(&["bulk", "restore", "--where-owner", "bob", "-y"]).success();
    assert!(!stack.carom(&handover).success().contains("deleted"));
    alice.get("urls/bobs").is(200);
}

#[test]
fn the_console_says_what_it_dropped_in_peoples_words() {
    let stack = Stack::start();
    create(&stack.api, &["café", "p11"]);
    let browser = Browser::start();
    let open = |target: &str| browser.open(&format!("http://{}{target}", stack.edge.address));
    let expect = |text: &str| assert_says(&browser.text("main"), text);
    let end_session = || browser.devtools("Network.clearBrowserCookies", json!({}));
    let upload = |csv: &str| {
        browser.evaluate(&format!(
            "(() => {{ const chosen = new DataTransfer(); chosen.items.add(new File([{}], 'links.csv'));
                       document.querySelector('#file').files = chosen.files; return true }})()",
            json!(csv)
        ));
        browser.follow("[enctype] > button");
    };
    browser.set_time_zone("America/Los_Angeles");
    open("/-/sign-in?next=/-/%3Fsearch%3Dp11");
    browser.sign_in(&stack.admin_key);

    browser.follow("#ticked a");
    expect("Your search for “p11” does not apply here");
    browser.click("[name=all]");
    browser.follow("[value=delete]");
    expect("Delete 2 links?");
    expect("Your search for “p11” does not apply here");

    open("/-/");
    browser.click("input[name$='/caf%C3%A9']");
    browser.follow("#ticked button");
    assert_eq!(browser.value("#codes"), "https://go.example/café");
    browser.set_value("#codes", "https://go.example/café\nnope");
    browser.fill("#add_tags", "menu");
    browser.follow("[value=edit]");
    expect("Change 1 link?");
    expect(r#"Nothing matches "nope"."#);

    open("/-/link?code=p11");
    end_session();
    browser.follow("[value=save]");
    browser.sign_in(&stack.admin_key);
    expect("You were about to save the settings of the link “p11”.");
    assert!(!browser.text("main").contains("Action"));

    let csv = format!("code,url,expires\nspring,{PAGE},3/15/2097 18:00\n");
    open("/-/transfer");
    end_session();
    upload(&csv);
    expect("your file was not imported");
    browser.sign_in(&stack.admin_key);
    expect("Choose it again");

    upload(&csv.replace("3/15", "3/4"));
    expect("say which under “Order of dates”");
    upload("Foo,Bar\n1,2\n");
    expect("under “Columns”");
    assert!(!browser.text("main").contains("--"));

    upload(&csv);
    expect("Times that name no zone are read in America/Los_Angeles.");
    browser.follow("[name=job]");
    wait_for("the import", || stack.api.get("urls/spring").status == 200);
    assert_eq!(stack.api.get("urls/spring").json()["expires_at"], "2097-03-16T01:00:00Z");
}
