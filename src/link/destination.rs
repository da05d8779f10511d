//! Where a link leads. It is checked by the WHATWG parser but keeps the spelling that it was given,
//! because re-serialising breaks signed URLs and servers that read their queries literally.

use std::ops::Range;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

pub const DESTINATION_BYTES_MAX: usize = 32 * 1024;

const ALWAYS_ALLOWED: [&str; 5] = ["http", "https", "mailto", "tel", "sms"];
const NEVER_ALLOWED: [&str; 5] = ["javascript", "data", "vbscript", "file", "blob"];
/// Non-ASCII bytes are encoded whatever the set.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ');

/// Visible ASCII, so it is safe in a `Location` header.
#[derive(Clone, Debug)]
pub struct Destination {
    text: String,
    url: Url,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DestinationError {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than {DESTINATION_BYTES_MAX} bytes once percent-encoded")]
    TooLong,
    #[error("it contains control characters; remove or percent-encode them")]
    Control,
    #[error("it has no scheme; begin it with https://")]
    NoScheme,
    #[error("`{0}:` must be followed by `//`, or a browser would resolve it against the short link's host")]
    NoSlashes(String),
    #[error("the scheme `{0}` is never allowed")]
    ForbiddenScheme(String),
    #[error(
        "the scheme `{0:.40}` is not allowed; begin it with https://, or ask the operator to add it with --allow-scheme"
    )]
    UnknownScheme(String),
    #[error("it is not a valid URL: {0}")]
    Invalid(url::ParseError),
    #[error("encoding it would change where it leads; percent-encode its spaces and non-ASCII characters")]
    Ambiguous,
}

/// The schemes that an operator allows beyond the usual ones.
#[derive(Clone, Debug, Default)]
pub struct Schemes(Vec<String>);

impl Schemes {
    pub fn new(extra: &[String]) -> Self {
        Self(extra.to_vec())
    }

    /// Checks one scheme that an operator wants to add, and gives its canonical form.
    pub fn parse_one(text: &str) -> Result<String, String> {
        let scheme = text.trim_end_matches([':', '/']).to_ascii_lowercase();
        if !is_scheme(&scheme) {
            Err("give a scheme's name, such as `market`".into())
        } else if NEVER_ALLOWED.contains(&scheme.as_str()) {
            Err(DestinationError::ForbiddenScheme(scheme).to_string())
        } else {
            Ok(scheme)
        }
    }

    fn check(&self, scheme: &str) -> Result<(), DestinationError> {
        if NEVER_ALLOWED.contains(&scheme) {
            Err(DestinationError::ForbiddenScheme(scheme.into()))
        } else if ALWAYS_ALLOWED.contains(&scheme) || self.0.iter().any(|allowed| allowed == scheme) {
            Ok(())
        } else {
            Err(DestinationError::UnknownScheme(scheme.into()))
        }
    }
}

impl Destination {
    pub fn parse(given: &str, schemes: &Schemes) -> Result<Self, DestinationError> {
        // A browser keeps non-ASCII white space at the end of a URL, so we do too.
        let given = given.trim_start().trim_ascii_end();
        if given.is_empty() {
            return Err(DestinationError::Empty);
        }
        if given.len() > DESTINATION_BYTES_MAX {
            return Err(DestinationError::TooLong);
        }
        if given.chars().any(char::is_control) {
            return Err(DestinationError::Control);
        }
        let (scheme, rest) =
            given.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).ok_or(DestinationError::NoScheme)?;
        let scheme = scheme.to_ascii_lowercase();
        schemes.check(&scheme)?;
        if matches!(scheme.as_str(), "http" | "https") && !rest.starts_with("//") {
            return Err(DestinationError::NoSlashes(scheme));
        }
        let url = Url::parse(given).map_err(DestinationError::Invalid)?;
        let text = spell_in_ascii(given, &url);
        if text.len() > DESTINATION_BYTES_MAX {
            return Err(DestinationError::TooLong);
        }
        // The parser leaves spaces alone in an opaque path, as in `tel:+1 555`; they mean the same encoded.
        if text != given && !Url::parse(&text).is_ok_and(|again| again.as_str() == url.as_str().replace(' ', "%20")) {
            return Err(DestinationError::Ambiguous);
        }
        Ok(Self { text, url })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The normal form: for comparing, never for serving.
    pub fn url(&self) -> &Url {
        &self.url
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

fn spell_in_ascii(given: &str, url: &Url) -> String {
    let encode = |text| utf8_percent_encode(text, UNSAFE_IN_HEADER);
    let range = host_range(given);
    match url.host_str() {
        Some(host) if url.is_special() && !given[range.clone()].is_ascii() => {
            format!("{}{host}{}", encode(&given[..range.start]), encode(&given[range.end..]))
        }
        _ => encode(given).to_string(),
    }
}

/// Where the host stands in a URL with a special scheme. IPv6 literals are cut short, but they are ASCII.
fn host_range(url: &str) -> Range<usize> {
    let after_scheme = url.split_once(':').map_or(url, |(_, rest)| rest).trim_start_matches(['/', '\\']);
    let authority = after_scheme.split(['/', '\\', '?', '#']).next().unwrap_or_default();
    let userinfo_len = authority.rfind('@').map_or(0, |at| at + 1);
    let start = url.len() - after_scheme.len() + userinfo_len;
    start..start + authority[userinfo_len..].split(':').next().unwrap_or_default().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn location(given: &str) -> Result<String, DestinationError> {
        Destination::parse(given, &Schemes::default()).map(|destination| destination.text)
    }

    #[test]
    fn only_the_host_becomes_punycode() {
        assert_eq!(location("https://ü:p@ü.example:8443/ü").unwrap(), "https://%C3%BC:p@xn--tda.example:8443/%C3%BC");
        assert_eq!(location("HTTPS://ü.example\\@b.example").unwrap(), "HTTPS://xn--tda.example\\@b.example");
        assert_eq!(location("mailto:ü@ü.example").unwrap(), "mailto:%C3%BC@%C3%BC.example");
    }

    #[test]
    fn the_limit_applies_after_encoding() {
        let padded = |tail: &str| format!("https://a.example/{}{tail}", "x".repeat(DESTINATION_BYTES_MAX - 20));
        assert!(location(&padded("xx")).is_ok());
        assert_eq!(location(&padded("é")), Err(DestinationError::TooLong));
    }

    #[test]
    fn operators_cannot_allow_scripts() {
        assert_eq!(Schemes::parse_one("Market://").unwrap(), "market");
        assert!(Schemes::parse_one("JavaScript").unwrap_err().contains("never"));
    }
}
