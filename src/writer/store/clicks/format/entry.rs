//! The entries in a row of `click_log`.

use serde::{Deserialize, Serialize};

use crate::wire::clicks::as_bytes;

/// What a row's entries are. A reader skips the rows that it has no use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    /// `Entry::Total`.
    Totals = 0,
    /// `Entry::Counts`, for links and deleted links.
    Details = 1,
    /// `Entry::Counts`, which a fold passes on to the partition that has the summary.
    Summaries = 2,
    /// `Entry::Edited`.
    Edits = 3,
}

/// Each entry begins with the key of a `Subject`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Entry<'a> {
    Total {
        #[serde(serialize_with = "as_bytes")]
        subject: &'a [u8],
        clicks: i64,
    },
    Counts {
        #[serde(serialize_with = "as_bytes")]
        subject: &'a [u8],
        day: i32,
        /// An `EncodedCounts`.
        #[serde(serialize_with = "as_bytes")]
        counts: &'a [u8],
    },
    /// The link may have a new owner, or may have been erased.
    Edited {
        #[serde(serialize_with = "as_bytes")]
        subject: &'a [u8],
    },
}

impl<'a> Entry<'a> {
    pub fn subject(self) -> &'a [u8] {
        let (Self::Total { subject, .. } | Self::Counts { subject, .. } | Self::Edited { subject }) = self;
        subject
    }
}

/// Reads a row that has been decompressed.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let entry;
        (entry, bytes) = postcard::take_from_bytes(bytes).expect("a `LogWriter` wrote it");
        Some(entry)
    })
}
