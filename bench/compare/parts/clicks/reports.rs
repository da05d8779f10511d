//! How long reports take, once their clicks have been folded.

use std::time::Instant;

use crate::harness::{Api, Value, hit, json, unix_seconds, visitor};
use crate::report::Report;
use crate::servers::Carom;

const DAY: i64 = 86_400;
const CAMPAIGN_LINKS: usize = 10_000;
const HITS_A_DAY: usize = 3;

/// The slowest of nine, in milliseconds, and the last response.
fn slowest(api: &Api, path: &str) -> (f64, Value) {
    let (mut slowest, mut last) = (0.0, None);
    for _ in 0..9 {
        let started = Instant::now();
        last = Some(api.get(path).is(200));
        slowest = f64::max(slowest, started.elapsed().as_secs_f64() * 1e3);
    }
    (slowest, last.unwrap().json())
}

pub fn measure(carom: &Carom, report: &mut Report) {
    let (stack, now) = (&carom.stack, unix_seconds());
    let send = |hits: Vec<Value>| {
        stack.api.send_hits(&hits);
        carom.target.redirects.update(|redirects| redirects + hits.len() as u64);
    };

    // A year in which every day has clicks in every hour, and fills the lists of countries and referrers.
    let path = stack.api.shorten("https://a.example/");
    for day in 0..365 {
        let traits =
            |number: i64| format!("C{}\tphone\tChrome\tAndroid\tsite{}.example", number % 97, number * day % 499);
        send((0..1200).map(|number| hit(&path[1..], now - day * DAY - number * 72, &traits(number))).collect());
    }

    carom.wait_for_folds();
    let day_bytes = || stack.postgres.sql("SELECT pg_total_relation_size('click_days')").parse::<f64>().unwrap();
    let bytes_before = day_bytes();

    let campaign = stack.with_key(json!({"role": "user", "owner": "campaign", "rate": 100_000}));
    let links = json!({"links": vec![json!({"long_url": "https://a.example/", "tags": ["sale"]}); 1000]});
    for _ in 0..CAMPAIGN_LINKS / 1000 {
        campaign.post("bulk", links.clone()).is(200);
    }
    let codes = stack.postgres.sql("SELECT code FROM links WHERE tags @> '{sale}'");
    for day in 0..30 {
        let clicks = codes.lines().flat_map(|code| std::iter::repeat_n(code, HITS_A_DAY)).enumerate();
        let at = |number: usize| now - day * DAY - (number * 7919) as i64 % DAY;
        send(clicks.map(|(number, code)| hit(code, at(number), &visitor(number / 2 + day as usize))).collect());
    }
    carom.wait_for_folds();
    stack.postgres.sql("VACUUM ANALYZE click_log, click_hours, click_days");

    let bytes = (day_bytes() - bytes_before) / (CAMPAIGN_LINKS * 30) as f64;
    report.notes.push(format!("A link's day with {HITS_A_DAY} clicks took {bytes:.0} bytes, with its indexes."));

    let (ms, stats) = slowest(&stack.api, &format!("urls{path}/stats?from=0"));
    assert_eq!(stats["clicks"], 365 * 1200);
    report.target("a report on one link with a year of data", format!("{ms:.0} ms"), "≤ 100 ms", ms <= 100.0);

    for (filter, name) in [("", "their owner"), ("&tag=sale", "their tag")] {
        let (ms, stats) = slowest(&campaign, &format!("stats?from={}{filter}", now - 30 * DAY));
        assert_eq!(stats["clicks"], CAMPAIGN_LINKS * 30 * HITS_A_DAY);
        let measure = format!("a report on 10,000 links that are each clicked on 30 days, by {name}");
        report.target(&measure, format!("{ms:.0} ms"), "≤ 1 s", ms <= 1000.0);
    }
    let (ms, stats) = slowest(&stack.api, "stats?owner=*");
    report.notes.push(format!("A report on everyone's links, with {} clicks, took {ms:.0} ms.", stats["clicks"]));
}
