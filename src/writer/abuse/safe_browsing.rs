//! Checking destinations with Google Safe Browsing v5's `hashes:search`. Only 4-byte prefixes of hashes are sent.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lru::LruCache;
use prost::Message;
use sha2::{Digest, Sha256};
use url::Url;

use super::Entry;
use crate::clicks::Batch;
use crate::config::{Secret, WriterSettings};
use crate::link::{Canonical, Code};
use crate::protocol::Problem;
use crate::writer::Writer;
use crate::writer::caller::Caller;
use crate::writer::store::LinkId;

const TIMEOUT: Duration = Duration::from_secs(2);
/// The service takes 1,000, but they travel in the URL.
const PREFIXES_PER_CALL: usize = 250;
const CACHED_MAX: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// A link is checked again after this many clicks, but at most this often.
const RECHECK_CLICKS: u64 = 20;
const RECHECK_INTERVAL: Duration = Duration::from_secs(30 * 60);
const RECHECKS_WAITING_MAX: usize = 1000;
const THREATS: [&str; 4] = ["malware", "social engineering", "unwanted software", "a potentially harmful application"];

type Hash = [u8; 32];
type Prefix = [u8; 4];
type Threats = Vec<(Hash, &'static str)>;

#[derive(Message)]
struct SearchHashesResponse {
    #[prost(message, repeated, tag = "1")]
    full_hashes: Vec<FullHash>,
    #[prost(message, optional, tag = "2")]
    cache_duration: Option<Seconds>,
}

#[derive(Message)]
struct Seconds {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

#[derive(Message)]
struct FullHash {
    #[prost(bytes = "vec", tag = "1")]
    hash: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(int32, tag = "1")]
    threat_type: i32,
    #[prost(int32, repeated, tag = "2")]
    attributes: Vec<i32>,
}

impl Detail {
    /// Every attribute means "do not enforce this for a page": a canary, for frames only, or one that we do not know.
    fn threat(&self) -> Option<&'static str> {
        THREATS
            .get(usize::try_from(self.threat_type).ok()?.checked_sub(1)?)
            .copied()
            .filter(|_| self.attributes.is_empty())
    }
}

pub struct SafeBrowsing {
    http: reqwest::Client,
    url: Url,
    key: Secret,
    /// What the service said of each prefix, and until when that holds.
    answers: Mutex<LruCache<Prefix, (Threats, Instant)>>,
    /// Each link's clicks since it was last checked, and when it may next be.
    popularity: Mutex<LruCache<LinkId, (u64, Instant)>>,
    to_recheck: Mutex<Vec<LinkId>>,
}

/// The hashes of the hosts and directories that a URL lies under.
fn expressions(url: &str) -> Vec<Hash> {
    let Some(url) = url.parse().ok().filter(Url::is_special).map(|url| Canonical::of(&url)) else { return Vec::new() };
    // The rule counts from the registrable domain. Up to six labels covers that without a list of public suffixes.
    let hosts =
        url.hosts().enumerate().filter(|(place, host)| *place == 0 || (1..6).contains(&host.matches('.').count()));
    let directories = url.path.match_indices('/').take(4).map(|(end, _)| url.path[..=end].to_owned());
    let paths: BTreeSet<String> = directories.chain([url.path.clone(), format!("{}{}", url.path, url.query)]).collect();
    hosts
        .flat_map(|(_, host)| {
            paths.iter().map(move |path| Sha256::new_with_prefix(host).chain_update(path).finalize().into())
        })
        .collect()
}

fn prefix(hash: &Hash) -> Prefix {
    *hash.first_chunk().expect("a hash is longer than its prefix")
}

impl SafeBrowsing {
    pub fn new(settings: &WriterSettings) -> anyhow::Result<Option<Self>> {
        let Some(key) = settings.safe_browsing_key.clone() else { return Ok(None) };
        let url = settings.safe_browsing_url.url().join("/v5/hashes:search")?;
        let (answers, popularity) =
            (Mutex::new(LruCache::sparse(CACHED_MAX)), Mutex::new(LruCache::sparse(CACHED_MAX)));
        Ok(Some(Self {
            http: crate::protocol::outside_client(&url, TIMEOUT)?,
            url,
            key,
            answers,
            popularity,
            to_recheck: Mutex::default(),
        }))
    }

    /// What each URL is listed for, if anything.
    async fn check(&self, urls: &[&str]) -> anyhow::Result<Vec<Option<&'static str>>> {
        let hashes: Vec<Vec<Hash>> = urls.iter().map(|url| expressions(url)).collect();
        let (mut listed, mut unknown) = (HashMap::new(), Vec::new());
        for prefix in hashes.iter().flatten().map(prefix).collect::<BTreeSet<_>>() {
            match self.answers.lock().expect("no thread panics").get(&prefix) {
                Some((threats, until)) if *until > Instant::now() => listed.extend(threats.iter().copied()),
                _ => unknown.push(prefix),
            }
        }
        let searches =
            futures_util::future::try_join_all(unknown.chunks(PREFIXES_PER_CALL).map(|prefixes| self.search(prefixes)));
        listed.extend(searches.await?.into_iter().flatten());
        Ok(hashes.iter().map(|hashes| hashes.iter().find_map(|hash| listed.get(hash).copied())).collect())
    }

    async fn search(&self, prefixes: &[Prefix]) -> anyhow::Result<Threats> {
        let asked: Vec<_> = prefixes.iter().map(|prefix| ("hashPrefixes", BASE64_STANDARD.encode(prefix))).collect();
        let request =
            self.http.get(self.url.clone()).query(&[("key", self.key.reveal()), ("alt", "proto")]).query(&asked);
        // The URL has the key in it.
        let body = async { request.send().await?.error_for_status()?.bytes().await }
            .await
            .map_err(reqwest::Error::without_url)?;
        let response = SearchHashesResponse::decode(body)?;
        let threat =
            |found: &FullHash| Some((found.hash[..].try_into().ok()?, found.details.iter().find_map(Detail::threat)?));
        let threats: Threats = response.full_hashes.iter().filter_map(threat).collect();
        let until = Instant::now()
            + Duration::from_secs(
                response.cache_duration.map_or(0, |duration| duration.seconds.clamp(0, 86_400) as u64),
            );
        let mut answers = self.answers.lock().expect("no thread panics");
        for &asked in prefixes {
            answers.put(asked, (threats.iter().copied().filter(|(hash, _)| prefix(hash) == asked).collect(), until));
        }
        Ok(threats)
    }

    /// Notes which links are being followed enough to be worth checking again.
    pub fn note_clicks(&self, batch: &Batch) {
        let (mut popularity, mut waiting) =
            (self.popularity.lock().expect("no thread panics"), self.to_recheck.lock().expect("no thread panics"));
        for row in batch.rows() {
            let Some(id) =
                row.link().and_then(|link| Some((link.domain, Code::parse(str::from_utf8(link.code).ok()?).ok()?)))
            else {
                continue;
            };
            let (clicks, due) = popularity.get_or_insert_mut(id.clone(), || (0, Instant::now()));
            *clicks = clicks.saturating_add(row.clicks);
            if *clicks >= RECHECK_CLICKS && *due <= Instant::now() && waiting.len() < RECHECKS_WAITING_MAX {
                (*clicks, *due) = (0, Instant::now() + RECHECK_INTERVAL);
                waiting.push(id);
            }
        }
    }
}

impl Writer {
    /// A verdict for each destination. During an outage a key's links pass, since its holder is known and the link
    /// is checked again once it is popular; anonymous ones wait.
    pub(in crate::writer) async fn screen(
        &self,
        caller: &Caller,
        urls: &[&str],
    ) -> Result<Vec<Result<(), Problem>>, Problem> {
        let Some(service) = &self.safe_browsing else { return Ok(vec![Ok(()); urls.len()]) };
        let refuse = |threat| {
            Err(Problem::field("long_url", format!("Google Safe Browsing reports that it may lead to {threat}")))
        };
        match service.check(urls).await.inspect_err(|error| tracing::warn!("cannot ask Safe Browsing: {error:#}")) {
            Ok(threats) => Ok(threats.into_iter().map(|threat| threat.map_or(Ok(()), refuse)).collect()),
            Err(_) if caller.key().is_some() => Ok(vec![Ok(()); urls.len()]),
            Err(_) => {
                Err(Problem::new(503, "the destination cannot be checked for safety just now; try again shortly"))
            }
        }
    }

    /// Puts the destinations of popular links that have since been listed on the blocklist.
    pub(in crate::writer) async fn recheck_popular(&self) -> anyhow::Result<bool> {
        let Some(service) = &self.safe_browsing else { return Ok(false) };
        let ids = service.to_recheck.lock().expect("no thread panics").clone();
        if ids.is_empty() {
            return Ok(false);
        }
        let links = self.store.links(&ids).await?;
        let urls: Vec<&str> = links
            .iter()
            .filter(|link| !link.content.blocked)
            .filter_map(|link| link.content.long_url.as_deref())
            .collect();
        for (url, threat) in urls.iter().zip(service.check(&urls).await?) {
            if let Some((entry, threat)) = Entry::parse(url).zip(threat) {
                self.store.block(&entry.hash, &entry.text, Some(&format!("Google Safe Browsing: {threat}"))).await?;
            }
        }
        service.to_recheck.lock().expect("no thread panics").drain(..ids.len());
        Ok(false)
    }
}
