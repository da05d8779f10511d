//! Micro-benchmarks of the redirect path: `cargo bench --bench parts`.

#[path = "../tests/harness/in_process.rs"]
mod in_process;

use std::hint::black_box;

use carom::http::Decoder;
use carom::table::Lookup;
use criterion::{Criterion, criterion_group, criterion_main};
use in_process::{Core, code, link, request};

const LINKS: usize = 1_000_000;

/// Each of the first `count` links in a scattered order, for ever.
fn scattered(count: usize) -> impl FnMut() -> [u8; 7] {
    let codes: Vec<[u8; 7]> =
        (0..count).map(|step| code(step * 611_953 % count).as_bytes().try_into().unwrap()).collect();
    let mut codes = codes.into_iter().cycle();
    move || codes.next().unwrap()
}

fn parts(criterion: &mut Criterion) {
    let mut head = request("/0000000");
    criterion.bench_function("parse a browser's head", |bencher| {
        bencher.iter(|| Decoder::default().decode(black_box(&head)).unwrap().unwrap().1)
    });

    let mut core = Core::new(LINKS, &[]);
    let mut reader = core.shared.table.reader();
    for (name, first_byte) in [("look up one of 1M links", b'0'), ("look up a missing link", b'x')] {
        let mut next = scattered(LINKS);
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                let mut code = next();
                code[0] = first_byte;
                let key = carom::link::LinkKey { code: &code, ..link("").key };
                reader.lookup(reader.hash(key), key, |found| {
                    assert_eq!(matches!(found, Lookup::Found(_)), first_byte == b'0')
                });
            })
        });
    }
    // With one request in each turn of the loop, which is the dearest case.
    let (stats, woke) = (core.shared.cores[0].stats.clone(), std::time::Instant::now());
    criterion.bench_function("count a redirect in the metrics", |bencher| {
        bencher.iter(|| {
            stats.visits.count(black_box(b"HTTP/1.1 302"));
            stats.hot_hits.add(1);
            stats.turn_latency.record(woke.elapsed(), 1);
            stats.stalls.add(black_box(0));
        })
    });
    // A scan never gets into the hot cache, so the second is served from the table.
    for (name, links) in
        [("request to response, from the hot cache", 1000), ("request to response, from the table", LINKS)]
    {
        let mut next = scattered(links);
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                head[5..12].copy_from_slice(&next());
                core.exchange(&head, |output| assert!(output.starts_with(b"HTTP/1.1 302")));
            })
        });
    }
}

criterion_group!(benches, parts);
criterion_main!(benches);
