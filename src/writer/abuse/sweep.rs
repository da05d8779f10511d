//! Bringing existing links into line with the blocklist.
//!
//! The sweep follows the feed, so it also catches a link that a writer with an older list let through. When the
//! list has changed it begins again, but only after reaching the end, or a busy list would keep it from ever doing so.

use crate::writer::Writer;
use crate::writer::store::{StoreError, SweepPlace};

const PAGE_LINKS: i64 = 2000;
const FLIPS_PER_CHANGE_MAX: usize = 200;

/// Takes one step, and says whether there is more to do.
pub(in crate::writer) async fn step(writer: &Writer) -> Result<bool, StoreError> {
    if writer.site.get().versions.blocklist == 0 {
        return Ok(false);
    }
    // The place before the list, so that the list is at least as new as the one that this pass began with.
    let place = writer.store.sweep_place().await?;
    let site = writer.site.refresh().await?;
    let links = writer.store.links_to_sweep(place.rev, PAGE_LINKS).await?;
    let should_flip =
        |url: &str, is_blocked: bool| url.parse().is_ok_and(|url| site.blocked.covers(&url)) != is_blocked;
    let wrong: Vec<i64> = links
        .iter()
        .filter(|link| link.long_url.as_deref().is_some_and(|url| should_flip(url, link.blocked)))
        .map(|link| link.rev)
        .collect();
    for revs in wrong.chunks(FLIPS_PER_CHANGE_MAX) {
        writer.store.flip_blocked(revs.to_vec()).await?;
    }
    let is_at_end = (links.len() as i64) < PAGE_LINKS;
    let next = if is_at_end && place.version != site.versions.blocklist {
        SweepPlace { rev: 0, version: site.versions.blocklist }
    } else {
        SweepPlace { rev: links.last().map_or(place.rev, |link| link.rev), ..place }
    };
    if next != place {
        writer.store.move_sweep(place, next).await?;
    }
    Ok(!is_at_end || next.version != place.version)
}
