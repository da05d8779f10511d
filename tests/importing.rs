//! Links arrive whole from each format, once, and nothing vanishes silently.

use crate::harness::*;

const PAGE: &str = "https://store.example/spring";

pub fn link(stack: &Stack, code: &str) -> Value {
    stack.api.get(&format!("urls/{code}")).is(200).json()
}

pub fn summary(ran: &Output) -> Value {
    ran.stdout.parse().unwrap_or_else(|_| panic!("{ran:#?}"))
}

/// Created, updated, unchanged, in conflict and refused.
pub fn counts(ran: &Output) -> [u64; 5] {
    ["created", "updated", "unchanged", "conflicts", "refused"].map(|name| summary(ran)[name].as_u64().unwrap())
}

#[test]
fn each_format_is_recognised_and_carries_what_it_has() {
    let stack = Stack::start();
    let dated = json!({"created_at": "2023-04-05T06:07:00Z", "click_count": 1234});
    let cases = [
        (
            "csv",
            "Slug,Target,Name,Created,Hits\nCODE,PAGE,Spring,2023-04-05 06:07,\"1,234\"",
            json!([dated, {"title": "Spring"}]),
        ),
        (
            "bitly",
            "Link,Custom Link,Date created,Title,Destination URL,Engagements,Status\nbit.ly/3xYz,https://go.example/CODE,2023-04-05T06:07:00+0000,\"A, b\",PAGE,1234,active",
            json!([dated, {"title": "A, b"}]),
        ),
        (
            "yourls",
            "keyword,url,title,timestamp,ip,clicks\nCODE,PAGE,NULL,2023-04-05 06:07:00,192.0.2.1,1234",
            json!([dated, {"title": null}]),
        ),
        ("yourls", "source,target,hits\n/CODE/,PAGE,1234", json!([{"click_count": 1234}])),
        (
            "shlink",
            "createdAt,domain,shortCode,shortUrl,longUrl,title,tags,visits\n2023-04-05T08:07:00+02:00,,CODE,https://go.example/CODE,PAGE,,\"a, b\",1234",
            json!([dated, {"tags": ["a, b"]}]),
        ),
        ("shlink", "Long URL;Short code;Domain;Title;Tags\nPAGE;CODE;go.example;;a|b", json!([{"tags": ["a", "b"]}])),
        (
            "shlink",
            r#"{"shortUrls":{"data":[],"pagination":{}}}{"shortUrls":{"data":[{"shortCode":"CODE","longUrl":"PAGE","dateCreated":"2023-04-05T06:07:00Z","visitsSummary":{"total":1234},"tags":["a|b"],"meta":{"validUntil":"2999-01-01T00:00:00Z","maxVisits":null},"forwardQuery":true}]}}"#,
            json!([dated, {"tags": ["a|b"], "forward_query": true, "expires_at": "2999-01-01T00:00:00Z"}]),
        ),
        (
            "kutt",
            r#"{"total":1,"data":[{"address":"CODE","target":"PAGE","description":"'=Spring","password":false,"visit_count":1234,"created_at":"2023-04-05T06:07:00.000Z"}]}"#,
            json!([dated, {"title": "'=Spring"}]),
        ),
        (
            "dub",
            "Short link,Destination URL,Clicks,Created at,Tags\nhttps://go.example/CODE,PAGE,1234,2023-04-05T06:07:00.000Z,\"'-5%, b\"",
            json!([dated, {"tags": ["-5%", "b"]}]),
        ),
        ("cloudflare", "go.example/CODE,PAGE", json!([{"redirect_status": 301}])),
        (
            "cloudflare",
            "https://go.example/CODE,PAGE,307,TRUE",
            json!([{"redirect_status": 307, "forward_query": true}]),
        ),
        ("nginx", "map $uri $to {\n  default '';\n  /CODE\n \"PAGE\"; # note\n}", json!([{"redirect_status": 302}])),
        ("haproxy", "# note\n/CODE   PAGE", json!([{"forward_query": false}])),
        ("rewritemap", "/CODE /spring # note", json!([{"redirect_status": 302, "forward_query": false}])),
        ("apache", "Redirect permanent /CODE \"PAGE\"", json!([{"redirect_status": 301, "forward_query": true}])),
        (
            "golink",
            r#"{"Short":"CODE","Long":"PAGE","Created":"2023-04-05T06:07:00Z"}"#,
            json!([{"forward_query": true}]),
        ),
        (
            "firebase",
            "Short link,Deep link (link),Android package name (apn),iOS fallback link (ifl)\nhttps://x.example/CODE,PAGE,,",
            json!([]),
        ),
        (
            "redirection",
            "source,target,regex,code,type,hits,title,status\n/CODE,PAGE,0,307,url,1234,,active",
            json!([{"redirect_status": 307, "click_count": 1234}]),
        ),
        ("csv", "from,to,code\n/CODE,PAGE,308", json!([{"redirect_status": 308}])),
        ("netlify", "/CODE  /spring  301!", json!([{"redirect_status": 301, "forward_query": true}])),
        ("pairs", "/CODE;PAGE", json!([])),
        ("json", r#"[{"key":"CODE","url":"PAGE","tags":[{"name":"a"}]}]"#, json!([{"tags": ["a"]}])),
    ];
    for (number, (format, text, expected)) in cases.into_iter().enumerate() {
        let text = text.replace("CODE", &format!("00{number}")).replace("PAGE", PAGE);
        let ran = stack.import("file", text, &["--json", "--domain", "default", "--base-url", "https://store.example"]);
        assert_eq!((ran.code, &summary(&ran)["format"]), (Some(0), &json!(format)), "{ran:#?}");
        stack.edge.get(&format!("/00{number}")).leads_to(PAGE);
        let link = link(&stack, &format!("00{number}"));
        for (field, value) in expected.as_array().unwrap().iter().flat_map(|fields| fields.as_object().unwrap()) {
            // The click above may or may not have arrived.
            assert!(link[field] == *value || field == "click_count" && link[field] == 1235, "{format} {field}: {link}");
        }
    }
    assert_eq!((&link(&stack, "3xYz")["long_url"], &link(&stack, "3xYz")["click_count"]), (&json!(PAGE), &json!(0)));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let stack = Stack::start();
    let clean = "code,url,title,created,clicks\n007,https://a.example/?q=a%2Fb,Café,2024-03-09,1250\nb,https://b.example/#top,,2024-11-23,0\n";
    stack.import("clean.csv", clean, &[]).success();
    let utf_16 =
        [0xfeff].into_iter().chain(clean.replace(',', "\t").encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let latin_1: Vec<u8> = clean.chars().map(|c| c as u8).collect();
    let variants: [(Vec<u8>, &[&str]); 9] = [
        (format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(), &[]),
        (format!("sep=;\r{}", clean.replace(',', ";").replace('\n', "\r").replace("1250", "1.250")).into(), &[]),
        (format!("Our links,,,,\nExported in 2025\n\n{},,,,\n\n", clean.replace("\nb", "\n,,,,\nb")).into(), &[]),
        (" CLICKS ,Created (UTC),Title,Long URL,Short_Code\n\"1,250\",03/09/2024,Café,https://a.example/?q=a%2Fb,007\n0,11/23/2024,,https://b.example/#top,b".into(), &[]),
        (clean.replace("2024-03-09", "9 March 2024").replace("2024-11-23", "23.11.2024").into(), &[]),
        (clean.replace("2024-03-09", "09/03/2024").into(), &["--date-order", "dmy"]),
        (clean.replace("code,url", "Kurz,Ziel").into(), &["--column", "code=Kurz", "--column", "url=2"]),
        (utf_16, &[]),
        (latin_1.clone(), &["--encoding", "windows-1252"]),
    ];
    for (content, args) in variants {
        // With --overwrite, any difference from the clean file would be an update.
        let ran = stack.import("variant.csv", &content, &[args, &["--overwrite", "--json"]].concat());
        assert_eq!(counts(&ran), [0, 0, 2, 0, 0], "{}", String::from_utf8_lossy(&content));
    }
    stack.import("x.csv", latin_1, &[]).fails(1, "line 2, is not UTF-8").fails(1, "--encoding");
    stack
        .import("x.csv", clean.replace("2024-03-09", "03/04/2024"), &[])
        .fails(1, "03/04/2024")
        .fails(1, "--date-order");
    stack.import("x.csv", clean.replace("code,", "kurz,"), &[]).fails(1, "--column code=");
    stack.import("x.csv", clean.replace("Café", "\"Café"), &[]).fails(1, "line 2: a quote");
    stack.import("x.csv", "one,two\nthree,four\n", &[]).fails(1, "--format");
    assert_eq!(stack.links_stored(), 2);
}

#[test]
fn an_unregistered_host_stops_the_import_before_anything_changes() {
    let stack = Stack::start();
    let file = "short url,url\nhttps://go.example/a,https://a.example/\nhttps://brand.example/a,https://b.example/\nbrand.example/loop,https://brand.example/loop\n";
    stack
        .import("f.csv", file, &[])
        .fails(1, "brand.example")
        .fails(1, "--create-domains")
        .fails(1, "--domain HOST|default");
    let dry = stack.import("f.csv", file, &["--create-domains", "--dry-run", "--json"]);
    assert_eq!((stack.links_stored(), stack.postgres.sql("SELECT count(*) FROM domains")), (0, "1".into()));
    let real = stack.import("f.csv", file, &["--create-domains", "--json"]);
    assert_eq!([counts(&dry), counts(&real)], [[2, 0, 0, 0, 1]; 2]);
    stack.edge.get_on("brand.example", "/a").leads_to("https://b.example/");
    stack.edge.get("/a").leads_to("https://a.example/");
}

#[test]
fn what_cannot_be_carried_is_named_and_restricted_links_arrive_disabled() {
    let stack = Stack::start();
    stack.api.post("blocklist", json!({"entry": "bad.example"})).is(201);
    let file = "code,url,password,max visits,banned,expires,campaign\r\n\r\nlocked,PAGE,$2a$12$hash,,,,x\r\nlimited,PAGE,,some,,,\r\nbanned,PAGE,,,true,,\r\nended,PAGE,,,,2020-01-01,\r\n\
                =cmd,javascript:1,,,,,\r\nblocked,https://bad.example/,,,,,\r\nsoon,PAGE,,,,whenever,\r\n";
    let ran = stack.import("f.csv", file.replace("PAGE", PAGE), &[]).fails(1, "3 were not imported");
    for named in ["1 with a password", "1 with a limit on clicks", "1 with a ban", "campaign"] {
        assert!(ran.stdout.contains(named), "{ran:#?}");
    }
    ["/locked", "/limited", "/banned", "/ended"].into_iter().for_each(|path| drop(stack.edge.get(path).is(410)));
    let rejects: Vec<csv::StringRecord> = csv::Reader::from_path(stack.edge.dir.path().join("f.csv.rejects.csv"))
        .unwrap()
        .records()
        .map(Result::unwrap)
        .collect();
    for (row, (line, reason)) in rejects.iter().zip([("7", "never allowed"), ("8", "blocklist"), ("9", "whenever")]) {
        assert!(&row[0] == line && row[1].contains(reason), "{row:?}");
    }
    assert!(rejects[0][2].starts_with("'=cmd"));
    let one = "code,url\nx,javascript:1\n";
    stack.import("one.csv", one, &["--dry-run"]).fails(1, "1 would not be imported");
    stack.import("one.csv", one, &[]).fails(1, "1 was not imported");

    for (name, text, losses) in [
        (
            "m.conf",
            "/n https://a.example/#top;\n~^/p/(\\d+)$ https://a.example/$1;\n/v https://a.example$request_uri;",
            2,
        ),
        (
            "_redirects",
            "/r https://a.example/#top\n/d/:a https://a.example/:a\n/p https://a.example/ 200\n/c https://a.example/ 302 Cookie=a\n/q id=:id https://a.example/:id",
            4,
        ),
    ] {
        let ran = stack.import(name, text, &["--json"]);
        assert_eq!(counts(&ran), [1, 0, 0, 0, losses]);
        assert_eq!(
            summary(&ran)["not_carried"].as_object().unwrap().values().map(|rows| rows.as_u64().unwrap()).sum::<u64>(),
            losses
        );
    }
    stack.edge.get("/n").leads_to("https://a.example/#top");
    assert!(stack.import("_redirects", "/old /new\n", &[]).stdout.contains("--base-url"));
}

#[test]
fn importing_again_doubles_nothing_and_a_dry_run_foretells_it() {
    let stack = Stack::start();
    let rows = |clicks: u64, extra: &str| {
        format!(
            "code,url,clicks\n{}{extra}",
            (0..6000).map(|n| format!("c{n},https://a.example/{n},{clicks}\n")).collect::<String>()
        )
    };
    let both = |text: &str, args: &[&str]| {
        let before = stack.postgres.sql("SELECT max(rev) FROM links");
        let dry = counts(&stack.import("f.csv", text, &[args, &["--json", "--dry-run"]].concat()));
        assert_eq!(stack.postgres.sql("SELECT max(rev) FROM links"), before);
        assert_eq!(counts(&stack.import("f.csv", text, &[args, &["--json"]].concat())), dry);
        dry
    };
    // The repeats come after many new codes, and repeat rows of another call and of their own.
    let repeats = "c0,https://a.example/0,10\nc1,https://other.example/,1\nc5999,https://other.example/,1\n";
    assert_eq!(both(&rows(10, repeats), &[]), [6000, 0, 1, 2, 0]);
    let in_order = "SELECT bool_and(code = 'c' || place - 1) FROM (SELECT code, rank() OVER (ORDER BY seq) AS place FROM links) AS ranked";
    assert_eq!(stack.postgres.sql(in_order), "t");
    stack.edge.get("/c1").leads_to("https://a.example/1");
    stack.api.expect_clicks("/c1", 11);
    assert_eq!(both(&rows(10, ""), &[]), [0, 0, 6000, 0, 0]);
    assert_eq!(both(&rows(50, ""), &[]), [0, 6000, 0, 0, 0]);
    assert_eq!(stack.api.clicks("/c1"), 51);

    stack.api.delete("urls/c2?permanent=true").is(204);
    wait_for("its tombstone", || stack.postgres.sql("SELECT long_url IS NULL FROM links WHERE code = 'c2'") == "t");
    assert_eq!(
        both("code,url\nc1,https://other.example/\nc2,https://other.example/\n", &["--overwrite"]),
        [0, 1, 0, 1, 0]
    );
    assert_eq!((&link(&stack, "c1")["long_url"], stack.api.clicks("/c1")), (&json!("https://other.example/"), 51));
}

#[test]
fn an_interrupted_import_is_finished_by_running_it_again() {
    let stack = Stack::start();
    let text: String = (0..20_000).map(|n| format!("c{n},https://a.example/{n},3\n")).collect();
    std::fs::write(stack.edge.dir.path().join("f.csv"), format!("code,url,clicks\n{text}")).unwrap();
    let mut first =
        Process::start(&mut stack.command(CAROM, &["import", "f.csv"]), stack.edge.dir.path().join("import.log"));
    wait_for("some links", || stack.links_stored() > 0);
    first.kill();
    stack.carom(&["import", "f.csv"]).success();
    assert_eq!(stack.postgres.sql("SELECT count(*), sum(imported_clicks) FROM links"), "20000|60000");
}

#[test]
fn a_bare_list_gets_new_short_links_once() {
    let stack = Stack::start();
    std::fs::write(stack.edge.dir.path().join("urls"), "https://a.example/?x=1,2\n\nhttps://b.example/\n").unwrap();
    let import = || {
        run(stack
            .command(CAROM, &["import", "-"])
            .stdin(std::fs::File::open(stack.edge.dir.path().join("urls")).unwrap()))
        .success()
    };
    let printed = import();
    assert_eq!((printed.lines().count(), &printed), (2, &import()));
    for (short_url, long_url) in printed.lines().map(|line| line.split_once('\t').unwrap()) {
        stack.edge.get(short_url.strip_prefix(PUBLIC_URL).unwrap()).leads_to(long_url);
    }
}

#[test]
fn a_domain_holds_only_for_the_lines_after_it() {
    let stack = Stack::start();
    let link = |code: &str| json!({"short_code": code, "domain": "brand.example", "long_url": "https://a.example/"});
    let lines = format!("{}\n{}\n{}", link("early"), json!({"register": {"host": "brand.example"}}), link("late"));
    for call in ["import?dry_run=true", "import"] {
        let results = stack.api.call("POST", call, &lines).is(200).json();
        assert_eq!([0, 1, 2].map(|line| &results["results"][line]["outcome"]), ["refused", "created", "created"]);
    }
}

#[test]
fn a_row_past_the_limit_is_refused_in_every_format() {
    let stack = Stack::start();
    let long = format!("{PAGE}?{}", "x".repeat(300_000));
    // Where a line is a row, the rows around it are imported.
    for (number, text) in [
        "code,url\na#,PAGE\nlong,\"LONG\"\nb#,PAGE",
        "/a#,PAGE\n/long,LONG\n/b#,PAGE",
        "/a# PAGE\n/long LONG\n/b# PAGE",
        "{\"short_code\":\"a#\",\"long_url\":\"PAGE\"}\n{\"long_url\":\"LONG\"}\n{\"short_code\":\"b#\",\"long_url\":\"PAGE\"}",
    ]
    .into_iter()
    .enumerate()
    {
        let text = text.replace('#', &number.to_string()).replace("PAGE", PAGE).replace("LONG", &long);
        let ran = stack.import("f", text, &["--json"]);
        assert_eq!(counts(&ran), [2, 0, 0, 0, 1]);
        let rejects = std::fs::read_to_string(stack.edge.dir.path().join("f.rejects.csv")).unwrap();
        assert!(rejects.contains("longer than 256 KiB") && rejects.len() < 1000, "{rejects:.1000}");
    }

    for (line, text) in [
        (1, long.clone()),
        (2, format!("code,url\nc,\"{long}\nd,{PAGE}")),
        (3, format!("code,url\nc,{PAGE}\nd,\"{}", "words\n".repeat(50_000))),
        (2, format!("[{{\"slug\":\"c\",\"url\":\"{PAGE}\"}},\n{{\"slug\":\"d\",\"url\":\"{long}\"}}]")),
        (2, format!("/c {PAGE};\n/d {long};")),
        (3, format!("map $uri $to {{\n/c {PAGE};\n{}", "/d\n".repeat(100_000))),
        (2, format!("Redirect /c {PAGE}\nRedirect /d {}", "words \\\n".repeat(50_000))),
    ] {
        stack.import("f", text, &[]).fails(1, &format!("line {line}: it is longer than 256 KiB"));
    }
    assert_eq!(stack.links_stored(), 8);

    // The limit is on each object, however many share a line.
    let objects: Value = (0..20).map(|n| json!({"slug": format!("j{n}"), "url": &long[..30_000]})).collect();
    assert_eq!(counts(&stack.import("f", json!({"data": objects}).to_string(), &["--json"])), [20, 0, 0, 0, 0]);
    let results = stack.api.call("POST", "import", json!({"long_url": long})).is(200).json();
    assert_eq!(results["results"][0]["detail"], "it is longer than 256 KiB");
}

#[test]
fn domains_that_a_failed_import_leaves_behind_are_named() {
    let stack = Stack::start();
    let file = "short url,url\nhttps://used.example/a,https://a.example/\nhttps://empty.example/a,javascript:1\n";
    let ran = stack.import("f.csv", file, &["--create-domains"]).fails(1, "1 was not imported");
    assert!(ran.stdout.contains("so they do not serve the default domain's links: empty.example\n"), "{ran:#?}");

    let good = json!({"register": {"host": "good.example"}});
    let bad = json!({"register": {"host": "bad.example", "root_url": "javascript:1"}});
    stack.import("f.jsonl", format!("{bad}\n{good}"), &[]).fails(1, "stay registered: good.example");
}
