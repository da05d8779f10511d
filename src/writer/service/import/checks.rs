//! Leaving out the lines that would close a loop of redirects, or put one owner's link below another's prefix.

use std::collections::HashMap;

use super::merge::{ValidatedLine, merge_all, not_imported};
use crate::link::PublicUrl;
use crate::wire::api::{ImportOutcome, Imported};
use crate::writer::model::{LinkContent, LinkId, StoredLink};
use crate::writer::service::links::{
    LoopCheck, PrefixCheck, RedirectChain, involves_prefixes, is_rerouted, needs_prefix_check,
};
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::{FeedTransaction, StoreError};

/// Whether storing the lines as new links depends on other links.
pub fn needs_checks(lines: &[ValidatedLine]) -> bool {
    lines.iter().any(|line| line.may_loop || involves_prefixes(&line.link.code, &line.link.content))
}

/// What a line would leave in the database.
struct Change {
    link: StoredLink,
    chain: Option<RedirectChain>,
    needs_prefix_check: bool,
}

/// Checks one transaction's lines.
pub struct LineCheck<'a> {
    pub snapshot: &'a SettingsSnapshot,
    pub request_host: Option<&'a PublicUrl>,
    pub overwrite: bool,
}

impl LineCheck<'_> {
    /// Returns the lines that may be stored, and marks the others as refused in `results`. Call `finish` on the
    /// `PrefixCheck` once they are stored.
    pub async fn run<'l>(
        &self,
        transaction: &mut FeedTransaction,
        lines: &'l [ValidatedLine],
        results: &mut [Imported],
    ) -> Result<(Vec<&'l ValidatedLine>, PrefixCheck), StoreError> {
        let (mut loops, mut prefixes) = (LoopCheck::for_import(self.snapshot), PrefixCheck::for_import());
        // An overwrite may open a link whose rules the line does not mention.
        if !needs_checks(lines) && !self.overwrite {
            return Ok((lines.iter().collect(), prefixes));
        }
        let existing = transaction.links(&lines.iter().map(|line| line.link.id()).collect::<Vec<_>>()).await?;
        let mut existing: HashMap<LinkId, StoredLink> = existing.into_iter().map(|link| (link.id(), link)).collect();

        // A later line for the same code may be applied with or without an earlier one, so both are loaded.
        let (mut scratch, mut possible, mut latest) = (results.to_vec(), Vec::new(), HashMap::new());
        for line in lines {
            let id = line.link.id();
            possible.extend(latest.get(&id).and_then(|earlier| self.change(line, Some(earlier), &mut scratch)));
            possible.extend(self.change(line, existing.get(&id), &mut scratch));
            latest.extend(possible.last().map(|change| (change.link.id(), change.link.clone())));
        }
        loops.load(transaction, possible.iter().filter_map(|change| change.chain.as_ref()).collect()).await?;
        let involved = possible.iter().filter(|change| change.needs_prefix_check).map(|change| &change.link);
        prefixes.load(transaction, involved.map(|link| (link.domain, &link.code, &link.content)).collect()).await?;

        let mut kept = Vec::new();
        for line in lines {
            if let Some(change) = self.change(line, existing.get(&line.link.id()), &mut scratch) {
                let mut checked = change.chain.as_ref().map_or(Ok(()), |chain| loops.check(&change.link, chain));
                if change.needs_prefix_check {
                    checked = checked.and_then(|()| prefixes.check(&change.link));
                }
                if let Err(error) = checked {
                    let why = error.message.replacen("custom_alias: ", "short_code: ", 1);
                    results[line.index] = not_imported(ImportOutcome::Refused, why);
                    continue;
                }
                loops.add(&change.link);
                prefixes.add(&change.link);
                existing.insert(change.link.id(), change.link);
            }
            kept.push(line);
        }
        Ok((kept, prefixes))
    }

    /// `None` if the line changes nothing. Its outcome goes to `scratch`.
    fn change(&self, line: &ValidatedLine, before: Option<&StoredLink>, scratch: &mut [Imported]) -> Option<Change> {
        let link = match before {
            None => line.link.clone(),
            Some(link) => merge_all([line].into_iter(), vec![link.clone()], self.overwrite, scratch).pop()?,
        };
        let before: Option<&LinkContent> = before.map(|link| &link.content);
        let chain = RedirectChain::of(&link.content, self.snapshot, self.request_host);
        Some(Change {
            chain: chain.filter(|_| is_rerouted(before, &link.content)),
            needs_prefix_check: needs_prefix_check(before, &link),
            link,
        })
    }
}
