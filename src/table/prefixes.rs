//! Finding the prefix that answers a path, when no link has exactly that path as its code.

use super::cases::CaseSearch;
use super::reader::{Lookup, Reader};
use super::spellings::{Search, SpellingBuffer, find_other_form};
use crate::link::{CODE_BYTES_MAX, LinkKey, prefixes_of};
use crate::wire::Record;
use crate::wire::routing::Prefix;

/// What some links have under one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Missing,
    Link,
    Prefix(Prefix),
    Damaged,
}

impl Kind {
    #[inline]
    pub fn of(record: &Record) -> Self {
        Prefix::of(record).map_or(Self::Link, Self::Prefix)
    }
}

/// Links among which a prefix can be found: a whole table, or what a bounded edge has fetched.
pub trait PrefixSearch: CaseSearch {
    fn kind_of(&mut self, key: LinkKey) -> Kind;
}

impl PrefixSearch for Reader {
    #[inline]
    fn kind_of(&mut self, key: LinkKey) -> Kind {
        self.lookup(self.hash(key), key, |found| match found {
            Lookup::Found(record) => Kind::of(&record),
            Lookup::Missing => Kind::Missing,
            Lookup::Damaged => Kind::Damaged,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrefixMatch<'a> {
    Missing,
    /// The link that answers. `has_links_below` is as in `Prefix`.
    Found {
        key: LinkKey<'a>,
        has_links_below: bool,
    },
    Damaged,
}

/// The longest prefix that `path` spells exactly. It takes one lookup for each segment at most.
#[inline]
pub fn find_exact_prefix<'a>(path: LinkKey<'a>, mut kind_of: impl FnMut(LinkKey) -> Kind) -> PrefixMatch<'a> {
    for code in prefixes_of(path.code) {
        let key = LinkKey { code, ..path };
        match kind_of(key) {
            Kind::Prefix(Prefix { has_links_below }) => return PrefixMatch::Found { key, has_links_below },
            Kind::Damaged => return PrefixMatch::Damaged,
            Kind::Missing | Kind::Link => {}
        }
    }
    PrefixMatch::Missing
}

/// The longest prefix of `path` in any Unicode form, and in any case if the domain ignores case. If there is one, and
/// the whole path is another link's code in such a spelling, that link answers instead. Allocates nothing.
#[cold]
pub fn find_prefix<'a>(
    links: &mut impl PrefixSearch,
    path: LinkKey,
    ignore_case: bool,
    buffers: &mut [SpellingBuffer; 2],
    found: &'a mut [u8; CODE_BYTES_MAX],
) -> PrefixMatch<'a> {
    for code in prefixes_of(path.code) {
        let (kind, mut len) = find_in_any_form(links, LinkKey { code, ..path }, ignore_case, buffers, found);
        let has_links_below = match kind {
            Kind::Prefix(prefix) => prefix.has_links_below,
            Kind::Damaged => return PrefixMatch::Damaged,
            Kind::Missing | Kind::Link => continue,
        };

        match find_in_any_form(links, path, ignore_case, buffers, found) {
            (Kind::Missing, _) => {}
            (Kind::Damaged, _) => return PrefixMatch::Damaged,
            (_, whole_len) => len = whole_len,
        }
        return PrefixMatch::Found { key: LinkKey { domain: path.domain, code: &found[..len] }, has_links_below };
    }
    PrefixMatch::Missing
}

/// If there is a link, copies its code to `found`, and returns the code's length too.
fn find_in_any_form(
    links: &mut impl PrefixSearch,
    key: LinkKey,
    ignore_case: bool,
    buffers: &mut [SpellingBuffer; 2],
    found: &mut [u8; CODE_BYTES_MAX],
) -> (Kind, usize) {
    let mut result = (Kind::Missing, 0);
    let mut try_key = |links: &mut _, key: LinkKey| {
        let kind = PrefixSearch::kind_of(links, key);
        if let (Kind::Link | Kind::Prefix(_), Some(room)) = (kind, found.get_mut(..key.code.len())) {
            room.copy_from_slice(key.code);
        }
        result = (kind, key.code.len());
        kind != Kind::Missing
    };

    if !try_key(links, key)
        && find_other_form(links, key.domain, ignore_case, key.code, buffers, try_key) == Search::Damaged
    {
        return (Kind::Damaged, 0);
    }
    result
}
