//! Finds the record for a code, in a cache, the table or the result of a fetch, and responds with it.

use std::sync::Arc;

use super::waits::{Fetched, Freshness};
use crate::edge::serving::decide::{self, LinkDecision, Page};
use crate::edge::serving::resolve::{CacheQuery, HotCache, PathBuffer, Resolver};
use crate::edge::serving::respond::{Caching, Responder};
use crate::edge::shared::Shared;
use crate::edge::shared::domains::ServedDomain;
use crate::edge::shared::fetch::{Answer, Source};
use crate::edge::shared::stats::CoreStats;
use crate::http::{Method, RequestHead};
use crate::link::{CODE_BYTES_MAX, LinkKey, prefixes_of};
use crate::table::prefixes::{Kind, PrefixMatch, PrefixSearch, find_exact_prefix, find_prefix};
use crate::table::spellings::{Search, find_near_spelling};
use crate::table::{Lookup, Reader};
use crate::wire::Record;
use crate::wire::routing::Prefix;

/// What came of looking for one key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// A response has been written, or left to a writer. In every other case, nothing has been written.
    Responded,
    NotInTable,
    NotInMemory,
    Damaged,
    /// A bounded edge has not learnt whether the link exists.
    NotFetched,
}

/// Which of the prefixes in memory may answer a path that no link in the table has as its code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefixes {
    All,
    /// A bounded table may lack a link that should win over its prefix.
    WithoutLinksBelow,
}

/// What the edge knows of its table as it handles one request.
#[derive(Clone, Copy)]
pub struct TableState {
    pub is_bounded: bool,
    pub freshness: Freshness,
}

/// The part of a `Handler` that responds for a code. It is separate so that it can be used while the request's domain
/// and decoded path are borrowed.
pub struct LinkHandler {
    pub resolver: Resolver,
    pub responder: Responder,
    caching: Caching,
    stats: Arc<CoreStats>,
}

impl LinkHandler {
    pub fn new(shared: &Shared, core: usize) -> Self {
        Self {
            resolver: Resolver::new(&shared.table),
            responder: Responder::new(shared, core),
            caching: Caching::new(&shared.settings),
            stats: shared.cores[core].stats.clone(),
        }
    }

    /// Responds for exactly `key`, if its record is in memory.
    #[inline]
    pub fn respond_exact(&mut self, key: LinkKey, head: &RequestHead, out: &mut Vec<u8>) -> Found {
        let Self { resolver, responder, caching, stats } = self;
        let Resolver { hot_cache, reader, last_domain, .. } = resolver;
        *last_domain = key.domain;
        let query = CacheQuery::new(reader, key, head, responder.now_ms());

        let is_cacheable = head.method != Method::Other;
        if is_cacheable && let Some(cached) = hot_cache.serve(&query) {
            stats.hot_hits.add(1);
            responder.cached_redirect(cached, key, head, out);
            return Found::Responded;
        }

        let keep = if is_cacheable { Keep { caching: *caching, hot_cache: Some(hot_cache) } } else { Keep::NOWHERE };
        if reader.is_in_memory(query.hash) {
            return respond_from_table(reader, &query, keep, responder, stats, head, out);
        }

        let Some(record) = reader.cached(query.hash, key) else { return Found::NotInMemory };
        stats.record_cache_hits.add(1);
        respond_with(&record, &query, keep, responder, stats, head, out);
        Found::Responded
    }

    /// Responds with the result of a fetch. An edit may have replaced the record since it was read, so the response
    /// never enters the hot cache.
    #[inline(never)]
    pub fn respond_fetched(
        &mut self,
        fetched: Fetched,
        served: &ServedDomain,
        key: LinkKey,
        TableState { is_bounded, freshness }: TableState,
        head: &RequestHead,
        out: &mut Vec<u8>,
    ) -> Found {
        let (answer, source) = match fetched {
            Fetched::Answered(request) if request.asks_for(key, served.domain.ignore_case) => {
                (request.answer(), Some(request.source))
            }
            // The host's domain changed while the request was parked.
            Fetched::Answered(_) => return self.respond_exact(key, head, out),
            Fetched::Failed => (Answer::Unavailable, None),
        };

        let Self { resolver, responder, caching, stats } = self;
        let (record, caching) = match answer {
            // A link below the prefix may win over it: one that a bounded table lacks, or one in another spelling.
            Answer::BelowPrefix(record)
                if source == Some(Source::Disk)
                    && (is_bounded || has_other_forms(served, key.code))
                    && has_links_below(record) =>
            {
                return Found::NotInTable;
            }
            // The search was for a prefix. Any other result must wait for the feed.
            Answer::Near(_) | Answer::Missing
                if source == Some(Source::Spelling) && freshness != Freshness::Confirmed =>
            {
                return Found::NotInTable;
            }
            Answer::Exact(record) if head.method != Method::Other => (Record::decode(record), *caching),
            Answer::Exact(record) | Answer::BelowPrefix(record) | Answer::Near(record) => {
                (Record::decode(record), Caching::Nobody)
            }
            Answer::Missing => {
                responder.unknown_code(served, key.code, head, out);
                return Found::Responded;
            }
            // The edge is no longer bounded.
            Answer::Absent if source == Some(Source::Writer) => return self.respond_exact(key, head, out),
            Answer::Absent => return Found::NotInTable,
            Answer::Unavailable if source == Some(Source::Disk) => return Found::Damaged,
            Answer::Unavailable if is_bounded => return Found::NotFetched,
            Answer::Unavailable => (None, Caching::Nobody),
        };

        if let Some((record, _)) = record {
            stats.table_hits.add(u64::from(source != Some(Source::Writer)));
            let query = CacheQuery::new(&resolver.reader, record.key, head, responder.now_ms());
            respond_with(&record, &query, Keep { caching, hot_cache: None }, responder, stats, head, out);
        } else {
            responder.page(Page::Unavailable, head, out);
        }
        Found::Responded
    }

    /// Responds with the longest prefix of `code` that is in memory, and returns whether there was one. `buffers` is room
    /// to search for other spellings. Without it, only the exact one is tried.
    #[inline(never)]
    pub fn respond_below_prefix(
        &mut self,
        served: &ServedDomain,
        code: &[u8],
        usable: Prefixes,
        buffers: Option<&mut [PathBuffer; 2]>,
        head: &RequestHead,
        out: &mut Vec<u8>,
    ) -> bool {
        let path = LinkKey { domain: served.id, code };
        let reader = &mut self.resolver.reader;
        for code in prefixes_of(path.code) {
            reader.prefetch_slot(reader.hash(LinkKey { code, ..path }));
        }
        let mut found = find_exact_prefix(path, |key| match reader.hash(key) {
            hash if reader.is_in_memory(hash) => reader.kind_of(key),
            hash => reader.cached(hash, key).map_or(Kind::Missing, |record| Kind::of(&record)),
        });

        // Nothing can win over a prefix that has no links below it, in any spelling.
        let mut found_code;
        if let (PrefixMatch::Missing | PrefixMatch::Found { has_links_below: true, .. }, Some(buffers)) =
            (found, buffers)
        {
            found_code = [0; CODE_BYTES_MAX];
            found = find_prefix(reader, path, served.domain.ignore_case, buffers, &mut found_code);
        }
        match found {
            PrefixMatch::Found { key, has_links_below } if usable == Prefixes::All || !has_links_below => {
                self.respond_uncached(key, head, out) == Found::Responded
            }
            _ => false,
        }
    }

    /// Responds with the link `key`, which is not the code that was requested. No cache may keep that response.
    fn respond_uncached(&mut self, key: LinkKey, head: &RequestHead, out: &mut Vec<u8>) -> Found {
        let Self { resolver: Resolver { reader, .. }, responder, stats, .. } = self;
        let query = CacheQuery::new(reader, key, head, responder.now_ms());
        if reader.is_in_memory(query.hash) {
            return respond_from_table(reader, &query, Keep::NOWHERE, responder, stats, head, out);
        }

        let Some(record) = reader.cached(query.hash, key) else { return Found::NotInMemory };
        stats.record_cache_hits.add(1);
        respond_with(&record, &query, Keep::NOWHERE, responder, stats, head, out);
        Found::Responded
    }

    /// Responds for a code that is confirmed not to exist: with a prefix, with the link that has the nearest spelling,
    /// or else as the domain says. Nothing is cached, because a new link could make the response wrong.
    #[cold]
    pub fn respond_to_miss(
        &mut self,
        served: &ServedDomain,
        code: &[u8],
        buffers: &mut [PathBuffer; 2],
        head: &RequestHead,
        out: &mut Vec<u8>,
    ) {
        let (path, ignore_case) = (LinkKey { domain: served.id, code }, served.domain.ignore_case);
        let mut found = match find_prefix(&mut self.resolver.reader, path, ignore_case, buffers, &mut [0; _]) {
            PrefixMatch::Found { key, .. } => self.respond_uncached(key, head, out),
            PrefixMatch::Missing => Found::NotInTable,
            PrefixMatch::Damaged => Found::Damaged,
        };
        match found {
            Found::Responded => return,
            Found::NotInTable => {}
            _ => return self.responder.page(Page::Unavailable, head, out),
        }

        let Self { resolver, responder, stats, .. } = self;
        let search = find_near_spelling(&mut resolver.reader, served.id, ignore_case, code, buffers, |reader, key| {
            let query = CacheQuery::new(reader, key, head, responder.now_ms());
            found = respond_from_table(reader, &query, Keep::NOWHERE, responder, stats, head, out);
            found != Found::NotInTable
        });

        if search == Search::Damaged || found == Found::Damaged {
            responder.page(Page::Unavailable, head, out);
        } else if search == Search::Missing {
            responder.unknown_code(served, code, head, out);
        }
    }
}

/// Whether a code could match this path, or the start of it, in another case or another Unicode form.
pub fn has_other_forms(served: &ServedDomain, path: &[u8]) -> bool {
    served.domain.ignore_case || !path.is_ascii()
}

fn has_links_below(record: &[u8]) -> bool {
    Record::decode(record).and_then(|(record, _)| Prefix::of(&record)).is_none_or(|prefix| prefix.has_links_below)
}

/// Which caches may keep a response.
struct Keep<'a> {
    caching: Caching,
    hot_cache: Option<&'a mut HotCache>,
}

impl Keep<'_> {
    const NOWHERE: Self = Self { caching: Caching::Nobody, hot_cache: None };
}

#[inline]
fn respond_from_table(
    reader: &mut Reader,
    query: &CacheQuery,
    keep: Keep,
    responder: &mut Responder,
    stats: &CoreStats,
    head: &RequestHead,
    out: &mut Vec<u8>,
) -> Found {
    reader.lookup(query.hash, query.key, |found| match found {
        Lookup::Found(record) => {
            stats.table_hits.add(1);
            respond_with(&record, query, keep, responder, stats, head, out);
            Found::Responded
        }
        Lookup::Missing => Found::NotInTable,
        Lookup::Damaged => Found::Damaged,
    })
}

#[inline]
fn respond_with(
    record: &Record,
    query: &CacheQuery,
    Keep { caching, hot_cache }: Keep,
    responder: &mut Responder,
    stats: &CoreStats,
    head: &RequestHead,
    out: &mut Vec<u8>,
) {
    let destination = match decide::for_link(record, head, query.now_ms) {
        LinkDecision::Redirect { destination } => destination,
        LinkDecision::Routed(routed) => {
            stats.hot_misses.add(1);
            return responder.routed_redirect(record, routed, query.hash, head, out);
        }
        LinkDecision::Expired { expired_url } => return responder.expired_redirect(expired_url, head, out),
        LinkDecision::AskWriter { added } => return responder.leave_to_writer(record, added),
        LinkDecision::Page(page) => return responder.page(page, head, out),
    };

    stats.hot_misses.add(1);
    let response = responder.begin_redirect(record, destination, caching, head, out);

    let valid_ms = caching.unchanging_ms(record);
    let has_visitors_query = record.forward_query && query.has_query;
    if let Some(hot_cache) = hot_cache
        && valid_ms.contains(&query.now_ms)
        && !has_visitors_query
    {
        hot_cache.offer(query, response, valid_ms, record.forward_query, &mut responder.counter);
    }
    let begun_bytes = response.len();
    responder.finish_redirect(query.hash, query.key, begun_bytes, head, out);
}
