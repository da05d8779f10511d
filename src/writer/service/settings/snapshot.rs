//! A snapshot of the domains and the blocklist, which every new link is checked against.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use url::Url;

use super::blocklist::BlocklistIndex;
use crate::link::time::Time;
use crate::link::{Code, Domain, DomainId, Host, PublicUrl, quoted};
use crate::wire::api::{Link, LinkState};
use crate::writer::error::ServiceError;
use crate::writer::model::{StoredDomain, StoredLink};
use crate::writer::store::SettingsVersions;

/// Cloning is cheap: clones share their domains, so changing one domain copies no other domain's settings.
#[derive(Clone)]
pub struct SettingsSnapshot {
    pub public_url: PublicUrl,
    pub versions: SettingsVersions,
    pub blocklist: BlocklistIndex,
    domains: Arc<BTreeMap<DomainId, Arc<StoredDomain>>>,
    ids_by_host: Arc<HashMap<Arc<str>, DomainId>>,
    domains_rev: i64,
}

impl SettingsSnapshot {
    pub(super) fn empty(public_url: PublicUrl) -> Self {
        Self {
            public_url,
            versions: SettingsVersions::default(),
            blocklist: BlocklistIndex::default(),
            domains: Arc::default(),
            ids_by_host: Arc::default(),
            domains_rev: 0,
        }
    }

    pub(super) fn without_domains(self) -> Self {
        Self { domains: Arc::default(), ids_by_host: Arc::default(), domains_rev: 0, ..self }
    }

    pub(super) fn shared_domain(&self, id: DomainId) -> Option<&Arc<StoredDomain>> {
        self.domains.get(&id)
    }

    /// Adds these domains, or replaces those with their ids.
    pub fn with_domains(mut self, domains: Vec<StoredDomain>) -> Self {
        for stored in domains {
            self.insert(Arc::new(stored));
        }
        self
    }

    pub(super) fn insert(&mut self, stored: Arc<StoredDomain>) {
        let Domain { id, host, .. } = &stored.domain;
        if !self.domains.contains_key(id) {
            Arc::make_mut(&mut self.ids_by_host).insert(host.as_str().into(), *id);
        }
        self.domains_rev = self.domains_rev.max(stored.rev);
        Arc::make_mut(&mut self.domains).insert(*id, stored);
    }

    /// The snapshot as it would be if `host` were registered, for validation and dry runs.
    pub fn with_placeholder_domain(self, host: &Host) -> Self {
        if self.find(host).is_some() {
            return self;
        }
        let id = DomainId(i32::MAX as u32 - self.domains.len() as u32);
        let domain = Domain { id, host: host.to_string(), ..Domain::default() };
        self.with_domains(vec![StoredDomain { domain, rev: 0, is_ready: true }])
    }

    /// The revision of the last domain to change.
    pub fn domains_rev(&self) -> i64 {
        self.domains_rev
    }

    /// Whether the blocklist covers a domain's target.
    pub fn blocks(&self, target: Option<&str>) -> bool {
        target.is_some_and(|text| text.parse().is_ok_and(|url| self.blocklist.covers_stored(text, &url)))
    }

    pub fn check_not_paused(&self) -> Result<(), ServiceError> {
        let why = "creating links is paused, because an edge holds links that the database lacks; an admin should run `carom edges`";
        if self.versions.creates_paused { Err(ServiceError::unavailable(why)) } else { Ok(()) }
    }

    /// The domain with this host, even if it has been removed.
    pub fn find(&self, host: &Host) -> Option<&StoredDomain> {
        let id = if Host::of(self.public_url.url()).as_ref() == Some(host) {
            DomainId::DEFAULT
        } else {
            *self.ids_by_host.get(host.as_str())?
        };
        self.domains.get(&id).map(Arc::as_ref)
    }

    /// The domain that a caller names. `None` means the default domain.
    pub fn domain(&self, name: Option<&str>) -> Result<&StoredDomain, ServiceError> {
        let Some(name) = name else { return Ok(&self.domains[&DomainId::DEFAULT]) };
        let found = self
            .find(&name.parse().map_err(|cause| ServiceError::field("domain", cause))?)
            .filter(|found| !found.domain.removed);
        found.ok_or_else(|| {
            ServiceError::field(
                "domain",
                format!("{} is not a registered domain; an admin can add it with `carom domains add`", quoted(name)),
            )
        })
    }

    /// The domain on which a caller looks for links. Those of a removed domain can still be managed.
    pub fn domain_of_links(&self, name: Option<&str>) -> Result<DomainId, ServiceError> {
        match name.and_then(|name| self.find(&name.parse().ok()?)) {
            Some(found) => Ok(found.domain.id),
            None => self.domain(name).map(|found| found.domain.id),
        }
    }

    /// The named domain, if it accepts new links.
    pub fn open_domain(&self, name: Option<&str>) -> Result<DomainId, ServiceError> {
        let found = self.domain(name)?;
        found.is_ready.then_some(found.domain.id).ok_or_else(|| {
            ServiceError::unavailable(
                "domain: the domain is new, and some edge has not received it yet; try again shortly",
            )
        })
    }

    /// All domains, removed or not, in the order of their ids.
    pub fn stored_domains(&self) -> impl ExactSizeIterator<Item = &StoredDomain> {
        self.domains.values().map(Arc::as_ref)
    }

    /// The domains from `first` on, removed or not, in the order of their ids.
    pub fn domains_from(&self, first: DomainId) -> impl Iterator<Item = &Domain> {
        self.domains.range(first..).map(|(_, stored)| &stored.domain)
    }

    pub fn domains(&self) -> Vec<&Domain> {
        self.domains_from(DomainId::DEFAULT).collect()
    }

    /// `None` for the default domain.
    pub fn host(&self, id: DomainId) -> Option<&str> {
        self.domains.get(&id).filter(|_| id != DomainId::DEFAULT).map(|stored| stored.domain.host.as_str())
    }

    pub fn knows(&self, id: DomainId) -> bool {
        self.domains.contains_key(&id)
    }

    pub fn ignores_case(&self, id: DomainId) -> bool {
        self.domains.get(&id).is_some_and(|stored| stored.domain.ignore_case)
    }

    /// The domain of ours that would serve `url`, if any. `request_host` counts as another name for the default domain.
    pub fn domain_serving(&self, url: &Url, request_host: Option<&PublicUrl>) -> Option<&Domain> {
        let registered = || {
            Host::of(url)
                .filter(|_| matches!(url.scheme(), "http" | "https"))
                .and_then(|host| self.ids_by_host.get(host.as_str()))
        };
        let id = match registered().filter(|&&id| id != DomainId::DEFAULT) {
            Some(&id) => id,
            None if self.public_url.serves(url) || request_host.is_some_and(|ours| ours.serves(url)) => {
                DomainId::DEFAULT
            }
            None => return None,
        };
        Some(&self.domains[&id].domain)
    }

    /// Whether opening `url` could get another redirect from us, and so could close a loop. A link may lead to a
    /// domain's front page, unless that leads back to us.
    pub fn may_redirect(&self, url: &Url, request_host: Option<&PublicUrl>, allows_front_page: bool) -> bool {
        let Some(domain) = self.domain_serving(url, request_host) else { return false };
        let leads_back = || {
            domain
                .stored_root_url()
                .and_then(|root| root.parse().ok())
                .is_some_and(|root| self.may_redirect(&root, None, false))
        };
        match url.path() {
            "/" => !allows_front_page || leads_back(),
            path => {
                !Code::is_reserved(&path[1..])
                    || !Code::is_reserved(&percent_decode_str(&path[1..]).decode_utf8_lossy())
            }
        }
    }

    pub fn short_url(&self, domain: DomainId, code: &Code) -> String {
        match (self.host(domain), self.public_url.url()) {
            (None, _) => format!("{}/{}", self.public_url, code.as_path()),
            (Some(host), ours) => format!(
                "{}://{host}{}/{}",
                ours.scheme(),
                ours.port().map(|port| format!(":{port}")).unwrap_or_default(),
                code.as_path()
            ),
        }
    }

    pub fn to_api_link(&self, link: StoredLink) -> Link {
        let restorable_until = link.restorable_until();
        let StoredLink { domain, code, content, clicks, .. } = link;
        let is_removed = self.domains.get(&domain).is_some_and(|stored| stored.domain.removed);
        let state = match content.state(Time::now()) {
            own @ (LinkState::Deleted | LinkState::Blocked | LinkState::Disabled) => own,
            _ if is_removed => LinkState::DomainRemoved,
            own => own,
        };
        let has_warning_page = content.shows_warning();
        let advisory =
            content.destinations().filter(|_| content.blocked).find_map(|(_, url)| self.blocklist.advisory(url));

        Link {
            short_url: self.short_url(domain, &code),
            short_code: code.to_string(),
            restorable_until,
            advisory,
            long_url: content.long_url.unwrap_or_default(),
            custom_alias: content.is_alias.then(|| code.to_string()),
            domain: self.host(domain).map(Into::into),
            title: content.title,
            tags: content.tags,
            disabled: content.disabled,
            locked: content.locked,
            has_warning_page,
            clicks_used: content.options.max_clicks.map(|_| content.clicks_used),
            click_count: clicks + content.imported_clicks,
            ..Link::with_options(content.options, content.created_at, state)
        }
    }
}
