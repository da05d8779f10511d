//! Starting, following and stopping bulk jobs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::selection::{Selector, host_and_port, job_owner, named_owner};
use crate::link::time::Time;
use crate::link::{NO_DESTINATION, Schemes, labels};
use crate::wire::api::{
    BulkChange, BulkEdit, BulkFilter, BulkJob, BulkOnlyChange, BulkSelection, BulkState, LinkChange,
};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{BulkEditPlan, BulkPlan, BulkWork, LinkContent, OwnerId};
use crate::writer::service::abuse::Screener;
use crate::writer::service::auth::{Caller, RateLimits};
use crate::writer::service::links::{HashPool, LinkValidator};
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::store::{JobItems, RUNNING_JOBS_MAX, Store};

/// An edge gives a request 20 s, of which it may spend 5 s in its caller's queue.
const SELECTION_TIME_MAX: Duration = Duration::from_secs(12);
const POLL_INTERVAL_MAX: Duration = Duration::from_millis(200);
const EXAMPLES_MAX: usize = 10;
/// The filter has a `destination_host` too.
const NEW_HOST: &str = "set.destination_host";

pub fn too_many_jobs() -> ServiceError {
    let why = format!("you have {RUNNING_JOBS_MAX} bulk changes running; wait for one to end, or stop one");
    ServiceError::new(ErrorKind::RateLimited { retry_after_seconds: 5 }, why)
}

/// Any other change could be refused for a prefix and made for the links below it, which would split them.
fn is_whole_handover(filter: &BulkFilter, set: &BulkChange) -> bool {
    BulkFilter { owner: None, domain: None, all: false, ..filter.clone() } == BulkFilter::default()
        && BulkOnlyChange { owner: None, ..set.bulk.clone() } == BulkOnlyChange::default()
        && set.link == LinkChange::default()
}

pub struct BulkService {
    pub store: Store,
    pub settings: Arc<SettingsCache>,
    pub schemes: Arc<Schemes>,
    pub screener: Arc<Screener>,
    pub passwords: Arc<HashPool>,
    pub limits: Arc<RateLimits>,
    /// Wakes this writer's runner.
    pub new_job: Arc<Notify>,
}

impl BulkService {
    pub async fn edit(&self, caller: &Caller, request: BulkEdit) -> Result<BulkJob, ServiceError> {
        let BulkEdit { filter, set, dry_run, max_matched } = request;
        let snapshot = self.settings.get_with_domains([filter.domain.as_deref()]).await?;
        let is_whole_handover = is_whole_handover(&filter, &set);
        let plan = BulkEditPlan { is_whole_handover, ..self.plan_edit(caller, &snapshot, set).await? };
        self.start(caller, BulkWork::Edit(plan.into()), BulkSelection { filter, dry_run, max_matched }).await
    }

    pub async fn delete(&self, caller: &Caller, request: BulkSelection) -> Result<BulkJob, ServiceError> {
        self.start(caller, BulkWork::Delete, request).await
    }

    pub async fn restore(&self, caller: &Caller, request: BulkSelection) -> Result<BulkJob, ServiceError> {
        self.start(caller, BulkWork::Restore, request).await
    }

    /// Refuses what would be wrong for every link, and hashes a password once for all of them.
    async fn plan_edit(
        &self,
        caller: &Caller,
        snapshot: &SettingsSnapshot,
        set: BulkChange,
    ) -> Result<BulkEditPlan, ServiceError> {
        if set == BulkChange::default() {
            return Err(ServiceError::field("set", "say what to change"));
        }
        let BulkChange { link: mut change, bulk } = set;
        let new_owner = match &bulk.owner {
            None => None,
            Some(_) if !caller.is_admin() => {
                return Err(ServiceError::forbidden("set.owner: only an admin can hand links to another owner"));
            }
            Some(name) => Some(named_owner(&self.store, "set.owner", name).await?),
        };
        if new_owner == Some(OwnerId::ANONYMOUS) {
            return Err(ServiceError::field("set.owner", "links can be handed only to an owner who can have a key"));
        }

        let new_address = bulk.destination_host.as_deref().map(|text| host_and_port(NEW_HOST, text)).transpose()?;
        if new_address.is_some() && change.long_url.is_some() {
            return Err(ServiceError::field(NEW_HOST, "give either destination_host or long_url"));
        }
        let validator = LinkValidator { snapshot, schemes: &self.schemes, caller };
        if let Some((host, _)) = &new_address {
            validator.destination(NEW_HOST, &format!("https://{host}/"), true)?;
        }

        let tags = |field, given: Option<Vec<String>>| {
            labels::tags(&given.unwrap_or_default()).map_err(|cause| ServiceError::field(field, cause))
        };
        let (add_tags, remove_tags) = (tags("add_tags", bulk.add_tags)?, tags("remove_tags", bulk.remove_tags)?);

        let password = change.password.take_if(|password| password.is_some()).flatten();
        let checked = validator.check(change.clone())?;
        let urls = checked.destinations();
        // Only a link's own rules can allow it to have no destination. Any other error in a blank link is the change's.
        if change.long_url.as_deref() != Some(NO_DESTINATION) {
            let mut sample = LinkContent { long_url: Some("https://example.com/".into()), ..validator.blank(true) };
            validator.apply(checked, &mut sample)?;
        }

        // Even a dry run asks Safe Browsing and hashes the password, as a single edit does.
        if !urls.is_empty() || password.is_some() {
            self.limits.charge_links(caller, 1).await?;
        }
        let urls = Vec::from_iter(urls.iter().map(|(field, url)| (*field, url.as_str())));
        for verdict in self.screener.screen(caller, &[urls]).await? {
            verdict?;
        }
        let password_hash = match password {
            Some(password) => Some(self.passwords.hash(caller, password, rand::random()).await?),
            None => None,
        };

        Ok(BulkEditPlan {
            change,
            password_hash,
            new_port: new_address.as_ref().and_then(|(_, port)| *port),
            new_host: new_address.map(|(host, _)| host.to_string()),
            add_tags,
            remove_tags,
            new_owner,
            is_whole_handover: false,
        })
    }

    async fn start(&self, caller: &Caller, work: BulkWork, request: BulkSelection) -> Result<BulkJob, ServiceError> {
        let BulkSelection { filter, dry_run, max_matched } = request;
        let snapshot = self.settings.refresh().await?;
        let selector = Selector { store: &self.store, snapshot: &snapshot, caller, filter: &filter };
        let selection = selector.resolve(matches!(work, BulkWork::Restore)).await?;
        let is_handover = matches!(&work, BulkWork::Edit(plan) if plan.new_owner.is_some());
        let (seqs, left_out) = selector.select(&selection, is_handover, Instant::now() + SELECTION_TIME_MAX).await?;

        let matched = seqs.len() as u64;
        if let Some(max) = max_matched.filter(|&max| matched > max) {
            let why = format!("nothing was changed, because {matched} links match now, and {max} were expected");
            return Err(ServiceError::conflict(why));
        }
        let mut job = BulkJob {
            id: None,
            action: work.action(),
            state: BulkState::Done,
            dry_run,
            matched,
            processed: 0,
            changed: 0,
            unchanged: 0,
            refused: 0,
            refusals: Vec::new(),
            left_out,
            examples: Vec::new(),
            detail: None,
            created_at: Time::now(),
        };
        if dry_run || seqs.is_empty() {
            let first = self.store.link_batch(&seqs[..seqs.len().min(EXAMPLES_MAX)], false).await?.links;
            job.examples = first.iter().map(|(_, link)| snapshot.short_url(link.domain, &link.code)).collect();
            return Ok(job);
        }

        let request_host = caller.origin.request_host.as_ref().map(ToString::to_string);
        let (key, plan) = (caller.key().expect("a member has a key"), BulkPlan { work, selection, request_host });
        let id =
            self.store.add_job(key, &plan, JobItems::Links(&seqs), &job.left_out).await?.ok_or_else(too_many_jobs)?;
        self.new_job.notify_one();
        Ok(BulkJob { id: Some(id), state: BulkState::Running, ..job })
    }

    /// The job once it has ended, or as it is at the deadline. It has been stored, so a failure to read it is no error.
    pub async fn wait(&self, mut job: BulkJob, deadline: Instant) -> BulkJob {
        let mut pause = Duration::from_millis(10);
        while let Some(id) = job.id.filter(|_| job.state == BulkState::Running && Instant::now() + pause < deadline) {
            sleep(pause).await;
            pause = POLL_INTERVAL_MAX.min(pause * 3 / 2);
            if let Ok(Some(now)) = self.store.job(id, None).await {
                job = now;
            }
        }
        let _ = self.store.add_refusals(&mut job).await;
        job
    }

    pub async fn read(&self, caller: &Caller, id: &str) -> Result<BulkJob, ServiceError> {
        let unknown = || ServiceError::not_found("there is no such bulk job");
        let id = id.parse().map_err(|_| unknown())?;
        let mut job = self.store.job(id, job_owner(caller)).await?.ok_or_else(unknown)?;
        self.store.add_refusals(&mut job).await?;
        Ok(job)
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<BulkJob>, ServiceError> {
        Ok(self.store.jobs_of(caller.owner(), caller.is_admin()).await?)
    }

    pub async fn stop(&self, caller: &Caller, id: &str) -> Result<BulkJob, ServiceError> {
        let stored = self.read(caller, id).await?.id.expect("a stored job has an id");
        self.store.stop_job(stored, "it was stopped on request").await?;
        self.read(caller, id).await
    }
}
