//! Which requests a row answered on the old server, where its link's code does not say it all.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::link::{Conditions, QueryValue, quoted};

/// The most memory that one pattern's program, or its cache, may take.
const REGEX_BYTES_MAX: usize = 128 * 1024;
/// The rank of a row that the old server skipped, and that so gives way to every other.
pub(super) const DISABLED_RANK: u64 = u64::MAX;

/// A row has a matcher even if it cannot be imported, so that no other row's link takes its visitors.
#[derive(Debug, Default)]
pub enum Matcher {
    /// Every request for the code of the row's link.
    #[default]
    Code,
    Route(Route),
    Pattern(Pattern),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Route {
    pub domain: Option<String>,
    /// Empty for the front page.
    pub code: String,
    /// Empty if the row is for every visitor.
    pub conditions: Conditions,
    pub reach: Reach,
    /// Whether the row also matched a query with parameters that it does not name.
    pub allows_other_parameters: bool,
    /// Where the first match wins, the row's place in that order. `None` where the closest match wins.
    pub rank: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    #[default]
    Exact,
    /// The path, and the paths below it.
    Prefix,
    /// Only the paths below, as for a prefix that ends in a slash.
    Below,
}

impl Route {
    pub fn is_conditional(&self) -> bool {
        self.conditions != Conditions::default()
    }
}

/// A regular expression that Carom has no counterpart for.
#[derive(Debug)]
pub struct Pattern {
    pub domain: Option<String>,
    pub regex: String,
    pub rank: u64,
    /// It applied to only some of the visitors whose paths it matched.
    pub is_conditional: bool,
}

impl Pattern {
    /// `None` for syntax that only PCRE has, such as a look-ahead.
    pub(super) fn compile(&self) -> Option<Regex> {
        RegexBuilder::new(&self.regex).size_limit(REGEX_BYTES_MAX).dfa_size_limit(REGEX_BYTES_MAX).build().ok()
    }
}

/// The conditions that a query such as `page=faq&lang=de` stands for.
pub(super) fn query_conditions(query: &str) -> Result<Conditions, String> {
    // A browser does not send the fragment.
    let query = query.split('#').next().unwrap_or_default();
    if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
        return Err(format!("the query {} has escapes that are not UTF-8", quoted(query)));
    }

    let mut conditions = Conditions::default();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        if name.is_empty() || conditions.query.insert(name.into(), QueryValue::Is(value.into())).is_some() {
            return Err(format!("the query {} has a parameter twice, or one with no name", quoted(query)));
        }
    }
    Ok(conditions)
}
