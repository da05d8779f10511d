//! Clicks by time and by visitor.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const IPHONE: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1";
const FIREFOX: &str = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:140.0) Gecko/20100101 Firefox/140.0";

fn visit(client: &mut Client, path: &str, agent: &str, fields: &str) {
    client.request("GET", path, &format!("User-Agent: {agent}\r\n{fields}"), "").leads_to(PAGE);
}

fn sum(list: &Value) -> u64 {
    list.as_array().unwrap().iter().map(|item| item["clicks"].as_u64().unwrap()).sum()
}

/// A link's stats, once they have this many clicks.
fn stats(api: &Api, path: &str, clicks: u64) -> Value {
    let read = || api.get(&format!("urls{path}/stats")).is(200).json();
    api.expect_clicks(path, clicks);
    wait_for("the details", || sum(&read()["series"]) == clicks);
    read()
}

fn shares(list: &Value) -> String {
    let shares =
        list.as_array().unwrap().iter().map(|share| format!("{} {}", share["name"].as_str().unwrap(), share["clicks"]));
    shares.collect::<Vec<_>>().join(", ")
}

#[test]
fn people_are_broken_down_bots_are_not_and_nobody_can_be_identified() {
    let dir = scratch();
    let mmdb = write_mmdb(&dir);
    let mut stack = Stack::with(&[], &["--cdn", "cloudflare", "--trusted-proxy", "127.0.0.0/8", "--geoip", &mmdb]);
    let (owner, mut client) = (stack.user("owner"), stack.edge.connect());
    let (path, lesser, theirs) = (owner.shorten(PAGE), owner.shorten(PAGE), stack.api.shorten(PAGE));
    let exposed = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--cdn", "cloudflare"]).ready();
    stack.edge.catch_up();

    stack.writer.process.kill();
    (0..4).for_each(|_| {
        visit(&mut client, &path, IPHONE, "CF-IPCountry: JP\r\nReferer: https://www.news.example/private-page\r\n")
    });
    for no_country in ["X-Country-Code: US", "CF-IPCountry: XX"] {
        visit(&mut client, &path, FIREFOX, &format!("X-Forwarded-For: 198.51.100.77\r\n{no_country}\r\n"));
    }
    (0..3).for_each(|_| visit(&mut client, &path, "Slackbot-LinkExpanding 1.0", "CF-IPCountry: US\r\n"));
    visit(&mut exposed.connect(), &path, FIREFOX, "CF-IPCountry: US\r\n");
    client.request("HEAD", &path, "", "").is(302);
    [&lesser, &theirs].iter().for_each(|path| visit(&mut client, path, FIREFOX, ""));
    let is_in_spool = |text: &str| run(command("grep", &["-rqaF", text]).arg(stack.edge.data("spool"))).code == Some(0);
    wait_for("the spool", || is_in_spool("FR\tdesktop"));
    assert!(!["198.51", "Gecko", "Slackbot", "private-page"].into_iter().any(is_in_spool));
    stack.writer.restart();

    let link = stats(&owner, &path, 10);
    assert_eq!(link["bot_clicks"], 3);
    assert_eq!(
        ["countries", "devices", "browsers", "systems", "referrers"].map(|name| shares(&link[name])),
        [
            "JP 4, FR 2, unknown 1",
            "phone 4, desktop 3",
            "Safari 4, Firefox 3",
            "iOS 4, Windows 3",
            "news.example 4, direct 3"
        ]
    );
    stats(&owner, &lesser, 1);
    let all = owner.get("stats").is(200).json();
    assert_eq!(
        (&all["clicks"], &all["bot_clicks"], shares(&all["browsers"])),
        (&json!(11), &json!(3), "Firefox 4, Safari 4".into())
    );
    let top: Vec<String> = all["top_links"]
        .as_array()
        .unwrap()
        .iter()
        .map(|link| format!("/{} {}", link["short_code"].as_str().unwrap(), link["clicks"]))
        .collect();
    assert_eq!(top, [format!("{path} 10"), format!("{lesser} 1")]);
}

#[test]
fn prefetches_and_preloaders_are_redirected_and_count_as_bots() {
    let stack = Stack::start();
    let (path, mut client) = (stack.api.shorten(PAGE), stack.edge.connect());
    for purpose in [
        "Sec-Purpose: prefetch",
        "sec-purpose: prefetch;prerender",
        "Purpose: prefetch",
        "X-Purpose: preview",
        "X-Moz: Prefetch",
    ] {
        visit(&mut client, &path, FIREFOX, &format!("{purpose}\r\n"));
    }
    visit(&mut client, &path, &format!("{IPHONE} {} thirdLandingPageFeInfra", "App/1.0 ".repeat(30)), "");
    visit(&mut client, &path, FIREFOX, "Purpose: reading\r\n");

    let link = stats(&stack.api, &path, 7);
    assert_eq!((&link["bot_clicks"], shares(&link["browsers"])), (&json!(6), "Firefox 1".into()));
}

#[test]
fn a_flood_of_referrers_and_agents_folds_into_other_and_the_totals_stay_exact() {
    let stack = Stack::start();
    let (path, mut client) = (stack.api.shorten(PAGE), stack.edge.connect());
    for number in 0..3000 {
        let site = if number % 3 == 0 { "popular".into() } else { format!("s{number}") };
        visit(
            &mut client,
            &path,
            &format!("{FIREFOX}.{}", number / 10),
            &format!("Referer: https://{site}.example/\r\n"),
        );
    }
    let referrers = stats(&stack.api, &path, 3000)["referrers"].take();
    assert!(
        shares(&referrers).starts_with("popular.example 1000, ") && shares(&referrers).ends_with(", other 1951"),
        "{referrers}"
    );
    assert_eq!(sum(&referrers), 3000);
    stack.wait_for_folds();
    let largest = "SELECT max(length(counts)) FROM (SELECT counts FROM click_hours UNION ALL SELECT counts FROM click_days) AS rows";
    assert!(stack.postgres.sql(largest).parse::<u64>().unwrap() < 2000);
}

#[test]
fn logs_feed_the_same_breakdowns_at_their_own_times_and_old_hours_become_days() {
    let stack = Stack::start();
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "a"}));
    let cloudflare = |time: Value, country: &str| {
        json!({"ClientRequestHost": "go.example", "ClientRequestURI": "/a", "ClientRequestMethod": "GET", "EdgeResponseStatus": 302,
            "CacheCacheStatus": "hit", "EdgeStartTimestamp": time, "ClientCountry": country, "ClientIP": "198.51.100.2",
            "ClientRequestUserAgent": IPHONE})
    };
    let log = [
        cloudflare(json!("2024-03-01T10:30:00Z"), "de").to_string(),
        cloudflare(json!(1_709_330_400_000_000_000_u64), "xx").to_string(),
        format!(
            r#"198.51.100.1 - - [02/Mar/2024:09:00:00 +0000] "GET http://go.example/a HTTP/1.1" 302 0 "https://news.example/" "{FIREFOX}" hit"#
        ),
        "#Fields: date time cs-method cs-uri-stem sc-status x-edge-result-type x-host-header cs(User-Agent)".into(),
        "2024-03-05\t12:00:00\tGET\t/a\t302\tHit\tgo.example\tcurl/8.5.0".into(),
    ];
    std::fs::write(stack.edge.dir.path().join("log"), log.join("\n")).unwrap();
    stack.carom(&["import-logs", "log", "--geoip", &write_mmdb(&stack.edge.dir)]).success();
    stack.wait_for_folds();

    let between = |from: &str, to: &str| {
        stack.api.get(&format!("urls/a/stats?interval=day&from={from}T00:00:00Z&to={to}T00:00:00Z"))
    };
    let march = between("2024-03-01", "2024-04-01").is(200).json();
    let point = |day: u8, clicks: u8, bots: u8| json!({"at": format!("2024-03-0{day}T00:00:00Z"), "clicks": clicks, "bot_clicks": bots});
    assert_eq!(march["series"], json!([point(1, 2, 0), point(2, 1, 0), point(5, 1, 1)]));
    assert_eq!([shares(&march["countries"]), shares(&march["referrers"])], ["FR 2, DE 1", "direct 2, news.example 1"]);
    assert_eq!(between("2024-03-02", "2024-03-05").json()["series"], json!([point(2, 1, 0)]));
    assert_eq!(sum(&between("1970-01-01", "9999-01-01").is(200).json()["series"]), 4);
    between("2024-03-02", "2024-03-01").problem(400, "from");
    let lately = stack.api.get("urls/a/stats").json();
    assert_eq!([&lately["clicks"], &lately["bot_clicks"], &lately["series"]], [&json!(4), &json!(1), &json!([])]);
}

#[test]
fn totals_only_keeps_nothing_else() {
    let stack = Stack::with(&[], &["--totals-only"]);
    visit(&mut stack.edge.connect(), &stack.api.shorten(PAGE), FIREFOX, "");
    stack.expect_clicks(1);
    assert_eq!(stack.details_stored(), 0);
}
