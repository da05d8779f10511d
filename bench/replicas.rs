//! `make bench-replicas`: how much of the work of a bounded edge's fetches is left on the primary by one replica.
//!
//! The same fetches are made without the replica and with it. Each time, `pg_stat_statements` says what the primary
//! did, less what it does in as long a time with no visitors. The links are disabled, so they are looked up like any
//! other, but no clicks are stored.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/harness/mod.rs"]
mod harness;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Parser;
use harness::{Client, Edge, ReplicatedStack, Work, Writer};

const TARGET_SHARE: f64 = 0.1;
const FETCHES: &str = r#"fetches_total{source="writer"}"#;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 200_000)]
    links: usize,
    /// How long each measurement takes
    #[arg(long, default_value_t = 3)]
    seconds: u64,
    /// The numbers of visitors who wait for a fetch at the same time
    #[arg(long, value_delimiter = ',', default_value = "1,16,64,256")]
    visitors: Vec<usize>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// What the primary did for each fetch.
struct Cost {
    statements: f64,
    buffers: f64,
    fetches_per_second: f64,
}

/// Each visitor requests a random link as soon as all have their answers.
fn visit(edge: &Edge, visitors: usize, options: &Options) {
    let mut clients = Vec::from_iter((0..visitors).map(|_| Client::connect(edge.address)));
    let started = Instant::now();
    while started.elapsed().as_secs() < options.seconds {
        for client in &mut clients {
            let number = rand::random_range(0..options.links);
            client.send(format!("GET /n{number} HTTP/1.1\r\nHost: carom.test\r\n\r\n"));
        }
        for client in &mut clients {
            client.read().is(410);
        }
    }
}

/// The primary's work while `run` runs, and the seconds that it took.
fn work_during(stack: &ReplicatedStack, run: impl FnOnce()) -> (Work, f64) {
    let (before, started) = (Work::of(&stack.primary), Instant::now());
    run();
    (Work::of(&stack.primary) - before, started.elapsed().as_secs_f64())
}

/// The cost at each number of visitors.
fn measure(stack: &ReplicatedStack, writer: &Writer, options: &Options) -> Vec<Cost> {
    let edge = stack.bounded_edge(writer);
    let (idle, idle_seconds) = work_during(stack, || std::thread::sleep(Duration::from_secs(options.seconds)));

    let mut costs = Vec::new();
    for &visitors in &options.visitors {
        let fetches_before = edge.metric(FETCHES);
        let (work, seconds) = work_during(stack, || visit(&edge, visitors, options));
        let fetches = edge.metric(FETCHES) - fetches_before;
        costs.push(Cost {
            statements: (work.statements - idle.statements * seconds / idle_seconds) / fetches,
            buffers: (work.buffers - idle.buffers * seconds / idle_seconds) / fetches,
            fetches_per_second: fetches / seconds,
        });
    }
    costs
}

/// The share of the lookups that go to the primary while one client creates links as fast as it can. Each lookup must
/// then wait for the replica to replay the newest link.
fn share_while_creating(stack: &ReplicatedStack, writer: &Writer, options: &Options) -> f64 {
    let (edge, api, is_done) = (stack.bounded_edge(writer), stack.as_admin(writer), AtomicBool::new(false));
    let (on_primary, on_replica) = (writer.reads_on_primary("fetch"), writer.reads_on_replicas("fetch"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let started = Instant::now();
            while !is_done.load(Relaxed) && started.elapsed().as_secs() <= options.seconds {
                api.shorten("https://shop.example/new");
            }
        });
        visit(&edge, 64, options);
        is_done.store(true, Relaxed);
    });

    let on_primary = writer.reads_on_primary("fetch") - on_primary;
    on_primary / (on_primary + writer.reads_on_replicas("fetch") - on_replica)
}

fn verdict(share: f64) -> String {
    // The idle work that is subtracted can be more than a few fetches cause.
    if share.is_nan() || share < 0.0 {
        return "lost in the noise | unknown".into();
    }
    format!("{:.1}% | {}", 100.0 * share, if share < TARGET_SHARE { "yes" } else { "**no**" })
}

fn main() {
    let options = Options::parse();
    let stack = ReplicatedStack::start(&["shared_buffers=128MB", "jit=off", "random_page_cost=1.1"], |primary| {
        primary.sql("ALTER TABLE links ALTER disabled SET DEFAULT true");
        primary.add_numbered(0..options.links, "'https://shop.example/catalogue/item/' || number");
        primary.sql("ALTER TABLE links ALTER disabled SET DEFAULT false");
        primary.sql("VACUUM ANALYZE");
    });

    stack.skip_indexing();

    let alone = measure(&stack, &Writer::start(&stack.primary_url, &[]), &options);
    let writer = stack.writer();
    let replicated = measure(&stack, &writer, &options);

    println!("The primary's work for each fetch, without a replica → with one:\n");
    println!("| visitors at once | fetches a second | statements | buffers read | buffers left | under 10% |");
    println!("|--:|--:|--:|--:|--:|---|");
    for ((visitors, without), with) in options.visitors.iter().zip(alone).zip(replicated) {
        println!(
            "| {visitors} | {:.0} → {:.0} | {:.3} → {:.3} | {:.2} → {:.2} | {} |",
            without.fetches_per_second,
            with.fetches_per_second,
            without.statements,
            with.statements,
            without.buffers,
            with.buffers,
            verdict(with.buffers / without.buffers)
        );
    }

    let on_primary = writer.reads_on_primary("fetch");
    let idle_share = on_primary / (on_primary + writer.reads_on_replicas("fetch"));
    println!("\n| lookups of links that the primary ran | share | under 10% |\n|---|--:|---|");
    println!("| in the runs above | {} |", verdict(idle_share));
    println!("| while links are created | {} |", verdict(share_while_creating(&stack, &writer, &options)));
}
