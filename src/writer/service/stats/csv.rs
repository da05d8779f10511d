//! Reports as CSV: a link's series, or a row for each link in chunks of bounded size. No I/O.

use std::cmp::Reverse;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::transfer::as_spreadsheet_text;
use crate::wire::api::Report;
use crate::wire::clicks::{Calendar, HOUR_MAX, partition_of};
use crate::writer::model::{Clicks, LinkClicksPage, LinkId};
use crate::writer::service::settings::SettingsSnapshot;

const SERIES_COLUMNS: [&str; 4] = ["at", "local_time", "clicks", "bot_clicks"];
const LINK_COLUMNS: [&str; 5] = ["short_code", "domain", "short_url", "clicks", "bot_clicks"];
const DELETED_LINKS: &str = "(deleted links)";

/// A CSV file, or a chunk of one.
pub struct Csv {
    pub bytes: Vec<u8>,
    /// What is rounded or left out, as in `Report::notes`.
    pub notes: Vec<String>,
    pub next_cursor: Option<String>,
}

fn push_row(out: &mut Vec<u8>, row: impl Serialize) {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(out);
    writer.serialize(row).expect("a Vec takes any write");
    writer.flush().expect("a Vec takes any write");
}

pub fn series(report: Report) -> Csv {
    let calendar = Calendar::named(&report.timezone).expect("the report was made in this zone");
    let mut bytes = Vec::new();
    push_row(&mut bytes, SERIES_COLUMNS);
    for point in &report.series {
        push_row(&mut bytes, (point.at, report.interval.name(point.at, &calendar), point.clicks, point.bot_clicks));
    }
    Csv { bytes, notes: report.notes, next_cursor: None }
}

/// A link's place in the order in which links are sent: its partition, domain and code.
type Position = (u8, u32, String);

fn position((domain, code): &LinkId) -> Position {
    (partition_of(code.as_str().as_bytes()), domain.0, code.to_string())
}

/// How far a file of links has come. A caller who forges one changes only their own file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    /// The first chunk's range, so that "the last 24 hours" does not move between chunks.
    pub hours: Range<i32>,
    /// Where the store's next page starts.
    pub partition: u8,
    /// The last link that was sent, if a chunk has ended inside one of the store's pages.
    last_sent: Option<Position>,
    /// The sums for the last row, from the partitions before `partition`.
    deleted_clicks: u64,
    deleted_bot_clicks: u64,
}

impl Cursor {
    pub fn first(hours: Range<i32>) -> Self {
        Self { hours, partition: 0, last_sent: None, deleted_clicks: 0, deleted_bot_clicks: 0 }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let cursor: Self = postcard::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
        let Range { start, end } = cursor.hours;
        (0 <= start && start < end && end <= HOUR_MAX).then_some(cursor)
    }

    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(self).expect("a cursor is plain data"))
    }
}

/// Collects the store's pages into one chunk of a file.
pub struct LinkChunk {
    pub cursor: Cursor,
    /// Each row, after its clicks.
    rows: Vec<(u64, Vec<u8>)>,
    room_bytes: usize,
    is_full: bool,
    is_last: bool,
}

impl LinkChunk {
    pub fn new(cursor: Cursor, room_bytes: usize) -> Self {
        Self { cursor, rows: Vec::new(), room_bytes, is_full: false, is_last: false }
    }

    pub fn wants_more(&self) -> bool {
        !self.is_full && !self.is_last
    }

    /// Adds as much as fits of the page that starts at the cursor's partition. The next chunk reads a page again if
    /// only part of it fits, and skips the links that were sent.
    pub fn add(&mut self, mut page: LinkClicksPage, snapshot: &SettingsSnapshot) {
        page.links.sort_by_cached_key(|(link, _)| position(link));
        for (link, clicks) in &page.links {
            let position = Some(position(link));
            if position <= self.cursor.last_sent {
                continue;
            }
            let row = link_row(link, *clicks, snapshot);
            let Some(room_bytes) = self.room_bytes.checked_sub(row.len()) else {
                self.is_full = true;
                return;
            };
            self.rows.push((clicks.all, row));
            self.room_bytes = room_bytes;
            self.cursor.last_sent = position;
        }

        self.cursor.deleted_clicks = self.cursor.deleted_clicks.saturating_add(page.deleted.all);
        self.cursor.deleted_bot_clicks = self.cursor.deleted_bot_clicks.saturating_add(page.deleted.bots);
        match page.next {
            Some(partition) => self.cursor.partition = partition,
            None => self.is_last = true,
        }
    }

    /// Only the first chunk names the columns, so the chunks can be joined as they are.
    pub fn finish(mut self, is_first: bool, notes: Vec<String>) -> Csv {
        let mut bytes = Vec::new();
        if is_first {
            push_row(&mut bytes, LINK_COLUMNS);
        }
        self.rows.sort_by_key(|&(clicks, _)| Reverse(clicks));
        for (_, row) in &self.rows {
            bytes.extend_from_slice(row);
        }
        if self.is_last && self.cursor.deleted_clicks > 0 {
            push_row(&mut bytes, (DELETED_LINKS, "", "", self.cursor.deleted_clicks, self.cursor.deleted_bot_clicks));
        }
        Csv { bytes, notes, next_cursor: (!self.is_last).then(|| self.cursor.encode()) }
    }
}

fn link_row((domain, code): &LinkId, clicks: Clicks, snapshot: &SettingsSnapshot) -> Vec<u8> {
    let (host, url) = (snapshot.host(*domain).unwrap_or_default(), snapshot.short_url(*domain, code));
    let mut row = Vec::new();
    push_row(&mut row, (as_spreadsheet_text(code.as_str()), as_spreadsheet_text(host), url, clicks.all, clicks.bots));
    row
}
