//! Shlink's redirect rules, as its API lists them. The first rule whose conditions all hold decides.

use serde::Deserialize;

use super::state::disable;
use crate::link::{Conditions, Device, Os, QueryValue, Rule};
use crate::transfer::import::row::Losses;
use crate::wire::api::Line;

const UNSUPPORTED: &str = "a rule by IP address, city, browser, ChromeOS or a future date, or with two languages or \
                           countries (imported as disabled, without that rule)";
const LANGUAGE_LOSS: &str = "a rule by language (only the visitor's first choice counts, not all down to q=0.9)";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShlinkRule {
    long_url: String,
    #[serde(default)]
    priority: i64,
    /// SQL gives `null` for none.
    conditions: Option<Vec<ShlinkCondition>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ShlinkCondition {
    #[serde(rename = "type")]
    kind: String,
    match_key: Option<String>,
    match_value: Option<String>,
}

/// Why a rule has no counterpart.
enum Unusable {
    MatchesNobody,
    Unsupported,
}

pub fn convert(mut given: Vec<ShlinkRule>, link: &mut Line, losses: &mut Losses) -> Vec<Rule> {
    given.sort_by_key(|rule| rule.priority);

    let mut rules = Vec::new();
    for ShlinkRule { long_url, conditions, .. } in given {
        match combine(conditions.unwrap_or_default()) {
            Err(Unusable::MatchesNobody) => {}
            Err(Unusable::Unsupported) => disable(link, UNSUPPORTED, losses),
            // Its only conditions were dates that have passed, so no visitor gets any further.
            Ok(conditions) if conditions == Conditions::default() => {
                link.long_url = Some(long_url);
                break;
            }
            Ok(conditions) => {
                losses.extend((!conditions.language.is_empty()).then_some(LANGUAGE_LOSS));
                rules.push(Rule { conditions, url: long_url });
            }
        }
    }
    rules
}

fn combine(given: Vec<ShlinkCondition>) -> Result<Conditions, Unusable> {
    if given.is_empty() {
        return Err(Unusable::MatchesNobody);
    }
    let (mut conditions, mut is_supported) = (Conditions::default(), true);
    for condition in given {
        match add(condition, &mut conditions) {
            Err(Unusable::Unsupported) => is_supported = false,
            outcome => outcome?,
        }
    }
    if is_supported { Ok(conditions) } else { Err(Unusable::Unsupported) }
}

fn add(condition: ShlinkCondition, to: &mut Conditions) -> Result<(), Unusable> {
    let ShlinkCondition { kind, match_key, match_value } = condition;
    let value = match_value.unwrap_or_default();
    let mut parameter = |value| match to.query.insert(match_key.clone().ok_or(Unusable::MatchesNobody)?, value) {
        None => Ok(()),
        Some(_) => Err(Unusable::Unsupported),
    };
    let has_passed = value.parse::<jiff::Timestamp>().is_ok_and(|time| time <= jiff::Timestamp::now());

    match (kind.as_str(), value.as_str()) {
        ("query-param", _) => parameter(QueryValue::Is(value))?,
        ("any-value-query-param", _) => parameter(QueryValue::Any)?,
        ("valueless-query-param", _) => parameter(QueryValue::Is(String::new()))?,
        ("device", "desktop") => to.device = vec![Device::Desktop],
        ("device", "mobile") => narrow(&mut to.os, &[Os::Ios, Os::Android])?,
        ("device", os) => narrow(&mut to.os, &[os.parse().map_err(|_| Unusable::Unsupported)?])?,
        ("language", tag) if to.language.is_empty() => {
            to.language.push(tag.parse().map_err(|_| Unusable::Unsupported)?);
        }
        ("geolocation-country-code", code) if to.country.is_empty() => {
            to.country.push(code.parse().map_err(|_| Unusable::Unsupported)?);
        }
        ("after-date", _) if has_passed => {}
        ("before-date", _) if has_passed => return Err(Unusable::MatchesNobody),
        _ => return Err(Unusable::Unsupported),
    }
    Ok(())
}

/// Both conditions must hold, whereas any one value in a list of Carom's is enough.
fn narrow(systems: &mut Vec<Os>, allowed: &[Os]) -> Result<(), Unusable> {
    if systems.is_empty() {
        systems.extend(allowed);
    }
    systems.retain(|os| allowed.contains(os));
    if systems.is_empty() { Err(Unusable::MatchesNobody) } else { Ok(()) }
}
