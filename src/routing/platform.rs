//! A visitor's operating system and kind of device, from one pass over the user agent.
//!
//! The regular expressions that name them in reports take far too long for a serving loop.

use crate::link::{Device, Os};

/// In-app browsers add their own words after the usual ones, and are within this.
const AGENT_BYTES_MAX: usize = 512;

/// `None` matches no rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Platform {
    pub os: Option<Os>,
    pub device: Option<Device>,
}

/// What the words of a user agent have mentioned.
#[derive(Default)]
struct Mentions {
    iphone: bool,
    ipad: bool,
    /// A browser or a web view that exists only on iOS.
    ios_software: bool,
    android: bool,
    fire_tablet: bool,
    windows: bool,
    mac: bool,
    linux: bool,
    x11: bool,
    chrome_os: bool,
    /// A phone's system that no rule can name, and that may claim to be Android or iOS.
    other_phone: bool,
    /// A television or a games console.
    television: bool,
    /// A system that is built on Linux, and that nobody means by `linux`.
    embedded_linux: bool,
    mobile: bool,
    tablet: bool,
}

impl Mentions {
    /// Notes the word at the start of `text`.
    #[inline]
    fn note(&mut self, text: &[u8]) {
        let is = |word: &str| text.starts_with(word.as_bytes());
        match text[0] {
            b'i' if is("iPhone") || is("iPod") => self.iphone = true,
            b'i' if is("iPad") => self.ipad = true,
            b'i' if is("iOS") => self.ios_software = true,
            // Outlook on an iPhone calls itself `Outlook-iOS-Android`.
            b'A' if is("Android") || is("Adr ") => self.android |= !self.iphone && !self.ipad,
            b'A' if is("AFT") || is("AppleTV") => self.television = true,
            b'B' if is("BlackBerry") || is("BB10") => self.other_phone = true,
            b'B' if is("BRAVIA") => self.television = true,
            b'C' if is("CriOS/") => self.ios_software = true,
            b'C' if is("CrOS") => self.chrome_os = true,
            b'C' if is("CrKey") => self.television = true,
            b'E' if is("EdgiOS/") => self.ios_software = true,
            b'F' if is("FxiOS/") || is("FBIOS") => self.ios_software = true,
            b'F' if is("FB4A") => self.android = true,
            b'G' if is("GoogleTV") => self.television = true,
            b'H' if is("HbbTV") => self.television = true,
            b'K' if is("KAIOS") => self.other_phone = true,
            b'L' if is("Linux") => self.linux = true,
            b'M' if is("Macintosh") => self.mac = true,
            b'M' if is("Mobi") || is("Mini/") => {
                self.mobile = true;
                self.ios_software |= self.mac && is("Mobile/");
            }
            b'S' if is("Silk") => self.fire_tablet = true,
            b'S' if is("SmartTV") || is("SMART-TV") => self.television = true,
            b'T' if is("Tablet") => self.tablet = true,
            b'T' if is("TV ") || is("TV;") => self.television = true,
            b'T' if is("Tizen") => self.embedded_linux = true,
            b'U' if is("Ubuntu") => self.linux = true,
            b'W' if is("Windows Phone") => self.other_phone = true,
            b'W' if is("Windows") => self.windows = true,
            b'W' if is("Web0S") => self.television = true,
            b'X' if is("X11") => self.x11 = true,
            b'X' if is("Xbox") => self.television = true,
            _ => {}
        }
    }

    fn os(&self) -> Option<Os> {
        if self.other_phone || self.chrome_os {
            None
        } else if self.android || self.fire_tablet {
            Some(Os::Android)
        } else if self.iphone || self.ipad || self.ios_software {
            Some(Os::Ios)
        } else if self.windows {
            Some(Os::Windows)
        } else if self.mac {
            Some(Os::Macos)
        } else {
            (self.linux && !self.embedded_linux && !self.television).then_some(Os::Linux)
        }
    }

    fn device(&self, os: Option<Os>, is_browser: bool) -> Option<Device> {
        match os {
            _ if self.television => None,
            _ if self.other_phone => Some(Device::Phone),
            Some(Os::Ios) if self.iphone && !self.ipad => Some(Device::Phone),
            // An iPad asks for desktop pages, and then calls itself a Macintosh.
            Some(Os::Ios) => (self.ipad || self.mac).then_some(Device::Tablet),
            Some(Os::Android) if self.tablet => Some(Device::Tablet),
            Some(Os::Android) if self.mobile => Some(Device::Phone),
            // On Android, only a tablet's browser leaves out "Mobile". An app's own agent never has the word.
            Some(Os::Android) => is_browser.then_some(Device::Tablet),
            Some(Os::Windows | Os::Macos) => Some(Device::Desktop),
            _ if self.mobile => Some(Device::Phone),
            _ => (self.x11 || self.chrome_os).then_some(Device::Desktop),
        }
    }
}

impl Platform {
    pub fn of(agent: &[u8]) -> Self {
        let agent = &agent[..agent.len().min(AGENT_BYTES_MAX)];
        let (mut mentions, mut is_in_word) = (Mentions::default(), false);
        for (position, byte) in agent.iter().enumerate() {
            let is_letter = byte.is_ascii_alphabetic();
            if is_letter && !is_in_word {
                mentions.note(&agent[position..]);
            }
            is_in_word = is_letter;
        }

        let os = mentions.os();
        Self { os, device: mentions.device(os, agent.starts_with(b"Mozilla/")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clicks::Classifier;

    /// Each line has the system, the device and the user agent. `-` is none.
    fn agents() -> impl Iterator<Item = [&'static str; 3]> {
        let lines = include_str!("../../tests/data/user-agents.tsv").lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| Vec::from_iter(line.split('\t')).try_into().unwrap())
    }

    #[test]
    fn browsers_and_apps_get_their_system_and_device() {
        for [os, device, agent] in agents() {
            let expected = Platform { os: os.parse().ok(), device: device.parse().ok() };
            assert_eq!(Platform::of(agent.as_bytes()), expected, "{agent}");
        }
    }

    #[test]
    fn a_report_names_the_system_that_a_rule_has_seen() {
        let (mut classifier, mut compared) = (Classifier::default(), 0);
        for [_, _, agent] in agents() {
            let mut traits = String::new();
            classifier.write_traits(agent.as_bytes(), b"", b"", &mut traits);
            let reported = traits.split('\t').nth(3).and_then(|name| name.parse::<Os>().ok());
            let found = Platform::of(agent.as_bytes()).os;

            // uap-core takes most iPads that call themselves a Macintosh at their word, and some systems for Linux.
            let is_known_gap = (reported, found) == (Some(Os::Macos), Some(Os::Ios))
                || agent.contains("SmartTV")
                || agent.contains("; Adr ");
            if reported.is_some() && !is_known_gap {
                assert_eq!(found, reported, "{agent}");
                compared += 1;
            }
        }
        assert!(compared > 20, "{compared}");
    }
}
