//! How clicks are divided up in the database.

pub const PARTITIONS: usize = 256;

/// The partition that has a code's clicks. The database stores it, so it must not change.
#[inline]
pub fn partition_of(code: &[u8]) -> u8 {
    xxhash_rust::xxh3::xxh3_64(code) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_codes_partition_never_changes() {
        // XXH3's own test vector for no input is 0x2d06800538d394c2.
        assert_eq!(partition_of(b""), 0xc2);
    }
}
