//! One sink's clicks on disk, waiting for a writer.
//!
//! Every click has a position, counted from the spool's first. Batches are appended to segments, each of which is named
//! for its first position. The file `progress` says which position is next to deliver. So whatever removes clicks, be
//! it the size limit, damage or a power cut, leaves a gap in the positions, and the gap is counted as dropped.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::wire::event_spool::{ClickBatch, ClickBatchWriter, Receipt, SpoolStatus};

/// A segment is sent in one request.
const SEGMENT_BYTES_MAX: u64 = 2 << 20;
/// A full spool drops a whole segment at a time, so a small spool has small segments.
const SEGMENTS_MIN: u64 = 16;

#[derive(Clone, Copy)]
struct Segment {
    first: u64,
    end: u64,
    bytes: u64,
    /// The batches before this offset are done.
    offset: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    spool_id: i64,
    /// Every click before this position has been delivered, refused, filtered out or counted as dropped.
    done: u64,
    delivered: u64,
    refused: u64,
    dropped: u64,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    segments: VecDeque<Segment>,
    /// The position of the next click to be appended.
    next: u64,
    progress: Progress,
    /// The end of the clicks that are being sent. They may yet arrive, even if their segment is dropped meanwhile.
    sending_end: u64,
    /// The end of the last clicks that were sent. A retry stops there too, so that the sink gets the same request.
    sent_end: u64,
    oldest_ms: Option<i64>,
}

#[derive(Default)]
struct Files {
    /// The last segment, if this process began it and may append to it.
    open: Option<File>,
    is_removed: bool,
}

pub struct EventSpool {
    dir: PathBuf,
    bytes_max: u64,
    /// Held while the directory is changed, and taken before `state`.
    files: Mutex<Files>,
    /// Never held during I/O.
    state: Mutex<State>,
}

/// The oldest clicks that are not done.
pub struct OutgoingEvents {
    /// The first of these may begin before `from`.
    pub batches: Bytes,
    pub from: u64,
    end: u64,
    segment: u64,
    end_offset: u64,
}

impl Progress {
    fn encode(&self) -> Vec<u8> {
        let fields = postcard::to_stdvec(self).expect("a Vec takes any write");
        [&xxh3_64(&fields).to_le_bytes()[..], &fields].concat()
    }

    /// The file is overwritten in place, so it may end in the rest of a longer version.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let progress: Self = postcard::from_bytes(bytes.get(8..)?).ok()?;
        bytes.starts_with(&progress.encode()).then_some(progress)
    }
}

impl State {
    fn first_stored(&self) -> u64 {
        self.segments.front().map_or(self.next, |segment| segment.first)
    }

    fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    fn drop_until(&mut self, position: u64) {
        self.progress.dropped += position.saturating_sub(self.progress.done);
        self.progress.done = self.progress.done.max(position);
    }
}

fn segment_name(first: u64) -> String {
    format!("{first:016x}.events")
}

fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

impl EventSpool {
    /// Opens the spool in `dir`, which need not exist. It writes nothing, so it works on a full disk.
    pub fn open(dir: &Path, bytes_max: u64) -> io::Result<Self> {
        let mut segments = Vec::new();
        for entry in unless_missing(fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            let first = name.get(..16).and_then(|digits| u64::from_str_radix(digits, 16).ok());
            if let Some(first) = first.filter(|&first| first < 1 << 62 && segment_name(first) == name) {
                segments.push(Segment { first, end: first, bytes: entry.metadata()?.len(), offset: 0 });
            }
        }
        segments.sort_by_key(|segment| segment.first);

        for index in 1..segments.len() {
            segments[index - 1].end = segments[index].first;
        }
        let mut next = 0;
        if let Some(last) = segments.last_mut() {
            let bytes = fs::read(dir.join(segment_name(last.first)))?;
            let mut rest = &bytes[..];
            while let Some(batch) = ClickBatch::take(&mut rest).filter(|batch| batch.first == last.end) {
                last.end = batch.end;
            }
            // What cannot be read was at least one click. That also keeps the next segment's name apart from this one's.
            last.end += u64::from(!rest.is_empty() || last.end == last.first);
            next = last.end;
        }

        let progress = Progress::decode(&unless_missing(fs::read(dir.join("progress")))?).unwrap_or(Progress {
            spool_id: rand::random_range(1..i64::MAX),
            done: segments.first().map_or(0, |segment| segment.first),
            ..Progress::default()
        });
        let state = State { segments: segments.into(), next: next.max(progress.done), progress, ..State::default() };
        Ok(Self { dir: dir.into(), bytes_max, files: Mutex::default(), state: Mutex::new(state) })
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().expect("no thread panics")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics")
    }

    fn segment_bytes_max(&self) -> u64 {
        SEGMENT_BYTES_MAX.min(self.bytes_max / SEGMENTS_MIN)
    }

    /// A batch should be appended once it has this many bytes.
    pub fn batch_bytes_target(&self) -> usize {
        self.segment_bytes_max() as usize / 4
    }

    pub fn bytes(&self) -> u64 {
        self.state().bytes()
    }

    pub fn has_full_segment(&self) -> bool {
        self.state().segments.len() > 1
    }

    pub fn status(&self) -> SpoolStatus {
        let state = self.state();
        let Progress { spool_id, done, delivered, refused, dropped } = state.progress;
        let gap = state.first_stored().saturating_sub(done.max(state.sending_end));
        let waiting = state.next - done - gap;
        let oldest_ms = state.oldest_ms.filter(|_| waiting > 0);
        SpoolStatus { spool_id, waiting, oldest_ms, delivered, refused, dropped: dropped + gap }
    }

    /// Counts clicks that were lost before they reached the spool.
    pub fn count_dropped(&self, clicks: u64) {
        self.state().progress.dropped += clicks;
    }

    /// Appends the batch, and drops the oldest segments if it needs their room. If this fails, the batch is counted as
    /// dropped. The batch survives a crash of the process at once, and a power cut once the kernel has written it out.
    pub fn append(&self, batch: &mut ClickBatchWriter) -> io::Result<()> {
        let mut files = self.files();
        if files.is_removed {
            return Ok(());
        }
        let (first, clicks) = (self.state().next, batch.clicks());
        let written = self.write(&mut files, first, batch.finish(first));

        let mut state = self.state();
        if written.is_ok() {
            state.next += clicks;
            let segment = state.segments.back_mut().expect("a segment is open");
            (segment.end, segment.bytes) = (first + clicks, segment.bytes + batch.bytes() as u64);
        } else {
            state.progress.dropped += clicks;
        }
        written
    }

    fn write(&self, files: &mut Files, first: u64, batch: &[u8]) -> io::Result<()> {
        let bytes = batch.len() as u64;
        while self.bytes() > 0 && self.bytes() + bytes > self.bytes_max {
            self.remove_oldest(files)?;
        }

        let last = self.state().segments.back().copied();
        let has_room = last.is_some_and(|last| last.bytes + bytes <= self.segment_bytes_max());
        if let Some(mut file) = files.open.take().filter(|_| has_room) {
            file.write_all(batch)?;
            files.open = Some(file);
            return Ok(());
        }

        let path = self.dir.join(segment_name(first));
        fs::create_dir_all(&self.dir)?;
        let mut file = File::create(&path)?;
        file.write_all(batch).inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.state().segments.push_back(Segment { first, end: first, bytes: 0, offset: 0 });
        files.open = Some(file);
        Ok(())
    }

    fn remove_oldest(&self, files: &mut Files) -> io::Result<()> {
        let first = self.state().first_stored();
        unless_missing(fs::remove_file(self.dir.join(segment_name(first))))?;
        let mut state = self.state();
        state.segments.pop_front();
        if state.segments.is_empty() {
            files.open = None;
        }
        Ok(())
    }

    /// Deletes the segments that are done, and reads what is left of the oldest. `acknowledge` must follow.
    pub fn read(&self) -> io::Result<Option<OutgoingEvents>> {
        loop {
            let Some((segment, from, file)) = self.open_oldest()? else { return Ok(None) };
            let mut bytes = vec![0; (segment.bytes - segment.offset) as usize];
            match file.map(|file| file.read_exact_at(&mut bytes, segment.offset)) {
                Some(Err(error)) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
                // What is missing stays zero, and reads as damage.
                _ => {}
            }

            let (mut rest, mut start, mut stop, mut end, mut oldest_ms) = (&bytes[..], 0, 0, from, None);
            let sent_end = self.state().sent_end;
            let end_max = if from < sent_end { sent_end.min(segment.end) } else { segment.end };
            while let Some(batch) = ClickBatch::take(&mut rest).filter(|it| it.first <= end && it.end <= end_max) {
                stop = bytes.len() - rest.len();
                if batch.end <= from {
                    start = stop;
                } else {
                    (end, oldest_ms) = (batch.end, oldest_ms.or(Some(batch.first_at_ms)));
                }
            }

            let mut state = self.state();
            if end > from {
                (state.sending_end, state.sent_end, state.oldest_ms) = (end, end, oldest_ms);
                let (batches, end_offset) = (Bytes::from(bytes).slice(start..stop), segment.offset + stop as u64);
                return Ok(Some(OutgoingEvents { batches, from, end, segment: segment.first, end_offset }));
            }
            state.drop_until(segment.end);
            drop(state);
            let path = self.dir.join(segment_name(segment.first));
            tracing::error!("{} is damaged, so {} events are lost", path.display(), segment.end - from);
            // Nothing that followed the damage could be read.
            self.files().open = None;
        }
    }

    /// The oldest segment that is not done, the next position in it, and its file unless that has vanished.
    fn open_oldest(&self) -> io::Result<Option<(Segment, u64, Option<File>)>> {
        let mut files = self.files();
        while !files.is_removed {
            let mut state = self.state();
            let first_stored = state.first_stored();
            state.drop_until(first_stored);
            let (oldest, done) = (state.segments.front().copied(), state.progress.done);
            drop(state);

            match oldest {
                None => break,
                Some(segment) if segment.end <= done => self.remove_oldest(&mut files)?,
                Some(segment) => {
                    let file = unless_missing(File::open(self.dir.join(segment_name(segment.first))).map(Some))?;
                    return Ok(Some((segment, done, file)));
                }
            }
        }
        Ok(None)
    }

    /// Records how far a writer got. If that cannot be saved, the clicks are sent again after a restart.
    pub fn acknowledge(&self, sent: &OutgoingEvents, receipt: &Receipt) -> io::Result<()> {
        let mut state = self.state();
        let progress = &mut state.progress;
        progress.done = sent.end.min(sent.from.saturating_add(receipt.done));
        progress.delivered += receipt.delivered;
        progress.refused += receipt.refused;
        progress.dropped += receipt.dropped;

        if progress.done == sent.end {
            state.oldest_ms = None;
            if let Some(segment) = state.segments.front_mut().filter(|segment| segment.first == sent.segment) {
                segment.offset = sent.end_offset;
            }
        }
        state.sending_end = 0;
        drop(state);
        self.save_progress()
    }

    pub fn save_progress(&self) -> io::Result<()> {
        let files = self.files();
        if files.is_removed {
            return Ok(());
        }
        let progress = self.state().progress;
        fs::create_dir_all(&self.dir)?;
        let file = File::options().write(true).create(true).truncate(false).open(self.dir.join("progress"))?;
        file.write_all_at(&progress.encode(), 0)
    }

    /// Makes every file durable.
    pub fn sync(&self) -> io::Result<()> {
        self.save_progress()?;
        let _files = self.files();
        for entry in fs::read_dir(&self.dir)? {
            File::open(entry?.path())?.sync_data()?;
        }
        File::open(&self.dir)?.sync_all()
    }

    /// Deletes the directory. Later appends do nothing.
    pub fn remove(&self) -> io::Result<()> {
        *self.files() = Files { open: None, is_removed: true };
        unless_missing(fs::remove_dir_all(&self.dir))
    }
}

#[cfg(test)]
mod tests;
