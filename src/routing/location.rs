//! Adding a visitor's path and query to a destination. Nothing here allocates.

use super::request::percent_decoded;

/// What `path` has below the prefix `code`, still encoded and without its first slashes. `None` if `path` names the
/// link itself.
///
/// `path` may spell the code differently, so only slashes are counted. As in a code, `%2F` is one.
pub fn added_path<'a>(path: &'a [u8], code: &[u8]) -> Option<&'a [u8]> {
    let mut rest = path.get(1..)?;
    for _ in code.split(|&byte| byte == b'/') {
        rest = loop {
            match rest {
                [b'/', after @ ..] | [b'%', b'2', b'f' | b'F', after @ ..] => break after,
                [_, after @ ..] => rest = after,
                [] => return None,
            }
        };
    }

    // Some servers turn a path that begins `//host` into a redirect to that host.
    while let [b'/', after @ ..] = rest {
        rest = after;
    }
    Some(rest)
}

/// Whether `added` stays below the path that it is added to, however a browser or a server reads it.
///
/// Some servers decode a path twice, take a backslash for a slash, ignore white space, or end a segment's name at a
/// semicolon. So no segment may be `..` after all of that. A browser never sends a backslash that is not encoded.
pub fn is_safe_to_add(added: &[u8]) -> bool {
    if memchr::memchr3(b'.', b'%', b'\\', added).is_none() {
        return true;
    }

    let (mut dots, mut has_other, mut has_ended) = (0, false, false);
    for byte in percent_decoded(percent_decoded(added.iter().copied())).chain([b'/']) {
        match byte {
            b'/' | b'\\' if dots == 2 && !has_other => return false,
            b'/' | b'\\' => (dots, has_other, has_ended) = (0, false, false),
            b';' | b'?' | b'#' | 0 => has_ended = true,
            _ if has_ended || byte <= b' ' => {}
            b'.' => dots += 1,
            _ => has_other = true,
        }
    }
    !added.contains(&b'\\')
}

/// Writes `destination`, with `added` after its path and `query` after its own query.
///
/// A destination that takes a path has a host. `added` follows a slash, so it cannot become part of that host.
#[inline]
pub fn write_location(out: &mut Vec<u8>, destination: &[u8], added: Option<&[u8]>, query: &[u8]) {
    if added.is_none() && query.is_empty() {
        return out.extend_from_slice(destination);
    }

    let (before, fragment) = destination.split_at(memchr::memchr(b'#', destination).unwrap_or(destination.len()));
    let (base, own_query) = before.split_at(memchr::memchr(b'?', before).unwrap_or(before.len()));
    out.extend_from_slice(base);
    if let Some(added) = added {
        if !base.ends_with(b"/") {
            out.push(b'/');
        }
        out.extend_from_slice(added);
    }

    let separator: &[u8] = match own_query {
        _ if query.is_empty() => b"",
        [] => b"?",
        [b'?'] | [.., b'&'] => b"",
        _ => b"&",
    };
    for part in [own_query, separator, query, fragment] {
        out.extend_from_slice(part);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use url::Url;

    use super::*;

    fn location(destination: &str, path: &str, query: &str) -> Option<String> {
        let (added, mut out) = (added_path(path.as_bytes(), b"docs/v2"), Vec::new());
        write_location(&mut out, destination.as_bytes(), added, query.as_bytes());
        added.is_none_or(is_safe_to_add).then(|| String::from_utf8(out).unwrap())
    }

    #[test]
    fn the_path_goes_before_the_destinations_query_and_fragment() {
        for (destination, path, query, expected) in [
            ("https://a.example/new", "/docs/v2", "", "https://a.example/new"),
            ("https://a.example/new", "/docs/v2/", "", "https://a.example/new/"),
            ("https://a.example/new/", "/docs/v2/a/b%2Fc%20/", "", "https://a.example/new/a/b%2Fc%20/"),
            ("https://a.example", "/DOCS%2fv2%2F@b.example", "", "https://a.example/@b.example"),
            ("https://a.example", "/docs/v2///b.example//c", "", "https://a.example/b.example//c"),
            ("https://a.example?x=/1#/top?", "/docs/v2/a", "y=2", "https://a.example/a?x=/1&y=2#/top?"),
            (
                "https://a.example/new#top",
                "/docs/v2/v1...v2/.x/..y",
                "y=2",
                "https://a.example/new/v1...v2/.x/..y?y=2#top",
            ),
        ] {
            assert_eq!(location(destination, path, query).as_deref(), Some(expected));
        }
    }

    #[test]
    fn no_spelling_of_a_parent_segment_is_added() {
        for added in [
            "..",
            "a/../b",
            "%2e%2E/a",
            ".%2e",
            "a%2f..%2fb",
            "a%5C..",
            "a\\b",
            "..;x/a",
            "%252e%252e/a",
            ".%09./a",
            "..%00",
        ] {
            assert_eq!(location("https://a.example/new", &format!("/docs/v2/{added}"), ""), None, "{added}");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_browser_stays_on_the_host_and_below_the_path(
            added in r"(/|\\|\.|\.\.|%2e|%2f|%5c|%25|%|@|:|;|a){0,8}",
            destination in r"https://(u@)?a\.example(:8443)?(/|/new|/new/)?(\?q=/)?(#/f)?",
        ) {
            if let Some(location) = location(&destination, &format!("/docs/v2/{added}"), "") {
                let [before, after] = [destination, location].map(|url| Url::parse(&url).unwrap());
                prop_assert_eq!(before.authority(), after.authority());
                prop_assert_eq!((before.query(), before.fragment()), (after.query(), after.fragment()));
                let folder = format!("{}/", before.path().trim_end_matches('/'));
                prop_assert!(after.path().starts_with(&folder), "{}", after);
            }
        }
    }
}
