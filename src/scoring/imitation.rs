//! Telling whether a host is named to be mistaken for a well-known one.

use unicode_normalization::char::is_combining_mark;

/// Words that ask a visitor to hand something over.
const LURES: &str = "account accounts alert auth billing claim confirm customer delivery giveaway help helpdesk id \
    invoice locked login logon parcel password payment recover recovery redelivery refund reset \
    restore reward rewards secure security service signin sso support suspended track tracking \
    unlock update validate verification verify wallet webscr";
/// Too many honest names look like a shorter name, or are one letter away from it.
const LOOK_ALIKE_CHARS_MIN: usize = 5;
const TYPO_CHARS_MIN: usize = 6;

/// From the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Technique {
    /// `paypal-deals.example`
    Name,
    /// `paypall.example`
    Typo,
    /// `paypal-login.example`
    Lure,
    /// `paypal.com.other.example`
    Subdomain,
    /// `https://paypal.com@other.example`
    UserName,
    /// `paypa1.example`
    LookAlike,
}

impl Technique {
    /// Whether honest sites are often named like this.
    pub fn is_weak(self) -> bool {
        self <= Self::Typo
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Imitation {
    /// The well-known domain.
    pub domain: String,
    pub technique: Technique,
}

fn is_lure(word: &str) -> bool {
    LURES.split(' ').any(|lure| lure == word)
}

/// A part of a host between dots and hyphens.
struct Word {
    text: String,
    skeleton: String,
    /// Whether it is in the label that was registered, and not in a subdomain.
    is_registered: bool,
}

impl Word {
    fn new(text: &str, is_registered: bool) -> Self {
        Self { text: text.into(), skeleton: skeleton(text), is_registered }
    }
}

/// Unicode's skeleton (UTS 39), which also ignores accents and the digits that are written for letters.
fn skeleton(text: &str) -> String {
    let letters = unicode_security::skeleton(text).filter(|&c| !is_combining_mark(c)).flat_map(char::to_lowercase);
    let letters = letters.map(|c| match c {
        'i' => 'l',
        '3' => 'e',
        '4' => 'a',
        '5' => 's',
        other => other,
    });
    String::from_iter(letters).replace("vv", "w")
}

struct Brand {
    domain: String,
    name: String,
    skeleton: String,
    /// The label after the name, such as `com`.
    ending: String,
    is_common_word: bool,
}

impl Brand {
    fn technique(&self, word: &Word, next: Option<&Word>, has_lure: bool) -> Option<Technique> {
        let (name, text) = (self.name.as_str(), word.text.as_str());
        if text == name {
            return if next.is_some_and(|next| next.text == self.ending) {
                Some(Technique::Subdomain)
            } else if has_lure {
                Some(Technique::Lure)
            } else {
                (word.is_registered && !self.is_common_word).then_some(Technique::Name)
            };
        }
        if word.skeleton == self.skeleton && (name.len() >= LOOK_ALIKE_CHARS_MIN || !text.is_ascii()) {
            return Some(Technique::LookAlike);
        }

        let rest = text.strip_prefix(name).or_else(|| text.strip_suffix(name));
        if rest.is_some_and(|rest| rest.len() > 2 && is_lure(rest)) {
            return Some(Technique::Lure);
        }

        let may_be_typo = !self.is_common_word && name.len() >= TYPO_CHARS_MIN && text.len().abs_diff(name.len()) <= 1;
        // The distance is costly, and one edit cannot change both ends of a word.
        let shares_an_end = || text.bytes().next() == name.bytes().next() || text.bytes().last() == name.bytes().last();
        if may_be_typo && shares_an_end() && strsim::osa_distance(text, name) == 1 {
            return if has_lure { Some(Technique::Lure) } else { word.is_registered.then_some(Technique::Typo) };
        }
        None
    }
}

#[derive(Default)]
pub struct Brands(Vec<Brand>);

impl Brands {
    pub fn add(&mut self, domain: &str, is_common_word: bool) {
        let mut labels = domain.split('.').map(|label| idna::domain_to_unicode(label).0.replace('-', ""));
        let (name, ending) = (labels.next().unwrap_or_default(), labels.next().unwrap_or_default());
        self.0.push(Brand { domain: domain.into(), skeleton: skeleton(&name), name, ending, is_common_word });
    }

    /// `host` is in ASCII, and is not itself well known.
    pub fn imitated_by(&self, host: &str) -> Option<Imitation> {
        let suffix = psl::suffix(host.as_bytes())?;
        let chosen = idna::domain_to_unicode(host.get(..host.len().checked_sub(suffix.as_bytes().len() + 1)?)?).0;
        let registered = chosen.rsplit('.').next()?;

        // Large companies hold their name in most countries, as in `amazon.co.jp`.
        let is_country = suffix.typ() == Some(psl::Type::Icann) && host.rsplit('.').next()?.len() == 2;
        if is_country && self.0.iter().any(|brand| brand.name == registered) {
            return None;
        }

        let (mut words, mut joined) = (Vec::new(), Vec::new());
        for label in chosen.split('.') {
            let is_registered = label == registered;
            words.extend(label.split('-').map(|part| Word::new(part, is_registered)));
            // For `pay-pal`.
            joined.extend(label.contains('-').then(|| Word::new(&label.replace('-', ""), is_registered)));
        }
        let has_lure = words.iter().any(|word| is_lure(&word.text));

        let mut strongest: Option<(Technique, &Brand)> = None;
        let with_next = words.iter().enumerate().map(|(index, word)| (word, words.get(index + 1)));
        for (word, next) in with_next.chain(joined.iter().map(|word| (word, None))) {
            for brand in &self.0 {
                let technique = brand.technique(word, next, has_lure);
                if technique > strongest.map(|(technique, _)| technique) {
                    strongest = technique.map(|technique| (technique, brand));
                }
            }
        }
        strongest.map(|(technique, brand)| Imitation { domain: brand.domain.clone(), technique })
    }
}
