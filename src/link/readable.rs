//! Hosts and URLs as people read them: `café` in place of `caf%C3%A9` or `xn--caf-dma`.
//!
//! A label or a path segment stays encoded if its Unicode form could pass for something else, because it mixes scripts
//! (beyond the "highly restrictive" level of Unicode's UTS 39) or has invisible or rarely used characters.

use icu_properties::CodePointSetData;
use icu_properties::props::{DefaultIgnorableCodePoint, Emoji};
use percent_encoding::percent_decode_str;
use unicode_security::{GeneralSecurityProfile, RestrictionLevel, RestrictionLevelDetection, skeleton};

use super::invisible::first_invisible;

/// `host` is in ASCII, as it is stored.
pub fn readable_host(host: &str) -> String {
    let top_level = host.rsplit('.').next().unwrap_or_default();
    let readable_label = |label: &str| {
        if !label.starts_with("xn--") {
            return None;
        }
        let (unicode, outcome) = idna::domain_to_unicode(label);
        // Cyrillic "аре" is of one script, and looks like Latin "ape". Under a Cyrillic top level it misleads nobody.
        let imitates_ascii = !top_level.starts_with("xn--") && skeleton(&unicode).all(|c| c.is_ascii());
        let is_safe = unicode.as_str().check_restriction_level(RestrictionLevel::HighlyRestrictive);
        (outcome.is_ok() && is_safe && !imitates_ascii).then_some(unicode)
    };
    Vec::from_iter(host.split('.').map(|label| readable_label(label).unwrap_or_else(|| label.into()))).join(".")
}

/// `url` is in ASCII, as it is stored, with or without its scheme. The query and the fragment stay as they are.
pub fn readable_url(url: &str) -> String {
    let (address, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
    let (scheme, address) = address.split_at(address.find("://").map_or(0, |at| at + "://".len()));
    let (authority, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    let (host, port) = authority.split_at(authority.find(':').unwrap_or(authority.len()));

    let host = if authority.contains('@') { host.into() } else { readable_host(host) };
    let segments = path.split('/').map(|segment| readable_segment(segment).unwrap_or_else(|| segment.into()));
    format!("{scheme}{host}{port}{}{query}", Vec::from_iter(segments).join("/"))
}

/// Escapes of ASCII characters stay, since `%2F` and `/` lead to different pages.
fn readable_segment(segment: &str) -> Option<String> {
    let mut pieces = segment.split('%');
    let mut protected = pieces.next()?.to_owned();
    for piece in pieces {
        let is_ascii = !piece.starts_with(|digit: char| digit.to_digit(16).is_some_and(|value| value >= 8));
        protected += if is_ascii { "%25" } else { "%" };
        protected += piece;
    }

    let text = percent_decode_str(&protected).decode_utf8().ok()?;
    is_unmistakable(&text).then(|| text.into_owned())
}

fn is_unmistakable(text: &str) -> bool {
    // `first_invisible` allows an ignorable character only where it shapes its neighbours, as in an emoji.
    let is_ignorable = |c| CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c);
    let is_known = |c: char| {
        c.is_ascii() || c.identifier_allowed() || CodePointSetData::new::<Emoji>().contains(c) || is_ignorable(c)
    };
    let letters = String::from_iter(text.chars().filter(|&c| c.identifier_allowed()));

    first_invisible(text).is_none()
        && text.chars().all(is_known)
        && letters.as_str().check_restriction_level(RestrictionLevel::HighlyRestrictive)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(url: &str) -> String {
        url::Url::parse(url).unwrap().into()
    }

    #[test]
    fn names_in_one_script_are_shown_as_people_write_them() {
        for url in ["https://münchen.example:8443/café/straße", "https://пример.рф/цены", "https://例え.example/セール"]
        {
            assert_eq!(readable_url(&stored(url)), url);
        }
    }

    #[test]
    fn whatever_could_pass_for_something_else_stays_encoded() {
        for url in [
            "https://p\u{430}ypal.example/",
            "https://\u{430}\u{440}\u{435}.example/",
            "https://shop.example/s\u{430}le",
            "https://shop.example/a\u{202e}b",
            "https://shop.example/a\u{2215}b",
            "https://shop.example/a%2Fb%20c%FF",
            "https://shop.example/?q=café",
        ] {
            assert_eq!(readable_url(&stored(url)), stored(url));
        }
    }
}
