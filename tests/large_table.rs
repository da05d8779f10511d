//! An edge whose table is larger than its memory.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::harness::*;

const DISK_FETCHES: &str = "fetches_total{source=\"disk\"}";

/// An edge that acts as if its table could have only `bytes` of memory.
fn edge_with_memory(stack: &Stack, bytes: usize, args: &[&str]) -> Edge {
    let mut carom = command(CAROM, &[]);
    carom.env("CAROM_TEST_TABLE_MEMORY_BYTES", bytes.to_string());
    Edge::launch_with(carom, scratch(), &[stack.writer.address], &stack.edge_key, args).ready()
}

/// Makes links whose destinations are `padding` bytes longer than usual. Returns their paths and destinations.
fn long_links(stack: &Stack, count: usize, padding: usize) -> Vec<(String, String)> {
    let links = Links::seed(stack.writer.address, &stack.admin_key, count).all();
    stack.postgres.edit_links(&format!("long_url = long_url || repeat('x', {padding})"), "true");
    links.into_iter().map(|(path, long_url)| (path, long_url + &"x".repeat(padding))).collect()
}

/// Follows the links, in pipelines, and returns how many of them were read from the disk.
#[track_caller]
fn follow(edge: &Edge, links: &[(String, String)]) -> usize {
    let (mut client, before) = (edge.connect(), edge.metric(DISK_FETCHES));
    for pipeline in links.chunks(16) {
        client.send(String::from_iter(
            pipeline.iter().map(|(path, _)| format!("GET {path} HTTP/1.1\r\nHost: h\r\n\r\n")),
        ));
        pipeline.iter().for_each(|(_, long_url)| drop(client.read().leads_to(long_url)));
    }
    (edge.metric(DISK_FETCHES) - before) as usize
}

fn wait_for_warm_cache(edge: &Edge) {
    wait_for("the cache", || edge.metric("record_cache_on") == 1.0 && edge.metric("record_cache_warming") == 0.0);
}

#[test]
fn with_nothing_in_memory_every_answer_is_as_it_would_be_and_damage_is_repaired() {
    let mut stack = Stack::start();
    let links = Links::seed(stack.edge.address, &stack.admin_key, 1000);
    let (ca, tls_address) = (Ca::new(), address());
    let certificate = ca.issue(&["go.example"]);
    let mut edge =
        edge_with_memory(&stack, 0, &[&certificate.args()[..], &["--tls-listen", &tls_address.to_string()]].concat());
    assert_eq!(follow(&edge, &links.all()), 1000);

    // A link works as soon as it is made, and responses keep the order of their requests.
    let longest = format!("https://shop.example/{}", "x".repeat(32_000));
    stack.api.create(json!({"long_url": longest, "custom_alias": "SpringSale"}));
    let mut client = edge.connect();
    for path in ["/SpringSale", "/unknown", "/SpringSale).", "/springsale"] {
        client.send(format!("GET {path} HTTP/1.1\r\nHost: h\r\n\r\n"));
    }
    client.read().leads_to(&longest);
    client.read().is(404);
    assert_eq!(client.read().leads_to(&longest).header("cache-control"), Some("private, no-store"));
    client.read().is(404);
    ca.connector().connect(tls_address, "go.example").get("/SpringSale").leads_to(&longest);
    stack.api.patch("urls/SpringSale", json!({"disabled": true})).is(200);
    edge.catch_up().get("/SpringSale").is(410);

    // Requests are parked all through an upgrade and a drain, and each click counts once.
    let load = links.load(edge.address, &["--pipeline", "4"]);
    edge.process.signal(Signal::USR2);
    wait_for("the upgrade", || edge.process.log().matches("loop 0 uses").count() == 2);
    wait_for("fetches in the new binary", || edge.metric(DISK_FETCHES) > 100.0);
    let redirects = load.finish()("redirects");
    let (path, long_url) = &links.all()[0];
    client.send(format!("GET {path} HTTP/1.1\r\nHost: h\r\n\r\n").repeat(200));
    client.read().leads_to(long_url);
    edge.process.signal(Signal::TERM);
    (1..200).for_each(|_| drop(client.read().leads_to(long_url)));
    assert!(edge.process.wait().success());
    stack.expect_clicks(1000 + 3 + redirects + 200);

    stack.writer.process.kill();
    let records = fs::File::options().write(true).open(edge.data("table/63.records")).unwrap();
    records.write_all_at(&[7; 200], 32).unwrap();
    edge.restart();
    let (mut client, mut refusals) = (edge.connect(), 0);
    for (path, long_url) in links.all() {
        let response = client.get(&path);
        refusals += usize::from(response.status == 503);
        assert!(response.status == 503 || response.header("location") == Some(&long_url), "{response:?}");
    }
    assert!(refusals < 100 && edge.metric("table_damaged_shards") == 1.0);
    edge.get("/unknown").is(503);

    stack.writer.restart();
    wait_for("the repair", || edge.metric("table_damaged_shards") == 0.0);
    links.check(edge.address);
}

#[test]
fn popular_links_stay_in_memory_through_a_scan_edits_and_a_restart() {
    let stack = Stack::start();
    let mut links = long_links(&stack, 6000, 800);
    let mut edge = edge_with_memory(&stack, 3_000_000, &[]);
    wait_for_warm_cache(&edge);

    // These responses are too long for the hot cache. The oldest links are not cached until they are requested.
    let (popular, others) = links.split_at_mut(200);
    for _ in 0..3 {
        follow(&edge, popular);
    }
    assert!(follow(&edge, others) > 3000 && edge.metric("record_cache_evictions_total") > 2000.0);
    assert!(follow(&edge, popular) < 20);

    for (path, long_url) in &mut popular[..10] {
        *long_url = long_url.replace("shop", "edited");
        stack.api.patch(&format!("urls{path}"), json!({"long_url": long_url})).is(200);
    }
    assert!(follow(edge.catch_up(), popular) < 20);

    // One shard's list is saved each second, and a new edge reads whichever lists there are.
    let saved_links = || {
        let lists = (0..64).filter_map(|shard| fs::metadata(edge.data(&format!("table/{shard:02}.popular"))).ok());
        lists.map(|list| list.len() / 4).sum::<u64>()
    };
    wait_for("popular links to be saved", || saved_links() >= 20);
    edge.restart();
    wait_for_warm_cache(&edge);
    assert!(follow(&edge, popular) <= 195);
}

/// A memory cgroup that is removed with the test.
struct Cgroup {
    limit_file: PathBuf,
}

impl Cgroup {
    fn new() -> Self {
        let own = carom::config::memory_cgroup().expect("the memory controller is mounted");
        // In version 2, a cgroup that has processes cannot have limited children, so the new one is a sibling.
        let parent = own.ancestors().nth(if own.ends_with("memory.max") { 2 } else { 1 }).unwrap();
        let dir = parent.join(format!("carom-test-{}", std::process::id()));
        fs::create_dir(&dir).unwrap();
        Self { limit_file: dir.join(own.file_name().unwrap()) }
    }

    fn set_limit(&self, bytes: u64) {
        wait_for("the kernel to reclaim memory", || fs::write(&self.limit_file, bytes.to_string()).is_ok());
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.limit_file.parent().unwrap());
    }
}

#[test]
#[ignore = "needs root, to make a cgroup"]
fn the_cache_follows_a_cgroups_limit_while_the_edge_runs() {
    const MB: u64 = 1_000_000;
    let (mut stack, cgroup) = (Stack::start(), Cgroup::new());
    stack.edge.process.kill();
    let links = long_links(&stack, 16_000, 3800);

    let processes = cgroup.limit_file.with_file_name("cgroup.procs");
    let enter = command("sh", &["-c", "echo $$ > \"$0\" && exec \"$@\"", processes.to_str().unwrap(), CAROM]);
    // The usual temporary directory may be a tmpfs, whose pages cannot be dropped.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let edge = Edge::launch_with(enter, dir, &[stack.writer.address], &stack.edge_key, &["--cores", "0"]).ready();
    assert_eq!((follow(&edge, &links[..1000]), edge.metric("record_cache_on")), (0, 0.0));

    // The table is 65 MB.
    let heap_bytes = edge.process.heap_bytes();
    cgroup.set_limit(heap_bytes + 50 * MB);
    wait_for_warm_cache(&edge);
    assert!(follow(&edge, &links[..2000]) > 1000);
    assert!(follow(&edge, &links[..2000]) < 500);

    let evictions = edge.metric("record_cache_evictions_total");
    cgroup.set_limit(heap_bytes + 44 * MB);
    wait_for("the cache to shrink", || edge.metric("record_cache_evictions_total") > evictions);
    follow(&edge, &links[..2000]);

    cgroup.set_limit(heap_bytes + 500 * MB);
    wait_for("the cache to go", || edge.metric("record_cache_on") == 0.0 && edge.metric("record_cache_bytes") == 0.0);
    assert_eq!(follow(&edge, &links[..2000]), 0);
}
