//! What a destination's host says by itself.

use std::collections::HashSet;

use url::Url;

use super::imitation::{Brands, Imitation, Technique};
use crate::link::{Canonical, HOST_BYTES_MAX, Host};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostKind {
    WellKnown,
    Shortener,
    Imitation(Imitation),
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DestinationHost {
    /// In ASCII, as the blocklist spells it.
    pub host: String,
    /// What one person can register: `shop.co.uk` for `www.shop.co.uk`, but `jo.github.io` for itself.
    pub site: String,
    pub kind: HostKind,
}

impl DestinationHost {
    /// Whether it matters how long this server has known the site.
    pub fn may_be_new(&self) -> bool {
        matches!(self.kind, HostKind::Imitation(_) | HostKind::Other)
    }
}

pub struct HostClassifier {
    well_known: HashSet<String>,
    shorteners: HashSet<&'static str>,
    brands: Brands,
}

fn lines(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.lines().filter(|line| !line.starts_with('#'))
}

impl HostClassifier {
    /// `more_well_known` are protected along with the built-in sites.
    pub fn new(more_well_known: &[Host]) -> Self {
        let (mut well_known, mut brands) = (HashSet::new(), Brands::default());
        for line in lines(include_str!("well_known.txt")) {
            let (domains, marks): (Vec<&str>, Vec<&str>) = line.split(' ').partition(|word| word.contains('.'));
            if !marks.contains(&"-") {
                brands.add(domains[0], marks.contains(&"*"));
            }
            well_known.extend(domains.into_iter().map(String::from));
        }
        for host in more_well_known {
            let site = psl::domain_str(host.as_str()).unwrap_or(host.as_str());
            brands.add(site, false);
            well_known.insert(site.into());
        }

        let shorteners = lines(include_str!("shorteners.txt")).flat_map(str::split_whitespace).collect();
        Self { well_known, shorteners, brands }
    }

    /// Whether many unrelated people's pages are at or below the host, as with `docs.google.com` or `co.uk`.
    pub fn is_shared(&self, host: &str) -> bool {
        matches!(url::Host::parse(host), Ok(url::Host::Domain(_)))
            && psl::domain_str(host).is_none_or(|site| self.well_known.contains(site))
    }

    /// `None` for a destination that no browser could look up, such as `mailto:jo@example.com`.
    pub fn classify(&self, destination: &str) -> Option<DestinationHost> {
        let url: Url = destination.parse().ok()?;
        let host = Canonical::of(&url).host;
        if host.is_empty() || host.len() > HOST_BYTES_MAX {
            return None;
        }

        let is_name = url.domain().is_some();
        let site = psl::domain_str(&host).filter(|_| is_name).unwrap_or(&host).to_owned();
        let user_name = url.username().to_lowercase();
        let imitated_by_user_name = psl::domain_str(&user_name).filter(|name| self.well_known.contains(*name));

        let kind = if self.well_known.contains(&site) {
            HostKind::WellKnown
        } else if let Some(domain) = imitated_by_user_name {
            HostKind::Imitation(Imitation { domain: domain.into(), technique: Technique::UserName })
        } else if self.shorteners.contains(site.as_str()) {
            HostKind::Shortener
        } else {
            self.brands.imitated_by(&host).filter(|_| is_name).map_or(HostKind::Other, HostKind::Imitation)
        };
        Some(DestinationHost { host, site, kind })
    }
}
