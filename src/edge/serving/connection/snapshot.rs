//! A connection's state as it is passed to the new binary in an upgrade.
//!
//! The encoding has no field names, and released edges write it too. So the order of the fields and variants here, and
//! in the types that they hold, must not change. A test in `handover` checks it against the bytes of a released edge.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::phase::{Phase, Wait};
use crate::http::Decoder;
use crate::http::response::Persistence;

/// The fields are those of `Connection`. No times are kept, so timeouts start again in the new binary.
#[derive(Serialize, Deserialize)]
pub struct ConnectionSnapshot {
    pub(super) decoder: Decoder,
    pub(super) phase: SavedPhase,
    pub(super) input: Vec<u8>,
    pub(super) held: Vec<u8>,
    pub(super) output: Vec<u8>,
    pub(super) client: Option<IpAddr>,
    pub(super) peer_is_done: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum SavedPhase {
    /// `input` holds the part of the PROXY header that has arrived.
    ProxyHeader,
    Head,
    Body {
        keep: bool,
    },
    MustWait(Wait),
    /// Never written, but it keeps its place in the encoding.
    Waiting {
        persistence: Persistence,
        with_body: bool,
    },
    Closing {
        linger: bool,
    },
}

impl From<Phase> for SavedPhase {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Head => Self::Head,
            Phase::Body { keep } => Self::Body { keep },
            // Proxied requests finish before an upgrade, so a parked request waits for the feed or for a fetch. The new
            // binary handles it again after a read of the feed, and starts a fetch if it needs one.
            Phase::Waiting { .. } | Phase::MustWait(Wait::Fetch(_) | Wait::Visit) => Self::MustWait(Wait::Feed),
            Phase::MustWait(wait) => Self::MustWait(wait),
            Phase::Closing { linger } => Self::Closing { linger },
        }
    }
}

impl From<SavedPhase> for Phase {
    fn from(phase: SavedPhase) -> Self {
        match phase {
            SavedPhase::ProxyHeader | SavedPhase::Head => Self::Head,
            SavedPhase::Body { keep } => Self::Body { keep },
            SavedPhase::MustWait(wait) => Self::MustWait(wait),
            SavedPhase::Waiting { persistence, with_body } => Self::Waiting { persistence, with_body },
            SavedPhase::Closing { linger } => Self::Closing { linger },
        }
    }
}
