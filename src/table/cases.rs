//! The case index, which finds a link from its code in any case.
//!
//! Most codes need no entry (see [`needs_case_index`]). For the others the edge stores one more record, keyed by a
//! hash of the code with its case folded, that lists the codes which fold alike. Every domain has these records, so
//! that turning on `ignore_case` takes effect at once.

use std::collections::HashMap;

use super::reader::{Lookup, Reader};
use crate::link::spelling::{fold_case, for_each_case, needs_case_index};
use crate::link::{CODE_BYTES_MAX, DomainId, LinkKey};
use crate::wire::{Provenance, Record};

/// A list stops growing at this length, and then says only that the match is ambiguous.
const CODES_MAX: usize = 8;
/// No code contains a newline.
const SEPARATOR: u8 = b'\n';

fn index_domain(domain: DomainId) -> DomainId {
    DomainId(domain.0 | crate::wire::record::AUXILIARY_DOMAINS)
}

fn hash_of(folded: &[u8]) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(folded).to_le_bytes()
}

fn codes(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == SEPARATOR).filter(|code| !code.is_empty())
}

/// Appends the record that indexes `link`, if it needs one.
pub fn encode(link: LinkKey, out: &mut Vec<u8>) {
    if let Some(code) = str::from_utf8(link.code).ok().filter(|code| needs_case_index(code)) {
        let hash = hash_of(String::from_iter(fold_case(code)).as_bytes());
        Record::auxiliary(LinkKey { domain: index_domain(link.domain), code: &hash }, 1, link.code).encode(out);
    }
}

pub(super) fn is_list(record: &Record) -> bool {
    record.is_auxiliary() && record.key.domain != super::entries::DOMAIN
}

/// The case lists that a batch of records adds to. A link's new record replaces its old one, but a list's new record is
/// merged with the stored list.
#[derive(Default)]
pub(super) struct CaseLists<'a>(HashMap<(DomainId, &'a [u8]), List<'a>>);

struct List<'a> {
    codes: Vec<&'a [u8]>,
    /// How many of `codes` the shard already stores.
    stored: usize,
}

impl<'a> CaseLists<'a> {
    pub fn add(&mut self, record: Record<'a>, stored: Option<Record<'a>>) {
        let list = self.0.entry((record.key.domain, record.key.code)).or_insert_with(|| {
            let codes = Vec::from_iter(codes(stored.and_then(|stored| stored.destination).unwrap_or_default()));
            List { stored: codes.len(), codes }
        });
        for code in codes(record.destination.unwrap_or_default()) {
            if list.codes.len() < CODES_MAX && !list.codes.contains(&code) {
                list.codes.push(code);
            }
        }
    }

    /// Appends a record for each list that has grown, and returns how many of those lists are new.
    pub fn encode(self, out: &mut Vec<u8>) -> usize {
        let mut new_lists = 0;
        for ((domain, code), list) in self.0.into_iter().filter(|(_, list)| list.codes.len() > list.stored) {
            // A list only grows, so its length serves as its revision.
            let rev = list.codes.len() as u64;
            Record::auxiliary(LinkKey { domain, code }, rev, &list.codes.join(&SEPARATOR)).encode(out);
            new_lists += usize::from(list.stored == 0);
        }
        new_lists
    }
}

/// What the table has under a code, when case is ignored.
#[derive(Debug, PartialEq, Eq)]
pub enum CaseMatch<'a> {
    Missing,
    /// The code as it is stored.
    Found(&'a [u8]),
    Ambiguous,
    Damaged,
}

/// The links that have been found so far under one folded code.
struct Matches<'a> {
    best: &'a mut [u8; CODE_BYTES_MAX],
    best_len: usize,
    undeleted: usize,
    first_owner: Option<Option<u64>>,
    has_several_owners: bool,
    is_damaged: bool,
}

impl<'a> Matches<'a> {
    fn new(best: &'a mut [u8; CODE_BYTES_MAX]) -> Self {
        Self { best, best_len: 0, undeleted: 0, first_owner: None, has_several_owners: false, is_damaged: false }
    }

    fn choose(self) -> CaseMatch<'a> {
        match self {
            Self { is_damaged: true, .. } => CaseMatch::Damaged,
            Self { best_len: 0, .. } => CaseMatch::Missing,
            Self { undeleted: 2.., .. } | Self { has_several_owners: true, .. } => CaseMatch::Ambiguous,
            Self { best, best_len, .. } => CaseMatch::Found(&best[..best_len]),
        }
    }

    fn add(&mut self, found: Lookup) {
        let record = match found {
            Lookup::Found(record) => record,
            Lookup::Damaged => {
                self.is_damaged = true;
                return;
            }
            Lookup::Missing => return,
        };

        let provenance = Provenance::of(&record);
        let owner = provenance.map(|provenance| provenance.owner_id);
        self.has_several_owners |= *self.first_owner.get_or_insert(owner) != owner;

        // An owner can end an ambiguity between their own links by deleting all but one.
        let is_deleted = provenance.is_some_and(|provenance| provenance.deleted);
        self.undeleted += usize::from(!is_deleted);
        if !is_deleted || self.best_len == 0 {
            self.best_len = record.key.code.len();
            self.best[..self.best_len].copy_from_slice(record.key.code);
        }
    }
}

/// Links among which a code can be found in any case: a whole table, or what a bounded edge has fetched.
pub trait CaseSearch {
    /// Looks for the one link whose code folds to `folded`. May use `folded` as scratch space.
    fn find_in_any_case<'a>(
        &mut self,
        domain: DomainId,
        folded: &mut [u8],
        buffer: &'a mut [u8; CODE_BYTES_MAX],
    ) -> CaseMatch<'a>;
}

/// What a table would find, if `links` were all of its links whose codes fold alike.
pub fn choose_among_cases<'a, 'b>(
    links: impl Iterator<Item = Record<'b>>,
    buffer: &'a mut [u8; CODE_BYTES_MAX],
) -> CaseMatch<'a> {
    let (mut matches, mut listed) = (Matches::new(buffer), 0);
    for link in links {
        listed += usize::from(str::from_utf8(link.key.code).is_ok_and(needs_case_index));
        matches.add(Lookup::Found(link));
    }
    if listed >= CODES_MAX { CaseMatch::Ambiguous } else { matches.choose() }
}

impl CaseSearch for Reader {
    /// Allocates nothing.
    fn find_in_any_case<'a>(
        &mut self,
        domain: DomainId,
        folded: &mut [u8],
        buffer: &'a mut [u8; CODE_BYTES_MAX],
    ) -> CaseMatch<'a> {
        let hash = hash_of(folded);
        let key = LinkKey { domain: index_domain(domain), code: &hash };
        let mut list = [SEPARATOR; CODES_MAX * (CODE_BYTES_MAX + 1)];
        let is_damaged = self.lookup(self.hash(key), key, |found| {
            if let Lookup::Found(Record { destination: Some(stored), .. }) = found {
                list.iter_mut().zip(stored).for_each(|(to, &from)| *to = from);
            }
            found == Lookup::Damaged
        });
        if codes(&list).count() >= CODES_MAX {
            return CaseMatch::Ambiguous;
        }

        let mut matches = Matches { is_damaged, ..Matches::new(buffer) };
        let mut try_code = |code: &[u8]| {
            let key = LinkKey { domain, code };
            self.lookup(self.hash(key), key, |found| matches.add(found));
        };
        codes(&list).for_each(&mut try_code);
        for_each_case(folded, try_code);
        matches.choose()
    }
}
