//! The hosts under which links live.

use serde::{Deserialize, Serialize};
use url::Url;

use super::{RedirectStatus, ServedFile, quoted};

pub const HOST_BYTES_MAX: usize = 253;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DomainId(pub u32);

impl DomainId {
    /// The domain of every host that is not registered.
    pub const DEFAULT: Self = Self(0);
}

/// A domain, as edges need to know it. The default one has the host `default`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    pub id: DomainId,
    pub host: String,
    /// A removed domain stays, so that its host never starts to serve the default domain's links.
    pub removed: bool,
    /// `None` while it is blocked, as is `not_found_url`, so an edge needs to know nothing of blocks.
    pub root_url: Option<String>,
    pub not_found_url: Option<String>,
    pub keep_path: bool,
    pub ignore_case: bool,
    pub robots_txt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_status: Option<RedirectStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_found_status: Option<RedirectStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_found_html: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_html: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apple_app_site_association: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assetlinks_json: Option<String>,
    /// By the database's clock; 0 if that is not known.
    #[serde(default)]
    pub changed_at_ms: i64,
    /// The stored values of targets that are blocked. They are never served, and are here for recovery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_root_url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_not_found_url: Option<String>,
}

impl Domain {
    /// The front page, whether or not it is blocked.
    pub fn stored_root_url(&self) -> Option<&str> {
        self.root_url.as_deref().or(self.blocked_root_url.as_deref())
    }

    /// The not-found target, whether or not it is blocked.
    pub fn stored_not_found_url(&self) -> Option<&str> {
        self.not_found_url.as_deref().or(self.blocked_not_found_url.as_deref())
    }

    pub fn file(&self, file: ServedFile) -> Option<&str> {
        match file {
            ServedFile::RobotsTxt => self.robots_txt.as_deref(),
            ServedFile::NotFoundHtml => self.not_found_html.as_deref(),
            ServedFile::GoneHtml => self.gone_html.as_deref(),
            ServedFile::AppleAppSiteAssociation => self.apple_app_site_association.as_deref(),
            ServedFile::AssetlinksJson => self.assetlinks_json.as_deref(),
        }
    }

    /// The size of its two targets and its files.
    pub fn text_bytes(&self) -> usize {
        let targets = [self.stored_root_url(), self.stored_not_found_url()];
        targets.into_iter().chain(ServedFile::ALL.map(|file| self.file(file))).flatten().map(str::len).sum()
    }
}

/// A host in the one form in which hosts are compared: lower-case ASCII, with no port or final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a host name; give one such as go.example.com, without a scheme or path", quoted(.0))]
pub struct HostError(String);

impl std::str::FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        Some(text)
            .filter(|text| text.len() <= 4 * HOST_BYTES_MAX && !text.contains('/'))
            .and_then(|text| url::Host::parse(std::str::from_utf8(bare_host(text.as_bytes())).ok()?).ok())
            .and_then(|host| Self::checked(host.to_string()))
            .ok_or_else(|| HostError(text.into()))
    }
}

impl Host {
    pub fn of(url: &Url) -> Option<Self> {
        let host = url.host_str()?;
        // The parser has already put the host of a web address in its normal form.
        if url.is_special() { Self::checked(host.strip_suffix('.').unwrap_or(host).into()) } else { host.parse().ok() }
    }

    fn checked(host: String) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte);
        (host.len() <= HOST_BYTES_MAX && host.bytes().all(is_plain) && !host.split('.').any(str::is_empty))
            .then_some(Self(host))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn is_loopback(&self) -> bool {
        matches!(self.as_str(), "localhost" | "127.0.0.1" | "[::1]")
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

/// A `Host` header without its port and final dot.
pub fn bare_host(header: &[u8]) -> &[u8] {
    let host = match header.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if header[colon] == b':' => &header[..colon],
        _ => header,
    };
    host.strip_suffix(b".").unwrap_or(host)
}

/// The host, if there is one, and the code of a short URL, a path or a bare code.
pub fn split_short_url(text: &str) -> (Option<Host>, String) {
    let with_host = text
        .split_once("://")
        .map(|(_, rest)| rest.split_once('/').unwrap_or((rest, "")))
        .and_then(|(host, path)| Some((host.parse().ok()?, path)));
    let (host, path) = with_host.map_or((None, text), |(host, path)| (Some(host), path));
    (host, percent_encoding::percent_decode_str(path.trim_matches('/')).decode_utf8_lossy().into_owned())
}

/// The scheme, host and port with which short URLs begin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicUrl(Url);

impl std::str::FromStr for PublicUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .filter(|url| url.as_str() == format!("{}/", url.origin().ascii_serialization()))
            .map(Self)
            .ok_or_else(|| "give a scheme and a host, with no path, such as https://go.example.com".into())
    }
}

impl PublicUrl {
    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Whether opening `url` reaches this server. HTTP and HTTPS on their usual ports count as one.
    pub fn serves(&self, url: &Url) -> bool {
        let (Some(ours), Some(theirs)) = (Host::of(&self.0), Host::of(url)) else {
            return false;
        };
        let port = |url: &Url| url.port().filter(|port| !matches!(port, 80 | 443));
        matches!(url.scheme(), "http" | "https")
            && (ours == theirs || ours.is_loopback() && theirs.is_loopback())
            && port(&self.0) == port(url)
    }
}

impl std::fmt::Display for PublicUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_have_one_form() {
        for (given, expected) in
            [("Go.Example.:8443", "go.example"), ("Bücher.example", "xn--bcher-kva.example"), ("[::1]:80", "[::1]")]
        {
            assert_eq!(given.parse::<Host>().unwrap().as_str(), expected);
            for scheme in ["https", "market"] {
                assert_eq!(Host::of(&format!("{scheme}://{given}/").parse().unwrap()).unwrap().as_str(), expected);
            }
        }
        for bad in ["", "https://a.example", "a b", "a..b", "*.example"] {
            assert!(bad.parse::<Host>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_server_knows_its_other_spellings() {
        let serves = |ours: &str, theirs: &str| ours.parse::<PublicUrl>().unwrap().serves(&theirs.parse().unwrap());
        assert!(serves("https://go.example", "http://GO.example./x"));
        assert!(serves("http://127.0.0.1:8080", "http://localhost:8080/x"));
        assert!(!serves("http://127.0.0.1:8080", "http://127.0.0.1:3000/x"));
        assert!(!serves("https://go.example", "https://www.go.example/x"));
    }
}
