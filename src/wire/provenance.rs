//! The optional fields of a record that let recovery rebuild its link: who owns it, and why it is closed.
//! A closed link is one that is disabled, blocked or deleted.
//!
//! Serving a link reads this only if the record has no destination.

use serde::{Deserialize, Serialize};

use super::record::Record;

/// The tag of the field that holds a [`StoredProvenance`].
const PROVENANCE_TAG: u8 = 1;
/// The tag of the field that holds the destination of a closed link.
const CLOSED_DESTINATION_TAG: u8 = 2;
/// The tag of the field that holds the maker of a blocked link.
const MAKER_TAG: u8 = 7;

const IS_ALIAS: u8 = 1 << 0;
const DISABLED: u8 = 1 << 1;
const LOCKED: u8 = 1 << 2;
const BLOCKED: u8 = 1 << 3;
const DELETED: u8 = 1 << 4;
const WARNED: u8 = 1 << 5;
const ERASED: u8 = 1 << 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Provenance<'a> {
    pub owner_id: u64,
    pub created_at_ms: u64,
    /// By the database's clock. `None` if the link has never been edited.
    pub changed_at_ms: Option<u64>,
    pub is_alias: bool,
    pub disabled: bool,
    pub locked: bool,
    pub blocked: bool,
    pub deleted: bool,
    /// The link is deleted, and can no longer be restored.
    pub erased: bool,
    /// Visits go to a writer, which shows a warning first. The record holds the link as if it were closed.
    pub warned: bool,
    /// Only in a blocked link, whose block may be on its maker and must outlast a recovery.
    pub maker: Option<i64>,
    /// Where the link will lead once it is opened again.
    pub closed_destination: Option<&'a [u8]>,
}

#[derive(Serialize, Deserialize)]
struct StoredProvenance {
    flags: u8,
    owner_id: u64,
    created_at_ms: u64,
    changed_at_ms: Option<u64>,
}

pub(super) fn write_field(tag: u8, value: &[u8], out: &mut Vec<u8>) {
    *out = postcard::to_extend(&(tag, value), std::mem::take(out)).expect("a Vec takes any write");
}

pub(super) fn find_field(mut fields: &[u8], wanted: u8) -> Option<&[u8]> {
    loop {
        let ((tag, value), rest): ((u8, &[u8]), _) = postcard::take_from_bytes(fields).ok()?;
        if tag == wanted {
            return Some(value);
        }
        fields = rest;
    }
}

impl<'a> Provenance<'a> {
    pub fn is_closed(&self) -> bool {
        self.disabled || self.blocked || self.deleted
    }

    /// Appends the fields to a record's optional fields.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        let stored = StoredProvenance {
            flags: flag(self.is_alias, IS_ALIAS)
                | flag(self.disabled, DISABLED)
                | flag(self.locked, LOCKED)
                | flag(self.blocked, BLOCKED)
                | flag(self.deleted, DELETED)
                | flag(self.erased, ERASED)
                | flag(self.warned, WARNED),
            owner_id: self.owner_id,
            created_at_ms: self.created_at_ms,
            changed_at_ms: self.changed_at_ms,
        };

        let mut buffer = [0; 32];
        write_field(PROVENANCE_TAG, postcard::to_slice(&stored, &mut buffer).expect("three varints fit"), out);
        if let Some(destination) = self.closed_destination {
            write_field(CLOSED_DESTINATION_TAG, destination, out);
        }
        if let Some(maker) = self.maker {
            write_field(MAKER_TAG, &maker.to_le_bytes(), out);
        }
    }

    /// `None` for a record that a 0.1.0 writer made.
    pub fn of(record: &Record<'a>) -> Option<Self> {
        let StoredProvenance { flags, owner_id, created_at_ms, changed_at_ms } =
            postcard::from_bytes(find_field(record.optional, PROVENANCE_TAG)?).ok()?;
        Some(Self {
            owner_id,
            created_at_ms,
            changed_at_ms,
            is_alias: flags & IS_ALIAS != 0,
            disabled: flags & DISABLED != 0,
            locked: flags & LOCKED != 0,
            blocked: flags & BLOCKED != 0,
            deleted: flags & DELETED != 0,
            erased: flags & ERASED != 0,
            warned: flags & WARNED != 0,
            maker: find_field(record.optional, MAKER_TAG)
                .and_then(|bytes| bytes.try_into().ok())
                .map(i64::from_le_bytes),
            closed_destination: find_field(record.optional, CLOSED_DESTINATION_TAG),
        })
    }
}
