//! Rules and splits as lines of text, which the CLI and the console read and show.
//!
//! A rule is `os=ios,android query.page=faq https://example.com/`, and a split's destination is
//! `80 https://example.com/`.

use std::fmt::{Display, Formatter, Result as FmtResult};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::conditions::{Conditions, QueryValue};
use super::quote::quoted;
use super::rules::{Rule, Variant};

/// What has a meaning in a line, and so is percent-encoded in a parameter's name or value.
const SYNTAX: &AsciiSet = &CONTROLS.add(b' ').add(b',').add(b'=').add(b'%');

fn write_condition(f: &mut Formatter, name: impl Display, values: impl IntoIterator<Item = impl Display>) -> FmtResult {
    let values = Vec::from_iter(values.into_iter().map(|value| value.to_string()));
    if values.is_empty() { Ok(()) } else { write!(f, "{name}={} ", values.join(",")) }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter) -> FmtResult {
        let Conditions { os, device, country, language, query } = &self.conditions;
        write_condition(f, "os", os)?;
        write_condition(f, "device", device)?;
        write_condition(f, "country", country)?;
        write_condition(f, "language", language)?;
        for (name, wanted) in query {
            let name = format!("query.{}", utf8_percent_encode(name, SYNTAX));
            if *wanted == QueryValue::Any {
                write!(f, "{name} ")?;
            }
            write_condition(f, name, wanted.values().iter().map(|value| utf8_percent_encode(value, SYNTAX)))?;
        }
        f.write_str(&self.url)
    }
}

fn decoded(text: &str) -> Result<String, String> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| format!("{} is not UTF-8", quoted(text)))
}

fn parse_list<T: FromStr<Err = String>>(list: &mut Vec<T>, values: &str) -> Result<(), String> {
    for value in values.split(',') {
        if value.is_empty() {
            return Err("a condition has an empty value; list its values with no spaces, as in country=DE,AT".into());
        }
        list.push(value.parse()?);
    }
    Ok(())
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let (words, url) = line
            .trim()
            .rsplit_once(char::is_whitespace)
            .ok_or("give conditions and then a URL, as in: os=ios https://example.com/ios")?;

        let mut conditions = Conditions::default();
        for word in words.split_whitespace() {
            let (name, values) = word.split_once('=').map_or((word, None), |(name, values)| (name, Some(values)));
            match (name, values) {
                ("os", Some(values)) => parse_list(&mut conditions.os, values)?,
                ("device", Some(values)) => parse_list(&mut conditions.device, values)?,
                ("country", Some(values)) => parse_list(&mut conditions.country, values)?,
                ("language", Some(values)) => parse_list(&mut conditions.language, values)?,
                _ => {
                    let parameter = name.strip_prefix("query.").ok_or_else(|| {
                        format!(
                            "{} is not a condition; use os=, device=, country=, language= or query.NAME=",
                            quoted(word)
                        )
                    })?;
                    let wanted = match values {
                        None => QueryValue::Any,
                        Some(list) if list.contains(',') => {
                            QueryValue::OneOf(list.split(',').map(decoded).collect::<Result<_, _>>()?)
                        }
                        Some(value) => QueryValue::Is(decoded(value)?),
                    };
                    if conditions.query.insert(decoded(parameter)?, wanted).is_some() {
                        return Err(format!("{} comes twice; put commas between its values", quoted(name)));
                    }
                }
            }
        }
        Ok(Self { conditions, url: url.into() })
    }
}

impl Display for Variant {
    fn fmt(&self, f: &mut Formatter) -> FmtResult {
        write!(f, "{} {}", self.weight, self.url)
    }
}

impl FromStr for Variant {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let parts = line.trim().split_once(char::is_whitespace);
        parts
            .and_then(|(weight, url)| Some(Self { weight: weight.parse().ok()?, url: url.trim().into() }))
            .ok_or_else(|| "give a whole number as the weight and then a URL, as in: 80 https://example.com/a".into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_reads_back_from_its_line() {
        let query = json!({"a=b c": "1,2 % é", "any": true, "empty": "", "list": ["x", ""]});
        let conditions = json!({"os": ["ios", "macos"], "country": ["DE"], "language": ["pt-BR"], "query": query});
        let rule: Rule = serde_json::from_value(json!({"if": conditions, "url": "https://a.example/?x=1,2"})).unwrap();

        let line = "os=ios,macos country=DE language=pt-BR query.a%3Db%20c=1%2C2%20%25%20%C3%A9 query.any query.empty= \
                    query.list=x, https://a.example/?x=1,2";
        assert_eq!(rule.to_string(), line);
        assert_eq!(line.parse(), Ok(rule));
    }

    #[test]
    fn a_mistake_is_named() {
        for (line, named) in [
            ("https://a.example/", "give conditions"),
            ("os=iphone https://a.example/", "use one of ios, android"),
            ("country=UK https://a.example/", "GB"),
            ("country=DE, AT https://a.example/", "no spaces"),
            ("page=faq https://a.example/", "query.NAME="),
            ("query.a=1 query.a=2 https://a.example/", "twice"),
        ] {
            assert!(line.parse::<Rule>().unwrap_err().contains(named), "{line}");
        }
    }
}
