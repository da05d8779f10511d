//! Lists, searches, `reuse` and a link's report, on Citus with many links.
//!
//! The links and their search index are loaded with SQL, because a writer takes several times as long. A writer indexes
//! the first few blocks, and the SQL must give the same rows for those.

use std::time::Instant;

use crate::database;
use crate::harness::{Api, CAROM, Edge, Postgres, Writer, command, json, run, wait_for};

/// A writer indexes this many links in one batch.
const SAMPLE_LINKS: u64 = 2048;
const CALLS: u64 = 21;
const TARGET_MS: f64 = 250.0;

/// The codes are distinct, and in no order.
const CODE_SQL: &str = "lpad(to_hex(number * 2654435761 % 4294967296), 8, '0')";

fn code(number: u64) -> String {
    format!("{:08x}", number * 2_654_435_761 % (1 << 32))
}

fn destination(number: u64) -> String {
    format!(
        "https://shop.example/catalogue/item/{number}?utm_source=newsletter&utm_campaign=autumn-sale-{}",
        number % 97
    )
}

/// Link `number` gets the revision `first_rev + number`.
fn add_links(postgres: &Postgres, first_rev: u64, numbers: std::ops::Range<u64>) {
    postgres.change(&format!(
        "INSERT INTO links (rev, seq, owner_id, created_at, code, long_url)
         SELECT {first_rev} + number, {first_rev} + number, 1, now(), {CODE_SQL},
             'https://shop.example/catalogue/item/' || number || '?utm_source=newsletter&utm_campaign=autumn-sale-' || number % 97
         FROM generate_series({}::bigint, {}) AS number;
         SELECT setval('revs', {first_rev} + {})",
        numbers.start,
        numbers.end - 1,
        numbers.end
    ));
}

/// Selects each block of the first `links` links, with its words.
fn blocks_sql(first_rev: u64, links: u64) -> String {
    format!(
        "SELECT block, (
             SELECT array_to_tsvector(array_agg({CODE_SQL}) || array_agg(number::text) || array_agg((number % 97)::text)
                 || string_to_array('#owner1 #domain0 https shop example catalogue item utm source newsletter campaign autumn sale', ' '))
             FROM generate_series(block * 256 - {first_rev}, least(block * 256 + 255 - {first_rev}, {links} - 1)) AS number) AS words
         FROM generate_series({first_rev}::bigint / 256, ({first_rev} + {links} - 1) / 256) AS block"
    )
}

fn load(postgres: &Postgres, links: u64) {
    let first_rev = 1024;
    add_links(postgres, first_rev, 0..SAMPLE_LINKS);
    let writer = Writer::start(&postgres.url(), &[]);
    let is_indexed = format!("SELECT indexed_rev >= {} FROM installation", first_rev + SAMPLE_LINKS - 1);
    wait_for("the sample to be indexed", || postgres.sql(&is_indexed) == "t");
    drop(writer);
    let built = postgres.sql("SELECT block, words FROM search_blocks ORDER BY block");
    assert!(built == postgres.sql(&blocks_sql(first_rev, SAMPLE_LINKS)), "the SQL indexes links unlike a writer");

    let indexes = "FROM pg_index WHERE indrelid IN ('links'::regclass, 'search_blocks'::regclass) AND NOT indisprimary";
    let create_indexes = postgres.sql(&format!("SELECT replace(pg_get_indexdef(indexrelid), chr(10), ' ') {indexes}"));
    // Citus needs each change to the schema in a message of its own.
    for name in postgres.sql(&format!("SELECT indexrelid::regclass {indexes}")).lines() {
        postgres.sql(&format!("DROP INDEX {name}"));
    }
    postgres.sql("TRUNCATE search_blocks");

    add_links(postgres, first_rev, SAMPLE_LINKS..links);
    postgres.sql(&format!(
        "INSERT INTO search_blocks (block, words, built_rev) SELECT *, {first_rev} + {links} FROM ({}) AS blocks;
         UPDATE installation SET (indexed_rev, edits_logged_rev) = (SELECT max(rev), max(rev) FROM feed_heads)",
        blocks_sql(first_rev, links)
    ));
    for create_index in create_indexes.lines() {
        postgres.sql(create_index);
    }
    postgres.sql("VACUUM ANALYZE links, search_blocks");
    rustix::fs::sync();
}

/// Links that are spread from the oldest to the newest.
fn numbers(links: u64) -> impl Iterator<Item = u64> {
    (0..CALLS).map(move |round| round * (links - 1) / (CALLS - 1))
}

fn time(name: &str, links: u64, call: impl Fn(u64)) {
    let mut times_ms = Vec::new();
    for number in numbers(links) {
        let started = Instant::now();
        call(number);
        times_ms.push(started.elapsed().as_secs_f64() * 1e3);
    }
    times_ms.sort_by(f64::total_cmp);
    let (median, slowest) = (times_ms[times_ms.len() / 2], times_ms[times_ms.len() - 1]);
    println!("{name}: median {median:.0} ms, slowest of {CALLS} {slowest:.0} ms (target: under {TARGET_MS})");
}

pub fn measure(links: u64) {
    assert!(links > SAMPLE_LINKS, "--links must be more than {SAMPLE_LINKS}");
    let (postgres, started) = (database::citus(), Instant::now());
    let key = |role| {
        run(&mut command(CAROM, &["keys", "create", "--role", role, "--database-url", &postgres.url()])).success()
    };
    let (admin_key, edge_key) = (key("admin"), key("edge"));
    load(&postgres, links);
    println!("loaded {links} links into Citus in {:.0} s", started.elapsed().as_secs_f64());

    // A bounded edge has no need to download them all first.
    let writer = Writer::start(&postgres.url(), &[]);
    let edge = Edge::launch(&[writer.address], &edge_key, &["--table-bytes-max", "100000000"]).ready();
    let api = Api::new(edge.address, &admin_key);

    // N stands for a link's number. The second value is whether the page has links.
    for (query, has_links) in [
        ("limit=100", true),
        ("limit=100&cursor=N", true),
        ("search=catalogue", true),
        ("search=N", true),
        ("search=autumn+N", true),
        ("search=absent", false),
        ("tag=absent", false),
        ("state=expired", false),
    ] {
        time(&format!("list with {query}"), links, |number| {
            let number = if query.contains("cursor") { number + SAMPLE_LINKS } else { number };
            let page = api.get(&format!("urls?{}", query.replace('N', &number.to_string()))).is(200).json();
            assert_eq!(!page["links"].as_array().unwrap().is_empty(), has_links, "{query}");
        });
    }
    time("reuse", links, |number| {
        let link = api.post("urls", json!({"long_url": destination(number), "reuse": true})).json();
        assert_eq!(link["short_code"], code(number));
    });

    time("a bounded edge's fetch", links, |number| drop(edge.get(&format!("/{}", code(number))).is(302)));
    for number in numbers(links) {
        api.expect_clicks(&format!("/{}", code(number)), 1);
    }
    time("a link's report", links, |number| assert_eq!(api.clicks(&format!("/{}", code(number))), 1));
}
