//! What `links` says about the links that have clicks: whose they are, and whether they still exist.

use hashbrown::HashMap;

use super::format::Subject;
use crate::writer::store::postgres::{Connection, Param, StoreError};

/// Finds the rows of a `LinkSet`, and some others if it has several domains. With `domain_id = ANY`, Postgres would
/// search the index for every pair of a code and a domain.
pub const IN_LINK_SET: &str =
    "code = ANY ($1) AND domain_id BETWEEN $2 AND $3 AND array_position($4, domain_id) IS NOT NULL";

/// The parameters of `IN_LINK_SET`.
pub struct LinkSet<'a> {
    codes: Vec<&'a str>,
    domains: Vec<i32>,
}

impl<'a> LinkSet<'a> {
    /// The links among these subjects. `None` if there are none.
    pub fn new(subjects: impl IntoIterator<Item = Subject<'a>>) -> Option<Self> {
        let (mut codes, mut domains) = (Vec::new(), Vec::new());
        for subject in subjects {
            if let Subject::Link { domain, code } = subject {
                codes.push(code);
                domains.push(domain);
            }
        }
        domains.sort_unstable();
        domains.dedup();
        (!codes.is_empty()).then_some(Self { codes, domains })
    }

    pub fn params(&self) -> [&dyn Param; 4] {
        [&self.codes, &self.domains[0], &self.domains[self.domains.len() - 1], &self.domains]
    }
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
    let Some(links) = LinkSet::new(subjects) else { return Ok(HashMap::new()) };
    let sql = format!(
        "SELECT domain_id, code, owner_id, deleted, deleted AND long_url IS NULL, coalesce($5 = ANY (tags), false)
         FROM links WHERE {IN_LINK_SET}"
    );
    let rows = connection.query(&sql, &[&links.params()[..], &[&tag]].concat()).await?;

    let mut states = HashMap::with_capacity(rows.len());
    for row in rows {
        let state = LinkState { owner: row.get(2), is_deleted: row.get(3), is_erased: row.get(4), has_tag: row.get(5) };
        states.insert(Subject::Link { domain: row.get(0), code: row.get(1) }.key(), state);
    }
    Ok(states)
}
