//! Recognising a file's format from its first lines.

use anyhow::bail;

use super::format::Format;
use super::options::ReadOptions;
use super::readers::redirect_lists::words_of;
use super::readers::{apache, delimited};
use super::source::{Source, is_json};
use super::values::cells::is_url;
use crate::link::quoted;

pub fn detect(source: &Source, options: &ReadOptions) -> anyhow::Result<Format> {
    let sample = source.sample()?;
    let lines: Vec<&str> =
        sample.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).take(200).collect();
    let mostly = |test: fn(&str) -> bool| lines.iter().filter(|line| test(line)).count() * 2 >= lines.len();

    if lines.is_empty() {
        bail!("{} has nothing to import", source.name);
    }
    if is_json(&sample) {
        return Ok(json_format(&sample, lines[0]));
    }
    if source.name.ends_with("htaccess") || lines.iter().any(|line| apache::is_directive(line)) {
        return Ok(Format::Apache);
    }
    if lines.iter().any(|line| line.starts_with("map ") && line.contains('$')) || mostly(is_nginx_entry) {
        return Ok(Format::Nginx);
    }

    if let Some(header) = delimited::find_header(&sample, &options.columns) {
        return Ok(header.format());
    }
    if !options.columns.is_empty() {
        return Ok(Format::Csv);
    }
    // A path and a URL with a tab between them is also a line of a map, and is read as one below.
    if let Some((separator, format)) = delimited::find_headerless(&sample)
        && (separator != b'\t' || format == Format::Cloudflare)
    {
        return Ok(format);
    }

    if mostly(is_rule) {
        let rules: Vec<&str> = lines.iter().copied().filter(|line| is_rule(line)).collect();
        return Ok(if source.name.ends_with("_redirects") { Format::Netlify } else { rules_format(&rules) });
    }
    if mostly(|line| is_url(line.trim_matches('"'))) {
        return Ok(Format::Urls);
    }
    bail!(
        "cannot tell the format of {}, which begins {}; give --format, or say which columns are which, as in \
         --column code=Slug --column url=Target",
        source.name,
        quoted(lines[0])
    );
}

/// Whether a line is like `/old https://example.com/new;`.
fn is_nginx_entry(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let (Some(key), Some(value)) = (words.next(), words.next()) else { return false };
    key.starts_with(['/', '~', '"', '\'']) && !key.contains([';', ',']) && value.ends_with(';')
}

/// Whether a line is like `/old https://example.com/new`.
fn is_rule(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let (Some(from), Some(to)) = (words.next(), words.next()) else { return false };
    !from.contains([',', ';']) && (is_url(to) || from.starts_with('/') && from != "//")
}

fn json_format(sample: &str, first_line: &str) -> Format {
    let has_key = |key: &str| {
        let quoted = format!("\"{key}\"");
        sample.split(&quoted).skip(1).any(|after| after.trim_start().starts_with(':'))
    };
    let has = |keys: &[&str]| keys.iter().all(|key| has_key(key));
    match () {
        _ if serde_json::from_str::<crate::wire::api::Line>(first_line).is_ok() => Format::Carom,
        _ if has(&["redirects"]) && (has(&["plugin"]) || has(&["action_code"])) => Format::Redirection,
        _ if has(&["shortCode"]) => Format::Shlink,
        _ if has(&["visit_count"]) => Format::Kutt,
        _ if has(&["custom_bitlinks"]) || has(&["links", "link", "long_url"]) => Format::Bitly,
        _ if has(&["domain", "key", "url"]) => Format::Dub,
        _ if has(&["Short", "Long"]) => Format::Golink,
        _ => Format::Json,
    }
}

/// Tells apart the formats that have a path and a target on each line. Netlify's has its own default status and
/// forwards queries, so it takes something that only Netlify would write.
fn rules_format(rules: &[&str]) -> Format {
    let mut format = Format::Haproxy;
    for rule in rules {
        let words = words_of(rule);
        let [from, to, ref rest @ ..] = words[..] else { continue };
        let is_status = |word: &&str| word.trim_end_matches('!').parse::<u16>().is_ok();
        let has_condition = words[1..].iter().any(|word| word.contains('=') && !word.contains('/'));
        if from.contains('*') || from.contains("/:") || rest.iter().any(is_status) || has_condition {
            return Format::Netlify;
        }
        let has_comment = words.len() < rule.split_whitespace().count();
        if has_comment || !is_url(to) {
            format = Format::Rewritemap;
        }
    }
    format
}
