//! Adding, changing and removing domains.

use std::time::Duration;

use super::Writer;
use super::caller::Caller;
use super::site::Site;
use crate::link::{DomainId, Host};
use crate::protocol::Problem;
use crate::protocol::api::{DomainChange, DomainSettings};

const DOMAINS_MAX: usize = 10_000;
const ROBOTS_BYTES_MAX: usize = 16 * 1024;
/// How long adding a domain waits for the live edges to have it, so that it takes links at once.
const READY_PATIENCE: Duration = Duration::from_secs(3);

pub fn unknown(name: &str) -> Problem {
    Problem::new(404, format!("{name:.80?} is not a registered domain"))
}

pub fn existing(site: &Site, name: &str) -> Result<DomainSettings, Problem> {
    site.domain(Some(name)).map(|found| (&found.domain).into()).map_err(|_| unknown(name))
}

impl Writer {
    pub(super) async fn add_domain(&self, caller: &Caller, new: DomainSettings) -> Result<DomainSettings, Problem> {
        let host: Host = new.host.parse().map_err(|cause| Problem::field("host", cause))?;
        let add = |site: &Site| match site.find(&host).map(|found| &found.domain) {
            Some(found) if found.id == DomainId::DEFAULT => {
                Err(Problem::field("host", "it is the default domain's own; change that under the name `default`"))
            }
            Some(found) if !found.removed => Err(Problem::new(409, format!("host: {host} is already registered"))),
            None if site.domains().len() > DOMAINS_MAX => {
                Err(Problem::field("host", format!("there are already {DOMAINS_MAX} domains")))
            }
            _ => Ok(DomainSettings { host: host.to_string(), ..new }),
        };
        let added = self.put_domain(caller, add, false).await?;
        self.until_ready(&added.host).await;
        Ok(added)
    }

    pub(super) async fn until_ready(&self, host: &str) {
        let waiting = async {
            while self.site.refresh().await.is_ok_and(|site| site.domain(Some(host)).is_ok_and(|found| !found.is_ready))
            {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        let _ = tokio::time::timeout(READY_PATIENCE, waiting).await;
    }

    pub(super) async fn change_domain(
        &self,
        caller: &Caller,
        name: &str,
        change: DomainChange,
    ) -> Result<DomainSettings, Problem> {
        self.put_domain(caller, |site| existing(site, name).map(|old| change.apply(old)), false).await
    }

    /// Its host then answers 410, and never falls back to the default domain's links.
    pub(super) async fn remove_domain(&self, caller: &Caller, name: &str) -> Result<(), Problem> {
        let remove = |site: &Site| match existing(site, name)?.host {
            host if host == "default" => Err(Problem::new(400, "the default domain cannot be removed")),
            host => Ok(DomainSettings { host, ..DomainSettings::default() }),
        };
        self.put_domain(caller, remove, true).await.map(drop)
    }

    /// Decides and checks under the feed's lock, so that two changes cannot each make half of a loop.
    pub(super) async fn put_domain(
        &self,
        caller: &Caller,
        decide: impl FnOnce(&Site) -> Result<DomainSettings, Problem>,
        removed: bool,
    ) -> Result<DomainSettings, Problem> {
        let mut change = self.store.begin_change().await?;
        let before = Site::clone(&self.site.get()).with_domains(change.domains().await?);
        let given = decide(&before)?;
        if given.robots_txt.as_ref().is_some_and(|text| text.len() > ROBOTS_BYTES_MAX || text.contains('\0')) {
            return Err(Problem::field("robots_txt", "it must be text of at most 16 KiB"));
        }
        // Stored bare first, so that its own host counts as ours when its targets are checked.
        change.put_domain(&DomainSettings { host: given.host.clone(), ..DomainSettings::default() }, removed).await?;
        let site = Site::clone(&self.site.get()).with_domains(change.domains().await?);
        let target = |field, url: Option<String>| {
            url.map(|url| self.rules(&site, caller).destination(field, &url, false)).transpose()
        };
        let settings = DomainSettings {
            root_url: target("root_url", given.root_url)?,
            not_found_url: target("not_found_url", given.not_found_url)?,
            ..given
        };
        // The path is added to the text, so the text must already be past the host and not yet in a query.
        let takes_path = |target: &String| {
            !target.contains(['?', '#']) && target.parse::<url::Url>().is_ok_and(|url| url.is_special())
        };
        if settings.keep_path && !settings.not_found_url.as_ref().is_some_and(takes_path) {
            return Err(Problem::field(
                "keep_path",
                "it needs a not_found_url that is http or https, with no query or fragment",
            ));
        }
        change.put_domain(&settings, removed).await?;
        if removed || settings.host.parse().is_ok_and(|host| before.find(&host).is_none()) {
            change.purge_host(&settings.host, removed).await?;
        }
        change.commit().await?;
        self.site.refresh().await?;
        Ok(settings)
    }
}
