//! The review queue's cases, and the public's reports.

use std::collections::HashMap;

use tokio_postgres::Row;

use crate::link::time::Time;
use crate::wire::api::{AbuseReport, ReviewStatus};
use crate::writer::model::{LinkId, Reporter, ReviewCase};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::links::read::id_of;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, Param, StoreError};
use crate::writer::store::rows::{column, time_of};
use crate::writer::store::transaction::FeedTransaction;

/// A link keeps this many of its newest reports.
const LINK_REPORTS_MAX: usize = 20;
const COUNTED_CASES_MAX: usize = 10_000;

/// Where a case is in its list. A list runs from the greatest to the least.
#[derive(Clone, Copy, Debug)]
pub struct CasePosition {
    pub priority: i32,
    pub position: i64,
}

impl CasePosition {
    pub const START: Self = Self { priority: i32::MAX, position: i64::MAX };
}

fn case_of(row: &Row) -> ReviewCase {
    serde_json::from_str(row.get("content")).expect("a stored case is valid")
}

pub async fn cases(connection: &mut Connection, ids: &[LinkId]) -> Result<HashMap<LinkId, ReviewCase>, StoreError> {
    let sql = format!("SELECT * FROM abuse_cases WHERE {IS_IN_ID_SET}");
    let rows = connection.query(&sql, &IdSet::of(ids).params()).await?;
    Ok(rows.iter().map(|row| (id_of(row), case_of(row))).collect())
}

/// What `read` makes of each link's reports, the newest first.
pub async fn reports<T>(
    connection: &mut Connection,
    ids: &[LinkId],
    read: fn(&Row) -> T,
) -> Result<HashMap<LinkId, Vec<T>>, StoreError> {
    let sql = format!("SELECT * FROM abuse_reports WHERE {IS_IN_ID_SET} ORDER BY created_at DESC");
    let mut reports: HashMap<_, Vec<_>> = HashMap::new();
    for row in connection.query(&sql, &IdSet::of(ids).params()).await? {
        reports.entry(id_of(&row)).or_default().push(read(&row));
    }
    Ok(reports)
}

fn report_of(row: &Row) -> AbuseReport {
    AbuseReport {
        category: row.get::<_, &str>("category").parse().expect("a stored category is valid"),
        details: row.get("details"),
        created_at: time_of(row.get("created_at")),
    }
}

impl Store {
    pub async fn cases_after(
        &self,
        status: ReviewStatus,
        after: CasePosition,
        limit: usize,
    ) -> Result<Vec<(LinkId, ReviewCase, CasePosition)>, StoreError> {
        let sql = format!(
            "SELECT * FROM abuse_cases WHERE status = $1 AND (priority, position) < ($2, $3)
             ORDER BY priority DESC, position DESC LIMIT {limit}"
        );
        let rows = self.requests.query(&sql, &[&<&str>::from(status), &after.priority, &after.position]).await?;
        let position = |row: &Row| CasePosition { priority: row.get("priority"), position: row.get("position") };
        Ok(column(&rows, |row| (id_of(row), case_of(row), position(row))))
    }

    /// Counts no further than `COUNTED_CASES_MAX`.
    pub async fn count_waiting_cases(&self) -> Result<i64, StoreError> {
        let sql = format!(
            "SELECT count(*) FROM (SELECT code FROM abuse_cases WHERE status = 'waiting' LIMIT {COUNTED_CASES_MAX}) AS waiting"
        );
        Ok(self.jobs.query(&sql, &[]).await?[0].get(0))
    }

    pub async fn abuse_reports(&self, ids: &[LinkId]) -> Result<HashMap<LinkId, Vec<AbuseReport>>, StoreError> {
        reports(&mut self.requests.get().await?, ids, report_of).await
    }

    /// Keeps only a reporter's first report on a link.
    pub async fn add_abuse_report(
        &self,
        (domain, code): &LinkId,
        Reporter(reporter): Reporter,
        report: &AbuseReport,
    ) -> Result<(), StoreError> {
        let (code, domain, category): (&str, i32, &str) = (code.as_str(), domain.0 as i32, report.category.into());
        let mut connection = self.requests.get().await?;
        let sql = "INSERT INTO abuse_reports (code, domain_id, reporter, category, details, created_at)
                   VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        let created_at = Time::timestamp(report.created_at);
        connection.query(sql, &[&code, &domain, &reporter, &category, &report.details, &created_at]).await?;

        let sql = format!(
            "DELETE FROM abuse_reports WHERE code = $1 AND domain_id = $2 AND reporter IN (
                 SELECT reporter FROM abuse_reports WHERE code = $1 AND domain_id = $2
                 ORDER BY created_at DESC OFFSET {LINK_REPORTS_MAX})"
        );
        connection.query(&sql, &[&code, &domain]).await.map(drop)
    }
}

impl FeedTransaction {
    pub async fn cases(&mut self, ids: &[LinkId]) -> Result<HashMap<LinkId, ReviewCase>, StoreError> {
        cases(&mut self.connection, ids).await
    }

    pub async fn put_cases(&mut self, cases: &[(LinkId, ReviewCase)]) -> Result<(), StoreError> {
        if cases.is_empty() {
            return Ok(());
        }
        let sql = "INSERT INTO abuse_cases AS stored (code, domain_id, status, priority, content, position, held_blocks)
                   SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6),
                       string_to_array(unnest($7), chr(10))
                   ON CONFLICT (code, domain_id) DO UPDATE
                   SET status = excluded.status, priority = excluded.priority, content = excluded.content,
                       held_blocks = excluded.held_blocks,
                       position = CASE WHEN stored.status = excluded.status THEN stored.position ELSE excluded.position END";
        let codes = column(cases, |((_, code), _)| code.as_str());
        let domains = column(cases, |((domain, _), _)| domain.0 as i32);
        let statuses = column(cases, |(_, case)| <&str>::from(case.status));
        let priorities =
            column(cases, |(_, case)| if case.status == ReviewStatus::Waiting { case.score() as i32 } else { 0 });
        let contents = column(cases, |(_, case)| serde_json::to_string(case).expect("a case is plain data"));
        let positions = self.draw_revs(cases.len()).await?;
        let blocks = column(cases, |(_, case)| Vec::from_iter(case.held_blocks()).join("\n"));
        let params: [&dyn Param; _] = [&codes, &domains, &statuses, &priorities, &contents, &positions, &blocks];
        self.connection.query(sql, &params).await.map(drop)
    }

    /// How many cases have a decision that holds the entry with this `block_key`. Counts no further than 2.
    pub async fn count_cases_holding(&mut self, key: &str) -> Result<usize, StoreError> {
        let sql = "SELECT true FROM abuse_cases WHERE held_blocks @> $1 LIMIT 2";
        Ok(self.connection.query(sql, &[&vec![key]]).await?.len())
    }

    /// Deletes the links' cases, along with their reports and bursts.
    pub async fn delete_cases(&mut self, ids: &[LinkId]) -> Result<(), StoreError> {
        if ids.is_empty() {
            return Ok(());
        }
        let ids = IdSet::of(ids);
        for table in ["abuse_cases", "abuse_reports", "click_bursts"] {
            self.connection.query(&format!("DELETE FROM {table} WHERE {IS_IN_ID_SET}"), &ids.params()).await?;
        }
        Ok(())
    }
}
