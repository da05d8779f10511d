//! What a create needs besides its row: a code, a link to reuse, an earlier answer, and the key's quota.
//!
//! All but the first are read under the feed's lock, so requests that race see each other.

use std::collections::HashMap;

use super::connection::Connection;
use super::feed::Change;
use super::links::{WITH_CLICKS, column};
use super::{Content, KeyId, Store, StoreError, StoredLink};
use crate::link::time::Time;
use crate::link::{Code, DomainId};

pub const ANSWER_AGE_MAX_HOURS: i32 = 24;

#[derive(Clone, Debug, PartialEq)]
pub enum CodeWish {
    Alias(Code),
    Generated { len: usize },
}

/// A link that has passed the rules and is not stored yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub domain: DomainId,
    pub code: CodeWish,
    pub content: Content,
    pub reuse: bool,
}

impl Draft {
    /// Whether `link` would do in place of this. `reusable` asks the same of stored links.
    pub fn is_met_by(&self, link: &StoredLink) -> bool {
        let behaviour = |content: &Content| {
            (
                content.owner,
                content.status,
                content.forward_query,
                content.starts_at,
                content.expires_at,
                content.disabled,
            )
        };
        let code_fits = match &self.code {
            CodeWish::Alias(alias) => *alias == link.code,
            CodeWish::Generated { len } => {
                *len == Code::GENERATED_LEN || !link.content.is_alias && link.code.as_str().len() >= *len
            }
        };
        code_fits
            && (self.domain, &self.content.long_url, behaviour(&self.content))
                == (link.domain, &link.content.long_url, behaviour(&link.content))
    }
}

/// The stored answer to a call with an `Idempotency-Key`.
#[derive(Clone, Debug)]
pub struct Answer {
    pub request_sha256: Vec<u8>,
    pub results: String,
}

async fn answers(connection: &mut Connection, ids: Vec<&[u8]>) -> Result<HashMap<Vec<u8>, Answer>, StoreError> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = "SELECT id, request_sha256, results FROM answers WHERE id = ANY ($1) AND created_at > now() - make_interval(hours => $2)";
    let rows = connection.query(sql, &[&ids, &ANSWER_AGE_MAX_HOURS]).await?;
    Ok(rows.iter().map(|row| (row.get(0), Answer { request_sha256: row.get(1), results: row.get(2) })).collect())
}

/// For each draft, the link that would do in place of it, if there is one.
async fn reusable(connection: &mut Connection, drafts: &[&Draft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
    let mut found = vec![None; drafts.len()];
    if drafts.is_empty() {
        return Ok(found);
    }
    let sql = format!(
        "SELECT place, link.* FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             WITH ORDINALITY AS wish (url, owner, domain, status, forwards, starts, expires, is_disabled, alias, len, place),
         LATERAL ({WITH_CLICKS} WHERE hashtextextended(long_url, owner_id) = hashtextextended(url, owner) AND NOT deleted AND NOT blocked
             -- As a row, so that the planner keeps to the index of destinations.
             AND ROW (long_url, owner_id, domain_id, redirect_status, forward_query, starts_at, expires_at, disabled)
                 IS NOT DISTINCT FROM ROW (url, owner, domain, status, forwards, starts, expires, is_disabled)
             AND coalesce(code = alias, len = {} OR NOT is_alias AND length(code) >= len) LIMIT 1) AS link",
        Code::GENERATED_LEN
    );
    let rows = connection
        .query(
            &sql,
            &[
                &column(drafts, |draft| draft.content.long_url.as_deref()),
                &column(drafts, |draft| draft.content.owner.0),
                &column(drafts, |draft| draft.domain.0 as i32),
                &column(drafts, |draft| draft.content.status.number() as i16),
                &column(drafts, |draft| draft.content.forward_query),
                &column(drafts, |draft| draft.content.starts_at.map(Time::timestamp)),
                &column(drafts, |draft| draft.content.expires_at.map(Time::timestamp)),
                &column(drafts, |draft| draft.content.disabled),
                &column(
                    drafts,
                    |draft| if let CodeWish::Alias(alias) = &draft.code { Some(alias.as_str()) } else { None },
                ),
                &column(drafts, |draft| if let CodeWish::Generated { len } = draft.code { len as i32 } else { 0 }),
            ],
        )
        .await?;
    rows.iter().for_each(|row| found[row.get::<_, i64>("place") as usize - 1] = Some(StoredLink::read(row)));
    Ok(found)
}

impl Store {
    /// False if some writer has had the block before.
    pub async fn lease_block(&self, block: i64) -> Result<bool, StoreError> {
        let sql = "INSERT INTO code_blocks (block) VALUES ($1) ON CONFLICT DO NOTHING RETURNING true";
        Ok(!self.calls.query(sql, &[&block]).await?.is_empty())
    }

    pub async fn reusable(&self, drafts: &[&Draft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
        reusable(&mut self.calls.get().await?, drafts).await
    }

    pub async fn has_answer(&self, id: &[u8]) -> Result<bool, StoreError> {
        Ok(!answers(&mut self.calls.get().await?, vec![id]).await?.is_empty())
    }
}

impl Change {
    pub async fn reusable(&mut self, drafts: &[&Draft]) -> Result<Vec<Option<StoredLink>>, StoreError> {
        reusable(&mut self.connection, drafts).await
    }

    pub async fn answers(&mut self, ids: Vec<&[u8]>) -> Result<HashMap<Vec<u8>, Answer>, StoreError> {
        answers(&mut self.connection, ids).await
    }

    pub async fn save_answers(&mut self, answers: &[(&[u8], Answer)]) -> Result<(), StoreError> {
        if !answers.is_empty() {
            let sql = "INSERT INTO answers (id, request_sha256, results) SELECT * FROM unnest($1, $2, $3)
                       ON CONFLICT (id) DO UPDATE SET (request_sha256, results, created_at) = (excluded.request_sha256, excluded.results, now())";
            let (ids, hashes) =
                (column(answers, |(id, _)| *id), column(answers, |(_, answer)| &answer.request_sha256[..]));
            self.connection
                .query(sql, &[&ids, &hashes, &column(answers, |(_, answer)| answer.results.as_str())])
                .await?;
        }
        Ok(())
    }

    /// How many more links each of the keys may make.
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
