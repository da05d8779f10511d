//! What a request's path names: a link, something that the writer serves, or one of a domain's fixed resources.

use crate::config::CommonSettings;
use crate::edge::serving::decide::Resource;
use crate::edge::shared::domains::ServedDomain;
use crate::http::{Method, RequestHead};
use crate::link::{CODE_BYTES_MAX, Code, ServedFile, prefixes_of};
use crate::wire::visit::REPORT_PATH;
use crate::wire::{CHALLENGE_PATH, is_api_path, is_challenge_token};

/// A longer path cannot become a code, even after Unicode composition and with its end trimmed.
const PATH_BYTES_MAX: usize = 4 * CODE_BYTES_MAX;

/// Room to rewrite a path without allocating.
pub type PathBuffer = [u8; PATH_BYTES_MAX];

#[derive(Debug, PartialEq, Eq)]
pub enum Route<'a> {
    /// The API, the console, the form for reports, or a CA's challenge.
    Writer,
    /// A percent-decoded code to look up.
    Link(&'a [u8]),
    Resource(Resource),
}

#[inline]
pub fn is_for_writer(head: &RequestHead, settings: &CommonSettings) -> bool {
    (is_api_path(head.path) || head.path.starts_with(b"/-/"))
        && (settings.management_host.allows(head.host) || head.path == REPORT_PATH.as_bytes())
}

/// Only a writer knows the tokens of the orders in progress. It answers on every host, whatever `--management-host` is.
#[inline]
fn is_acme_challenge(head: &RequestHead) -> bool {
    head.path.strip_prefix(CHALLENGE_PATH.as_bytes()).is_some_and(is_challenge_token) && head.method != Method::Other
}

#[inline]
pub fn route<'a>(
    head: &RequestHead<'a>,
    served: &ServedDomain,
    settings: &CommonSettings,
    buffer: &'a mut PathBuffer,
) -> Route<'a> {
    if is_for_writer(head, settings) || is_acme_challenge(head) {
        return Route::Writer;
    }
    if served.removed {
        return Route::Resource(Resource::RemovedDomain);
    }

    match &head.path[1..] {
        // The console's front page is at the root, unless the domain redirects its root.
        b"" if served.domain.root_url.is_none()
            && head.method != Method::Other
            && settings.management_host.allows(head.host) =>
        {
            Route::Writer
        }
        b"" => Route::Resource(Resource::Root),
        b"robots.txt" => Route::Resource(Resource::Robots),
        b"favicon.ico" => Route::Resource(Resource::Favicon),
        path if served.has_app_links
            && let Some(file) = app_links_at(path, served) =>
        {
            Route::Resource(Resource::AppLinks(file))
        }
        path => match decode(path, buffer) {
            None => Route::Resource(Resource::Unknown),
            Some(code) if Code::is_ca_challenge(code) => Route::Resource(Resource::CaChallenge),
            Some(code) => Route::Link(code),
        },
    }
}

/// The file for apps at this path, if the domain has set it. Otherwise the path is a code like any other.
fn app_links_at(path: &[u8], served: &ServedDomain) -> Option<ServedFile> {
    let (_, file) = ServedFile::APP_LINK_PATHS.into_iter().find(|(known, _)| known.as_bytes() == path)?;
    served.domain.file(file).map(|_| file)
}

/// Percent-decodes `path`. If the result is too long to be a code, returns its start if that could have a prefix.
#[inline]
fn decode<'a>(path: &'a [u8], buffer: &'a mut PathBuffer) -> Option<&'a [u8]> {
    let start_of_long = |start: &'a [u8]| prefixes_of(start).next().map(|_| start);
    if !path.contains(&b'%') {
        return if path.len() <= PATH_BYTES_MAX { Some(path) } else { start_of_long(&path[..PATH_BYTES_MAX]) };
    }

    let mut len = 0;
    for byte in percent_encoding::percent_decode(path) {
        if len == PATH_BYTES_MAX {
            return start_of_long(buffer);
        }
        buffer[len] = byte;
        len += 1;
    }
    Some(&buffer[..len])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::edge::serving::testing::{parse, request};

    fn assert_route(served: &ServedDomain, method: &str, target: &str, expected: Route) {
        let request = request(method, target);
        let mut buffer = [0; PATH_BYTES_MAX];
        assert_eq!(route(&parse(&request), served, &CommonSettings::default(), &mut buffer), expected, "{request}");
    }

    #[test]
    fn a_path_names_the_writer_a_link_or_a_fixed_resource() {
        let served = ServedDomain::default();
        let longest = "a".repeat(PATH_BYTES_MAX);
        for (target, expected) in [
            ("/api/v1/urls", Route::Writer),
            ("/-/links", Route::Writer),
            ("/", Route::Writer),
            ("/sale?a=b", Route::Link(b"sale")),
            ("/caf%C3%A9", Route::Link("café".as_bytes())),
            (&format!("/{longest}"), Route::Link(longest.as_bytes())),
            (&format!("/{longest}a"), Route::Resource(Resource::Unknown)),
            (&format!("/{longest}%61"), Route::Resource(Resource::Unknown)),
            ("/robots.txt", Route::Resource(Resource::Robots)),
            ("/favicon.ico", Route::Resource(Resource::Favicon)),
            ("/.well-known/acme-challenge/LoqXcYV8q5ONbJQxbmR7SCTNo3tiAXDfowyjxAjEuX0", Route::Writer),
            ("/.well-known/acme-challenge/../../edge/v1/tls/0123456789", Route::Resource(Resource::CaChallenge)),
            ("/.well-known/acme-challenge", Route::Link(b".well-known/acme-challenge")),
            ("/%2Ewell-known/acme-challenge/token", Route::Resource(Resource::CaChallenge)),
        ] {
            assert_route(&served, "GET", target, expected);
        }
        assert_route(&served, "POST", "/", Route::Resource(Resource::Root));
    }

    #[test]
    fn a_removed_domain_has_no_links() {
        let removed = ServedDomain { removed: true, ..ServedDomain::default() };
        assert_route(&removed, "GET", "/sale", Route::Resource(Resource::RemovedDomain));
    }
}
