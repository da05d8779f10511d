//! Storing edited links, after the checks that depend on other links. One edit and a thousand take the same path.

use std::collections::HashMap;

use super::loops::{LoopCheck, RedirectChain, is_rerouted};
use super::near_codes::NearCodes;
use super::prefixes::{PrefixCheck, needs_prefix_check};
use crate::writer::error::ServiceError;
use crate::writer::model::{LinkContent, StoredLink};
use crate::writer::service::auth::Caller;
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::{FeedTransaction, Store, StoreError};

pub struct Edit {
    /// What the transaction has read.
    pub before: LinkContent,
    pub link: StoredLink,
}

/// Stores one transaction's edits.
pub struct Editor<'a> {
    pub snapshot: &'a SettingsSnapshot,
    pub caller: &'a Caller,
    /// The edits change only owners, and other transactions move the rest of each prefix's links to the same owner. To
    /// refuse one of them would split a prefix, so prefixes are not checked. Neither are near spellings.
    pub is_whole_handover: bool,
}

impl<'a> Editor<'a> {
    pub fn new(snapshot: &'a SettingsSnapshot, caller: &'a Caller) -> Self {
        Self { snapshot, caller, is_whole_handover: false }
    }

    /// Stores the edits that close no loop and keep owners' prefixes and near spellings apart, and returns a result for
    /// each, in order. Each link may come only once.
    pub async fn store(
        &self,
        transaction: &mut FeedTransaction,
        edits: &[Edit],
    ) -> Result<Vec<Result<(), ServiceError>>, StoreError> {
        let mut results = vec![Ok(()); edits.len()];
        let prefixes = loop {
            if let Some(prefixes) = self.check(transaction, edits, &mut results).await? {
                break prefixes;
            }
        };

        let accepted = edits.iter().zip(&results).filter(|(_, result)| result.is_ok());
        transaction.update_links(self.caller.actor(), &Vec::from_iter(accepted.map(|(edit, _)| &edit.link))).await?;
        prefixes.finish(transaction).await?;
        Ok(results)
    }

    /// Refuses the prefixes that `store` would, so that the links below them are not read under the feed's lock. Takes
    /// each link with its new content, and returns a result for each, in order.
    pub async fn check_before_lock(
        &self,
        store: &Store,
        changes: &[(&StoredLink, &LinkContent)],
    ) -> Result<Vec<Result<(), ServiceError>>, StoreError> {
        let (mut edited, mut new_owners) = (Vec::new(), HashMap::new());
        for &(link, after) in changes {
            let prefix =
                after.options.forward_path.then(|| StoredLink::new(link.domain, link.code.clone(), after.clone()));
            edited.push(prefix.filter(|prefix| self.checks_prefixes(&link.content, prefix)));
            if link.content.owner != after.owner {
                new_owners.insert(link.id(), after.owner);
            }
        }

        let mut prefixes = PrefixCheck::for_edits(new_owners);
        let involved = Vec::from_iter(edited.iter().flatten().map(|link| (link.domain, &link.code, &link.content)));
        prefixes.load_before_lock(store, involved).await?;
        Ok(edited.iter().map(|link| link.as_ref().map_or(Ok(()), |link| prefixes.check(link))).collect())
    }

    fn checks_prefixes(&self, before: &LinkContent, link: &StoredLink) -> bool {
        !self.is_whole_handover && needs_prefix_check(Some(before), link)
    }

    /// Checks the edits that have not been refused yet. A prefix and the links below it can change owners only together,
    /// and so can near spellings, so each is checked as if the others had. If one is refused after all, this returns
    /// `None` and must be repeated.
    async fn check(
        &self,
        transaction: &mut FeedTransaction,
        edits: &[Edit],
        results: &mut [Result<(), ServiceError>],
    ) -> Result<Option<PrefixCheck>, StoreError> {
        let mut pending = Vec::from_iter(edits.iter().zip(results).filter(|(_, result)| result.is_ok()));
        let (mut chains, mut involved, mut new_owners) = (Vec::new(), Vec::new(), HashMap::new());
        for &(Edit { before, link }, _) in &pending {
            let chain = || RedirectChain::of(&link.content, self.snapshot, self.caller.origin.request_host.as_ref());
            chains.push(is_rerouted(Some(before), &link.content).then(chain).flatten());
            if self.checks_prefixes(before, link) {
                involved.push((link.domain, &link.code, &link.content));
            }
            if before.owner != link.content.owner && !self.is_whole_handover {
                new_owners.insert(link.id(), link.content.owner);
            }
        }

        let has_handovers = !new_owners.is_empty();
        let mut loops = LoopCheck::new(self.snapshot);
        let mut prefixes = PrefixCheck::for_edits(new_owners.clone());
        let mut near = NearCodes::new(self.snapshot);
        let stems = new_owners.keys().map(|(domain, code)| near.stem(*domain, code.as_str())).collect();
        near.load(transaction, stems).await?;
        loops.load(transaction, chains.iter().flatten().collect()).await?;
        prefixes.load(transaction, involved).await?;

        let mut has_refused = false;
        for ((Edit { before, link }, result), chain) in pending.drain(..).zip(&chains) {
            let is_involved = self.checks_prefixes(before, link);
            *result = chain.as_ref().map_or(Ok(()), |chain| loops.check(link, chain));
            if is_involved && result.is_ok() {
                *result = prefixes.check(link);
            }
            if has_handovers && before.owner != link.content.owner && result.is_ok() {
                *result = near.check_handover(link, before.owner, &new_owners);
            }
            if result.is_err() {
                has_refused = true;
                continue;
            }

            loops.add(link);
            if is_involved {
                prefixes.add(link);
            }
        }
        Ok((!(has_refused && has_handovers)).then_some(prefixes))
    }
}
