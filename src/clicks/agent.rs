//! Finding a visitor's device, browser and operating system from the user agent.
//!
//! `tools/update-agents` refreshes the rules.

use std::sync::LazyLock;

use ua_parser::{os, user_agent};

pub(super) const UNKNOWN: &str = "unknown";
const NAME_BYTES_MAX: usize = 30;
const RULES_ARE_VALID: &str = "the rules are tested";

/// Each pattern of one kind in agents.tsv, with the name that it gives. With no name, its first group is the name.
fn rules(kind: &'static str) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    let lines = include_str!("agents.tsv").lines().filter_map(move |line| line.strip_prefix(kind)?.split_once('\t'));
    lines.map(|(name, pattern)| (pattern, Some(name).filter(|name| !name.is_empty())))
}

static BROWSERS: LazyLock<user_agent::Extractor> = LazyLock::new(|| {
    let parsers = rules("browser\t").map(|(pattern, name)| user_agent::Parser {
        regex: pattern.into(),
        family_replacement: name.map(Into::into),
        ..Default::default()
    });
    user_agent::Builder::new().push_all(parsers).expect(RULES_ARE_VALID).build().expect(RULES_ARE_VALID)
});

static SYSTEMS: LazyLock<os::Extractor> = LazyLock::new(|| {
    let parsers = rules("system\t").map(|(pattern, name)| os::Parser {
        regex: pattern.into(),
        os_replacement: name.map(Into::into),
        ..Default::default()
    });
    os::Builder::new().push_all(parsers).expect(RULES_ARE_VALID).build().expect(RULES_ARE_VALID)
});

/// Whether the user agent is a browser's, and so is not counted as a bot.
pub fn is_person(agent: &str) -> bool {
    software(agent).is_some()
}

/// The device, browser and operating system, separated by tabs. `None` for a bot.
pub(super) fn software(agent: &str) -> Option<String> {
    if is_bot(agent) {
        return None;
    }
    // Facebook's app for Android, whose own agent names no system.
    if agent.starts_with("[FBAN/FB4A;") {
        return Some([UNKNOWN, "Facebook", "Android"].join("\t"));
    }

    let has = |words: &[&str]| words.iter().any(|word| agent.contains(word));
    let device = if has(&["iPad", "Tablet;"]) || has(&["Android"]) && !has(&["Mobi", "Mini"]) {
        "tablet"
    } else if has(&["Mobi", "iPhone", "Opera Mini"]) {
        "phone"
    } else if has(&["Windows NT", "Macintosh", "X11"]) {
        "desktop"
    } else {
        UNKNOWN
    };

    let browser = BROWSERS.extract(agent).map(|found| found.family).unwrap_or_default();
    if ["bot", "crawler", "spider"].iter().any(|end| browser.to_ascii_lowercase().ends_with(end)) {
        return None;
    }

    // Drop the words that name a browser's mobile build, since the device already says that.
    let browser = browser.split(' ').filter(|word| !["Mobile", "iOS", "WebView", "UI/WKWebView"].contains(word));
    let system = SYSTEMS.extract(agent).map(|found| found.os.replace("Mac OS X", "macOS")).unwrap_or_default();
    Some([device, sanitize(&Vec::from_iter(browser).join(" ")), sanitize(&system)].join("\t"))
}

/// How browsers' user agents begin. Nearly every browser claims to be Mozilla.
const BROWSER_PREFIXES: [&str; 7] = ["Mozilla/", "Opera", "UCWEB/", "Lynx/", "w3m/", "Links (", "ELinks"];

/// Words, in lower case, that mark a script or a preloader whose agent begins like a browser's.
const BOT_WORDS: [&str; 8] = [
    "powershell",
    // TikTok loads an advertisement's page before anyone taps it.
    "thirdlandingpagefeinfra",
    "headless",
    "phantomjs",
    "jsdom/",
    "cypress/",
    "lighthouse",
    // Crawlers include a contact URL, and browsers do not.
    "://",
];

fn is_bot(agent: &str) -> bool {
    let lower = agent.to_ascii_lowercase();
    let is_browser = BROWSER_PREFIXES.iter().any(|prefix| agent.starts_with(prefix));
    let is_facebook_app = agent.contains("[FBAN/");
    // The list of crawlers has the word "facebook", which is also in the package names of Facebook's apps.
    let without_package = agent.replace("FBPN/com.facebook.", "");

    !(is_browser || is_facebook_app)
        || BOT_WORDS.iter().any(|word| lower.contains(word))
        // Only Internet Explorer called itself compatible.
        || agent.contains("compatible") && !agent.contains("MSIE")
        || iscrawl::crawler_info(&without_package).is_some()
}

/// A rule may copy a name out of the user agent, which the visitor controls. So only short, plain names are kept.
fn sanitize(name: &str) -> &str {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" .-".contains(&byte));
    if is_plain && (1..=NAME_BYTES_MAX).contains(&name.len()) { name } else { UNKNOWN }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn previews_crawlers_and_scripts_are_bots() {
        for agent in [
            "",
            "curl/8.5.0",
            "WhatsApp/2.23.20.0",
            "Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)",
            "Mozilla/5.0 (compatible; Discordbot/2.0; +https://discordapp.com)",
            "Mozilla/5.0 (compatible; NeverHeardOfIt/2.0)",
            "Mozilla/5.0 (X11; Linux x86_64) UnlistedBot/2.0",
            "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2)",
            "Mozilla/5.0 (Windows NT 6.1; WOW64) SkypeUriPreview Preview/0.5",
            "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) HeadlessChrome/140.0.0.0 Safari/537.36",
            "Mozilla/5.0 (Windows NT; Windows NT 10.0; en-US) WindowsPowerShell/5.1.19041.4522",
            "Mozilla/5.0 (Windows NT 10.0; Microsoft Windows 10.0.22631; en-US) PowerShell/7.4.2",
            "Mozilla/5.0 (Linux; Android 13) AppleWebKit/537.36 Chrome/140.0.0.0 Mobile Safari/537.36 thirdLandingPageFeInfra",
            "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148thirdLandingPageFeInfra",
            "Mozilla/5.0 (linux) AppleWebKit/537.36 (KHTML, like Gecko) jsdom/24.0.0",
            "Mozilla/5.0 (Macintosh) AppleWebKit/601.2.4 (KHTML, like Gecko) Safari/601.2.4 facebookexternalhit/1.1",
        ] {
            assert_eq!(software(agent), None, "{agent}");
        }
    }

    #[test]
    fn browsers_that_do_not_claim_to_be_mozilla_are_people() {
        let facebook = "[FBAN/FB4A;FBAV/470.0.0.61.82;FBBV/614000000;FBLC/en_GB;FBPN/com.facebook.katana;FBSV/14;]";
        assert_eq!(software(facebook).as_deref(), Some("unknown\tFacebook\tAndroid"));
        for agent in [
            "[FBAN/FBIOS;FBAV/470.0.0.38.101;FBDV/iPhone15,2;FBMD/iPhone;FBSN/iOS;FBSV/18.6]",
            "Dalvik/2.1.0 (Linux; U; Android 14) [FBAN/Orca-Android;FBAV/460.0.0.48.109;FBPN/com.facebook.orca;]",
            "Links (2.28; Linux x86_64; GNU C 12.2; text)",
            "UCWEB/2.0 (Linux; U; Adr 9; en-US) U2/1.0.0 UCMini/12.12.9.1226 Mobile",
            "Lynx/2.9.0 libwww-FM/2.14 SSL-MM/1.4.1",
            "w3m/0.5.3",
            "ELinks/0.13.2 (textmode; Linux; 80x24-2)",
        ] {
            assert!(software(agent).is_some(), "{agent}");
        }
    }

    #[test]
    fn people_are_named_by_device_browser_and_system() {
        const IOS: &str = "CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)";
        const BLINK: &str = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0";
        for (rest, named) in [
            (format!("(Windows NT 10.0; Win64; x64) {BLINK} Safari/537.36 Edg/140.0.0.0"), "desktop\tEdge\tWindows"),
            (format!("(Macintosh; Intel Mac OS X 10_15_7) {BLINK} Safari/537.36"), "desktop\tChrome\tmacOS"),
            (format!("(Linux; Android 11; CUBOT X50) {BLINK} Mobile Safari/537.36"), "phone\tChrome\tAndroid"),
            (format!("(Linux; Android 10; K) {BLINK} Safari/537.36"), "tablet\tChrome\tAndroid"),
            (format!("(iPhone; {IOS} CriOS/140.0.7339.122 Mobile/15E148 Safari/604.1"), "phone\tChrome\tiOS"),
            (format!("(iPhone; {IOS} Mobile/15E148 Instagram 334.0.4.32.98"), "phone\tInstagram\tiOS"),
            (format!("(iPad; {IOS} Version/18.6 Mobile/15E148 Safari/604.1"), "tablet\tSafari\tiOS"),
            ("(Toaster)".into(), "unknown\tunknown\tunknown"),
            ("<b>\t/1 CFNetwork".into(), "unknown\tunknown\tunknown"),
        ] {
            assert_eq!(software(&format!("Mozilla/5.0 {rest}")).as_deref(), Some(named), "{rest}");
        }
    }
}
