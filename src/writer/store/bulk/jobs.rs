//! Adding, reading, stopping and forgetting bulk jobs.

use tokio_postgres::Row;

use crate::wire::api::{BULK_REFUSALS_MAX, BulkJob, BulkLeftOut};
use crate::writer::model::{ActiveKey, BulkPlan, OwnerId, UploadedRow};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::{column, time_of};

pub const RUNNING_JOBS_MAX: i64 = 8;
/// How many of an owner's jobs are kept, and for how long.
const KEPT_JOBS_MAX: i64 = 100;
const JOB_AGE_MAX_DAYS: i32 = 30;
/// Holds for a job that has not been confirmed or advanced in time.
pub(super) const IS_ABANDONED: &str = "advanced_at < now() - interval '1 hour'";
/// An admin's job names other owners' links, so the other keys of the admin's owner must not see it or stop it.
const IS_BY_ADMIN: &str = "key_id IN (SELECT id FROM keys WHERE role = 'admin')";
pub(super) const CHUNK_ITEMS: i64 = 1000;
const STATEMENT_ITEMS: usize = 100 * CHUNK_ITEMS as usize;

pub enum JobItems<'a> {
    /// The `seq` of each link, ascending.
    Links(&'a [i64]),
    /// The job is a draft until `confirm_upload`. It replaces the key's earlier draft.
    Upload(&'a [UploadedRow]),
}

fn job_of(row: &Row) -> BulkJob {
    let [matched, processed, changed, refused] =
        ["matched", "processed", "changed", "refused"].map(|name| row.get::<_, i64>(name) as u64);
    BulkJob {
        id: Some(row.get("id")),
        action: row.get::<_, &str>("action").parse().expect("a stored action is known"),
        state: row.get::<_, &str>("state").parse().expect("a stored state is known"),
        dry_run: false,
        matched,
        processed,
        changed,
        unchanged: processed - changed - refused,
        refused,
        refusals: Vec::new(),
        left_out: serde_json::from_str(row.get("left_out")).expect("it is what we wrote"),
        examples: Vec::new(),
        detail: row.get("detail"),
        created_at: time_of(row.get("created_at")),
    }
}

/// Begins a transaction in which the owner may start a job. If too many are running, it begins none and returns false.
async fn begin_if_room(connection: &mut Connection, owner: OwnerId) -> Result<bool, StoreError> {
    // The two-part form of the lock cannot clash with the feed's.
    let lock = format!("SELECT pg_advisory_xact_lock(hashtext('bulk_jobs'), hashint8({}))", owner.0);
    connection.begin(&lock).await?;
    let sql = "SELECT count(*) FROM bulk_jobs WHERE owner_id = $1 AND state = 'running'";
    let has_room = connection.query(sql, &[&owner.0]).await?[0].get::<_, i64>(0) < RUNNING_JOBS_MAX;
    if !has_room {
        connection.roll_back().await?;
    }
    Ok(has_room)
}

fn insert_items_sql(column: &str) -> String {
    format!(
        "INSERT INTO bulk_items (job_id, start, {column})
         SELECT $1, $2 + (place - 1) / {CHUNK_ITEMS} * {CHUNK_ITEMS}, array_agg(item ORDER BY place)
         FROM unnest($3) WITH ORDINALITY AS given (item, place) GROUP BY (place - 1) / {CHUNK_ITEMS}"
    )
}

impl Store {
    /// Returns the job's id, or `None` if the key's owner has too many jobs running.
    pub async fn add_job(
        &self,
        key: &ActiveKey,
        plan: &BulkPlan,
        items: JobItems<'_>,
        left_out: &BulkLeftOut,
    ) -> Result<Option<i64>, StoreError> {
        let (state, matched, uploaded) = match items {
            JobItems::Links(seqs) => ("running", seqs.len(), Vec::new()),
            JobItems::Upload(rows) => {
                ("draft", rows.len(), column(rows, |row| serde_json::to_string(row).expect("a row is plain data")))
            }
        };
        let (owner, mut connection) = (key.grant.owner, self.requests.get().await?);
        if !begin_if_room(&mut connection, owner).await? {
            return Ok(None);
        }

        let sql = format!(
            "DELETE FROM bulk_jobs WHERE owner_id = $1 AND state <> 'running' AND (state = 'draft' AND $3 = 'draft' AND key_id = $2
                 OR id <= (SELECT id FROM bulk_jobs WHERE owner_id = $1 ORDER BY id DESC OFFSET {KEPT_JOBS_MAX} - 1 LIMIT 1))"
        );
        connection.query(&sql, &[&owner.0, &key.id.0, &state]).await?;

        let sql = "INSERT INTO bulk_jobs (key_id, owner_id, action, state, plan, matched, left_out)
                   VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id";
        let left_out = serde_json::to_string(left_out).expect("it is plain data");
        let (action, json) =
            (plan.work.action().to_string(), serde_json::to_string(plan).expect("a plan is plain data"));
        let rows =
            connection.query(sql, &[&key.id.0, &owner.0, &action, &state, &json, &(matched as i64), &left_out]).await?;
        let id: i64 = rows[0].get(0);

        if let JobItems::Links(seqs) = items {
            for (start, seqs) in (0i64..).step_by(STATEMENT_ITEMS).zip(seqs.chunks(STATEMENT_ITEMS)) {
                connection.query(&insert_items_sql("seqs"), &[&id, &start, &seqs.to_vec()]).await?;
            }
        } else {
            connection.query(&insert_items_sql("uploaded_rows"), &[&id, &0i64, &uploaded]).await?;
        }
        connection.commit("").await.map(|()| Some(id))
    }

    /// Starts the key's draft, if it still is one. Returns false if the key's owner has too many jobs running.
    pub async fn confirm_upload(&self, key: &ActiveKey, id: i64) -> Result<bool, StoreError> {
        let mut connection = self.requests.get().await?;
        if !begin_if_room(&mut connection, key.grant.owner).await? {
            return Ok(false);
        }
        let sql = "UPDATE bulk_jobs SET state = 'running', advanced_at = now(), not_before = now()
                   WHERE id = $1 AND key_id = $2 AND state = 'draft'";
        connection.query(sql, &[&id, &key.id.0]).await?;
        connection.commit("").await.map(|()| true)
    }

    /// The job, without its refusals, if it is `owner`'s and not an admin's. With `None` it may be anyone's.
    pub async fn job(&self, id: i64, owner: Option<OwnerId>) -> Result<Option<BulkJob>, StoreError> {
        let sql = format!(
            "SELECT * FROM bulk_jobs
             WHERE id = $1 AND state <> 'draft' AND ($2 IS NULL OR owner_id = $2 AND NOT {IS_BY_ADMIN})"
        );
        Ok(self.requests.query(&sql, &[&id, &owner.map(|owner| owner.0)]).await?.first().map(job_of))
    }

    pub async fn add_refusals(&self, job: &mut BulkJob) -> Result<(), StoreError> {
        if job.refused > 0 {
            let sql = format!(
                "SELECT refusal FROM bulk_results, unnest(refusals) WITH ORDINALITY AS listed (refusal, place)
                 WHERE job_id = $1 AND start < $2 ORDER BY start, place LIMIT {BULK_REFUSALS_MAX}"
            );
            let rows = self.requests.query(&sql, &[&job.id, &(job.processed as i64)]).await?;
            job.refusals = column(&rows, |row| serde_json::from_str(row.get(0)).expect("it is what we wrote"));
        }
        Ok(())
    }

    pub async fn jobs_of(&self, owner: OwnerId, for_admin: bool) -> Result<Vec<BulkJob>, StoreError> {
        let sql = format!(
            "SELECT * FROM bulk_jobs WHERE owner_id = $1 AND state <> 'draft' AND ($2 OR NOT {IS_BY_ADMIN}) ORDER BY id DESC"
        );
        Ok(column(&self.requests.query(&sql, &[&owner.0, &for_admin]).await?, job_of))
    }

    /// The `seq` of each link that the job has changed.
    pub async fn changed_by_job(&self, id: i64) -> Result<Vec<i64>, StoreError> {
        let rows = self.requests.query("SELECT changed_seqs FROM bulk_results WHERE job_id = $1", &[&id]).await?;
        Ok(rows.iter().flat_map(|row| row.get::<_, Vec<i64>>(0)).collect())
    }

    /// No batch of the job commits after this returns.
    pub async fn stop_job(&self, id: i64, why: &str) -> Result<(), StoreError> {
        let sql =
            "UPDATE bulk_jobs SET state = 'stopped', plan = NULL, detail = $2 WHERE id = $1 AND state = 'running'";
        self.requests.commit(sql, &[&id, &why]).await.map(drop)
    }

    /// Deletes old jobs and drafts, and the items of jobs that have ended. Returns whether more may be left.
    pub async fn delete_old_jobs(&self) -> Result<bool, StoreError> {
        const JOBS_MAX: usize = 20;
        let old_jobs = format!(
            "DELETE FROM bulk_jobs WHERE id IN (SELECT id FROM bulk_jobs WHERE state = 'draft' AND {IS_ABANDONED}
                 OR advanced_at < now() - interval '{JOB_AGE_MAX_DAYS} days' LIMIT {JOBS_MAX}) RETURNING true"
        );
        let used_items = format!(
            "DELETE FROM bulk_items WHERE job_id IN (SELECT id FROM bulk_jobs JOIN bulk_items ON job_id = id AND start = 0
                 WHERE state IN ('done', 'stopped') LIMIT {JOBS_MAX}) RETURNING true"
        );
        let mut has_more = false;
        for sql in [old_jobs, used_items] {
            has_more |= self.jobs.query(&sql, &[]).await?.len() >= JOBS_MAX;
        }
        Ok(has_more)
    }
}
