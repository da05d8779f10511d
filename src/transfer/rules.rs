//! Servers' own lists of redirects: nginx and HAProxy maps and Netlify's `_redirects`; and a bare list of URLs.

use std::io::BufRead;

use anyhow::ensure;

use super::cells::short_link;
use super::fields::{absolute, status};
use super::{Format, Reading, Row, Sink, Source};
use crate::link::RedirectStatus;
use crate::protocol::api::Line;

/// How our own export writes a dollar sign, which nginx cannot escape.
pub(super) const NGINX_DOLLAR: &str = "${carom_dollar}";

type Links = Result<Vec<Line>, String>;

fn pair(source: &str, target: &str, reading: &Reading) -> Result<Line, String> {
    Ok(Line { long_url: Some(absolute(target, reading)?), ..short_link(source, source.contains('/'))? })
}

fn cannot_carry(what: &'static str, losses: &mut Vec<&'static str>) -> Links {
    losses.push(what);
    Err(format!("Carom cannot carry {what}"))
}

pub(super) fn by_line(source: &Source, format: Format, reading: &Reading, sink: Sink) -> anyhow::Result<Vec<String>> {
    for (number, line) in (1..).zip(source.text()?.lines()) {
        let line = line?;
        let text = line.trim();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        sink(Row::new(number, text.into(), |losses| match format {
            Format::Netlify => netlify(text, reading, losses),
            // The value is all the rest of the line, a `#` in it included.
            Format::Haproxy => match text.split_once([' ', '\t']) {
                Some((key, _)) if key.starts_with('^') || key.contains(['*', '\\']) => {
                    cannot_carry("a pattern", losses)
                }
                Some((key, value)) => Ok(vec![pair(key, value.trim(), reading)?]),
                None => Err("expected a path and a destination".into()),
            },
            _ => {
                let url = text
                    .strip_prefix('"')
                    .and_then(|rest| rest.strip_suffix('"'))
                    .map_or(text.into(), |quoted| quoted.replace("\"\"", "\""));
                Ok(vec![Line { long_url: Some(url), ..Line::default() }])
            }
        }))?;
    }
    Ok(Vec::new())
}

fn netlify(rule: &str, reading: &Reading, losses: &mut Vec<&'static str>) -> Links {
    let words: Vec<&str> = rule.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let [from, to, ref rest @ ..] = words[..] else { return Err("expected a path and a destination".into()) };
    let is_condition = |word: &str| word.contains('=') && !word.contains('/');
    // A `!` only says that the rule beats a file of the same name.
    let number = rest.first().map_or("301", |number| number.trim_end_matches('!'));
    if from.contains('*') || from.contains("/:") {
        cannot_carry("a splat or a placeholder", losses)
    } else if is_condition(to) || is_condition(number) || rest.len() > 1 {
        cannot_carry("a condition", losses)
    } else if !number.starts_with('3') {
        cannot_carry("a rewrite or an error page", losses)
    } else {
        let redirect_status = status(number, losses)?.0;
        // Netlify passes the query on in a 301 or 302, unless the target has its own.
        let forward_query =
            matches!(redirect_status, Some(RedirectStatus::Moved | RedirectStatus::Found)) && !to.contains('?');
        Ok(vec![Line { redirect_status, forward_query, ..pair(from, to, reading)? }])
    }
}

/// Cuts nginx's configuration into statements.
#[derive(Default)]
struct Statements {
    words: Vec<String>,
    word: Option<String>,
    quote: Option<char>,
    is_escaped: bool,
    first_line: u64,
}

impl Statements {
    /// Takes a character that is not in a comment, and says whether it ends a statement.
    fn push(&mut self, c: char, line: u64) -> bool {
        if self.words.is_empty() && self.word.is_none() {
            self.first_line = line;
        }
        let is_in_word = self.word.as_ref().is_some_and(|word| c == '}' || c == '{' && word.ends_with('$'));
        match c {
            _ if std::mem::take(&mut self.is_escaped) => self
                .word
                .get_or_insert_default()
                .extend(Some('\\').filter(|_| !"\\\"'".contains(c)).into_iter().chain([c])),
            '\\' => self.is_escaped = true,
            _ if self.quote == Some(c) => {
                self.quote = None;
                self.words.extend(self.word.take());
            }
            _ if self.quote.is_some() || is_in_word => self.word.get_or_insert_default().push(c),
            '"' | '\'' if self.word.is_none() => (self.quote, self.word) = (Some(c), Some(String::new())),
            ';' | '{' | '}' | ' ' | '\t' | '\n' => {
                self.words.extend(self.word.take());
                return !c.is_whitespace();
            }
            _ => self.word.get_or_insert_default().push(c),
        }
        false
    }
}

pub(super) fn nginx(source: &Source, reading: &Reading, sink: Sink) -> anyhow::Result<Vec<String>> {
    // Whether each open block is a map. Outside all of them, this is a file that a map includes.
    let (mut statements, mut blocks) = (Statements::default(), vec![true]);
    for (number, line) in (1..).zip(source.text()?.lines()) {
        for c in line?.chars().chain(['\n']) {
            if c == '#' && statements.word.is_none() {
                break;
            }
            if !statements.push(c, number) {
                continue;
            }
            let words = std::mem::take(&mut statements.words);
            match (c, &words.iter().map(String::as_str).collect::<Vec<_>>()[..]) {
                ('{', words) => blocks.push(words.first() == Some(&"map")),
                ('}', []) => drop(blocks.pop()),
                (
                    _,
                    []
                    | ["hostnames" | "volatile"]
                    | ["default", "" | "0"]
                    | ["map_hash_max_size" | "map_hash_bucket_size", _],
                ) => {}
                (_, words) if blocks.last() == Some(&true) => {
                    sink(Row::new(statements.first_line, words.join(" "), |losses| {
                        nginx_entry(words, reading, losses)
                    }))?
                }
                _ => {}
            }
        }
        ensure!(statements.quote.is_none(), "{}, line {number}: a quote is opened and not closed", source.name);
    }
    ensure!(
        statements.words.is_empty(),
        "{}, line {}: the statement has no `;` at its end",
        source.name,
        statements.first_line
    );
    Ok(vec!["nginx matches keys in any case. For codes in lower case, `carom domains edit HOST --ignore-case` does the same.".into()])
}

fn nginx_entry(words: &[&str], reading: &Reading, losses: &mut Vec<&'static str>) -> Links {
    match *words {
        ["default", _] => {
            Err("a default is for unknown codes; set it with `carom domains edit HOST --not-found-url URL`".into())
        }
        ["include", file] => Err(format!("import {file:.200} on its own")),
        [key, _] if key.starts_with('~') => cannot_carry("a pattern", losses),
        [_, value] if value.replace(NGINX_DOLLAR, "").contains('$') => {
            cannot_carry("a destination with a variable", losses)
        }
        [key, value] => Ok(vec![pair(key.trim_start_matches('\\'), &value.replace(NGINX_DOLLAR, "$"), reading)?]),
        _ => Err("expected a key and a value, and then `;`".into()),
    }
}
