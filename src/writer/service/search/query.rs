//! Listing and searching links in bounded time and memory, however many there are and however long they are.
//!
//! The newest links are simply read. For older ones, the index that `indexer` builds says which blocks of links to read.
//! Either way it is `words` that decides whether a link matches.

use std::ops::Range;
use std::sync::Arc;

use super::indexer;
use super::words::{FoldedText, SearchTerms};
use crate::link::spelling::trimmed_forms;
use crate::link::{Code, quoted, split_short_url};
use crate::wire::api::{Link, LinkPage, LinkQuery, PAGE_BYTES_MAX, PAGE_LINKS_MAX};
use crate::writer::error::ServiceError;
use crate::writer::model::LinkId;
use crate::writer::service::auth::Caller;
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::store::{BLOCK_SEQS, LinkFilter, Ranking, ReadKind, ReadLimit, SearchCandidate, Store, StoreError};

/// The most that one query reads, and so the most that a search holds in memory.
const READ_LINKS_MAX: i64 = 4096;
const READ_BYTES_MAX: i64 = 1 << 20;
/// Each term is another pass over the text, so a search with more terms than this reads less at a time.
const TERMS_PER_FULL_READ: usize = 8;
/// A page that has not filled after this many reads, or this many blocks, is returned short, with a cursor.
const READS_PER_PAGE_MAX: usize = 24;
const BLOCKS_PER_PAGE_MAX: i64 = 64;
const SEARCH_BYTES_MAX: usize = 1000;
/// Enough for the JSON around a page's links, with its cursor.
const PAGE_FRAME_BYTES: usize = 64;

struct Search<'a> {
    store: &'a Store,
    filter: LinkFilter,
    terms: SearchTerms,
    /// One more than the page holds, to learn whether another follows.
    wanted: usize,
    /// The `seq` of each match, newest first.
    found: Vec<i64>,
    /// Every link from this `seq` up has been looked at.
    reached: i64,
    reads: usize,
}

impl Search<'_> {
    fn is_full(&self) -> bool {
        self.found.len() == self.wanted
    }

    /// Looks at the next `links` links in `ranges`, which descend.
    async fn read(&mut self, ranges: &[Range<i64>], links: i64) -> Result<(), StoreError> {
        let unread: Vec<_> = ranges.iter().map(|range| range.start..range.end.min(self.reached)).collect();
        let passes = self.terms.count().div_ceil(TERMS_PER_FULL_READ) as i64;
        let limit = ReadLimit { links, text_bytes: (passes > 0).then(|| READ_BYTES_MAX / passes) };
        let batch = self.store.candidates(&self.filter, &unread, limit).await?;

        let (terms, room) = (self.terms.clone(), self.wanted - self.found.len());
        // Folding a megabyte of text would hold up the other requests on this thread.
        let matching = tokio::task::spawn_blocking(move || first_matches(batch.links, &terms, room));
        self.found.extend(matching.await.expect("matching does not panic"));
        self.reached = batch.stopped_at.unwrap_or(ranges[ranges.len() - 1].start);
        self.reads += 1;
        Ok(())
    }

    /// Searches the links whose `seq` is `oldest` or more. Returns true if it filled the page or saw every link that
    /// could match, and false if it ran out of reads.
    async fn run(&mut self, oldest: i64) -> Result<bool, StoreError> {
        let everything = oldest..i64::MAX;
        for links in [self.wanted as i64, READ_LINKS_MAX / 4, READ_LINKS_MAX] {
            self.read(std::slice::from_ref(&everything), links).await?;
            if self.is_full() || self.reached == oldest {
                return Ok(true);
            }
        }

        // The longest words narrow the search most, and a short prefix is slow to look up.
        let mut prefixes: Vec<&str> = self.terms.prefixes().filter(|word| word.len() > 2).collect();
        prefixes.sort_by_key(|word| std::cmp::Reverse(word.len()));
        prefixes.truncate(12);
        let last_block = (self.reached - 1) / BLOCK_SEQS;
        let ranges = match self.store.candidate_blocks(&self.filter, &prefixes, last_block, BLOCKS_PER_PAGE_MAX).await?
        {
            Some(blocks) => blocks.iter().map(|block| block * BLOCK_SEQS..(block + 1) * BLOCK_SEQS).collect(),
            None => vec![everything],
        };

        for step in ranges.chunks((READ_LINKS_MAX / BLOCK_SEQS) as usize) {
            while self.reached > step[step.len() - 1].start {
                if self.reads == READS_PER_PAGE_MAX {
                    return Ok(false);
                }
                self.read(step, READ_LINKS_MAX).await?;
                if self.is_full() {
                    return Ok(true);
                }
            }
        }
        Ok((ranges.len() as i64) < BLOCKS_PER_PAGE_MAX)
    }
}

/// The `seq` of up to `limit` links that have the terms. A link comes without text only if there are no terms.
fn first_matches(links: Vec<SearchCandidate>, terms: &SearchTerms, limit: usize) -> Vec<i64> {
    let has_terms = |link: &SearchCandidate| {
        link.text.as_ref().is_none_or(|text| terms.are_in(&FoldedText::of_link(&text.destination, &text.labels)))
    };
    links.into_iter().filter(has_terms).take(limit).map(|link| link.seq).collect()
}

/// The link that `term` names, if it is a short URL on one of our hosts. The console shows them without a scheme.
fn short_url_target(snapshot: &SettingsSnapshot, term: &str) -> Option<LinkId> {
    let url = term.split(['?', '#']).next()?;
    let (host, code) = split_short_url(&if url.contains("://") { url.into() } else { format!("https://{url}") });
    Some((snapshot.find(&host?)?.domain.id, Code::parse(&code).ok()?))
}

/// Lists, searches and ranks a caller's links.
pub struct LinkSearch {
    store: Store,
    settings: Arc<SettingsCache>,
    postponed: indexer::Postponed,
}

impl LinkSearch {
    pub fn new(store: Store, settings: Arc<SettingsCache>) -> Self {
        Self { store, settings, postponed: indexer::Postponed::default() }
    }

    pub async fn list(&self, caller: &Caller, query: LinkQuery) -> Result<LinkPage, ServiceError> {
        self.store.read_on_replica(ReadKind::List, |store| self.list_in(store, caller, query.clone())).await
    }

    async fn list_in(&self, store: Store, caller: &Caller, query: LinkQuery) -> Result<LinkPage, ServiceError> {
        let limit = Some(query.limit.unwrap_or(50)).filter(|limit| (1..=PAGE_LINKS_MAX).contains(limit));
        let limit =
            usize::from(limit.ok_or_else(|| ServiceError::field("limit", "the page size must be from 1 to 1000"))?);
        let start = query
            .cursor
            .map_or(Ok(i64::MAX), |cursor| cursor.parse())
            .map_err(|_| ServiceError::field("cursor", "pass the next_cursor of the previous page"))?;
        for (name, text) in [("search", &query.search), ("tag", &query.tag), ("owner", &query.owner)] {
            crate::link::labels::line(text.as_deref().unwrap_or_default(), SEARCH_BYTES_MAX)
                .map_err(|cause| ServiceError::field(name, cause))?;
        }
        let owner = match query.owner.as_deref() {
            None => Some(caller.owner()),
            Some(_) if !caller.is_admin() => {
                return Err(ServiceError::forbidden("owner: only an admin can list another owner's links"));
            }
            Some("*") => None,
            Some(name) => Some(
                store
                    .owner(name)
                    .await?
                    .ok_or_else(|| ServiceError::field("owner", format!("nobody is named {}", quoted(name))))?,
            ),
        };
        let mut snapshot = self.settings.get_with_domains([query.domain.as_deref()]).await?;
        let domain = query.domain.map(|name| snapshot.domain_of_links(Some(&name))).transpose()?;
        let mut filter = LinkFilter { owner, domain, tag: query.tag.map(|tag| tag.trim().into()), state: query.state };

        // A short URL narrows the search to its own link. In another spelling, its code is searched for as a word.
        let mut terms: Vec<String> =
            query.search.as_deref().unwrap_or_default().split_whitespace().map(Into::into).collect();
        let mut seqs = 0..start;
        if let Some((index, id)) =
            terms.iter().enumerate().find_map(|(index, term)| Some((index, short_url_target(&snapshot, term)?)))
        {
            if let Some(seq) = store.seq_of(&id, &filter).await? {
                terms.remove(index);
                seqs = seq..start.min(seq + 1);
            } else {
                let code = trimmed_forms(id.1.as_str()).filter(|code| !code.is_empty()).last();
                terms[index] = code.unwrap_or_default().into();
                filter.domain.get_or_insert(id.0);
            }
        }

        let mut search = Search {
            store: &store,
            filter,
            terms: SearchTerms::new(&terms.join(" ")),
            wanted: limit + 1,
            found: Vec::new(),
            reached: seqs.end,
            reads: 0,
        };
        let is_complete = search.run(seqs.start).await?;
        let mut next = if search.found.len() > limit {
            Some(search.found[limit - 1])
        } else {
            (!is_complete).then_some(search.reached)
        };
        search.found.truncate(limit);

        let stored = store.links_at(search.found, &search.filter, PAGE_BYTES_MAX).await?;
        if !stored.iter().all(|(_, link)| snapshot.knows(link.domain)) {
            snapshot = self.settings.refresh().await?;
        }
        let owners = stored.iter().filter(|_| query.owner.is_some()).map(|(_, link)| link.content.owner);
        let owner_names = store.names_of_owners(&Vec::from_iter(owners)).await?;
        let (mut links, mut bytes) = (Vec::new(), PAGE_FRAME_BYTES);
        for (seq, link) in stored {
            let link = Link { owner: owner_names.get(&link.content.owner).cloned(), ..snapshot.to_api_link(link) };
            bytes += serde_json::to_vec(&link).expect("a link is plain data").len() + ",".len();
            if bytes > PAGE_BYTES_MAX {
                next = Some(seq + 1);
                break;
            }
            links.push(link);
        }
        Ok(LinkPage { links, next_cursor: next.map(|seq| seq.to_string()) })
    }

    /// Up to `limit` of the caller's links in the order of `ranking`, after skipping `offset`. Reading stops early
    /// when the links fill a page.
    pub async fn ranked(
        &self,
        caller: &Caller,
        ranking: Ranking,
        offset: i64,
        limit: i64,
    ) -> Result<Vec<Link>, ServiceError> {
        let read = |store: Store| async move {
            let seqs = store.ranked(caller.owner(), ranking, offset, limit).await?;
            store.links_at(seqs, &LinkFilter::default(), PAGE_BYTES_MAX).await
        };
        let stored = self.store.read_on_replica(ReadKind::List, read).await?;

        let mut snapshot = self.settings.get();
        if !stored.iter().all(|(_, link)| snapshot.knows(link.domain)) {
            snapshot = self.settings.refresh().await?;
        }
        Ok(stored.into_iter().map(|(_, link)| snapshot.to_api_link(link)).collect())
    }

    /// Adds a batch of changed links to the search index. Returns whether more may be waiting.
    pub async fn update_index(&self) -> Result<bool, StoreError> {
        indexer::index_changes(&self.store, &self.postponed).await
    }
}
