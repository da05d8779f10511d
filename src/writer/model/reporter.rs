//! Who reported a link.

/// Tells the networks that have reported one link apart. It is negative for an IPv6 network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reporter(pub i64);

impl Reporter {
    /// Keeps only 16 bits. The hash's key is in the database, so with more, trying every IPv4 address would find the
    /// reporter's.
    pub fn of_network_hash(hash: i64, is_ipv6: bool) -> Self {
        let bits = hash & 0xffff;
        Self(if is_ipv6 { !bits } else { bits })
    }

    /// The fewest people that these reporters can be, since one connection often has both kinds of address.
    pub fn count_sources(reporters: impl Iterator<Item = Self>) -> usize {
        let mut counts = [0, 0];
        reporters.for_each(|reporter| counts[usize::from(reporter.0 < 0)] += 1);
        counts[0].max(counts[1])
    }
}
