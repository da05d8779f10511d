//! `--overwrite` changes what a file gives, and nothing else.

use crate::harness::*;
use crate::importing::{counts, link};

const PAGE: &str = "https://store.example/spring";

/// A link with every setting away from its default. An admin has disabled and so locked it.
fn furnish(stack: &Stack, owner: &Api, code: &str) -> Value {
    owner.create(json!({
        "long_url": PAGE, "custom_alias": code, "title": "Spring", "tags": ["a"], "redirect_status": 308,
        "forward_query": true, "starts_at": "2020-01-01T00:00:00Z", "expires_at": "2999-01-01T00:00:00Z",
    }));
    stack.api.patch(&format!("urls/{code}"), json!({"disabled": true})).is(200);
    stored(stack, code)
}

fn stored(stack: &Stack, code: &str) -> Value {
    let columns = "long_url, title, tags, redirect_status, forwards_query AS forward_query, starts_at, expires_at, \
                   disabled, locked, blocked, deleted, owner_id";
    let sql = format!("SELECT to_json(link) FROM (SELECT {columns} FROM links WHERE code = '{code}') AS link");
    stack.postgres.sql(&sql).parse().unwrap()
}

fn with(mut link: Value, changes: &Value) -> Value {
    link.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    link
}

#[test]
fn an_absent_column_changes_nothing_and_an_empty_one_clears() {
    let stack = Stack::start();
    let owner = stack.user("jo");
    for (column, empty, expected) in [
        ("title", json!(null), json!({"title": null})),
        ("tags", json!([]), json!({"tags": null})),
        ("redirect_status", json!(null), json!({"redirect_status": 302})),
        ("forward_query", json!(false), json!({"forward_query": false})),
        ("starts_at", json!(null), json!({"starts_at": null})),
        ("expires_at", json!(null), json!({"expires_at": null})),
        ("disabled", json!(false), json!({"disabled": false, "locked": false})),
        ("locked", json!(false), json!({"locked": false})),
    ] {
        let codes = ["csv", "jsonl", "api"].map(|way| format!("{way}-{column}"));
        let before = codes.each_ref().map(|code| furnish(&stack, &owner, code));
        let line = |code: &str| json!({"short_code": code, "long_url": PAGE, column: empty}).to_string();
        // This is Carom's own CSV with most of its columns taken out.
        let csv = format!("short_code,long_url,click_count,origin,{column}\n{},{PAGE},0,elsewhere,", codes[0]);
        stack.import("f.csv", csv, &["--overwrite"]).success();
        stack.import("f.jsonl", line(&codes[1]), &["--overwrite"]).success();
        stack.api.call("POST", "import?overwrite=true", line(&codes[2])).is(200);
        for (code, before) in codes.iter().zip(before) {
            assert_eq!(stored(&stack, code), with(before, &expected), "{code}");
        }
    }

    // What a format does by default is for new links. Only the user's own --status overwrites.
    let before = furnish(&stack, &owner, "tea");
    for (name, text) in [
        ("two.csv", "short_code,long_url\ntea,TARGET"),
        ("open.csv", "code,url,password\ntea,TARGET,"),
        ("cloudflare.csv", "go.example/tea,TARGET"),
        ("_redirects", "/tea TARGET"),
        ("f.json", r#"[{"slug":"tea","url":"TARGET"}]"#),
    ] {
        let target = format!("https://store.example/{name}?a");
        stack.import(name, text.replace("TARGET", &target), &["--overwrite"]).success();
        assert_eq!(stored(&stack, "tea"), with(before.clone(), &json!({"long_url": target})));
    }
    stack.import("_redirects", format!("/tea {PAGE}"), &["--overwrite", "--status", "307"]).success();
    assert_eq!(stored(&stack, "tea"), with(before, &json!({"redirect_status": 307})));

    let ran = stack.import("f.csv", format!("code,url,expires\ntea,{PAGE},2019-01-01"), &["--overwrite", "--json"]);
    assert!(ran.stdout.contains("expire before it starts"), "{ran:#?}");
}

#[test]
fn an_export_restores_each_link_exactly() {
    let stack = Stack::start();
    let owner = stack.user("jo");
    owner.create(json!({"long_url": PAGE, "custom_alias": "plain"}));
    let before = [furnish(&stack, &owner, "full"), stored(&stack, "plain")];
    for format in ["jsonl", "csv"] {
        let export = stack.carom(&["export", "--format", format]).success();
        let everything = json!({
            "title": "New", "tags": ["b"], "redirect_status": 301, "forward_query": true, "disabled": true,
            "starts_at": "2021-01-01T00:00:00Z", "expires_at": "2888-01-01T00:00:00Z",
        });
        stack.api.patch("urls/plain", everything).is(200);
        stack.api.patch("urls/full", json!({"disabled": false, "title": null, "expires_at": null})).is(200);
        assert_eq!(counts(&stack.import("f", export, &["--overwrite", "--json"])), [0, 2, 0, 0, 0]);
        assert_eq!([stored(&stack, "full"), stored(&stack, "plain")], before, "{format}");
    }
}

#[test]
fn a_deleted_line_deletes_disabled_and_blocked_links_too() {
    let stack = Stack::start();
    furnish(&stack, &stack.user("jo"), "off");
    stack.api.create(json!({"long_url": "https://bad.example/", "custom_alias": "blocked"}));
    stack.api.post("blocklist", json!({"entry": "bad.example"})).is(201);
    wait_for("the link to be blocked", || stored(&stack, "blocked")["blocked"] == true);

    let lines =
        ["off", "blocked"].map(|code| json!({"short_code": code, "deleted": true, "disabled": true}).to_string());
    assert_eq!(counts(&stack.import("f.jsonl", lines.join("\n"), &["--json"])), [0, 0, 0, 2, 0]);
    assert_eq!(counts(&stack.import("f.jsonl", lines.join("\n"), &["--json", "--overwrite"])), [0, 2, 0, 0, 0]);
    stack.api.get("urls/off").is(404);
    stack.api.get("urls/blocked").is(404);
}

#[test]
fn a_link_that_the_source_has_closed_since_is_a_conflict() {
    let stack = Stack::start();
    stack.import("f.csv", format!("code,url\noff,{PAGE}\nended,{PAGE}"), &[]).success();
    let later = format!("code,url,disabled,expires\noff,{PAGE},yes,\nended,{PAGE},no,2020-01-01");
    assert_eq!(counts(&stack.import("f.csv", &later, &["--json"])), [0, 0, 0, 2, 0]);
    assert_eq!(counts(&stack.import("f.csv", &later, &["--json", "--overwrite"])), [0, 2, 0, 0, 0]);
    assert_eq!(counts(&stack.import("f.csv", &later, &["--json"])), [0, 0, 2, 0, 0]);
}

#[test]
fn the_lines_of_a_table_with_no_header_clear_expiries_and_enable_nothing() {
    let stack = Stack::start();
    let owner = stack.user("jo");
    for is_whole_file in [true, false] {
        let [open, closed, off, new] = ["open", "closed", "off", "new"].map(|name| format!("{name}-{is_whole_file}"));
        let before = furnish(&stack, &owner, &open);
        owner.create(json!({"long_url": PAGE, "custom_alias": closed, "redirect_status": 301}));
        let closed_before = stored(&stack, &closed);
        owner.create(json!({"long_url": PAGE, "custom_alias": off}));
        owner.patch(&format!("urls/{off}"), json!({"disabled": true})).is(200);
        let off_before = stored(&stack, &off);
        let lines = [
            json!({"short_code": off, "redirect_status": 302, "disabled": true}),
            json!({"short_code": open, "long_url": PAGE, "redirect_status": 302}),
            json!({"short_code": closed, "redirect_status": 302, "disabled": true}),
            json!({"short_code": new, "redirect_status": 302, "disabled": true}),
        ];
        let lines = lines.map(|line| format!("{line}\n")).concat();

        if is_whole_file {
            stack.import("f.jsonl", lines + r#"{"edge":"00000000000000aa"}"#, &["--overwrite"]).success();
        } else {
            // As the `carom import` of 0.1.0 sends them, without the last line, while the edge is ahead.
            stack.postgres.sql(
                "INSERT INTO edges (id, name, state, rev, seen_at, nonce) VALUES ('aa', '', 'ahead', 1, now(), 1)",
            );
            stack.api.call("POST", "import?dry_run=false&overwrite=true", lines).is(200);
            stack.postgres.sql("DELETE FROM edges WHERE id = 'aa'");
        }
        let cleared = json!({"redirect_status": 302, "forward_query": false, "starts_at": null, "expires_at": null});
        assert_eq!(stored(&stack, &open), with(before, &cleared));
        assert_eq!(stored(&stack, &closed), with(closed_before, &json!({"disabled": true, "locked": true})));
        assert_eq!(stored(&stack, &off), off_before);

        assert_eq!(link(&stack, &new)["state"], "disabled");
        stack.api.patch(&format!("urls/{new}"), json!({"long_url": PAGE, "disabled": false})).is(200);
        stack.edge.catch_up().get(&format!("/{new}")).leads_to(PAGE);
    }
}
