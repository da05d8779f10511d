//! `make bench-store`: importing and finding links, with the whole stack on this machine.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/harness/mod.rs"]
mod harness;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use harness::{CAROM, LOADGEN, Links, Postgres, Process, Signal, Stack, Value, json};

const MILLION: u64 = 1_000_000;

fn destination(number: u64) -> String {
    format!(
        "https://shop.example/catalogue/item/{number}?utm_source=newsletter&utm_campaign=autumn-sale-{}",
        number % 97
    )
}

fn write_rows(path: PathBuf, numbers: std::ops::Range<u64>) -> PathBuf {
    let mut file = BufWriter::new(File::create(&path).unwrap());
    writeln!(file, "code,long_url,created_at").unwrap();
    for number in numbers {
        // Distinct, and in no order.
        let code = number.wrapping_mul(0x9e37_79b9_7f4b) % (1 << 36);
        writeln!(file, "{code:09x},{},2024-03-01T12:00:00Z", destination(number)).unwrap();
    }
    path
}

fn stack() -> Stack {
    rustix::fs::sync();
    let mut stack = Stack::with_own_postgres(&[], &[]);
    stack.postgres.restart(&["shared_buffers=512MB", "max_wal_size=4GB", "jit=off", "random_page_cost=1.1"]);
    stack.edge.catch_up();
    stack
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn copy_seconds(file: &Path) -> f64 {
    let mut stack = stack();
    stack.writer.process.kill();
    let postgres: &Postgres = &stack.postgres;
    postgres.sql("ALTER TABLE links ALTER rev SET DEFAULT nextval('revs'), ALTER seq SET DEFAULT currval('revs'), ALTER owner_id SET DEFAULT 1");
    seconds(|| {
        drop(postgres.sql(&format!("\\copy links (code, long_url, created_at) FROM '{}' CSV HEADER", file.display())))
    })
}

/// Its seconds, and its peak memory in megabytes.
fn import(stack: &Stack, file: &Path) -> (f64, u64) {
    let mut peak_kb = 0;
    let seconds = seconds(|| {
        let mut import = Process::start(stack.command(CAROM, &["import"]).arg(file), file.with_extension("log"));
        while let Some(kb) = std::fs::read_to_string(format!("/proc/{}/status", import.pid()))
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok())
        {
            peak_kb = kb;
            std::thread::sleep(Duration::from_millis(50));
        }
        assert!(import.wait().success(), "{}", import.log());
    });
    (seconds, peak_kb / 1000)
}

/// In milliseconds.
fn slowest(call: &dyn Fn(u64)) -> f64 {
    (0..9).map(|round| seconds(|| call(round * 1_111_111))).fold(0.0, f64::max) * 1e3
}

fn main() {
    let dir = harness::scratch();
    let small = write_rows(dir.path().join("1.csv"), 0..MILLION);
    // Enough for a thousand creates to meet it, and the kernel's writeback and autovacuum as well.
    let more = write_rows(dir.path().join("more.csv"), MILLION..3 * MILLION);
    let mut last = None;
    for _ in 0..3 {
        drop(last.take());
        let copy = copy_seconds(&small);
        let (took, megabytes) = import(last.insert(stack()), &small);
        println!("import 1M rows: {took:.1} s, {:.2} times \\copy's {copy:.1} s, in {megabytes} MB", took / copy);
    }
    let stack = last.unwrap();

    let links = Links::seed(stack.edge.address, &stack.admin_key, 10_000);
    let mut load = stack.command(LOADGEN, &["--json", "--cores", "0", "--duration", "20m", "--links"]);
    let mut visits = Process::start(
        load.arg(&links.file).args(["--rate", "2000", "--connections", "16"]),
        dir.path().join("visits"),
    );
    let mut creates = std::thread::scope(|scope| {
        let (importing, mut creates) = (scope.spawn(|| import(&stack, &more)), Vec::new());
        while !importing.is_finished() {
            creates.push(seconds(|| drop(stack.api.shorten("https://a.example/"))));
            std::thread::sleep(Duration::from_millis(50));
        }
        creates
    });
    assert!(visits.stop(Signal::INT).success());
    creates.sort_by(f64::total_cmp);
    let [median, p99] = [50, 99].map(|percent| creates[creates.len() * percent / 100] * 1e3);
    println!("{} creates during an import: median {median:.0} ms, p99 {p99:.0} ms", creates.len());
    println!("redirect p99 during it: {} µs", visits.log().parse::<Value>().unwrap()["latency_us"]["p99"]);
    let (took, megabytes) = import(&stack, &write_rows(dir.path().join("10.csv"), 0..10 * MILLION));
    println!("import 10M rows, those among them: {took:.1} s, in {megabytes} MB");

    let indexing = seconds(|| {
        while stack.postgres.sql("SELECT indexed_rev < (SELECT max(rev) FROM links) - 10000 FROM installation") == "t" {
            std::thread::sleep(Duration::from_secs(1));
        }
    });
    println!("the search index caught up {indexing:.0} s later");
    stack.postgres.sql("ANALYZE");

    for query in
        ["limit=100", "search=N", "search=catalogue", "search=absent", "search=autumn+N", "tag=absent", "state=expired"]
    {
        let list =
            |number: u64| drop(stack.api.get(&format!("urls?{}", query.replace('N', &number.to_string()))).is(200));
        println!("10M links, {query}: slowest of 9 {:.1} ms", slowest(&list));
    }
    let reuse = |number| drop(stack.api.post("urls", json!({"long_url": destination(number), "reuse": true})).json());
    println!("10M links, reuse: slowest of 9 {:.1} ms", slowest(&reuse));
}
