//! Finding the entries of the audit log that pass a filter, with a bounded amount of work.
//!
//! The entries come from two tables: `audit_log`, and the rows of `links` that have not changed since their creation.

use jiff::Timestamp;
use tokio_postgres::Row;

use crate::link::DomainId;
use crate::wire::api::{AuditAction, AuditSubject};
use crate::writer::model::{KeyId, LinkId, OwnerId};
use crate::writer::store::links::list::TEXT_BYTES;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};

pub struct AuditFilter {
    pub link: Option<LinkId>,
    /// Only the changes to links that had this owner before or after. If `link` is now this owner's, also the changes
    /// since its creation.
    pub owner: Option<OwnerId>,
    pub domain: Option<DomainId>,
    pub subject: Option<AuditSubject>,
    pub action: Option<AuditAction>,
    pub key: Option<KeyId>,
    /// Older entries are past their retention, and may not have been deleted yet.
    pub since: Timestamp,
}

pub struct FoundEntry {
    pub id: i64,
    /// About the size of its values.
    pub bytes: usize,
}

#[derive(Default)]
pub struct AuditScan {
    /// The newest first.
    pub found: Vec<FoundEntry>,
    /// The lowest id that was looked at, if older entries may be left.
    pub stopped_at: Option<i64>,
}

impl AuditScan {
    fn add(&mut self, rows: &[Row], rows_max: i64) {
        let passing = rows.iter().filter(|row| row.get::<_, Option<bool>>("passes") == Some(true));
        let entry = |row: &Row| FoundEntry { id: row.get("id"), bytes: row.get::<_, i32>("bytes") as usize };
        self.found.extend(passing.map(entry));
        if rows.len() as i64 == rows_max {
            self.stopped_at = self.stopped_at.max(rows.last().map(|row| row.get("id")));
        }
    }
}

impl Store {
    /// Looks at up to `rows_max` rows below the id `before` in each index that the filter needs.
    pub async fn scan_audit(&self, filter: &AuditFilter, before: i64, rows_max: i64) -> Result<AuditScan, StoreError> {
        let mut connection = self.requests.get().await?;
        let start: i64 = connection.query("SELECT audit_start_rev FROM installation", &[]).await?[0].get(0);
        let (code, domain) = filter.link.as_ref().map(|(domain, code)| (code.as_str(), domain.0 as i32)).unzip();
        let owner = filter.owner.map(|owner| owner.0);

        // A link that replaces an erased one has a new `seq`, which is above the ids of the erased link's entries.
        let mut owned_since: Option<i64> = None;
        if code.is_some() && owner.is_some() {
            let sql = "SELECT seq FROM links WHERE code = $1 AND domain_id = $2 AND owner_id = $3";
            owned_since = connection.query(sql, &[&code, &domain, &owner]).await?.first().map(|row| row.get(0));
        }

        let (subject, action) = (filter.subject.map(<&str>::from), filter.action.map(<&str>::from));
        let (only_domain, key) = (filter.domain.map(|domain| domain.0 as i32), filter.key.map(|key| key.0));
        let params: [&dyn Param; _] =
            [&before, &code, &domain, &owner, &only_domain, &subject, &action, &key, &filter.since, &owned_since];
        const PASSES: &str = "($5 IS NULL OR domain_id = $5) AND changed_at >= $9";
        let scopes: &[&str] = match (code, owner) {
            (Some(_), _) => &["code = $2 AND domain_id = $3"],
            (None, Some(_)) => &["owner_id = $4", "previous_owner_id = $4"],
            (None, None) => &["true"],
        };

        // `links` is read first. A link that changes meanwhile is then found twice, and never missed.
        let mut scan = AuditScan::default();
        if filter.subject.is_none_or(|subject| subject == AuditSubject::Link)
            && filter.action.is_none_or(|action| action == AuditAction::Created)
        {
            let sql = format!(
                "SELECT seq AS id, {TEXT_BYTES} AS bytes,
                     has_history IS NULL AND {PASSES} AND ($4 IS NULL OR owner_id = $4) AND ($8 IS NULL OR maker = $8) AS passes
                 FROM links WHERE {} AND NOT deleted AND seq > {start} AND seq < $1 ORDER BY seq DESC LIMIT {rows_max}",
                scopes[0]
            );
            scan.add(&connection.query(&sql, &params).await?, rows_max);
        }
        for scope in scopes {
            let sql = format!(
                "SELECT id, coalesce(octet_length(before), 0) + coalesce(octet_length(after), 0) AS bytes,
                     {PASSES} AND ($4 IS NULL OR owner_id = $4 OR previous_owner_id = $4 OR id >= $10)
                     AND ($6 IS NULL OR subject = $6) AND ($7 IS NULL OR action = $7) AND ($8 IS NULL OR key_id = $8) AS passes
                 FROM audit_log WHERE {scope} AND id < $1 ORDER BY id DESC LIMIT {rows_max}"
            );
            scan.add(&connection.query(&sql, &params).await?, rows_max);
        }

        let stopped_at = scan.stopped_at;
        scan.found.retain(|entry| Some(entry.id) >= stopped_at);
        scan.found.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.id));
        scan.found.dedup_by_key(|entry| entry.id);
        Ok(scan)
    }
}
