//! The threads that read the table's files for the loops. They sleep for as long as the table fits in memory.
//!
//! Each core has two. A search for near spellings may take hundreds of lookups, so it must not delay real links.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::admission::CallerId;
use crate::config::{Cores, pin_this_thread};
use crate::edge::shared::Shared;
use crate::edge::shared::fetch::{Answer, Fetch, Source};
use crate::edge::threads::spawn;
use crate::link::{LinkKey, prefixes_of};
use crate::table::prefixes::{Kind, PrefixMatch, find_exact_prefix, find_prefix};
use crate::table::spellings::{Search, SpellingBuffer, find_near_spelling};
use crate::table::{DiskLookup, DiskReader, Lookup, Reader};
use crate::wire::Record;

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
    answer: fn(&Shared, usize, Vec<Fetch>),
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
            answer(&shared, number, fetches);
            shared.cores[number].wake();
        }
    })?;
    queue.attach(move || thread.thread().unpark());
    Ok(())
}

fn read_exact(shared: &Shared, number: usize, fetches: Vec<Fetch>) {
    let (mut reader, mut deeper) = (shared.table.disk_reader(), Vec::new());
    reader.start_reads(fetches.iter().map(Fetch::key));
    for fetch in fetches {
        match reader.lookup(fetch.key()) {
            DiskLookup::Found(record) => fetch.answer(Answer::Exact(record)),
            DiskLookup::Missing if fetch.key().code.contains(&b'/') && shared.is_synced() => deeper.push(fetch),
            DiskLookup::Missing => fetch.answer(Answer::Absent),
            DiskLookup::Damaged => fetch.answer(Answer::Unavailable),
        }
    }
    if deeper.is_empty() {
        return;
    }

    // The links that were found do not wait for the prefixes.
    shared.cores[number].wake();
    let paths = deeper.iter().map(Fetch::key);
    reader.start_reads(paths.flat_map(|path| prefixes_of(path.code).map(move |code| LinkKey { code, ..path })));
    for fetch in deeper {
        let answer = read_prefix(&mut reader, &fetch);
        fetch.answer(answer);
    }
}

/// Other spellings take many lookups, so they are left to `search_spellings`.
fn read_prefix<'a>(reader: &'a mut DiskReader, fetch: &Fetch) -> Answer<'a> {
    let found = find_exact_prefix(fetch.key(), |key| match reader.lookup(key) {
        DiskLookup::Found(record) => Record::decode(record).map_or(Kind::Damaged, |(record, _)| Kind::of(&record)),
        DiskLookup::Missing => Kind::Missing,
        DiskLookup::Damaged => Kind::Damaged,
    });

    match found {
        PrefixMatch::Found { key, .. } => match reader.lookup(key) {
            DiskLookup::Found(record) => Answer::BelowPrefix(record),
            DiskLookup::Missing => Answer::Absent,
            DiskLookup::Damaged => Answer::Unavailable,
        },
        PrefixMatch::Missing => Answer::Absent,
        PrefixMatch::Damaged => Answer::Unavailable,
    }
}

/// Runs until no request is left. A link that has just been created needs one lookup, so it goes before every search.
/// Visitors' searches take turns, so that a scan delays only itself.
fn search_spellings(shared: &Shared, number: usize, mut arrived: Vec<Fetch>) {
    // A reader that outlived the work would keep replaced files on the disk while this thread sleeps.
    let mut reader = shared.table.reader();
    let mut searches = FairQueue::default();
    loop {
        for fetch in arrived {
            let mut record = Vec::new();
            match copy_record(&mut reader, fetch.key(), &mut record) {
                Search::Found => fetch.answer(Answer::Exact(&record)),
                Search::Damaged => fetch.answer(Answer::Unavailable),
                Search::Missing => searches.push(fetch),
            }
        }

        let Some(fetch) = searches.pop() else { return };
        if !fetch.is_expired() {
            search(&mut reader, fetch);
        }
        shared.cores[number].wake();
        reader.refresh();
        arrived = shared.fetches.take(Source::Spelling, number, usize::MAX);
    }
}

fn search(reader: &mut Reader, fetch: Fetch) {
    let (key, buffers) = (fetch.key(), &mut [[0; size_of::<SpellingBuffer>()]; 2]);
    let mut record = Vec::new();
    let mut found = match find_prefix(reader, key, fetch.ignore_case(), buffers, &mut [0; _]) {
        PrefixMatch::Found { key, .. } => copy_record(reader, key, &mut record),
        PrefixMatch::Missing => Search::Missing,
        PrefixMatch::Damaged => Search::Damaged,
    };

    let mut search = Search::Missing;
    if found == Search::Missing {
        search = find_near_spelling(reader, key.domain, fetch.ignore_case(), key.code, buffers, |reader, near| {
            found = copy_record(reader, near, &mut record);
            found != Search::Missing
        });
    }

    fetch.answer(match (search, found) {
        (Search::Damaged, _) | (_, Search::Damaged) => Answer::Unavailable,
        (Search::Missing, Search::Found) => Answer::BelowPrefix(&record),
        (_, Search::Found) => Answer::Near(&record),
        (_, Search::Missing) => Answer::Missing,
    });
}

/// A queue for each visitor. The loop's limit on parked requests bounds them.
#[derive(Default)]
struct FairQueue {
    queues: HashMap<Option<CallerId>, VecDeque<Fetch>>,
    /// The keys of `queues`.
    turns: VecDeque<Option<CallerId>>,
}

impl FairQueue {
    fn push(&mut self, fetch: Fetch) {
        let visitor = fetch.visitors().next();
        let queue = self.queues.entry(visitor).or_default();
        if queue.is_empty() {
            self.turns.push_back(visitor);
        }
        queue.push_back(fetch);
    }

    fn pop(&mut self) -> Option<Fetch> {
        let visitor = self.turns.pop_front()?;
        let queue = self.queues.get_mut(&visitor)?;
        let fetch = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&visitor);
        } else {
            self.turns.push_back(visitor);
        }
        fetch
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::edge::shared::fetch::{FetchQueues, FetchRequest};
    use crate::link::DomainId;

    #[test]
    fn a_scans_searches_do_not_go_before_another_visitors() {
        let (queues, mut searches) = (Arc::new(FetchQueues::new(1, 8)), FairQueue::default());
        for (visitor, code) in [(1, "scan-1"), (1, "scan-2"), (1, "scan-3"), (2, "sale.")] {
            let mut request = FetchRequest::new(0);
            request.ask_for(LinkKey { domain: DomainId::DEFAULT, code: code.as_bytes() }, true);
            request.visitor = Some(CallerId::anonymous([192, 0, 2, visitor].into()));
            queues.queue(Source::Spelling, 0).push(request);
            searches.push(queues.take(Source::Spelling, 0, 1).remove(0));
        }

        let order = Vec::from_iter(std::iter::from_fn(|| Some(searches.pop()?.key().code.to_vec())));
        assert_eq!(order, ["scan-1", "sale.", "scan-2", "scan-3"].map(str::as_bytes));
    }
}
