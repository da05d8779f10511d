//! The fields that give a link more than one destination.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::record::Record;
use super::shlink;
use super::state::disable;
use crate::link::time::Time;
use crate::link::{Conditions, Device, Os, Rule, Variant};
use crate::transfer::import::format::Format;
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::{Losses, mark_given};
use crate::transfer::import::values::cells::{count, is_unset, is_url};
use crate::transfer::import::values::columns::Field;
use crate::wire::api::{Line, LinkField};

const UNREADABLE: &str = "rules or variants in a form that is not known (imported as disabled)";
const NOT_A_URL: &str = "a value for a device or a country that is not a destination (left out)";

pub fn read(record: &Record, link: &mut Line, options: &mut ReadOptions, losses: &mut Losses) -> Result<(), String> {
    for (column, field) in [
        (Field::Rules, LinkField::Rules),
        (Field::HasRules, LinkField::Rules),
        (Field::Ios, LinkField::Rules),
        (Field::Android, LinkField::Rules),
        (Field::Geo, LinkField::Rules),
        (Field::Variants, LinkField::Split),
    ] {
        if record.has_column(column) {
            mark_given(link, field);
        }
    }

    let mut rules = listed_rules(record, link, losses);
    rules.extend(device_rules(record, losses)?);
    rules.extend(country_rules(record, losses)?);
    if !rules.is_empty() {
        link.rules = Some(rules);
    }

    if record.is_set(Field::AppLinks) || record.is_set(Field::AndroidPackage) {
        losses.push("a deep link into an app (visitors go where they would without the app)");
    }
    read_split(record, link, options, losses)
}

/// The rules in Carom's form or in Shlink's. A link that lacks some of its rules is disabled, because their visitors
/// would get a destination that was not meant for them.
fn listed_rules(record: &Record, link: &mut Line, losses: &mut Losses) -> Vec<Rule> {
    let Some(json) = record.get(Field::Rules).filter(|text| !is_unset(text)) else {
        if record.is_set(Field::HasRules) {
            disable(
                link,
                "redirect rules that are not in the file (imported as disabled; import the rules too)",
                losses,
            );
        }
        return Vec::new();
    };

    if let Ok(rules) = serde_json::from_str(json) {
        return rules;
    }
    match serde_json::from_str(json) {
        Ok(rules) => shlink::convert(rules, link, losses),
        Err(_) => {
            disable(link, UNREADABLE, losses);
            Vec::new()
        }
    }
}

/// In the order in which Dub and Firebase choose. Firebase falls back on the app's page in its store.
fn device_rules(record: &Record, losses: &mut Losses) -> Result<Vec<Rule>, String> {
    let app_id = record.get(Field::AppStoreId).map(|id| count(id.trim_start_matches("id")));
    let app_id = app_id.transpose().map_err(|cause| format!("the App Store ID {cause}"))?;
    let app_store = app_id.map(|id| format!("https://apps.apple.com/app/id{id}"));
    let play_store =
        record.get(Field::AndroidPackage).map(|name| format!("https://play.google.com/store/apps/details?id={name}"));

    let mut rules = Vec::new();
    for (field, os, device, store) in [
        (Field::Ipad, Some(Os::Ios), Some(Device::Tablet), None),
        (Field::Ios, Some(Os::Ios), None, app_store),
        (Field::Android, Some(Os::Android), None, play_store),
        (Field::Desktop, None, Some(Device::Desktop), None),
    ] {
        let Some(url) = record.get(field).filter(|text| !is_unset(text)).map(String::from).or(store) else { continue };
        if is_url(&url) || record.format == Format::Dub {
            let conditions =
                Conditions { os: Vec::from_iter(os), device: Vec::from_iter(device), ..Conditions::default() };
            rules.push(Rule { conditions, url });
        } else {
            losses.push(NOT_A_URL);
        }
    }
    Ok(rules)
}

/// Countries that share a destination share a rule, since there are more countries than a link has rules.
fn country_rules(record: &Record, losses: &mut Losses) -> Result<Vec<Rule>, String> {
    let Some(json) = record.get(Field::Geo).filter(|text| !is_unset(text)) else { return Ok(Vec::new()) };
    let Ok(targets) = serde_json::from_str::<BTreeMap<String, String>>(json) else {
        losses.push(NOT_A_URL);
        return Ok(Vec::new());
    };

    let mut rules: Vec<Rule> = Vec::new();
    for (country, url) in targets {
        let country = country.parse()?;
        match rules.iter_mut().find(|rule| rule.url == url) {
            Some(rule) => rule.conditions.country.push(country),
            None => {
                rules.push(Rule { conditions: Conditions { country: vec![country], ..Conditions::default() }, url })
            }
        }
    }
    Ok(rules)
}

#[derive(Deserialize)]
struct GivenVariant {
    url: String,
    #[serde(alias = "percentage")]
    weight: f64,
}

fn read_split(record: &Record, link: &mut Line, options: &mut ReadOptions, losses: &mut Losses) -> Result<(), String> {
    let Some(json) = record.get(Field::Variants).filter(|text| !is_unset(text)) else { return Ok(()) };
    // Dub keeps the variants of a test that has ended, and uses them only until its end.
    if record.has_column(Field::TestEnds) {
        if record.time_limit(Field::TestEnds, options)?.is_none_or(|end| end <= Time::now()) {
            return Ok(());
        }
        losses.push("the end of an A/B test (the split goes on until you remove it)");
    }

    let Ok(variants) = serde_json::from_str::<Vec<GivenVariant>>(json) else {
        disable(link, UNREADABLE, losses);
        return Ok(());
    };
    let scale = if variants.iter().all(|variant| variant.weight.fract() == 0.0) { 1.0 } else { 100.0 };
    let whole = |GivenVariant { url, weight }| Variant { url, weight: (weight * scale).round() as u32 };
    link.split = Some(variants.into_iter().map(whole).collect());
    Ok(())
}
