//! The first pass over a file: its size, its hosts, and the order of its dates.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail, ensure};

use super::args::ImportArgs;
use crate::link::Host;
use crate::transfer::import::{Format, Matcher, ReadOptions, Source, read};
use crate::wire::api::{DomainSettings, Domains, Line};

const HOSTS_MAX: usize = 2000;

#[derive(Default)]
pub struct Prescan {
    pub rows: u64,
    pub links: u64,
    /// Whether some rows may depend on others, as rows for one path do.
    pub needs_combining: bool,
    /// If the file is the export of an edge's table, that edge's ID.
    pub edge: Option<String>,
    /// The hosts that have links or a front page in the file.
    pub hosts: BTreeSet<String>,
    /// The domains that Carom's own export brings with it.
    domains: Vec<Line>,
}

impl Prescan {
    pub fn run(source: &Source, format: Format, options: &mut ReadOptions, args: &ImportArgs) -> anyhow::Result<Self> {
        let mut prescan = Self::default();
        read(source, format, options, &mut |row| {
            prescan.rows += 1;
            if let Matcher::Route(route) = &row.matcher {
                prescan.needs_combining = true;
                // Even a refused row may get a link, which keeps a prefix from taking its path.
                prescan.links += u64::from(row.links.is_err() && !route.code.is_empty());
            }
            if let Some(page) = row.front_page {
                prescan.hosts.extend(args.domain.as_ref().map(Host::to_string).or(page.domain));
            }
            for line in row.links.into_iter().flatten() {
                match line {
                    Line { edge: Some(edge), .. } => prescan.edge = Some(edge),
                    Line { register: Some(_), .. } => {
                        prescan.domains.extend(Some(line).filter(|_| args.domain.is_none()))
                    }
                    Line { domain, .. } => {
                        prescan.links += 1;
                        prescan.hosts.extend(args.domain.as_ref().map(Host::to_string).or(domain));
                    }
                }
            }
            ensure!(
                prescan.hosts.len() <= HOSTS_MAX,
                "{} names over {HOSTS_MAX} short domains; check that its columns are not the wrong way round, with destinations read as short URLs",
                source.name
            );
            Ok(())
        })?;
        options.dates.resolve_order().map_err(|cause| anyhow!("{}: {cause}", source.name))?;
        ensure!(prescan.rows > 0, "{} has nothing to import", source.name);
        Ok(prescan)
    }

    /// The `registrations` of domains that have links, without settings, so that every request can repeat them.
    pub fn bare_registrations(&self, registrations: &[Line]) -> Vec<Line> {
        let hosts = registrations.iter().filter_map(|line| Some(&line.register.as_ref()?.host));
        hosts.filter(|host| self.hosts.contains(*host)).map(|host| bare_registration(host)).collect()
    }

    /// The hosts that the server has, or that the file registers.
    pub fn known_hosts(&self, server: &Domains) -> BTreeSet<String> {
        let own_host = server.public_url.parse().ok().and_then(|url| Host::of(&url)).map(|host| host.to_string());
        let domains = server.domains.iter().chain(self.domains.iter().filter_map(|line| line.register.as_ref()));
        domains.map(|domain| domain.host.clone()).chain(own_host).collect()
    }

    /// The lines that give the server every domain that the links need.
    pub fn registrations(&self, server: &Domains, args: &ImportArgs) -> anyhow::Result<Vec<Line>> {
        let known = self.known_hosts(server);
        let missing: Vec<&String> = self.hosts.iter().filter(|host| !known.contains(*host)).collect();
        if !missing.is_empty() && !args.create_domains {
            let first_few = &missing[..missing.len().min(10)];
            let more = if missing.len() > 10 { format!(" and {} more", missing.len() - 10) } else { String::new() };
            bail!(
                "nothing was imported, because the links are on hosts that are not registered: {first_few:?}{more}\n\
                 Links that are put on one domain cannot be separated later, so choose one of:\n  \
                 --create-domains       register those hosts, each with its own links\n  \
                 --domain HOST|default  put all the links on one domain"
            );
        }
        Ok(self.domains.iter().cloned().chain(missing.into_iter().map(|host| bare_registration(host))).collect())
    }
}

fn bare_registration(host: &str) -> Line {
    Line { register: Some(DomainSettings { host: host.into(), ..DomainSettings::default() }), ..Line::default() }
}
