//! Filling a new table with the most clicked links.
//!
//! The database has no index on the counts, so the edge reads the click totals twice, a page at a time: first to learn
//! how many clicks earn a place, and then to list the links that have them. The follower fetches those links.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::evictor::Evictor;
use crate::edge::replication::replica::Replica;
use crate::edge::writers::Writers;
use crate::link::LinkKey;
use crate::table::SHARDS;
use crate::telemetry::ErrorThrottle;
use crate::wire::fetch::{CLICK_LEVELS, CLICKED_PATH, ClickedPage, ClickedRequest, WantedCode};

/// The warm-up chooses among this many pages of 10,000 clicked links, however many there are.
const PAGES_MAX: usize = 2000;
/// After a page, the database rests this many times as long as the page took.
const REST_FACTOR: u32 = 3;
/// At most 20,000 links a second.
const BATCH_LINKS_MAX: usize = 200;
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
/// Clicks of long ago must not keep out the links that are popular now, so they count for no more than this.
const COUNT_MAX: usize = 8;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The longest that a batch waits for evictions to make room.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Which links earn a place.
struct Threshold {
    level: usize,
    /// How many links of exactly that level there is room for.
    room_at_level: usize,
}

pub async fn run(writers: Writers, replica: Arc<Replica>, evictor: Arc<Evictor>, codes: mpsc::Sender<Vec<WantedCode>>) {
    let is_warm = &evictor.quota.popularity.is_warm;
    let warm_up = WarmUp { writers, replica, evictor: evictor.clone(), codes };
    loop {
        if evictor.is_following() && !is_warm.load(Relaxed) {
            let links = warm_up.fill().await;
            is_warm.store(true, Relaxed);
            tracing::info!("warmed up with the {links} most clicked links");
        }
        sleep(POLL_INTERVAL).await;
    }
}

struct WarmUp {
    writers: Writers,
    replica: Arc<Replica>,
    evictor: Arc<Evictor>,
    codes: mpsc::Sender<Vec<WantedCode>>,
}

impl WarmUp {
    /// Returns how many links it has had fetched.
    async fn fill(&self) -> usize {
        let (mut links_by_level, mut capacity) = ([0; CLICK_LEVELS], 0);
        let mut pages = Pages::new(CLICK_LEVELS);
        while let Some(page) = pages.next(&self.writers).await {
            if let Some(record_bytes) = page.record_bytes {
                capacity = self.evictor.quota.links_that_fit(record_bytes);
            }
            for (total, links) in links_by_level.iter_mut().zip(page.links_by_level) {
                *total += links as usize;
            }
        }

        let Threshold { level: level_min, mut room_at_level } = choose_threshold(&links_by_level, capacity);
        let batch_links = (capacity / 100).clamp(1, BATCH_LINKS_MAX);
        let (mut pages, mut sent) = (Pages::new(level_min), 0);
        while let Some(page) = pages.next(&self.writers).await {
            let mut chosen = Vec::new();
            for (code, level) in page.links {
                if level > level_min || room_at_level > 0 {
                    room_at_level -= usize::from(level <= level_min);
                    self.raise_count(&code, COUNT_MAX.min(1 + level.saturating_sub(level_min)));
                    chosen.push(code);
                }
            }
            for batch in chosen.chunks(batch_links) {
                self.send(batch.to_vec()).await;
            }
            sent += chosen.len();
        }
        sent
    }

    fn raise_count(&self, WantedCode(domain, code): &WantedCode, count: usize) {
        let popularity = &self.evictor.quota.popularity;
        let hash = self.replica.table().hash(LinkKey { domain: *domain, code: code.as_bytes() });
        popularity.add(hash, (count as u64).saturating_sub(popularity.count(hash).into()));
    }

    async fn send(&self, batch: Vec<WantedCode>) {
        let deadline = Instant::now() + EVICTION_TIMEOUT;
        while Instant::now() < deadline && (0..SHARDS).any(|shard| self.evictor.quota.is_due_for_eviction(shard)) {
            sleep(BATCH_INTERVAL).await;
        }
        // The follower ends only when the edge does.
        let _ = self.codes.send(batch).await;
        sleep(BATCH_INTERVAL).await;
    }
}

/// One pass over the click totals.
struct Pages {
    /// `None` after the last page.
    request: Option<ClickedRequest>,
    pages_left: usize,
    rested_at: Instant,
}

impl Pages {
    fn new(level_min: usize) -> Self {
        Self {
            request: Some(ClickedRequest { after: None, level_min }),
            pages_left: PAGES_MAX,
            rested_at: Instant::now(),
        }
    }

    /// Tries until a writer answers.
    async fn next(&mut self, writers: &Writers) -> Option<ClickedPage> {
        self.pages_left = self.pages_left.checked_sub(1)?;
        let request = self.request.take()?;
        let mut errors = ErrorThrottle::new("list the most clicked links");
        loop {
            sleep_until(self.rested_at).await;
            let started = Instant::now();
            let page = errors.report(read_page(writers, &request).await);
            self.rested_at = Instant::now() + started.elapsed() * REST_FACTOR;

            if let Some(page) = page {
                self.request = page.next.clone().map(|after| ClickedRequest { after: Some(after), ..request });
                return Some(page);
            }
            self.rested_at += RETRY_INTERVAL;
        }
    }
}

async fn read_page(writers: &Writers, request: &ClickedRequest) -> anyhow::Result<ClickedPage> {
    Ok(serde_json::from_slice(&writers.post(CLICKED_PATH, serde_json::to_vec(request)?.into()).await?)?)
}

fn choose_threshold(links_by_level: &[usize; CLICK_LEVELS], capacity: usize) -> Threshold {
    let mut room = capacity;
    for level in (2..CLICK_LEVELS).rev() {
        if links_by_level[level] >= room {
            return Threshold { level, room_at_level: room };
        }
        room -= links_by_level[level];
    }
    Threshold { level: 1, room_at_level: room }
}
