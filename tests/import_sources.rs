//! An import opens no link that its source had closed, and says what it could not carry.

use crate::harness::*;
use crate::importing::{counts, link};

const PAGE: &str = "https://store.example/spring";

/// Imports onto the default domain, with `PAGE` in the text standing for the destination.
fn import(stack: &Stack, name: &str, text: &str, args: &[&str]) -> Output {
    let options = ["--json", "--domain", "default", "--base-url", "https://store.example"];
    let ran = stack.import(name, text.replace("PAGE", PAGE), &[&options, args].concat());
    stack.edge.catch_up();
    ran
}

#[track_caller]
fn assert_says(ran: &Output, text: &str) {
    assert!(ran.stdout.contains(text), "{ran:#?}");
}

#[test]
fn a_link_that_its_source_had_closed_arrives_closed() {
    let stack = Stack::start();
    // Each file has one closed link and one open one.
    for (number, text) in [
        "short_url,long_url,secret_key,is_disabled\nSHUT,PAGE,,1\nOPEN,PAGE,,0",
        "short_url,long_url,secret_key,is_disabled\nSHUT,PAGE,s3,0\nOPEN,PAGE,NULL,0",
        "code,url,disabled,deleted_at\nSHUT,PAGE,no,2024-01-31\nOPEN,PAGE,no,",
        "code,url,status_code,status\nSHUT,PAGE,302,disabled\nOPEN,PAGE,302,active",
        "code,url,active\nSHUT,PAGE,0.0\nOPEN,PAGE,1.0",
        "code,url,status\nSHUT,PAGE,hidden\nOPEN,PAGE,live",
        "/SHUT,PAGE,disabled\n/OPEN,PAGE,302",
        "source,target,regex,code,type,hits,title,status\n/SHUT,,0,410,error,0,,active\n/OPEN,PAGE,0,302,url,0,,active",
        "Redirect gone /SHUT\nRedirect /OPEN PAGE",
        r#"[{"shortlink":"SHUT","longlink":"PAGE","expiry_time":1600000000},{"shortlink":"OPEN","longlink":"PAGE","expiry_time":0}]"#,
        r#"[{"domain":"a.example","key":"SHUT","url":"PAGE","disabledAt":"2025-05-06T00:00:00.000Z"},
            {"domain":"a.example","key":"OPEN","url":"PAGE","disabledAt":null,"archived":true,"publicStats":false}]"#,
    ]
    .into_iter()
    .enumerate()
    {
        let text = text.replace("SHUT", &format!("shut{number}")).replace("OPEN", &format!("open{number}"));
        assert_eq!(counts(&import(&stack, "f", &text, &[])), [2, 0, 0, 0, 0], "{text}");
        stack.edge.get(&format!("/shut{number}")).is(410);
        stack.edge.get(&format!("/open{number}")).leads_to(PAGE);
    }
}

#[test]
fn an_unknown_restriction_stops_the_import_until_it_is_explained() {
    let stack = Stack::start();
    let file = "code,url,Usage Limit\nfree,PAGE,\nlimited,PAGE,5";
    import(&stack, "f", file, &[]).fails(1, "line 3").fails(1, "--column FIELD=\"Usage Limit\"");
    import(&stack, "f", r#"[{"slug":"a","url":"PAGE","options":{"isLive":false}}]"#, &[]).fails(1, "options.isLive");
    import(&stack, "f", "code,url,expires,expire_date\na,PAGE,,2020-01-01", &[]).fails(1, "expire_date");
    import(&stack, "f", "Require valid-user\nRedirect /a PAGE", &[]).fails(1, "limits who can follow");
    import(&stack, "f", r#"[{"kurz":"a","url":"PAGE"}]"#, &[]).fails(1, "--column code=\"kurz\"");
    assert_eq!(stack.links_stored(), 0);

    import(&stack, "f", file, &["--column", "click-limit=Usage Limit"]).success();
    stack.edge.get("/free").leads_to(PAGE);
    assert_eq!(link(&stack, "limited")["max_clicks"], 5);
    import(&stack, "f", "code,url,rate_limit\nother,PAGE,5", &["--column", "ignore=rate_limit"]).success();
    stack.edge.get("/other").leads_to(PAGE);
}

#[test]
fn pages_of_an_api_give_their_links_and_warn_of_missing_pages() {
    let stack = Stack::start();
    let bitly = r#"{"links":[{"link":"https://b.example/x1","custom_bitlinks":["https://b.example/one","https://b.example/two"],"long_url":"PAGE"},
        {"link":"https://b.example/x2","custom_bitlinks":[],"archived":true,"long_url":"PAGE"}],"pagination":{"next":"https://b.example/more"}}"#;
    assert_says(&import(&stack, "f", bitly, &[]), "points to a next page");
    assert_eq!(stack.postgres.sql("SELECT string_agg(code, ' ' ORDER BY code) FROM links"), "one two x1 x2");

    // As the admin's list has it.
    let kutt = r#"{"total":"2","data":[{"address":"CODE","target":"PAGE","visit_count":"1,200","expire_in":"2999-01-01T00:00:00.000Z",
        "relative_expire_in":"9 days","link":{"address":"CODE","url":"https://k.example/CODE"}}]}"#;
    let pages = [kutt.replace("CODE", "k1"), kutt.replace("CODE", "k2")];
    assert_says(&import(&stack, "f", &pages[0], &[]), "only 1 of 2 links");
    assert!(!import(&stack, "f", &pages.concat(), &[]).success().contains("Warning"));
    assert_eq!(link(&stack, "k2")["click_count"], 1200);

    let shlink = r#"{"shortUrls":{"data":[{"shortCode":"s","longUrl":"PAGE"}],"pagination":{"totalItems":40}}}"#;
    assert_says(&import(&stack, "f", shlink, &[]), "only 1 of 40 links");
    let with_links = r#"[{"slug":"own","url":"PAGE","links":{"self":"/api/own"}}]"#;
    assert_eq!(counts(&import(&stack, "f", with_links, &[])), [1, 0, 0, 0, 0]);
}

#[test]
fn links_from_dub_behave_as_they_did_there() {
    let stack = Stack::start();
    stack.api.patch("domains/default", json!({"not_found_url": "https://old.example/"})).is(200);
    let pages = r#"[{"domain":"a.example","key":"_root","url":"https://store.example/"},
        {"domain":"b.example","key":"_root","url":""}, {"domain":"a.example","key":"xn--men-joa","url":"PAGE"}]"#;
    let dry = import(&stack, "f", pages, &["--dry-run"]);
    assert_eq!(stack.api.get("domains/default").json()["root_url"], Value::Null);
    let real = import(&stack, "f", pages, &[]);
    assert_eq!([counts(&dry), counts(&real)], [[2, 0, 0, 0, 0]; 2]);
    assert_says(&real, "Dub ignores case");
    stack.edge.get("/men%C3%BC?a=1").leads_to(&format!("{PAGE}?a=1"));
    stack.edge.get("/").leads_to("https://store.example/");
    stack.edge.get("/_root").leads_to("https://old.example/");

    let csv = "Short link,Destination URL\nhttps://a.example,PAGE";
    let ran = import(&stack, "f", csv, &[]);
    assert_eq!(counts(&ran), [0, 0, 0, 1, 0]);
    assert_says(&ran, "Dub's CSV leaves out passwords");
    import(&stack, "f", csv, &["--overwrite"]).success();
    stack.edge.get("/").leads_to(PAGE);
}

#[test]
fn rules_are_carried_as_their_server_read_them_or_are_refused() {
    let stack = Stack::start();
    import(&stack, "f", "/shop/a b;\n/shop/c/ d.html;\n/shop/e ../f;", &[]).success();
    for (path, target) in [("/shop/a", "/shop/b"), ("/shop/c/", "/shop/c/d.html"), ("/shop/e", "/f")] {
        stack.edge.get(path).leads_to(&format!("https://store.example{target}"));
    }
    import(&stack, "f", "source,destination\n/old%20menu.html,PAGE", &[]).success();
    stack.edge.get("/old%20menu.html").leads_to(PAGE);
    let map = stack.carom(&["export", "--format", "nginx"]).success();
    assert!(map.contains(&format!("\"/old menu.html\" \"{PAGE}\";")), "{map}");
    import(&stack, "f", "/map /spring", &["--status", "307"]).success();
    stack.edge.get("/map?a=1").is(307).leads_to(PAGE);
    import(&stack, "f", "<IfModule mod_alias.c>\nRedirectTemp /t \\\n /spring?own\n</IfModule>", &[]).success();
    stack.edge.get("/t?a=1").is(302).leads_to(&format!("{PAGE}?own"));

    let redirection = "source,target,regex,code,type,hits,title,status\n";
    for (text, reason) in [
        ("//x PAGE;", "two slashes"),
        ("/x%E9 PAGE;", "not UTF-8"),
        ("/x store.example/spring;", "long_url"),
        ("code,url,disabled\nTotal,,1", "no destination"),
        ("/x,PAGE,1", "give the file a header"),
        ("<If \"-R '192.0.2.0/24'\">\nRedirect /x PAGE\n</If>", "inside a section"),
        ("RewriteEngine On\nRewriteRule ^x$ PAGE [R=301]", "a `RewriteRule`"),
        (r#"{"Short":"x","Long":"PAGE/{{.User}}"}"#, "a template"),
        (&format!("{redirection}/x.*,PAGE,1,301,url,0,,active"), "a pattern"),
        (&format!("{redirection}/x,/unknown,0,301,url,0,,active"), "a condition"),
        (&format!("{redirection}/x,PAGE,0,200,pass,0,,active"), "other than a redirect"),
    ] {
        let ran = import(&stack, "f", text, &[]);
        assert_eq!(counts(&ran), [0, 0, 0, 0, 1], "{text}");
        assert_says(&ran, reason);
    }

    let ran = stack.import("f", format!("old,new\n/only.php?page=faq,{PAGE}"), &[]);
    assert_says(&ran, "Imported with rules only: 1");
}

#[test]
fn an_odd_cell_does_not_cost_the_link() {
    let stack = Stack::start();
    let mysql =
        "keyword\turl\ttitle\tclicks\nm1\tPAGE\t\"7 inch\t1\nm2\tPAGE\t\"Best\" a\\\\b\\nc\t2\nm3\tPAGE\tNULL\t3";
    import(&stack, "f", mysql, &[]).success();
    import(&stack, "f", "code\turl\ttitle\nm4\tPAGE\t\"A \"\"B\"\"\"", &[]).success();
    let titles = ["m1", "m2", "m3", "m4"].map(|code| link(&stack, code)["title"].take());
    assert_eq!(json!(titles), json!(["\"7 inch", "\"Best\" a\\b c", null, "A \"B\""]));

    let ran = import(&stack, "f", "code,url,clicks,created\nn,PAGE,N/A,-", &[]);
    assert_says(&ran, "a count of clicks");
    assert_says(&ran, "time of creation");
    stack.edge.get("/n").leads_to(PAGE);
}
