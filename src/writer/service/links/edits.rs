//! Storing edited links, after the checks that depend on other links. One edit and a thousand take the same path.

use std::collections::HashMap;

use super::loops::{LoopCheck, RedirectChain, is_rerouted};
use super::prefixes::{PrefixCheck, involves_prefixes, needs_prefix_check};
use crate::writer::error::ServiceError;
use crate::writer::model::{LinkContent, StoredLink};
use crate::writer::service::auth::Caller;
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::{FeedTransaction, StoreError};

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
    /// refuse one of them would split a prefix, so prefixes are not checked.
    pub is_whole_handover: bool,
}

impl<'a> Editor<'a> {
    pub fn new(snapshot: &'a SettingsSnapshot, caller: &'a Caller) -> Self {
        Self { snapshot, caller, is_whole_handover: false }
    }

    /// Stores the edits that close no loop and keep owners' prefixes apart, and returns a result for each, in order.
    /// Each link may come only once.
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

    fn checks_prefixes(&self, before: &LinkContent, link: &StoredLink) -> bool {
        !self.is_whole_handover && needs_prefix_check(Some(before), link)
    }

    /// Checks the edits that have not been refused yet. A prefix and the links below it can change owners only together,
    /// so each is checked as if the others had. If one is refused after all, this returns `None` and must be repeated.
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
            if before.owner != link.content.owner && involves_prefixes(&link.code, &link.content) {
                new_owners.insert(link.id(), link.content.owner);
            }
        }

        let has_handovers = !new_owners.is_empty();
        let mut loops = LoopCheck::new(self.snapshot);
        let mut prefixes = PrefixCheck::for_edits(new_owners);
        loops.load(transaction, chains.iter().flatten().collect()).await?;
        prefixes.load(transaction, involved).await?;

        let mut has_refused = false;
        for ((Edit { before, link }, result), chain) in pending.drain(..).zip(&chains) {
            let is_involved = self.checks_prefixes(before, link);
            *result = chain.as_ref().map_or(Ok(()), |chain| loops.check(link, chain));
            if is_involved && result.is_ok() {
                *result = prefixes.check(link);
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
