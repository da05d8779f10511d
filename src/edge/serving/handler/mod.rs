//! Takes one request through the resolve, decide and respond stages.

mod links;
mod waits;

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};

use super::decide::{self, Page};
use super::resolve::{self, PathBuffer, Route};
use crate::edge::shared::Shared;
use crate::edge::shared::domains::Domains;
use crate::edge::shared::fetch::{FetchRequest, Source};
use crate::edge::shared::visit::{AdmittedVisit, GuardedLink};
use crate::http::response::DateHeader;
use crate::http::{Method, RequestHead};
use crate::link::LinkKey;
use links::{Found, LinkHandler, Prefixes, TableState, has_other_forms};
pub use waits::{Fetched, Freshness};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Responded,
    /// Nothing was written. Wait for a read of the feed, and handle the request again with the resulting `Freshness`.
    NeedsFeed,
    /// Nothing was written. The request must be proxied to a writer.
    NeedsWriter,
    /// Nothing was written. A writer must decide on this visit to the link that `take_guarded_link` returns.
    NeedsVisit,
    /// Nothing was written. Fetch what `describe_fetch` names, and handle the request again with the result.
    NeedsFetch(Source),
}

pub struct Handler {
    shared: Arc<Shared>,
    domains: Cache<Arc<ArcSwap<Domains>>, Arc<Domains>>,
    links: LinkHandler,
    /// One for percent-decoding, and two for near spellings.
    path_buffers: Box<[PathBuffer; 3]>,
}

impl Handler {
    pub fn new(shared: Arc<Shared>, core: usize) -> Self {
        let links = LinkHandler::new(&shared, core);
        let path_buffers = Box::new([[0; size_of::<PathBuffer>()]; 3]);
        Self { domains: Cache::new(shared.domains.clone()), shared, links, path_buffers }
    }

    #[inline]
    pub fn set_time(&mut self, unix_ms: i64) {
        self.links.responder.set_time(unix_ms);
    }

    pub fn date(&self) -> &DateHeader {
        self.links.responder.date()
    }

    /// Sends the clicks so far to the collector, and releases replaced domains and mappings, which an idle core would
    /// otherwise keep in memory. Returns false if some clicks are left because a channel is full.
    pub fn flush(&mut self) -> bool {
        let LinkHandler { resolver, responder, .. } = &mut self.links;
        self.domains.load();
        resolver.reader.refresh();

        let hot_cache_is_flushed = resolver.hot_cache.flush(&mut responder.counter);
        responder.flush() && hot_cache_is_flushed
    }

    /// See `Resolver::prefetch`.
    #[inline]
    pub fn prefetch(&mut self, input: &[u8]) {
        self.links.resolver.prefetch(input);
    }

    /// See `Resolver::prefetch_batch`.
    #[inline]
    pub fn prefetch_batch<'a>(&mut self, inputs: impl Iterator<Item = &'a [u8]>) {
        self.links.resolver.prefetch_batch(inputs);
    }

    /// See `Resolver::prefetch_pipeline`.
    #[inline]
    pub fn prefetch_pipeline(&mut self, input: &[u8]) -> usize {
        self.links.resolver.prefetch_pipeline(input)
    }

    pub fn is_for_writer(&self, head: &RequestHead) -> bool {
        resolve::is_for_writer(head, &self.shared.settings)
    }

    /// Appends the response to `out`, unless the request has to wait.
    #[inline]
    pub fn handle(
        &mut self,
        head: &RequestHead,
        peer: Option<IpAddr>,
        freshness: Freshness,
        fetched: Option<Fetched>,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let outcome = self.resolve_and_respond(head, peer, freshness, fetched, out);
        if self.links.responder.guarded_link.is_some() { Outcome::NeedsVisit } else { outcome }
    }

    /// Must follow each `Outcome::NeedsVisit`.
    pub fn take_guarded_link(&mut self) -> Option<Box<GuardedLink>> {
        self.links.responder.guarded_link.take()
    }

    /// Counts a visit that a writer has admitted, like any other click.
    #[cold]
    pub fn count_admitted(&mut self, visit: &AdmittedVisit) {
        let LinkHandler { resolver, responder, .. } = &mut self.links;
        responder.count_admitted(resolver.reader.hash(visit.link.key()), visit);
    }

    #[inline]
    fn resolve_and_respond(
        &mut self,
        head: &RequestHead,
        peer: Option<IpAddr>,
        freshness: Freshness,
        fetched: Option<Fetched>,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let Self { shared, domains, links, path_buffers } = self;
        let [decoded, spelling_buffers @ ..] = &mut **path_buffers;
        let served = domains.load().find(head.host);

        let code = match resolve::route(head, served, &shared.settings, decoded) {
            Route::Link(code) => code,
            Route::Writer => return Outcome::NeedsWriter,
            Route::Resource(resource) => {
                links.responder.resource(decide::for_resource(resource, served, head), head, out);
                return Outcome::Responded;
            }
        };

        links.responder.set_peer(peer);
        let key = LinkKey { domain: served.id, code };
        // An edge stops being bounded once its table is whole, so this must be read before the table is.
        let is_bounded = shared.fetches.is_bounded();
        let found = match fetched {
            None => links.respond_exact(key, head, out),
            Some(fetched) => {
                links.respond_fetched(fetched, served, key, TableState { is_bounded, freshness }, head, out)
            }
        };
        if found == Found::Responded {
            return Outcome::Responded;
        }

        // A path below a known prefix is not a miss, so it does not wait for the feed. Until the first sync has ended,
        // though, the table may lack any link that should win over the prefix.
        if code.contains(&b'/') && shared.is_synced() {
            let (source, is_in_memory) = (fetched.and_then(Fetched::source), shared.table.is_in_memory());
            let has_other_forms = has_other_forms(served, code);
            let usable = match found {
                // The prefix may be answering in place of a link that is closed or guarded. So it does that only in an
                // outage, and never gets a body that was meant for that link.
                Found::NotFetched => {
                    let is_outage = source == Some(Source::Writer) && shared.fetches.writers_are_down();
                    (is_outage && head.method != Method::Other).then_some(Prefixes::All)
                }
                Found::NotInTable | Found::NotInMemory if is_bounded && fetched.is_none() => {
                    Some(Prefixes::WithoutLinksBelow)
                }
                // After a read of the feed, the path is handled below as a miss is, which tries the prefixes first.
                Found::NotInTable if !is_bounded && freshness != Freshness::Confirmed => match source {
                    None if is_in_memory => Some(Prefixes::All),
                    None => return Outcome::NeedsFetch(Source::Disk),
                    Some(Source::Disk) if has_other_forms => return Outcome::NeedsFetch(Source::Spelling),
                    Some(_) => None,
                },
                _ => None,
            };
            if let Some(usable) = usable {
                let may_search = usable == Prefixes::All && has_other_forms && is_in_memory;
                let buffers = may_search.then_some(&mut *spelling_buffers);
                if links.respond_below_prefix(served, code, usable, buffers, head, out) {
                    return Outcome::Responded;
                }
            }
        }

        match (found, freshness) {
            (Found::NotFetched, _) => links.responder.page(Page::Unavailable, head, out),
            (Found::NotInMemory, Freshness::Confirmed) if !is_bounded => return Outcome::NeedsFetch(Source::Spelling),
            (Found::NotInMemory, _) => return Outcome::NeedsFetch(Source::Disk),
            _ if is_bounded => return Outcome::NeedsFetch(Source::Writer),
            // The link may be so new that the table lacks it, so a miss stands only once the feed has confirmed it.
            (Found::NotInTable, Freshness::Unknown) if shared.read_barrier.is_open() => return Outcome::NeedsFeed,
            (Found::NotInTable, Freshness::Confirmed) if fetched.is_none() && shared.table.is_in_memory() => {
                links.respond_to_miss(served, code, spelling_buffers, head, out);
            }
            (Found::NotInTable, Freshness::Confirmed) => return Outcome::NeedsFetch(Source::Spelling),
            _ => links.responder.page(Page::Unavailable, head, out),
        }
        Outcome::Responded
    }

    /// Puts the link that `head` names into `request`.
    pub fn describe_fetch(&mut self, head: &RequestHead, request: &mut FetchRequest) {
        let served = self.domains.load().find(head.host);
        // If the domain has just been removed the path names no link, and the answer will not be used.
        let code = match resolve::route(head, served, &self.shared.settings, &mut self.path_buffers[0]) {
            Route::Link(code) => code,
            _ => &[],
        };
        request.ask_for(LinkKey { domain: served.id, code }, served.domain.ignore_case);
    }
}
