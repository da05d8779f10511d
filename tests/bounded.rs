//! An edge with `--table-bytes-max` holds new and popular links, and fetches the others.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const OTHER: &str = "https://shop.example/b";
const LIMIT: &str = "CAROM_TABLE_BYTES_MAX";
/// Holds about 2,000 of the numbered links.
const LIMIT_BYTES: u64 = 1 << 20;
const BOUNDED: [&str; 2] = ["--table-bytes-max", "1048576"];
const LONG_URL_SQL: &str = "'https://shop.example/' || number || '/' || repeat('x', 180)";
const FETCHES: &str = r#"fetches_total{source="writer"}"#;

fn long_url(number: usize) -> String {
    format!("https://shop.example/{number}/{}", "x".repeat(180))
}

fn check(edge: &Edge, numbers: impl IntoIterator<Item = usize>) {
    check_numbered(edge.address, numbers, |number, response| drop(response.leads_to(&long_url(number))));
}

/// How many of these links the edge serves while it has no writer. It must answer the others with 503.
fn count_held(edge: &Edge, numbers: impl IntoIterator<Item = usize>) -> usize {
    let numbers = Vec::from_iter(numbers);
    let responses = numbers.iter().zip(visit_numbered(edge.address, &numbers));
    let served = responses.filter(|(_, response)| response.status != 503);
    served.map(|(&number, response)| response.leads_to(&long_url(number))).collect::<Vec<_>>().len()
}

fn bounded_edge(stack: &Stack) -> Edge {
    Edge::launch(&[stack.writer.address], &stack.edge_key, &BOUNDED).ready()
}

fn table(edge: &Edge, action: &str) -> Output {
    run(command(CAROM, &["table", action, "--data-dir"]).arg(edge.data("")))
}

/// A file that is deleted while this runs counts as empty.
fn disk_bytes(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_bytes(&entry.path()),
        Ok(metadata) => metadata.blocks() * 512,
        Err(_) => 0,
    });
    sizes.sum()
}

#[test]
fn every_link_is_served_and_every_edit_applied_within_the_limit() {
    for server in ["edge", "serve"] {
        run(&mut command(CAROM, &[server, "--table-bytes-max", "1048575"])).fails(2, "at least 1048576");
    }

    let mut stack = Stack::with(&[], &BOUNDED);
    let (dir, is_done) = (stack.edge.data("table"), AtomicBool::new(false));
    let most_bytes = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let (mut most_bytes, started) = (0, Instant::now());
            while !is_done.load(Relaxed) && started.elapsed() < 2 * PATIENCE {
                most_bytes = most_bytes.max(disk_bytes(&dir));
                std::thread::sleep(Duration::from_millis(10));
            }
            most_bytes
        });
        stack.postgres.add_numbered(0..6000, LONG_URL_SQL);
        check(&stack.edge, 0..6000);

        // Every link that the table holds triples in size, and one becomes larger than a whole shard.
        let padding = |number| "y".repeat(if number == 5999 { 30_000 } else { 400 });
        stack
            .postgres
            .edit_numbered("true", "long_url || repeat('y', CASE WHEN number = 5999 THEN 30000 ELSE 400 END)");
        check_numbered(stack.edge.catch_up().address, 0..6000, |number, response| {
            response.leads_to(&(long_url(number) + &padding(number)));
        });
        is_done.store(true, Relaxed);
        watcher.join().unwrap()
    });
    assert!((LIMIT_BYTES * 3 / 4..=LIMIT_BYTES * 5 / 4).contains(&most_bytes), "{most_bytes}");
    assert!(stack.edge.metric("table_evictions_total") > 0.0 && stack.edge.metric(FETCHES) > 0.0);

    let reported = || stack.api.get("edges").json()["edges"][0].take();
    wait_for("the edge to report", || reported()["fetches"].as_f64() >= Some(8000.0));
    let edge = reported();
    assert!(edge["bounded"] == true && edge["evictions"].as_u64() > Some(0), "{edge}");
    assert!((0.01..0.5).contains(&edge["hit_ratio"].as_f64().unwrap()), "{edge}");
    let listed = stack.carom(&["edges"]).success();
    assert!(listed.contains("HIT RATIO") && listed.contains("bounded") && listed.contains('%'), "{listed}");

    // A new link is held although nobody has requested it.
    wait_for("a new link to be held", || {
        let (path, fetches) = (stack.api.shorten(PAGE), stack.edge.metric(FETCHES));
        stack.edge.catch_up().get(&path).leads_to(PAGE);
        stack.edge.metric(FETCHES) == fetches + 1.0
    });
    stack.writer.process.kill();
    stack.edge.get("/never-a-link").is(503);
}

#[test]
fn popular_links_outlast_an_import_a_crawl_and_a_restart() {
    let mut stack = Stack::with(&[], &BOUNDED);
    stack.postgres.add_numbered(0..200, LONG_URL_SQL);
    for _ in 0..10 {
        check(stack.edge.catch_up(), 0..200);
    }
    assert!(stack.edge.process.stop(Signal::TERM).success());
    // Only what the edge has saved can now say which links are popular.
    stack.postgres.sql("DELETE FROM click_totals");
    stack.edge.restart();

    // The popular links are the oldest, so by age alone they would be the first to go.
    let mut links = 200;
    wait_for("evictions", || {
        stack.postgres.add_numbered(links..links + 2000, LONG_URL_SQL);
        links += 2000;
        stack.edge.catch_up().metric("table_evictions_total") > 600.0
    });
    check(&stack.edge, 200..links.min(6000));

    stack.writer.process.kill();
    stack.edge.restart();
    assert_eq!(count_held(&stack.edge, 0..200), 200);
    assert!(count_held(&stack.edge, 200..links.min(6000)) < 3000);
}

#[test]
fn a_new_edge_is_ready_at_once_has_the_domains_and_warms_itself_with_the_most_clicked_links() {
    let mut stack = Stack::start();
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "sale"}));
    stack.api.create(json!({"long_url": OTHER, "custom_alias": "sale", "domain": "brand.example"}));
    stack.edge.process.kill();
    stack.postgres.add_numbered(0..25_000, LONG_URL_SQL);
    stack.postgres.sql(
        "INSERT INTO click_totals (clicks, domain_id, partition, code)
         SELECT CASE WHEN n % 50 = 0 THEN 100 + n ELSE 1 + n % 3 END, 0, n % 256, 'n' || n FROM generate_series(0, 24999) AS n",
    );

    // With no writer it knows no domain, and so answers for no link.
    stack.writer.process.kill();
    let edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &BOUNDED);
    edge.get_on("brand.example", "/sale").is(503);
    Client::connect(edge.admin).get("/readyz").is(503);
    stack.writer.restart();
    let mut edge = edge.ready();
    edge.get_on("brand.example", "/sale").leads_to(OTHER);

    edge.process.wait_for_log("warmed up");
    wait_for("the table to fill", || edge.catch_up().metric("table_links") > 1500.0);
    assert!(edge.metric("table_links") < 3000.0);
    stack.writer.process.kill();
    // A link may find its shard full. By chance alone, about 40 of these 500 would be held.
    assert!(count_held(&edge, (0..25_000).step_by(50)) >= 400);

    // A domain that was added while the edge was away is known before its first link is fetched.
    edge.process.kill();
    stack.writer.restart();
    stack.postgres.sql("DELETE FROM edges");
    let api = Api::new(stack.writer.address, &stack.admin_key);
    api.post("domains", json!({"host": "later.example"})).is(201);
    api.create(json!({"long_url": OTHER, "custom_alias": "sale", "domain": "later.example"}));
    edge.restart();
    edge.get_on("later.example", "/sale").leads_to(OTHER);
    edge.get("/sale").leads_to(PAGE);
}

#[test]
fn near_spellings_find_what_they_find_on_a_full_edge() {
    let stack = Stack::start();
    let encode =
        |text: &str| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string();
    let add = |api: &Api, alias: &str| {
        api.create(json!({"long_url": format!("{PAGE}/{}", encode(alias)), "custom_alias": alias}))
    };
    let aliases =
        "tea tea. SpringSale Café ΟΔΟΣ TwinSisters twinSISTERS Ab aB Menu menu OurOffers İzmir xY7kQ2z Gone GONe Wow!";
    let crowd = (0..8).map(|capital| "crowdedcode"[..capital].to_owned() + &"CROWDEDCODE"[capital..]);
    for alias in aliases.split(' ').map(String::from).chain(crowd.clone()) {
        add(&stack.api, &alias);
    }
    add(&stack.user("other"), "ourOFFERS");
    for deleted in ["ourOFFERS", "GONe"].map(String::from).into_iter().chain(crowd.skip(1)) {
        stack.api.delete(&format!("urls/{deleted}")).is(204);
    }

    let mut paths = vec!["/%00".to_owned(), "/%FF.".into(), format!("/{}", "a".repeat(600)), "/CAFE%CC%81".into()];
    for alias in aliases.split(' ').chain(["crowdedcode"]) {
        for form in [alias.into(), alias.to_lowercase(), alias.to_uppercase()] {
            paths.extend(["", ").", "-"].map(|end| format!("/{}", encode(&(form.clone() + end)))));
        }
    }
    let bounded = bounded_edge(&stack);
    for ignore_case in [false, true] {
        stack.api.patch("domains/default", json!({"ignore_case": ignore_case})).is(200);
        for path in &paths {
            let [expected, got] = [&stack.edge, &bounded].map(|edge| {
                let response = edge.get(path);
                (response.status, ["location", "cache-control"].map(|name| response.header(name).map(String::from)))
            });
            assert_eq!(got, expected, "{path} with ignore_case {ignore_case}");
        }
    }
    bounded.get("/SPRINGSALE.").leads_to(&format!("{PAGE}/SpringSale"));
    bounded.get("/XY7KQ2Z").leads_to(&format!("{PAGE}/xY7kQ2z"));
}

#[test]
fn a_scan_is_slowed_and_stores_nothing_while_real_links_get_through() {
    const CONNECTIONS: usize = 200;
    let stack = Stack::start();
    stack.postgres.add_numbered(0..200, LONG_URL_SQL);
    let args = [&BOUNDED[..], &["--trusted-proxy", "127.0.0.0/8"]].concat();
    let edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &args).ready();
    let request =
        |path: String, address: &str| format!("GET /{path} HTTP/1.1\r\nHost: h\r\nX-Forwarded-For: {address}\r\n\r\n");

    let (mut scanners, started) = (Vec::from_iter((0..CONNECTIONS).map(|_| edge.connect())), Instant::now());
    let mut lookups = 0.0;
    for round in 0..40 {
        for (number, scanner) in scanners.iter_mut().enumerate() {
            scanner.send(request(format!("guess-{round}-{number}"), "192.0.2.1"));
        }
        // One real link is requested from the scanner's own address.
        for (number, address) in [(2 * round, "192.0.2.1"), (2 * round + 1, "198.51.100.1")] {
            edge.connect().send(request(format!("n{number}"), address)).read().leads_to(&long_url(number));
        }
        for scanner in &mut scanners {
            scanner.read().is(404);
            lookups += 1.0;
        }
    }

    assert!(lookups <= 2000.0 * started.elapsed().as_secs_f64() + 1000.0, "{:?}", started.elapsed());
    wait_for("only the real links to be stored", || edge.metric("table_links") == 80.0);
    assert_eq!(edge.metric("table_evictions_total"), 0.0);
}

#[test]
fn a_request_waits_for_a_writer_that_starts_just_after_the_edge() {
    let mut stack = Stack::with(&[], &BOUNDED);
    stack.edge.catch_up();
    assert!(stack.edge.process.stop(Signal::TERM).success());
    stack.writer.process.kill();
    stack.edge.restart();

    // On a slow machine the request's deadline may pass first, but it is never refused at once.
    let (mut client, asked) = (stack.edge.connect(), Instant::now());
    client.send("GET /missing HTTP/1.1\r\nHost: h\r\n\r\n");
    stack.writer.restart();
    assert!(client.read().status == 404 || asked.elapsed().as_millis() >= 1500);
}

#[test]
fn links_that_are_too_large_for_one_fetch_come_in_several() {
    let stack = Stack::with(&[], &BOUNDED);
    stack.postgres.add_numbered(0..400, "'https://shop.example/' || number || repeat('x', 32000)");
    check_numbered(stack.edge.catch_up().address, 0..400, |number, response| {
        response.leads_to(&format!("https://shop.example/{number}{}", "x".repeat(32_000)));
    });
    assert_eq!(stack.edge.metric("table_links"), 0.0);
}

#[test]
fn an_edge_that_is_far_behind_reads_only_the_edits() {
    let mut stack = Stack::with(&[], &["--table-bytes-max", "100000000"]);
    let paths = [0; 3].map(|_| stack.api.shorten(PAGE));
    stack.edge.catch_up();
    stack.edge.process.kill();
    let api = Api::new(stack.writer.address, &stack.admin_key);
    for (round, path) in paths.iter().enumerate() {
        stack.postgres.add_numbered(1000 * round..1000 * (round + 1), LONG_URL_SQL);
        api.patch(&format!("urls{path}"), json!({"long_url": OTHER})).is(200);
        stack.postgres.change("SELECT setval('revs', nextval('revs') + 70000)");
    }

    stack.edge.restart();
    check(&stack.edge, [2999]);
    wait_for("the edits", || paths.iter().all(|path| stack.edge.get(path).header("location") == Some(OTHER)));
    assert_eq!(stack.edge.metric(FETCHES), 1.0);
    assert!(stack.edge.metric("table_links") <= 4.0);
}

#[test]
fn an_edge_changes_between_full_and_bounded_and_is_never_taken_for_whole() {
    let mut stack = Stack::start();
    stack.user("sales");
    stack.postgres.add_numbered(0..5000, LONG_URL_SQL);
    stack.edge.catch_up();
    stack.edge.set_variable(LIMIT, Some(BOUNDED[1]));
    stack.edge.restart();
    check(&stack.edge, 0..5000);
    wait_for("the table to shrink", || disk_bytes(&stack.edge.data("table")) < LIMIT_BYTES * 5 / 4);
    let entries =
        |edge: &Edge| table(edge, "export").stdout.lines().filter(|line| line.starts_with(r#"{"entry""#)).count();
    let all_entries: usize = stack.postgres.sql("SELECT count(*) FROM feed_entries").parse().unwrap();
    assert_eq!(entries(&stack.edge), all_entries);

    // Damaged shards are emptied, not downloaded, and the entries that were in them come back.
    assert!(stack.edge.process.stop(Signal::TERM).success());
    for shard in 0..48 {
        fs::remove_file(stack.edge.data(&format!("table/{shard:02}.records"))).unwrap();
    }
    stack.edge.restart();
    wait_for("the repair", || table(&stack.edge, "verify").code == Some(0) && entries(&stack.edge) == all_entries);
    assert!(stack.edge.metric("table_links") < 3000.0);
    let exported = table(&stack.edge, "export");
    assert!(exported.stderr.contains("may not be everything"), "{exported:?}");
    assert!(exported.success().ends_with(r#""bounded":true}"#));

    // Without the limit and without a writer, a link that was evicted still gets a 503, and never a 404.
    stack.writer.process.kill();
    stack.edge.set_variable(LIMIT, None);
    stack.edge.restart();
    assert!((1..3000).contains(&count_held(&stack.edge, 0..5000)));
    stack.writer.restart();
    wait_for("the whole table", || {
        check(&stack.edge, (0..5000).step_by(50));
        stack.edge.metric("table_bounded") == 0.0
    });
    check(stack.edge.catch_up(), 0..5000);
    wait_for("the checkpoint", || table(&stack.edge, "verify").stderr.is_empty());

    stack.writer.process.kill();
    stack.edge.restart();
    assert_eq!(count_held(&stack.edge, 0..5000), 5000);
}

#[test]
fn after_a_restore_a_bounded_edge_keeps_what_it_holds_and_gives_it_back() {
    let mut stack = Stack::with_own_postgres(&[], &[]);
    stack.postgres.add_numbered(0..5000, LONG_URL_SQL);
    let (sales, dir) = (stack.user("sales"), scratch());
    run(shell("carom backup carom.backup", dir.path()).env("CAROM_DATABASE_URL", stack.postgres.url())).success();

    // This edge starts after the owner was made, so it has the owner's name only by reading the earlier entries.
    let mut bounded = bounded_edge(&stack);
    let new = sales.shorten(PAGE);
    stack.api.patch("urls/n7", json!({"long_url": OTHER})).is(200);
    wait_for("the earlier entries", || table(bounded.catch_up(), "export").stdout.contains(r#""owner":"sales""#));
    stack.edge.catch_up();

    stack.postgres.sql("CREATE DATABASE restored");
    let url = format!("postgres://carom@{}/restored", stack.postgres.address);
    run(&mut shell(&format!("tar -xOf carom.backup database.dump | pg_restore --no-owner --dbname {url}"), dir.path()))
        .success();
    stack.writer.use_database(&url);
    bounded.process.wait_for_log("the database lacks commits");
    bounded.restart();
    bounded.get(&new).leads_to(PAGE);
    bounded.get("/n7").leads_to(OTHER);
    // The restored database's version of a link may be out of date, so it is not served.
    bounded.get("/n8").is(503);
    bounded.get("/never-a-link").is(503);
    assert!(stack.carom(&["edges"]).stderr.contains("recover from every edge"));

    // A table that is far over a new limit loses nothing either.
    stack.edge.set_variable(LIMIT, Some(BOUNDED[1]));
    stack.edge.restart();
    stack.edge.process.wait_for_log("the database lacks commits");
    assert_eq!(count_held(&stack.edge, 8..5000), 4992);

    let recovered = stack.import("table", table(&bounded, "export").success() + "\n", &["--overwrite"]);
    assert!(!recovered.stderr.contains("every change"), "{recovered:?}");
    let summary = recovered.success();
    assert!(summary.contains("1 created, 1 updated") && summary.contains("may not be everything"), "{summary}");
    sales.get(&format!("urls{new}")).is(200);
    wait_for("the edge to follow again", || bounded.get("/n8").status == 302);
    bounded.get("/n7").leads_to(OTHER);
    bounded.get(&new).leads_to(PAGE);
    assert_eq!(stack.edge.metric("table_evictions_total"), 0.0);
}

#[test]
fn behind_a_released_writer_held_links_work_and_the_others_get_503() {
    let postgres = Postgres::empty_database();
    let released =
        |args: &[&str]| run(command(released_carom(), args).args(["--database-url", &postgres.url()])).success();
    let [admin_key, edge_key] = ["admin", "edge"].map(|role| released(&["keys", "create", "--role", role]));
    let mut writer = Writer::start_binary(released_carom(), &postgres.url(), &[]);
    let api = Api::new(writer.address, &admin_key);
    let path = api.shorten(PAGE);

    let mut fresh = Edge::launch(&[writer.address], &edge_key, &BOUNDED);
    fresh.process.wait_for_log("upgrade the writers");
    fresh.get(&path).is(503);

    // A table that 0.1.0 wrote opens as a bounded one, and still gets its edits.
    let mut edge =
        Edge::launch_with(command(released_carom(), &[]), scratch(), &[writer.address], &edge_key, &[]).ready();
    assert!(edge.process.stop(Signal::TERM).success());
    edge.set_variable(LIMIT, Some(BOUNDED[1]));
    edge.use_binary(CAROM);
    edge.process.wait_for_log("upgrade the writers");
    edge.get(&path).leads_to(PAGE);
    edge.get("/never-a-link").is(503);
    api.patch(&format!("urls{path}"), json!({"long_url": OTHER})).is(200);
    wait_for("the edit", || edge.get(&path).header("location") == Some(OTHER));
    let links = Vec::from_iter((0..1000).map(|number| json!({"long_url": format!("{PAGE}/{number:0>1500}")})));
    api.post("bulk", json!({"links": links})).is(200);
    wait_for("room to be made", || edge.metric("table_evictions_total") > 0.0);

    writer.use_binary(CAROM);
    for edge in [&edge, &fresh] {
        edge.catch_up().get(&path).leads_to(OTHER);
        wait_for("the link's owner", || table(edge, "export").stdout.contains(r#""owner":"admin""#));
    }
}

#[test]
fn a_purge_waits_for_a_bounded_edge_and_serve_takes_the_option() {
    let serve = Serve::start(&[&BOUNDED[..], &["--cdn", "generic", "--cdn-ttl", "600"]].concat());
    let (api, address) = (serve.api(), serve.address);
    let path = api.shorten(PAGE);
    serve.get(&path).leads_to(PAGE);
    wait_for("the edge to report", || api.get("edges").json()["edges"][0]["state"] == "following");
    assert_eq!(api.get("edges").json()["edges"][0]["bounded"], true);

    // Like a CDN, this fetches the link again as soon as it is purged.
    let (fetched, link) = (std::sync::mpsc::channel(), path.clone());
    let cache = Mock::start(move |_| {
        let _ = fetched.0.send(Client::connect(address).get(&link));
        ("200 OK", Vec::new())
    });
    api.call("PUT", "domains/default/cdn", json!({"urls": [cache.url()]})).is(200);
    api.patch(&format!("urls{path}"), json!({"long_url": OTHER})).is(200);
    fetched.1.recv_timeout(PATIENCE).unwrap().leads_to(OTHER);
}
