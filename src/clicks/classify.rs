//! Reducing a request's user agent, referrer and country to a few traits.

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::agent::{UNKNOWN, software};
use super::countries::is_country;

const CACHED_AGENTS_MAX: usize = 16_384;
const REFERRER_BYTES_MAX: usize = 100;

pub struct Classifier {
    /// Caches the result of `software`, by a seeded hash of the user agent. `None` is a bot.
    agents: HashMap<u64, Option<String>>,
    seed: u64,
}

impl Default for Classifier {
    fn default() -> Self {
        Self { agents: HashMap::new(), seed: rand::random() }
    }
}

impl Classifier {
    /// Appends a `Detail`'s traits.
    pub fn write_traits(&mut self, agent: &[u8], referrer: &[u8], country: &[u8], out: &mut String) {
        if let Some(software) = self.software(agent) {
            write(country, software, referrer, out);
        }
    }

    /// Like `write_traits`, but a bot gets its country and referrer too. Returns whether the visitor is a bot.
    pub fn write_all_traits(&mut self, agent: &[u8], referrer: &[u8], country: &[u8], out: &mut String) -> bool {
        let software = self.software(agent);
        write(country, software.unwrap_or("unknown\tunknown\tunknown"), referrer, out);
        software.is_none()
    }

    fn software(&mut self, agent: &[u8]) -> Option<&str> {
        if self.agents.len() == CACHED_AGENTS_MAX {
            self.agents.clear();
        }
        let known = self.agents.entry(xxh3_64_with_seed(agent, self.seed));
        known.or_insert_with(|| software(&String::from_utf8_lossy(agent))).as_deref()
    }
}

fn write(country: &[u8], software: &str, referrer: &[u8], out: &mut String) {
    out.extend(if is_country(country) { country } else { UNKNOWN.as_bytes() }.iter().map(|&byte| char::from(byte)));
    out.extend(["\t", software, "\t"]);
    out.extend(referrer_host(referrer).iter().map(|byte| char::from(byte.to_ascii_lowercase())));
}

/// The referrer's host, without `www.`.
fn referrer_host(referrer: &[u8]) -> &[u8] {
    let Some(colon) = memchr::memchr(b':', referrer) else {
        return if referrer.is_empty() { b"direct" } else { UNKNOWN.as_bytes() };
    };
    let rest = referrer[colon..].strip_prefix(b"://").unwrap_or_default();
    let authority = &rest[..memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())];
    let host = &authority[..memchr::memchr(b':', authority).unwrap_or(authority.len())];
    // A host that ends in a digit is an IP address, which may be the visitor's own, so it is not kept.
    let is_name = host.len() <= REFERRER_BYTES_MAX
        && !authority.contains(&b'@')
        && host.last().is_some_and(u8::is_ascii_alphabetic)
        && host.contains(&b'.')
        && host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte));
    if is_name { host.strip_prefix(b"www.").unwrap_or(host) } else { UNKNOWN.as_bytes() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIREFOX: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";

    fn traits(agent: &str, referrer: &str) -> String {
        let mut out = String::new();
        Classifier::default().write_traits(agent.as_bytes(), referrer.as_bytes(), b"XX", &mut out);
        out
    }

    #[test]
    fn only_a_referrers_name_is_kept() {
        for (referrer, kept) in [
            ("", "direct"),
            ("https://www.News.example:8443/a?secret@b", "news.example"),
            ("android-app://com.example.mail/", "com.example.mail"),
            ("https://user.name:password@a.example/", "unknown"),
            ("http://192.0.2.1/", "unknown"),
            ("https://<b>.example/", "unknown"),
            ("nonsense", "unknown"),
        ] {
            assert_eq!(traits(FIREFOX, referrer), format!("unknown\tdesktop\tFirefox\tLinux\t{kept}"));
        }
    }
}
