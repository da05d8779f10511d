//! Reads what the check for loops needs to know of the links on a chain of redirects.

use super::options;
use super::read::id_of;
use crate::link::LinkOptions;
use crate::writer::model::{LinkId, OwnerId};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

pub struct Hop {
    pub id: LinkId,
    pub owner: OwnerId,
    /// The start of the destination, or `None` if the link is deleted or disabled. The user and password are removed
    /// first, so the start is long enough for any host and code.
    pub long_url: Option<String>,
    pub options: LinkOptions,
}

impl FeedTransaction {
    /// The links that have these ids, in no particular order.
    pub async fn hops(&mut self, ids: &[LinkId]) -> Result<Vec<Hop>, StoreError> {
        let sql = format!(
            "SELECT domain_id, code, owner_id, {}, CASE WHEN NOT (deleted OR disabled)
                 THEN left(regexp_replace(long_url, '^([^/]*//)[^/?#]*@', '\\1'), 2048) END AS long_url
             FROM links WHERE {IS_IN_ID_SET}",
            options::COLUMNS
        );
        let rows = self.connection.query(&sql, &IdSet::of(ids).params()).await?;
        Ok(column(&rows, |row| Hop {
            id: id_of(row),
            owner: OwnerId(row.get("owner_id")),
            long_url: row.get("long_url"),
            options: options::read(row),
        }))
    }
}
