//! Prefixes: links that also answer the paths below their codes.

use super::code::{CODE_BYTES_MAX, Code};

/// The most segments in a prefix's code, and so the most lookups for one path.
pub const PREFIX_SEGMENTS_MAX: usize = 8;

/// The codes of the prefixes that could answer `path`, longest first. `path` is percent-decoded, and without its first
/// slash. Allocates nothing.
#[inline]
pub fn prefixes_of(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let start = &path[..path.len().min(CODE_BYTES_MAX + 1)];
    let (mut ends, mut count) = ([0; PREFIX_SEGMENTS_MAX], 0);
    for (end, slash) in ends.iter_mut().zip(memchr::memchr_iter(b'/', start)) {
        *end = slash as u8;
        count += 1;
    }

    // The prefix `api` does not get Carom's own paths.
    if Code::is_reserved_folder(path) {
        count = 0;
    }
    ends.into_iter().take(count).rev().filter(|&end| end > 0).map(move |end| &path[..end.into()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefixes(path: &str) -> Vec<&str> {
        prefixes_of(path.as_bytes()).map(|prefix| str::from_utf8(prefix).unwrap()).collect()
    }

    #[test]
    fn prefixes_end_at_slashes_and_are_bounded() {
        assert_eq!(prefixes("docs/v2/a/"), ["docs/v2/a", "docs/v2", "docs"]);
        assert_eq!(prefixes("api/v2/a"), ["api/v2", "api"]);
        assert_eq!(prefixes(&"a/".repeat(500)).len(), PREFIX_SEGMENTS_MAX);
        assert_eq!(prefixes(&format!("{}/b/c", "a".repeat(255))).len(), 1);
        for path in ["docs", "/docs", "api/v1", "api/v1/urls", "-/link"] {
            assert!(prefixes(path).is_empty(), "{path}");
        }
    }
}
