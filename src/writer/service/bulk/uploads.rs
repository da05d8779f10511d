//! Importing an uploaded file: a dry run at once, and a bulk job once the user has confirmed it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::requests::too_many_jobs;
use super::selection::job_owner;
use super::upload_batch::import_rows;
use super::upload_file::{UploadOptions, read_file_apart};
use crate::admission::{Admission, CallerId, Concurrency, Work};
use crate::link::Host;
use crate::wire::api::{BulkJob, BulkLeftOut, BulkRefusal, ImportMode, REQUEST_PASSWORDS_MAX};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{BulkPlan, BulkWork, Selection, UploadedRow};
use crate::writer::service::auth::Caller;
use crate::writer::service::import::Importer;
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{JobItems, Store};

/// The dry run has all of a file's links in memory, and must end within one request.
pub const UPLOAD_LINKS_MAX: usize = 20_000;
const CONCURRENT_UPLOADS_MAX: usize = 2;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// What importing a file would do.
pub struct UploadPreview {
    /// The job to confirm. `None` if it would change nothing.
    pub job: Option<i64>,
    pub format: String,
    pub created: usize,
    pub updated: usize,
    pub unchanged: usize,
    pub refusals: Vec<BulkRefusal>,
    pub notes: Vec<String>,
    /// What is left out of rows that are imported, with their lines.
    pub losses: BTreeMap<String, BTreeSet<u64>>,
}

pub struct UploadService {
    store: Store,
    settings: Arc<SettingsCache>,
    importer: Arc<Importer>,
    new_job: Arc<Notify>,
    /// A key has one upload read at a time, so that it cannot take every slot.
    callers: Admission,
    slots: Semaphore,
}

impl UploadService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, importer: Arc<Importer>, new_job: Arc<Notify>) -> Self {
        let one = Concurrency { small_creates: 0, others: 1 };
        let (callers, slots) = (Admission::new(one, one), Semaphore::new(CONCURRENT_UPLOADS_MAX));
        Self { store, settings, importer, new_job, callers, slots }
    }

    pub async fn preview(
        &self,
        caller: &Caller,
        bytes: &[u8],
        mut options: UploadOptions,
    ) -> Result<UploadPreview, ServiceError> {
        let key = caller.key().expect("a member has a key");
        let turn = self.callers.admit(CallerId::Key(key.id.0), Work::Other { body_bytes: 0 }).await;
        let _turn =
            turn.map_err(|full| ServiceError::new(ErrorKind::RateLimited { retry_after_seconds: 1 }, full.detail))?;
        let busy = |_| ServiceError::unavailable("other files are being read; try again shortly");
        let _slot = timeout(QUEUE_TIMEOUT, self.slots.acquire()).await.map_err(busy)?;

        let snapshot = self.settings.refresh().await?;
        let own_host = Host::of(snapshot.public_url.url()).map(|host| host.to_string());
        options.reading.own_hosts =
            snapshot.domains().iter().map(|domain| domain.host.clone()).chain(own_host).collect();
        let mut file = block_in_place(|| read_file_apart(bytes, &mut options, UPLOAD_LINKS_MAX))
            .map_err(|cause| ServiceError::field("file", format!("{cause:#}")))?;
        self.hash_passwords(caller, &mut file.rows).await?;

        let mode = ImportMode { dry_run: true, overwrite: options.overwrite, create_domains: false };
        let trial = import_rows(&self.importer, caller, &file.rows, mode).await?;

        let mut job = None;
        if trial.created + trial.updated > 0 {
            let plan = BulkPlan {
                work: BulkWork::Import { overwrite: options.overwrite },
                selection: Selection::default(),
                request_host: caller.origin.request_host.as_ref().map(ToString::to_string),
            };
            let added = self.store.add_job(key, &plan, JobItems::Upload(&file.rows), &BulkLeftOut::default()).await?;
            job = Some(added.ok_or_else(too_many_jobs)?);
        }
        Ok(UploadPreview {
            job,
            format: file.format,
            created: trial.created,
            updated: trial.updated,
            unchanged: file.rows.len() - trial.created - trial.updated - trial.refusals.len(),
            refusals: trial.refusals,
            notes: file.notes,
            losses: file.losses.into_iter().map(|(what, lines)| (what.into(), lines)).chain(trial.remarks).collect(),
        })
    }

    /// The rows wait in the database, where no password may be.
    async fn hash_passwords(&self, caller: &Caller, rows: &mut [UploadedRow]) -> Result<(), ServiceError> {
        if rows.iter().flat_map(|row| &row.link).filter(|link| link.password.is_some()).count() > REQUEST_PASSWORDS_MAX
        {
            let why = format!("an upload may have at most {REQUEST_PASSWORDS_MAX} passwords; use `carom import`");
            return Err(ServiceError::field("file", why));
        }

        for row in rows {
            let Ok(link) = &mut row.link else { continue };
            match self.importer.hash_password(caller, link).await {
                Err(error) if error.kind == ErrorKind::InvalidField("password") => row.link = Err(error.message),
                hashed => hashed?,
            }
        }
        Ok(())
    }

    /// Confirming twice starts one job.
    pub async fn confirm(&self, caller: &Caller, id: &str) -> Result<BulkJob, ServiceError> {
        let gone = || ServiceError::not_found("that upload is no longer kept; upload the file again");
        let id = id.parse().map_err(|_| gone())?;
        if !self.store.confirm_upload(caller.key().expect("a member has a key"), id).await? {
            return Err(too_many_jobs());
        }
        self.new_job.notify_one();
        self.store.job(id, job_owner(caller)).await?.ok_or_else(gone)
    }
}
