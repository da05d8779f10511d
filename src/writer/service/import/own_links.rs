//! Storing the lines of a user who is not an admin.
//!
//! A new link takes the path of any other create, so the key's quota and the checks on aliases apply. A line for a link
//! that exists takes the path of an edit, and only if the link is the user's own.

use std::collections::{HashMap, HashSet};

use super::merge::{ValidatedLine, merge_all, not_imported};
use crate::link::Schemes;
use crate::wire::api::{ImportMode, ImportOutcome, Imported};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{CodeSpec, LinkContent, LinkDraft, LinkId, StoredLink};
use crate::writer::service::abuse::Screener;
use crate::writer::service::auth::Caller;
use crate::writer::service::links::{CreateBatch, Edit, Editor, GroupCommitter, LinkValidator, quota_is_used};
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::Store;

/// One group commit's worth.
const TRANSACTION_LINES_MAX: usize = 250;

pub const HISTORY_LEFT_OUT: &str = "a click count or a time of creation, which only an admin can import";

fn refused(error: &ServiceError) -> Imported {
    let outcome = if error.kind == ErrorKind::Conflict { ImportOutcome::Conflict } else { ImportOutcome::Refused };
    not_imported(outcome, error.message.replacen("custom_alias: ", "short_code: ", 1))
}

/// What a merge may do for an admin, and an edit by the owner may not.
fn check_owner_may(before: &LinkContent, after: &LinkContent) -> Result<(), ServiceError> {
    if before.locked != after.locked {
        Err(ServiceError::forbidden("locked: only an admin can lock a link, or enable one that is locked"))
    } else if before.blocked && !before.destinations().eq(after.destinations()) {
        Err(ServiceError::forbidden("the link is blocked, so only an admin can change where it leads"))
    } else {
        Ok(())
    }
}

/// A tombstone may stand below anyone's prefix, so a user who could make one could close another owner's paths.
fn check_state_of_new(line: &ValidatedLine) -> Result<(), ServiceError> {
    if line.link.content.deleted {
        Err(ServiceError::forbidden("deleted: only an admin can import a deleted link"))
    } else if line.locks {
        Err(ServiceError::forbidden("locked: only an admin can lock a link"))
    } else {
        Ok(())
    }
}

pub struct OwnLinks<'a> {
    pub store: &'a Store,
    pub committer: &'a GroupCommitter,
    pub screener: &'a Screener,
    pub schemes: &'a Schemes,
    pub snapshot: &'a SettingsSnapshot,
    pub caller: &'a Caller,
    pub mode: ImportMode,
}

impl OwnLinks<'_> {
    /// Takes out the lines without codes that a create could not make.
    pub fn check_without_codes(&self, lines: &mut Vec<ValidatedLine>, results: &mut [Imported]) {
        let check = |line: &ValidatedLine| {
            self.caller.check_domain(line.link.domain, self.snapshot).and_then(|()| check_state_of_new(line))
        };
        lines.retain(|line| check(line).map_err(|error| results[line.index] = refused(&error)).is_ok());
    }

    /// Takes out the lines that Safe Browsing lists. A dry run asks nobody.
    pub async fn screen(&self, lines: &mut Vec<ValidatedLine>, results: &mut [Imported]) -> Result<(), ServiceError> {
        if self.mode.dry_run {
            return Ok(());
        }
        let urls = Vec::from_iter(lines.iter().map(|line| Vec::from_iter(line.link.content.destinations())));
        let mut verdicts = self.screener.screen(self.caller, &urls).await?.into_iter();
        lines.retain(|line| match verdicts.next().expect("each line has a verdict") {
            Ok(()) => true,
            Err(error) => {
                results[line.index] = refused(&error);
                false
            }
        });
        Ok(())
    }

    pub async fn import_with_codes(
        &self,
        lines: &[ValidatedLine],
        results: &mut [Imported],
    ) -> Result<(), ServiceError> {
        // The lines that this call has created links for, or in a dry run would have.
        let mut created: HashMap<LinkId, &ValidatedLine> = HashMap::new();
        for lines in lines.chunks(TRANSACTION_LINES_MAX) {
            let mut existing = self.store.links(&Vec::from_iter(lines.iter().map(|line| line.link.id()))).await?;
            let stored: HashSet<LinkId> = existing.iter().map(StoredLink::id).collect();

            let (mut new, mut known) = (Vec::new(), Vec::new());
            for line in lines {
                let id = line.link.id();
                if stored.contains(&id) || created.contains_key(&id) {
                    existing.extend(created.get(&id).filter(|_| !stored.contains(&id)).map(|first| first.link.clone()));
                    known.push(line);
                } else if let Err(error) = self.check_new(line) {
                    results[line.index] = refused(&error);
                } else {
                    created.insert(id, line);
                    new.push(line);
                }
            }

            if !self.mode.dry_run {
                self.create(&new, results).await?;
            }
            let has_changes = !self.merge(&known, existing, results).is_empty();
            // The merge above took it for granted that the new links would be created.
            if !self.mode.dry_run && (has_changes || known.iter().any(|line| !stored.contains(&line.link.id()))) {
                self.edit(&known, results).await?;
            }
        }
        Ok(())
    }

    fn check_new(&self, line: &ValidatedLine) -> Result<(), ServiceError> {
        let validator = LinkValidator { snapshot: self.snapshot, schemes: self.schemes, caller: self.caller };
        self.caller.check_domain(line.link.domain, self.snapshot)?;
        validator.alias(line.link.code.as_str())?;
        check_state_of_new(line)
    }

    async fn create(&self, lines: &[&ValidatedLine], results: &mut [Imported]) -> Result<(), ServiceError> {
        if lines.is_empty() {
            return Ok(());
        }
        self.snapshot.check_not_paused()?;
        let draft = |ValidatedLine { link, .. }: &&ValidatedLine| {
            Ok(LinkDraft {
                domain: link.domain,
                code: CodeSpec::Alias(link.code.clone()),
                content: link.content.clone(),
                reuse: false,
            })
        };
        let made = self.committer.create(CreateBatch::of(self.caller, lines.iter().map(draft).collect())).await?;
        for (line, result) in lines.iter().zip(made) {
            if let Err(error) = result {
                results[line.index] = refused(&error);
            }
        }
        Ok(())
    }

    /// Sets each line's result, and returns an edit for each link that changes.
    fn merge(&self, lines: &[&ValidatedLine], existing: Vec<StoredLink>, results: &mut [Imported]) -> Vec<Edit> {
        let own = existing.into_iter().filter(|link| self.caller.may_manage_even_deleted(link));
        let mut edits: HashMap<LinkId, Edit> =
            own.map(|link| (link.id(), Edit { before: link.content.clone(), link })).collect();

        for &line in lines {
            let Some(Edit { link, .. }) = edits.get_mut(&line.link.id()) else {
                let why = format!("short_code: {:?} is already taken; choose another", line.link.code.as_str());
                results[line.index] = not_imported(ImportOutcome::Conflict, why);
                continue;
            };
            if let Some(merged) = merge_all([line].into_iter(), vec![link.clone()], self.mode.overwrite, results).pop()
            {
                match check_owner_may(&link.content, &merged.content) {
                    Ok(()) => *link = merged,
                    Err(error) => results[line.index] = refused(&error),
                }
            }
        }
        edits.into_values().filter(|edit| edit.before != edit.link.content).collect()
    }

    /// Merges the lines again under the feed's lock, and stores the result.
    async fn edit(&self, lines: &[&ValidatedLine], results: &mut [Imported]) -> Result<(), ServiceError> {
        let mut transaction = self.store.begin_change().await?;
        let mut existing = transaction.links(&Vec::from_iter(lines.iter().map(|line| line.link.id()))).await?;
        if lines.iter().any(|line| line.link.content.options.max_clicks.is_some()) {
            transaction.count_clicks_of_unlimited(&mut existing).await?;
        }

        let edits = self.merge(lines, existing, results);
        let verdicts = Editor::new(self.snapshot, self.caller).store(&mut transaction, &edits).await?;
        transaction.commit().await?;

        for (edit, verdict) in edits.iter().zip(verdicts) {
            let Err(error) = verdict else { continue };
            for line in lines.iter().filter(|line| line.link.id() == edit.link.id()) {
                results[line.index] = refused(&error);
            }
        }
        Ok(())
    }

    /// For a dry run: refuses the new links that the key's quota has no room for.
    pub async fn apply_quota(&self, results: &mut [Imported]) -> Result<(), ServiceError> {
        let Some(key) = self.caller.key().filter(|key| key.grant.quota.is_some()) else { return Ok(()) };
        let key = self.store.keys(Some(key.id)).await?.remove(0);
        let room = key.quota.unwrap_or(u32::MAX).saturating_sub(key.quota_used) as usize;
        for result in results.iter_mut().filter(|result| result.outcome == ImportOutcome::Created).skip(room) {
            *result = refused(&quota_is_used());
        }
        Ok(())
    }
}
