//! Storing the new links of one transaction.
//!
//! All that the links depend on is read first, in a number of queries that does not grow with theirs. Each link is then
//! decided in memory, in order, as if it had come alone, and those that pass are inserted together.

use std::collections::HashMap;

use super::codes::CodeGenerator;
use super::erased_codes::DeletedLinks;
use super::loops::{LoopCheck, RedirectChain};
use super::near_codes::{NearCodes, taken};
use super::prefixes::{PrefixCheck, involves_prefixes};
use crate::link::Code;
use crate::writer::error::ServiceError;
use crate::writer::model::{KeyId, LinkDraft, LinkId, ReuseKey, StoredLink};
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::{FeedTransaction, StoreError};

/// A draft, with what was prepared for it before the feed's lock was taken.
pub struct Candidate<'a> {
    pub draft: &'a LinkDraft,
    /// Its alias, or the first generated code to try.
    pub code: Code,
    pub quota_key: Option<KeyId>,
    pub chain: Option<&'a RedirectChain>,
}

enum Decision {
    /// An index into `Plan::accepted`. Several candidates share one when the later ones reuse it.
    New(usize),
    Reused(Box<StoredLink>),
    Refused(ServiceError),
}

struct Accepted<'a> {
    link: StoredLink,
    draft: &'a LinkDraft,
    quota_key: Option<KeyId>,
    is_stored: bool,
}

struct Plan<'a> {
    accepted: Vec<Accepted<'a>>,
    by_id: HashMap<LinkId, usize>,
    /// For each length of generated code, the first accepted link that can be reused. `None` if no candidate asks for
    /// reuse.
    reusable: Option<HashMap<ReuseKey<'a>, HashMap<usize, usize>>>,
    quotas_left: HashMap<KeyId, i64>,
    near: NearCodes<'a>,
    deleted: DeletedLinks,
    /// The erased links whose places accepted links take.
    replaced: Vec<LinkId>,
    loops: LoopCheck<'a>,
    prefixes: PrefixCheck,
}

pub fn quota_is_used() -> ServiceError {
    ServiceError::forbidden("the key has made all the links that its quota allows; ask an admin for another key")
}

/// A result for each candidate, in order.
pub async fn insert_candidates(
    transaction: &mut FeedTransaction,
    snapshot: &SettingsSnapshot,
    codes: &mut CodeGenerator,
    candidates: &[Candidate<'_>],
) -> Result<Vec<Result<StoredLink, ServiceError>>, StoreError> {
    let reusing: Vec<&LinkDraft> =
        candidates.iter().map(|candidate| candidate.draft).filter(|draft| draft.reuse).collect();
    let mut stored_matches = transaction.reusable(&reusing).await?.into_iter();
    let mut plan = Plan::load(transaction, snapshot, candidates).await?;

    let mut decisions = Vec::new();
    for candidate in candidates {
        let stored_match = if candidate.draft.reuse { stored_matches.next().flatten() } else { None };
        decisions.push(match stored_match {
            Some(link) => Decision::Reused(link.into()),
            None => plan.decide(candidate, codes).await?,
        });
    }

    transaction.remove_tombstones(&plan.replaced).await?;
    plan.insert(transaction, codes).await?;
    transaction.purge_links(&plan.replaced).await?;
    plan.prefixes.finish(transaction).await?;
    transaction.set_quotas_left(plan.quotas_left).await?;

    let result = |decision| match decision {
        Decision::New(index) => match &plan.accepted[index] {
            Accepted { link, is_stored: true, .. } => Ok(link.clone()),
            Accepted { link, .. } => Err(taken(&link.code)),
        },
        Decision::Reused(link) => Ok(*link),
        Decision::Refused(error) => Err(error),
    };
    Ok(decisions.into_iter().map(result).collect())
}

impl<'a> Plan<'a> {
    async fn load(
        transaction: &mut FeedTransaction,
        snapshot: &'a SettingsSnapshot,
        candidates: &[Candidate<'a>],
    ) -> Result<Self, StoreError> {
        let keys: Vec<KeyId> = candidates.iter().filter_map(|candidate| candidate.quota_key).collect();
        let quotas_left = transaction.quotas_left(&keys).await?;

        let mut near = NearCodes::new(snapshot);
        let stem = |Candidate { draft, .. }: &Candidate| Some(near.stem(draft.domain, draft.alias()?.as_str()));
        let stems = candidates.iter().filter_map(stem).collect();
        near.load(transaction, stems).await?;

        let ids = candidates.iter().filter_map(|Candidate { draft, .. }| Some((draft.domain, draft.alias()?.clone())));
        let taken_ids = Vec::from_iter(ids.filter(|(domain, code)| near.is_taken(*domain, code)));
        let holders = if taken_ids.is_empty() { Vec::new() } else { transaction.links(&taken_ids).await? };
        let deleted = DeletedLinks::among(&holders);

        let mut loops = LoopCheck::new(snapshot);
        loops.load(transaction, candidates.iter().filter_map(|candidate| candidate.chain).collect()).await?;

        // A generated code has no slash, and nobody could have guessed it to put a link below it.
        let mut involved = Vec::new();
        for Candidate { draft, .. } in candidates {
            let alias = draft.alias().filter(|alias| involves_prefixes(alias, &draft.content));
            let alias = alias.filter(|alias| !near.is_taken(draft.domain, alias) || deleted.is_replaced_by(draft));
            involved.extend(alias.map(|alias| (draft.domain, alias, &draft.content)));
        }
        let mut prefixes = PrefixCheck::for_request();
        prefixes.load(transaction, involved).await?;

        let reusable = candidates.iter().any(|candidate| candidate.draft.reuse).then(HashMap::new);
        let (accepted, by_id, replaced) = (Vec::new(), HashMap::new(), Vec::new());
        Ok(Self { accepted, by_id, reusable, quotas_left, near, deleted, replaced, loops, prefixes })
    }

    async fn decide(&mut self, candidate: &Candidate<'a>, codes: &mut CodeGenerator) -> Result<Decision, StoreError> {
        let Candidate { draft, quota_key, .. } = *candidate;
        if let Some(index) = self.accepted_match(draft) {
            return Ok(Decision::New(index));
        }

        let mut link = StoredLink::new(draft.domain, candidate.code.clone(), draft.content.clone());
        if draft.alias().is_none() && self.by_id.contains_key(&link.id()) {
            link.code = self.unused_code(draft, codes).await?;
        }

        let tombstone =
            if self.deleted.is_replaced_by(draft) { self.near.remove(link.domain, &link.code) } else { None };
        if let Err(error) = self.check(candidate, &link) {
            if let Some(tombstone) = tombstone {
                self.near.put_back(link.domain, tombstone);
            }
            return Ok(Decision::Refused(error));
        }
        if tombstone.is_some() {
            self.deleted.remove(&link.id());
            self.replaced.push(link.id());
            // Recovery after a restore takes an edge's copy over the stored tombstone only if the copy has been edited.
            link.is_edited = true;
        }
        Ok(Decision::New(self.accept(Accepted { link, draft, quota_key, is_stored: false })))
    }

    /// The link that was accepted earlier and that the draft reuses, if there is one.
    fn accepted_match(&self, draft: &'a LinkDraft) -> Option<usize> {
        if !draft.reuse {
            return None;
        }
        match draft.alias() {
            Some(alias) => {
                let index = *self.by_id.get(&(draft.domain, alias.clone()))?;
                (self.accepted[index].draft.reuse_key() == draft.reuse_key()).then_some(index)
            }
            None => self.reusable.as_ref()?.get(&draft.reuse_key())?.get(&draft.generated_len()?).copied(),
        }
    }

    fn check(&mut self, candidate: &Candidate, link: &StoredLink) -> Result<(), ServiceError> {
        if candidate.quota_key.is_some_and(|key| self.quotas_left[&key] <= 0) {
            return Err(quota_is_used());
        }
        if candidate.draft.alias().is_some() {
            if !self.deleted.is_replaced_by(candidate.draft) {
                self.deleted.check(&link.id())?;
            }
            self.near.check_alias(link)?;
            self.prefixes.check(link)?;
        }
        candidate.chain.map_or(Ok(()), |chain| self.loops.check(link, chain))
    }

    fn accept(&mut self, accepted: Accepted<'a>) -> usize {
        let index = self.accepted.len();
        self.by_id.insert(accepted.link.id(), index);
        self.near.add(&accepted.link);
        self.loops.add(&accepted.link);
        self.prefixes.add(&accepted.link);
        if let Some(key) = accepted.quota_key {
            *self.quotas_left.entry(key).or_default() -= 1;
        }
        if let Some(reusable) = &mut self.reusable {
            let by_len = reusable.entry(accepted.draft.reuse_key()).or_default();
            for len in Code::GENERATED_LEN..=accepted.draft.generated_len().unwrap_or(Code::GENERATED_LEN) {
                by_len.entry(len).or_insert(index);
            }
        }
        self.accepted.push(accepted);
        index
    }

    /// A generated code that no other link in this transaction has.
    async fn unused_code(&self, draft: &LinkDraft, codes: &mut CodeGenerator) -> Result<Code, StoreError> {
        loop {
            let id = (draft.domain, codes.code_for(&draft.code).await?);
            if !self.by_id.contains_key(&id) {
                return Ok(id.1);
            }
        }
    }

    /// Aliases and generated codes share a namespace, so only the insert can tell whether a code is free. A generated
    /// code that turns out to be taken is replaced, and only that link is inserted again.
    async fn insert(&mut self, transaction: &mut FeedTransaction, codes: &mut CodeGenerator) -> Result<(), StoreError> {
        let mut pending = Vec::from_iter(0..self.accepted.len());
        while !pending.is_empty() {
            let links: Vec<&StoredLink> = pending.iter().map(|&index| &self.accepted[index].link).collect();
            let inserted = transaction.insert_links(&links).await?;

            for index in std::mem::take(&mut pending) {
                let Accepted { ref link, draft, quota_key, .. } = self.accepted[index];
                if inserted.contains(&link.id()) {
                    self.accepted[index].is_stored = true;
                } else if draft.alias().is_none() {
                    self.accepted[index].link.code = self.unused_code(draft, codes).await?;
                    pending.push(index);
                } else if let Some(key) = quota_key {
                    *self.quotas_left.entry(key).or_default() += 1;
                }
            }
        }
        Ok(())
    }
}
