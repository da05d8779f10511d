//! Prefixes and near spellings on a bounded edge. The search of a full edge runs twice: first to list every link that it could
//! read, and then over those of them that the writer has found.

use std::collections::HashMap;

use crate::link::spelling::{fold_case, for_each_case};
use crate::link::{CODE_BYTES_MAX, DomainId, LinkKey};
use crate::table::cases::{CaseMatch, CaseSearch, choose_among_cases};
use crate::table::prefixes::{Kind, PrefixMatch, PrefixSearch, find_prefix};
use crate::table::spellings::{SpellingBuffer, find_near_spelling};
use crate::wire::Record;
use crate::wire::fetch::WantedCode;
use crate::wire::record::Records;

/// The most lookups for visitors in one read. With every case tried, that is still within the writer's limit.
pub const BATCH_COST_MAX: usize = 2048;
/// The cases of one code are near each other in the database's index, so this many cost about as much as one code.
const CASES_PER_LOOKUP: usize = 16;

/// The codes that can answer one request.
#[derive(Default)]
pub struct Candidates {
    pub exact: Vec<WantedCode>,
    pub any_case: Vec<WantedCode>,
}

/// `None` if no link can have this key.
fn wanted_code(key: LinkKey) -> Option<WantedCode> {
    // JSON takes six bytes for a control character, so a batch of those would also be too large for the writer.
    let code = str::from_utf8(key.code).ok().filter(|code| !code.is_empty() && !code.contains(char::is_control))?;
    // Folding can lengthen a code.
    (code.len() <= 2 * CODE_BYTES_MAX).then(|| WantedCode(key.domain, code.into()))
}

impl Candidates {
    /// The requested code, its prefixes and its near spellings.
    pub fn of(key: LinkKey, ignore_case: bool) -> Self {
        let mut candidates = Self { exact: Vec::from_iter(wanted_code(key)), any_case: Vec::new() };
        let buffers = &mut [[0; size_of::<SpellingBuffer>()]; 2];
        find_prefix(&mut candidates, key, ignore_case, buffers, &mut [0; _]);
        find_near_spelling(&mut candidates, key.domain, ignore_case, key.code, buffers, |candidates, near| {
            candidates.exact.extend(wanted_code(near));
            false
        });
        candidates
    }

    /// About how many lookups of one code the database needs for these.
    pub fn cost(&self) -> usize {
        let mut cases = 0;
        for WantedCode(_, folded) in &self.any_case {
            for_each_case(&mut folded.clone().into_bytes(), |_| cases += 1);
        }
        (self.exact.len() + self.any_case.len() + cases / CASES_PER_LOOKUP).max(1)
    }
}

impl PrefixSearch for Candidates {
    fn kind_of(&mut self, key: LinkKey) -> Kind {
        self.exact.extend(wanted_code(key));
        Kind::Missing
    }
}

impl CaseSearch for Candidates {
    fn find_in_any_case<'a>(
        &mut self,
        domain: DomainId,
        folded: &mut [u8],
        _: &'a mut [u8; CODE_BYTES_MAX],
    ) -> CaseMatch<'a> {
        self.any_case.extend(wanted_code(LinkKey { domain, code: folded }));
        CaseMatch::Missing
    }
}

/// A link that a fetch has found.
#[derive(Clone, Copy)]
pub struct FetchedLink<'a> {
    pub record: Record<'a>,
    pub encoded: &'a [u8],
}

pub struct FetchedLinks<'a>(HashMap<(DomainId, &'a [u8]), FetchedLink<'a>>);

impl<'a> FetchedLinks<'a> {
    /// `None` if a record is damaged, because its link would seem not to exist.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (mut links, mut records) = (HashMap::new(), Records::new(bytes));
        for (record, encoded) in &mut records {
            links.insert((record.key.domain, record.key.code), FetchedLink { record, encoded });
        }
        records.is_finished().then_some(Self(links))
    }

    pub fn get(&self, key: LinkKey) -> Option<FetchedLink<'a>> {
        let links: &HashMap<(DomainId, &[u8]), FetchedLink<'a>> = &self.0;
        links.get(&(key.domain, key.code)).copied()
    }

    /// The link that answers `key` if that is below a prefix. The fetch must have asked for all the candidates of `key`.
    pub fn prefix(&mut self, key: LinkKey, ignore_case: bool) -> Option<FetchedLink<'a>> {
        match find_prefix(self, key, ignore_case, &mut [[0; size_of::<SpellingBuffer>()]; 2], &mut [0; _]) {
            PrefixMatch::Found { key, .. } => self.get(key),
            PrefixMatch::Missing | PrefixMatch::Damaged => None,
        }
    }

    /// The link with the nearest spelling. The fetch must have asked for all the candidates of `key`.
    pub fn nearest(&mut self, key: LinkKey, ignore_case: bool) -> Option<FetchedLink<'a>> {
        let (mut nearest, buffers) = (None, &mut [[0; size_of::<SpellingBuffer>()]; 2]);
        find_near_spelling(self, key.domain, ignore_case, key.code, buffers, |links, near| {
            nearest = links.get(near);
            nearest.is_some()
        });
        nearest
    }
}

impl PrefixSearch for FetchedLinks<'_> {
    fn kind_of(&mut self, key: LinkKey) -> Kind {
        self.get(key).map_or(Kind::Missing, |link| Kind::of(&link.record))
    }
}

impl CaseSearch for FetchedLinks<'_> {
    fn find_in_any_case<'a>(
        &mut self,
        domain: DomainId,
        folded: &mut [u8],
        buffer: &'a mut [u8; CODE_BYTES_MAX],
    ) -> CaseMatch<'a> {
        let folded = String::from_utf8_lossy(folded);
        let is_case_of_it = |record: &Record| {
            record.key.domain == domain
                && str::from_utf8(record.key.code).is_ok_and(|code| fold_case(code).eq(folded.chars()))
        };
        choose_among_cases(self.0.values().map(|link| link.record).filter(is_case_of_it), buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::BODY_BYTES_MAX;

    #[test]
    fn a_full_batch_of_any_paths_fits_in_a_request_to_the_writer() {
        for filler in ["\u{1}", "\"", ".", "é"] {
            for len in [250, 500, 1000] {
                let path = format!("a{}", filler.repeat(len / filler.len()));
                let candidates = Candidates::of(LinkKey { domain: DomainId::DEFAULT, code: path.as_bytes() }, true);
                let bytes = serde_json::to_vec(&(&candidates.exact, &candidates.any_case)).unwrap().len();
                assert!(bytes / candidates.cost() * BATCH_COST_MAX < BODY_BYTES_MAX * 3 / 4, "{filler:?} {len}");
            }
        }
    }
}
