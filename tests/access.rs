//! Who may do what.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

#[test]
fn every_endpoint_admits_only_its_roles() {
    let stack = Stack::with(&["--anonymous", "--anonymous-rate", "1000", "--failed-sign-in-rate", "1000"], &[]);
    let theirs = stack.nobody().post("urls", json!({"long_url": PAGE})).json();
    let token = Api::new(stack.edge.address, theirs["manage_token"].as_str().unwrap());
    let (owner, stranger) = (stack.user("owner"), stack.user("stranger"));
    let reader = stack.with_key(json!({"role": "reader", "owner": "owner"}));
    let [edge, wrong] = [&stack.edge_key, "carom_wrong"].map(|key| Api::new(stack.edge.address, key));
    // The statuses for: an admin, the link's owner, another user, an edge, another link's token, nobody, a wrong key.
    let callers = [&stack.api, &owner, &stranger, &edge, &token, &stack.nobody(), &wrong];
    let admin_only = |status| [status, 403, 403, 403, 403, 401, 401];
    let member = |status| [status, status, status, 403, 403, 401, 401];
    let own_link = |status| [status, status, 404, 403, 404, 401, 401];
    let endpoints = [
        ("post", "urls", json!({"long_url": PAGE}), [201, 201, 201, 403, 403, 201, 401]),
        ("post", "bulk", json!({"links": []}), [200, 200, 200, 403, 403, 401, 401]),
        ("get", "urls", json!({}), [200, 200, 200, 403, 403, 401, 401]),
        ("get", "urls/{code}", json!({}), own_link(200)),
        ("get", "urls/{code}/stats", json!({}), own_link(200)),
        ("get", "urls/{code}/qr", json!({}), own_link(200)),
        ("get", "urls/{code}/route", json!({}), own_link(200)),
        ("get", "stats", json!({}), [200, 200, 200, 403, 403, 401, 401]),
        ("post", "login-links", json!({}), [201, 201, 201, 403, 403, 401, 401]),
        ("patch", "urls/{code}", json!({"title": "t"}), own_link(200)),
        ("delete", "urls/{code}", json!({}), own_link(204)),
        ("post", "urls/{code}/restore", json!({}), own_link(409)),
        ("get", "audit", json!({}), [200, 200, 200, 403, 403, 401, 401]),
        ("post", "keys", json!({"role": "admin"}), admin_only(201)),
        ("get", "keys", json!({}), admin_only(200)),
        ("delete", "keys/{id}", json!({}), admin_only(404)),
        ("post", "domains", json!({"host": "brand.example"}), admin_only(201)),
        ("get", "domains", json!({}), admin_only(200)),
        ("get", "domains/{host}", json!({}), admin_only(200)),
        ("patch", "domains/{host}", json!({}), admin_only(200)),
        ("put", "domains/{host}/cdn", json!({}), admin_only(400)),
        ("get", "domains/{host}/cdn", json!({}), admin_only(404)),
        ("delete", "domains/{host}/cdn", json!({}), admin_only(204)),
        ("post", "cdn-hits", json!({"id": "a", "hits": []}), admin_only(200)),
        ("delete", "domains/{host}", json!({}), admin_only(204)),
        ("get", "certificates", json!({}), admin_only(200)),
        ("get", "certificates/{host}", json!({}), admin_only(404)),
        ("post", "certificates/{host}/renew", json!({}), admin_only(404)),
        ("post", "blocklist", json!({"entry": "bad.example"}), admin_only(201)),
        ("get", "blocklist", json!({}), admin_only(200)),
        ("delete", "blocklist?entry=bad.example", json!({}), admin_only(204)),
        (
            "post",
            "sinks",
            json!({"name": "hook", "kind": "webhook", "url": format!("http://{}", address())}),
            admin_only(201),
        ),
        ("post", "event-tails", json!({}), admin_only(201)),
        ("get", "event-tails/{id}", json!({}), admin_only(404)),
        ("delete", "event-tails/{id}", json!({}), admin_only(204)),
        ("get", "sinks", json!({}), admin_only(200)),
        ("get", "sinks/{name}", json!({}), admin_only(200)),
        ("patch", "sinks/{name}", json!({}), admin_only(200)),
        ("post", "sinks/{name}/test", json!({}), admin_only(200)),
        ("delete", "sinks/{name}", json!({}), admin_only(204)),
        ("post", "import", json!({}), member(200)),
        ("get", "import/limits", json!({}), member(200)),
        ("get", "abuse", json!({}), admin_only(200)),
        ("get", "abuse/{code}", json!({}), admin_only(200)),
        ("post", "abuse/{code}/decisions", json!({"action": "disable"}), admin_only(200)),
        ("delete", "abuse/{code}/decisions", json!({}), admin_only(409)),
        ("post", "recovery", json!({}), admin_only(200)),
        ("get", "export", json!({}), member(200)),
        ("post", "bulk/edit", json!({"filter": {"tag": "none"}, "set": {"title": "t"}}), member(200)),
        ("post", "bulk/delete", json!({"filter": {"tag": "none"}}), member(200)),
        ("post", "bulk/restore", json!({"filter": {"tag": "none"}}), member(200)),
        ("get", "bulk/jobs", json!({}), member(200)),
        ("get", "bulk/jobs/{id}", json!({}), member(404)),
        ("post", "bulk/jobs/{id}/stop", json!({}), member(404)),
        ("get", "edges", json!({}), admin_only(200)),
        ("post", "edges/{id}/dismiss", json!({}), admin_only(404)),
    ];
    for (method, path, body, expected) in &endpoints {
        let statuses = callers.map(|caller| {
            let path = path
                .replace("{code}", &owner.shorten(PAGE)[1..])
                .replace("{id}", "999")
                .replace("{name}", "hook")
                .replace("{host}", "brand.example");
            caller.call(&method.to_uppercase(), &path, body).status
        });
        assert_eq!(statuses, *expected, "{method} {path}");

        // A reader reads what its owner can, and may sign in to the console.
        let path = path.replace("{code}", &owner.shorten(PAGE)[1..]).replace(['{', '}'], "");
        let is_read = *method == "get" && path != "import/limits";
        let status = if is_read || path == "login-links" { expected[1] } else { 403 };
        assert_eq!(reader.call(&method.to_uppercase(), &path, body).status, status, "a reader: {method} {path}");
    }
    for path in ["/edge/v1/feed", "/edge/v1/clicks", "/edge/v1/clicked", "/edge/v1/tls"] {
        let statuses = callers
            .map(|caller| Client::connect(stack.writer.address).request("POST", path, &caller.headers, "{}").status);
        assert_eq!(statuses, [403, 403, 403, 400, 403, 401, 401], "{path}");
    }

    let document = stack.nobody().get("openapi.json").is(200).json();
    assert!(document["openapi"].as_str().unwrap().starts_with("3.1"));
    let methods = |(path, item): (&String, &Value)| {
        item.as_object().unwrap().keys().map(|method| format!("{method} {path}")).collect::<Vec<_>>()
    };
    let mut described: Vec<String> = document["paths"].as_object().unwrap().iter().flat_map(methods).collect();
    let mut tested: Vec<String> = endpoints
        .iter()
        .map(|(method, path, ..)| format!("{method} /api/v1/{}", path.split('?').next().unwrap()))
        .collect();
    described.sort();
    tested.sort();
    assert_eq!(described, tested);
}

#[test]
fn an_owner_keeps_their_links_when_their_key_is_replaced() {
    let stack = Stack::with_own_postgres(&[], &[]);
    let second = Writer::start(&stack.postgres.url(), &[]);
    let key = |args: &[&str]| {
        stack
            .carom(&[&["keys", "create", "--role", "user", "--json"], args].concat())
            .success()
            .parse::<Value>()
            .unwrap()
    };
    let api = |key: &Value| Api::new(second.address, key["key"].as_str().unwrap());
    let (old, other) = (key(&[]), key(&[]));
    let code = api(&old).shorten(PAGE)[1..].to_owned();
    assert!(api(&other).codes("").is_empty() && stack.api.codes("").is_empty());
    api(&other).get("urls?owner=*").problem(403, "admin");

    stack.carom(&["keys", "revoke", &old["id"].to_string()]).success();
    wait_for("the other writer to refuse it", || api(&old).get("urls").status == 401);
    assert_eq!(api(&key(&["--owner", old["owner"].as_str().unwrap()])).codes(""), [code]);
    let listed = stack.carom(&["keys", "list"]).success();
    assert!(listed.lines().count() == 6 && !listed.contains(&old["key"].as_str().unwrap()[..11]), "{listed}");
    let logs = [&stack.writer.process, &second.process, &stack.edge.process, stack.postgres.process.as_ref().unwrap()]
        .map(Process::log)
        .concat();
    assert!(
        !logs.contains(&stack.admin_key)
            && !logs.contains(&stack.edge_key)
            && !logs.contains(old["key"].as_str().unwrap())
    );
}

#[test]
fn a_key_keeps_to_its_quota_and_its_domains() {
    let stack = Stack::start();
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    let api = stack.with_key(json!({"role": "user", "quota": 5, "domains": ["Brand.example"]}));
    api.post("urls?domain=default", json!({"long_url": PAGE})).problem(403, "only on: brand.example");
    let links =
        json!([{"long_url": PAGE, "custom_alias": "a"}, {"long_url": PAGE, "custom_alias": "a"}, {"long_url": PAGE}]);
    api.post("bulk?domain=brand.example", json!({"links": links})).is(200);
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let racers: Vec<_> = (0..10)
            .map(|_| scope.spawn(|| api.post("urls?domain=brand.example", json!({"long_url": PAGE})).status))
            .collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!([201, 403].map(|status| statuses.iter().filter(|&&found| found == status).count()), [3, 7]);
    assert_eq!((stack.links_stored(), &stack.api.get("keys").json()["keys"][2]["quota_used"]), (5, &json!(5)));
}

#[test]
fn an_anonymous_link_is_managed_by_its_token_alone() {
    let stack = Stack::with(&["--anonymous"], &[]);
    let create = || stack.nobody().post("urls", json!({"long_url": PAGE, "reuse": true})).is(201).json();
    let (link, other) = (create(), create());
    assert_ne!(link["short_code"], other["short_code"]);
    let (token, path) =
        (link["manage_token"].as_str().unwrap(), format!("urls/{}", link["short_code"].as_str().unwrap()));
    let api = Api::new(stack.edge.address, token);
    assert_eq!(api.get(&path).is(200).json().get("manage_token"), None);
    api.get(&format!("{path}/stats")).is(200);
    Api::new(stack.edge.address, &format!("{}AAAA{}", &token[..12], &token[16..])).get(&path).is(401);

    let disguised = json!({"long_url": "https://bank.example@phish.example/"});
    stack.nobody().post("urls", disguised.clone()).problem(400, "credentials");
    api.patch(&path, disguised.clone()).problem(400, "credentials");
    stack.api.post("urls", disguised).is(201);
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    stack.nobody().post("urls", json!({"long_url": PAGE, "domain": "brand.example"})).is(403);

    stack.api.patch(&path, json!({"disabled": true})).is(200);
    api.patch(&path, json!({"disabled": true})).is(200);
    api.patch(&path, json!({"disabled": false})).problem(403, "admin");
    api.delete(&path).is(204);
}

#[test]
fn the_api_answers_only_on_the_management_host() {
    let mut serve = Serve::start(&["--management-host", "Admin.example"]);
    let link = json!({"long_url": PAGE, "custom_alias": "a"});
    serve.api().post("urls", link.clone()).is(404);
    serve.api().with("Host: admin.EXAMPLE.:8443").post("urls", link).is(201);
    serve.get("/a").is(302);
    run(command(CAROM, &["stats", "a", "--data-dir"]).arg(&serve.data_dir)).success();
    serve.process.stop(Signal::TERM);

    let stack = Stack::with(&[], &["--management-host", "none"]);
    stack.api.with("Host: none").get("urls").is(404);
    let writer = Writer::start(&stack.postgres.url(), &["--management-host", "admin.example"]);
    let direct = Api::new(writer.address, &stack.admin_key);
    direct.get("urls").is(404);
    direct.with("Host: admin.example").get("urls").is(200);
}
