//! Listing and searching links in bounded time, however many there are.
//!
//! The newest links are simply read. For older ones, an index of the words in each block of links says which
//! blocks to read. It is filled in the background, so it adds nothing to a create.

use std::collections::BTreeMap;
use std::ops::Range;

use percent_encoding::percent_decode_str;

use super::Writer;
use super::caller::Caller;
use super::store::{BLOCK_SEQS, BlockWords, Filter, Store, StoreError};
use crate::protocol::Problem;
use crate::protocol::api::{LinkPage, LinkQuery, PAGE_LINKS_MAX};

/// How many of the newest links are read, in growing steps, before the index is asked.
const RECENT_STEPS: [i64; 2] = [1000, 9000];
const BLOCKS_PER_STEP: usize = 16;
/// A page that has not filled after this many blocks is returned short, with a cursor.
const BLOCKS_PER_PAGE_MAX: i64 = 64;
const SEARCH_BYTES_MAX: usize = 1000;
const WORD_CHARS_MAX: usize = 16;
/// Changes wait for this many more, so that the index has few rows. A search reads the waiting ones directly.
const INDEX_BATCH_REVS_MIN: i64 = 2048;
const INDEX_BATCH_LINKS_MAX: i64 = 4096;

fn fold(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().to_lowercase()
}

fn words(folded: &str) -> impl Iterator<Item = &str> {
    let shorten = |word| str::char_indices(word).nth(WORD_CHARS_MAX).map_or(word, |(end, _)| &word[..end]);
    folded.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(shorten)
}

struct Search<'a> {
    store: &'a Store,
    filter: Filter,
    terms: Vec<&'a str>,
    /// One more than the page holds, to learn whether another follows.
    wanted: usize,
    found: Vec<i64>,
    /// Everything from here up has been looked at.
    reached: i64,
}

impl Search<'_> {
    /// Reads links, and returns how many it looked at.
    async fn read(&mut self, ranges: &[Range<i64>], limit: i64) -> Result<i64, StoreError> {
        let candidates = self.store.candidates(&self.filter, ranges, limit).await?;
        let has_terms = |text: &str| {
            self.terms.is_empty() || {
                let text = fold(text);
                self.terms.iter().all(|term| text.contains(term))
            }
        };
        let matches = candidates.iter().filter(|link| link.text.as_deref().is_some_and(has_terms)).map(|link| link.seq);
        self.found.extend(matches.take(self.wanted - self.found.len()).collect::<Vec<_>>());
        self.reached = candidates.last().map_or(self.reached, |link| link.seq);
        Ok(candidates.len() as i64)
    }

    /// Says whether it has seen all that could match.
    async fn run(&mut self) -> Result<bool, StoreError> {
        for limit in [self.wanted as i64].into_iter().chain(RECENT_STEPS) {
            let looked_at = self.read(std::slice::from_ref(&(0..self.reached)), limit).await?;
            if looked_at < limit || self.found.len() == self.wanted {
                return Ok(true);
            }
        }
        // The longest words narrow it most, and a short prefix is slow to look up.
        let mut prefixes: Vec<&str> =
            self.terms.iter().flat_map(|term| words(term)).filter(|word| word.len() > 2).collect();
        prefixes.sort_by_key(|word| usize::MAX - word.len());
        prefixes.truncate(12);
        let blocks = self
            .store
            .promising_blocks(&self.filter, &prefixes, self.reached / BLOCK_SEQS, BLOCKS_PER_PAGE_MAX)
            .await?;
        for step in blocks.chunks(BLOCKS_PER_STEP) {
            let ranges: Vec<_> =
                step.iter().map(|block| block * BLOCK_SEQS..self.reached.min((block + 1) * BLOCK_SEQS)).collect();
            self.read(&ranges, BLOCK_SEQS).await?;
            self.reached = ranges[ranges.len() - 1].start;
            if self.found.len() == self.wanted {
                return Ok(true);
            }
        }
        Ok((blocks.len() as i64) < BLOCKS_PER_PAGE_MAX)
    }
}

impl Writer {
    pub(super) async fn list(&self, caller: &Caller, query: LinkQuery) -> Result<LinkPage, Problem> {
        let limit = Some(query.limit.unwrap_or(50)).filter(|limit| (1..=PAGE_LINKS_MAX).contains(limit));
        let limit = usize::from(limit.ok_or_else(|| Problem::field("limit", "it must be from 1 to 1000"))?);
        let start = query
            .cursor
            .map_or(Ok(i64::MAX), |cursor| cursor.parse())
            .map_err(|_| Problem::field("cursor", "pass the next_cursor of the page before"))?;
        for (name, text) in [("search", &query.search), ("tag", &query.tag), ("owner", &query.owner)] {
            crate::link::labels::line(text.as_deref().unwrap_or_default(), SEARCH_BYTES_MAX)
                .map_err(|cause| Problem::field(name, cause))?;
        }
        let owner = match query.owner.as_deref() {
            None => Some(caller.owner()),
            Some(_) if !caller.is_admin() => {
                return Err(Problem::new(403, "owner: only an admin can list another's links"));
            }
            Some("*") => None,
            Some(name) => Some(
                self.store
                    .owner(name)
                    .await?
                    .ok_or_else(|| Problem::field("owner", format!("nobody is named {name:.100?}")))?,
            ),
        };
        let mut site = self.site.knowing([query.domain.as_deref()]).await?;
        let domain = query.domain.map(|name| site.domain(Some(&name)).map(|found| found.domain.id)).transpose()?;
        let text = fold(query.search.as_deref().unwrap_or_default());
        let filter = Filter { owner, domain, tag: query.tag.map(|tag| tag.trim().into()), state: query.state };
        let mut search = Search {
            store: &self.store,
            filter,
            terms: text.split_whitespace().collect(),
            wanted: limit + 1,
            found: Vec::new(),
            reached: start,
        };
        let is_settled = search.run().await?;
        let next = if search.found.len() > limit {
            Some(search.found[limit - 1])
        } else {
            (!is_settled).then_some(search.reached)
        };
        search.found.truncate(limit);
        let links = self.store.links_at(search.found).await?;
        if !links.iter().all(|link| site.knows(link.domain)) {
            site = self.site.refresh().await?;
        }
        Ok(LinkPage {
            links: links.into_iter().map(|link| site.show(link)).collect(),
            next_cursor: next.map(|seq| seq.to_string()),
        })
    }
}

/// Takes a batch of changes into the index, and says whether there was one.
pub async fn index_changes(store: &Store) -> Result<bool, StoreError> {
    let (after, links) = store.unindexed(INDEX_BATCH_REVS_MIN, INDEX_BATCH_LINKS_MAX).await?;
    let Some(through) = links.last().map(|link| link.rev) else { return Ok(false) };
    // A row's words must stay within Postgres's limit of 1 MB, so a wordy block gets several.
    let (mut rows, mut open): (Vec<(i64, BlockWords)>, BTreeMap<i64, BlockWords>) = Default::default();
    for link in links {
        let block = open.entry(link.block).or_default();
        for word in words(&fold(&link.text)).chain(link.marks.iter().map(String::as_str)) {
            if !block.words.contains(word) {
                block.words.insert(word.into());
            }
        }
        block.earliest_expiry = [block.earliest_expiry, link.expires_at].into_iter().flatten().min();
        block.latest_start = block.latest_start.max(link.starts_at);
        if block.words.len() > 8000 {
            rows.extend(open.remove_entry(&link.block));
        }
    }
    rows.extend(open);
    store.index_words(after..through, &rows).await.map(|()| true)
}
