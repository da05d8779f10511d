//! Other shorteners' rules, passwords and limits arrive in force, also on links that an earlier import disabled.

use std::collections::BTreeSet;

use crate::harness::*;
use crate::import_matching::*;
use crate::importing::{counts, link, summary};

/// Of "open sesame", made by bcryptjs 2.4.3 as Kutt calls it.
const KUTT_HASH: &str = "$2a$12$g5n7JxjKulHsrJJN/jxb.eMpiWXtTLdfZWFCLOIfvkzG5QSycHWJG";
const IPAD: &str = "User-Agent: Mozilla/5.0 (iPad; CPU OS 12_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) \
                    Version/12.1 Mobile/15E148 Safari/604.1\r\n";

fn enter_password(stack: &Stack, path: &str, password: &str) -> Option<String> {
    let headers = format!("{WINDOWS}Content-Type: application/x-www-form-urlencoded\r\n");
    let response = stack.edge.connect().request("POST", path, &headers, &format!("password={password}"));
    response.header("location").map(String::from)
}

/// Runs a product's query from the manual on `tables`, and returns its CSV.
fn run_manuals_query(product: &str, tables: &str) -> String {
    let (_, rest) = include_str!("../docs/migrating.md").split_once(&format!("-- {product} on Postgres")).unwrap();
    let query = rest.split_once('\n').unwrap().1.split(';').next().unwrap();
    let postgres = Postgres::empty_database();
    postgres.sql(tables);
    postgres.sql(&format!("COPY ({query}) TO STDOUT CSV HEADER"))
}

#[test]
fn shlinks_rules_and_visit_limits_are_in_force() {
    let stack = stack_with_countries();
    let report = import(&stack, &sample("shlink.json"), "shlink");
    assert_eq!(lines_with(&report, "imported as disabled"), [5, 6]);
    assert_visits(
        &stack,
        &[
            ("/routed", &[IPHONE, GERMAN].concat(), "https://to.example/ios-de"),
            ("/routed", IPHONE, "https://to.example/mobile"),
            ("/routed", &[ANDROID, GERMAN].concat(), "https://to.example/mobile"),
            ("/routed", NEW_ZEALAND, "https://to.example/nz"),
            ("/routed?ref=x", WINDOWS, "https://to.example/ref"),
            ("/routed", WINDOWS, "https://store.example/routed"),
            ("/office", WINDOWS, "410"),
            ("/unlisted", WINDOWS, "410"),
            ("/spent", WINDOWS, "410"),
            ("/limited", WINDOWS, "https://store.example/limited"),
            ("/limited", WINDOWS, "https://store.example/limited"),
            ("/limited", WINDOWS, "410"),
        ],
    );

    // The database has the rules that the list lacked. Importing it gives no clicks back.
    let csv = run_manuals_query(
        "Shlink",
        "CREATE TABLE domains (id int, authority text);
         CREATE TABLE short_urls (id int, short_code text, original_url text, max_visits int, title text,
             domain_id int, date_created timestamp DEFAULT '2024-03-09', valid_since timestamp, valid_until timestamp,
             forward_query bool DEFAULT false);
         CREATE TABLE visits (short_url_id int);
         CREATE TABLE tags (id int, name text);
         CREATE TABLE short_urls_in_tags (short_url_id int, tag_id int);
         CREATE TABLE short_url_redirect_rules (id int, short_url_id int, priority int, long_url text);
         CREATE TABLE redirect_conditions (id int, type text, match_key text, match_value text);
         CREATE TABLE redirect_conditions_in_short_url_redirect_rules (
             short_url_redirect_rule_id int, redirect_condition_id int);
         INSERT INTO short_urls VALUES (1, 'unlisted', 'https://store.example/unlisted', NULL),
             (2, 'limited', 'https://store.example/limited', 5);
         INSERT INTO visits VALUES (2), (2), (2);
         INSERT INTO short_url_redirect_rules VALUES (7, 1, 1, 'https://to.example/faq'), (8, 1, 2, 'https://never.example/');
         INSERT INTO redirect_conditions VALUES (9, 'query-param', 'page', 'faq');
         INSERT INTO redirect_conditions_in_short_url_redirect_rules VALUES (7, 9)",
    );
    import(&stack, &csv, "shlink");
    assert_visits(
        &stack,
        &[
            ("/unlisted?page=faq", "", "https://to.example/faq"),
            ("/unlisted", "", "https://store.example/unlisted"),
            ("/limited", WINDOWS, "410"),
        ],
    );
}

#[test]
fn dubs_targets_variants_and_passwords_are_in_force() {
    let stack = stack_with_countries();
    let report = import(&stack, &sample("dub.json"), "dub");
    assert_eq!((lines_with(&report, "A/B test"), &report["refused"]), (vec![4], &json!(1)));
    assert_visits(
        &stack,
        &[
            ("/targeted?a=1", &[IPHONE, NEW_ZEALAND].concat(), "https://to.example/ios?a=1"),
            ("/targeted", ANDROID, "https://to.example/android"),
            ("/targeted", NEW_ZEALAND, "https://to.example/anz"),
            ("/targeted", WINDOWS, "https://store.example/targeted"),
            ("/over", "", "https://to.example/over"),
            ("/tested", "", "https://store.example/tested"),
        ],
    );
    let variants =
        json!([{"url": "https://to.example/a", "weight": 50}, {"url": "https://to.example/b", "weight": 50}]);
    assert_eq!(link(&stack, "testing")["split"], variants);
    assert!(stack.edge.get("/testing").header("location").unwrap().starts_with("https://to.example/"));

    // The front page had a password, and the other password only looks like a flag.
    assert_eq!(stack.api.get("domains/default").json()["root_url"], Value::Null);
    assert_eq!(stack.edge.get("/secret").header("location"), None);
    assert_eq!(enter_password(&stack, "/secret", "false").unwrap(), "https://store.example/secret");
}

#[test]
fn kutts_database_gives_the_passwords_that_its_api_withholds() {
    let stack = Stack::start();
    let page = r#"{"data":[{"address":"plan","target":"https://store.example/plan","password":true,"visit_count":2}]}"#;
    assert_eq!(lines_with(&import(&stack, page, "kutt"), "a password that is not in the file"), [1]);
    stack.edge.get("/plan").is(410);

    let tables = format!(
        "CREATE TABLE domains (id int, address text);
         CREATE TABLE links (address text, target text, password text, banned bool, visit_count int DEFAULT 2,
             domain_id int, description text, expire_in timestamptz, created_at timestamptz DEFAULT now());
         INSERT INTO links VALUES ('plan', 'https://store.example/plan', '{KUTT_HASH}', false),
             ('banned', 'https://store.example/b', '{KUTT_HASH}', true), ('odd', 'https://store.example/o', 'hunter2', false)"
    );
    import(&stack, &run_manuals_query("Kutt", &tables), "kutt");
    assert_eq!(stack.edge.get("/plan").header("location"), None);
    assert_eq!(enter_password(&stack, "/plan", "wrong"), None);
    assert_eq!(enter_password(&stack, "/plan", "open+sesame").unwrap(), "https://store.example/plan");
    assert_visits(&stack, &[("/banned", "", "410"), ("/odd", "", "410")]);

    let file = "code,url,password\nodd,https://store.example/o,hunter2";
    stack.import("f", file, &["--column", "plain-password=password"]).success();
    stack.edge.catch_up();
    assert_eq!(enter_password(&stack, "/odd", "hunter2").unwrap(), "https://store.example/o");
}

#[test]
fn firebases_links_lead_where_they_did_without_the_app() {
    let stack = Stack::start();
    let report = import(&stack, &sample("firebase.csv"), "firebase");
    assert_eq!(lines_with(&report, "into an app"), [2, 3]);
    let labelled = "Short link,Deep link (link),iOS app store ID (isi),Archived?\n\
                    https://go.example/l,https://store.example/l,\"123,456,789\",false";
    import(&stack, labelled, "firebase");
    assert_visits(
        &stack,
        &[
            ("/app", IPHONE, "https://apps.apple.com/app/id123456789"),
            ("/app", ANDROID, "https://play.google.com/store/apps/details?id=com.example.shop"),
            ("/app", WINDOWS, "https://store.example/app"),
            ("/web", IPHONE, "https://m.example/iphone"),
            ("/web", IPAD, "https://m.example/ipad"),
            ("/web", ANDROID, "https://m.example/android"),
            ("/web", WINDOWS, "https://store.example/desktop"),
            ("/shelved", "", "410"),
            ("/l", IPHONE, "https://apps.apple.com/app/id123456789"),
        ],
    );
}

#[test]
fn importing_again_opens_what_the_released_import_disabled_and_nothing_that_a_person_did() {
    let postgres = Postgres::empty_database();
    let key = |args: &[&str]| {
        run(command(released_carom(), &["keys", "create", "--database-url", &postgres.url()]).args(args)).success()
    };
    let (admin_key, owner_key) = (key(&["--role", "admin"]), key(&["--role", "user", "--owner", "jo"]));
    let writer = Writer::start_binary(released_carom(), &postgres.url(), &[]);

    let codes = ["untouched", "paused", "locked", "repaused", "later", "opened"];
    let rows: String = codes.iter().map(|code| format!("{code},https://store.example/{code},jo,3,2,,\n")).collect();
    let file = format!(
        "code,url,note,max_visits,visits,disabled,ios\n{rows}off,https://store.example/off,,3,2,true,\n\
         app,https://store.example/app,,,,,https://to.example/ios\n"
    );
    let dir = scratch();
    std::fs::write(dir.path().join("f"), &file).unwrap();
    run(command(released_carom(), &["import", "f", "--owner", "jo"])
        .current_dir(dir.path())
        .env("CAROM_URL", format!("http://{}", writer.address))
        .env("CAROM_KEY", &admin_key))
    .success();
    assert_eq!(postgres.sql("SELECT string_agg(code, ' ') FROM links WHERE NOT disabled"), "app");

    let (owner, admin) = (Api::new(writer.address, &owner_key), Api::new(writer.address, &admin_key));
    let set = |api: &Api, code: &str, disabled: bool| {
        api.patch(&format!("urls/{code}"), json!({"disabled": disabled})).is(200);
    };
    set(&owner, "paused", true);
    set(&admin, "locked", true);
    set(&owner, "repaused", false);
    set(&owner, "repaused", true);
    set(&owner, "opened", false);
    drop(writer);

    let stack = Stack::on(postgres, None, &[], &[]);
    let owner = Api::new(stack.edge.address, &owner_key);
    set(&owner, "later", false);
    set(&owner, "later", true);

    let report = import(&stack, &file, "csv");
    assert_eq!(BTreeSet::from_iter(lines_with(&report, "stays disabled")), BTreeSet::from([3, 4, 5, 6]));
    assert!(report["examples"][0].as_str().unwrap().starts_with("line 7: the link has max_clicks"), "{report}");
    assert_visits(
        &stack,
        &[
            ("/untouched", WINDOWS, "https://store.example/untouched"),
            ("/untouched", WINDOWS, "410"),
            ("/app", IPHONE, "https://to.example/ios"),
        ],
    );

    // An overwrite opens them no more than that. Their limits are there for whoever does.
    let without_states: String = ["code,url,note,max_visits,visits,a,b\n", &rows].concat();
    let ran = stack.import("f", without_states, &["--overwrite", "--json"]);
    assert_eq!(counts(&ran), [0, 1, 5, 0, 0], "{}", summary(&ran));
    stack.edge.catch_up();
    for code in ["paused", "locked", "repaused", "later", "off"] {
        assert_visits(&stack, &[(&format!("/{code}"), WINDOWS, "410")]);
        assert_eq!(link(&stack, code)["max_clicks"], 3);
    }
    owner.patch("urls/locked", json!({"disabled": false})).is(403);
}

#[test]
fn a_newer_total_is_no_edit_and_a_completed_link_gets_its_times() {
    let stack = Stack::start();
    let header = "code,url,password,clicks,expires\n";
    let first = |clicks: u32| {
        format!(
            "{header}plan,https://a.example/,true,{clicks},\nended,https://a.example/,true,{clicks},2999-01-01\n\
             open,https://a.example/,,{clicks},\n"
        )
    };
    import(&stack, &first(1), "csv");
    assert_eq!(import(&stack, &first(2), "csv")["updated"], 3);
    assert_eq!(link(&stack, "plan")["click_count"], 2);

    // Someone may have disabled this one in the installation that exported it.
    let exported = r#"{"short_code":"moved","long_url":"https://a.example/","disabled":true,"origin":"elsewhere"}"#;
    import(&stack, exported, "carom");

    let full = format!(
        "{header}plan,https://a.example/,{KUTT_HASH},3,\nended,https://a.example/,{KUTT_HASH},3,2020-01-01\n\
         open,https://a.example/,,3,2999-01-01\nmoved,https://a.example/,{KUTT_HASH},3,\n"
    );
    assert_eq!(lines_with(&import(&stack, &full, "csv"), "stays disabled"), [5]);
    assert_eq!(enter_password(&stack, "/plan", "open+sesame").unwrap(), "https://a.example/");
    assert_visits(&stack, &[("/ended", WINDOWS, "410"), ("/moved", WINDOWS, "410")]);
    assert_eq!(link(&stack, "open")["expires_at"], "2999-01-01T00:00:00Z");
}
