//! The blocklist in memory: a sorted list of hashes for each source.

use std::sync::Arc;

use url::Url;
use xxhash_rust::xxh3::xxh3_128;

use crate::link::{Canonical, DESTINATION_BYTES_MAX, Host};

/// A host, which covers its subdomains, or one URL. Only a URL's canonical form has a slash or a scheme in it.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// As it is listed: a host, or a URL that reads back as the same entry.
    pub text: String,
    pub hash: [u8; 16],
}

fn hash(canonical: &str) -> u128 {
    xxh3_128(canonical.as_bytes())
}

impl Entry {
    pub fn parse(given: &str) -> Option<Self> {
        let given = Some(given.trim())
            .filter(|given| given.len() <= DESTINATION_BYTES_MAX && !given.contains(char::is_control))?;
        let name = given.trim_start_matches("*.");
        let (text, canonical) = match name.parse::<Host>() {
            Ok(host) if !name.starts_with("tel:") && !name.starts_with("sms:") => {
                let host = Canonical::of(&format!("http://{host}").parse().ok()?).host;
                (host.clone(), host)
            }
            _ => {
                let has_scheme =
                    given.contains("://") || ["mailto:", "tel:", "sms:"].iter().any(|scheme| given.starts_with(scheme));
                let url: Url = if has_scheme { given.parse() } else { format!("http://{given}").parse() }
                    .ok()
                    .filter(|_| has_scheme || given.contains('/'))?;
                (url.to_string(), Canonical::of(&url).to_string())
            }
        };
        Some(Self { text, hash: hash(&canonical).to_be_bytes() })
    }
}

#[derive(Clone, Default)]
pub struct Blocked(Vec<(i64, Arc<[u128]>)>);

impl Blocked {
    pub fn versions(&self) -> Vec<i64> {
        self.0.iter().map(|(version, _)| *version).collect()
    }

    /// From each source's version, and its hashes if we do not have that version.
    pub fn updated(&self, sources: Vec<(i64, Option<Vec<u8>>)>) -> Self {
        let load = |(version, bytes): (i64, Option<Vec<u8>>)| {
            let Some(bytes) = bytes else { return self.0.iter().find(|(held, _)| *held == version).cloned() };
            let mut hashes: Vec<u128> = bytes.as_chunks().0.iter().copied().map(u128::from_be_bytes).collect();
            hashes.sort_unstable();
            Some((version, hashes.into()))
        };
        Self(sources.into_iter().filter_map(load).collect())
    }

    pub fn covers(&self, url: &Url) -> bool {
        if self.0.iter().all(|(_, hashes)| hashes.is_empty()) {
            return false;
        }
        let canonical = Canonical::of(url);
        let is_listed = |text: &str| self.0.iter().any(|(_, hashes)| hashes.binary_search(&hash(text)).is_ok());
        is_listed(&canonical.to_string()) || canonical.hosts().any(is_listed)
    }
}
