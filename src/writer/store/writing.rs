//! Writing many links' rows in one statement, with an array for each column.

use std::collections::HashSet;

use tokio_postgres::Row;

use super::connection::Param;
use super::feed::{Change, HOLDS_LOCK};
use super::links::{column, id_of};
use super::purges::QUEUE_PURGES;
use super::{LinkId, Store, StoreError, StoredLink};
use crate::link::time::Time;

const WRITTEN: &str = "owner_id, is_alias, long_url, redirect_status, forward_query, created_at, starts_at, expires_at,
                       title, disabled, locked, blocked, deleted, imported_clicks";
/// A tag has no control character, so a line break can part them.
const TAGS: &str = r"string_to_array(nullif(joined_tags, ''), E'\n')";

/// The parameters that `given` reads.
fn arrays<'a>(links: &'a [&'a StoredLink]) -> [Box<dyn Param + 'a>; 17] {
    [
        Box::new(column(links, |link| link.code.as_str())),
        Box::new(column(links, |link| link.domain.0 as i32)),
        Box::new(column(links, |link| link.content.owner.0)),
        Box::new(column(links, |link| link.content.is_alias)),
        Box::new(column(links, |link| link.content.long_url.as_deref())),
        Box::new(column(links, |link| link.content.status.number() as i16)),
        Box::new(column(links, |link| link.content.forward_query)),
        Box::new(column(links, |link| link.content.created_at.timestamp())),
        Box::new(column(links, |link| link.content.starts_at.map(Time::timestamp))),
        Box::new(column(links, |link| link.content.expires_at.map(Time::timestamp))),
        Box::new(column(links, |link| link.content.title.as_deref())),
        Box::new(column(links, |link| link.content.disabled)),
        Box::new(column(links, |link| link.content.locked)),
        Box::new(column(links, |link| link.content.blocked)),
        Box::new(column(links, |link| link.content.deleted)),
        Box::new(column(links, |link| link.content.imported_clicks as i64)),
        Box::new(column(links, |link| link.content.tags.join("\n"))),
    ]
}

/// The links as a table, each with a new revision.
fn given() -> String {
    format!(
        "(SELECT nextval('revs') AS new_rev, * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
          AS given (code, domain_id, {WRITTEN}, joined_tags)) AS given"
    )
}

fn insert() -> String {
    format!(
        "INSERT INTO links (rev, seq, code, domain_id, {WRITTEN}, tags)
         SELECT new_rev, new_rev, code, domain_id, {WRITTEN}, {TAGS} FROM {}",
        given()
    )
}

impl Store {
    /// Stores all of the links in one round trip. If a code is taken it stores none, and fails with an error about data.
    pub async fn add_links(&self, links: &[&StoredLink]) -> Result<(), StoreError> {
        let (sql, arrays) = (format!("{} WHERE {HOLDS_LOCK}", insert()), arrays(links));
        self.change_at_once(&sql, &arrays.each_ref().map(|array| &**array)).await
    }
}

impl Change {
    /// Inserts the links whose codes are free, in their order, and returns the ids of those.
    pub async fn insert_links(&mut self, links: &[&StoredLink]) -> Result<HashSet<LinkId>, StoreError> {
        let sql = format!("{} ON CONFLICT DO NOTHING RETURNING domain_id, code", insert());
        Ok(self.write(&sql, links).await?.iter().map(id_of).collect())
    }

    pub async fn update_links(&mut self, links: &[&StoredLink]) -> Result<(), StoreError> {
        let values: Vec<String> = WRITTEN.split(',').map(|name| format!("given.{}", name.trim())).collect();
        let sql = format!(
            "WITH changed AS (UPDATE links SET (rev, changed_at, {WRITTEN}, tags) = (new_rev, now(), {}, {TAGS}) FROM {}
                 WHERE (links.code, links.domain_id) = (given.code, given.domain_id) RETURNING links.domain_id, links.code, rev)
             {QUEUE_PURGES}",
            values.join(", "),
            given()
        );
        self.write(&sql, links).await.map(drop)
    }

    async fn write(&mut self, sql: &str, links: &[&StoredLink]) -> Result<Vec<Row>, StoreError> {
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let arrays = arrays(links);
        self.connection.query(sql, &arrays.each_ref().map(|array| &**array)).await
    }
}
