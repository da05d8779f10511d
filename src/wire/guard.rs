//! The optional field of a record whose link has a password or a click limit. Such a record has no destination.
//!
//! Serving only asks whether the field is there. Its value is for recovery after a restore.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::provenance::{find_field, write_field};
use super::record::Record;

const GUARD_TAG: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    /// Changes when the password does. Null if the link has none.
    #[schema(format = Int64)]
    pub password_fingerprint: Option<u32>,
    pub max_clicks: Option<u64>,
    /// About a second behind the database.
    pub clicks_used: u64,
    /// When the destination last changed, by the database's clock. Null if the link has never been edited.
    pub long_url_changed_at_ms: Option<u64>,
}

impl Guard {
    /// Appends the field to a record's optional fields.
    pub fn encode(&self, out: &mut Vec<u8>) {
        write_field(GUARD_TAG, &postcard::to_stdvec(self).expect("a guard is plain data"), out);
    }

    pub fn of(record: &Record) -> Option<Self> {
        postcard::from_bytes(find_field(record.optional, GUARD_TAG)?).ok()
    }
}
