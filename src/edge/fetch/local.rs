//! The threads that read the table's files for the loops. They sleep for as long as the table fits in memory.
//!
//! Each core has two. A search for near spellings may take hundreds of lookups, so it must not delay real links.

use std::sync::Arc;

use crate::config::{Cores, pin_this_thread};
use crate::edge::shared::Shared;
use crate::edge::shared::fetch::{Answer, Fetch, Source};
use crate::edge::threads::spawn;
use crate::link::LinkKey;
use crate::table::spellings::{Search, SpellingBuffer, find_near_spelling};
use crate::table::{DiskLookup, Lookup, Reader, Table};

/// The most reads that one core has the disk work on at once.
const BATCH_REQUESTS_MAX: usize = 128;

pub fn start_local_fetchers(shared: &Arc<Shared>, cores: &Cores) -> anyhow::Result<()> {
    for (number, &core) in cores.numbers().iter().enumerate() {
        start(shared, Source::Disk, number, core, read_exact)?;
        start(shared, Source::Spelling, number, core, search_spellings)?;
    }
    Ok(())
}

/// Starts a thread on `core` that gives each batch of requests from loop `number` to `answer`.
fn start(
    shared: &Arc<Shared>,
    source: Source,
    number: usize,
    core: usize,
    answer: fn(&Table, Vec<Fetch>),
) -> anyhow::Result<()> {
    let (queue, shared) = (shared.fetches.queue(source, number), shared.clone());
    let thread = spawn(format!("{source:?}-{core}").to_lowercase(), move || {
        pin_this_thread(&[core]).expect("the edge is already on this core");
        loop {
            let mut fetches = shared.fetches.take(source, number, BATCH_REQUESTS_MAX);
            if fetches.is_empty() {
                std::thread::park();
                continue;
            }

            fetches.retain(|fetch| !fetch.is_expired());
            answer(&shared.table, fetches);
            shared.cores[number].wake();
        }
    })?;
    queue.attach(move || thread.thread().unpark());
    Ok(())
}

fn read_exact(table: &Table, fetches: Vec<Fetch>) {
    let mut reader = table.disk_reader();
    reader.start_reads(fetches.iter().map(Fetch::key));
    for fetch in fetches {
        let answer = match reader.lookup(fetch.key()) {
            DiskLookup::Found(record) => Answer::Exact(record),
            DiskLookup::Missing => Answer::Absent,
            DiskLookup::Damaged => Answer::Unavailable,
        };
        fetch.answer(answer);
    }
}

fn search_spellings(table: &Table, fetches: Vec<Fetch>) {
    // A reader that outlived the batch would keep replaced files on the disk while this thread sleeps.
    let (mut reader, mut buffers) = (table.reader(), [[0; size_of::<SpellingBuffer>()]; 2]);
    for fetch in fetches {
        let (key, mut record) = (fetch.key(), Vec::new());
        let mut found = copy_record(&mut reader, key, &mut record);
        let is_exact = found == Search::Found;
        if found == Search::Missing {
            let search = find_near_spelling(
                &mut reader,
                key.domain,
                fetch.ignore_case(),
                key.code,
                &mut buffers,
                |reader, near| {
                    found = copy_record(reader, near, &mut record);
                    found != Search::Missing
                },
            );
            if search == Search::Damaged {
                found = search;
            }
        }

        fetch.answer(match found {
            Search::Found if is_exact => Answer::Exact(&record),
            Search::Found => Answer::Near(&record),
            Search::Missing => Answer::Missing,
            Search::Damaged => Answer::Unavailable,
        });
    }
}

fn copy_record(reader: &mut Reader, key: LinkKey, out: &mut Vec<u8>) -> Search {
    reader.lookup(reader.hash(key), key, |found| match found {
        Lookup::Found(record) => {
            record.encode(out);
            Search::Found
        }
        Lookup::Missing => Search::Missing,
        Lookup::Damaged => Search::Damaged,
    })
}
