//! How clicks are stored: appended to a log, folded in the background, and counted once at every stage.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const FIREFOX: &str = "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\n";
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// Runs `sql` in a transaction that stays open while `work` runs.
fn holding(postgres: &Postgres, sql: &str, work: impl FnOnce()) {
    let mut psql = Postgres::command("psql");
    psql.args([&postgres.url(), "-c", &format!("{sql}; SELECT pg_sleep(3600)")]).env("PGAPPNAME", "holder");
    let _holder = Process::start(&mut psql, postgres.dir.path().join("holder.log"));
    wait_for("the lock", || postgres.sleeping_sessions() == 1);
    work();
    postgres.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'holder'",
    );
}

fn without_folds(stack: &Stack, work: impl FnOnce()) {
    holding(&stack.postgres, "UPDATE click_partitions SET partition = partition", work);
}

fn sum(list: &Value) -> u64 {
    list.as_array().unwrap().iter().map(|item| item["clicks"].as_u64().unwrap()).sum()
}

/// Each item's clicks, by the value of `key`.
fn clicks_by(list: &Value, key: &str) -> BTreeMap<String, u64> {
    let entry = |item: &Value| (item[key].as_str().unwrap().to_owned(), item["clicks"].as_u64().unwrap());
    list.as_array().unwrap().iter().map(entry).collect()
}

fn midnight() -> i64 {
    unix_seconds() / DAY * DAY
}

#[test]
fn clicks_show_everywhere_before_they_are_folded_and_the_same_afterwards() {
    let stack = Stack::with(&["--yourls-api"], &[]);
    let (api, mut client) = (&stack.api, stack.edge.connect());
    for code in ["a", "b"] {
        api.create(json!({"long_url": format!("{PAGE}/{code}"), "custom_alias": code}));
    }
    let figures = || {
        let (link, all) = (api.get("urls/a/stats").is(200).json(), api.get("stats").is(200).json());
        let listed = api.get("urls").json()["links"].take();
        let reused = api.post("urls", json!({"long_url": format!("{PAGE}/a"), "reuse": true})).json();
        let yourls =
            stack.edge.get(&format!("/yourls-api.php?signature={}&action=db-stats&format=json", stack.admin_key));
        json!({
            "link": [link["clicks"], link["bot_clicks"], sum(&link["series"]), sum(&link["browsers"])],
            "all": [all["clicks"], all["bot_clicks"], sum(&all["top_links"])],
            "others": [listed[0]["click_count"], listed[1]["click_count"], reused["click_count"]],
            "yourls": yourls.json()["db-stats"]["total_clicks"],
        })
    };
    let expected = json!({"link": [3, 1, 3, 2], "all": [4, 1, 4], "others": [1, 3, 3], "yourls": 4});

    without_folds(&stack, || {
        for (path, headers) in [("/a", FIREFOX), ("/a", FIREFOX), ("/a", ""), ("/b", FIREFOX)] {
            client.request("GET", path, headers, "").is(302);
        }
        wait_for("the clicks", || {
            stack.api.get("stats").json()["clicks"] == 4 && api.clicks("/a") + api.clicks("/b") == 4
        });
        assert_eq!(figures(), expected);
        assert_eq!(stack.clicks_stored(), 0);
    });
    stack.expect_clicks(4);
    assert_eq!(figures(), expected);
}

#[test]
fn a_writer_that_is_stuck_while_it_stores_clicks_holds_up_no_other() {
    let stack = Stack::start();
    let path = stack.api.shorten(PAGE);
    let other_writer = Writer::start(&stack.database_url, &[]);
    let other_edge = Edge::launch(&[other_writer.address], &stack.edge_key, &[]).ready();
    stack.edge.connect().request("GET", &path, FIREFOX, "").is(302);
    stack.expect_clicks(1);

    // The first edge's batches now wait inside their transactions, as only it has rows in this table.
    holding(&stack.postgres, "SELECT FROM click_streams FOR UPDATE", || {
        stack.edge.connect().request("GET", &path, FIREFOX, "").is(302);
        let waiting =
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        wait_for("the first writer to wait", || stack.postgres.sql(waiting) == "t");
        other_edge.connect().request("GET", &path, FIREFOX, "").is(302);
        wait_for("the other writer's click", || stack.clicks_stored() >= 2 && stack.details_stored() >= 2);
    });
    stack.expect_clicks(3);
}

#[test]
fn details_that_are_stuck_delay_no_total_and_arrive_once() {
    let stack = Stack::start();
    let (path, mut client) = (stack.api.shorten(PAGE), stack.edge.connect());
    stack.postgres.sql("ALTER TABLE click_log ADD CONSTRAINT no_details CHECK (kind <> 1)");
    for clicks in 1..=3 {
        client.request("GET", &path, FIREFOX, "").is(302);
        stack.api.expect_clicks(&path, clicks);
    }
    stack.postgres.sql("ALTER TABLE click_log DROP CONSTRAINT no_details");
    stack.expect_clicks(3);
    assert_eq!(stack.details_stored(), 3);
}

#[test]
fn while_the_folds_are_far_behind_new_clicks_wait_on_the_edge() {
    let stack = Stack::start();
    let path = stack.api.shorten(PAGE);
    without_folds(&stack, || {
        stack.edge.get(&path).is(302);
        stack.api.expect_clicks(&path, 1);
        stack.postgres.sql("UPDATE click_log SET stored_at = '2020-01-01'");
        let no_hits = || stack.api.post("cdn-hits", json!({"id": "none", "hits": []}));
        wait_for("the writer to refuse clicks", || no_hits().status == 503);
        no_hits().problem(503, "earlier clicks");
        stack.edge.get(&path).is(302);
        wait_for("the click to be spooled", || stack.edge.metric("spool_bytes") > 0.0);
        assert_eq!(stack.api.clicks(&path), 1);
    });
    stack.expect_clicks(2);
}

/// What the test knows of one click.
struct ModelClick {
    link: usize,
    hour: i64,
    country: Option<String>,
}

#[test]
fn reports_match_a_model_through_folds_on_two_writers_deletes_and_changes_of_owner() {
    const LINKS: usize = 40;
    const OWNERS: [&str; 2] = ["sales", "support"];
    let stack = Stack::start();
    let other_writer = Writer::start(&stack.database_url, &[]);
    let (admins, users) = (
        [Api::new(stack.writer.address, &stack.admin_key), Api::new(other_writer.address, &stack.admin_key)],
        OWNERS.map(|name| stack.user(name)),
    );
    let mut random = SmallRng::seed_from_u64(16);
    let (mut owners, mut is_deleted, mut clicks) = (Vec::new(), [false; LINKS], Vec::new());
    for link in 0..LINKS {
        owners.push(link % 2);
        users[link % 2].create(json!({"long_url": PAGE, "custom_alias": format!("c{link}")}));
    }

    let (now, first_hour) = (unix_seconds(), unix_seconds() / HOUR - 4 * 24);
    for round in 0..6 {
        let mut hits = Vec::new();
        for number in 0..300 {
            let (link, at) = (random.random_range(0..LINKS), now - random.random_range(0..4 * DAY));
            let traits = if number % 5 == 0 { String::new() } else { visitor(random.random_range(0..21)) };
            if !is_deleted[link] {
                hits.push(hit(&format!("c{link}"), at, &traits));
                clicks.push(ModelClick { link, hour: at / HOUR, country: traits.get(..2).map(Into::into) });
            }
        }
        admins[round % 2].send_hits(&hits);

        let [deleted, moved] = [2 * round, 2 * round + 21];
        stack.api.delete(&format!("urls/c{deleted}?permanent=true")).is(204);
        is_deleted[deleted] = true;
        owners[moved] ^= 1;
        let line = json!({"short_code": format!("c{moved}"), "long_url": PAGE, "owner": OWNERS[owners[moved]]});
        stack.import("moved.jsonl", line.to_string(), &["--overwrite"]).success();
    }
    wait_for("the tombstones", || stack.postgres.sql("SELECT count(long_url) FROM links") == (LINKS - 6).to_string());
    stack.wait_for_folds();

    for _ in 0..12 {
        let (owner, from) = (random.random_range(0..2), first_hour + random.random_range(0..90));
        let hours = from..from + random.random_range(1..60);
        let (mut links, mut countries, mut deleted) = (BTreeMap::new(), BTreeMap::new(), 0);
        for click in clicks.iter().filter(|click| owners[click.link] == owner && hours.contains(&click.hour)) {
            *if is_deleted[click.link] {
                &mut deleted
            } else {
                links.entry(format!("c{}", click.link)).or_insert(0)
            } += 1;
            if let Some(country) = &click.country {
                *countries.entry(country.clone()).or_insert(0) += 1;
            }
        }

        let range = format!("interval=hour&from={}&to={}", hours.start * HOUR, hours.end * HOUR);
        let report = users[owner].get(&format!("stats?{range}")).is(200).json();
        assert_eq!(report["clicks"], links.values().sum::<u64>() + deleted, "{range}");
        assert_eq!(report["deleted_links"]["clicks"], deleted, "{range}");
        assert_eq!(clicks_by(&report["countries"], "name"), countries, "{range}");
        let mut leading = Vec::from_iter(links.values().copied());
        leading.sort_unstable_by(|a, b| b.cmp(a));
        assert_eq!(sum(&report["top_links"]), leading.iter().take(10).sum::<u64>(), "{range}");
        assert!(clicks_by(&report["top_links"], "short_code").iter().all(|(code, clicks)| links[code] == *clicks));
    }
}

#[test]
fn a_day_that_has_ended_becomes_one_row_and_keeps_its_hours() {
    let mut stack = Stack::start();
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "a"}));
    let now = unix_seconds();
    stack.api.send_hits(&[hit("a", now, &visitor(0)), hit("a", now, "")]);
    stack.wait_for_folds();

    // The same counts twice more, as if they had been stored three days ago. The second byte of `counts` is the hour.
    let day = midnight() - 3 * DAY;
    stack.postgres.sql(&format!(
        "INSERT INTO click_hours
         SELECT owner_id, domain_id, {} + earlier, partition, subject, set_byte(counts, 1, earlier)
         FROM (SELECT owner_id, domain_id, partition, subject, counts FROM click_hours
               UNION ALL SELECT owner_id, domain_id, partition, subject, counts FROM click_days LIMIT ALL OFFSET 0) AS stored,
             (VALUES (10), (15)) AS hours (earlier)",
        day / HOUR
    ));
    let old_hours = format!("SELECT count(*) FROM click_hours WHERE hour < {}", midnight() / HOUR);
    wait_for("the roll-up", || stack.postgres.sql(&old_hours) == "0");
    stack.api.send_hits(&[hit("a", day + 15 * HOUR, &visitor(1)), hit("a", day + 15 * HOUR, &visitor(1))]);
    stack.wait_for_folds();

    let report = |api: &Api, hours: std::ops::Range<i64>| {
        let range = format!("interval=hour&from={}&to={}", day + hours.start * HOUR, day + hours.end * HOUR);
        let report = api.get(&format!("urls/a/stats?{range}")).is(200).json();
        json!([sum(&report["series"]), clicks_by(&report["countries"], "name")])
    };
    assert_eq!(report(&stack.api, 0..1), json!([0, {}]));
    assert_eq!(report(&stack.api, 10..11), json!([2, {"DE": 1}]));
    assert_eq!(report(&stack.api, 15..16), json!([4, {"DE": 1, "FR": 2}]));

    stack.writer.process.kill();
    let writer = Writer::start(&stack.database_url, &["--hourly-stats-age", "1d"]);
    wait_for("the hourly breakdowns to go", || stack.postgres.sql("SELECT count(hourly) FROM click_days") == "0");
    let api = Api::new(writer.address, &stack.admin_key);
    assert_eq!(report(&api, 0..24), json!([6, {"DE": 2, "FR": 2}]));
    assert_eq!(report(&api, 10..11), json!([2, {"DE": 1}]));
}

#[test]
fn a_report_on_too_many_links_to_read_has_exact_totals_from_the_summaries() {
    // These codes are all in the first partition, which is the sample by which a report judges the number of links.
    let in_sample =
        (0..).map(|number| format!("s{number}")).filter(|code| carom::wire::clicks::partition_of(code.as_bytes()) == 0);
    let codes = Vec::from_iter(in_sample.take(400));
    let stack = Stack::start();
    let (sales, support) = (stack.user("sales"), stack.user("support"));
    let links = Vec::from_iter(codes.iter().map(|code| json!({"long_url": PAGE, "custom_alias": code})));
    sales.post("bulk", json!({"links": links})).is(200);

    let (now, mut hits) = (unix_seconds(), Vec::new());
    for (number, code) in codes.iter().enumerate() {
        let clicks = if number < 3 { 100 - 10 * number } else { 1 };
        hits.extend((0..clicks).map(|click| hit(code, now - (click as i64 % 3) * DAY, &visitor(number))));
    }
    stack.api.send_hits(&hits);
    stack.wait_for_folds();
    sales.delete(&format!("urls/{}?permanent=true", codes[0])).is(204);
    let line = json!({"short_code": codes[1], "long_url": PAGE, "owner": "support"});
    stack.import("moved.jsonl", line.to_string(), &["--overwrite"]).success();
    wait_for("the tombstone", || stack.postgres.sql("SELECT count(long_url) FROM links") == "399");
    stack.wait_for_folds();

    let report = sales.get("stats").is(200).json();
    assert_eq!([&report["clicks"], &report["top_links"][0]["clicks"]], [100 + 80 + 397, 80]);
    assert_eq!(json!(clicks_by(&report["countries"], "name")), json!({"DE": 100 + 133, "FR": 132, "JP": 80 + 132}));
    assert_eq!([&report["deleted_links"]["clicks"], &report["other_links"]["clicks"]], [100, 397 - 9]);
    assert_eq!(report["top_links_approximate"], true);
    assert_eq!(support.get("stats").json()["clicks"], 90);
    assert_eq!(stack.api.get("stats?owner=*").json()["clicks"], 100 + 90 + 80 + 397);
}

#[test]
fn the_statistics_of_release_0_1_0_are_kept_with_those_of_its_deleted_links() {
    let postgres = Postgres::empty_database();
    let released =
        |args: &[&str]| run(command(released_carom(), args).args(["--database-url", &postgres.url()])).success();
    let mut writer = Writer::start_binary(released_carom(), &postgres.url(), &[]);
    let api = Api::new(writer.address, &released(&["keys", "create", "--role", "admin"]));
    let (old_day, recent_day, mut hits) = (midnight() - 20 * DAY, midnight() - 2 * DAY, Vec::new());
    for (number, code) in ["kept", "gone", "café"].into_iter().enumerate() {
        api.create(json!({"long_url": PAGE, "custom_alias": code}));
        for at in [old_day + 3 * HOUR, old_day + 20 * HOUR, recent_day + 3 * HOUR, recent_day + 20 * HOUR] {
            hits.extend([hit(code, at, &visitor(number)), hit(code, at, &visitor(number)), hit(code, at, "")]);
        }
    }
    api.send_hits(&hits);
    api.delete("urls/gone").is(204);
    let settled = "SELECT count(*) FILTER (WHERE hours = 24), count(*) FROM click_periods";
    wait_for("the roll-up, and the deleted link's rows to go", || postgres.sql(settled) == "3|9");

    let figures = |path: &str, from: i64, to: i64| {
        let report = api.get(&format!("{path}?from={from}&to={to}")).is(200).json();
        json!([report["clicks"], report["bot_clicks"], report["series"], clicks_by(&report["countries"], "name")])
    };
    let all_figures = || {
        let ranges = [(old_day, midnight()), (recent_day + 3 * HOUR, recent_day + 4 * HOUR)];
        ranges
            .map(|(from, to)| ["stats", "urls/kept/stats", "urls/caf%C3%A9/stats"].map(|path| figures(path, from, to)))
    };
    let before = all_figures();
    assert_eq!([&before[0][0][0], &before[0][0][3]["FR"], &before[1][0][0]], [36, 8, 9]);

    writer.use_binary(CAROM);
    assert_eq!(all_figures(), before);
    let report = api.get("stats").json();
    assert_eq!([&report["deleted_links"]["clicks"], &report["clicks_without_hour"]], [12, 18]);
    assert_eq!(postgres.sql("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'old%'"), "0");
}

#[test]
fn a_row_that_commits_below_the_floor_of_the_log_is_still_folded() {
    let mut stack = Stack::start();
    let path = stack.api.shorten(PAGE);
    stack.postgres.sql("UPDATE installation SET click_log_floor = 1000");
    stack.edge.get(&path).is(302);
    stack.api.expect_clicks(&path, 1);
    wait_for("the spool to empty", || stack.edge.metric("spool_bytes") == 0.0);

    // A writer looks at the floor as it starts.
    stack.writer.restart();
    stack.expect_clicks(1);
}

#[test]
fn a_fold_reads_only_its_own_rows() {
    const LINKS: u64 = 2000;
    let mut stack = Stack::start();
    stack.postgres.sql("ALTER TABLE click_hours SET (autovacuum_enabled = false); ANALYZE click_hours");
    let links = Links::seed(stack.edge.address, &stack.admin_key, LINKS as usize);
    for round in 1..=2 {
        links.check(stack.edge.catch_up().address);
        stack.expect_clicks(round * LINKS);
    }

    // A backend reports its counters as it ends.
    stack.writer.process.kill();
    stack.postgres.sql(
        "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'carom'",
    );
    let counter = |sum: &str| {
        let sql = format!("SELECT sum({sum}) FROM pg_stat_user_tables WHERE relname IN ('click_hours', 'click_days')");
        stack.postgres.sql(&sql).parse::<u64>().unwrap()
    };
    wait_for("the counters", || counter("n_tup_ins + n_tup_upd") >= 2 * LINKS);
    let read = counter("seq_tup_read + idx_tup_fetch");
    assert!(read < 20 * LINKS, "{read}");
}
