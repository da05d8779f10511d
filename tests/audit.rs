//! The audit log says who changed what, shows each caller only what is theirs, and holds no secret.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const OTHER: &str = "https://shop.example/other";

/// The entries on every page.
fn entries(api: &Api, query: &str) -> Vec<Value> {
    let (mut entries, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("audit?{query}{cursor}")).is(200).json();
        entries.extend(page["entries"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next_cursor"].as_str() else { return entries };
        cursor = format!("&cursor={next}");
    }
}

/// Each entry's action, with its link's code or else its subject.
fn summary(api: &Api, query: &str) -> Vec<String> {
    let line = |entry: &Value| {
        let what = entry["short_code"].as_str().or(entry["subject"].as_str());
        format!("{} {}", entry["action"].as_str().unwrap(), what.unwrap())
    };
    entries(api, query).iter().map(line).collect()
}

#[test]
fn a_links_history_says_who_changed_what_and_leads_back_to_an_earlier_destination() {
    let stack = Stack::start();
    let key = stack.api.post("keys", json!({"role": "user", "owner": "jo", "name": "laptop"})).json();
    let jo = Api::new(stack.edge.address, key["key"].as_str().unwrap());
    jo.create(json!({"long_url": PAGE, "custom_alias": "sale", "title": "<b>Sale</b>"}));
    let created = entries(&jo, "code=sale");
    assert_eq!(created[0]["actor"], json!({"kind": "key", "key_id": key["id"], "owner": "jo", "name": "laptop"}));
    assert_eq!(created[0]["after"], json!({"long_url": PAGE, "title": "<b>Sale</b>"}));
    assert_eq!(entries(&jo, ""), created);
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM audit_log WHERE subject = 'link'"), "0");

    jo.patch("urls/sale", json!({"long_url": OTHER, "title": "<b>Sale</b>"})).is(200);
    jo.patch("urls/sale", json!({"long_url": OTHER})).is(200);
    jo.patch("urls/sale", json!({"long_url": "nonsense"})).is(400);
    let history = entries(&jo, "code=sale&limit=1");
    assert_eq!(history[1..], created);
    assert_eq!(
        [&history[0]["before"], &history[0]["after"]],
        [&json!({"long_url": PAGE}), &json!({"long_url": OTHER})]
    );

    let listed = stack.carom(&["links", "history", "sale"]).success();
    assert!(listed.contains(&format!("long_url: {PAGE} -> {OTHER}")) && listed.contains("laptop"), "{listed}");
    jo.patch("urls/sale", json!({"long_url": "https://bad.example/"})).is(200);
    assert!(stack.carom(&["links", "revert", "sale"]).success().contains(OTHER));
    stack.api.post("blocklist", json!({"entry": "bad.example"})).is(201);
    stack.carom(&["links", "revert", "sale"]).fails(1, "blocklist");
    assert!(
        stack.carom(&["links", "revert", "sale", "--before", &history[0]["id"].to_string()]).success().contains(PAGE)
    );
    stack.carom(&["links", "revert", "sale", "--before", &created[0]["id"].to_string()]).fails(1, "not a change");

    let console = Session::sign_in(&stack, key["key"].as_str().unwrap());
    let refused = console.post("/-/link?code=sale", &[("action", "revert"), ("subject", "https://bad.example/")]);
    assert!(refused.is(400).body.contains("blocklist"));
    let page = console.get("/-/audit").is(200).body;
    assert!(page.contains("&lt;b&gt;Sale") && page.contains("laptop") && !page.contains("blocklist"), "{page}");
    for query in ["limit=0", "limit=1001", "cursor=x", "subject=x", "domain=none.example", "typo=1"] {
        jo.get(&format!("audit?{query}")).is(400);
    }
}

#[test]
fn each_caller_sees_only_what_is_theirs_and_nobody_sees_a_secret() {
    let stack = Stack::start();
    let admin = &stack.api;
    admin.post("domains", json!({"host": "brand.example"})).is(201);
    admin.patch("domains/brand.example", json!({"root_url": "https://jo:hunter2@shop.example/"})).is(200);
    let key = admin.post("keys", json!({"role": "user", "owner": "jo"})).json();
    let (jo, al) = (Api::new(admin.address, key["key"].as_str().unwrap()), stack.user("al"));
    let reader = stack.with_key(json!({"role": "reader", "owner": "jo"}));
    let limited = stack.with_key(json!({"role": "user", "owner": "jo", "domains": ["brand.example"]}));

    jo.create(json!({"long_url": "https://jo:hunter2@shop.example/", "custom_alias": "vault", "password": "hunter2"}));
    jo.patch("urls/vault", json!({"long_url": PAGE, "password": "hunter2 again"})).is(200);
    limited.create(json!({"long_url": PAGE, "custom_alias": "branded"}));
    al.create(json!({"long_url": PAGE, "custom_alias": "als"}));
    stack.carom(&["links", "revert", "vault"]).fails(1, "user name and password");
    assert_eq!(entries(&jo, "code=vault")[0]["after"]["password_changed"], true);

    for api in [&jo, &reader] {
        assert_eq!(summary(api, "limit=2"), ["created branded", "updated vault", "created vault"]);
    }
    assert_eq!(summary(&limited, ""), summary(&jo, ""));
    assert_eq!(summary(&limited, "code=vault&domain=default"), ["updated vault", "created vault"]);
    assert_eq!(summary(&limited, "code=branded"), ["created branded"]);
    assert_eq!(summary(admin, "domain=brand.example"), ["created branded"]);
    assert_eq!(summary(admin, "owner=al"), ["created als"]);
    assert_eq!(summary(admin, &format!("key={}", key["id"])), ["updated vault", "created vault"]);
    for (api, query) in [(&al, "code=vault"), (&al, "subject=key"), (&limited, "code=vault")] {
        assert_eq!(summary(api, query), [""; 0], "{query}");
    }
    al.get("audit?owner=jo").problem(403, "only an admin");

    let url = format!("http://jo:hunter2@{}/hook", address());
    let sink = json!({"name": "hook", "kind": "webhook", "url": url, "events": ["link.clicked"]});
    let sink = admin.post("sinks", sink).is(201).json();
    admin.delete("sinks/hook").is(204);
    admin.post("blocklist", json!({"entry": "bad.example", "reason": "a bank"})).is(201);
    admin.delete("blocklist?entry=bad.example").is(204);
    admin.delete(&format!("keys/{}", key["id"])).is(204);
    let newest = ["revoked key", "deleted blocklist", "created blocklist", "deleted sink", "created sink"];
    assert_eq!(summary(admin, "")[..5], newest);
    assert_eq!(summary(admin, "subject=domain"), ["updated domain", "created domain"]);

    admin.post("domains", json!({"host": "münchen.example"})).is(201);
    let page = Session::sign_in(&stack, &stack.admin_key).get("/-/audit").is(200).body;
    assert!(page.contains("münchen") && !page.contains("xn--"), "{page}");

    let stored = stack.postgres.sql("SELECT audit_log::text FROM audit_log");
    let all = [stored, page, admin.get("audit").body, stack.carom(&["audit"]).success()].concat();
    for secret in ["hunter2", "argon2", "carom_", sink["secret"].as_str().unwrap()] {
        assert!(!all.contains(secret), "{secret} in {all}");
    }
}

#[test]
fn pages_miss_nothing_and_entries_go_with_their_retention_or_their_link() {
    let stack = Stack::with(&["--audit-retention", "10d"], &[]);
    let admin = &stack.api;
    let links = Vec::from_iter((0..300).map(|number| json!({"long_url": PAGE, "custom_alias": format!("c{number}")})));
    admin.post("bulk", json!({"links": links})).is(200);
    for number in (0..300).step_by(30) {
        admin.patch(&format!("urls/c{number}"), json!({"title": "edited"})).is(200);
    }
    let all = entries(admin, "subject=link&limit=37");
    assert_eq!(all.len(), 310);
    assert!(all.is_sorted_by(|a, b| a["id"].as_i64() > b["id"].as_i64()));

    stack.postgres.sql(
        "UPDATE links SET changed_at = now() - interval '11 days' WHERE title IS NULL;
         UPDATE audit_log SET changed_at = now() - interval '11 days' WHERE action = 'created'",
    );
    admin.create(json!({"long_url": PAGE, "custom_alias": "new"}));
    let kept = summary(admin, "");
    assert_eq!((kept.len(), kept[0].as_str()), (11, "created new"));
    let _second = Writer::start(&stack.database_url, &["--audit-retention", "10d"]);
    wait_for("the old entries to go", || stack.postgres.sql("SELECT count(*) FROM audit_log") == "10");
    let last_old = stack.postgres.sql("SELECT seq FROM links WHERE code = 'c299'");
    wait_for("the log's start to move", || stack.postgres.sql("SELECT audit_start_rev FROM installation") == last_old);
    assert_eq!(summary(admin, ""), kept);

    // This history is too long to be wiped in the erasure's own transaction.
    stack.postgres.sql(
        "INSERT INTO audit_log (id, code, domain_id, subject, action, actor, before, after)
         SELECT -number, 'c0', 0, 'link', 'updated', 'command', '{}', '{}' FROM generate_series(1, 11000) AS number",
    );
    admin.delete("urls/c0?permanent=true").is(204);
    let unwiped = "SELECT count(*) FROM audit_log WHERE code = 'c0' AND (after IS NOT NULL OR is_unfinished)";
    wait_for("the history to be wiped", || stack.postgres.sql(unwiped) == "0");
}
