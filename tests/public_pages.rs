//! The pages that any visitor can open: a link's preview, and the form for reports.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const OTHER: &str = "https://other.example/b";

#[test]
fn a_preview_shows_where_a_link_leads_unless_that_is_secret_and_counts_no_click() {
    let stack = Stack::start();
    let create = |alias: &str, mut link: Value| {
        (link["long_url"], link["custom_alias"]) = (PAGE.into(), alias.into());
        stack.api.create(link)
    };
    create("plain", json!({"title": "private title"}));
    create("ruled", json!({"rules": [{"if": {"os": ["ios"]}, "url": OTHER}]}));
    create(
        "split",
        json!({"split": [{"url": OTHER, "weight": 1}, {"url": "https://unreleased.example/", "weight": 0}]}),
    );
    create("protected", json!({"password": "open sesame"}));
    create("limited", json!({"max_clicks": 1}));
    create("docs", json!({"forward_path": true}));
    create("docs/faq", json!({}));
    create("later", json!({"starts_at": "2200-01-01T00:00:00Z"}));
    for alias in ["off", "c", "c+"] {
        create(alias, json!({}));
    }
    stack.api.patch("urls/off", json!({"disabled": true})).is(200);

    let [cold, bounded] = stack.other_kinds_of_edge(&[]);
    for edge in [stack.edge.catch_up(), &cold, &bounded] {
        for path in ["/plain+", "/plain%2B", "/plain+).", "/docs+", "/docs/faq+", "/c++"] {
            let page = edge.get(path).is(200).body;
            assert!(
                page.contains(PAGE) && page.contains("/-/report?link=") && !page.contains("private title"),
                "{path}"
            );
        }
        assert!(edge.get("/ruled+").is(200).body.contains(OTHER));
        let split = edge.get("/split+").is(200).body;
        assert!(split.contains(OTHER) && !split.contains("unreleased") && !split.contains(PAGE), "{split}");
        for (path, status) in
            [("/protected+", 200), ("/limited+", 200), ("/off+", 410), ("/later+", 404), ("/none+", 404)]
        {
            assert!(!edge.get(path).is(status).body.contains("shop.example"), "{path}");
        }
        edge.get("/c+").is(302);
        edge.get("/docs/c++").leads_to("https://shop.example/a/c++");
    }

    assert_eq!(stack.api.get("urls/limited").json()["clicks_used"], 0);
    stack.api.expect_clicks("/docs", 3);
    assert_eq!([stack.api.clicks("/plain"), stack.api.clicks("/ruled")], [0, 0]);
}

#[test]
fn the_report_form_works_on_every_domain_where_the_console_is_off() {
    let args = ["--management-host", "carom.test", "--trusted-proxy", "127.0.0.0/8"];
    let stack = Stack::with(&args, &args);
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    let create = |link: Value| stack.api.create(link);
    create(json!({"long_url": PAGE, "custom_alias": "café", "domain": "brand.example", "forward_path": true}));
    create(json!({"long_url": OTHER, "custom_alias": "café"}));

    stack.edge.catch_up().get_on("brand.example", "/-/sign-in").is(404);
    let form = stack.edge.get_on("brand.example", "/-/report?link=%22%3E%3Cb%3E").is(200);
    assert!(form.body.contains("&quot;&gt;&lt;b&gt;") && form.header("content-security-policy").is_some());

    let mut sources = 1..;
    let mut send = |header: &str, form: &str| {
        let headers =
            format!("Host: brand.example\r\nX-Forwarded-For: 203.0.113.{}\r\n{header}", sources.next().unwrap());
        stack.edge.connect().request("POST", "/-/report", &headers, form)
    };
    let spellings = ["https://brand.example/caf%25C3%25A9?x=1", "brand.example/café/below", "café%2B", "/café)."];
    for link in spellings {
        send("Sec-Fetch-Site: same-origin\r\n", &format!("link={link}")).is(200);
    }
    for link in ["", "none", "https://elsewhere.example/café", "%00"] {
        assert!(send("", &format!("link={link}&details=kept")).is(400).body.contains(">kept</textarea>"), "{link}");
    }
    send("", &format!("link=café&details={}", "x".repeat(501))).is(400);
    send("Sec-Fetch-Site: cross-site\r\n", "link=café").is(403);
    send("Origin: https://elsewhere.example\r\n", "link=café").is(403);

    let queue = stack.api.get("abuse").json()["links"].take();
    assert_eq!((queue.as_array().unwrap().len(), &queue[0]["domain"]), (1, &json!("brand.example")));
    assert_eq!(queue[0]["reports"].as_array().unwrap().len(), spellings.len());
    stack.edge.catch_up().get_on("brand.example", "/caf%C3%A9").is(302);

    stack.api.post("abuse/caf%C3%A9/decisions?domain=brand.example", json!({"action": "disable"})).is(200);
    assert!(send("", "link=café").is(200).body.contains("already been stopped"));
}
