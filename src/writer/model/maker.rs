//! Who made a link.

use super::key::KeyId;

/// A key's id, or a negative keyed hash of an anonymous caller's network. Unlike a link's owner, it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Maker(pub i64);

impl Maker {
    pub fn of_key(key: KeyId) -> Self {
        Self(key.0)
    }

    pub fn of_network_hash(hash: i64) -> Self {
        Self(hash | i64::MIN)
    }

    /// `None` if the maker is anonymous.
    pub fn key(self) -> Option<KeyId> {
        (self.0 > 0).then_some(KeyId(self.0))
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once('-')? {
            ("key", id) => id.parse().ok().filter(|&id| id > 0).map(Self),
            ("anonymous", hash) => i64::from_str_radix(hash, 16).ok().map(Self::of_network_hash),
            _ => None,
        }
    }
}

impl std::fmt::Display for Maker {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.0 > 0 { write!(f, "key-{}", self.0) } else { write!(f, "anonymous-{:016x}", self.0 & i64::MAX) }
    }
}
