//! The blocklist in memory: a sorted list of hashes for each source.

use std::sync::Arc;

use url::Url;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::link::{Canonical, DESTINATION_BYTES_MAX, Destination, Host};
use crate::writer::model::{LinkContent, Maker, Threat};
use crate::writer::store::BlocklistSource;

/// An entry with more parameters than this in its query covers only its exact URL.
const ENTRY_PARAMETERS_MAX: usize = 32;

const MAKER_PREFIX: &str = "maker:";

/// A host, which covers its subdomains, one URL, or a maker. Only a URL's canonical form has a slash or a scheme in it.
#[derive(Debug, PartialEq, Eq)]
pub struct BlocklistEntry {
    /// As it is listed: a host, or a URL that reads back as the same entry.
    pub text: String,
    pub hash: [u8; 16],
}

fn hash(canonical: &str) -> u128 {
    xxh3_128(canonical.as_bytes())
}

impl BlocklistEntry {
    pub fn of_maker(maker: Maker) -> Self {
        let text = format!("{MAKER_PREFIX}{maker}");
        Self { hash: hash(&text).to_be_bytes(), text }
    }

    /// Reads what an admin may enter. A threat feed can name no maker.
    pub fn parse_manual(given: &str) -> Option<Self> {
        match given.trim().strip_prefix(MAKER_PREFIX) {
            Some(maker) => Maker::parse(maker).map(Self::of_maker),
            None => Self::parse(given),
        }
    }

    pub fn maker(&self) -> Option<Maker> {
        Maker::parse(self.text.strip_prefix(MAKER_PREFIX)?)
    }

    /// Reads a host or a URL.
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

#[derive(Clone)]
struct Source {
    version: i64,
    /// Set if the hashes are Safe Browsing's hits for this threat.
    threat: Option<Threat>,
    hashes: Arc<[u128]>,
}

/// Why a URL is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockReason {
    /// By an admin or a threat feed.
    Entry,
    SafeBrowsing(Threat),
}

impl std::fmt::Display for BlockReason {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Entry => f.write_str("the URL is on this server's blocklist"),
            Self::SafeBrowsing(threat) => f.write_str(&threat.advisory()),
        }
    }
}

#[derive(Clone, Default)]
pub struct BlocklistIndex(Vec<Source>);

impl BlocklistIndex {
    /// A list that has only this entry.
    pub fn of(entry: &BlocklistEntry) -> Self {
        let hashes = Some(entry.hash.to_vec());
        Self::default().updated(vec![BlocklistSource { version: 1, threat: None, hashes }])
    }

    /// The list once an admin's entry is removed. A threat feed may have the same entry, so only one copy goes.
    pub fn without(&self, entry: &BlocklistEntry) -> Self {
        let (hash, mut sources) = (u128::from_be_bytes(entry.hash), self.0.clone());
        let has_entry = |source: &&mut Source| source.threat.is_none() && source.hashes.binary_search(&hash).is_ok();
        if let Some(source) = sources.iter_mut().filter(has_entry).min_by_key(|source| source.hashes.len()) {
            source.hashes = source.hashes.iter().copied().filter(|other| *other != hash).collect();
        }
        Self(sources)
    }

    pub fn covers_maker(&self, maker: Maker) -> bool {
        let mut sources = self.0.iter().filter(|source| !source.hashes.is_empty()).peekable();
        if sources.peek().is_none() {
            return false;
        }
        let hash = u128::from_be_bytes(BlocklistEntry::of_maker(maker).hash);
        sources.any(|source| source.hashes.binary_search(&hash).is_ok())
    }

    /// Whether the list has the link's maker, or covers any of its destinations.
    pub fn covers_link(&self, link: &LinkContent) -> bool {
        link.maker.is_some_and(|maker| self.covers_maker(maker))
            || link.destinations().any(|(_, url)| self.covers_text(url))
    }

    pub fn versions(&self) -> Vec<i64> {
        self.0.iter().map(|source| source.version).collect()
    }

    pub fn updated(&self, sources: Vec<BlocklistSource>) -> Self {
        let load = |BlocklistSource { version, threat, hashes }| {
            let Some(bytes) = hashes else {
                return self.0.iter().find(|existing| existing.version == version).cloned();
            };
            let mut hashes: Vec<u128> = bytes.as_chunks().0.iter().copied().map(u128::from_be_bytes).collect();
            hashes.sort_unstable();
            Some(Source { version, threat: threat.and_then(Threat::from_number), hashes: hashes.into() })
        };
        Self(sources.into_iter().filter_map(load).collect())
    }

    pub fn covers(&self, url: &Url) -> bool {
        self.block_reason(url).is_some()
    }

    /// Whether any client could be led to a blocked URL by `stored`, which a browser reads as `url`.
    pub fn covers_stored(&self, stored: &str, url: &Url) -> bool {
        self.covers(url) || Destination::other_readings(stored, url).iter().any(|url| self.covers(url))
    }

    /// Like `covers_stored`, for a destination that has not been parsed.
    pub fn covers_text(&self, stored: &str) -> bool {
        stored.parse().is_ok_and(|url| self.covers_stored(stored, &url))
    }

    /// Google's advisory for a destination that is blocked only because Safe Browsing lists it.
    pub fn advisory(&self, stored: &str) -> Option<String> {
        if self.0.iter().all(|source| source.threat.is_none() || source.hashes.is_empty()) {
            return None;
        }
        match self.block_reason(&stored.parse().ok()?)? {
            BlockReason::SafeBrowsing(threat) => Some(threat.advisory()),
            BlockReason::Entry => None,
        }
    }

    /// Why `url` is blocked, if it is. An entry takes precedence over a Safe Browsing hit, because Google must not be
    /// named for a block that would stand without it.
    pub fn block_reason(&self, url: &Url) -> Option<BlockReason> {
        if self.0.iter().all(|source| source.hashes.is_empty()) {
            return None;
        }

        let canonical = Canonical::of(url);
        let mut covering = covering_hashes(&canonical);
        if let Some(other) = Destination::reading_as_web_address(url) {
            covering.extend(covering_hashes(&Canonical::of(&other)));
        }

        // Google's verdict is about one URL, and says nothing of that URL with more parameters.
        let exact = hash(&canonical.to_string());
        let mut block_reason = None;
        for source in &self.0 {
            let has = |hash: &u128| source.hashes.binary_search(hash).is_ok();
            match source.threat {
                None if covering.iter().any(has) => return Some(BlockReason::Entry),
                Some(threat) if has(&exact) => block_reason = Some(BlockReason::SafeBrowsing(threat)),
                _ => {}
            }
        }
        block_reason
    }
}

/// The hashes of the entries that cover a URL: its host, the domains above that, the URL itself, and the URL with
/// any number of parameters taken off the end of its query.
fn covering_hashes(url: &Canonical) -> Vec<u128> {
    let mut hashes: Vec<u128> = url.hosts().map(hash).collect();

    let mut hasher = Xxh3Default::new();
    hasher.update(url.host.as_bytes());
    hasher.update(url.path.as_bytes());
    hashes.push(hasher.digest128());

    // An entry may itself end in a bare `?`.
    hasher.update(b"?");
    hashes.push(hasher.digest128());

    let query = url.query.strip_prefix('?').unwrap_or_default();
    for (index, parameter) in query.splitn(ENTRY_PARAMETERS_MAX + 1, '&').enumerate() {
        if index > 0 {
            // An entry may also end in a bare `&`. A forwarded query is then appended without another `&`.
            hasher.update(b"&");
            hashes.push(hasher.digest128());
        }
        hasher.update(parameter.as_bytes());
        hashes.push(hasher.digest128());
    }
    hashes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(entry: &str, url: &str) -> bool {
        BlocklistIndex::of(&BlocklistEntry::parse(entry).unwrap()).covers(&url.parse().unwrap())
    }

    #[test]
    fn an_entry_covers_its_url_with_parameters_added() {
        for (entry, url, expected) in [
            ("x.exe", "x.exe?", true),
            ("x.exe", "x.exe?a=1&b#top", true),
            ("x.exe?", "x.exe?", true),
            ("x.exe?", "x.exe", true),
            ("get?id=5", "get?id=5&", true),
            ("get?id=5", "get?id=5&a=1", true),
            ("get?id=5&", "get?id=5&a=1", true),
            ("x.exe", "x.exe.txt", false),
            ("get?id=5", "get?id=55", false),
            ("get?id=5", "get", false),
            ("get?id=5&a=1", "get?id=5", false),
        ] {
            let [entry, url] = [entry, url].map(|path| format!("https://files.example/{path}"));
            assert_eq!(covers(&entry, &url), expected, "{entry} {url}");
        }
        assert!(covers("mailto:jo@bad.example", "mailto:jo@bad.example?subject=hi"));
    }

    #[test]
    fn thousands_of_parameters_cost_a_bounded_number_of_hashes() {
        let url = format!("https://files.example/get?{}z", "a&".repeat(16_000));
        assert!(covers(&url, &url));
        assert!(covering_hashes(&Canonical::of(&url.parse().unwrap())).len() < 100);
    }

    #[test]
    fn a_host_is_found_where_curl_finds_it_in_other_schemes() {
        for url in ["ftps://b%61d.example/", "ftps:/bad.example/", "ftps:///bad.example/"] {
            assert!(covers("bad.example", url), "{url}");
        }
        assert!(covers("192.0.2.1", "ftps://0xC0000201/"));
    }
}
