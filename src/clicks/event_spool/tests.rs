use std::ops::Range;

use super::*;
use crate::link::DomainId;
use crate::wire::event_spool::{Click, ClickRow};

/// Appends the clicks with these numbers, ten to a batch.
fn append(spool: &EventSpool, numbers: Range<u64>) {
    for ten in Vec::from_iter(numbers).chunks(10) {
        let mut batch = ClickBatchWriter::new(7);
        for &number in ten {
            let url = "https://shop.example/";
            batch.push_click(Click { number, at_ms: 1, domain: DomainId(0), code: "a", url, visitor: 0, ip: None });
        }
        spool.append(&mut batch).unwrap();
    }
}

/// Acknowledges at most `count` of the clicks, and returns their numbers.
fn accept(spool: &EventSpool, sent: &OutgoingEvents, count: usize) -> Vec<u64> {
    let (mut rest, mut numbers) = (&sent.batches[..], Vec::new());
    while let Some(batch) = ClickBatch::take(&mut rest) {
        for (position, row) in (batch.first..).zip(batch.rows()) {
            let ClickRow::Click(click) = row else { panic!("only clicks were appended") };
            numbers.extend((position >= sent.from).then_some(click.number));
        }
    }
    numbers.truncate(count);
    let done = numbers.len() as u64;
    spool.acknowledge(sent, &Receipt { done, delivered: done, ..Receipt::default() }).unwrap();
    numbers
}

fn drain(spool: &EventSpool) -> Vec<u64> {
    std::iter::from_fn(|| Some(accept(spool, &spool.read().unwrap()?, 7))).flatten().collect()
}

#[test]
fn delivery_resumes_inside_a_batch_after_a_restart_and_leaves_no_click_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    let spool = EventSpool::open(dir.path(), 1 << 20).unwrap();
    append(&spool, 0..30);
    assert_eq!(accept(&spool, &spool.read().unwrap().unwrap(), 13), Vec::from_iter(0..13));

    let spool = EventSpool::open(dir.path(), 1 << 20).unwrap();
    append(&spool, 30..50);
    assert_eq!(spool.status().waiting, 37);
    assert_eq!(drain(&spool), Vec::from_iter(13..50));
    assert_eq!((spool.status().delivered, spool.status().dropped), (50, 0));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_full_spool_drops_the_oldest_and_counts_exactly_those_that_were_not_delivered() {
    let dir = tempfile::tempdir().unwrap();
    let spool = EventSpool::open(dir.path(), 16_000).unwrap();
    append(&spool, 0..20);
    let in_flight = spool.read().unwrap().unwrap();
    append(&spool, 20..5000);
    assert!(spool.bytes() <= 16_000);
    assert_eq!(accept(&spool, &in_flight, 15).len(), 15);

    let SpoolStatus { waiting, dropped, .. } = spool.status();
    assert!(waiting > 300 && 15 + dropped + waiting == 5000);
    let spool = EventSpool::open(dir.path(), 16_000).unwrap();
    assert_eq!(drain(&spool), Vec::from_iter(5000 - waiting..5000));
    assert_eq!(spool.status().dropped, dropped);
}

#[test]
fn damage_costs_the_rest_of_its_segment_and_is_counted() {
    let dir = tempfile::tempdir().unwrap();
    let spool = EventSpool::open(dir.path(), 16_000).unwrap();
    append(&spool, 0..60);
    let path = dir.path().join(segment_name(0));
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    fs::remove_file(dir.path().join(segment_name(40))).unwrap();

    assert_eq!(drain(&spool), Vec::from_iter((0..10).chain(20..40)));
    append(&spool, 60..70);
    assert_eq!((drain(&spool), spool.status().dropped), (Vec::from_iter(60..70), 30));
}
