//! Reports of clicks, in the API, the command line and the console.

use std::collections::HashSet;

use carom::wire::clicks::partition_of;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const BOT: &str = "";
const UNDATED: &str = "Imported totals, and clicks counted with --totals-only, are not in any range.";
const MARCH: &str = "from=2024-03-01&to=2024-03-31";

fn at(time: &str) -> i64 {
    format!("{time}:00Z").parse::<jiff::Timestamp>().unwrap().as_second()
}

fn people(code: &str, at: i64, count: usize) -> Vec<Value> {
    (0..count).map(|number| hit(code, at, &visitor(number))).collect()
}

fn create_all(api: &Api, codes: &[String]) {
    for codes in codes.chunks(100) {
        let links = Vec::from_iter(codes.iter().map(|code| json!({"long_url": PAGE, "custom_alias": code})));
        api.post("bulk", json!({"links": links})).is(200);
    }
}

fn create(api: &Api, code: &str) {
    api.create(json!({"long_url": PAGE, "custom_alias": code}));
}

fn read(api: &Api, path: &str) -> Value {
    api.get(path).is(200).json()
}

/// Each item's `name` field and its clicks.
fn listed(list: &Value, name: &str) -> Vec<String> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| format!("{} {}", item[name].as_str().unwrap(), item["clicks"])).collect()
}

fn sum(list: &Value) -> u64 {
    list.as_array().unwrap().iter().map(|item| item["clicks"].as_u64().unwrap()).sum()
}

fn rows(csv: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect()
}

fn sum_of_clicks(rows: &[csv::StringRecord]) -> u64 {
    rows.iter().map(|row| row[3].parse::<u64>().unwrap()).sum()
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains(expected), "wanted {expected:?} in {words:.6000}");
}

/// Requests a page of the console, signed in with the admin's key.
fn console(stack: &Stack) -> impl Fn(&str) -> Response {
    let form = format!("key={}", stack.admin_key);
    let answer = stack.edge.connect().request("POST", "/-/sign-in", "Sec-Fetch-Site: same-origin\r\n", &form).is(303);
    let cookie = format!("Cookie: {}\r\n", answer.header("set-cookie").unwrap().split_once(';').unwrap().0);
    move |target| stack.edge.connect().request("GET", target, &cookie, "")
}

#[test]
fn the_true_leader_is_on_top_and_the_total_is_the_links_and_the_deleted_links() {
    let stack = Stack::start();
    let api = &stack.api;
    // Each partition is folded by itself, so keeping to a few saves time.
    let numbered = |name: &'static str, count| {
        let codes = (0..).map(|number| format!("{name}{number:05}"));
        Vec::from_iter(codes.filter(|code| partition_of(code.as_bytes()) < 8).take(count))
    };
    let (mut codes, doomed) = (numbered("new", 600), numbered("doomed", 20));
    let runner_up = format!("{} 3", codes[0]);
    let mut hits = Vec::new();
    for (day, codes) in codes.chunks(60).enumerate() {
        let noon = at("2024-03-01T12:00") + day as i64 * DAY;
        hits.extend([hit("steady", noon, &visitor(0)), hit("steady", noon, BOT)]);
        hits.extend(codes.iter().flat_map(|code| people(code, noon, 3)));
    }
    hits.extend(doomed.iter().flat_map(|code| people(code, at("2024-03-05T12:00"), 25)));
    codes.push("steady".into());
    create_all(api, &[codes, doomed.clone()].concat());
    api.send_hits(&hits);
    for code in doomed {
        api.delete(&format!("urls/{code}")).is(204);
    }

    let check = || {
        let report = read(api, &format!("stats?{MARCH}"));
        assert_eq!(listed(&report["top_links"], "short_code")[..2], ["steady 20", runner_up.as_str()]);
        assert_eq!(report["top_links"][0]["bot_clicks"], 10);
        assert_eq!(report["deleted_links"], json!({"clicks": 500, "bot_clicks": 0}));
        assert_eq!(report["other_links"], json!({"clicks": 591 * 3, "bot_clicks": 0}));
        assert_eq!(report["clicks"], sum(&report["top_links"]) + 591 * 3 + 500);
        assert_eq!((&report["top_links_approximate"], &report["notes"]), (&json!(false), &json!([UNDATED])));

        let file = rows(&api.get(&format!("stats?{MARCH}&format=csv")).is(200).body);
        assert_eq!((file.len(), sum_of_clicks(&file)), (602, 2320));
        assert_eq!(file[0], vec!["steady", "", &format!("{PUBLIC_URL}/steady"), "20", "10"]);
        assert_eq!(file[601], vec!["(deleted links)", "", "", "500", "0"]);
    };
    check();
    stack.wait_for_folds();
    check();

    assert_eq!(sum(&read(api, &format!("stats?{MARCH}&top=100"))["top_links"]), 20 + 99 * 3);
    api.get("stats?top=101").problem(400, "top: ");
    let printed = stack.carom(&["stats", "--from", "2024-03-01", "--to", "2024-03-31", "--top", "1"]).success();
    assert_has(&printed, "range 1 Mar 2024 to 31 Mar 2024 (UTC) in range 2320 (2310 by people, 10 by bots)");
    assert_has(&printed, UNDATED);
    assert_has(&printed, "/steady 20 10 10 other links 1800 1800 0 deleted links 500 500 0 total 2320 2310 10");
}

#[test]
fn old_clicks_keep_their_hours_and_days_follow_the_time_zone() {
    let stack = Stack::start();
    let api = &stack.api;
    create(api, "a");
    let mut hits = [people("a", at("2024-02-01T10:15"), 4), people("a", at("2024-02-01T18:45"), 2)].concat();
    // One click in every hour around each change of the clocks.
    for day in ["2024-03-29", "2024-09-06", "2024-10-25"] {
        hits.extend((0..5 * 24).map(|hour| hit("a", at(&format!("{day}T00:00")) + hour * HOUR, BOT)));
    }
    api.send_hits(&hits);
    stack.wait_for_folds();
    let has_hourly_breakdowns =
        || stack.postgres.sql("SELECT count(*) FROM click_days WHERE hourly IS NOT NULL") != "0";
    wait_for("old hours to be rolled up", || !has_hourly_breakdowns());

    for path in ["stats", "urls/a/stats"] {
        let report = |query: &str| read(api, &format!("{path}?{query}"));
        let series = |query: &str| listed(&report(query)["series"], "at");
        let ten_to_eleven = report("from=2024-02-01T10:00:00Z&to=2024-02-01T11:00:00Z");
        assert_eq!(listed(&ten_to_eleven["series"], "at"), ["2024-02-01T10:00:00Z 4"]);
        assert_eq!((&ten_to_eleven["breakdowns_estimated"], sum(&ten_to_eleven["countries"])), (&json!(true), 4));
        assert_has(&ten_to_eleven["notes"].to_string(), "in proportion");
        assert_eq!(series("from=2024-02-01T00:00:00Z&to=2024-02-01T01:00:00Z"), [""; 0]);
        assert_eq!(series("from=2024-02-01&to=2024-02-01"), ["2024-02-01T10:00:00Z 4", "2024-02-01T18:00:00Z 2"]);

        let days =
            |zone: &str, from: &str, to: &str| series(&format!("interval=day&timezone={zone}&from={from}&to={to}"));
        let spring = ["2024-03-30T23:00:00Z 23", "2024-03-31T22:00:00Z 24"];
        assert_eq!(days("Europe/Berlin", "2024-03-31", "2024-04-01"), spring);
        assert_eq!(days("Europe/Berlin", "2024-10-27", "2024-10-27"), ["2024-10-26T22:00:00Z 25"]);
        assert_eq!(days("America/Santiago", "2024-09-08", "2024-09-08"), ["2024-09-08T04:00:00Z 23"]);

        // 18:45 in UTC is after midnight in India, but its hour starts before.
        let india = report("interval=day&timezone=Asia/Calcutta&from=2024-02-01&to=2024-02-02");
        assert_eq!(listed(&india["series"], "at"), ["2024-01-31T19:00:00Z 6"]);
        assert_eq!(india["days_rounded"], true);
        assert_has(&india["notes"].to_string(), "Days are rounded");
        let file = api.get(&format!("{path}?timezone=Asia/Kolkata&format=csv")).is(200);
        assert_has(file.header("carom-note").unwrap(), "Days are rounded");

        assert_eq!(
            sum(&report("from=0&to=9999-12-31&interval=hour&timezone=America/Lima&compare=true")["series"]),
            366
        );
        assert_eq!(series("from=2999-01-01&to=2999-01-02&compare=true"), [""; 0]);
        for (query, cause) in [
            ("from=2024-03-02&to=2024-03-01", "from: the start must be before"),
            ("from=2024-03-01T10:30:00Z&to=2024-03-01T10:30:00Z", "from: the start must be before"),
            ("from=2999-01-01", "from: the start must not be in the future"),
            ("to=0", "to: "),
            ("from=2024-02-30", "2024-02-30"),
            ("from=2024-03-01T10:00", "zone"),
            ("from=2024-03-01T10:00:00+01:00", "%2B"),
            ("days=0", "days: "),
            ("days=7&from=0", "only one of"),
            ("timezone=Mars/Olympus", "timezone: "),
            ("timezone=Etc/Unknown", "timezone: "),
            ("format=xml", "format"),
        ] {
            api.get(&format!("{path}?{query}")).problem(400, cause);
        }
    }

    let autumn = ["--from", "2024-10-27", "--to", "2024-10-27", "--timezone", "Europe/Berlin", "--format", "csv"];
    let file = stack.carom(&[&["stats", "a"], &autumn[..]].concat()).success();
    assert!(file.starts_with("at,local_time,clicks,bot_clicks\n"), "{file}");
    assert_has(&file, "T00:00:00Z,2024-10-27T02:00:00+02:00,1,1 2024-10-27T01:00:00Z,2024-10-27T02:00:00+01:00,1,1");
}

#[test]
fn seven_days_are_seven_and_are_compared_with_as_much_of_the_seven_before() {
    let stack = Stack::start();
    let (api, now) = (&stack.api, unix_seconds());
    create(api, "a");
    // One click in every hour, so that a range has as many clicks as it has had hours.
    api.send_hits(&Vec::from_iter((0..62 * 24).map(|hours| hit("a", now - hours * HOUR, BOT))));

    let time = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    for (query, length) in [("", 30 * DAY), ("days=7", 7 * DAY), ("hours=24", DAY)] {
        let report = read(api, &format!("stats?compare=true&{query}"));
        let (from, to, previous) = (time(&report["from"]), time(&report["to"]), &report["previous"]);
        assert_eq!((to - from, time(&previous["from"])), (length, from - length), "{query}");
        assert_eq!(report["clicks"], (now - from) / HOUR + 1, "{query}");

        // The hour may have turned since the clicks were sent.
        let elapsed_hours = (now - from) / HOUR + 1..=(unix_seconds() - from) / HOUR + 1;
        assert!(elapsed_hours.contains(&previous["clicks"].as_i64().unwrap()), "{query}: {previous}");
    }
    assert_eq!(read(api, "urls/a/stats")["previous"], Value::Null);

    let open = console(&stack);
    for (days, bars) in [(1, 24), (7, 7), (30, 30)] {
        let yesterday = jiff::Timestamp::from_second(now - DAY).unwrap().strftime("%F");
        let page = open(&format!("/-/analytics?days={days}&to={yesterday}")).is(200).body;
        assert_eq!(page.matches("<rect class=\"bots\"").count(), bars);
    }
}

#[test]
fn a_report_covers_a_tag_a_domain_or_an_owner_and_only_admins_see_other_owners() {
    let stack = Stack::start();
    let (admin, ann, bob) = (&stack.api, stack.user("ann"), stack.user("bob"));
    admin.post("domains", json!({"host": "brand.example"})).is(201);
    create(&ann, "plain");
    ann.create(json!({"long_url": PAGE, "custom_alias": "branded", "domain": "brand.example", "tags": ["autumn"]}));
    bob.create(json!({"long_url": PAGE, "custom_alias": "bobs", "tags": ["autumn"]}));
    create(&bob, "gone");
    let noon = at("2024-03-10T12:00");
    let mut branded = people("branded", noon, 2);
    branded.iter_mut().for_each(|hit| hit["host"] = json!("brand.example"));
    admin.send_hits(&[people("plain", noon, 1), branded, people("bobs", noon, 4), people("gone", noon, 8)].concat());
    bob.delete("urls/gone").is(204);

    let clicks = |api: &Api, filter: &str| {
        let total = read(api, &format!("stats?{MARCH}&{filter}"))["clicks"].as_u64().unwrap();
        let file = api.get(&format!("stats?{MARCH}&{filter}&format=csv")).is(200);
        assert_eq!(sum_of_clicks(&rows(&file.body)), total, "{filter}");
        total
    };
    let filters =
        ["", "tag=autumn", "tag=absent", "domain=brand.example", "domain=default", "domain=default&tag=autumn"];
    assert_eq!(filters.map(|filter| clicks(&ann, filter)), [3, 2, 0, 2, 1, 0]);
    assert_eq!(filters.map(|filter| clicks(&bob, filter)), [12, 4, 0, 0, 12, 4]);
    assert_eq!(filters.map(|filter| clicks(admin, &format!("owner=*&{filter}"))), [15, 6, 0, 2, 13, 4]);
    assert_eq!(["", "owner=ann", "owner=bob"].map(|filter| clicks(admin, filter)), [0, 3, 12]);

    assert_eq!(clicks(&ann, "owner=ann"), 3);
    let notes = |tag: &str| read(&ann, &format!("stats?{MARCH}&tag={tag}"))["notes"].take();
    assert_eq!(notes("Autumn"), json!(["Tags are matched exactly, case included.", UNDATED]));
    assert_eq!(notes("autumn"), json!([UNDATED]));

    ann.patch("urls/plain", json!({"tags": ["autumn"]})).is(200);
    assert_eq!(clicks(&ann, "tag=autumn"), 3);
    let restricted = stack.with_key(json!({"role": "user", "owner": "ann", "domains": ["brand.example"]}));
    assert_eq!((restricted.codes("").len(), clicks(&restricted, "")), (2, 3));

    for format in ["json", "csv"] {
        for owner in ["*", "bob", "nobody"] {
            ann.get(&format!("stats?owner={owner}&format={format}")).problem(403, "only an admin");
        }
        ann.get(&format!("urls/bobs/stats?format={format}")).problem(404, "no link");
    }
    for filter in ["owner=nobody", "owner=%00", "tag=%00", "tag=", "domain=absent.example"] {
        admin.get(&format!("stats?{filter}")).problem(400, &format!("{}: ", filter.split_once('=').unwrap().0));
    }
    ann.get("urls/plain/stats?tag=autumn").problem(400, "tag: ");

    let args = ["stats", "--owner", "*", "--tag", "autumn", "--domain", "default", "--from", "2024-03-01", "--json"];
    let report: Value = stack.carom(&args).success().parse().unwrap();
    assert_eq!(listed(&report["top_links"], "short_code"), ["bobs 4", "plain 1"]);
}

#[test]
fn the_openapi_document_lists_just_the_parameters_that_each_report_takes() {
    let stack = Stack::start();
    create(&stack.api, "a");
    let document = read(&stack.api, "openapi.json");
    let values = json!({"domain": "default", "tag": "a", "owner": "*", "from": "0", "to": "2024-03-01", "days": "7",
        "hours": "24", "interval": "day", "timezone": "UTC", "compare": "true", "top": "5", "format": "csv",
        "cursor": "start&format=csv"});
    for (template, path) in [("stats", "stats"), ("urls/{code}/stats", "urls/a/stats")] {
        let operation = &document["paths"][format!("/api/v1/{template}")]["get"];
        let in_query = operation["parameters"].as_array().unwrap().iter().filter(|param| param["in"] == "query");
        let documented = HashSet::<&str>::from_iter(in_query.map(|param| param["name"].as_str().unwrap()));
        let mut accepted = HashSet::new();
        for (name, value) in values.as_object().unwrap() {
            if stack.api.get(&format!("{path}?{name}={}", value.as_str().unwrap())).status == 200 {
                accepted.insert(name.as_str());
            }
        }
        assert_eq!(documented, accepted);
        assert_eq!(operation["responses"]["200"]["content"]["text/csv"]["schema"]["type"], "string");
    }
}

#[test]
fn clicks_with_no_time_are_explained_wherever_a_range_lacks_them() {
    let stack = Stack::with(&["--totals-only"], &["--totals-only"]);
    stack.import("links.csv", format!("code,long_url,clicks\nold,{PAGE},70\n"), &[]).success();
    create(&stack.api, "new");
    create(&stack.api, "unused");
    stack.edge.get("/new").leads_to(PAGE);
    stack.api.expect_clicks("/new", 1);

    let open = console(&stack);
    for (code, undated, imported, cause) in [("old", 70, 70, "70 clicks imported"), ("new", 1, 0, "--totals-only")] {
        let stats = read(&stack.api, &format!("urls/{code}/stats"));
        assert_eq!([&stats["undated_clicks"], &stats["imported_clicks"]], [undated, imported]);
        let page = open(&format!("/-/link?code={code}")).is(200).body;
        assert!(!page.contains("No clicks"));
        for text in [stats["notes"].to_string(), page, stack.carom(&["stats", code]).success()] {
            assert_has(&text, cause);
        }
    }
    assert_has(&open("/-/link?code=unused").body, "No clicks in this range");

    let page = open("/-/analytics").is(200).body;
    assert!(!page.contains("No clicks"));
    for text in [read(&stack.api, "stats")["notes"].to_string(), page, stack.carom(&["stats"]).success()] {
        assert_has(&text, "runs with --totals-only");
    }
}

#[test]
fn a_csv_file_is_whole_or_refused_and_its_formulas_stay_text() {
    let stack = Stack::start();
    let api = &stack.api;
    let formulas = ["=1+1", "-2", "@sum,a"].map(String::from);
    create_all(api, &formulas);
    let referred = "DE\tphone\tChrome\tAndroid\t=cmd.example";
    api.send_hits(&formulas.each_ref().map(|code| hit(code, at("2024-04-01T12:00"), referred)));
    let april = "from=2024-04-01&to=2024-04-30";
    let file = api.get(&format!("stats?{april}&format=csv")).is(200);
    assert_eq!(file.header("content-type"), Some("text/csv; charset=utf-8"));
    let codes = HashSet::from_iter(rows(&file.body).iter().map(|row| row[0].to_owned()));
    assert_eq!(codes, HashSet::from(["'=1+1", "'-2", "'@sum,a"].map(String::from)));
    let open = console(&stack);
    assert_eq!(open(&format!("/-/links.csv?{april}")).is(200).body, file.body);
    assert_has(&open(&format!("/-/clicks.csv?{april}")).is(200).body, "day,2024-04-01,3,0 referrers,'=cmd.example,3,");

    // A row has the code, and the code percent-encoded, which here come to 1,000 bytes.
    let codes = Vec::from_iter((0..4400).map(|number| format!("{number}{}", "字".repeat(83))));
    create_all(api, &codes);
    api.send_hits(&Vec::from_iter(codes.iter().map(|code| hit(code, at("2024-03-10T12:00"), BOT))));
    for code in &codes[..5] {
        api.delete(&format!("urls/{}", url::form_urlencoded::byte_serialize(code.as_bytes()).collect::<String>()))
            .is(204);
    }
    api.get(&format!("stats?{MARCH}&format=csv")).problem(400, "cursor=start");
    open(&format!("/-/links.csv?{MARCH}")).is(400);
    api.get("stats?format=csv&cursor=nonsense").problem(400, "cursor: ");

    let first = api.get(&format!("stats?{MARCH}&format=csv&cursor=start")).is(200);
    assert!(first.body.len() <= 4 << 20);
    let stolen = format!("stats?{MARCH}&format=csv&cursor={}", first.header("carom-next-cursor").unwrap());
    assert_eq!(stack.user("stranger").get(&stolen).is(200).body, "");

    let file =
        rows(&stack.carom(&["stats", "--from", "2024-03-01", "--to", "2024-03-31", "--format", "csv"]).success());
    let distinct = HashSet::<&str>::from_iter(file.iter().map(|row| &row[0]));
    assert_eq!((file.len(), distinct.len(), sum_of_clicks(&file)), (4396, 4396, 4400));
    assert_eq!(file[4395], vec!["(deleted links)", "", "", "5", "5"]);
}

#[test]
fn the_console_filters_compares_and_keeps_the_period_and_the_time_zone() {
    let (serve, browser) = (Serve::start(&[]), Browser::start());
    let (api, now) = (serve.api(), unix_seconds());
    let long = |end: &str| format!("campaigns/autumn/newsletter/returning-customers/second-reminder/{end}");
    let mut hits = [people(&long("a"), now - 2 * DAY, 18), people(&long("a"), now - 9 * DAY, 20)].concat();
    for number in 0..12 {
        hits.push(hit(&long("b"), now - DAY, &format!("DE\tphone\tChrome\tAndroid\tblog{number}.example")));
    }
    hits.extend([hit(&long("a"), now - DAY, BOT), hit("untagged", now - 3 * DAY, &visitor(0))]);
    for code in [long("a"), long("b")] {
        api.create(json!({"long_url": PAGE, "custom_alias": code, "tags": ["autumn"]}));
    }
    create(&api, "untagged");
    api.send_hits(&hits);

    browser.set_time_zone("Asia/Tokyo");
    browser.open(&run(command(CAROM, &["login-link", "--data-dir"]).arg(&serve.data_dir)).success());
    browser.follow("main button");
    browser.follow("[href='/-/analytics']");
    assert_has(&browser.text("#period"), "(Asia/Tokyo)");

    browser.follow("[href$='days=7']");
    browser.fill("#tag", "autumn");
    browser.fill("#timezone", "America/Lima");
    browser.follow("#filters button");
    assert_has(&browser.text("#period"), "(America/Lima)");
    assert_eq!(browser.text(".range [aria-current]"), "7 days");
    assert_has(&browser.text(".totals"), "People 30 +50% from 20 Bots and previews 1 up from 0");
    assert_has(&browser.text("#top-links"), "second-reminder/b 12 0 12 Total 30 1 31");
    browser.click("#series summary");
    assert_has(&browser.text("#series"), " 12 1 13");

    assert_has(&browser.text(".ranking"), "other 11");
    assert!(!browser.text(".ranking").contains("blog9.example"));
    browser.click(".ranking summary");
    assert_has(&browser.text(".ranking"), "blog9.example 1");

    // On a phone, nothing is cut off or reaches beyond the screen.
    browser.set_screen(Browser::PHONE);
    let cut_off = "[...document.querySelectorAll('html, td, .ranking span')].some(e => e.scrollWidth > e.clientWidth)";
    assert_eq!(browser.evaluate(cut_off), false);

    browser.follow("#top-links a");
    assert_eq!((browser.text(".range [aria-current]"), browser.text("#people")), ("7 days".into(), "18".into()));
    browser.fill("#title", "Reminder");
    browser.follow("[value=save]");
    assert_eq!((browser.text(".title"), browser.text(".range [aria-current]")), ("Reminder".into(), "7 days".into()));
    assert_has(&browser.text("#period"), "(America/Lima)");

    browser.evaluate("[from.value, to.value] = [to.value, from.value]");
    browser.follow("#dates button");
    assert_has(&browser.text("#from-error"), "start must be before the end");
    assert_eq!(browser.text(".title"), "Reminder");
    for (query, field) in [("to=2024-02-30", "to"), ("timezone=Mars", "timezone"), ("owner=nobody", "owner")] {
        browser.open(&format!("http://{}/-/analytics?{query}", serve.address));
        assert_ne!(browser.text(&format!("#{field}-error")), "", "{query}");
    }
}
