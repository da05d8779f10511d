//! Inserting into ClickHouse, with the shipped table and the manual's queries.

use super::{MANUAL, PAGE, expect_test_error, follow, send_test, status};
use crate::harness::*;

const TAG: &str = "it's \"é\" \\ 😀";

/// Delivers every event twice, through two sinks, and runs the manual's queries.
fn check_table_and_queries(stack: &Stack, server: &Clickhouse) {
    follow(stack, "sinks add warehouse", "clickhouse:8123", &server.address.to_string());
    stack.api.post("sinks", json!({"name": "again", "kind": "clickhouse", "url": server.url()})).is(201);
    let path = stack.api.create(json!({"long_url": PAGE, "custom_alias": "offer", "tags": ["sms", TAG]}));
    let firefox = "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\r\n";
    let person = format!("{firefox}Referer: https://news.example/story\r\n");
    for headers in [&person, &person, &person, "User-Agent: Googlebot/2.1\r\n"] {
        stack.edge.connect().request("GET", &path, headers, "").is(302);
    }
    for name in ["warehouse", "again"] {
        wait_for("a creation and four clicks", || status(stack, name)["delivered"] == 5);
    }

    let created = "SELECT tags, url, toUnixTimestamp(time) AS seconds FROM carom_events FINAL
                   WHERE type = 'link.created' FORMAT JSONEachRow";
    let row: Value = serde_json::from_str(&server.sql(created)).unwrap();
    let link = stack.api.get("urls/offer").json();
    assert_eq!([&row["tags"], &row["url"]], [&link["tags"], &link["long_url"]]);
    assert!(row["seconds"].as_i64().unwrap().abs_diff(unix_seconds()) < 600, "{row}");

    let blocks = MANUAL.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let [table, by_day, referrers, first_clicks] = Vec::from_iter(blocks)[..] else { panic!("the SQL has changed") };
    assert_eq!(table.trim_end(), stack.carom(&["sinks", "clickhouse-table"]).success());
    let days = server.sql(by_day);
    assert_eq!(days.lines().map(|day| day[11..].parse::<u32>().unwrap()).sum::<u32>(), 3, "{days}");
    assert_eq!(server.sql(referrers), "news.example\t3");
    assert!(server.sql(first_clicks).starts_with("\toffer\t20"));
}

#[test]
fn debians_server_takes_events_and_answers_the_manuals_queries() {
    let (stack, server) = (Stack::start(), Clickhouse::start());
    check_table_and_queries(&stack, &server);

    stack.api.patch("sinks/again", json!({"username": "carom", "password": "hush"})).is(200);
    expect_test_error(&stack, "again", "Wrong password");
    stack.api.patch("sinks/again", json!({"password": Clickhouse::PASSWORD})).is(200);
    assert_eq!(send_test(&stack, "again"), "delivered");

    // Events wait for a missing table. It may have fewer columns.
    stack.api.patch("sinks/again", json!({"url": server.url().replace("carom_events", "later")})).is(200);
    stack.edge.get("/offer").is(302);
    wait_for("the error", || status(&stack, "again")["last_error"].to_string().contains("default.later"));
    server.sql("CREATE TABLE later (short_code String) ENGINE = Memory");
    wait_for("the click", || server.sql("SELECT short_code FROM later") == "offer");

    check_errors_quote_no_visitor(&stack, &server);
    check_proxys_limit_on_bodies(&stack, &server);
}

fn check_errors_quote_no_visitor(stack: &Stack, server: &Clickhouse) {
    server.sql("CREATE TABLE agents (user_agent Enum8('known' = 1)) ENGINE = Memory");
    let url = server.url().replace("carom_events", "agents");
    stack
        .api
        .post("sinks", json!({"name": "agents", "kind": "clickhouse", "url": url, "include": ["user_agent"]}))
        .is(201);
    stack.edge.connect().request("GET", "/offer", "User-Agent: Private/1.0\r\n", "").is(302);
    wait_for("the refusal", || status(stack, "agents")["refused"] == 1);
    let error = status(stack, "agents")["last_error"].to_string();
    assert!(error.contains("Unknown element '***'") && !error.contains("Private"), "{error}");
}

fn check_proxys_limit_on_bodies(stack: &Stack, server: &Clickhouse) {
    let front = address();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).concat();
    let conf = format!(
        "daemon off; pid pid; events {{}} http {{ access_log off; {temporary} client_max_body_size 2k;
         server {{ listen {front}; location / {{ proxy_pass http://{}; }} }} }}",
        server.address
    );
    let nginx = command(system_binary("nginx"), &["-p", ".", "-e", "stderr", "-c", "conf"]);
    let _nginx = Peer::start(nginx, &[("conf", &conf)], front);

    server.sql("CREATE TABLE proxied (short_code String) ENGINE = Memory");
    let url = format!("http://{front}/default.proxied");
    stack.api.post("sinks", json!({"name": "proxied", "kind": "clickhouse", "url": url})).is(201);
    stack.api.post("bulk", json!({"links": vec![json!({"long_url": PAGE}); 40]})).is(200);
    wait_for("smaller inserts", || server.sql("SELECT uniqExact(short_code) FROM proxied") == "40");
}

#[test]
fn the_current_engine_takes_events_and_answers_the_manuals_queries() {
    let (stack, server) = (Stack::start(), Clickhouse::start_chdb());
    check_table_and_queries(&stack, &server);

    server.sql(
        "CREATE TABLE picky (short_code LowCardinality(String), time DateTime64(3), ip IPv6,
         CONSTRAINT wanted CHECK short_code != 'offer') ENGINE = MergeTree ORDER BY time",
    );
    let url = server.url().replace("carom_events", "picky");
    let sink =
        json!({"name": "picky", "kind": "clickhouse", "url": url, "events": ["link.clicked"], "include": ["ip"]});
    stack.api.post("sinks", sink).is(201);
    let other = stack.api.shorten(PAGE);
    for path in [other.as_str(), "/offer", &other] {
        stack.edge.get(path).is(302);
    }
    wait_for("one refusal", || {
        let status = status(&stack, "picky");
        status["delivered"] == 2 && status["refused"] == 1
    });
    let error = status(&stack, "picky")["last_error"].to_string();
    assert!(error.contains("Constraint `wanted`") && !error.contains("Column values"), "{error}");
    assert_eq!(server.sql("SELECT count() FROM picky WHERE toString(ip) LIKE '::ffff:127.%'"), "2");
}
