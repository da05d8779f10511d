//! Dividing memory between the table's pages and the record cache.

use crate::table::{Residency, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub residency: Residency,
    /// Zero if the whole table is in memory.
    pub cache_bytes: usize,
}

impl Plan {
    /// `room_bytes` is the memory that the table may have: what is free, in the page cache or in the record cache. Each
    /// threshold depends on the `current` residency, so that small changes do not switch it back and forth.
    pub fn new(table: Size, room_bytes: usize, current: Residency) -> Self {
        let percent = |share: usize| room_bytes / 100 * share;
        if table.bytes <= percent(if current == Residency::All { 95 } else { 85 }) {
            return Self { residency: Residency::All, cache_bytes: 0 };
        }

        // The kernel cannot reclaim the record cache. So a quarter of the room stays in the page cache, where a burst of
        // connections or another process can take it at once.
        let cache_bytes = percent(75);

        // Indexes in memory halve the reads for a cold link, which is worth most of the record cache. An eighth is left
        // for other files, such as the click spool, or they would push the indexes out.
        if table.index_bytes <= percent(if current == Residency::Nothing { 55 } else { 66 }) {
            Self { residency: Residency::Index, cache_bytes: cache_bytes.min(percent(88) - table.index_bytes) }
        } else {
            Self { residency: Residency::Nothing, cache_bytes }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_goes_to_the_whole_table_or_else_to_its_indexes_and_a_cache_and_never_all_to_the_cache() {
        let plan = |bytes, index_bytes, current| {
            let Plan { residency, cache_bytes } = Plan::new(Size { links: 1, bytes, index_bytes }, 1000, current);
            (residency, cache_bytes)
        };

        assert_eq!(plan(900, 90, Residency::All), (Residency::All, 0));
        assert_eq!(plan(960, 90, Residency::All), (Residency::Index, 750));
        assert_eq!(plan(900, 90, Residency::Index), (Residency::Index, 750));
        assert_eq!(plan(800, 90, Residency::Index), (Residency::All, 0));
        assert_eq!(plan(6000, 600, Residency::Index), (Residency::Index, 280));
        assert_eq!(plan(7000, 700, Residency::Index), (Residency::Nothing, 750));
        assert_eq!(plan(6000, 600, Residency::Nothing), (Residency::Nothing, 750));
    }
}
