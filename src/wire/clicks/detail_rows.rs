//! The body of a batch of details. It lists each kind of visitor once, so a click takes about twelve bytes.

use serde::{Deserialize, Serialize, Serializer};

use super::detail::Detail;
use crate::link::{DomainId, LinkKey};

/// This is stored, so its variants and their fields keep their order.
#[derive(Serialize, Deserialize)]
pub enum DetailEntry<'a> {
    /// Visitors are numbered from 0 within their batch.
    Visitor { hour: i32, traits: &'a str },
    Clicks {
        domain: u32,
        #[serde(serialize_with = "as_bytes")]
        code: &'a [u8],
        visitor: u32,
        clicks: u64,
    },
}

/// Writes the same as the default, which takes one byte at a time.
pub fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Clicks on one link that have the same detail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DetailRow<'a> {
    pub link: LinkKey<'a>,
    pub detail: Detail<'a>,
    pub clicks: u64,
}

/// Reads a batch's body, and skips clicks whose visitor is missing or invalid.
pub(super) fn read(mut body: &[u8]) -> impl Iterator<Item = DetailRow<'_>> {
    let mut visitors = Vec::new();
    let entries = std::iter::from_fn(move || {
        let entry;
        (entry, body) = postcard::take_from_bytes(body).ok()?;
        Some(entry)
    });
    entries.filter_map(move |entry| match entry {
        DetailEntry::Visitor { hour, traits } => {
            visitors.push(Detail::in_hour(hour, traits));
            None
        }
        DetailEntry::Clicks { domain, code, visitor, clicks } => {
            let link = LinkKey { domain: DomainId(domain), code };
            Some(DetailRow { link, detail: (*visitors.get(visitor as usize)?)?, clicks })
        }
    })
}
