//! Rows of counts, laid end to end. A core's tally, the spool and the wire all use this one encoding.

use crate::link::{DomainId, LinkKey};

/// A 16-bit length of the key, then the 64-bit count.
pub(super) const PREFIX_BYTES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// The domain (big-endian), the code's length, the code, and then any dimensions. Rows with equal keys add up.
    pub key: &'a [u8],
    pub clicks: u64,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let (&[low, high, clicks @ ..], rest) = bytes.split_first_chunk::<PREFIX_BYTES>()?;
        let key = rest.get(..usize::from(u16::from_le_bytes([low, high])))?;
        Some((Self { key, clicks: u64::from_le_bytes(clicks) }, PREFIX_BYTES + key.len()))
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.key.len() as u16).to_le_bytes());
        out.extend_from_slice(&self.clicks.to_le_bytes());
        out.extend_from_slice(self.key);
    }

    /// Writes the row of a link with no dimensions.
    #[inline]
    pub fn encode_link(link: LinkKey, clicks: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&(5 + link.code.len() as u16).to_le_bytes());
        out.extend_from_slice(&clicks.to_le_bytes());
        out.extend_from_slice(&link.domain.0.to_be_bytes());
        out.push(link.code.len() as u8);
        out.extend_from_slice(link.code);
    }

    /// Writes a row that describes one click.
    #[inline]
    pub fn encode_detail(link: LinkKey, hour: i32, out: &mut Vec<u8>, write_traits: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        Self::encode_link(link, 1, out);
        out.extend_from_slice(&hour.to_be_bytes());
        write_traits(out);
        let key_len = (out.len() - start - PREFIX_BYTES) as u16;
        out[start..][..2].copy_from_slice(&key_len.to_le_bytes());
    }

    /// Whether it counts clicks, as against describing some that another row counts.
    pub fn is_total(&self) -> bool {
        self.link().is_some_and(|(_, dimensions)| dimensions.is_empty())
    }

    /// The link that was clicked, and the dimensions that follow it.
    #[inline]
    pub fn link(&self) -> Option<(LinkKey<'a>, &'a [u8])> {
        let (&[domain @ .., code_len], rest) = self.key.split_first_chunk::<5>()?;
        let (code, dimensions) = rest.split_at_checked(code_len.into())?;
        Some((LinkKey { domain: DomainId(u32::from_be_bytes(domain)), code }, dimensions))
    }
}

#[derive(Clone)]
pub struct Rows<'a>(pub &'a [u8]);

impl<'a> Iterator for Rows<'a> {
    type Item = Row<'a>;

    #[inline]
    fn next(&mut self) -> Option<Row<'a>> {
        let (row, len) = Row::decode(self.0)?;
        self.0 = &self.0[len..];
        Some(row)
    }
}
