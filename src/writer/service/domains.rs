//! Listing, adding, changing and removing domains.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;

use super::auth::Caller;
use super::links::{LinkValidator, mark_other_cases};
use super::settings::{BlocklistIndex, SettingsCache, SettingsSnapshot};
use crate::link::{Domain, DomainId, Host, Schemes, ServedFile, quoted};
use crate::wire::api::{DomainChange, DomainSettings, Domains, IMPORT_ROW_BYTES_MAX, NewDomain, Target};
use crate::writer::error::ServiceError;
use crate::writer::store::Store;

const DOMAINS_MAX: usize = 10_000;
/// The limit on the targets and files of all domains together, which every writer and edge keeps in memory.
/// It is enough for the largest robots.txt on every domain.
const TEXT_BYTES_MAX: usize = 160 << 20;
/// The limit on the JSON of a page's domains. With the rest of the page, the response stays within 4 MiB.
const PAGE_BYTES_MAX: usize = (4 << 20) - 1024;
/// The limit on one domain's JSON, so that its line of an export can be imported.
const DOMAIN_BYTES_MAX: usize = IMPORT_ROW_BYTES_MAX - 1024;
/// How long adding a domain waits for the live edges to receive it, so that links can be created on it at once.
const READY_TIMEOUT: Duration = Duration::from_secs(3);

pub fn unknown(name: &str) -> ServiceError {
    ServiceError::not_found(format!("{} is not a registered domain", quoted(name)))
}

fn find_registered(snapshot: &SettingsSnapshot, name: &str) -> Result<DomainSettings, ServiceError> {
    snapshot.domain(Some(name)).map(|found| (&found.domain).into()).map_err(|_| unknown(name))
}

/// Measuring a full page takes milliseconds, so call this in `block_in_place`.
fn page_from(snapshot: &SettingsSnapshot, first: DomainId) -> Domains {
    let mut page = Domains { public_url: snapshot.public_url.to_string(), domains: Vec::new(), next_cursor: None };
    let mut bytes = 0;
    for domain in snapshot.domains_from(first).filter(|domain| !domain.removed) {
        let settings = DomainSettings::from(domain);
        bytes += serde_json::to_vec(&settings).expect("settings are plain data").len() + ",".len();
        if bytes > PAGE_BYTES_MAX {
            page.next_cursor = Some(domain.id.0.to_string());
            break;
        }
        page.domains.push(settings);
    }
    page
}

/// Manages the domains and their settings.
pub struct DomainService {
    store: Store,
    settings: Arc<SettingsCache>,
    schemes: Arc<Schemes>,
}

impl DomainService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, schemes: Arc<Schemes>) -> Self {
        Self { store, settings, schemes }
    }

    pub async fn list(&self, cursor: Option<&str>) -> Result<Domains, ServiceError> {
        let first = cursor
            .map_or(Ok(0), str::parse)
            .map_err(|_| ServiceError::field("cursor", "pass the next_cursor of the previous page"))?;
        let snapshot = self.settings.refresh().await?;
        Ok(block_in_place(|| page_from(&snapshot, DomainId(first))))
    }

    /// Reads the domain's current settings from the database.
    pub async fn read(&self, name: &str) -> Result<DomainSettings, ServiceError> {
        find_registered(&*self.settings.refresh().await?, name)
    }

    /// The domain's settings as this writer last read them.
    pub fn cached(&self, name: &str) -> Option<DomainSettings> {
        find_registered(&self.settings.get(), name).ok()
    }

    /// A copy of the domains and the blocklist as this writer last read them.
    pub fn snapshot(&self) -> SettingsSnapshot {
        SettingsSnapshot::clone(&self.settings.get())
    }

    /// Whether a domain has this host, even one that has been removed.
    pub fn has_host(&self, host: &Host) -> bool {
        self.settings.get().find(host).is_some()
    }

    /// The hosts on which the caller may create links.
    pub fn hosts_open_to(&self, caller: &Caller) -> Vec<String> {
        let snapshot = self.settings.get();
        let is_open = |domain: &&Domain| !domain.removed && caller.check_domain(domain.id, &snapshot).is_ok();
        snapshot.domains().into_iter().filter(is_open).map(|domain| domain.host.clone()).collect()
    }

    /// Adding a removed domain restores its links, and those of its old settings that `new` leaves out.
    pub async fn add(&self, caller: &Caller, new: NewDomain) -> Result<DomainSettings, ServiceError> {
        let host: Host = new.host.parse().map_err(|cause| ServiceError::field("host", cause))?;
        let add = |snapshot: &SettingsSnapshot| match snapshot.find(&host).map(|found| &found.domain) {
            Some(found) if found.id == DomainId::DEFAULT => Err(ServiceError::field(
                "host",
                "this is the default domain's own host; change its settings under the name `default`",
            )),
            Some(found) if !found.removed => {
                Err(ServiceError::conflict(format!("host: the domain {host} is already registered")))
            }
            Some(removed) => Ok(new.into_change().apply(removed.into())),
            None => Ok(new.into_change().apply(DomainSettings::bare(host.to_string()))),
        };
        let added = self.put_domain(caller, add, false).await?;
        self.wait_until_ready(&added.host).await;
        Ok(added)
    }

    pub async fn wait_until_ready(&self, host: &str) {
        let waiting = async {
            while self
                .settings
                .refresh()
                .await
                .is_ok_and(|snapshot| snapshot.domain(Some(host)).is_ok_and(|found| !found.is_ready))
            {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        let _ = tokio::time::timeout(READY_TIMEOUT, waiting).await;
    }

    pub async fn change(
        &self,
        caller: &Caller,
        name: &str,
        change: DomainChange,
    ) -> Result<DomainSettings, ServiceError> {
        self.put_domain(caller, |snapshot| find_registered(snapshot, name).map(|old| change.apply(old)), false).await
    }

    /// The domain's host then answers 410, and never falls back to the default domain's links. Its settings are kept.
    pub async fn remove(&self, caller: &Caller, name: &str) -> Result<(), ServiceError> {
        let remove = |snapshot: &SettingsSnapshot| match find_registered(snapshot, name)? {
            kept if kept.host == "default" => Err(ServiceError::invalid("the default domain cannot be removed")),
            kept => Ok(kept),
        };
        self.put_domain(caller, remove, true).await.map(drop)
    }

    /// Stores the settings that `decide` returns. They are computed and validated under the feed's lock, so that two
    /// concurrent changes cannot each create half of a redirect loop.
    pub async fn put_domain(
        &self,
        caller: &Caller,
        decide: impl FnOnce(&SettingsSnapshot) -> Result<DomainSettings, ServiceError>,
        removed: bool,
    ) -> Result<DomainSettings, ServiceError> {
        // Refreshed first, so that only what changes during the wait for the lock is read under it.
        let mut snapshot = SettingsSnapshot::clone(&*self.settings.refresh().await?);
        let mut transaction = self.store.begin_change().await?;
        let mut has_more = true;
        while has_more {
            let page = transaction.domains_after(snapshot.domains_rev()).await?;
            snapshot = snapshot.with_domains(page.domains);
            has_more = page.has_more;
        }

        let given = decide(&snapshot)?;
        let host: Host = given.host.parse().map_err(|cause| ServiceError::field("host", cause))?;
        let settings = self.check_domain_settings(&snapshot, caller, &host, given)?;
        check_capacity(&snapshot, &host, &settings)?;
        if let Some(stored) = snapshot.find(&host).filter(|stored| settings.ignore_case && !stored.domain.ignore_case)
            && let Some(conflict) = mark_other_cases(&mut transaction, stored.domain.id).await?
        {
            return Err(conflict);
        }

        transaction.put_domain(caller.actor(), &settings, removed).await?;
        if removed || snapshot.find(&host).is_none() {
            transaction.purge_host(&settings.host, removed).await?;
        }
        for (path, file) in ServedFile::APP_LINK_PATHS {
            let was_link = snapshot.find(&host).is_some_and(|stored| stored.domain.file(file).is_none());
            if was_link && settings.file(file).is_some() {
                transaction.purge_path(&settings.host, path).await?;
            }
        }
        transaction.commit().await?;
        self.settings.refresh().await?;
        Ok(settings)
    }

    /// Validates the settings, and returns them as they are to be stored. A new target that the blocklist covers is
    /// refused, unless `given` already marks it as blocked, as an import may.
    fn check_domain_settings(
        &self,
        snapshot: &SettingsSnapshot,
        caller: &Caller,
        host: &Host,
        mut given: DomainSettings,
    ) -> Result<DomainSettings, ServiceError> {
        for file in ServedFile::ALL {
            if let Some(text) = given.file(file) {
                file.check(text).map_err(|cause| ServiceError::field(file.field(), cause))?;
            }
        }

        let stored_domain = snapshot.find(host).map(|found| DomainSettings::from(&found.domain)).unwrap_or_default();
        // The domain's own host counts as ours when its targets are checked, even if it is not stored yet.
        let snapshot = snapshot.clone().with_placeholder_domain(host);
        let may_be_blocked = std::mem::take(&mut given.blocked);
        for target in Target::ALL {
            // An unchanged target is not validated again, so a block on it does not prevent other changes.
            if let Some(url) = given.target(target).filter(|&url| Some(url) != stored_domain.target(target)) {
                let mut checked_against = snapshot.clone();
                if may_be_blocked.contains(&target) {
                    checked_against.blocklist = BlocklistIndex::default();
                }
                let validator = LinkValidator { snapshot: &checked_against, schemes: &self.schemes, caller };
                let url = validator.destination(target.into(), url, false)?;
                given.set_target(target, Some(url));
            }
            if snapshot.blocks(given.target(target)) {
                given.blocked.push(target);
            }
        }

        // The visitor's path is appended to the URL, so the URL must have a host, and no query or fragment.
        let takes_path = |target: &String| {
            !target.contains(['?', '#']) && target.parse::<url::Url>().is_ok_and(|url| url.is_special())
        };
        if given.keep_path && !given.not_found_url.as_ref().is_some_and(takes_path) {
            return Err(ServiceError::field(
                "keep_path",
                "to keep the path, set not_found_url to an http or https URL with no query or fragment",
            ));
        }
        if serde_json::to_vec(&given).expect("settings are plain data").len() > DOMAIN_BYTES_MAX {
            return Err(ServiceError::invalid("the domain's URLs and files come to over 255 KiB as JSON; shorten one"));
        }
        Ok(given)
    }
}

/// Enforces the limits on domains. Only a change that adds something is refused, so an admin can always get back under
/// a limit.
fn check_capacity(snapshot: &SettingsSnapshot, host: &Host, settings: &DomainSettings) -> Result<(), ServiceError> {
    let stored_domain = snapshot.find(host);
    if stored_domain.is_none() && snapshot.stored_domains().len() > DOMAINS_MAX {
        return Err(ServiceError::field("host", format!("there are already {DOMAINS_MAX} domains")));
    }

    let added_bytes = settings
        .text_bytes()
        .saturating_sub(stored_domain.map_or(0, |stored_domain| stored_domain.domain.text_bytes()));
    let total_bytes: usize = snapshot.stored_domains().map(|stored| stored.domain.text_bytes()).sum();
    if added_bytes > 0 && total_bytes + added_bytes > TEXT_BYTES_MAX {
        let why = "the URLs and files of all domains, removed ones included, would pass 160 MiB; shorten some";
        return Err(ServiceError::invalid(why));
    }
    Ok(())
}
