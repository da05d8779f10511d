//! An nginx `map` block, or a file that a map includes.

use anyhow::ensure;

use super::redirect_lists::pair;
use crate::transfer::export::maps::NGINX_DOLLAR;
use crate::transfer::import::matcher::Matcher;
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::{Links, Losses, Row, Sink, unsupported};
use crate::transfer::import::source::{Source, TextLine, too_long};
use crate::wire::api::IMPORT_ROW_BYTES_MAX;

/// Cuts nginx's configuration into statements.
#[derive(Default)]
struct StatementParser {
    words: Vec<String>,
    word: Option<String>,
    quote: Option<char>,
    is_escaped: bool,
    first_line: u64,
    bytes: usize,
}

impl StatementParser {
    /// Takes a character that is not in a comment, and says whether it ends a statement.
    fn push(&mut self, c: char, line: u64) -> bool {
        if self.words.is_empty() && self.word.is_none() {
            (self.first_line, self.bytes) = (line, 0);
        }
        self.bytes += c.len_utf8();
        let is_in_word = self.word.as_ref().is_some_and(|word| c == '}' || c == '{' && word.ends_with('$'));
        match c {
            _ if self.is_escaped => {
                self.is_escaped = false;
                let word = self.word.get_or_insert_default();
                // The backslash is kept unless it escapes a quote or another backslash.
                if !matches!(c, '\\' | '"' | '\'') {
                    word.push('\\');
                }
                word.push(c);
            }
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

pub fn read(source: &Source, options: &ReadOptions, sink: Sink) -> anyhow::Result<Vec<String>> {
    // Whether each open block is a map. Outside all of them, this is a file that a map includes.
    let (mut statements, mut blocks) = (StatementParser::default(), vec![true]);
    for line in source.lines()? {
        let TextLine { number, text, is_truncated, .. } = line?;
        ensure!(!is_truncated, "{}, line {number}: {}", source.name, too_long());
        ensure!(
            statements.bytes <= IMPORT_ROW_BYTES_MAX + 1,
            "{}, line {}: {}; perhaps a `;` is missing",
            source.name,
            statements.first_line,
            too_long()
        );
        for c in text.chars().chain(['\n']) {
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
                    sink(Row::with_matcher(statements.first_line, words.join(" "), |losses, matcher| {
                        nginx_entry(words, options, losses, matcher)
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
    Ok(Vec::new())
}

fn nginx_entry(words: &[&str], options: &ReadOptions, losses: &mut Losses, matcher: &mut Matcher) -> Links {
    match *words {
        ["default", _] => {
            Err("a map's `default` is the destination for unknown codes; set it with `carom domains edit HOST --not-found-url URL`".into())
        }
        ["include", file] => Err(format!("`include` is not followed; import {file:.200} on its own")),
        [key, _] if key.starts_with('~') => unsupported("a pattern", losses),
        [_, value] if value.replace(NGINX_DOLLAR, "").contains('$') => {
            unsupported("a destination with a variable", losses)
        }
        [key, value] => pair(key.trim_start_matches('\\'), &value.replace(NGINX_DOLLAR, "$"), options, matcher),
        _ => Err("expected a key and a value, and then `;`".into()),
    }
}
