//! Refusing a link that would send visitors round in a circle through our own hosts.
//!
//! The redirects are followed as an edge would answer them, under the feed's lock, so two changes at once cannot each
//! make half of a loop. Every destination of a link is followed, whichever visitors get it. A disabled link ends a
//! chain, and is checked when it is opened again. An expired one leads only to its `expired_url`. A link that has not
//! started, is blocked or is on a removed domain counts as open, because it can open without an edit.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;
use url::Url;

use super::near_codes::NearCodes;
use crate::link::spelling::fold_case;
use crate::link::time::Time;
use crate::link::{CODE_BYTES_MAX, Code, Domain, DomainId, LinkOptions, PublicUrl, prefixes_of};
use crate::writer::error::ServiceError;
use crate::writer::model::{LinkContent, LinkId, OwnerId, StoredLink};
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::{CodeStem, FeedTransaction, StoreError};

/// How many more redirects of ours may follow a link's own.
pub const HOPS_MAX: usize = 8;
/// How many URLs of ours may be followed for one link.
const LINK_STEPS_MAX: usize = 2000;
/// A link's rules may take 30 KiB.
const LINKS_PER_QUERY: usize = 500;

/// What one transaction may spend on its checks.
#[derive(Clone, Copy)]
struct Budget {
    /// The rows that the search for near spellings may read.
    near_rows: usize,
    /// The size of the destinations that may be read.
    url_bytes: usize,
    /// The URLs that may be followed.
    steps: usize,
}

const REQUEST_BUDGET: Budget = Budget { near_rows: 64_000, url_bytes: 20 << 20, steps: 100_000 };
/// An import should not refuse a row because of the rows around it, and only an admin's import gets this.
const IMPORT_BUDGET: Budget = Budget { near_rows: usize::MAX, url_bytes: 256 << 20, steps: usize::MAX };

const EXPIRED_URL: &str = "expired_url";

/// The start of some chains of redirects: a link's destinations on our own hosts.
pub struct RedirectChain {
    /// Each with the name of its field.
    urls: Vec<(&'static str, Url)>,
    /// The host that the request was sent to, which counts as another name for the default domain.
    request_host: Option<PublicUrl>,
}

impl RedirectChain {
    /// `None` unless the link is open and leads to one of our hosts.
    pub fn of(link: &LinkContent, snapshot: &SettingsSnapshot, request_host: Option<&PublicUrl>) -> Option<Self> {
        let mut urls = Vec::new();
        for (field, url) in open_destinations(open_long_url(link), &link.options) {
            let url = url.parse().ok().filter(|url| snapshot.domain_serving(url, request_host).is_some());
            urls.extend(url.map(|url| (field, url)));
        }
        (!urls.is_empty()).then(|| Self { urls, request_host: request_host.cloned() })
    }

    /// How many of the link's destinations are ours.
    pub fn branches(&self) -> usize {
        self.urls.len()
    }
}

fn open_long_url(link: &LinkContent) -> Option<&str> {
    link.long_url.as_deref().filter(|_| !link.deleted && !link.disabled)
}

/// Where a link redirects now, or will without an edit. `long_url` is `None` if the link is deleted or disabled.
fn open_destinations<'a>(
    long_url: Option<&'a str>,
    options: &'a LinkOptions,
) -> impl Iterator<Item = (&'static str, &'a str)> {
    let has_expired = options.has_expired(Time::now());
    let all = long_url.into_iter().flat_map(|url| [("long_url", url)].into_iter().chain(options.urls()));
    all.filter(move |(field, _)| !has_expired || *field == EXPIRED_URL)
}

/// Whether storing `after` in place of `before` could close a loop.
pub fn is_rerouted(before: Option<&LinkContent>, after: &LinkContent) -> bool {
    before.is_none_or(|before| {
        let [old, new] = [before, after].map(|link| open_destinations(open_long_url(link), &link.options));
        !old.eq(new)
            || before.options.forward_path != after.options.forward_path
            || before.options.is_guarded() && !after.options.is_guarded()
    })
}

/// What a visitor who asks for some URL gets.
enum Step {
    /// Anything but a redirect of ours.
    End,
    /// To one of these.
    Redirect(Vec<Url>),
    /// The link that is being checked.
    CheckedLink,
}

/// What must be read before a step can be taken.
enum Unread {
    Link(LinkId),
    Stem(CodeStem),
}

struct KnownLink {
    is_prefix: bool,
    /// The owner of a link with a password or a click limit. Nobody else may learn where it leads, even from an error.
    private_to: Option<OwnerId>,
    /// Its open destinations that may be ours.
    urls: Vec<(&'static str, Url)>,
}

/// Checks one transaction's links for loops. Call `load` once, and then `check` and `add` for each link in order, so
/// that the link that closes a loop is the one that is refused.
pub struct LoopCheck<'a> {
    snapshot: &'a SettingsSnapshot,
    /// `None` if no link has the id.
    links: HashMap<LinkId, Option<KnownLink>>,
    near: NearCodes<'a>,
    budget: Budget,
    /// Those of the chains. Most transactions have no chains, and then `add` need not remember anything.
    request_hosts: Vec<Option<PublicUrl>>,
}

impl<'a> LoopCheck<'a> {
    pub fn new(snapshot: &'a SettingsSnapshot) -> Self {
        let near = NearCodes::new(snapshot);
        Self { snapshot, links: HashMap::new(), near, budget: REQUEST_BUDGET, request_hosts: Vec::new() }
    }

    pub fn for_import(snapshot: &'a SettingsSnapshot) -> Self {
        Self { budget: IMPORT_BUDGET, ..Self::new(snapshot) }
    }

    /// Reads the links on all of the chains together, so the number of queries depends only on the longest.
    pub async fn load(
        &mut self,
        transaction: &mut FeedTransaction,
        chains: Vec<&RedirectChain>,
    ) -> Result<(), StoreError> {
        // Each URL with the index of its request's host, and how many redirects have led to it.
        let mut unfinished = Vec::new();
        for chain in chains {
            if !self.request_hosts.contains(&chain.request_host) {
                self.request_hosts.push(chain.request_host.clone());
            }
            let host = self.request_hosts.iter().position(|host| *host == chain.request_host).expect("it was added");
            unfinished.extend(chain.urls.iter().map(|(_, url)| (url.clone(), host, 0)));
        }

        let (mut fewest_hops, mut budget) = (HashMap::new(), self.budget);
        while !unfinished.is_empty() && budget.steps > 0 && budget.url_bytes > 0 {
            let (mut ids, mut stems, mut waiting) = (HashSet::new(), HashSet::new(), Vec::new());
            while let Some((url, host, hops)) = unfinished.pop().filter(|_| budget.steps > 0) {
                budget.steps -= 1;
                match self.step(&url, self.request_hosts[host].as_ref(), None) {
                    Ok(Step::Redirect(urls)) if hops < HOPS_MAX => {
                        let fewest = fewest_hops.entry((url, host)).or_insert(usize::MAX);
                        if hops < *fewest {
                            *fewest = hops;
                            unfinished.extend(urls.into_iter().map(|next| (next, host, hops + 1)));
                        }
                    }
                    Err(Unread::Link(id)) => {
                        ids.insert(id);
                        waiting.push((url, host, hops));
                    }
                    Err(Unread::Stem(stem)) if stems.contains(&stem) => waiting.push((url, host, hops)),
                    Err(Unread::Stem(stem)) if stem.rows_max() <= budget.near_rows => {
                        budget.near_rows -= stem.rows_max();
                        stems.insert(stem);
                        waiting.push((url, host, hops));
                    }
                    _ => {}
                }
            }

            self.load_links(transaction, &Vec::from_iter(ids), &mut budget).await?;
            self.near.load(transaction, stems).await?;
            unfinished = waiting;
        }
        Ok(())
    }

    async fn load_links(
        &mut self,
        transaction: &mut FeedTransaction,
        ids: &[LinkId],
        budget: &mut Budget,
    ) -> Result<(), StoreError> {
        for ids in ids.chunks(LINKS_PER_QUERY) {
            if budget.url_bytes == 0 {
                break;
            }
            self.links.extend(ids.iter().map(|id| (id.clone(), None)));
            for hop in transaction.hops(ids).await? {
                let bytes = hop.long_url.as_ref().map_or(0, String::len) + hop.options.url_bytes();
                budget.url_bytes = budget.url_bytes.saturating_sub(bytes);
                let link = self.known_link(hop.owner, hop.long_url.as_deref(), &hop.options);
                self.links.insert(hop.id, Some(link));
            }
        }
        Ok(())
    }

    fn known_link(&self, owner: OwnerId, long_url: Option<&str>, options: &LinkOptions) -> KnownLink {
        let may_be_ours = |url: &Url| {
            self.request_hosts.iter().any(|host| self.snapshot.domain_serving(url, host.as_ref()).is_some())
        };
        let mut urls = Vec::new();
        for (field, url) in open_destinations(long_url, options) {
            // A destination elsewhere is still a redirect of ours, which counts towards the length of a chain.
            let url = url.parse().ok().filter(|url| urls.is_empty() || may_be_ours(url));
            urls.extend(url.map(|url| (field, url)));
        }
        KnownLink { is_prefix: options.forward_path, private_to: options.is_guarded().then_some(owner), urls }
    }

    /// Refuses the link if some visitor would not get to the end of a chain.
    pub fn check(&mut self, link: &StoredLink, chain: &RedirectChain) -> Result<(), ServiceError> {
        let mut steps = 0;
        for (field, url) in &chain.urls {
            let checked = if link.content.options.forward_path && *field != EXPIRED_URL {
                Err("a prefix cannot lead to this server's own hosts, because some path below it could make a loop"
                    .into())
            } else {
                self.follow(url, chain.request_host.as_ref(), link, &mut steps)
            };
            checked.map_err(|why| ServiceError::redirect_loop(field, &why))?;
        }
        Ok(())
    }

    fn follow(
        &mut self,
        start: &Url,
        host: Option<&PublicUrl>,
        link: &StoredLink,
        steps: &mut usize,
    ) -> Result<(), String> {
        const TOO_MANY: &str = "too many links in this request lead to this server's own hosts to check them all for loops; send this one again";

        let mut urls = HashSet::from([start.clone()]);
        for _ in 0..=HOPS_MAX {
            self.budget.steps = self.budget.steps.checked_sub(urls.len()).ok_or(TOO_MANY)?;
            *steps += urls.len();
            if *steps > LINK_STEPS_MAX {
                return Err(format!("the link leads on to more than {LINK_STEPS_MAX} of this server's own URLs"));
            }

            for url in std::mem::take(&mut urls) {
                match self.step(&url, host, Some(link)).map_err(|_| TOO_MANY)? {
                    Step::End => {}
                    Step::Redirect(next) => urls.extend(next),
                    Step::CheckedLink => return Err("the URL leads back to this link, which would make a loop".into()),
                }
            }
            if urls.is_empty() {
                return Ok(());
            }
        }
        Err(format!("the URL leads into a loop, or through more than {HOPS_MAX} of this server's own redirects"))
    }

    /// Notes a link that the transaction will store or change.
    pub fn add(&mut self, link: &StoredLink) {
        if !self.request_hosts.is_empty() {
            let known = self.known_link(link.content.owner, open_long_url(&link.content), &link.content.options);
            self.links.insert(link.id(), Some(known));
            self.near.add(link);
        }
    }

    fn step(&self, url: &Url, request_host: Option<&PublicUrl>, checked: Option<&StoredLink>) -> Result<Step, Unread> {
        let Some(domain) = self.snapshot.domain_serving(url, request_host) else { return Ok(Step::End) };
        let path = url.path().strip_prefix('/').unwrap_or_default();
        if path.is_empty() {
            return Ok(redirect_to(domain.stored_root_url()));
        }
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        if Code::is_reserved(path) || Code::is_ca_challenge(decoded.as_bytes()) {
            return Ok(Step::End);
        }

        let checked_code = checked.filter(|link| link.domain == domain.id).map(|link| &link.code);
        let visit = |code: Code, must_be_prefix: bool| {
            if let Some(link) = checked.filter(|_| Some(&code) == checked_code) {
                return Ok((link.content.options.forward_path || !must_be_prefix).then_some(Step::CheckedLink));
            }
            let id = (domain.id, code);
            let Some(known) = self.links.get(&id) else { return Err(Unread::Link(id)) };
            Ok(known.as_ref().filter(|link| link.is_prefix || !must_be_prefix).map(|link| link.step(checked)))
        };
        if let Ok(code) = Code::parse(&decoded)
            && let Some(step) = visit(code, false)?
        {
            return Ok(step);
        }

        // All that could answer is read, because the checked link may have been the prefix that answered until now.
        let composed = String::from_iter(decoded.nfc());
        let may_be_code = decoded.len() <= 4 * CODE_BYTES_MAX;
        let near_code = if may_be_code { self.near_code(domain.id, &composed, checked_code)? } else { None };
        let is_other_case = near_code.as_ref().is_some_and(|code| is_same_in_any_case(code, &composed));
        let near = near_code.map(|code| visit(code, false)).transpose()?.flatten();

        // A prefix can be turned off at any time, so whatever would answer in its place is followed too.
        let mut below_prefix = None;
        for prefix in prefixes_of(composed.as_bytes()).map(|prefix| &composed[..prefix.len()]) {
            let code = if self.snapshot.ignores_case(domain.id) {
                self.near_code(domain.id, prefix, checked_code)?.filter(|code| is_same_in_any_case(code, prefix))
            } else {
                Code::parse(prefix).ok()
            };
            below_prefix = either(below_prefix, code.map(|code| visit(code, true)).transpose()?.flatten());
        }

        let step = if is_other_case { near } else { either(below_prefix, near) };
        Ok(step.unwrap_or_else(|| not_found(domain, url)))
    }

    fn near_code(&self, domain: DomainId, path: &str, checked: Option<&Code>) -> Result<Option<Code>, Unread> {
        let stem = self.near.stem(domain, path);
        if self.near.has_loaded(&stem) { Ok(self.near.resolve(domain, path, checked)) } else { Err(Unread::Stem(stem)) }
    }
}

impl KnownLink {
    fn step(&self, checked: Option<&StoredLink>) -> Step {
        let is_hidden = self.private_to.zip(checked).is_some_and(|(owner, link)| owner != link.content.owner);
        let urls = self.urls.iter().filter(|(field, _)| !is_hidden || *field == EXPIRED_URL);
        Step::Redirect(urls.map(|(_, url)| url.clone()).collect())
    }
}

/// The step of a visitor who may take either of two.
fn either(a: Option<Step>, b: Option<Step>) -> Option<Step> {
    match (a, b) {
        (Some(Step::Redirect(a)), Some(Step::Redirect(b))) => Some(Step::Redirect([a, b].concat())),
        (Some(Step::CheckedLink), _) | (_, Some(Step::CheckedLink)) => Some(Step::CheckedLink),
        (None | Some(Step::End), step @ Some(_)) | (step, _) => step,
    }
}

fn is_same_in_any_case(code: &Code, path: &str) -> bool {
    fold_case(code.as_str()).eq(fold_case(path))
}

fn redirect_to(target: Option<&str>) -> Step {
    target.and_then(|url| url.parse().ok()).map_or(Step::End, |url| Step::Redirect(vec![url]))
}

fn not_found(domain: &Domain, url: &Url) -> Step {
    let step = match domain.stored_not_found_url() {
        Some(target) if domain.keep_path => {
            redirect_to(Some(&format!("{}{}", target.trim_end_matches('/'), url.path())))
        }
        target => redirect_to(target),
    };
    match step {
        // An edge answers 404 rather than send an unknown code to the host that was asked.
        Step::Redirect(next) if next[0].authority() == url.authority() => Step::End,
        step => step,
    }
}
