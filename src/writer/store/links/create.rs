//! What creating a link needs besides its row: a block of codes, an existing link to reuse, and the key's quota.
//!
//! Reusable links and quotas are read under the feed's lock, so concurrent requests see each other's links.

use std::collections::HashMap;

use super::options;
use super::options::{COLUMNS, INDEXED_COLUMNS};
use crate::link::Code;
use crate::writer::model::{KeyId, LinkDraft, StoredLink};
use crate::writer::store::clicks::count_clicks;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, Param, StoreError};
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

/// For each draft, an existing link that can be reused instead, if there is one.
///
/// A draft that wants a generated code of the default length can reuse a link with any code. A longer code is requested
/// so that it is hard to guess, so such a draft can reuse only a generated code that is at least as long.
async fn reusable(connection: &mut Connection, drafts: &[&LinkDraft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
    let mut found = vec![None; drafts.len()];
    if drafts.is_empty() {
        return Ok(found);
    }
    let mut arrays: Vec<Box<dyn Param>> = vec![
        Box::new(column(drafts, |draft| draft.content.long_url.as_deref())),
        Box::new(column(drafts, |draft| draft.content.owner.0)),
        Box::new(column(drafts, |draft| draft.domain.0 as i32)),
        Box::new(column(drafts, |draft| draft.content.disabled)),
        Box::new(column(drafts, |draft| draft.alias().map(Code::as_str))),
        Box::new(column(drafts, |draft| draft.generated_len().map(|len| len as i32))),
    ];
    arrays.extend(options::arrays(drafts, |draft| &draft.content.options));
    let parameters = Vec::from_iter((1..=arrays.len()).map(|number| format!("${number}"))).join(", ");
    let [wanted, wanted_indexed] = [COLUMNS, INDEXED_COLUMNS].map(|columns| options::prefixed("wanted_", columns));

    // The first branch repeats the expressions of the index `links_by_destination`, and its ORDER BY makes the planner
    // use that index. Each branch applies its LIMIT before the exact comparison, so even hash collisions cannot make it
    // read more rows.
    let sql = format!(
        "SELECT place, links.* FROM unnest({parameters})
             WITH ORDINALITY AS draft (url, owner, domain, is_disabled, alias, len, {wanted}, place),
         LATERAL (SELECT * FROM (
             (SELECT * FROM links WHERE alias IS NULL AND NOT deleted
                 AND hashtextextended(long_url, owner_id) = hashtextextended(url, owner)
                 AND hash_record(ROW (domain_id, {INDEXED_COLUMNS}, disabled, blocked))
                     = hash_record(ROW (domain, {wanted_indexed}, is_disabled, false))
                 AND CASE WHEN is_alias THEN 7 ELSE greatest(length(code), 7) END >= len
                 ORDER BY CASE WHEN is_alias THEN 7 ELSE greatest(length(code), 7) END LIMIT 4)
             UNION ALL
             (SELECT * FROM links WHERE code = alias AND domain_id = domain LIMIT 1)) AS candidate
             WHERE NOT deleted AND NOT blocked
                 AND ROW (long_url, owner_id, domain_id, {COLUMNS}, disabled)
                     IS NOT DISTINCT FROM ROW (url, owner, domain, {wanted}, is_disabled)
             LIMIT 1) AS links"
    );
    let rows = connection.query(&sql, &column(&arrays, |array| &**array)).await?;
    for row in &rows {
        found[row.get::<_, i64>("place") as usize - 1] = Some(StoredLink::read(row));
    }
    count_clicks(connection, found.iter_mut().flatten().collect()).await?;
    Ok(found)
}

impl Store {
    /// Reserves a block of generated codes. Returns false if any writer has reserved that block before.
    pub async fn lease_block(&self, block: i64) -> Result<bool, StoreError> {
        let sql = "INSERT INTO code_blocks (block) VALUES ($1) ON CONFLICT DO NOTHING RETURNING true";
        Ok(!self.requests.query(sql, &[&block]).await?.is_empty())
    }

    pub async fn reusable(&self, drafts: &[&LinkDraft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
        reusable(&mut self.requests.get().await?, drafts).await
    }

    /// Inserts the links and rolls back. Returns Postgres's error if it rejects a value in any of them.
    pub async fn try_insert_links(&self, links: &[&StoredLink]) -> Result<Option<StoreError>, StoreError> {
        let mut transaction = self.begin_change().await?;
        let refusal = match transaction.insert_links(links).await {
            Err(error) if !error.is_data_error() => return Err(error),
            inserted => inserted.err(),
        };
        transaction.roll_back().await.map(|()| refusal)
    }
}

impl FeedTransaction {
    pub async fn reusable(&mut self, drafts: &[&LinkDraft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
        reusable(&mut self.connection, drafts).await
    }

    /// How many more links each of the keys may create.
    pub async fn quotas_left(&mut self, keys: &[KeyId]) -> Result<HashMap<KeyId, i64>, StoreError> {
        if keys.is_empty() {
            return Ok(HashMap::new());
        }
        let rows = self
            .connection
            .query("SELECT id, quota - quota_used FROM keys WHERE id = ANY ($1)", &[&column(keys, |key| key.0)])
            .await?;
        Ok(rows.iter().map(|row| (KeyId(row.get(0)), row.get(1))).collect())
    }

    pub async fn set_quotas_left(&mut self, quotas: HashMap<KeyId, i64>) -> Result<(), StoreError> {
        if !quotas.is_empty() {
            let (keys, left): (Vec<i64>, Vec<i64>) = quotas.into_iter().map(|(key, left)| (key.0, left)).unzip();
            let sql = "UPDATE keys SET quota_used = quota - remaining FROM unnest($1, $2) AS given (key, remaining) WHERE id = key";
            self.connection.query(sql, &[&keys, &left]).await?;
        }
        Ok(())
    }
}
