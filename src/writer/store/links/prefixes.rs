//! Finds the prefixes above a code, and the links below a prefix.

use tokio_postgres::Row;

use super::read::id_of;
use crate::link::DomainId;
use crate::link::spelling::fold_case;
use crate::writer::model::{LinkId, OwnerId};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

/// The key of the indexes `links_in_folders` and `prefix_links`.
const FOLDED_CODE: &str = "coalesce(folded_code, code)";
/// The rows of the index `links_in_folders`.
const IS_IN_FOLDERS: &str = "(forward_path OR strpos(code, '/') > 0)";
const SELECT_PREFIXES: &str = "SELECT domain_id, code, owner_id, has_links_below FROM links WHERE forward_path";
const SELECT_LINKS_BELOW: &str = "SELECT domain_id, code, owner_id, forward_path, deleted FROM links";
const PAGE_LINKS: usize = 10_000;

/// A code that is or may be a prefix, as it is looked up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Folder {
    pub domain: DomainId,
    /// With its case folded if `ignores_case`.
    pub code: String,
    pub ignores_case: bool,
}

/// A prefix in any state.
#[derive(Clone, Debug)]
pub struct StoredPrefix {
    pub id: LinkId,
    pub owner: OwnerId,
    pub has_links_below: bool,
}

pub struct LinkBelow {
    pub id: LinkId,
    /// `None` if the link is deleted and was no prefix, and so is in nobody's way.
    pub owner: Option<OwnerId>,
    pub is_deleted: bool,
}

fn prefix_of(row: &Row) -> StoredPrefix {
    StoredPrefix {
        id: id_of(row),
        owner: OwnerId(row.get("owner_id")),
        has_links_below: row.get::<_, Option<bool>>("has_links_below").unwrap_or(false),
    }
}

fn link_below_of(row: &Row) -> LinkBelow {
    let (is_deleted, is_prefix) = (row.get::<_, bool>("deleted"), row.get::<_, Option<bool>>("forward_path").is_some());
    LinkBelow { id: id_of(row), owner: (is_prefix || !is_deleted).then(|| OwnerId(row.get("owner_id"))), is_deleted }
}

/// Reads prefixes and the links below them, with the feed's lock or without it.
pub enum PrefixReader<'a> {
    Locked(&'a mut FeedTransaction),
    Unlocked(&'a Store),
}

impl PrefixReader<'_> {
    async fn query(&mut self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Locked(transaction) => transaction.connection.query(sql, params).await,
            Self::Unlocked(store) => store.requests.query(sql, params).await,
        }
    }

    /// Those of the domains that ignore case.
    pub async fn domains_ignoring_case(&mut self, ids: &[DomainId]) -> Result<Vec<DomainId>, StoreError> {
        let sql = "SELECT id FROM domains WHERE ignore_case AND id = ANY ($1)";
        let rows = self.query(sql, &[&column(ids, |id| id.0 as i32)]).await?;
        Ok(column(&rows, |row| DomainId(row.get::<_, i32>(0) as u32)))
    }

    /// The prefixes that have these folders' codes, and perhaps some others.
    pub async fn prefixes_at(&mut self, folders: &[Folder]) -> Result<Vec<StoredPrefix>, StoreError> {
        let mut rows = Vec::new();
        for (key, ignores_case) in [("code", false), (FOLDED_CODE, true)] {
            let wanted = folders.iter().filter(|folder| folder.ignores_case == ignores_case);
            let codes = Vec::from_iter(wanted.map(|folder| folder.code.as_str()));
            if !codes.is_empty() {
                rows.extend(self.query(&format!("{SELECT_PREFIXES} AND {key} = ANY ($1)"), &[&codes]).await?);
            }
        }
        Ok(column(&rows, prefix_of))
    }

    /// Up to `links_max` of the links whose codes are below these folders in any case, tombstones included.
    pub async fn links_below(&mut self, folders: &[Folder], links_max: usize) -> Result<Vec<LinkBelow>, StoreError> {
        let (mut ranges, mut bounds) = (Vec::new(), Vec::new());
        for folder in folders {
            let folded = String::from_iter(fold_case(&folder.code));
            // `0` is the character after `/`.
            bounds.extend([format!("{folded}/"), format!("{folded}0")]);
            let (domain, start, end) = (folder.domain.0, bounds.len() - 1, bounds.len());
            ranges.push(format!("domain_id = {domain} AND {FOLDED_CODE} > ${start} AND {FOLDED_CODE} < ${end}"));
        }

        // In the index's order, the scan of a large folder stops at the limit.
        let order = if folders.len() == 1 { format!("ORDER BY {FOLDED_CODE}") } else { String::new() };
        let ranges = ranges.join(" OR ");
        // The planner may scan the whole index for many ranges. Testing for the slash first spares each prefix that has
        // none a comparison with all of them.
        let sql = format!(
            "{SELECT_LINKS_BELOW} WHERE {IS_IN_FOLDERS} AND strpos(code, '/') > 0 AND ({ranges}) {order} LIMIT {links_max}"
        );
        let params = column(&bounds, |bound| bound as &dyn Param);
        Ok(column(&self.query(&sql, &params).await?, link_below_of))
    }
}

impl FeedTransaction {
    pub async fn prefixes_of_domain(&mut self, domain: DomainId) -> Result<Vec<StoredPrefix>, StoreError> {
        let sql = format!("{SELECT_PREFIXES} AND domain_id = {}", domain.0);
        Ok(column(&self.connection.query(&sql, &[]).await?, prefix_of))
    }

    /// The next page of a domain's links that are or could be below a prefix. `after` is the last code of the page
    /// before, or empty.
    pub async fn links_in_folders(&mut self, domain: DomainId, after: &str) -> Result<Vec<LinkBelow>, StoreError> {
        let sql = format!(
            "{SELECT_LINKS_BELOW} WHERE {IS_IN_FOLDERS} AND domain_id = {} AND {FOLDED_CODE} >= $1
                 AND ({FOLDED_CODE} > $1 OR code > $2) ORDER BY {FOLDED_CODE}, code LIMIT {PAGE_LINKS}",
            domain.0
        );
        let folded = String::from_iter(fold_case(after));
        Ok(column(&self.connection.query(&sql, &[&folded, &after]).await?, link_below_of))
    }

    /// Tells the edges that these prefixes have links below them. This is not a user's edit, so `changed_at` is left
    /// alone.
    pub async fn mark_links_below(&mut self, ids: &[LinkId]) -> Result<(), StoreError> {
        if ids.is_empty() {
            return Ok(());
        }
        let sql = "UPDATE links SET has_links_below = true, rev = new_rev
                   FROM unnest($1, $2, $3) AS given (given_code, given_domain, new_rev)
                   WHERE code = ANY ($1) AND (code, domain_id) = (given_code, given_domain)";
        let revs = self.draw_revs(ids.len()).await?;
        let (codes, domains) = (column(ids, |id| id.1.as_str()), column(ids, |id| id.0.0 as i32));
        self.connection.query(sql, &[&codes, &domains, &revs]).await.map(drop)
    }
}
