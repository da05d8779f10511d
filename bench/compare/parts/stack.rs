//! With the writer and Postgres at work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::latency::fixed_rate;
use crate::harness::{Api, LOADGEN, Value, json, run, wait_for};
use crate::load::{count, median, with_threads};
use crate::machine::Machine;
use crate::peers::Peers;
use crate::report::Report;
use crate::servers::Carom;
use crate::{database, floor, footprint};

pub fn measure(carom: &mut Carom, machine: &Machine, report: &mut Report) {
    let rate = fixed_rate(&Peers::plain(carom, machine).system_nginx(), machine);
    carom.refresh();
    carom.check_clicks();

    // An edge that has just started is not idle: it checks its whole table, which takes about 7 s for a million links.
    std::thread::sleep(Duration::from_secs(5) + Duration::from_micros(15 * carom.count as u64));
    let (bytes_each, share) = footprint::idle(&carom.stack.edge);
    report.target(
        "edge memory for each of 10,000 idle connections",
        format!("{bytes_each:.0} bytes"),
        "≤ 4 KiB",
        bytes_each <= 4096.0,
    );
    report.target(
        "an idle edge with those connections",
        format!("{:.2}% of a core", share * 100.0),
        "under 1%",
        share < 0.01,
    );

    let creates: Vec<Value> = (0..machine.runs)
        .map(|_| {
            run(&mut carom.stack.command(
                LOADGEN,
                &["--creates", "1", "--connections", "64", "--json", "--duration", &machine.seconds.to_string()],
            ))
        })
        .map(|ran| ran.success().parse().unwrap())
        .collect();
    let [create_rate, p99_us] = ["/rate", "/latency_us/p99"]
        .map(|field| median(creates.iter().map(|run| run.pointer(field).unwrap().as_f64().unwrap())));
    let measured = format!("{}/s, p99 {:.0} ms", count(create_rate), p99_us / 1000.0);
    report.target(
        "single durable creates through the edge, 64 connections",
        measured,
        "≥ 5,800/s, p99 < 100 ms",
        create_rate >= 5800.0 && p99_us < 100_000.0,
    );

    growth(carom, machine, rate, report);
}

/// Latency while the table takes 5,000 links a second, from just below the size at which half its indexes grow.
fn growth(carom: &Carom, machine: &Machine, rate: f64, report: &mut Report) {
    let stack = &carom.stack;
    let full_at = median(footprint::index_slots(&stack.edge).into_iter().map(|slots| slots as f64)) * 0.7 * 64.0;
    let arriving = 5000.0 * machine.fixed_rate_seconds() * machine.runs as f64;
    let missing = (full_at - arriving / 2.0 - stack.links_stored() as f64).max(0.0) as usize;
    stack.postgres.change(&database::more_links_sql("1", missing));
    stack.postgres.sql("VACUUM ANALYZE");
    stack.postgres.sql("CHECKPOINT");
    wait_for("the edge to catch up", || stack.edge.get("/-none-").status == 404);
    rustix::fs::sync();
    let before = footprint::index_slots(&stack.edge);
    let measure = || machine.at_rate(&[&carom.target], machine.runs, rate, &[]);
    let (all, taken) = carom.with_only_links_arriving(|| {
        let (started, links) = (Instant::now(), stack.edge.metric("table_links"));
        (measure(), (stack.edge.metric("table_links") - links) / started.elapsed().as_secs_f64())
    });
    let grown = footprint::index_slots(&stack.edge).iter().zip(before).filter(|(now, before)| **now > *before).count();
    report.latencies(&format!("{}/s, while the table takes 5,000 links a second", count(rate)), &all);

    carom.wait_for_folds();
    let api = Api::new(stack.writer.address, &stack.admin_key);
    let links = json!({"links": vec![json!({"long_url": floor::location()}); 250]});
    let create = |done: &AtomicBool| {
        let started = Instant::now();
        let mut calls = 0;
        while !done.load(Ordering::Relaxed) {
            api.post("bulk", links.clone()).is(200);
            calls += 1;
            std::thread::sleep((Duration::from_millis(50) * calls).saturating_sub(started.elapsed()));
        }
        f64::from(250 * calls) / started.elapsed().as_secs_f64()
    };
    let (whole, created) = with_threads(1, create, measure);
    report.latencies("the same through the API, whole stack on the same two cores", &whole);
    let p99 = whole[0].median(|run| run.p99_ms);
    let name = "p99 at 70% of nginx's top rate, with 5,000 creates a second through the API and all clicks stored";
    report.target(
        name,
        format!("{p99:.1} ms, at {} creates/s", count(created[0])),
        "under 20 ms",
        p99 < 20.0 && created[0] > 4800.0,
    );

    let p99 = all[0].median(|run| run.p99_ms);
    let measured = format!("{p99:.1} ms, at {} links/s; {grown} of 64 indexes grew", count(taken));
    report.target(
        "p99 at 70% of nginx's top rate, while the table takes 5,000 links/s",
        measured,
        "under 20 ms",
        p99 < 20.0 && grown > 0 && taken > 4800.0,
    );
}
