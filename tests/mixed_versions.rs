//! Carom 0.1.0 beside this version, as during an upgrade.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

fn released_edge(writer: &Writer, key: &str) -> Edge {
    Edge::launch_with(command(released_carom(), &[]), scratch(), &[writer.address], key, &[]).ready()
}

#[test]
fn a_released_edge_serves_no_link_more_openly_than_a_new_one() {
    let stack = Stack::start();
    let (old, api, sales) = (released_edge(&stack.writer, &stack.edge_key), &stack.api, stack.user("sales"));
    api.post("domains", json!({"host": "brand.example", "root_url": PAGE})).is(201);
    for alias in ["open", "disabled", "locked", "deleted", "expired", "SpringSale"] {
        sales.create(json!({"long_url": PAGE, "custom_alias": alias, "forward_query": true, "redirect_status": 307}));
    }
    sales.create(json!({"long_url": PAGE, "custom_alias": "scheduled", "starts_at": "2200-01-01T00:00:00Z"}));
    sales.create(json!({"long_url": "https://phish.example/", "custom_alias": "blocked"}));
    sales.create(json!({"long_url": PAGE, "custom_alias": "branded", "domain": "brand.example"}));
    sales.patch("urls/disabled", json!({"disabled": true})).is(200);
    api.patch("urls/locked", json!({"disabled": true})).is(200);
    sales.patch("urls/expired", json!({"expires_at": 1000})).is(200);
    sales.delete("urls/deleted").is(204);
    api.post("blocklist", json!({"entry": "phish.example"})).is(201);
    wait_for("the sweep", || stack.edge.get("/blocked").status == 410);

    for edge in [old.catch_up(), stack.edge.catch_up()] {
        edge.get("/open?a=1").is(307).leads_to("https://shop.example/a?a=1");
        for path in ["/disabled", "/locked", "/deleted", "/expired", "/blocked"] {
            assert!(!edge.get(path).is(410).body.contains("shop.example"));
        }
        edge.get("/scheduled").is(404);
        edge.get("/branded").is(404);
        edge.get_on("brand.example", "/branded").leads_to(PAGE);
        edge.get_on("brand.example", "/").leads_to(PAGE);
        edge.get_on("brand.example", "/open").is(404);
        assert_eq!(edge.metric("table_links"), 9.0);
    }
    old.get(&Api::new(old.address, &stack.admin_key).shorten(PAGE)).is(302);
    sales.expect_clicks("/open", 2);
}

#[test]
fn a_released_edge_answers_410_for_rules_splits_and_prefixes_until_it_is_upgraded() {
    const OTHER: &str = "https://shop.example/b";
    let stack = Stack::start();
    let mut edge = released_edge(&stack.writer, &stack.edge_key);
    let fields = [
        ("rules", json!([{"if": {"query": {"q": true}}, "url": OTHER}])),
        ("split", json!([{"url": OTHER, "weight": 1}])),
        ("forward_path", json!(true)),
        ("expired_url", json!(OTHER)),
    ];
    for (field, value) in fields {
        let path = stack.api.create(json!({"long_url": PAGE, "custom_alias": field}));
        (0..3).for_each(|_| drop(edge.get(&path).is(302)));
        stack.api.patch(&format!("urls{path}"), json!({field: value})).is(200);
        assert!(!edge.catch_up().get(&path).is(410).body.contains("shop.example"));
    }
    edge.get("/forward_path/b").is(404);

    edge.use_binary(CAROM);
    edge.get("/rules?q").leads_to(OTHER);
    edge.get("/split").leads_to(OTHER);
    edge.get("/forward_path/b").leads_to("https://shop.example/a/b");
    edge.get("/expired_url").leads_to(PAGE);
}

#[test]
fn a_released_installation_upgrades_writers_first_and_its_edges_then_learn_the_owners() {
    let postgres = Postgres::empty_database();
    let released =
        |args: &[&str]| run(command(released_carom(), args).args(["--database-url", &postgres.url()])).success();
    let [admin_key, edge_key] = ["admin", "edge"].map(|role| released(&["keys", "create", "--role", role]));
    let sales_key = released(&["keys", "create", "--role", "user", "--owner", "sales"]);
    let mut writer = Writer::start_binary(released_carom(), &postgres.url(), &[]);
    let sales = Api::new(writer.address, &sales_key);
    let challenge = "/.well-known/acme-challenge/token";
    for alias in ["SpringSale", "paused", &challenge[1..]] {
        sales.create(json!({"long_url": PAGE, "custom_alias": alias}));
    }
    sales.patch("urls/paused", json!({"disabled": true})).is(200);
    Api::new(writer.address, &admin_key).patch("domains/default", json!({"ignore_case": true})).is(200);
    let mut edge = released_edge(&writer, &edge_key);
    edge.get(challenge).is(302);

    writer.use_binary(CAROM);
    wait_for("the released edge to drop the challenge", || edge.get(challenge).status == 410);

    edge.use_binary(CAROM);
    edge.get("/SpringSale").leads_to(PAGE);
    edge.process.wait_for_log("the table is whole again");
    edge.get(challenge).is(404);
    edge.get("/SPRINGSALE").leads_to(PAGE);
    let export = run(command(CAROM, &["table", "export", "--data-dir"]).arg(edge.data(""))).success();
    let paused: Value = serde_json::from_str(export.lines().find(|line| line.contains("paused")).unwrap()).unwrap();
    assert_eq!(
        [&paused["owner"], &paused["long_url"], &paused["locked"]],
        [&json!("sales"), &json!(PAGE), &json!(false)]
    );
    // The migration's entries read back as this version's own do.
    let imported = run(command(CAROM, &["import", "/dev/stdin", "--overwrite"])
        .stdin(file_with(&export))
        .env("CAROM_URL", format!("http://{}", writer.address))
        .env("CAROM_KEY", &admin_key));
    assert!(imported.success().contains("0 created, 0 updated, 3 unchanged. Keys: 0 restored"));

    // It reads the feed again only once.
    edge.restart();
    edge.catch_up().get("/springsale").leads_to(PAGE);
    assert!(!edge.process.log().contains("earlier release"));
}

#[test]
fn a_released_writer_that_is_left_running_gives_edges_no_link() {
    let postgres = Postgres::empty_database();
    let released =
        |args: &[&str]| run(command(released_carom(), args).args(["--database-url", &postgres.url()])).success();
    let [admin_key, edge_key] = ["admin", "edge"].map(|role| released(&["keys", "create", "--role", role]));
    let old = Writer::start_binary(released_carom(), &postgres.url(), &[]);
    let known = Api::new(old.address, &admin_key).shorten(PAGE);
    Api::new(old.address, &admin_key).create(json!({"long_url": PAGE, "custom_alias": "A/b"}));
    let edges = [released_edge(&old, &edge_key), Edge::launch(&[old.address], &edge_key, &[]).ready()];

    let new = Writer::start(&postgres.url(), &[]);
    let api = Api::new(new.address, &admin_key);
    let guarded = api.create(json!({"long_url": PAGE, "password": "open sesame"}));
    for edge in &edges {
        edge.get(&guarded).is(503);
        edge.get(&known).leads_to(PAGE);
    }

    // The upgrade has indexed the old links for prefixes.
    api.create(json!({"long_url": PAGE, "custom_alias": "A", "forward_path": true}));
    assert_eq!(postgres.sql("SELECT code FROM links WHERE has_links_below"), "A");

    // An edge that knows both writers moves on to the new one.
    Edge::launch(&[old.address, new.address], &edge_key, &[]).ready().get(&guarded).is(200);
}

fn file_with(text: &str) -> std::fs::File {
    let file = tempfile::tempfile().unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0).unwrap();
    file
}

#[test]
fn a_released_serve_is_restored_by_this_one_from_its_dump_and_its_table() {
    let dir = scratch();
    let mut old = Serve::start_with(command(released_carom(), &[]), dir.path().join("data"), dir, &[]);
    let api = old.api();
    let [edited, paused] = [PAGE; 2].map(|url| api.shorten(url));
    let dump = "pg_dump --format=custom --username carom --host $PWD/data/run postgres > carom.dump";
    run(&mut shell(dump, old.data_dir.parent().unwrap())).success();
    let [new, new_paused] = [PAGE; 2].map(|url| api.shorten(url));
    api.patch(&format!("urls{edited}"), json!({"long_url": "https://shop.example/b"})).is(200);
    for path in [&paused, &new_paused] {
        api.patch(&format!("urls{path}"), json!({"disabled": true})).is(200);
    }
    old.get("/never-a-link").is(404);
    assert!(old.process.stop(Signal::INT).success());

    std::fs::rename(old.data_dir.join("postgres"), old.data_dir.join("postgres.old")).unwrap();
    let dump = old.data_dir.with_file_name("carom.dump");
    let serve =
        Serve::start_with(command(CAROM, &[]), old.data_dir.clone(), scratch(), &["--restore", dump.to_str().unwrap()]);
    let api = serve.api();
    serve.get(&api.shorten(PAGE)).is(302);
    serve.get(&edited).leads_to("https://shop.example/b");
    serve.get(&new).leads_to(PAGE);
    for path in [paused, new_paused] {
        serve.get(&path).is(410);
        api.patch(&format!("urls{path}"), json!({"disabled": false, "long_url": PAGE})).is(200);
        wait_for("the link to open", || serve.get(&path).status == 302);
    }
}
