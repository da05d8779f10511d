//! A redirect allocates nothing. This is a binary of its own because it replaces the allocator.

#[path = "harness/geoip.rs"]
mod geoip;
#[path = "harness/in_process.rs"]
mod in_process;

use std::sync::atomic::Ordering;

use carom::config::CommonSettings;
use carom::edge::serving::{Connection, Fetched, Layers, ParkedFetches, Wait};
use carom::edge::{Answer, ConnectionToken, Source};
use carom::link::{Domain, DomainId, RedirectStatus};
use carom::table::{Residency, SHARDS};
use carom::wire::Record;
use carom::wire::routing::{Prefix, Routing};
use in_process::{Core, code, link, request};

#[test]
fn a_redirect_allocates_nothing() {
    check_plain_redirects(false);
}

#[test]
fn a_redirect_allocates_nothing_while_a_sink_takes_clicks() {
    check_plain_redirects(true);
}

fn check_plain_redirects(has_sinks: bool) {
    let longest = format!("https://shop.example/{}", "x".repeat(32 * 1024 - 21));
    let others = [
        Record { forward_query: true, destination: Some(longest.as_bytes()), ..link("longest") },
        Record { status: RedirectStatus::Moved, expires_at_ms: Some(1_800_000_009_000), ..link("é") },
        Record { status: RedirectStatus::Temporary, ..link("form") },
    ];
    // More links than the hot cache or a tally holds, each seen often enough to get into the cache.
    const LINKS: usize = 40_000;
    let mut core = Core::new(LINKS, &others);
    core.shared.has_sinks.store(has_sinks, Ordering::Release);
    let mut requests: Vec<Vec<u8>> =
        (0..LINKS).map(|number| request(&format!("/{}", code(number))).repeat(3)).collect();
    requests.push(request(&format!("/longest?{}", "q".repeat(60_000))));
    requests.push(request("/%C3%A9"));
    requests.push(b"POST /form HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\n\r\nx".into());

    let mut redirects = 0;
    let allocations = allocation_counter::measure(|| {
        for (number, request) in requests.iter().enumerate() {
            // Some arrive in pieces.
            for piece in request.chunks(if number % 7 == 0 { 500 } else { 16_384 }) {
                redirects +=
                    core.exchange(piece, |output| memchr::memmem::find_iter(output, b"\r\nLocation: ").count());
            }
            if number % 30_000 == 0 {
                core.context.handler.flush();
            }
        }
    });
    assert_eq!((redirects, allocations.count_total), (3 * LINKS + 3, 0));
    assert_eq!(
        allocation_counter::measure(|| drop(code(1))).count_total.min(1),
        1,
        "the counter must be able to see one"
    );
}

#[test]
fn rules_splits_and_prefixes_allocate_nothing() {
    let options = serde_json::json!({
        "rules": [
            {"if": {"os": ["ios"], "device": ["phone"]}, "url": "https://ios.example/"},
            {"if": {"language": ["en"], "query": {"a": ["1", "é"]}}, "url": "https://query.example/"},
            {"if": {"country": ["FR"]}, "url": "https://fr.example/"},
        ],
        "split": [{"url": "https://split.example/a", "weight": 1}, {"url": "https://split.example/b", "weight": 1}],
        "expired_url": "https://ended.example/",
    });
    let mut optional = Vec::new();
    Prefix { has_links_below: false }.encode(&mut optional);
    Routing::encode(Some(b"https://shop.example/"), &serde_json::from_value(options).unwrap(), &mut optional);
    let routed = Record { destination: None, must_understand: true, optional: &optional, ..link("docs") };
    let expired = Record { key: link("ended").key, expires_at_ms: Some(1), ..routed };

    let dir = tempfile::tempdir().unwrap();
    let settings = CommonSettings { geoip: Some(geoip::write_mmdb(&dir).into()), ..CommonSettings::default() };
    let mut core = Core::with_settings(0, &[routed, expired], settings);
    core.shared.synced.store(true, Ordering::Release);
    core.shared.has_sinks.store(true, Ordering::Release);

    let long_path = format!("/docs/{}", "a.%20/".repeat(10_000));
    for (target, peer, location) in [
        ("/docs?a=%C3%A9", "192.0.2.1", "https://query.example/"),
        ("/docs/a/b/c", "198.51.100.7", "https://fr.example/a/b/c"),
        ("/docs", "192.0.2.1", "https://split.example/"),
        (&long_path, "2001:db8::1", "https://split.example/"),
        ("/ended/a", "192.0.2.1", "https://ended.example/"),
    ] {
        let (family, server) = if peer.contains(':') { ("TCP6", "::1") } else { ("TCP4", "127.0.0.1") };
        core.connection = Connection::new(0, Layers { proxy_header: true, tls: false });
        core.exchange(format!("PROXY {family} {peer} {server} 50000 80\r\n").as_bytes(), |_| ());

        let (request, mut is_found) = (request(target), false);
        let allocations = allocation_counter::measure(|| {
            is_found = core.exchange(&request, |output| memchr::memmem::find(output, location.as_bytes()).is_some());
        });
        assert_eq!((is_found, allocations.count_total), (true, 0), "{target:.50}");
    }
}

#[test]
fn a_domains_largest_file_allocates_nothing() {
    let mut core = Core::new(0, &[]);
    let file = Some(" ".repeat(128_000));
    let domain =
        Domain { id: DomainId(1), host: "go.example".into(), apple_app_site_association: file, ..Domain::default() };
    let domain = std::sync::Arc::new(domain);
    core.shared.domains.rcu(|domains| domains.with([&domain]));
    core.context.handler.flush();

    let (request, mut bytes) = (request("/.well-known/apple-app-site-association"), 0);
    let allocations = allocation_counter::measure(|| bytes = core.exchange(&request, <[u8]>::len));
    assert_eq!((bytes > 128_000, allocations.count_total), (true, 0));
}

/// The table's files are cut off, so touching one of its mappings would end this test with SIGBUS.
#[test]
fn with_the_table_on_disk_a_loop_allocates_nothing_and_touches_no_mapping() {
    const LINKS: usize = 2000;
    let mut core = Core::new(LINKS, &[]);
    let (shared, codes) = (core.shared.clone(), Vec::from_iter((0..LINKS).map(code)));
    for shard in 0..SHARDS {
        shared.table.set_residency(shard, Residency::Nothing);
        shared.table.cache(shard).start(1 << 20, 130).unwrap();
    }
    let mut disk_reader = shared.table.disk_reader();
    for code in codes.iter().step_by(2) {
        disk_reader.lookup(link(code).key);
    }
    for file in std::fs::read_dir(core.table_dir.path()).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|kind| kind == "index" || kind == "records") {
            std::fs::File::create(file).unwrap();
        }
    }

    let mut fetches = ParkedFetches::new(&shared, 0, 1);
    let (mut allocations, mut redirects) = (0, 0);
    let count_redirects = |output: &[u8]| usize::from(output.starts_with(b"HTTP/1.1 302 "));
    for code in &codes {
        let (request, mut record) = (request(&format!("/{code}")), Vec::new());
        link(code).encode(&mut record);

        let parking = allocation_counter::measure(|| {
            core.context.handler.prefetch_batch([&request[..]].into_iter());
            redirects += core.exchange(&request, count_redirects);
            if let Some(Wait::Fetch(source)) = core.connection.take_wait(true) {
                let token = ConnectionToken { socket: 0, generation: 0 };
                fetches.park(token, source, None, |request| core.connection.describe_fetch(request, &mut core.context));
                fetches.wake_fetchers();
            }
        });
        // This is the fetcher's part, which may allocate.
        shared.fetches.take(Source::Disk, 0, 1).into_iter().for_each(|fetch| fetch.answer(Answer::Exact(&record)));
        let resuming = allocation_counter::measure(|| {
            if let Some((_, request)) = fetches.next_answered() {
                core.connection.end_fetch_wait(Fetched::Answered(&request), &mut core.context);
                fetches.give_back(request);
                redirects += core.exchange(&[], count_redirects);
            }
            core.context.handler.flush();
        });
        allocations += parking.count_total + resuming.count_total;
    }

    let cache_hits = shared.cores[0].stats.record_cache_hits.get() as usize;
    assert_eq!((redirects, cache_hits, allocations), (LINKS, LINKS / 2, 0));
}
