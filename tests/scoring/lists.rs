//! The scorer on real lists of URLs.

use std::collections::BTreeMap;

use carom::scoring::{DestinationHost, Evidence, HostClassifier, HostEvidence, HostKind, Score};
use regex::regex;

pub const HONEST_URLS: &str = include_str!("../data/honest-urls/urls.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Tuning,
    /// No rule or weight may be chosen by looking at this half.
    HeldOut,
}

/// The different hosts in one half of a list. All of a site's hosts are in the same half.
pub fn hosts_in(list: &str, half: Half) -> Vec<DestinationHost> {
    let classifier = HostClassifier::new(&[]);
    let origins = regex!(r#"https?://[^/\s,"]+"#).find_iter(list);
    let hosts = origins.filter_map(|origin| classifier.classify(origin.as_str()));
    let is_held_out = |host: &DestinationHost| xxhash_rust::xxh3::xxh3_64(host.site.as_bytes()) % 2 == 1;
    let hosts = hosts.filter(|host| is_held_out(host) == (half == Half::HeldOut));
    BTreeMap::from_iter(hosts.map(|host| (host.host.clone(), host))).into_values().collect()
}

/// The worst case for an honest link: it is anonymous, and the server has never seen its site.
fn score(destination: &DestinationHost, peak_clicks: u64) -> Score {
    let host = HostEvidence { destination: destination.clone(), is_new_site: true, is_campaign: false };
    Score::of(&Evidence { is_anonymous: true, hosts: vec![host], peak_clicks, report_sources: 0 })
}

/// Prints a list's figures. Returns the shares of its held-out hosts that are queued at once, and warned after a burst.
fn judge(name: &str, list: &str) -> [f64; 2] {
    let judge_half = |half| {
        let hosts = hosts_in(list, half);
        let queued = Vec::from_iter(hosts.iter().filter(|host| score(host, 0).needs_review()));
        let shorteners = queued.iter().filter(|host| host.kind == HostKind::Shortener).count();
        let warned = hosts.iter().filter(|host| score(host, 1000).needs_warning()).count();
        assert!(hosts.iter().all(|host| !score(host, 0).needs_warning()), "a host's name alone stops no link");

        let (all, queued_count) = (hosts.len(), queued.len());
        println!(
            "{name}, {half:?}: {all} hosts, {queued_count} queued ({shorteners} shorteners), {warned} warned after a burst"
        );
        if half == Half::Tuning {
            queued.iter().take(100).for_each(|host| println!("    {} {:?}", host.host, host.kind));
        }
        [queued_count, warned].map(|count| count as f64 / all as f64)
    };
    judge_half(Half::Tuning);
    judge_half(Half::HeldOut)
}

/// `CAROM_TEST_URL_LISTS` may name more files, with colons between them. Their figures are only printed.
#[test]
fn few_real_honest_hosts_are_suspected() {
    let [queued, warned] = judge("public-apis", HONEST_URLS);
    assert!(queued < 0.01 && warned < 0.003, "{queued} {warned}");

    for path in std::env::var("CAROM_TEST_URL_LISTS").iter().flat_map(|paths| paths.split(':')) {
        judge(path, &String::from_utf8_lossy(&std::fs::read(path).unwrap()));
    }
}
