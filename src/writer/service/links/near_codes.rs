//! Codes that differ only in case or in trailing punctuation: which link a path would find, and whether a new alias
//! would take visits from another owner's link.

use std::collections::{HashMap, HashSet};

use crate::link::spelling::{fold_case, trimmed_forms};
use crate::link::{Code, DomainId};
use crate::writer::error::ServiceError;
use crate::writer::model::{LinkId, OwnerId, StoredLink};
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::{CodeStem, FeedTransaction, INDEXED_SPELLINGS_MAX, NearLink, StoreError};

/// The links that one transaction has read or is about to add, by stem: a code without its trailing punctuation.
pub struct NearCodes<'a> {
    snapshot: &'a SettingsSnapshot,
    stored: HashMap<CodeStem, Vec<NearLink>>,
    /// By folded stem, as in the database's index.
    added: HashMap<CodeStem, Vec<NearLink>>,
}

impl<'a> NearCodes<'a> {
    pub fn new(snapshot: &'a SettingsSnapshot) -> Self {
        Self { snapshot, stored: HashMap::new(), added: HashMap::new() }
    }

    pub fn stem(&self, domain: DomainId, code: &str) -> CodeStem {
        CodeStem::new(domain, code, self.snapshot.ignores_case(domain))
    }

    pub fn has_loaded(&self, stem: &CodeStem) -> bool {
        self.stored.contains_key(stem)
    }

    pub async fn load(
        &mut self,
        transaction: &mut FeedTransaction,
        stems: HashSet<CodeStem>,
    ) -> Result<(), StoreError> {
        let stems = Vec::from_iter(stems);
        let found = transaction.near_links(&stems).await?;
        self.stored.extend(stems.into_iter().zip(found));
        Ok(())
    }

    pub fn add(&mut self, link: &StoredLink) {
        let stem = CodeStem::new(link.domain, link.code.as_str(), true);
        self.added.entry(stem).or_default().push(NearLink::new(link.code.clone(), link.content.owner));
    }

    fn links(&self, stem: &CodeStem) -> impl Iterator<Item = &NearLink> + Clone {
        self.stored[stem].iter().chain(self.added.get(&stem.folded()).into_iter().flatten())
    }

    /// The code's stem must be loaded.
    pub fn is_taken(&self, domain: DomainId, code: &Code) -> bool {
        self.links(&self.stem(domain, code.as_str())).any(|other| other.code == *code)
    }

    /// Leaves out a stored link that is about to be replaced, and returns it. Its stem must be loaded.
    pub fn remove(&mut self, domain: DomainId, code: &Code) -> Option<NearLink> {
        let stem = self.stem(domain, code.as_str());
        let links = self.stored.get_mut(&stem)?;
        Some(links.swap_remove(links.iter().position(|link| link.code == *code)?))
    }

    /// Undoes `remove`.
    pub fn put_back(&mut self, domain: DomainId, link: NearLink) {
        self.stored.entry(self.stem(domain, link.code.as_str())).or_default().push(link);
    }

    fn are_near(&self, domain: DomainId, a: &str, b: &str) -> bool {
        let ignores_case = self.snapshot.ignores_case(domain);
        let is_same = |a: &str, b: &str| if ignores_case { fold_case(a).eq(fold_case(b)) } else { a == b };
        let trims_to = |long: &str, short: &str| trimmed_forms(long).any(|form| is_same(form, short));
        trims_to(a, b) || trims_to(b, a)
    }

    fn difference(&self, domain: DomainId) -> &'static str {
        if self.snapshot.ignores_case(domain) {
            "in case or in punctuation at the end"
        } else {
            "in punctuation at the end"
        }
    }

    /// Refuses to take a link from `old_owner`, if that owner would keep a near spelling of it. `new_owners` has every
    /// link that the transaction hands over. The link's stem must be loaded.
    pub fn check_handover(
        &self,
        link: &StoredLink,
        old_owner: OwnerId,
        new_owners: &HashMap<LinkId, OwnerId>,
    ) -> Result<(), ServiceError> {
        let (domain, code) = (link.domain, link.code.as_str());
        let stays = |other: &&NearLink| {
            !other.is_erased && other.owner == old_owner && !new_owners.contains_key(&(domain, other.code.clone()))
        };
        let stem = self.stem(domain, code);
        let Some(other) =
            self.links(&stem).filter(stays).find(|other| self.are_near(domain, code, other.code.as_str()))
        else {
            return Ok(());
        };
        let (other, difference) = (other.code.as_str(), self.difference(domain));
        Err(ServiceError::conflict(format!(
            "{code:?} differs from {other:?} only {difference}, so they must have one owner"
        )))
    }

    /// Refuses an alias that is taken, or that is a near spelling of another owner's link. Its stem must be loaded.
    pub fn check_alias(&self, link: &StoredLink) -> Result<(), ServiceError> {
        let (alias, owner) = (link.code.as_str(), link.content.owner);
        let stem = self.stem(link.domain, alias);
        let others = self.links(&stem);
        if self.is_taken(link.domain, &link.code) {
            return Err(taken(&link.code));
        }

        let difference = self.difference(link.domain);
        for other in others.clone() {
            // Anonymous callers share an owner, but are strangers to each other.
            let is_own = other.owner == owner && owner != OwnerId::ANONYMOUS;
            if !is_own && self.are_near(link.domain, alias, other.code.as_str()) {
                let why = format!("{alias:?} differs from someone else's link only {difference}; choose another");
                return Err(ServiceError::conflict(format!("custom_alias: {why}")));
            }
        }

        // The lookup stopped early, so someone else's link may be among those that it did not read.
        if others.filter(|other| other.is_indexed).count() > INDEXED_SPELLINGS_MAX {
            let why = format!(
                "more than {INDEXED_SPELLINGS_MAX} links already differ from {alias:?} only in case or in punctuation at the end"
            );
            return Err(ServiceError::conflict(format!("custom_alias: {why}; choose another")));
        }
        Ok(())
    }

    /// The code that an edge would find for `path` if `new_code` existed too. The path's stem must be loaded.
    pub fn resolve(&self, domain: DomainId, path: &str, new_code: Option<&Code>) -> Option<Code> {
        let stem = self.stem(domain, path);
        let codes: HashSet<&Code> = self.links(&stem).map(|link| &link.code).chain(new_code).collect();

        for form in trimmed_forms(path) {
            if let Some(&exact) = codes.iter().find(|code| code.as_str() == form) {
                return Some(exact.clone());
            }
            if self.snapshot.ignores_case(domain) {
                let folded = String::from_iter(fold_case(form));
                let cases: Vec<&Code> =
                    codes.iter().copied().filter(|code| fold_case(code.as_str()).eq(folded.chars())).collect();
                // If several codes differ only in case, an edge picks the lower-case one. If there is none, it finds
                // nothing and stops looking.
                if !cases.is_empty() {
                    return cases.iter().find(|code| cases.len() == 1 || code.as_str() == folded).copied().cloned();
                }
            }
        }
        None
    }
}

pub fn taken(alias: &Code) -> ServiceError {
    ServiceError::conflict(format!("custom_alias: {:?} is already taken; choose another", alias.as_str()))
}
