//! The background job that keeps the search index up to date, so that indexing adds nothing to a create.
//!
//! The index has a row for each block of links. When one of them changes, the row is built again from the links as they
//! are now, so the words of deleted links and replaced destinations go.

use std::collections::HashSet;
use std::sync::Mutex;

use super::words::FoldedText;
use crate::wire::FeedHead;
use crate::writer::store::{IndexBlock, IndexableLink, Store, StoreError, UnindexedChanges};

/// New links wait until there are this many changes, so that a block is not built again for each of its links.
const BATCH_REVS_MIN: i64 = 2048;
const BATCH_CHANGES_MAX: i64 = 4096;
const BATCH_BLOCKS_MAX: usize = 16;
/// A batch ends with the block whose words pass this, which bounds the time that Postgres takes to store it.
const BATCH_WORDS_TARGET: usize = 50_000;
/// A block with more text or more words than this has no words in the index. Its owners' searches always read it.
const BLOCK_TEXT_BYTES_MAX: i64 = 2 << 20;
/// With the tags, this stays under Postgres's limit of 1 MB for a `tsvector`.
const BLOCK_WORD_BYTES_MAX: usize = 256 << 10;

/// The feed's head and the index's revision when the changes between them were last found too few to index. They are
/// not read again until one of the two moves.
#[derive(Default)]
pub struct Postponed(Mutex<Option<(FeedHead, i64)>>);

/// Adds a batch of changes to the index. Returns whether more may be waiting.
pub async fn index_changes(store: &Store, postponed: &Postponed) -> Result<bool, StoreError> {
    let feed_head = store.head().await?;
    let (head, after) = (feed_head.rev as i64, store.indexed_rev().await?);
    if head <= after || *postponed.0.lock().expect("no thread panics") == Some((feed_head, after)) {
        return Ok(false);
    }
    let UnindexedChanges { changes, through_rev: mut through } =
        store.unindexed_changes(after..head, BATCH_CHANGES_MAX).await?;
    // Words that someone has removed must not wait for other changes, which may never come.
    if head - after < BATCH_REVS_MIN && !changes.iter().any(|change| change.replaces_indexed_link) {
        *postponed.0.lock().expect("no thread panics") = Some((feed_head, after));
        return Ok(false);
    }

    let (mut entries, mut words) = (Vec::<IndexBlock>::new(), 0);
    for change in changes {
        if change.is_indexed || entries.iter().any(|entry| entry.block == change.block) {
            continue;
        }
        if entries.len() == BATCH_BLOCKS_MAX || words >= BATCH_WORDS_TARGET {
            through = change.rev - 1;
            break;
        }
        let links = store.links_of_block(change.block, head, BLOCK_TEXT_BYTES_MAX).await?;
        let entry =
            tokio::task::spawn_blocking(move || build(change.block, links)).await.expect("building does not panic");
        words += entry.marks.len() + entry.words.as_ref().map_or(0, HashSet::len);
        entries.push(entry);
    }
    store.put_index_blocks(after..through, head, &entries).await?;
    Ok(through < head)
}

fn build(block: i64, links: Vec<IndexableLink>) -> IndexBlock {
    let mut entry = IndexBlock { block, ..IndexBlock::default() };
    let (mut words, mut word_bytes, mut has_all_words) = (HashSet::new(), 0, true);
    for link in links {
        entry.marks.extend(link.marks);
        entry.earliest_expiry = [entry.earliest_expiry, link.expires_at].into_iter().flatten().min();
        entry.latest_start = entry.latest_start.max(link.starts_at);

        let Some(text) = link.text.filter(|_| has_all_words) else {
            has_all_words = false;
            continue;
        };
        for word in FoldedText::of_link(&text.destination, &text.labels).words() {
            if !words.contains(word) {
                words.insert(word.to_owned());
                word_bytes += word.len();
            }
        }
        has_all_words = word_bytes <= BLOCK_WORD_BYTES_MAX;
    }
    entry.words = has_all_words.then_some(words);
    entry
}
