//! A short code: the part of a short URL after the host.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use unicode_normalization::UnicodeNormalization;

use super::invisible::first_invisible;

pub const CODE_BYTES_MAX: usize = 255;

/// Everything but the characters that survive being pasted into a message, a shell or Markdown.
const SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'+').remove(b'@');
const PATH: &AsciiSet = &SEGMENT.remove(b'/');

/// Where clients look for metadata about a whole domain (RFC 8615).
const WELL_KNOWN: &str = ".well-known/";
/// The folders under [`WELL_KNOWN`] in which certificate authorities look for proof of control.
const CA_CHALLENGES: [&str; 2] = ["acme-challenge/", "pki-validation/"];

/// UTF-8 in NFC that a browser can ask for and the edge will look up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Code(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodeError {
    #[error("the code is empty")]
    Empty,
    #[error("the code is longer than {CODE_BYTES_MAX} bytes")]
    TooLong,
    #[error("the code contains {0:?}; white space, control characters, ?, #, % and \\ are not allowed")]
    Character(char),
    #[error("the code has an empty, `.` or `..` segment; remove that segment, or any slash at the start or end")]
    Segment,
    #[error("the code is a reserved path; choose another")]
    Reserved,
    #[error("the code contains the invisible character U+{:04X}, so it could pass for another alias; remove the character", *.0 as u32)]
    Invisible(char),
    #[error("certificate authorities use that path to check who controls the domain, so it cannot be a link")]
    CaChallenge,
}

impl Code {
    /// The minimum length of a generated code.
    pub const GENERATED_LEN: usize = 7;

    /// Reads any code that may be stored. A new alias must also pass [`Self::parse_alias`].
    pub fn parse(text: &str) -> Result<Self, CodeError> {
        // NFC cannot shrink text to less than a third, so longer input can be refused without normalising it.
        if text.len() > 4 * CODE_BYTES_MAX {
            return Err(CodeError::TooLong);
        }
        let code: String = if text.is_ascii() { text.into() } else { text.nfc().collect() };
        if code.is_empty() {
            Err(CodeError::Empty)
        } else if code.len() > CODE_BYTES_MAX {
            Err(CodeError::TooLong)
        } else if let Some(bad) = code.chars().find(|&c| is_forbidden(c)) {
            Err(CodeError::Character(bad))
        } else if code.starts_with(' ') || code.ends_with(' ') {
            Err(CodeError::Character(' '))
        } else if code.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            Err(CodeError::Segment)
        } else if Self::is_reserved(&code) {
            Err(CodeError::Reserved)
        } else {
            Ok(Self(code))
        }
    }

    /// Reads a code that someone has chosen for a new link.
    pub fn parse_alias(text: &str) -> Result<Self, CodeError> {
        let code = Self::parse(text)?;
        if code.0.contains(' ') {
            Err(CodeError::Character(' '))
        } else if let Some(invisible) = first_invisible(&code.0) {
            Err(CodeError::Invisible(invisible))
        } else if Self::is_ca_challenge(code.0.as_bytes()) {
            Err(CodeError::CaChallenge)
        } else {
            Ok(code)
        }
    }

    /// Whether the code is under `.well-known/`, in any case, where it speaks for the whole domain.
    pub fn is_well_known(&self) -> bool {
        strip_prefix_in_any_case(self.0.as_bytes(), WELL_KNOWN).is_some()
    }

    /// Whether a path, without its first slash, belongs to Carom itself.
    pub fn is_reserved(path: &str) -> bool {
        matches!(path, "" | "yourls-api.php" | "robots.txt" | "favicon.ico")
            || Self::is_reserved_folder(path.as_bytes())
    }

    /// Whether a path, without its first slash, is the API's or the console's.
    #[inline]
    pub(super) fn is_reserved_folder(path: &[u8]) -> bool {
        matches!(path, b"-" | b"api/v1") || path.starts_with(b"api/v1/") || path.starts_with(b"-/")
    }

    /// Whether a certificate authority may ask for this path, given without its first slash, to check who controls
    /// the domain. Whoever could make it redirect could get a certificate, so it never resolves as a link.
    pub fn is_ca_challenge(path: &[u8]) -> bool {
        let Some(rest) = strip_prefix_in_any_case(path, WELL_KNOWN) else { return false };
        CA_CHALLENGES.iter().any(|folder| strip_prefix_in_any_case(rest, folder).is_some())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Percent-encoded for a short URL.
    pub fn as_path(&self) -> impl std::fmt::Display {
        utf8_percent_encode(&self.0, PATH)
    }

    /// Percent-encoded for one segment of an API path, so slashes are encoded too.
    pub fn as_segment(&self) -> impl std::fmt::Display {
        utf8_percent_encode(&self.0, SEGMENT)
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

fn strip_prefix_in_any_case<'a>(path: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = path.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

fn is_forbidden(c: char) -> bool {
    // Invisible and reordering characters would let one code pass for another. Joiners stay: emoji need them.
    let deceives = matches!(c, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
    // An old site's paths can have spaces, as in `price list.html`, and must be imported as they are.
    c.is_whitespace() && c != ' ' || c.is_control() || matches!(c, '?' | '#' | '%' | '\\') || deceives
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_composed() {
        assert_eq!(Code::parse("cafe\u{301}").unwrap().as_str(), "caf\u{e9}");
    }

    #[test]
    fn ca_challenge_paths_are_recognised_in_any_case() {
        for path in [".well-known/acme-challenge/token", ".Well-Known/PKI-validation/a/b.txt"] {
            assert!(Code::is_ca_challenge(path.as_bytes()), "{path}");
        }
        for path in ["", ".well-known/security.txt", ".well-known/acme-challenges", "a/.well-known/acme-challenge/b"] {
            assert!(!Code::is_ca_challenge(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn only_an_imported_code_may_have_a_space_and_only_inside() {
        assert_eq!(Code::parse("price list.html").unwrap().as_path().to_string(), "price%20list.html");
        for refused in [Code::parse(" a"), Code::parse("a "), Code::parse_alias("a b")] {
            assert_eq!(refused, Err(CodeError::Character(' ')));
        }
    }

    #[test]
    fn the_limit_counts_bytes() {
        assert!(Code::parse(&"a".repeat(255)).is_ok());
        assert_eq!(Code::parse(&"é".repeat(128)), Err(CodeError::TooLong));
    }

    #[test]
    fn a_slash_is_escaped_only_in_the_api() {
        let code = Code::parse("a/b(é)").unwrap();
        assert_eq!(code.as_path().to_string(), "a/b%28%C3%A9%29");
        assert_eq!(code.as_segment().to_string(), "a%2Fb%28%C3%A9%29");
    }
}
