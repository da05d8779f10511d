//! Keys have names and expiries, readers change nothing, and a key with one domain need not name it.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

fn listed(stack: &Stack, id: &Value) -> Value {
    stack.api.get("keys").json()["keys"].as_array().unwrap().iter().find(|key| key["id"] == *id).unwrap().clone()
}

fn yourls(stack: &Stack, key: &Value, query: &str) -> Response {
    let target = format!("/yourls-api.php?format=json&signature={}&{query}", key["key"].as_str().unwrap());
    stack.edge.get_on("go.example", &target)
}

#[test]
fn a_key_shows_its_name_prefix_and_last_use_and_stops_working_when_it_expires() {
    let stack = Stack::start();
    stack.api.post("keys", json!({"role": "user", "expires_at": 1})).problem(400, "in the past");
    stack.api.post("keys", json!({"role": "user", "name": "n".repeat(101)})).problem(400, "name");
    let args = ["keys", "create", "--role", "user", "--name", "laptop", "--expires", "1d", "--rate", "77", "--json"];
    let key: Value = stack.carom(&args).success().parse().unwrap();
    let (id, secret) = (&key["id"], key["key"].as_str().unwrap());
    assert_eq!(
        [&key["name"], &key["prefix"], &key["last_used_at"]],
        [&json!("laptop"), &json!(secret[..10]), &json!(null)]
    );

    // A key from release 0.1.0 has no prefix until it is used.
    stack.postgres.sql(&format!("UPDATE keys SET prefix = NULL WHERE id = {id}"));
    let api = Api::new(stack.edge.address, secret);
    api.get("urls").is(200);
    wait_for("the use to be recorded", || !listed(&stack, id)["last_used_at"].is_null());
    let (first_use, console) = (listed(&stack, id)["last_used_at"].take(), Session::sign_in(&stack, secret));
    let page = Session::sign_in(&stack, &stack.admin_key).get("/-/admin/keys").is(200).body;
    for list in [stack.carom(&["keys", "list"]).success(), page] {
        assert!(["laptop", "77", &secret[..10]].iter().all(|text| list.contains(text)), "{list}");
        assert!(!list.contains(&secret[..11]));
    }

    stack.postgres.sql(&format!("UPDATE keys SET expires_at = now() + interval '2.5 seconds' WHERE id = {id}"));
    let expiry: jiff::Timestamp = listed(&stack, id)["expires_at"].as_str().unwrap().parse().unwrap();
    wait_for("the expiry", || {
        let (is_over, status) = (jiff::Timestamp::now() > expiry, api.get("urls").status);
        assert!(!is_over || status == 401);
        is_over
    });
    console.get("/-/analytics").is(303);
    assert_eq!(listed(&stack, id)["last_used_at"], first_use);

    let other = stack.api.post("keys", json!({"role": "admin"})).json();
    stack.postgres.sql(&format!("UPDATE keys SET expires_at = now() WHERE id = {}", other["id"]));
    let own = stack.postgres.sql("SELECT min(id) FROM keys WHERE role = 'admin'");
    stack.api.delete(&format!("keys/{own}")).problem(409, "only admin key");
}

#[test]
fn a_reader_changes_nothing_in_the_console_or_through_the_yourls_api() {
    let stack = Stack::with(&["--yourls-api", "--anonymous"], &[]);
    let jo = stack.user("jo");
    for alias in ["sale", "gone"] {
        jo.create(json!({"long_url": PAGE, "custom_alias": alias}));
    }
    jo.patch("urls/sale", json!({"long_url": "https://shop.example/b"})).is(200);
    jo.delete("urls/gone").is(204);
    let key = stack.api.post("keys", json!({"role": "reader", "owner": "jo"})).is(201).json();
    let log = stack.api.get("audit").json();
    let unowned =
        Session::sign_in(&stack, &stack.admin_key).post("/-/admin/keys", &[("action", "add"), ("role", "reader")]);
    assert!(unowned.is(400).body.contains("whose links the key may read"));

    yourls(&stack, &key, "action=expand&shorturl=sale").is(200);
    yourls(&stack, &key, &format!("action=shorturl&url={PAGE}")).is(403);
    let console = Session::sign_in(&stack, key["key"].as_str().unwrap());
    for target in ["/-/", "/-/?state=deleted", "/-/link?code=sale", "/-/link?code=gone", "/-/audit", "/-/analytics"] {
        let page = console.get(target).is(200).body;
        for offer in
            [r#"id="shorten""#, r#"value="delete""#, r#"value="restore""#, r#"value="revert""#, r#"value="disable""#]
        {
            assert!(!page.contains(offer), "{offer} on {target}");
        }
    }
    console.post("/-/", &[("long_url", PAGE)]).is(403);
    for action in ["save", "disable", "delete", "erase", "revert"] {
        console.post("/-/link?code=sale", &[("action", action), ("subject", PAGE), ("long_url", PAGE)]).is(403);
    }
    console.post("/-/link?code=gone", &[("action", "restore")]).is(403);
    console.get("/-/admin/keys").is(403);
    assert_eq!(stack.api.get("audit").json(), log);
}

#[test]
fn a_key_with_one_domain_need_not_name_it() {
    let stack = Stack::with(&["--yourls-api"], &[]);
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    stack.user("jo").create(json!({"long_url": "https://shop.example/default", "custom_alias": "sale"}));
    let key = stack.api.post("keys", json!({"role": "user", "owner": "jo", "domains": ["brand.example"]})).json();
    let api = Api::new(stack.edge.address, key["key"].as_str().unwrap());

    let made = api.post("urls", json!({"long_url": PAGE, "custom_alias": "sale"})).is(201).json();
    let bulk = api.post("bulk", json!({"links": [{"long_url": PAGE}]})).is(200).json();
    assert_eq!([&made["domain"], &bulk["results"][0]["domain"]], ["brand.example"; 2]);
    api.post("urls", json!({"long_url": PAGE, "domain": "default"})).problem(403, "brand.example");
    assert!(yourls(&stack, &key, &format!("action=shorturl&url={PAGE}/y")).is(200).body.contains("brand.example"));
    assert_eq!(yourls(&stack, &key, "action=expand&shorturl=sale").json()["longurl"], PAGE);

    api.delete("urls/sale").is(204);
    for call in ["stats", "qr", "route"] {
        api.get(&format!("urls/sale/{call}")).problem(404, "deleted");
    }
    assert_eq!(api.post("urls/sale/restore", json!({})).is(200).json()["domain"], "brand.example");
    assert_eq!(api.patch("urls/sale", json!({"title": "t"})).is(200).json()["domain"], "brand.example");

    // The owner's link on the default domain is still within reach.
    let console = Session::sign_in(&stack, key["key"].as_str().unwrap());
    console.post("/-/link?code=sale", &[("action", "disable")]).is(303);
    assert_eq!(api.get("urls/sale?domain=default").json()["state"], "disabled");
    assert_eq!(api.get("urls/sale").json()["state"], "active");
    assert!(console.get("/-/link?code=sale").is(200).body.contains("Updated"));

    // Its own export goes back in, but nothing new on another domain does.
    let outcomes = |lines: String| {
        let results = api.call("POST", "import", lines).is(200).json()["results"].take();
        Vec::from_iter(results.as_array().unwrap().iter().map(|result| result["outcome"].clone()))
    };
    assert_eq!(outcomes(api.get("export").is(200).body), ["unchanged"; 4]);
    let new =
        [json!("new"), json!(null)].map(|code| json!({"long_url": PAGE, "domain": "default", "short_code": code}));
    assert_eq!(outcomes(format!("{}\n{}", new[0], new[1])), ["refused"; 2]);
}
