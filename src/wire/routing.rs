//! The optional fields of a record that say where a link with rules, a split, a prefix or an `expired_url` leads.
//!
//! Such a record is marked as gone, and has its destination only here. So an edge that does not know these fields
//! cannot serve it. Reading them allocates nothing.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::provenance::{find_field, write_field};
use super::record::Record;
use crate::link::{Conditions, Device, Language, LinkOptions, Os, QueryValue, Rule, Variant};

const ROUTING_TAG: u8 = 3;
const PREFIX_TAG: u8 = 4;

// A rule's query has no control characters, so these can separate its parts.
const AFTER_PARAMETER: u8 = b'\n';
const BEFORE_ONLY_VALUE: u8 = 1;
const BEFORE_LISTED_VALUE: u8 = 2;

/// This is stored, so its fields keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routing<'a> {
    /// `None` if the link is disabled or blocked.
    pub long_url: Option<&'a [u8]>,
    pub expired_url: Option<&'a [u8]>,
    /// A `StoredVariant` after another.
    split: &'a [u8],
    /// A `StoredRule` after another.
    rules: &'a [u8],
}

/// An empty field is no condition.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StoredRule<'a> {
    /// A discriminant in each byte.
    pub os: &'a [u8],
    pub device: &'a [u8],
    /// Two letters for each country.
    pub country: &'a [u8],
    /// With commas between.
    pub language: &'a [u8],
    query: &'a [u8],
    pub url: &'a [u8],
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StoredVariant<'a> {
    pub weight: u32,
    pub url: &'a [u8],
}

/// One parameter of a rule's query.
#[derive(Clone, Copy)]
pub struct StoredParameter<'a>(&'a [u8]);

/// The field of a link that has `forward_path`. It stays when the link is closed or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// If not, even an edge that holds only some links knows that the prefix answers every path below it.
    pub has_links_below: bool,
}

impl Prefix {
    pub fn encode(self, out: &mut Vec<u8>) {
        write_field(PREFIX_TAG, &[self.has_links_below.into()], out);
    }

    #[inline]
    pub fn of(record: &Record) -> Option<Self> {
        if !record.must_understand {
            return None;
        }
        Some(Self { has_links_below: find_field(record.optional, PREFIX_TAG)? != [0] })
    }
}

fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("a Vec takes any write");
}

fn each<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let item;
        (item, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(item)
    })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'a> Routing<'a> {
    /// Appends the field to a record's optional fields.
    pub fn encode(long_url: Option<&[u8]>, options: &LinkOptions, out: &mut Vec<u8>) {
        let (mut split, mut rules, mut field) = (Vec::new(), Vec::new(), Vec::new());
        for Variant { url, weight } in &options.split {
            append(&StoredVariant { weight: *weight, url: url.as_bytes() }, &mut split);
        }
        for rule in &options.rules {
            StoredRule::encode(rule, &mut rules);
        }

        let expired_url = options.expired_url.as_deref().map(str::as_bytes);
        append(&Routing { long_url, expired_url, split: &split, rules: &rules }, &mut field);
        write_field(ROUTING_TAG, &field, out);
    }

    /// Finds the field among a record's optional fields.
    #[inline]
    pub fn find(optional: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(find_field(optional, ROUTING_TAG)?).ok()
    }

    #[inline]
    pub fn of(record: &Record<'a>) -> Option<Self> {
        if record.must_understand { Self::find(record.optional) } else { None }
    }

    /// Whether two visits to one path may get different destinations.
    pub fn varies(&self) -> bool {
        !self.rules.is_empty() || !self.split.is_empty()
    }

    pub fn rules(&self) -> impl Iterator<Item = StoredRule<'a>> + use<'a> {
        each(self.rules)
    }

    pub fn split(&self) -> impl Iterator<Item = StoredVariant<'a>> + use<'a> {
        each(self.split)
    }

    /// The options that `encode` was given, as far as the field holds them.
    pub fn options(&self) -> Option<LinkOptions> {
        Some(LinkOptions {
            rules: self.rules().map(StoredRule::decode).collect::<Option<_>>()?,
            split: self.split().map(|variant| Variant { url: text(variant.url), weight: variant.weight }).collect(),
            expired_url: self.expired_url.map(text),
            ..LinkOptions::default()
        })
    }
}

impl<'a> StoredRule<'a> {
    fn encode(Rule { conditions, url }: &Rule, out: &mut Vec<u8>) {
        let mut query = Vec::new();
        for (name, wanted) in &conditions.query {
            query.extend(name.as_bytes());
            for value in wanted.values() {
                query.push(if matches!(wanted, QueryValue::Is(_)) { BEFORE_ONLY_VALUE } else { BEFORE_LISTED_VALUE });
                query.extend(value.as_bytes());
            }
            query.push(AFTER_PARAMETER);
        }

        let language = Vec::from_iter(conditions.language.iter().map(Language::as_str)).join(",");
        let rule = StoredRule {
            os: &Vec::from_iter(conditions.os.iter().map(|&os| os as u8)),
            device: &Vec::from_iter(conditions.device.iter().map(|&device| device as u8)),
            country: &Vec::from_iter(conditions.country.iter().flat_map(|country| country.letters())),
            language: language.as_bytes(),
            query: &query,
            url: url.as_bytes(),
        };
        append(&rule, out);
    }

    fn decode(self) -> Option<Rule> {
        let mut conditions = Conditions::default();
        for &os in self.os {
            conditions.os.push(*Os::VARIANTS.get(usize::from(os))?);
        }
        for &device in self.device {
            conditions.device.push(*Device::VARIANTS.get(usize::from(device))?);
        }
        for country in self.country.chunks(2) {
            conditions.country.push(text(country).parse().ok()?);
        }
        for language in self.languages() {
            conditions.language.push(text(language).parse().ok()?);
        }

        for parameter in self.query() {
            let mut values = Vec::from_iter(parameter.values().map(text));
            let wanted = match parameter.0.get(parameter.name().len()) {
                None => QueryValue::Any,
                Some(&BEFORE_ONLY_VALUE) => QueryValue::Is(values.pop()?),
                Some(_) => QueryValue::OneOf(values),
            };
            conditions.query.insert(text(parameter.name()), wanted);
        }
        Some(Rule { conditions, url: text(self.url) })
    }

    pub fn languages(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.language.split(|&byte| byte == b',').filter(|language| !language.is_empty())
    }

    pub fn query(&self) -> impl Iterator<Item = StoredParameter<'a>> + use<'a> {
        self.query.split(|&byte| byte == AFTER_PARAMETER).filter(|bytes| !bytes.is_empty()).map(StoredParameter)
    }
}

impl<'a> StoredParameter<'a> {
    fn parts(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.split(|&byte| byte == BEFORE_ONLY_VALUE || byte == BEFORE_LISTED_VALUE)
    }

    pub fn name(self) -> &'a [u8] {
        self.parts().next().unwrap_or_default()
    }

    /// There are none if any value will do.
    pub fn values(self) -> impl Iterator<Item = &'a [u8]> {
        self.parts().skip(1)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::link::{DESTINATION_BYTES_MAX, ROUTING_BYTES_MAX};

    fn encoded(long_url: &[u8], options: &LinkOptions) -> Vec<u8> {
        let mut optional = Vec::new();
        Routing::encode(Some(long_url), options, &mut optional);
        optional
    }

    #[test]
    fn the_options_read_back_exactly() {
        let options: LinkOptions = serde_json::from_value(json!({
            "rules": [
                {"if": {"os": ["linux", "ios"], "device": ["tablet"], "country": ["DE", "AT"]}, "url": "https://a.example/"},
                {"if": {"language": ["pt-BR", "de"], "query": {"a": "", "b": ["1"], "c": ["", "é"], "d": true}}, "url": "tel:1"},
            ],
            "split": [{"url": "https://b.example/", "weight": 0}, {"url": "https://c.example/", "weight": 1_000_000}],
            "expired_url": "https://d.example/",
        }))
        .unwrap();
        assert_eq!(Routing::find(&encoded(b"https://e.example/", &options)).unwrap().options(), Some(options));
    }

    #[test]
    fn the_largest_link_leaves_room_in_a_records_optional_fields() {
        let url = format!("https://a.example/{}", "x".repeat(ROUTING_BYTES_MAX / 100 - 50));
        let rule = json!({"if": {"os": ["ios"]}, "url": url});
        let options: LinkOptions = serde_json::from_value(json!({"rules": vec![rule; 100]})).unwrap();

        options.check(None).unwrap();
        assert!(encoded(&[b'x'; DESTINATION_BYTES_MAX], &options).len() < 63 * 1024);
    }
}
