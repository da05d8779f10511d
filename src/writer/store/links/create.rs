//! What creating a link needs besides its row: a block of codes, an existing link to reuse, and the key's quota.
//!
//! Reusable links and quotas are read under the feed's lock, so concurrent requests see each other's links.

use std::collections::HashMap;

use super::options;
use super::options::COLUMNS;
use super::read::{find, id_of};
use crate::writer::model::{KeyId, LinkDraft, LinkId, StoredLink};
use crate::writer::store::clicks::{LogRead, count_clicks};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, Param, StoreError};
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

/// How many of the links that the index finds for a draft are compared with it. Only a hash collision makes one differ.
const CANDIDATES_MAX: usize = 4;

/// For each draft, an existing link that can be reused instead, if there is one. It needs a transaction.
async fn reusable(connection: &mut Connection, drafts: &[&LinkDraft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
    let mut candidates = indexed_candidates(connection, drafts).await?;
    let mut links = links_at_aliases(connection, drafts).await?;
    if candidates.iter().any(|ids| !ids.is_empty()) {
        links.extend(find(connection, &candidates.concat()).await?);
    }
    let links: HashMap<LinkId, StoredLink> = links.into_iter().map(|link| (link.id(), link)).collect();

    for (draft, ids) in drafts.iter().zip(&mut candidates) {
        ids.extend(draft.alias().map(|alias| (draft.domain, alias.clone())));
    }

    let mut found = Vec::new();
    for (draft, ids) in drafts.iter().zip(&candidates) {
        found.push(ids.iter().filter_map(|id| links.get(id)).find(|link| draft.can_reuse(link)).cloned());
    }
    count_clicks(connection, found.iter_mut().flatten().collect(), LogRead::Brief).await?;
    Ok(found)
}

/// The drafts as an item of a FROM clause, and its parameters.
fn as_table<'a>(drafts: &'a [&'a LinkDraft]) -> (String, Vec<Box<dyn Param + 'a>>) {
    let mut arrays: Vec<Box<dyn Param>> = vec![
        Box::new(column(drafts, |draft| draft.content.long_url.as_deref())),
        Box::new(column(drafts, |draft| draft.content.owner.0)),
        Box::new(column(drafts, |draft| draft.domain.0 as i32)),
        Box::new(column(drafts, |draft| draft.content.disabled)),
        Box::new(column(drafts, |draft| draft.generated_len().map(|len| len as i32))),
        Box::new(column(drafts, |draft| draft.alias().map(|alias| alias.as_str()))),
    ];
    arrays.extend(options::arrays(drafts, |draft| &draft.content.options));

    let parameters = Vec::from_iter((1..=arrays.len()).map(|number| format!("${number}"))).join(", ");
    let columns = format!("long_url, owner_id, domain_id, disabled, len, alias, {COLUMNS}, place");
    (format!("unnest({parameters}) WITH ORDINALITY AS given ({columns})"), arrays)
}

/// The links that have a draft's alias and the hash of its content. Without the hash, a small request could name many
/// large links, and have them all sent to the writer under the feed's lock.
async fn links_at_aliases(connection: &mut Connection, drafts: &[&LinkDraft]) -> Result<Vec<StoredLink>, StoreError> {
    let drafts = Vec::from_iter(drafts.iter().copied().filter(|draft| draft.alias().is_some()));
    if drafts.is_empty() {
        return Ok(Vec::new());
    }
    let content = format!("domain_id, owner_id, long_url, {COLUMNS}, disabled");

    let (given, arrays) = as_table(&drafts);
    let sql = format!("SELECT hash_record(ROW (alias, {content})) FROM {given}");
    let rows = connection.query(&sql, &column(&arrays, |array| &**array)).await?;
    let hashes: Vec<i32> = column(&rows, |row| row.get(0));

    let ids = IdSet::new(drafts.iter().filter_map(|draft| Some((draft.domain, draft.alias()?.as_str()))));
    let mut params = ids.params().to_vec();
    params.push(&hashes);
    let sql = format!(
        "SELECT * FROM links WHERE {IS_IN_ID_SET} AND NOT deleted AND NOT blocked
             AND hash_record(ROW (code, {content})) = ANY ($5)"
    );
    Ok(column(&connection.query(&sql, &params).await?, StoredLink::read))
}

/// For each draft without an alias, the links that have its hashes in the index `links_by_destination`.
///
/// A draft that wants a generated code of the default length can reuse a link with any code. A longer code is requested
/// so that it is hard to guess, so such a draft can reuse only a generated code that is at least as long.
async fn indexed_candidates(
    connection: &mut Connection,
    drafts: &[&LinkDraft],
) -> Result<Vec<Vec<LinkId>>, StoreError> {
    const CODE_LEN: &str = "CASE WHEN is_alias THEN 7 ELSE greatest(length(code), 7) END";

    let mut found = vec![Vec::new(); drafts.len()];
    if drafts.iter().all(|draft| draft.alias().is_some()) {
        return Ok(found);
    }
    let (given, arrays) = as_table(drafts);

    // The subquery repeats the index's expressions, and its ORDER BY makes the planner use that index. Its LIMIT bounds
    // the work however many links share a destination, which `= ANY` could not do. Citus refuses that LIMIT because it
    // can apply it only on each shard, unless it is told that this will do and the outer query has a LIMIT too.
    let sql = format!(
        "WITH draft AS MATERIALIZED (
             SELECT place, len, hashtextextended(long_url, owner_id) AS destination_hash,
                 hash_record(ROW (domain_id, {COLUMNS}, disabled, false)) AS options_hash
             FROM {given} WHERE len IS NOT NULL)
         SELECT place, code, domain_id FROM draft, LATERAL /* on each shard */ (
             SELECT code, domain_id, seq, {CODE_LEN} AS code_len FROM links
             WHERE NOT deleted AND hashtextextended(long_url, owner_id) = destination_hash
                 AND hash_record(ROW (domain_id, {COLUMNS}, disabled, blocked)) = options_hash AND {CODE_LEN} >= len
             ORDER BY {CODE_LEN} LIMIT {CANDIDATES_MAX}) AS link
         ORDER BY code_len, seq LIMIT {}",
        i32::MAX
    );
    for row in connection.query_with("citus.subquery_pushdown", &sql, &column(&arrays, |array| &**array)).await? {
        let ids = &mut found[row.get::<_, i64>("place") as usize - 1];
        if ids.len() < CANDIDATES_MAX {
            ids.push(id_of(&row));
        }
    }
    Ok(found)
}

impl Store {
    /// Reserves a block of generated codes. Returns false if any writer has reserved that block before.
    pub async fn lease_block(&self, block: i64) -> Result<bool, StoreError> {
        let sql = "INSERT INTO code_blocks (block) VALUES ($1) ON CONFLICT DO NOTHING RETURNING true";
        Ok(!self.requests.query(sql, &[&block]).await?.is_empty())
    }

    pub async fn reusable(&self, drafts: &[&LinkDraft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
        let mut connection = self.requests.get().await?;
        connection.begin("").await?;
        let found = reusable(&mut connection, drafts).await?;
        connection.roll_back().await.map(|()| found)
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
