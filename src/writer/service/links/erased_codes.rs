//! Aliases whose codes belong to deleted links. Once such a link has been erased, an admin may replace it.

use std::collections::{HashMap, HashSet};

use crate::link::Code;
use crate::writer::error::ServiceError;
use crate::writer::model::{CodeSpec, LinkDraft, LinkId, StoredLink};
use crate::writer::store::{Store, StoreError};

/// For an admin's new links: lets each alias that is an erased link's code replace that link. Returns whether
/// there was one.
///
/// Clicks are filed by code, so the erased link's clicks are first moved away. That takes other locks than the feed's.
pub async fn allow_replacing(store: &Store, items: &mut [Result<LinkDraft, ServiceError>]) -> Result<bool, StoreError> {
    let id_of = |draft: &LinkDraft| Some((draft.domain, draft.alias()?.clone()));
    let ids = Vec::from_iter(items.iter().flatten().filter_map(id_of));
    if ids.is_empty() {
        return Ok(false);
    }
    let erased = store.erased_among(&ids).await?;
    store.fold_edits_now(&erased).await?;

    let erased: HashSet<LinkId> = erased.into_iter().collect();
    for draft in items.iter_mut().flatten() {
        if let Some((_, code)) = id_of(draft).filter(|id| erased.contains(id)) {
            draft.code = CodeSpec::Erased(code);
        }
    }
    Ok(!erased.is_empty())
}

/// What to tell an admin whose new link has replaced an erased one.
pub fn replacement_warning(draft: &LinkDraft) -> Option<String> {
    const WARNING: &str = "this code was an erased link's, so whoever still has that link now gets this destination";
    matches!(draft.code, CodeSpec::Erased(_)).then(|| WARNING.into())
}

/// The deleted links that have the codes which one transaction's aliases ask for.
pub struct DeletedLinks {
    is_erased: HashMap<LinkId, bool>,
}

impl DeletedLinks {
    pub fn among(links: &[StoredLink]) -> Self {
        let deleted = links.iter().filter(|link| link.content.deleted);
        Self { is_erased: deleted.map(|link| (link.id(), link.content.is_erased())).collect() }
    }

    /// Whether the draft may take the place of the link that has its code.
    pub fn is_replaced_by(&self, draft: &LinkDraft) -> bool {
        let CodeSpec::Erased(code) = &draft.code else { return false };
        self.is_erased.get(&(draft.domain, code.clone())) == Some(&true)
    }

    /// Refuses an alias that a deleted link has.
    pub fn check(&self, id: &LinkId) -> Result<(), ServiceError> {
        match self.is_erased.get(id) {
            None => Ok(()),
            Some(false) => Err(taken_by_deleted(&id.1, "its owner can restore it")),
            Some(true) => Err(taken_by_deleted(&id.1, "only an admin can use its code again")),
        }
    }

    /// Notes that the link has been replaced.
    pub fn remove(&mut self, id: &LinkId) {
        self.is_erased.remove(id);
    }
}

fn taken_by_deleted(alias: &Code, remedy: &str) -> ServiceError {
    let why = format!("{:?} is already taken by a deleted link, and {remedy}; choose another", alias.as_str());
    ServiceError::conflict(format!("custom_alias: {why}"))
}
