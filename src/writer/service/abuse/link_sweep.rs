//! Bringing existing links into line with the blocklist, and respelling stored destinations that clients would
//! read differently.
//!
//! A sweep follows the feed, so it also catches a link that a writer with an older list let through. When the
//! list has changed it begins again, but only after reaching the end, or a busy list would keep it from ever doing so.

use std::sync::Arc;

use crate::link::Destination;
use crate::writer::service::settings::{BlocklistIndex, SettingsCache};
use crate::writer::store::{LinkCorrection, Store, Sweep, SweepCursor, SweptLink};

const CORRECTIONS_PER_CHANGE_MAX: usize = 200;

/// Blocks and unblocks existing links, a page at a time.
pub struct LinkSweeper {
    store: Store,
    settings: Arc<SettingsCache>,
}

impl LinkSweeper {
    pub fn new(store: Store, settings: Arc<SettingsCache>) -> Self {
        Self { store, settings }
    }

    /// Sweeps one page of links. Returns whether there is more to do.
    pub async fn step(&self, sweep: Sweep) -> anyhow::Result<bool> {
        if sweep == Sweep::AllLinks && self.settings.get().versions.blocklist == 0 {
            return Ok(false);
        }

        // Read the cursor before the blocklist, so that the list is at least as new as the one that this pass began
        // with.
        let cursor = self.store.sweep_cursor(sweep).await?;
        let page = self.store.links_to_sweep(sweep, cursor.rev).await?;
        let snapshot = self.settings.refresh().await?;
        let last_rev = page.links.last().map_or(cursor.rev, |link| link.rev);

        if !page.links.is_empty() {
            let blocklist = snapshot.blocklist.clone();
            let corrections: Vec<LinkCorrection> = tokio::task::spawn_blocking(move || {
                page.links.iter().filter_map(|link| correction(link, &blocklist)).collect()
            })
            .await?;
            for corrections in corrections.chunks(CORRECTIONS_PER_CHANGE_MAX) {
                self.store.correct_links(corrections).await?;
            }
        }

        let version = snapshot.versions.blocklist;
        let next = if page.is_last && cursor.version != version {
            SweepCursor { rev: 0, version }
        } else {
            SweepCursor { rev: last_rev, ..cursor }
        };
        if next != cursor {
            self.store.advance_sweep(sweep, cursor, next).await?;
        }
        Ok(!page.is_last || next.version != cursor.version)
    }
}

pub(super) fn is_covered(link: &SweptLink, list: &BlocklistIndex) -> bool {
    link.long_url.as_deref().is_some_and(|url| list.covers_text(url)) || is_covered_otherwise(link, list)
}

/// Whether the list has the link's maker, or covers a destination other than `long_url`.
fn is_covered_otherwise(link: &SweptLink, list: &BlocklistIndex) -> bool {
    link.routing.urls().any(|(_, url)| list.covers_text(url))
        || link.maker.is_some_and(|maker| list.covers_maker(maker))
}

fn correction(link: &SweptLink, list: &BlocklistIndex) -> Option<LinkCorrection> {
    let stored = link.long_url.as_deref()?;
    let url = stored.parse().ok();
    let blocked = url.as_ref().is_some_and(|url| list.covers_stored(stored, url)) || is_covered_otherwise(link, list);

    // A blocked link keeps its spelling, which may be the reason that it is blocked.
    let long_url = url.filter(|_| !blocked).and_then(|url| Destination::respell(stored, &url));
    (blocked != link.blocked || long_url.is_some()).then_some(LinkCorrection { rev: link.rev, blocked, long_url })
}
