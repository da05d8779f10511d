//! What `links` says about the links that have clicks: whose they are, and whether they still exist.

use hashbrown::HashMap;

use super::format::Subject;
use crate::link::DomainId;
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::IS_ERASED;

/// The links among these subjects. `None` if there are none.
pub fn link_ids<'a>(subjects: impl IntoIterator<Item = Subject<'a>>) -> Option<IdSet<'a>> {
    let mut ids = Vec::new();
    for subject in subjects {
        if let Subject::Link { domain, code } = subject {
            ids.push((DomainId(domain as u32), code));
        }
    }
    (!ids.is_empty()).then(|| IdSet::new(ids.into_iter()))
}

#[derive(Clone, Copy)]
pub struct LinkState {
    pub owner: i64,
    pub is_deleted: bool,
    /// Only a tombstone is left.
    pub is_erased: bool,
    pub has_tag: bool,
}

impl LinkState {
    pub fn live(owner: i64) -> Self {
        Self { owner, is_deleted: false, is_erased: false, has_tag: false }
    }
}

/// The states of the links among these subjects, by their keys. A link that does not exist is left out.
pub async fn link_states<'a>(
    connection: &mut Connection,
    subjects: impl IntoIterator<Item = Subject<'a>>,
    tag: Option<&str>,
) -> Result<HashMap<Vec<u8>, LinkState>, StoreError> {
    let Some(links) = link_ids(subjects) else { return Ok(HashMap::new()) };
    let sql = format!(
        "SELECT domain_id, code, owner_id, deleted, {IS_ERASED}, coalesce($5 = ANY (tags), false)
         FROM links WHERE {IS_IN_ID_SET}"
    );
    let rows = connection.query(&sql, &[&links.params()[..], &[&tag]].concat()).await?;

    let mut states = HashMap::with_capacity(rows.len());
    for row in rows {
        let state = LinkState { owner: row.get(2), is_deleted: row.get(3), is_erased: row.get(4), has_tag: row.get(5) };
        states.insert(Subject::Link { domain: row.get(0), code: row.get(1) }.key(), state);
    }
    Ok(states)
}
