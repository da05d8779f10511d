//! A link works on every edge as soon as it is acknowledged, and a 404 is always true.

use std::collections::HashSet;

use crate::harness::*;

#[test]
fn a_thousand_new_links_each_work_at_once() {
    let stack = Stack::start();
    let (mut creator, mut visitor) = (Client::connect(stack.writer.address), stack.edge.connect());
    for number in 0..1000 {
        // Made behind the edge's back, so that only the feed can tell it.
        let long_url = format!("https://shop.example/{number}");
        let link = creator
            .request("POST", "/api/v1/urls", &stack.api.headers, &json!({"long_url": long_url}).to_string())
            .is(201)
            .json();
        visitor.get(&format!("/{}", link["short_code"].as_str().unwrap())).leads_to(&long_url);
    }
}

#[test]
fn two_writers_never_repeat_a_code_and_the_edge_misses_none() {
    let stack = Stack::start();
    let second = Writer::start(&stack.postgres.url(), &[]);
    let links: Vec<(String, String)> = std::thread::scope(|scope| {
        let create = |thread: usize| {
            let (api, mut visitor) =
                (Api::new([stack.writer.address, second.address][thread % 2], &stack.admin_key), stack.edge.connect());
            scope.spawn(move || {
                let links = (0..150)
                    .map(|number| format!("https://shop.example/{thread}/{number}"))
                    .map(|long_url| (api.shorten(&long_url), long_url));
                // Following some as they come keeps the edge reading the feed in the thick of the commits.
                links
                    .inspect(|(path, long_url)| {
                        if thread < 4 {
                            visitor.get(path).leads_to(long_url);
                        }
                    })
                    .collect::<Vec<_>>()
            })
        };
        (0..12).map(create).collect::<Vec<_>>().into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(links.iter().map(|(path, _)| path).collect::<HashSet<_>>().len(), 1800);
    let mut visitor = stack.edge.connect();
    links.iter().for_each(|(path, long_url)| drop(visitor.get(path).leads_to(long_url)));
}

#[test]
fn an_edge_is_unready_and_never_says_404_until_it_has_synced() {
    let mut stack = Stack::start();
    let path = stack.api.shorten("https://shop.example/a");
    stack.writer.process.kill();
    let edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &[]);
    Client::connect(edge.admin).get("/healthz").is(200);
    Client::connect(edge.admin).get("/readyz").is(503);
    let answer = edge.get(&path).is(503);
    assert_eq!((answer.header("retry-after"), answer.header("cache-control")), (Some("1"), Some("private, no-store")));
    stack.writer.restart();
    let edge = edge.ready();
    Client::connect(edge.admin).get("/readyz").is(200);
    Client::connect(stack.writer.admin).get("/readyz").is(200);
    edge.get(&path).is(302);
}

#[test]
fn a_new_edge_syncs_across_many_pages() {
    let stack = Stack::start();
    let (big, file) = (format!("https://shop.example/{}", "x".repeat(30_000)), stack.edge.dir.path().join("links"));
    for _ in 0..3 {
        stack.api.post("bulk", json!({"links": vec![json!({"long_url": big}); 100]})).is(200);
    }
    run(stack.command(LOADGEN, &["--seed", "25000", "--duration", "0", "--save"]).arg(&file)).success();
    let edge = stack.another_edge();
    run(command(
        LOADGEN,
        &["--url", &format!("http://{}", edge.address), "--mix", "each", "--duration", "60", "--links"],
    )
    .arg(&file))
    .success();
    for code in stack.postgres.sql("SELECT code FROM links WHERE length(long_url) > 1000").lines() {
        edge.get(&format!("/{code}")).leads_to(&big);
    }
}

#[test]
fn edits_tombstones_and_domains_travel_in_the_feed() {
    let mut stack = Stack::with(&[], &["--cores", "0"]);
    for alias in ["sale", "sale.", "other"] {
        stack.api.create(json!({"long_url": "https://old.example/", "custom_alias": alias}));
    }
    (0..10).for_each(|_| drop(stack.edge.get("/sale").leads_to("https://old.example/")));
    stack.postgres.change(
        "INSERT INTO domains (host, rev) VALUES ('brand.example', nextval('revs'));
         INSERT INTO links (rev, seq, owner_id, created_at, domain_id, code, long_url)
         SELECT rev, rev, 1, now(), 1, 'sale', 'https://brand.example/' FROM nextval('revs') AS rev",
    );
    stack.postgres.edit_links("long_url = 'https://new.example/'", "code = 'sale' AND domain_id = 0");
    stack.postgres.edit_links("long_url = NULL", "code = 'sale.'");
    stack.edge.catch_up();
    let check = |edge: &Edge| {
        let on = |host, path| edge.get_on(host, path);
        on("anything.example", "/sale").leads_to("https://new.example/");
        on("Brand.Example.:8443", "/sale").leads_to("https://brand.example/");
        assert_ne!(on("brand.example", "/other").status, 302);
        edge.get("/sale.").is(410);
    };
    check(&stack.edge);
    stack.edge.get("/sale.)").is(410);
    stack.writer.process.kill();
    stack.edge.restart();
    check(&stack.edge);
}
