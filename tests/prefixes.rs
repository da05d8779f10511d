//! Links with `forward_path`, which also answer the paths below their codes.

use std::io::{Read, Write};
use std::process::Stdio;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const FETCHES: &str = r#"fetches_total{source="writer"}"#;

fn link(alias: &str) -> Value {
    json!({"custom_alias": alias, "long_url": PAGE})
}

fn prefix(alias: &str, long_url: &str) -> Value {
    json!({"custom_alias": alias, "long_url": long_url, "forward_path": true})
}

#[test]
fn on_every_kind_of_edge_an_exact_code_wins_and_then_the_longest_prefix() {
    let cdn = ["--cdn", "generic", "--cdn-ttl", "60"];
    let mut stack = Stack::with(&[], &cdn);
    let api = stack.api.clone();
    let mut docs = prefix("docs", "https://a.example/new?v=2#top");
    docs["forward_query"] = json!(true);
    for new in [
        docs,
        prefix("docs/v1", "https://old.example"),
        link("docs/faq"),
        link("docs/café"),
        link("plain"),
        prefix("api", PAGE),
    ] {
        api.create(new);
    }
    for alias in ["docs/off", "docs/gone", "café", "alone"] {
        api.create(prefix(alias, "https://b.example/"));
    }
    api.patch("urls/docs%2Foff", json!({"disabled": true})).is(200);
    api.delete("urls/docs%2Fgone").is(204);

    let others = stack.other_kinds_of_edge(&[&cdn[..], &["--management-host", "none"]].concat());
    let long = "x/".repeat(1000);
    for edge in [stack.edge.catch_up()].into_iter().chain(&others) {
        for (target, location) in [
            ("/docs/", "https://a.example/new/?v=2#top"),
            ("/docs/a%20b/c%2Fd?q=1", "https://a.example/new/a%20b/c%2Fd?v=2&q=1#top"),
            ("/docs/v1/x?dropped", "https://old.example/x"),
            ("/docs/v1//evil.example", "https://old.example/evil.example"),
            ("/docs%2Fv1%2F@evil.example", "https://old.example/@evil.example"),
            ("/docs/v10", "https://a.example/new/v10?v=2#top"),
            ("/docs/faq/x", "https://a.example/new/faq/x?v=2#top"),
            ("/docs/FAQ", "https://a.example/new/FAQ?v=2#top"),
            ("/cafe%CC%81/%FF", "https://b.example/%FF"),
            (&format!("/alone/{long}"), &format!("https://b.example/{long}")),
        ] {
            for _ in 0..3 {
                let response = edge.get(target).is(302).leads_to(location);
                assert_eq!(response.header("cache-control"), Some("private, no-store"));
            }
        }
        edge.get("/docs/faq").leads_to(PAGE);
        edge.get("/docs/cafe%CC%81").leads_to(PAGE);
        assert!(edge.get("/docs").leads_to("https://a.example/new?v=2#top").header("surrogate-key").is_some());
        for path in ["/docs/off/a", "/docs/gone/a"] {
            edge.get(path).is(410);
        }
        for path in ["/docs/../x", "/docs/v1/%2e%2E%2fx", "/docs/a\\b", "/docsx/a", "/plain/a", "/DOCS/a", "/api/v1/x"]
        {
            edge.get(path).is(404);
        }
    }
    api.expect_clicks("/docs/v1", 3 * 3 * 3);

    api.patch("domains/default", json!({"ignore_case": true})).is(200);
    for edge in [&stack.edge].into_iter().chain(&others) {
        edge.catch_up().get("/DOCS/Ab").leads_to("https://a.example/new/Ab?v=2#top");
        edge.get("/docs/V1/Ab").leads_to("https://old.example/Ab");
        edge.get("/docs/FAQ").leads_to(PAGE);
    }

    // A bounded edge needs no writer for a prefix with nothing below it, until a link is made there.
    let [_, bounded] = &others;
    let is_held = |path| {
        let fetches = bounded.metric(FETCHES);
        bounded.get(path).is(302);
        bounded.metric(FETCHES) == fetches
    };
    wait_for("the prefixes to be stored", || is_held("/alone/a") && is_held("/docs"));
    api.create(link("alone/page"));
    bounded.catch_up();
    assert!(!is_held("/alone/a"));

    stack.edge.catch_up();
    others[0].catch_up();
    stack.writer.process.kill();
    for edge in [&stack.edge].into_iter().chain(&others) {
        edge.get("/unknown/a").is(503);
        edge.get("/docs/never-asked").leads_to("https://a.example/new/never-asked?v=2#top");
        edge.get("/alone/never-asked").leads_to("https://b.example/never-asked");
    }
    for full in [&stack.edge, &others[0]] {
        full.get("/Alone/a").leads_to("https://b.example/a");
        full.get("/cafe%CC%81/a").leads_to("https://b.example/a");
        full.get("/docs/FAQ").leads_to(PAGE);
    }
    // It may have been meant for a link that the edge does not hold.
    bounded.connect().request("POST", "/docs/never-asked", "", "password=a").is(503);
}

#[test]
fn one_owners_prefix_and_anothers_links_exclude_each_other() {
    let stack = Stack::with(&["--anonymous"], &[]);
    let (jo, kim) = (stack.user("jo"), stack.user("kim"));
    jo.create(prefix("docs", PAGE));
    jo.create(link("docs/mine"));
    for stranger in [&kim, &stack.nobody(), &stack.api] {
        stranger.post("urls", link("docs/a/login")).problem(409, "below someone else's prefix \"docs\"");
    }
    kim.create(link("docs2/a"));

    kim.create(link("blog/2030/post"));
    jo.post("urls", prefix("blog", PAGE)).problem(409, "someone else has links below");
    jo.create(link("blog"));
    jo.patch("urls/blog", json!({"forward_path": true})).problem(409, "someone else has links below");
    kim.delete("urls/blog%2F2030%2Fpost").is(204);
    jo.patch("urls/blog", json!({"forward_path": true})).is(200);

    // A prefix is refused without the feed's lock.
    kim.create(link("news/today"));
    jo.create(link("news"));
    let mut psql = Postgres::command("psql");
    let psql = psql.args(["-XqAt", &stack.postgres.url()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut psql = psql.spawn().unwrap();
    writeln!(psql.stdin.as_ref().unwrap(), "BEGIN; SELECT begin_feed_change();").unwrap();
    psql.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    let direct = Api { address: stack.writer.address, ..jo.clone() };
    direct.patch("urls/news", json!({"forward_path": true})).problem(409, "someone else has links below");
    direct.post("urls", prefix("docs2", PAGE)).problem(409, "someone else has links below");
    let job = direct.post("bulk/edit", json!({"filter": {"codes": ["news"]}, "set": {"forward_path": true}}));
    assert!(job.is(200).json()["refusals"][0]["detail"].as_str().unwrap().contains("someone else has links below"));
    drop(psql.stdin.take());
    psql.wait().unwrap();

    // A deleted prefix keeps its paths, and one that is turned off gives them up.
    jo.delete("urls/blog").is(204);
    kim.post("urls", link("blog/new")).is(409);
    jo.patch("urls/docs", json!({"forward_path": false})).is(200);
    kim.create(link("docs/theirs"));

    kim.create(link("Shop/Cart"));
    kim.create(prefix("ÜberUns", PAGE));
    kim.create(prefix("HelpCentre", PAGE));
    kim.create(link("Акции/лето"));
    kim.create(link("helpcentre/faq"));
    jo.create(link("HELPCENTRE/jo"));
    let ignore_case = || stack.api.patch("domains/default", json!({"ignore_case": true}));
    ignore_case().problem(409, "\"HELPCENTRE/jo\" would be below another owner's prefix \"HelpCentre\"");
    jo.delete("urls/HELPCENTRE%2Fjo").is(204);
    ignore_case().is(200);
    stack.edge.catch_up().get("/HelpCentre/faq").leads_to(PAGE);
    for new in [prefix("sHOP", PAGE), prefix("акции", PAGE), link("überuns/a"), link("helpcentre/a"), link("BLOG/a/b")]
    {
        let other = if new["custom_alias"] == "BLOG/a/b" { &kim } else { &jo };
        other.post("urls", new).problem(409, "someone else");
    }

    stack.nobody().post("urls", prefix("anyone", PAGE)).problem(403, "with a key");
    for (new, named) in [
        (prefix("a/b/c/d/e/f/g/h/i", PAGE), "at most 8 segments"),
        (prefix("v3/*", PAGE), "use the code \"v3\""),
        (prefix(".Well-Known", PAGE), "whole domain"),
        (prefix("mail", "mailto:jo@shop.example"), "has no host"),
        (prefix("self", "https://go.example/other"), "own hosts"),
    ] {
        jo.post("urls", new).problem(400, named);
    }

    // A loop is found through a path below a prefix.
    let mut sale = prefix("sale", PAGE);
    sale["expired_url"] = json!("https://go.example/sale/ended");
    jo.post("urls", sale.clone()).problem(400, "loop");
    sale["expired_url"] = json!("https://go.example/home");
    jo.create(sale);
    jo.post("urls", json!({"custom_alias": "home", "long_url": "https://go.example/SALE/a"})).problem(400, "loop");
    // This would loop once the prefix is turned off.
    jo.post("urls", json!({"custom_alias": "sale/b", "long_url": "https://go.example/sale/b/"})).problem(400, "loop");
}

#[test]
fn imports_and_recovery_keep_owners_apart_too() {
    let stack = Stack::start();
    stack.user("jo").create(prefix("docs", PAGE));
    stack.user("kim").create(link("blog/post"));
    let line = |code: &str, owner: &str, is_prefix: bool| {
        json!({"short_code": code, "long_url": PAGE, "owner": owner, "forward_path": is_prefix}).to_string()
    };
    let import = |mode: &str, lines: &[String]| {
        let results = stack.api.call("POST", &format!("import?{mode}"), lines.join("\n")).is(200).json();
        Vec::from_iter(results["results"].as_array().unwrap().iter().map(|result| result["outcome"] != "refused"))
    };

    let lines = [
        line("docs/a", "kim", false),
        line("docs/b", "jo", false),
        line("blog", "jo", true),
        line("first", "jo", true),
        line("first/a", "kim", false),
        line("second/a", "kim", false),
        line("second", "jo", true),
    ];
    for mode in ["dry_run=true", ""] {
        assert_eq!(import(mode, &lines), [false, true, false, true, false, true, false]);
    }
    assert_eq!(import("overwrite=true", &[line("docs/b", "kim", false), line("docs", "kim", true)]), [false, false]);

    // More links than one query reads are below one of several prefixes.
    let many = Vec::from_iter((0..1100).map(|number| line(&format!("big/{number}"), "jo", false)));
    import("", &[many, vec![line("big/last", "kim", false)]].concat());
    assert_eq!(import("", &[line("small", "jo", true), line("big", "jo", true)]), [true, false]);

    let lost = |code: &str, owner: &str, is_prefix: bool| {
        json!({"short_code": code, "long_url": PAGE, "options": {"forward_path": is_prefix}, "owner": owner, "created_at": 1000,
               "disabled": false, "locked": false, "blocked": false, "deleted": false, "generated": false})
    };
    let links = [lost("docs/lost", "kim", false), lost("blog", "jo", true), lost("docs/found", "jo", false)];
    assert_eq!(stack.api.post("recovery", json!({"links": links})).is(200).json()["superseded"], 2);
    for (path, status) in [("/docs/lost", 410), ("/blog/other", 410), ("/blog/post", 302), ("/docs/found", 302)] {
        stack.edge.catch_up().get(path).is(status);
    }
    stack.api.patch("urls/blog", json!({"disabled": false})).problem(409, "someone else has links below");
}

#[test]
fn a_prefix_and_a_link_below_it_cannot_both_be_made_at_once() {
    let stack = Stack::start();
    let second = Writer::start(&stack.postgres.url(), &[]);
    let (jo, kim) = (stack.user("jo"), stack.user("kim"));
    // In even rounds the two may share a transaction.
    for round in 0..20 {
        let kim = if round % 2 == 0 { kim.clone() } else { Api { address: second.address, ..kim.clone() } };
        let statuses = std::thread::scope(|scope| {
            let below = scope.spawn(|| kim.post("urls", link(&format!("p{round}/a"))).status);
            [jo.post("urls", prefix(&format!("p{round}"), PAGE)).status, below.join().unwrap()]
        });
        assert!(matches!(statuses, [201, 409] | [409, 201]), "{statuses:?}");
    }
}
