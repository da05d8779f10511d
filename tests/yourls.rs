//! Clients of the YOURLS API keep working.

use crate::harness::*;

#[test]
fn each_action_answers_in_each_format_from_each_kind_of_request() {
    let stack = Stack::with(&["--yourls-api"], &[]);
    let key = stack.api.post("keys", json!({"role": "user"})).json()["key"].as_str().unwrap().to_owned();
    let get = |query: &str| stack.edge.get(&format!("/yourls-api.php?signature={key}&{query}"));
    let post = |kind: &str, body: &str| {
        stack.edge.connect().request("POST", "/yourls-api.php", &format!("Content-Type: {kind}\r\n"), body)
    };

    let form = format!(
        "signature={key}&action=shorturl&format=json&url=https%3A%2F%2Fa.example%2F%3Fx%3D1%26y&keyword=sale&title=%3Cb%3E+%26"
    );
    let made = post("application/x-www-form-urlencoded", &form).is(200).json();
    assert_eq!(
        (&made["status"], &made["shorturl"], &made["url"]["title"]),
        (&json!("success"), &json!("https://go.example/sale"), &json!("<b> &"))
    );
    let parts = [
        ("signature", &*key),
        ("action", "shorturl"),
        ("format", "simple"),
        ("url", "https://b.example/"),
        ("keyword", ""),
    ];
    let parts: String = parts
        .map(|(name, value)| format!("--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n"))
        .concat();
    let short_url = post("multipart/form-data; boundary=cut", &format!("{parts}--cut--\r\n")).is(200).body;
    assert_eq!(get(&format!("action=expand&format=simple&shorturl={short_url}")).body, "https://b.example/");

    stack.edge.get("/sale").leads_to("https://a.example/?x=1&y");
    wait_for("the click", || get("action=url-stats&format=json&shorturl=sale").json()["link"]["clicks"] == 1);
    let xml = get("action=expand&shorturl=sale").is(200).body;
    assert!(
        xml.contains("<longurl>https://a.example/?x=1&amp;y</longurl>")
            && xml.contains("<title>&lt;b&gt; &amp;</title>"),
        "{xml}"
    );
    let theirs = stack.api.shorten("https://c.example/");
    assert_eq!(get("action=db-stats&format=json").json()["db-stats"], json!({"total_links": 2, "total_clicks": 1}));

    get(&format!("action=expand&shorturl={theirs}")).is(404);
    assert_eq!(get("action=shorturl&format=json&url=https://d.example/&keyword=sale").json()["code"], "error:keyword");
    assert_eq!(get("action=shorturl&format=json&url=javascript:1").is(400).json()["code"], "error:nourl");
    for signature in ["", "wrong", &stack.edge_key] {
        stack
            .edge
            .get(&format!("/yourls-api.php?action=shorturl&url=https://a.example/&signature={signature}"))
            .is(403);
    }
    let off = Writer::start(&stack.postgres.url(), &[]);
    Client::connect(off.address)
        .get(&format!("/yourls-api.php?signature={key}&action=db-stats"))
        .problem(404, "--yourls-api");
}
