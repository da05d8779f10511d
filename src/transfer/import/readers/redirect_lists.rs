//! Files with one entry on each line: the maps of HAProxy and Apache, Netlify's `_redirects`, and a list of URLs.

use super::netlify;
use crate::transfer::import::format::Format;
use crate::transfer::import::matcher::Matcher;
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::{Links, Losses, Row, Sink, blank_link, unsupported};
use crate::transfer::import::source::{Source, too_long};
use crate::transfer::import::values::paths::old_address;
use crate::wire::api::Line;

pub fn pair(source: &str, target: &str, options: &ReadOptions, matcher: &mut Matcher) -> Links {
    let has_slash = source.split('?').next().is_some_and(|path| path.contains('/'));
    let link = old_address(source, has_slash, matcher)?;
    Ok(vec![Line { long_url: Some(options.resolve(source, target)?), ..link }])
}

/// The words of a line, up to any comment.
pub fn words_of(line: &str) -> Vec<&str> {
    line.split_whitespace().take_while(|word| !word.starts_with('#')).collect()
}

pub fn read(source: &Source, format: Format, options: &ReadOptions, sink: Sink) -> anyhow::Result<Vec<String>> {
    for line in source.lines()? {
        let line = line?;
        let text = line.text.trim();
        if text.is_empty() && !line.is_truncated || text.starts_with('#') {
            continue;
        }
        sink(Row::with_matcher(line.number, text.into(), |losses, matcher| match format {
            _ if line.is_truncated => Err(too_long()),
            Format::Netlify => netlify::rule(&words_of(text), line.number, options, losses, matcher),
            // The value is all the rest of the line, a `#` in it included.
            Format::Haproxy => match text.split_once([' ', '\t']) {
                Some((key, value)) => map_entry(key, value.trim(), options, losses, matcher),
                None => Err("expected a path and a destination".into()),
            },
            Format::Rewritemap => match words_of(text)[..] {
                _ if line.text.starts_with([' ', '\t']) => {
                    Err("Apache skips a line of a map that begins with a space; remove the space to import it".into())
                }
                [_, value, ..] if value.contains("|http") => unsupported("a random choice of destinations", losses),
                // Apache ignores whatever follows the value.
                [key, value, ..] => map_entry(key, value, options, losses, matcher),
                _ => Err("expected a path and a destination".into()),
            },
            _ => {
                let url = text
                    .strip_prefix('"')
                    .and_then(|rest| rest.strip_suffix('"'))
                    .map_or(text.into(), |quoted| quoted.replace("\"\"", "\""));
                Ok(vec![Line { long_url: Some(url), ..blank_link() }])
            }
        }))?;
    }
    Ok(Vec::new())
}

fn map_entry(key: &str, value: &str, options: &ReadOptions, losses: &mut Losses, matcher: &mut Matcher) -> Links {
    if key.starts_with('^') || key.contains(['*', '\\']) {
        return unsupported("a pattern", losses);
    }
    pair(key, value, options, matcher)
}
