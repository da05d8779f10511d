//! Finding the link that a visitor meant, when no link has exactly the code in the request.

use std::io::Write;

use unicode_normalization::UnicodeNormalization;

use super::cases::{CaseMatch, CaseSearch};
use crate::link::spelling::{fold_case, lower_case, trimmed_forms};
use crate::link::{CODE_BYTES_MAX, Code, DomainId, LinkKey};

/// Room for any path that could become a code.
pub type SpellingBuffer = [u8; 4 * CODE_BYTES_MAX];

#[derive(Debug, PartialEq, Eq)]
pub enum Search {
    Found,
    Missing,
    /// The table cannot say, because a part of it is damaged.
    Damaged,
}

/// Offers other spellings of `code` to `try_key`, nearest first, until that returns true. They are the code in Unicode
/// NFC, then in another case if the domain ignores case, and then the same with more and more trimmed from the end.
#[cold]
pub fn find_near_spelling<L: CaseSearch>(
    links: &mut L,
    domain: DomainId,
    ignore_case: bool,
    code: &[u8],
    buffers: &mut [SpellingBuffer; 2],
    try_key: impl FnMut(&mut L, LinkKey) -> bool,
) -> Search {
    find_spelling(links, LinkKey { domain, code }, ignore_case, usize::MAX, buffers, try_key)
}

/// Like `find_near_spelling`, with nothing trimmed.
#[cold]
pub fn find_other_form<L: CaseSearch>(
    links: &mut L,
    domain: DomainId,
    ignore_case: bool,
    code: &[u8],
    buffers: &mut [SpellingBuffer; 2],
    try_key: impl FnMut(&mut L, LinkKey) -> bool,
) -> Search {
    find_spelling(links, LinkKey { domain, code }, ignore_case, 1, buffers, try_key)
}

fn find_spelling<L: CaseSearch>(
    links: &mut L,
    LinkKey { domain, code }: LinkKey,
    ignore_case: bool,
    trimmed_forms_max: usize,
    [composed, cased]: &mut [SpellingBuffer; 2],
    mut try_key: impl FnMut(&mut L, LinkKey) -> bool,
) -> Search {
    let composed = str::from_utf8(code).ok().and_then(|code| collect_text(code.nfc(), composed));
    let Some(composed) = composed.and_then(|composed| str::from_utf8(composed).ok()) else { return Search::Missing };
    let mut try_code = |links: &mut L, near: &[u8]| {
        near != code && !Code::is_ca_challenge(near) && try_key(links, LinkKey { domain, code: near })
    };

    for near in trimmed_forms(composed).take(trimmed_forms_max) {
        if try_code(links, near.as_bytes()) {
            return Search::Found;
        }
        if !ignore_case {
            continue;
        }

        // A code in lower case wins even if there are others in mixed case. `İ` is left as it is, as when the writer
        // compares aliases, because its lower case is two characters.
        if let Some(lower) = collect_text(near.chars().map(lower_case), cased)
            && try_code(links, lower)
        {
            return Search::Found;
        }

        let Some(folded) = collect_text(fold_case(near), cased) else { continue };
        match links.find_in_any_case(domain, folded, &mut [0; CODE_BYTES_MAX]) {
            CaseMatch::Missing => {}
            CaseMatch::Found(stored) => return if try_code(links, stored) { Search::Found } else { Search::Missing },
            CaseMatch::Ambiguous => return Search::Missing,
            CaseMatch::Damaged => return Search::Damaged,
        }
    }
    Search::Missing
}

/// Encodes `source` into `buffer` as UTF-8. Returns `None` if it does not fit.
fn collect_text(source: impl Iterator<Item = char>, buffer: &mut [u8]) -> Option<&mut [u8]> {
    let (capacity, mut rest) = (buffer.len(), &mut *buffer);
    for c in source {
        rest.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()).ok()?;
    }
    let len = capacity - rest.len();
    Some(&mut buffer[..len])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Table;

    #[test]
    fn spellings_are_tried_nearest_first_and_in_another_case_only_if_the_domain_ignores_case() {
        let dir = tempfile::tempdir().unwrap();
        let mut reader = Table::open(dir.path()).unwrap().table.reader();
        let mut spellings = |ignore_case| {
            let code = "Cafe\u{301}.".as_bytes();
            let mut buffers = [[0; size_of::<SpellingBuffer>()]; 2];
            let mut tried = Vec::new();
            let search =
                find_near_spelling(&mut reader, DomainId::DEFAULT, ignore_case, code, &mut buffers, |_, key| {
                    tried.push(String::from_utf8(key.code.to_vec()).unwrap());
                    false
                });
            assert_eq!(search, Search::Missing);
            tried
        };

        assert_eq!(spellings(false), ["Café.", "Café"]);
        assert_eq!(spellings(true), ["Café.", "café.", "Café", "café"]);
    }
}
