//! Rules and splits, which give a link more than one destination.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::conditions::Conditions;

pub const RULES_MAX: usize = 100;
/// For all of a link's rules together. A visit may compare each of these several times, and any other value only once.
pub const QUERY_VALUES_MAX: usize = 500;
pub const VARIANTS_MAX: usize = 10;
pub const WEIGHT_MAX: u32 = 1_000_000;
/// The size of a link's rules, split and `expired_url` together, as JSON. With the longest `long_url`, they still fit
/// the 64 KiB of a record's optional fields.
pub const ROUTING_BYTES_MAX: usize = 30 * 1024;

/// In place of a rule's URL, or of the `long_url` of a link with rules: such visits are answered as an unknown code is.
pub const NO_DESTINATION: &str = "about:invalid";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `if` and `url`")]
pub struct Rule {
    #[serde(rename = "if")]
    pub conditions: Conditions,
    pub url: String,
}

/// One destination of a split. Its share of the visits is its weight divided by the sum of the weights.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `url` and `weight`")]
pub struct Variant {
    pub url: String,
    #[schema(maximum = 1_000_000)]
    pub weight: u32,
}

/// Checks everything about the rules but their URLs and their size.
pub fn check_rules(rules: &[Rule]) -> Result<(), String> {
    if rules.len() > RULES_MAX {
        return Err(format!("a link can have at most {RULES_MAX} rules"));
    }
    if rules.iter().map(|rule| rule.conditions.query_values()).sum::<usize>() > QUERY_VALUES_MAX {
        return Err(format!("a link's rules can have at most {QUERY_VALUES_MAX} query values together"));
    }
    for (number, Rule { conditions, .. }) in (1..).zip(rules) {
        if *conditions == Conditions::default() {
            return Err(format!("rule {number} has no condition; give os, device, country, language or query"));
        }
        if conditions.query.contains_key("") {
            return Err(format!("rule {number} has a query parameter with no name"));
        }
        for (name, value) in &conditions.query {
            if value.values().iter().chain([name]).any(|text| text.contains(char::is_control)) {
                return Err(format!("rule {number} has control characters in its query"));
            }
        }
    }
    Ok(())
}

/// Checks everything about a split but its URLs and their size.
pub fn check_split(split: &[Variant]) -> Result<(), String> {
    if split.len() > VARIANTS_MAX {
        Err(format!("a split can have at most {VARIANTS_MAX} destinations"))
    } else if split.iter().any(|variant| variant.weight > WEIGHT_MAX) {
        Err(format!("a weight can be at most {WEIGHT_MAX}"))
    } else if !split.is_empty() && split.iter().all(|variant| variant.weight == 0) {
        Err("every weight is 0; give at least one destination a share".into())
    } else {
        Ok(())
    }
}
