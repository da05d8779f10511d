//! Choosing which of a page of changed links to read whole and score. No I/O.
//!
//! Of a key's new links to one host, only the first few can be queued before visitors single one out. Leaving out the
//! others keeps scoring from slowing down a key that makes thousands of links a second.

use std::collections::HashMap;

use super::evidence::CAMPAIGN_LINKS_MAX;
use crate::writer::store::ChangedLink;

const BYTES_TARGET: usize = 256 << 10;

pub struct Sample {
    pub revs: Vec<i64>,
    /// The last revision that it stands for, if the links are too large for it to stand for the whole page.
    pub cut_at: Option<i64>,
}

impl Sample {
    pub fn of(page: &[ChangedLink]) -> Self {
        let (mut revs, mut groups, mut bytes) = (Vec::new(), HashMap::new(), 0);
        for link in page {
            if let Some(group) = &link.maker_and_host {
                let (count, oldest) = groups.entry(group).or_insert((0, link.created_at));
                // The oldest link dates its site.
                if *count >= CAMPAIGN_LINKS_MAX && link.created_at >= *oldest {
                    continue;
                }
                (*count, *oldest) = (*count + 1, link.created_at.min(*oldest));
            }

            revs.push(link.rev);
            bytes += link.destination_bytes;
            if bytes >= BYTES_TARGET {
                return Self { revs, cut_at: Some(link.rev) };
            }
        }
        Self { revs, cut_at: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::time::Time;
    use crate::writer::model::Maker;

    fn link(rev: i64, maker: i64, host: &str) -> ChangedLink {
        ChangedLink {
            rev,
            created_at: Time::from_unix_ms(1000 + rev).unwrap(),
            destination_bytes: 100,
            maker_and_host: Some((Maker(maker), host.into())),
        }
    }

    #[test]
    fn only_a_keys_later_links_to_the_same_host_are_left_out() {
        let mut page = Vec::from_iter((0..100).map(|rev| link(rev, 1, "a.example")));
        page[60] = link(60, 2, "a.example");
        page[70] = link(70, 1, "b.example");
        page[80].maker_and_host = None;
        page[90].created_at = Time::from_unix_ms(0).unwrap();

        let sample = Sample::of(&page);
        assert_eq!((sample.revs, sample.cut_at), (Vec::from_iter((0..50).chain([60, 70, 80, 90])), None));
    }

    #[test]
    fn large_links_end_the_sample_early() {
        let page = Vec::from_iter((0..20).map(|rev| ChangedLink { destination_bytes: 32 << 10, ..link(rev, 1, "a") }));
        let sample = Sample::of(&page);
        assert_eq!((sample.revs, sample.cut_at), (Vec::from_iter(0..8), Some(7)));
    }
}
