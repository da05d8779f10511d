//! The optional field of a record whose link has a password or a click limit. Such a record has no destination.
//!
//! Serving only asks whether the field is there. Its value is for recovery after a restore.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::provenance::{find_field, write_field};
use super::record::Record;
use crate::link::{LinkOptions, PasswordHash};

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
    /// Changes when the rules, the split or `expired_url` do. Null if the link has none of them.
    #[schema(format = Int64)]
    pub routing_fingerprint: Option<u32>,
}

impl Guard {
    /// The password's hash is mixed in, so that whoever reads an edge's table cannot test guesses of the URLs.
    pub fn routing_fingerprint_of(options: &LinkOptions) -> Option<u32> {
        let secret = options.password_hash.as_ref().map_or("", PasswordHash::as_str);
        let digest = Sha256::new_with_prefix(secret).chain_update(options.routing_json()?).finalize();
        Some(u32::from_le_bytes(*digest.first_chunk().expect("SHA-256 has 32 bytes")))
    }

    /// Appends the field to a record's optional fields.
    pub fn encode(&self, out: &mut Vec<u8>) {
        write_field(GUARD_TAG, &postcard::to_stdvec(self).expect("a guard is plain data"), out);
    }

    pub fn of(record: &Record) -> Option<Self> {
        postcard::from_bytes(find_field(record.optional, GUARD_TAG)?).ok()
    }
}
