//! Users import and export their own links, within their keys' limits.

use std::time::{Duration, Instant};

use carom::transfer::import::{Format, ReadOptions, Source, read_combined};
use regex::Regex;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const OTHER: &str = "https://shop.example/b";

fn send(api: &Api, query: &str, lines: &[Value]) -> Response {
    api.call("POST", &format!("import{query}"), Vec::from_iter(lines.iter().map(Value::to_string)).join("\n"))
}

/// Imports the lines, and checks that each result has the text beside its line.
#[track_caller]
fn expect_results(api: &Api, query: &str, cases: &[(Value, &str)]) {
    let results = send(api, query, &Vec::from_iter(cases.iter().map(|(line, _)| line.clone()))).is(200).json();
    for (place, (line, expected)) in cases.iter().enumerate() {
        let result = results["results"][place].to_string();
        assert!(result.contains(expected), "{line} got {result}");
    }
}

fn export(api: &Api) -> Vec<Value> {
    api.get("export").is(200).body.lines().map(|line| line.parse().unwrap()).collect()
}

fn new_key(stack: &Stack, key: Value) -> String {
    stack.api.post("keys", key).is(201).json()["key"].as_str().unwrap().into()
}

#[test]
fn an_import_gives_a_user_no_power_that_the_key_lacks() {
    let stack = Stack::start();
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    stack.api.post("blocklist", json!({"entry": "bad.example"})).is(201);
    let (alice, bob) = (stack.user("alice"), stack.user("bob"));
    bob.create(json!({"long_url": "https://secret.example/", "custom_alias": "bobs", "forward_path": true}));
    alice.create(json!({"long_url": PAGE, "custom_alias": "locked"}));
    stack.api.patch("urls/locked", json!({"disabled": true})).is(200);

    let line = |code: &str| json!({"short_code": code, "long_url": PAGE});
    let with = |code: &str, field: &str, value: Value| {
        let mut line = line(code);
        line[field] = value;
        line
    };
    expect_results(
        &alice,
        "?overwrite=true",
        &[
            (with("mine", "owner", json!("alice")), "created"),
            (json!({"long_url": OTHER}), "short_url"),
            (with("old", "created_at", json!("2001-01-01T00:00:00Z")), "only an admin can import"),
            (with("popular", "click_count", json!(1000)), "only an admin can import"),
            (with("forged", "owner", json!("bob")), "not you"),
            (line("bobs"), "already taken"),
            (with("bobs", "deleted", json!(true)), "already taken"),
            (line("bobs."), "conflict"),
            (line("bobs/below"), "prefix"),
            (with("bobs/gone", "deleted", json!(true)), "only an admin"),
            (json!({"short_code": "bobs/closed", "disabled": true}), "prefix"),
            (json!({"short_code": "closed", "disabled": true}), "created"),
            (json!({"long_url": PAGE, "disabled": true, "locked": true}), "only an admin"),
            (line(".well-known/security.txt"), "only an admin"),
            (line("soft\u{ad}hyphen"), "refused"),
            (with("locked", "disabled", json!(false)), "only an admin"),
            (with("locking", "locked", json!(true)), "only an admin"),
            (with("phish", "long_url", json!("https://bad.example/")), "refused"),
            (with("loop", "long_url", json!("https://go.example/loop")), "loop"),
            (json!({"register": {"host": "mine.example"}}), "only an admin"),
        ],
    );
    stack.edge.catch_up().get("/bobs").leads_to("https://secret.example/");
    stack.edge.get("/bobs/gone").leads_to("https://secret.example/gone");
    stack.edge.get("/locked").is(410);
    assert_eq!((alice.codes("").len(), bob.codes("").len()), (6, 1));
    assert_eq!(alice.get("urls/popular").json()["click_count"], 0);
    assert!(!alice.get("urls/old").json()["created_at"].as_str().unwrap().starts_with("2001"));

    let moved = with("mine", "long_url", json!(OTHER));
    expect_results(&alice, "", &[(moved.clone(), "conflict"), (line("old"), "unchanged")]);
    expect_results(&alice, "?overwrite=true&dry_run=true", &[(moved.clone(), "updated")]);
    stack.edge.catch_up().get("/mine").leads_to(PAGE);
    expect_results(&alice, "?overwrite=true", &[(moved, "updated")]);
    stack.edge.catch_up().get("/mine").leads_to(OTHER);

    let limited = stack.with_key(json!({"role": "user", "domains": ["brand.example"], "quota": 2, "rate": 5}));
    let elsewhere = with("x", "domain", json!("default"));
    let cases = [(line("a"), "created"), (elsewhere, "only on"), (line("b"), "created"), (line("c"), "quota")];
    expect_results(&limited, "?dry_run=true", &cases);
    expect_results(&limited, "", &cases);
    stack.edge.catch_up().get_on("brand.example", "/a").leads_to(PAGE);
    send(&limited, "", &["d", "e", "f", "g", "h"].map(line)).problem(429, "5 links a minute");
}

#[test]
fn an_export_has_only_the_owners_links_and_the_command_brings_them_back() {
    let (stack, other) = (Stack::start(), Stack::start());
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    let key = new_key(&stack, json!({"role": "user", "owner": "alice"}));
    let alice = Api::new(stack.edge.address, &key);
    alice.create(json!({"long_url": PAGE, "custom_alias": "guarded", "password": "open sesame"}));
    alice.delete(&format!("urls{}", alice.shorten(PAGE))).is(204);
    stack.user("bob").shorten(OTHER);
    let links = Vec::from_iter((0..124).map(|n| json!({"long_url": format!("{PAGE}/{n}"), "tags": ["t"]})));
    alice.post("bulk", json!({"links": links})).is(200);

    let (own, read) = (export(&alice), export(&stack.with_key(json!({"role": "reader", "owner": "alice"}))));
    assert!(own.len() == 125 && own.iter().all(|line| line["owner"] == "alice"), "{own:?}");
    assert!(read[0]["password_hash"].is_string() && read[0]["password_hash"] != own[0]["password_hash"]);
    assert_eq!(read[1..], own[1..]);

    // The file has more links than the key may make in a minute, so the command has to wait.
    let file = run(stack.command(CAROM, &["export", "--format", "csv"]).env("CAROM_KEY", &key)).success();
    std::fs::write(other.edge.dir.path().join("links.csv"), file).unwrap();
    let slow_key = new_key(&other, json!({"role": "user", "owner": "alice", "rate": 120}));
    run(other.command(CAROM, &["import", "links.csv"]).env("CAROM_KEY", &slow_key)).success();
    let arrived = export(&Api::new(other.edge.address, &slow_key));
    let essentials = |line: &Value| ["short_code", "long_url", "tags", "password_hash"].map(|name| line[name].clone());
    assert_eq!(Vec::from_iter(arrived.iter().map(essentials)), Vec::from_iter(own.iter().map(essentials)));
}

#[test]
fn reading_an_upload_ends_at_its_deadline_and_compares_no_pattern_with_an_overlong_path() {
    let file = format!("RedirectMatch ^/a+$ {PAGE}\nRedirect /aa {PAGE}\nRedirect /{} {PAGE}\n", "a".repeat(2000));
    let taken_by_pattern = |deadline| {
        let (source, mut lines) = (Source::of_upload("rules".into(), file.as_bytes(), None, deadline)?, Vec::new());
        read_combined(&source, Format::Apache, &mut ReadOptions::default(), 3, &mut |row| {
            lines.extend(row.links.is_err_and(|why| why.contains("comes first")).then_some(row.line));
            Ok(())
        })?;
        anyhow::Ok(lines)
    };
    assert_eq!(taken_by_pattern(Instant::now() + Duration::from_secs(3600)).unwrap(), [2]);
    assert!(taken_by_pattern(Instant::now()).unwrap_err().to_string().contains("takes too long"));
}

/// A browser without scripts.
struct Session<'a> {
    stack: &'a Stack,
    cookie: String,
}

impl<'a> Session<'a> {
    fn start(stack: &'a Stack, role: &str) -> Self {
        let key = new_key(stack, json!({"role": role, "owner": "alice"}));
        let signed_in = Self { stack, cookie: String::new() }.post("/-/sign-in", &format!("key={key}")).is(303);
        let cookie = signed_in.header("set-cookie").unwrap().split(';').next().unwrap();
        Self { stack, cookie: format!("Cookie: {cookie}\r\n") }
    }

    fn get(&self, target: &str) -> Response {
        self.stack.edge.connect().request("GET", target, &self.cookie, "")
    }

    fn send(&self, target: &str, media_type: &str, body: &str) -> Response {
        let headers = format!("{}Sec-Fetch-Site: same-origin\r\nContent-Type: {media_type}\r\n", self.cookie);
        self.stack.edge.connect().request("POST", target, &headers, body)
    }

    fn post(&self, target: &str, form: &str) -> Response {
        self.send(target, "application/x-www-form-urlencoded", form)
    }

    fn upload(&self, file: &str) -> Response {
        let head = "Content-Disposition: form-data; name=\"file\"; filename=\"links.csv\"";
        self.send(
            "/-/transfer/upload",
            "multipart/form-data; boundary=cut",
            &format!("--cut\r\n{head}\r\n\r\n{file}\r\n--cut--\r\n"),
        )
    }
}

#[track_caller]
fn find(pattern: &str, page: &Response) -> String {
    let found = Regex::new(pattern).unwrap().captures(&page.body).unwrap_or_else(|| panic!("{pattern}: {}", page.body));
    found[found.len() - 1].replace("&amp;", "&")
}

#[test]
fn the_console_previews_an_upload_imports_it_once_and_offers_downloads() {
    let stack = Stack::start();
    let (user, reader) = (Session::start(&stack, "user"), Session::start(&stack, "reader"));
    let file = format!("\u{feff}Code;URL;Title\r\nsale;{PAGE};=1+1\r\nbad;javascript:<b>;\r\nshop;{OTHER};\r\n");
    reader.upload(&file).is(403);
    find("choose a file|Choose a file", &user.upload("").is(400));
    find("more than 20000 links", &user.upload(&format!("{PAGE}/{}\n", "x".repeat(20)).repeat(20_001)).is(400));

    let preview = user.upload(&file).is(200);
    find("2 to create, 0 to update, 0 unchanged, 1 refused", &preview);
    find("Line 3", &preview);
    assert_eq!(stack.links_stored(), 0);
    let confirmation = format!("job={}", find(r#"name="job" value="(\d+)""#, &preview));
    let [job, again] = [(); 2].map(|()| user.post("/-/transfer", &confirmation).is(303));
    assert_eq!(job.header("location"), again.header("location"));
    wait_for("the import", || user.get(job.header("location").unwrap()).body.contains("Ended: 2 imported"));
    stack.edge.catch_up().get("/sale").leads_to(PAGE);

    stack.user("bob").shorten("https://secret.example/");
    let page = reader.get("/-/transfer").is(200);
    let download = reader.get(&find(r#"href="([^"]*format=csv)""#, &page)).is(200);
    assert!(download.body.lines().count() == 3 && !download.body.contains(",=1+1"), "{}", download.body);
    find("0 to create, 0 to update, 2 unchanged, 0 refused", &user.upload(&download.body).is(200));
}
