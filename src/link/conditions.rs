//! What a rule can ask about a visitor.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::VariantArray;
use utoipa::ToSchema;

use super::quoted;

/// The codes of ISO 3166-1, and XK, which GeoIP databases and CDNs use for Kosovo.
const COUNTRIES: &str = "\
    AD AE AF AG AI AL AM AO AQ AR AS AT AU AW AX AZ BA BB BD BE BF BG BH BI BJ BL BM BN BO BQ BR BS BT BV BW BY BZ \
    CA CC CD CF CG CH CI CK CL CM CN CO CR CU CV CW CX CY CZ DE DJ DK DM DO DZ EC EE EG EH ER ES ET FI FJ FK FM FO \
    FR GA GB GD GE GF GG GH GI GL GM GN GP GQ GR GS GT GU GW GY HK HM HN HR HT HU ID IE IL IM IN IO IQ IR IS IT JE \
    JM JO JP KE KG KH KI KM KN KP KR KW KY KZ LA LB LC LI LK LR LS LT LU LV LY MA MC MD ME MF MG MH MK ML MM MN MO \
    MP MQ MR MS MT MU MV MW MX MY MZ NA NC NE NF NG NI NL NO NP NR NU NZ OM PA PE PF PG PH PK PL PM PN PR PS PT PW \
    PY QA RE RO RS RU RW SA SB SC SD SE SG SH SI SJ SK SL SM SN SO SR SS ST SV SX SY SZ TC TD TF TG TH TJ TK TL TM \
    TN TO TR TT TV TW TZ UA UG UM US UY UZ VA VC VE VG VI VN VU WF WS XK YE YT ZA ZM ZW";
const LANGUAGE_BYTES_MAX: usize = 35;

/// A visitor must meet every condition that is given, and meets one by having any of its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Conditions {
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "not_empty")]
    #[schema(min_items = 1)]
    pub os: Vec<Os>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "not_empty")]
    #[schema(min_items = 1)]
    pub device: Vec<Device>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "not_empty")]
    #[schema(min_items = 1)]
    pub country: Vec<Country>,
    /// Compared with the visitor's first choice. `de` also matches `de-AT`.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "not_empty")]
    #[schema(min_items = 1)]
    pub language: Vec<Language>,
    /// Each parameter is a condition of its own. Names and values are not percent-encoded.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub query: BTreeMap<String, QueryValue>,
}

impl Conditions {
    /// How many values `query` has. A parameter that takes any value counts as one.
    pub fn query_values(&self) -> usize {
        self.query.values().map(|value| value.values().len().max(1)).sum()
    }
}

/// An empty list would match nobody, but would be stored as no condition, which matches everybody.
fn not_empty<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let values = Vec::deserialize(deserializer)?;
    if values.is_empty() {
        return Err(D::Error::custom("the list is empty; give a value, or leave the condition out"));
    }
    Ok(values)
}

/// Records store the discriminants, so add new values at the end.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr, VariantArray, strum::Display,
)]
#[strum(serialize_all = "lowercase")]
pub enum Os {
    Ios,
    Android,
    Windows,
    Macos,
    Linux,
}

/// Records store the discriminants, so add new values at the end.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr, VariantArray, strum::Display,
)]
#[strum(serialize_all = "lowercase")]
pub enum Device {
    Phone,
    Tablet,
    Desktop,
}

fn named<T: VariantArray + ToString + Copy>(text: &str, what: &str) -> Result<T, String> {
    let found = T::VARIANTS.iter().find(|value| value.to_string().eq_ignore_ascii_case(text));
    found.copied().ok_or_else(|| {
        let names: Vec<String> = T::VARIANTS.iter().map(T::to_string).collect();
        format!("{} is not {what}; use one of {}", quoted(text), names.join(", "))
    })
}

impl FromStr for Os {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        named(text, "an operating system that a rule can name")
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        named(text, "a kind of device")
    }
}

/// A country's two-letter code, in capitals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Country([u8; 2]);

impl Country {
    pub fn letters(self) -> [u8; 2] {
        self.0
    }
}

impl FromStr for Country {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match COUNTRIES.split(' ').find(|code| code.eq_ignore_ascii_case(text)).map(str::as_bytes) {
            Some(&[first, second]) => Ok(Self([first, second])),
            _ => Err(format!("{} is not a country; use its ISO 3166 code, such as DE, or GB for the UK", quoted(text))),
        }
    }
}

impl std::fmt::Display for Country {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{}", char::from(self.0[0]), char::from(self.0[1]))
    }
}

/// A language tag, such as `de` or `pt-BR`. Its case does not matter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Language(String);

impl Language {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Language {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(['-', '_']);
        let language = parts.next().unwrap_or_default();
        let is_valid = text.len() <= LANGUAGE_BYTES_MAX
            && (2..=3).contains(&language.len())
            && language.bytes().all(|byte| byte.is_ascii_alphabetic())
            && parts.all(|part| (1..=8).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        if !is_valid {
            return Err(format!("{} is not a language; use a tag such as de or pt-BR", quoted(text)));
        }
        Ok(Self(text.replace('_', "-")))
    }
}

impl std::fmt::Display for Language {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a parameter of the visitor's query must be. The empty string matches both `?a` and `?a=`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum QueryValue {
    Is(String),
    OneOf(Vec<String>),
    /// The parameter only has to be there. In JSON this is `true`.
    Any,
}

impl QueryValue {
    /// Empty for `Any`.
    pub fn values(&self) -> &[String] {
        match self {
            Self::Is(value) => std::slice::from_ref(value),
            Self::OneOf(values) => values,
            Self::Any => &[],
        }
    }
}

impl Serialize for QueryValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Is(value) => value.serialize(serializer),
            Self::OneOf(values) => values.serialize(serializer),
            Self::Any => true.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for QueryValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Given {
            One(String),
            Several(Vec<String>),
            Flag(bool),
        }

        match Given::deserialize(deserializer) {
            Ok(Given::One(value)) => Ok(Self::Is(value)),
            Ok(Given::Several(values)) if !values.is_empty() => Ok(Self::OneOf(values)),
            Ok(Given::Flag(true)) => Ok(Self::Any),
            _ => Err(D::Error::custom("give a string, a list of strings, or true for any value")),
        }
    }
}
