//! What an entry of the blocklist would block, in words and in links.

use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use url::Url;

use super::link_sweep::is_covered;
use crate::link::Canonical;
use crate::wire::api::BlockReach;
use crate::writer::service::settings::{BlocklistEntry, BlocklistIndex};
use crate::writer::store::{Store, StoreError};

const CHECKED_LINKS_MAX: u64 = 200_000;
const CHECK_TIME_MAX: Duration = Duration::from_secs(3);
/// Links are read forwards, so the newest come first by taking this many revisions at a time from the end.
const WINDOW_REVS: i64 = 10_000;

fn in_words(entry: &BlocklistEntry) -> String {
    let text = entry.text.as_str();
    if let Some(maker) = entry.maker() {
        let whose = match maker.key() {
            Some(key) => format!("with key {}", key.0),
            None => "without a key from one IPv4 address or IPv6 /64, which several people may share".into(),
        };
        return format!("Every link that was made {whose}. That maker can make no new ones.");
    }

    if let Some(url) = text.parse::<Url>().ok().filter(|_| !text.starts_with('[')) {
        let host = Canonical::of(&url).host;
        return match host.as_str() {
            "" => format!("Only the destination {text}."),
            _ => format!(
                "Only the one page {text}, over HTTP or HTTPS and with any parameters added. The other pages of {host} \
                 stay open: to block them all, give {host} without a slash."
            ),
        };
    }

    if !matches!(url::Host::parse(text), Ok(url::Host::Domain(_))) {
        format!("Every page at the address {text}.")
    } else if psl::domain_str(text).is_none() {
        format!("Every site whose name ends in .{text}, whoever owns it.")
    } else {
        format!("Every page of {text} and of its subdomains, such as www.{text}.")
    }
}

pub async fn measure(store: &Store, entry: BlocklistEntry) -> Result<BlockReach, StoreError> {
    let (list, started) = (BlocklistIndex::of(&entry), Instant::now());
    let mut reach =
        BlockReach { covers: in_words(&entry), entry: entry.text, links: 0, links_checked: 0, is_complete: false };

    // Edits leave long runs of revisions that no link has, so each window ends at a link.
    let mut limit = store.head().await?.rev as i64;
    while let Some(end) = store.last_link_rev(limit).await? {
        let start = end - WINDOW_REVS;
        let mut after = start;
        while after < end {
            if reach.links_checked >= CHECKED_LINKS_MAX || started.elapsed() >= CHECK_TIME_MAX {
                return Ok(reach);
            }
            let page = store.live_links_between(after..end).await?;
            reach.links_checked += page.links.len() as u64;
            reach.links += block_in_place(|| page.links.iter().filter(|link| is_covered(link, &list)).count()) as u64;
            after = page.links.last().filter(|_| !page.is_last).map_or(end, |link| link.rev);
        }
        limit = start;
    }
    Ok(BlockReach { is_complete: true, ..reach })
}
