//! Whose clicks a row counts.

use std::ops::Range;

use crate::wire::clicks::partition_of;

/// Stands for the owner in the summaries of everyone's links.
pub const EVERY_OWNER: i64 = -2;
/// Stands for the domain of links that were deleted under release 0.1.0, which kept no domain with their clicks.
pub const NO_DOMAIN: i32 = -1;

const SUMMARY: u8 = 0;
const DELETED_LINKS: u8 = 1;
const LINK: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    /// All of an owner's links on a domain, the deleted ones included.
    Summary {
        owner: i64,
        domain: i32,
    },
    /// An owner's deleted links on a domain. Each partition has its own rows for them.
    DeletedLinks {
        owner: i64,
        domain: i32,
    },
    Link {
        domain: i32,
        code: &'a str,
    },
}

impl<'a> Subject<'a> {
    /// A link's key has its partition near the start, so the rows that one fold changes are together in the index.
    pub fn key(self) -> Vec<u8> {
        match self {
            Self::Summary { owner, domain } => [&[SUMMARY][..], &owner.to_be_bytes(), &domain.to_be_bytes()].concat(),
            Self::DeletedLinks { owner, domain } => {
                [&[DELETED_LINKS][..], &owner.to_be_bytes(), &domain.to_be_bytes()].concat()
            }
            Self::Link { domain, code } => {
                [&[LINK, partition_of(code.as_bytes())][..], &domain.to_be_bytes(), code.as_bytes()].concat()
            }
        }
    }

    pub fn from_key(key: &'a [u8]) -> Self {
        let domain_at = |start: usize| i32::from_be_bytes(*key[start..].first_chunk().expect("`key` wrote it"));
        let owner = || i64::from_be_bytes(*key[1..].first_chunk().expect("`key` wrote it"));
        match key[0] {
            SUMMARY => Self::Summary { owner: owner(), domain: domain_at(9) },
            DELETED_LINKS => Self::DeletedLinks { owner: owner(), domain: domain_at(9) },
            _ => Self::Link { domain: domain_at(2), code: str::from_utf8(&key[6..]).expect("`key` wrote it") },
        }
    }

    pub fn domain(self) -> i32 {
        let (Self::Summary { domain, .. } | Self::DeletedLinks { domain, .. } | Self::Link { domain, .. }) = self;
        domain
    }

    /// `None` unless the subject is a link.
    pub fn link_partition(self) -> Option<u8> {
        let Self::Link { code, .. } = self else { return None };
        Some(partition_of(code.as_bytes()))
    }

    /// The keys of an owner's summaries.
    pub fn summary_keys(owner: i64) -> Range<Vec<u8>> {
        starting_with([&[SUMMARY][..], &owner.to_be_bytes()].concat())
    }

    /// The keys of one owner's deleted links, or of every owner's.
    pub fn deleted_keys(owner: Option<i64>) -> Range<Vec<u8>> {
        starting_with([DELETED_LINKS].into_iter().chain(owner.into_iter().flat_map(i64::to_be_bytes)).collect())
    }

    /// Every key from this one up is that of a link, or of deleted links.
    pub fn first_key_after_summaries() -> Vec<u8> {
        vec![DELETED_LINKS]
    }
}

fn starting_with(prefix: Vec<u8>) -> Range<Vec<u8>> {
    let end = [&prefix[..], &[u8::MAX; 13]].concat();
    prefix..end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_names_its_subject_and_lies_in_only_its_owners_range() {
        let link = Subject::Link { domain: 3, code: "café" };
        let summary = Subject::Summary { owner: EVERY_OWNER, domain: NO_DOMAIN };
        let deleted = Subject::DeletedLinks { owner: 255, domain: NO_DOMAIN };
        for subject in [link, summary, deleted] {
            let key = subject.key();
            assert_eq!(Subject::from_key(&key), subject);
            assert_eq!(Subject::summary_keys(EVERY_OWNER).contains(&key), subject == summary);
            assert_eq!(Subject::deleted_keys(Some(255)).contains(&key), subject == deleted);
            assert_eq!(Subject::deleted_keys(None).contains(&key), subject == deleted);
            assert!(!Subject::deleted_keys(Some(256)).contains(&key));
        }
    }
}
