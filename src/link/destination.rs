//! Where a link leads. It is checked by the WHATWG parser but keeps the spelling that it was given,
//! because re-serialising breaks signed URLs and servers that read their queries literally.
//!
//! The exception is the part before the path. Clients that are not browsers parse it by other rules, so it is
//! respelled wherever they could find a different host from the one that was checked.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

use super::domain::{HOST_BYTES_MAX, Host};

pub const DESTINATION_BYTES_MAX: usize = 32 * 1024;

const ALWAYS_ALLOWED: [&str; 5] = ["http", "https", "mailto", "tel", "sms"];
/// The schemes whose host the WHATWG parser reads as a domain or an address, apart from `file`.
const SPECIAL: [&str; 5] = ["http", "https", "ftp", "ws", "wss"];
const NEVER_ALLOWED: [&str; 5] = ["javascript", "data", "vbscript", "file", "blob"];
/// Non-ASCII bytes are encoded whatever the set.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ');
/// Parsers disagree on which `@` ends the credentials, and take brackets for an IPv6 address.
const UNSAFE_IN_CREDENTIALS: &AsciiSet = &UNSAFE_IN_HEADER.add(b'@').add(b'[').add(b']');
/// Browsers allow these in a host, but Node's `url.parse` ends the host at the first of them.
const ENDS_HOST_FOR_SOME: [char; 6] = ['"', '\'', ';', '`', '{', '}'];
/// Converting a host to ASCII can shorten it. So a host of up to this many bytes is converted first, and then measured.
const GIVEN_HOST_BYTES_MAX: usize = 4 * HOST_BYTES_MAX;

/// A checked destination. Its text is visible ASCII, so it is safe in a `Location` header.
#[derive(Clone, Debug)]
pub struct Destination {
    text: String,
    url: Url,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DestinationError {
    #[error("the URL is empty")]
    Empty,
    #[error("the URL is longer than {DESTINATION_BYTES_MAX} bytes once percent-encoded")]
    TooLong,
    #[error("the URL's host is longer than {HOST_BYTES_MAX} bytes, which is the most that DNS allows")]
    HostTooLong,
    #[error("the URL's host contains `{0}`, so clients would disagree about where it leads")]
    HostCharacter(char),
    #[error("the URL contains control characters; remove or percent-encode them")]
    Control,
    #[error("the URL has no scheme; begin it with https://")]
    NoScheme,
    #[error("the URL begins with a scheme twice, as in https://https://; remove one")]
    SchemeTwice,
    #[error("`{0}:` must be followed by `//`, or a browser would resolve it against the short link's host")]
    NoSlashes(String),
    #[error("the scheme `{0}` is never allowed")]
    ForbiddenScheme(String),
    #[error(
        "the scheme `{0:.40}` is not allowed; begin the URL with https://, or ask the operator to add the scheme with --allow-scheme"
    )]
    UnknownScheme(String),
    #[error("this is not a valid URL: {0}")]
    Invalid(url::ParseError),
    #[error("encoding the URL would change where it leads; percent-encode its spaces and non-ASCII characters")]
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
        if SPECIAL.contains(&scheme.as_str()) {
            let parts = UrlParts::of(given);
            if parts.host.len() > GIVEN_HOST_BYTES_MAX {
                return Err(DestinationError::HostTooLong);
            }
            if parts.has_scheme_as_host() {
                return Err(DestinationError::SchemeTwice);
            }
        }

        let url = Url::parse(given).map_err(DestinationError::Invalid)?;
        if let Some(host) = url.domain().filter(|_| url.is_special()) {
            check_host(host)?;
        }
        Self::spell(given, url)
    }

    /// A new spelling for a stored destination, if clients could read different hosts from the one that it has.
    pub fn respell(stored: &str, url: &Url) -> Option<String> {
        let text = Self::spell(stored, url.clone()).ok()?.text;
        (text != stored).then_some(text)
    }

    /// Where clients other than browsers may go for a stored destination that `parse` would respell or refuse.
    pub fn other_readings(stored: &str, url: &Url) -> Vec<Url> {
        let mut readings = Vec::new();
        if !url.is_special() {
            return readings;
        }

        // To curl and Python a backslash is an ordinary character, so the host may come after it.
        if UrlParts::of(stored).rest.starts_with('\\') {
            readings.extend(Url::parse(&stored.replace('\\', "_")));
        }
        if let Some((host, _)) = url.domain().and_then(|host| host.split_once(ENDS_HOST_FOR_SOME)) {
            readings.extend(Url::parse(&format!("http://{host}")));
        }
        readings
    }

    /// Where curl goes for a scheme such as `ftps`. Browsers leave that host undecoded, and see none in `ftps:/host`.
    pub fn reading_as_web_address(url: &Url) -> Option<Url> {
        let rest = &url[url::Position::AfterScheme..];
        if url.is_special() || !rest.starts_with(":/") || UrlParts::of(rest).host.len() > GIVEN_HOST_BYTES_MAX {
            return None;
        }
        Url::parse(&format!("http{rest}")).ok()
    }

    /// The host of a stored destination that is a web address.
    pub fn host_of(stored: &str) -> Option<Host> {
        let parts = UrlParts::of(stored);
        let is_special = SPECIAL.iter().any(|scheme| scheme.eq_ignore_ascii_case(parts.scheme));
        is_special.then(|| [parts.host, parts.port].concat().parse().ok())?
    }

    /// A stored web address on another host. Its port stays, unless there is a `new_port`.
    pub fn with_host(stored: &str, new_host: &str, new_port: Option<u16>) -> String {
        let UrlParts { host, port, rest, .. } = UrlParts::of(stored);
        let before_host = &stored[..stored.len() - rest.len() - port.len() - host.len()];
        let old_port = port.rsplit_once(']').map_or(port, |(_, after_address)| after_address);
        let port = new_port.map_or(old_port.into(), |port| format!(":{port}"));
        format!("{before_host}{new_host}{port}{rest}")
    }

    fn spell(given: &str, url: Url) -> Result<Self, DestinationError> {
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

fn check_host(host: &str) -> Result<(), DestinationError> {
    if host.strip_suffix('.').unwrap_or(host).len() > HOST_BYTES_MAX {
        return Err(DestinationError::HostTooLong);
    }
    match host.char_indices().find(|(_, c)| ENDS_HOST_FOR_SOME.contains(c)) {
        // As the first character it is harmless, because those clients then find no host at all.
        Some((1.., c)) => Err(DestinationError::HostCharacter(c)),
        _ => Ok(()),
    }
}

fn spell_in_ascii(given: &str, url: &Url) -> String {
    let Some(parsed_host) = url.host_str().filter(|_| url.is_special()) else {
        return utf8_percent_encode(given, UNSAFE_IN_HEADER).to_string();
    };
    let parts = UrlParts::of(given);

    // Exactly two slashes: Python resolves `http:///host` against the short link's own host.
    let mut text = format!("{}://", parts.scheme);
    if let Some(credentials) = parts.credentials {
        text.extend(utf8_percent_encode(credentials, UNSAFE_IN_CREDENTIALS));
        text.push('@');
    }

    // Python converts `fa%C3%9F` by older IDNA rules, to `fass`. It and curl look `127.0.0.1.` up as a name.
    let is_plain = parts.host.starts_with('[') || parts.host.eq_ignore_ascii_case(parsed_host);
    text.push_str(if is_plain { parts.host } else { parsed_host });
    text.push_str(parts.port);

    // Only browsers end the host at a backslash.
    let mut rest = parts.rest;
    if let Some(after) = rest.strip_prefix('\\') {
        text.push('/');
        rest = after;
    }
    text.extend(utf8_percent_encode(rest, UNSAFE_IN_HEADER));
    text
}

/// The text of a URL with a special scheme, split where a browser splits it.
struct UrlParts<'a> {
    scheme: &'a str,
    credentials: Option<&'a str>,
    /// An IPv6 address is cut at its first colon, and continues in `port`.
    host: &'a str,
    /// With its colon.
    port: &'a str,
    /// The path, query and fragment.
    rest: &'a str,
}

impl<'a> UrlParts<'a> {
    fn of(url: &'a str) -> Self {
        let (scheme, after_scheme) = url.split_once(':').unwrap_or(("", url));
        let after_slashes = after_scheme.trim_start_matches(['/', '\\']);
        let (authority, rest) =
            after_slashes.split_at(after_slashes.find(['/', '\\', '?', '#']).unwrap_or(after_slashes.len()));
        let (credentials, address) = match authority.rsplit_once('@') {
            Some((credentials, address)) => (Some(credentials), address),
            None => (None, authority),
        };
        let (host, port) = address.split_at(address.find(':').unwrap_or(address.len()));
        Self { scheme, credentials, host, port, rest }
    }

    /// `https://https://a.example` parses, with the host `https`. Copied from an address bar, it has lost the colon.
    fn has_scheme_as_host(&self) -> bool {
        let is_scheme = ["http", "https"].iter().any(|scheme| self.host.eq_ignore_ascii_case(scheme));
        is_scheme && (self.port == ":" || self.port.is_empty() && self.rest.starts_with("//"))
    }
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
        assert_eq!(location("HTTPS://ü.example\\@b.example").unwrap(), "HTTPS://xn--tda.example/@b.example");
        assert_eq!(location("mailto:ü@ü.example").unwrap(), "mailto:%C3%BC@%C3%BC.example");
    }

    #[test]
    fn the_limit_applies_after_encoding() {
        let padded = |tail: &str| format!("https://a.example/{}{tail}", "x".repeat(DESTINATION_BYTES_MAX - 20));
        assert!(location(&padded("xx")).is_ok());
        assert_eq!(location(&padded("é")), Err(DestinationError::TooLong));
    }

    #[test]
    fn a_host_is_measured_in_ascii_but_a_huge_one_is_never_converted() {
        let longest = format!("{}a", "a.".repeat(126));
        assert!(location(&format!("http://{longest}./")).is_ok());
        assert!(location(&format!("http://{}/", longest.replace('a', "ａ"))).is_ok());
        assert_eq!(location(&format!("http://a{longest}/")), Err(DestinationError::HostTooLong));
        assert_eq!(location(&format!("http://{}a/", "ü.".repeat(40))), Err(DestinationError::HostTooLong));
        // Conversion would have failed on the first label, with another error.
        assert_eq!(location(&format!("http://xn--a.{}/", "a.".repeat(16_000))), Err(DestinationError::HostTooLong));
    }

    #[test]
    fn operators_cannot_allow_scripts() {
        assert_eq!(Schemes::parse_one("Market://").unwrap(), "market");
        assert!(Schemes::parse_one("JavaScript").unwrap_err().contains("never"));
    }
}
