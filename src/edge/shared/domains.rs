//! Finding a request's domain from its host.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::link::{Domain, DomainId, HOST_BYTES_MAX, bare_host};

/// A domain as the serving loops see it. What every request needs is copied here, so that a redirect follows no
/// further pointer.
#[derive(Clone, Default)]
pub struct ServedDomain {
    pub id: DomainId,
    pub removed: bool,
    pub has_app_links: bool,
    /// Shared with the table and with other versions of `Domains`, so each text is in memory once.
    pub domain: Arc<Domain>,
    /// The host of the domain's "not found" URL.
    pub not_found_host: Arc<str>,
}

#[derive(Clone, Default)]
pub struct Domains {
    default: ServedDomain,
    by_host: HashMap<Arc<[u8]>, ServedDomain>,
}

impl ServedDomain {
    fn new(domain: Arc<Domain>) -> Self {
        let not_found: Option<url::Url> = domain.not_found_url.as_deref().and_then(|url| url.parse().ok());
        let not_found_host =
            not_found.as_ref().map_or("", |url| &url[url::Position::BeforeHost..url::Position::AfterPort]);
        let has_app_links = domain.apple_app_site_association.is_some() || domain.assetlinks_json.is_some();
        Self { id: domain.id, removed: domain.removed, has_app_links, not_found_host: not_found_host.into(), domain }
    }
}

impl Domains {
    pub fn new<'a>(domains: impl IntoIterator<Item = &'a Arc<Domain>>) -> Self {
        Self::default().with(domains)
    }

    /// A copy in which these domains are added or replaced.
    pub fn with<'a>(&self, changed: impl IntoIterator<Item = &'a Arc<Domain>>) -> Self {
        let mut copy = self.clone();
        for domain in changed {
            let served = ServedDomain::new(domain.clone());
            if domain.id == DomainId::DEFAULT {
                copy.default = served;
            } else {
                copy.by_host.insert(domain.host.as_bytes().into(), served);
            }
        }
        copy
    }

    /// Returns the `Arc` that is already held for this domain if the two are equal, to save memory.
    pub fn share(&self, domain: Domain) -> Arc<Domain> {
        let held = &self.find(domain.host.as_bytes()).domain;
        if **held == domain { held.clone() } else { Arc::new(domain) }
    }

    #[inline]
    pub fn find(&self, host_header: &[u8]) -> &ServedDomain {
        if self.by_host.is_empty() {
            &self.default
        } else {
            self.registered(bare_host(host_header)).unwrap_or(&self.default)
        }
    }

    fn registered(&self, host: &[u8]) -> Option<&ServedDomain> {
        let mut lower = [0; HOST_BYTES_MAX];
        let lower = lower.get_mut(..host.len())?;
        lower.copy_from_slice(host);
        lower.make_ascii_lowercase();
        self.by_host.get(&*lower)
    }
}
