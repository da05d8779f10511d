//! Reducing a request's user agent, referrer and country to a few traits.

use std::sync::LazyLock;

use hashbrown::HashMap;
use woothee::parser::Parser;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const REMEMBERED_AGENTS_MAX: usize = 16_384;
const REFERRER_BYTES_MAX: usize = 100;
const UNKNOWN: &str = "unknown";

static BOTS: LazyLock<isbot::Bots> = LazyLock::new(isbot::Bots::default);

pub struct Classifier {
    /// By a seeded hash of the agent. `None` is a bot.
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
    pub fn write_traits(&mut self, agent: &[u8], referrer: &[u8], country: &[u8], out: &mut Vec<u8>) {
        if self.agents.len() == REMEMBERED_AGENTS_MAX {
            self.agents.clear();
        }
        let known = self.agents.entry(xxh3_64_with_seed(agent, self.seed));
        let Some(software) = known.or_insert_with(|| software(&String::from_utf8_lossy(agent))) else { return };
        // Cloudflare sends XX when it does not know.
        let is_country = country.len() == 2 && country.iter().all(u8::is_ascii_uppercase) && country != b"XX";
        for part in [if is_country { country } else { UNKNOWN.as_bytes() }, b"\t", software.as_bytes(), b"\t"] {
            out.extend_from_slice(part);
        }
        out.extend(source(referrer).iter().map(u8::to_ascii_lowercase));
    }
}

/// The device, browser and system, unless it is a bot. Every browser claims to be Mozilla or Opera.
fn software(agent: &str) -> Option<String> {
    let found = Parser::new().parse(agent).unwrap_or_default();
    if !(agent.starts_with("Mozilla/") || agent.starts_with("Opera"))
        || found.category == "crawler"
        || BOTS.is_bot(agent)
    {
        return None;
    }
    let device = match found.category {
        _ if found.os == "iPad" || found.os == "Android" && !agent.contains("Mobile") => "tablet",
        "pc" => "desktop",
        "smartphone" | "mobilephone" => "phone",
        _ => UNKNOWN,
    };
    let system = match found.os {
        "iPhone" | "iPad" | "iPod" => "iOS",
        "Mac OSX" => "macOS",
        name if name.starts_with("Windows") => "Windows",
        name => name,
    };
    Some(format!("{device}\t{}\t{system}", found.name).replace(woothee::woothee::VALUE_UNKNOWN, UNKNOWN))
}

/// The referrer's host, without `www.`.
fn source(referrer: &[u8]) -> &[u8] {
    let Some(colon) = memchr::memchr(b':', referrer) else {
        return if referrer.is_empty() { b"direct" } else { UNKNOWN.as_bytes() };
    };
    let rest = referrer[colon..].strip_prefix(b"://").unwrap_or_default();
    let authority = &rest[..memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())];
    let host = &authority[..memchr::memchr(b':', authority).unwrap_or(authority.len())];
    // A name that ends in a digit is an address, which may be the visitor's own.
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
        let mut out = Vec::new();
        Classifier::default().write_traits(agent.as_bytes(), referrer.as_bytes(), b"XX", &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn previews_crawlers_and_scripts_are_bots() {
        for agent in [
            "",
            "curl/8.5.0",
            "WhatsApp/2.23.20.0",
            "Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)",
            "Mozilla/5.0 (compatible; Discordbot/2.0; +https://discordapp.com)",
            "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2)",
            "Mozilla/5.0 (Windows NT 6.1; WOW64) SkypeUriPreview Preview/0.5",
            "Mozilla/5.0 (Macintosh) AppleWebKit/601.2.4 (KHTML, like Gecko) Safari/601.2.4 facebookexternalhit/1.1",
        ] {
            assert_eq!(traits(agent, ""), "", "{agent}");
        }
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
