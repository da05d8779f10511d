//! A deleted link can be restored for 30 days. After that it is erased, and an admin can use its code again.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const OTHER: &str = "https://shop.example/other";

fn create(api: &Api, alias: &str, long_url: &str) -> Response {
    api.post("urls", json!({"long_url": long_url, "custom_alias": alias}))
}

fn restore(api: &Api, code: &str) -> Response {
    api.call("POST", &format!("urls/{code}/restore"), "")
}

#[test]
fn a_restored_link_has_its_options_and_statistics_until_its_thirty_days_are_over() {
    let stack = Stack::start();
    let (jo, al) = (stack.user("jo"), stack.user("al"));
    let rules = json!([{"if": {"os": ["ios"]}, "url": OTHER}]);
    jo.create(json!({"long_url": PAGE, "custom_alias": "sale", "title": "Poster", "tags": ["print"], "rules": rules}));
    jo.create(json!({"long_url": PAGE, "custom_alias": "vault", "password": "open sesame", "max_clicks": 5}));
    create(&jo, "old", PAGE).is(201);
    stack.edge.get("/sale").is(302);
    stack.expect_clicks(1);
    let before = ["sale", "vault"].map(|code| jo.get(&format!("urls/{code}")).json());

    for code in ["sale", "vault", "old"] {
        jo.delete(&format!("urls/{code}")).is(204);
    }
    stack.edge.catch_up().get("/sale").is(410);
    jo.get("urls/sale").problem(404, "can be restored until");
    assert!(!al.get("urls/sale").is(404).body.contains("deleted"));
    create(&al, "sale", PAGE).problem(409, "already taken by a deleted link");
    create(&stack.api, "sale", PAGE).problem(409, "its owner can restore it");
    assert!(jo.codes("").is_empty() && al.codes("state=deleted").is_empty());
    assert_eq!(jo.codes("state=deleted&limit=2"), ["old", "vault", "sale"]);
    for filter in ["search=poster", "tag=print", "search=go.example/sale"] {
        assert_eq!(jo.codes(&format!("state=deleted&{filter}")), ["sale"]);
    }
    assert!(!stack.api.get("export").body.contains(PAGE));

    stack.postgres.sql(
        "UPDATE links SET changed_at = now() - interval '29 days 23 hours';
         UPDATE links SET changed_at = now() - interval '30 days 1 minute' WHERE code = 'old'",
    );
    wait_for("the old link to be erased", || jo.codes("state=deleted") == ["vault", "sale"]);
    stack.wait_for_folds();
    restore(&jo, "old").problem(404, "erased");
    assert!(!stack.api.get("audit?code=old").is(200).body.contains(PAGE));

    restore(&al, "sale").is(404);
    let mut statuses = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| restore(&jo, "sale").status)).map(|thread| thread.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409]);
    assert_eq!([jo.get("urls/sale").json(), restore(&jo, "vault").is(200).json()], before);
    assert_eq!(jo.get("stats").json()["top_links"][0]["short_code"], "sale");
    assert_eq!(jo.codes("search=poster"), ["sale"]);
    stack.edge.catch_up().get("/sale").leads_to(PAGE);
    assert!(stack.edge.get("/vault").is(200).body.contains("password"));

    stack.carom(&["links", "delete", "sale"]).success();
    assert!(stack.carom(&["links", "list", "--owner", "jo", "--state", "deleted"]).success().contains("/sale"));
    assert!(stack.carom(&["links", "restore", "https://go.example/sale"]).success().contains(PAGE));
    let console = Session::sign_in(&stack, &stack.admin_key);
    assert!(console.get("/-/link?code=sale").is(200).body.contains("owned by <bdi>jo<"));
    stack.carom(&["links", "delete", "sale", "--permanent"]).fails(0, "Erased sale");
    stack.carom(&["links", "restore", "sale"]).fails(1, "erased");

    stack.carom(&["shorten", OTHER, "--alias", "sale"]).fails(0, "was an erased link's");
    let form = [("long_url", OTHER), ("custom_alias", "old"), ("reuse_code", "on")];
    assert!(console.post("/-/", &form[..2]).is(409).body.contains(r#"name="reuse_code""#));
    stack.api.get("urls/old").is(404);
    console.post("/-/", &form).is(303);
    assert_eq!(stack.api.get("urls/old").json()["long_url"], OTHER);
}

#[test]
fn a_restore_is_checked_like_an_edit_and_lifts_no_lock() {
    let stack = Stack::with(&["--anonymous"], &[]);
    let (jo, al) = (stack.user("jo"), stack.user("al"));
    create(&jo, "listed", "https://bad.example/").is(201);
    create(&jo, "there", PAGE).is(201);
    create(&jo, "back", "https://go.example/there").is(201);
    for alias in ["docs/page", "locked", "taken-down"] {
        create(&jo, alias, PAGE).is(201);
    }
    stack.api.patch("urls/locked", json!({"disabled": true})).is(200);
    for code in ["listed", "back", "docs%2Fpage", "locked"] {
        jo.delete(&format!("urls/{code}")).is(204);
    }
    stack.api.delete("urls/taken-down").is(204);

    stack.api.post("blocklist", json!({"entry": "bad.example"})).is(201);
    jo.patch("urls/there", json!({"long_url": "https://go.example/back"})).is(200);
    al.create(json!({"long_url": PAGE, "custom_alias": "docs", "forward_path": true}));
    restore(&jo, "listed").problem(400, "blocklist");
    restore(&jo, "back").problem(400, "loop");
    restore(&jo, "docs%2Fpage").problem(409, "someone else's prefix");
    restore(&jo, "taken-down").problem(403, "only an admin");
    for code in ["taken-down", "locked"] {
        jo.delete(&format!("urls/{code}?permanent=true")).problem(403, "only an admin can erase");
    }
    assert_eq!(restore(&stack.api, "taken-down").is(200).json()["locked"], false);
    assert_eq!(restore(&jo, "locked").is(200).json()["state"], "disabled");
    jo.patch("urls/locked", json!({"disabled": false})).problem(403, "admin");

    let anonymous = create(&stack.nobody(), "mine", PAGE).is(201).json();
    let bearer = Api::new(stack.edge.address, anonymous["manage_token"].as_str().unwrap());
    bearer.delete("urls/mine").is(204);
    restore(&bearer, "mine").is(200);

    // One report makes no case, and must go all the same.
    let form = "link=https://go.example/mine&category=spam&details=it+leads+to+shop.example";
    stack.edge.connect().request("POST", "/-/report", "", form);
    let reports = || stack.postgres.sql("SELECT count(*) FROM abuse_reports");
    assert_eq!(reports(), "1");
    bearer.delete("urls/mine?permanent=true").is(204);
    assert_eq!(reports(), "0");

    let admin = stack.api.with("Idempotency-Key: once");
    let made = create(&admin, "mine", OTHER).is(201).json();
    assert_eq!(create(&admin, "mine", OTHER).is(201).json(), made);
    create(&stack.api, "mine", PAGE).problem(409, "already taken;");
    bearer.get("urls/mine").is(404);
}

#[test]
fn an_admin_uses_an_erased_links_code_again_and_nothing_of_that_link_carries_over() {
    let stack = Stack::start();
    let (jo, al) = (stack.user("jo"), stack.user("al"));
    let others = stack.other_kinds_of_edge(&[]);
    jo.create(json!({"long_url": PAGE, "custom_alias": "sale", "title": "Private plan"}));
    others.iter().for_each(|edge| drop(edge.get("/sale").is(302)));
    jo.expect_clicks("/sale", 2);
    jo.patch("urls/sale", json!({"max_clicks": 50})).is(200);

    al.delete("urls/sale?permanent=true").is(404);
    jo.delete("urls/sale?permanent=yes").is(400);
    jo.delete("urls/sale?permanent=true").is(204);
    create(&jo, "sale", OTHER).problem(409, "only an admin");
    let twice =
        json!({"links": [{"long_url": OTHER, "custom_alias": "sale"}, {"long_url": PAGE, "custom_alias": "sale"}]});
    let results = stack.api.post("bulk", twice).is(200).json()["results"].take();
    assert_eq!([&results[0]["long_url"], &results[1]["status"]], [&json!(OTHER), &json!(409)]);

    let line = json!({"short_code": "sale", "long_url": OTHER, "owner": "al"});
    stack.import("handover.jsonl", line.to_string(), &["--overwrite"]).success();
    stack.wait_for_folds();
    let link = al.patch("urls/sale", json!({"max_clicks": 9})).is(200).json();
    assert_eq!([&link["click_count"], &link["clicks_used"], &link["title"]], [&json!(0), &json!(0), &json!(null)]);
    assert_eq!([&al.get("urls/sale/stats").json()["clicks"], &al.get("stats").json()["clicks"]], [0, 0]);
    assert_eq!(jo.get("stats").json()["deleted_links"]["clicks"], 2);
    al.patch("urls/sale", json!({"max_clicks": null})).is(200);
    for edge in others.iter().chain([&stack.edge]) {
        wait_for("the new link", || edge.get("/sale").header("location") == Some(OTHER));
    }

    let actions = |api: &Api| {
        let page = api.get("audit?code=sale").is(200);
        assert!(!page.body.contains(PAGE) && !page.body.contains("Private"), "{}", page.body);
        json!(Vec::from_iter(page.json()["entries"].as_array().unwrap().iter().map(|entry| &entry["action"])))
    };
    assert_eq!(actions(&jo), json!(["erased", "updated", "created"]));
    assert_eq!(actions(&al), json!(["updated", "updated", "updated", "created"]));
    assert_eq!(actions(&stack.api).as_array().unwrap().len(), 7);
    assert!(!jo.get("audit").body.contains(OTHER));
}

#[test]
fn the_console_undoes_a_delete_and_goes_back_to_an_earlier_destination() {
    let stack = Stack::start();
    create(&stack.api, "sale", PAGE).is(201);
    stack.api.patch("urls/sale", json!({"long_url": OTHER})).is(200);
    let (browser, base) = (Browser::start(), format!("http://{}", stack.edge.address));
    browser.open(&format!("{base}/-/link?code=sale"));
    browser.fill("#key", &stack.admin_key);
    browser.follow("main form button");
    let confirm = |action: &str| {
        browser.click(&format!("details.confirm:has(button[value={action}]) summary"));
        browser.follow(&format!("button[value={action}]"));
    };

    confirm("revert");
    assert_eq!(stack.api.get("urls/sale").json()["long_url"], PAGE);
    confirm("delete");
    assert!(browser.text(".undo").contains("is deleted"));
    browser.follow(".undo button");
    assert!(browser.text(".done").contains("restored") && browser.text("#history").contains("Restored"));

    confirm("delete");
    browser.click("input[name=state]");
    browser.follow("form[role=search] button");
    browser.follow("ul.links a.short");
    assert!(browser.text(".notice").contains("can be restored until"));
    confirm("erase");
    assert!(browser.text(".done").contains("erased") && browser.text("#links").contains("No deleted links"));
}
