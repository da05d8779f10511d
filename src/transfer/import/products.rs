//! What a product does with all of its links, which its files therefore do not say.

use super::format::Format;
use super::row::{FrontPage, PREFIX_LOSS, Row, forward_path, is_given, unsupported};
use crate::link::time::Time;
use crate::wire::api::LinkField;

/// The key under which Dub keeps a domain's front page.
pub(super) const DUB_FRONT_PAGE: &str = "_root";
/// Decoding Punycode takes quadratic time, and no code comes from a longer key.
const PUNYCODE_BYTES_MAX: usize = 1024;

/// Makes a row's links behave as they did in the product.
pub(super) fn adapt(row: &mut Row, format: Format) {
    for link in row.links.iter_mut().flatten() {
        if matches!(format, Format::Dub | Format::Golink) && !is_given(link, LinkField::ForwardQuery) {
            link.forward_query = true;
        }
        if format == Format::Dub {
            link.short_code = link.short_code.as_deref().map(decode_dub_key);
        }
    }
    if format == Format::Dub {
        take_dub_front_page(row);
    }
    if format == Format::Golink {
        make_golink_prefix(row);
    }
}

/// golink adds the rest of the path to a destination, unless that is a template, which then says where the rest goes.
fn make_golink_prefix(row: &mut Row) {
    let Ok([link]) = row.links.as_deref_mut() else { return };
    let Some(target) = link.long_url.as_deref() else { return };

    let folder = target.strip_suffix("{{.Path}}").filter(|base| base.ends_with('/'));
    let base = folder.or(target.strip_suffix("{{with .Path}}/{{.}}{{end}}")).unwrap_or(target).to_owned();
    if base.contains("{{") {
        row.links = unsupported("a destination with a template", &mut row.losses);
        return;
    }
    if base.contains(['?', '#']) {
        row.losses.push(PREFIX_LOSS);
    } else {
        forward_path(link);
    }
    link.long_url = Some(base);
}

/// Dub stores a key that is not ASCII as if it were a host name: in Punycode, a part between dots at a time.
fn decode_dub_key(key: &str) -> String {
    let decode = |part: &str| {
        let encoded = part.strip_prefix("xn--").filter(|_| key.len() <= PUNYCODE_BYTES_MAX);
        encoded.and_then(idna::punycode::decode_to_string).unwrap_or_else(|| part.into())
    };
    key.split('.').map(decode).collect::<Vec<_>>().join(".")
}

fn take_dub_front_page(row: &mut Row) {
    let Ok(links) = &mut row.links else { return };
    let Some(link) = links.pop_if(|link| link.short_code.as_deref() == Some(DUB_FRONT_PAGE)) else { return };

    if link.disabled || link.expires_at.is_some_and(|expiry| expiry <= Time::now()) {
        row.losses.push("a disabled or expired front page (no root URL is set)");
    } else if link.expires_at.is_some() {
        row.links = Err("a front page cannot expire; set it with `carom domains edit HOST --root-url URL`".into());
    } else if link.password.is_some() || !link.options().is_plain() {
        row.links = Err("a front page cannot have a password, rules or a split".into());
    } else {
        // Every domain has this link, with no destination until one is set.
        row.front_page = link.long_url.map(|url| FrontPage { domain: link.domain, url });
    }
}

/// What the user should know about how the product matched paths.
pub(super) fn note(format: Format) -> Option<&'static str> {
    Some(match format {
        Format::Dub => "Dub ignores case in codes. `carom domains edit HOST --ignore-case` does the same.",
        Format::Nginx => "nginx ignores case in keys. `carom domains edit HOST --ignore-case` does the same.",
        Format::Golink => {
            "golink ignores case and hyphens in codes. `carom domains edit HOST --ignore-case` ignores case; hyphens \
             must be typed as they are in the code."
        }
        Format::Redirection => {
            "Redirection usually ignores case in paths. `carom domains edit HOST --ignore-case` does the same."
        }
        _ => return None,
    })
}

/// What the product's CSV leaves out, for a file that has no column of expiries.
pub(super) fn note_on_csv(format: Format) -> Option<&'static str> {
    Some(match format {
        Format::Shlink => {
            "Shlink's CSV leaves out expiry, limits on visits and query forwarding, so every link is imported without restrictions. \
             To keep them, import the JSON responses of its API (/rest/v3/short-urls) instead."
        }
        Format::Redirection => {
            "Redirection's CSV leaves out each redirect's position and whether it passes on the query, so rows are tried in \
             the file's order and no query is passed on. To keep them, import its JSON export instead."
        }
        Format::Dub => {
            "Dub's CSV leaves out passwords, expiry and whether a link is disabled, so every link is imported without restrictions. \
             To keep them, import the JSON responses of its API (/links) instead."
        }
        _ => return None,
    })
}
