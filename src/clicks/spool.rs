//! Clicks on disk, waiting for a writer. A spool is a directory of immutable files, called runs, which all hold batches
//! of one kind.
//!
//! A run is named for its stream and the range of appends that it holds. A merged run is renamed into place before its
//! inputs are deleted. So after a crash, any run whose range lies inside another's is a leftover.
//!
//! Only the `open` runs of the current stream are merged, and they are sent by merging them into a `sealed` run. Runs
//! of earlier streams are sent as they are. So if the directory is copied, every copy sends either the same batches or
//! runs whose ranges lie inside each other, and a writer can count each click once.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::details::merge_details;
use super::merge::merge_totals;
use crate::link::time::Time;
use crate::wire::clicks::{Batch, BatchKind, BatchReader, Clock, Delivery, Stream};

/// Fewer runs than this are not worth merging yet. While a spool of totals is nearly empty, it waits for the maximum.
const MERGE_RUNS_MIN: usize = 8;
/// Bounds the memory and descriptors of one merge.
const MERGE_RUNS_MAX: usize = 32;
/// Details shrink little when they are merged, so that is done early only to keep the files few.
const COMPACTED_DETAILS_BYTES_MAX: u64 = 512 << 10;
/// Details are merged in memory, which takes about four times their size.
const SEALED_DETAILS_BYTES_MAX: u64 = 8 << 20;

#[derive(Clone, Copy, Debug)]
struct Run {
    stream: Stream,
    first: u64,
    last: u64,
    sealed: bool,
    bytes: u64,
}

impl Run {
    fn name(&self) -> String {
        let stream = if self.stream == Stream::NONE { String::new() } else { format!("-{:016x}", self.stream.0) };
        format!("{:016x}-{:016x}{stream}.{}", self.first, self.last, if self.sealed { "sealed" } else { "open" })
    }

    fn parse(name: &str, bytes: u64) -> Option<Self> {
        let (numbers, kind) = name.split_once('.')?;
        let mut numbers = numbers.split('-').map_while(|number| u64::from_str_radix(number, 16).ok());
        let run = Self {
            first: numbers.next()?,
            last: numbers.next()?,
            stream: numbers.next().map_or(Stream::NONE, Stream),
            sealed: kind == "sealed",
            bytes,
        };
        (run.name() == name).then_some(run)
    }
}

pub struct Spool {
    pub kind: BatchKind,
    dir: PathBuf,
    bytes: AtomicU64,
    bytes_max: u64,
    /// The stream to which appends go.
    stream: AtomicU64,
    /// Oldest first. Never held during I/O, so an append does not wait for a merge.
    runs: Mutex<Vec<Run>>,
    /// Locked for the whole of a merge. Lists the runs that have been merged but not deleted yet.
    merging: Mutex<Vec<Run>>,
}

/// The one handle that adds to a spool.
pub struct Appender {
    spool: Arc<Spool>,
    next: u64,
}

/// A file whose batches are final, and can be sent any number of times.
pub struct Outgoing {
    run: Run,
    reader: BatchReader<File>,
}

impl Spool {
    /// Opens or creates the spool in `dir`, which the caller must have locked against other processes.
    pub fn open(dir: &Path, kind: BatchKind, bytes_max: u64) -> io::Result<(Arc<Self>, Appender)> {
        fs::create_dir_all(dir)?;
        let mut found = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match Run::parse(&name, entry.metadata()?.len()) {
                Some(run) => found.push(run),
                None if name.ends_with(".new") => fs::remove_file(entry.path())?,
                None => {}
            }
        }

        found.sort_by_key(|run| (run.stream, run.first, u64::MAX - run.last, !run.sealed));
        // A merged run must be durable before its inputs are deleted, and before it is sent.
        File::open(dir)?.sync_all()?;
        let mut runs: Vec<Run> = Vec::new();
        for run in found {
            match runs.last() {
                Some(wider) if run.stream == wider.stream && run.last <= wider.last => {
                    fs::remove_file(dir.join(run.name()))?
                }
                _ => runs.push(run),
            }
        }
        File::open(dir)?.sync_all()?;

        runs.sort_by_key(|run| run.first);
        let next = runs.iter().map(|run| run.last + 1).max().unwrap_or(0);
        let bytes = AtomicU64::new(runs.iter().map(|run| run.bytes).sum());
        let spool = Arc::new(Self {
            kind,
            dir: dir.into(),
            bytes,
            bytes_max,
            stream: AtomicU64::new(Stream::new(Clock::Edge).0),
            runs: Mutex::new(runs),
            merging: Mutex::default(),
        });
        Ok((spool.clone(), Appender { spool, next }))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    fn stream(&self) -> Stream {
        Stream(self.stream.load(Ordering::SeqCst))
    }

    /// If appends still go to `stream`, begins a new one. The files of the old one will be sent as they are.
    pub fn end_stream(&self, stream: Stream) {
        let next = Stream::new(stream.clock());
        let _ = self.stream.compare_exchange(stream.0, next.0, Ordering::SeqCst, Ordering::SeqCst);
    }

    /// Merges runs of similar size, so the spool grows with the number of links clicked, not the length of an outage.
    pub fn compact(&self) -> io::Result<()> {
        let mut replaced = self.merging.lock().expect("no thread panics");
        loop {
            let open = self.open_runs(self.stream());
            let count = self.count_similar_newest(&open);
            let is_nearly_empty = self.kind == BatchKind::Totals && self.bytes() < self.bytes_max / 8;
            let count_min = if is_nearly_empty { MERGE_RUNS_MAX } else { MERGE_RUNS_MIN };
            if count < count_min {
                return Ok(());
            }
            self.merge_runs(&open[open.len() - count..], false, &mut replaced)?;
        }
    }

    /// How many of the newest of `runs` are close enough in size to be worth merging together.
    fn count_similar_newest(&self, runs: &[Run]) -> usize {
        let (mut count, mut total_bytes) = (0, 0);
        for run in runs.iter().rev().take(MERGE_RUNS_MAX) {
            if total_bytes > 0 && run.bytes > 2 * total_bytes + 4096 {
                break;
            }
            total_bytes += run.bytes;
            if self.kind == BatchKind::Details && total_bytes > COMPACTED_DETAILS_BYTES_MAX {
                break;
            }
            count += 1;
        }
        count
    }

    /// Returns the oldest clicks that have not been delivered. Open runs of the current stream are sealed first.
    pub fn seal(&self) -> io::Result<Option<Outgoing>> {
        let mut replaced = self.merging.lock().expect("no thread panics");
        // An input that outlived its sealed file would be counted again at the next start.
        self.delete(&mut replaced)?;

        let oldest = self.runs.lock().expect("no thread panics").first().copied();
        let run = match oldest {
            None => return Ok(None),
            Some(run) if run.sealed || run.stream != self.stream() => run,
            Some(run) => match self.merge_runs(&self.oldest_open_runs(run.stream), true, &mut replaced) {
                // Only delivery frees space, so on a full disk the run is sent without merging.
                Err(error) if error.kind() == io::ErrorKind::StorageFull && replaced.is_empty() => {
                    self.end_stream(run.stream);
                    run
                }
                merged => merged?,
            },
        };

        // The seal must be durable before any batch is sent. If a power cut brought the open runs back, the writer
        // would take their unsent clicks as already counted.
        File::open(&self.dir)?.sync_all()?;
        Ok(Some(Outgoing { run, reader: BatchReader::new(File::open(self.dir.join(run.name()))?) }))
    }

    /// Deletes a file whose batches have all been delivered.
    pub fn discard(&self, Outgoing { run, reader }: Outgoing) -> io::Result<()> {
        self.report_damage(&run, &reader);
        // The inputs of this file must not reappear without it after a power cut.
        File::open(&self.dir)?.sync_all()?;
        fs::remove_file(self.dir.join(run.name()))?;
        self.update_runs(&[run], None);
        Ok(())
    }

    /// Makes every file durable.
    pub fn sync(&self) -> io::Result<()> {
        let _merging = self.merging.lock().expect("no thread panics");
        let runs = self.runs.lock().expect("no thread panics").clone();
        for run in runs.iter().filter(|run| !run.sealed) {
            match File::open(self.dir.join(run.name())) {
                // It has just been delivered.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => file?.sync_data()?,
            }
        }
        File::open(&self.dir)?.sync_all()
    }

    fn open_runs(&self, stream: Stream) -> Vec<Run> {
        let runs = self.runs.lock().expect("no thread panics");
        runs.iter().filter(|run| run.stream == stream && !run.sealed).copied().collect()
    }

    /// The oldest open runs of `stream`, as many as one merge can take.
    fn oldest_open_runs(&self, stream: Stream) -> Vec<Run> {
        let (mut runs, mut total_bytes) = (Vec::new(), 0);
        for run in self.open_runs(stream).into_iter().take(MERGE_RUNS_MAX) {
            if self.kind == BatchKind::Details && total_bytes >= SEALED_DETAILS_BYTES_MAX {
                break;
            }
            total_bytes += run.bytes;
            runs.push(run);
        }
        runs
    }

    /// Merges `inputs` into one new run, and deletes them. Any that cannot be deleted stay in `replaced`.
    fn merge_runs(&self, inputs: &[Run], sealed: bool, replaced: &mut Vec<Run>) -> io::Result<Run> {
        let open = |run: &Run| File::open(self.dir.join(run.name())).map(BatchReader::new);
        let mut readers = inputs.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        let merged = Run { last: inputs[inputs.len() - 1].last, sealed, bytes: 0, ..inputs[0] };
        let merged = self.create(merged, |file| {
            match self.kind {
                BatchKind::Totals => merge_totals(&mut readers, file)?,
                BatchKind::Details => merge_details(&mut readers, file)?,
            }
            file.sync_data()
        })?;

        self.update_runs(inputs, Some(merged));
        for (run, reader) in inputs.iter().zip(&readers) {
            self.report_damage(run, reader);
        }

        replaced.extend(inputs);
        self.delete(replaced).map(|()| merged)
    }

    fn delete(&self, replaced: &mut Vec<Run>) -> io::Result<()> {
        if !replaced.is_empty() {
            File::open(&self.dir)?.sync_all()?;
        }
        while let Some(run) = replaced.last() {
            fs::remove_file(self.dir.join(run.name()))?;
            replaced.pop();
        }
        Ok(())
    }

    fn create(&self, run: Run, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<Run> {
        let path = self.dir.join(run.name());
        let temporary = path.with_added_extension("new");
        let written = File::create(&temporary).and_then(|file| {
            fill(&file)?;
            let bytes = file.metadata()?.len();
            fs::rename(&temporary, &path).map(|()| Run { bytes, ..run })
        });
        written.inspect_err(|_| drop(fs::remove_file(&temporary)))
    }

    fn update_runs(&self, gone: &[Run], new: Option<Run>) {
        let mut runs = self.runs.lock().expect("no thread panics");
        runs.retain(|run| gone.iter().all(|gone| (gone.stream, gone.first) != (run.stream, run.first)));
        runs.extend(new);
        runs.sort_by_key(|run| run.first);
        self.bytes.store(runs.iter().map(|run| run.bytes).sum(), Ordering::Relaxed);
    }

    fn report_damage(&self, run: &Run, reader: &BatchReader<File>) {
        if reader.damaged_bytes > 0 {
            let (bytes, path) = (reader.damaged_bytes, self.dir.join(run.name()));
            tracing::error!("{bytes} bytes of {} are damaged; the counts in them are lost", path.display());
        }
    }
}

impl Appender {
    /// Sets the clock that dates the clicks in later appends, which begins a new stream. The default is the edge's.
    pub fn use_clock(&mut self, clock: Clock) {
        self.spool.stream.store(Stream::new(clock).0, Ordering::SeqCst);
    }

    /// Appends complete batches. Batches of totals must be sorted by key.
    ///
    /// They survive a crash of the process at once, but survive a power cut only after their first merge. Waiting for
    /// the disk here would fill the cores' queues.
    pub fn append(&mut self, batches: &[u8]) -> io::Result<()> {
        // An empty spool accepts any size. Otherwise one tally larger than the limit would block all later ones.
        if self.spool.bytes() > 0 && self.spool.bytes() + batches.len() as u64 > self.spool.bytes_max {
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "the spool is full (totals and details each get half of --spool-bytes-max)",
            ));
        }

        let run = Run { stream: self.spool.stream(), first: self.next, last: self.next, sealed: false, bytes: 0 };
        let run = self.spool.create(run, |mut file| file.write_all(batches))?;
        self.spool.update_runs(&[], Some(run));
        self.next += 1;
        Ok(())
    }
}

impl Outgoing {
    pub fn is_sealed(&self) -> bool {
        self.run.sealed
    }

    pub fn next_batch(&mut self) -> io::Result<Option<Batch>> {
        self.reader.next_batch()
    }

    /// Describes the batch that was read last, for sending now.
    pub fn delivery(&self) -> Delivery {
        let Run { stream, first, last, sealed, .. } = self.run;
        let (offset, edge_clock_ms) = (self.reader.offset(), Some(Time::now().unix_ms()));
        Delivery { stream, first, last, sealed, offset, edge_clock_ms }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::clicks::{DetailWriter, sorted_batches};
    use crate::link::{DomainId, LinkKey};
    use crate::wire::clicks::{Row, Rows};

    fn append(appender: &mut Appender, codes: impl IntoIterator<Item = String>) {
        let mut rows = Vec::new();
        for code in codes {
            Row::encode_link(LinkKey { domain: DomainId(3), code: code.as_bytes() }, 2, &mut rows);
        }
        appender.append(&sorted_batches(Rows(&rows))).unwrap();
    }

    fn batches(sealed: &mut Outgoing) -> Vec<Batch> {
        std::iter::from_fn(|| sealed.next_batch().unwrap()).collect()
    }

    fn drain(spool: &Spool) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        while let Some(mut sealed) = spool.seal().unwrap() {
            for row in batches(&mut sealed).iter().flat_map(Batch::rows) {
                *totals.entry(String::from_utf8(row.link().unwrap().code.to_vec()).unwrap()).or_default() += row.clicks;
            }
            spool.discard(sealed).unwrap();
        }
        totals
    }

    #[test]
    fn an_outage_does_not_grow_the_spool_or_change_the_totals() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, mut appender) = Spool::open(dir.path(), BatchKind::Totals, 20 * 4000).unwrap();
        let codes = || (0..100).rev().map(|n| format!("{}{n}", "long-".repeat(n % 5)));
        for _ in 0..200 {
            append(&mut appender, codes());
            spool.compact().unwrap();
        }
        assert_eq!(drain(&spool), codes().map(|code| (code, 400)).collect());
        assert_eq!((spool.bytes(), fs::read_dir(dir.path()).unwrap().count()), (0, 0));
    }

    #[test]
    fn a_tally_larger_than_the_limit_waits_only_for_the_spool_to_empty() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, mut appender) = Spool::open(dir.path(), BatchKind::Totals, 10).unwrap();
        append(&mut appender, ["a".into()]);
        assert_eq!(appender.append(&[0]).unwrap_err().kind(), io::ErrorKind::QuotaExceeded);
        assert_eq!(drain(&spool), [("a".into(), 2)].into());
    }

    #[test]
    fn a_crash_during_sealing_neither_doubles_clicks_nor_changes_ids() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, mut appender) = Spool::open(dir.path(), BatchKind::Totals, u64::MAX).unwrap();
        append(&mut appender, ["a".into()]);
        let input = fs::read_dir(dir.path()).unwrap().next().unwrap().unwrap().path();
        let leftover = fs::read(&input).unwrap();
        let sent = batches(&mut spool.seal().unwrap().unwrap());
        fs::write(&input, leftover).unwrap();

        let (spool, mut appender) = Spool::open(dir.path(), BatchKind::Totals, u64::MAX).unwrap();
        append(&mut appender, ["b".into()]);
        assert_eq!(batches(&mut spool.seal().unwrap().unwrap())[0].as_bytes(), sent[0].as_bytes());
        assert_eq!(drain(&spool), [("a".into(), 2), ("b".into(), 2)].into());
    }

    #[test]
    fn damage_costs_only_the_batch_that_it_hits() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, mut appender) = Spool::open(dir.path(), BatchKind::Totals, u64::MAX).unwrap();
        append(&mut appender, (0..20_000).map(|n| format!("{n:07}")));
        let path = fs::read_dir(dir.path()).unwrap().next().unwrap().unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let first_batch_rows = BatchReader::new(&bytes[..]).next_batch().unwrap().unwrap().rows().count();
        bytes[13] ^= 4;
        fs::write(&path, bytes).unwrap();
        assert_eq!(drain(&spool), (first_batch_rows..20_000).map(|n| (format!("{n:07}"), 2)).collect());
    }

    #[test]
    fn details_add_up_whatever_is_merged_and_are_grouped_by_link() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, mut appender) = Spool::open(dir.path(), BatchKind::Details, u64::MAX).unwrap();
        let (mut random, mut expected) = (SmallRng::seed_from_u64(7), BTreeMap::new());
        for clicks in [&[20_000; 3][..], &[50; 40]].concat() {
            let mut writer = DetailWriter::new(Vec::new());
            for _ in 0..clicks {
                let [link, visitor] = [300, 80].map(|count| random.random_range(0..count));
                let (domain, code) = (link % 2, format!("{}{}", "campaign".repeat(link as usize % 3), link / 6));
                let (hour, traits) = (visitor as i32 % 2, format!("{}\t\t\t\t", visitor / 2));
                let link = LinkKey { domain: DomainId(domain), code: code.as_bytes() };
                writer.push(link, 1, visitor.into(), |out| (out.push_str(&traits), hour).1).unwrap();
                *expected.entry(((domain, code.into_bytes()), hour, traits)).or_insert(0) += 1;
            }
            writer.end_batch().unwrap();
            appender.append(writer.out()).unwrap();
            spool.compact().unwrap();
        }
        let batches = batches(&mut spool.seal().unwrap().unwrap());
        let found: Vec<_> = (batches.iter().flat_map(Batch::details))
            .map(|one| {
                (((one.link.domain.0, one.link.code.to_vec()), one.detail.hour, one.detail.traits.into()), one.clicks)
            })
            .collect();
        assert!(batches.len() > 1);
        assert_eq!((found.len(), found.chunk_by(|a, b| a.0.0 == b.0.0).count()), (expected.len(), 300));
        assert_eq!(BTreeMap::from_iter(found), expected);
    }
}
