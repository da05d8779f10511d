//! Links, and the blocks from which their codes come.

use std::collections::HashSet;

use jiff::Timestamp;
use tokio_postgres::Row;

use super::feed::Change;
use super::{OwnerId, Store, StoreError};
use crate::link::time::Time;
use crate::link::{Code, Destination, DomainId, RedirectStatus};

/// A link that has passed the rules and is not stored yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub domain: DomainId,
    pub alias: Option<Code>,
    pub owner: OwnerId,
    pub destination: Destination,
    pub status: RedirectStatus,
    pub forward_query: bool,
    pub starts_at: Option<Time>,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct StoredLink {
    pub code: Code,
    pub is_alias: bool,
    pub long_url: String,
    pub status: RedirectStatus,
    pub forward_query: bool,
    pub created_at: Time,
    pub starts_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub clicks: u64,
}

impl StoredLink {
    pub fn new(code: Code, draft: &Draft, created_at: Time) -> Self {
        let &Draft { status, forward_query, starts_at, expires_at, .. } = draft;
        Self {
            code,
            is_alias: draft.alias.is_some(),
            long_url: draft.destination.as_str().into(),
            status,
            forward_query,
            created_at,
            starts_at,
            expires_at,
            clicks: 0,
        }
    }

    fn read(row: &Row) -> Self {
        Self {
            code: Code::parse(row.get("code")).expect("a stored code is valid"),
            is_alias: row.get("is_alias"),
            long_url: row.get("long_url"),
            status: status_of(row.get("redirect_status")),
            forward_query: row.get("forward_query"),
            created_at: time_of(row.get("created_at")),
            starts_at: row.get::<_, Option<_>>("starts_at").map(time_of),
            expires_at: row.get::<_, Option<_>>("expires_at").map(time_of),
            clicks: row.get::<_, i64>("clicks") as u64,
        }
    }
}

pub(super) fn status_of(number: i16) -> RedirectStatus {
    i64::from(number).try_into().expect("the column has a check")
}

fn time_of(stored: Timestamp) -> Time {
    Time::new(stored).expect("a stored time is in range")
}

impl Store {
    pub async fn link(&self, domain: DomainId, code: &Code) -> Result<Option<StoredLink>, StoreError> {
        let sql =
            "SELECT links.*, coalesce(clicks, 0) AS clicks FROM links LEFT JOIN click_totals USING (code, domain_id)
                   WHERE code = $1 AND domain_id = $2 AND long_url IS NOT NULL";
        Ok(self.calls.query(sql, &[&code.as_str(), &(domain.0 as i32)]).await?.first().map(StoredLink::read))
    }

    pub async fn code_key(&self) -> Result<Vec<u8>, StoreError> {
        Ok(self.calls.query("SELECT code_key FROM installation", &[]).await?[0].get(0))
    }

    /// False if some writer has had the block before.
    pub async fn lease_block(&self, block: i64) -> Result<bool, StoreError> {
        Ok(!self
            .changes
            .query("INSERT INTO code_blocks (block) VALUES ($1) ON CONFLICT DO NOTHING RETURNING true", &[&block])
            .await?
            .is_empty())
    }
}

impl Change {
    /// Inserts the links whose codes are free, and returns the keys of those.
    pub async fn insert_links<'a>(
        &mut self,
        links: impl Iterator<Item = (&'a Code, &'a Draft)>,
        created_at: Time,
    ) -> Result<HashSet<(DomainId, String)>, StoreError> {
        let (codes, drafts): (Vec<&str>, Vec<&Draft>) = links.map(|(code, draft)| (code.as_str(), draft)).unzip();
        fn column<'a, T>(drafts: &[&'a Draft], value: impl Fn(&'a Draft) -> T) -> Vec<T> {
            drafts.iter().copied().map(value).collect()
        }
        let sql = "INSERT INTO links (rev, created_at, code, domain_id, owner_id, is_alias, long_url, redirect_status, forward_query, starts_at, expires_at)
                   SELECT nextval('revs'), $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10)
                   ON CONFLICT DO NOTHING RETURNING domain_id, code";
        let rows = self
            .connection
            .query(
                sql,
                &[
                    &created_at.timestamp(),
                    &codes,
                    &column(&drafts, |draft| draft.domain.0 as i32),
                    &column(&drafts, |draft| draft.owner.0),
                    &column(&drafts, |draft| draft.alias.is_some()),
                    &column(&drafts, |draft| draft.destination.as_str()),
                    &column(&drafts, |draft| draft.status.number() as i16),
                    &column(&drafts, |draft| draft.forward_query),
                    &column(&drafts, |draft| draft.starts_at.map(Time::timestamp)),
                    &column(&drafts, |draft| draft.expires_at.map(Time::timestamp)),
                ],
            )
            .await?;
        Ok(rows.iter().map(|row| (DomainId(row.get::<_, i32>(0) as u32), row.get(1))).collect())
    }
}
