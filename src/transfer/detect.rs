//! Recognising a file's format from its first lines.

use anyhow::bail;

use super::cells::is_url;
use super::{Format, Reading, Source, table};

pub(super) fn is_json(sample: &str) -> bool {
    sample.trim_start().starts_with(['{', '['])
}

pub fn detect(source: &Source, reading: &Reading) -> anyhow::Result<Format> {
    let sample = source.sample()?;
    let has = |text: &str| sample.contains(text);
    let lines: Vec<&str> =
        sample.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).take(200).collect();
    let words = |line: &&str| line.split_whitespace().map(String::from).collect::<Vec<_>>();
    let is_nginx_entry = |line: &&str| matches!(&words(line)[..], [key, value, ..] if key.starts_with(['/', '~', '"', '\'']) && !key.contains([';', ',']) && value.ends_with(';'));
    let is_rule = |line: &&str| matches!(&words(line)[..], [from, to, ..] if !from.contains([',', ';']) && (is_url(to) || from.starts_with('/')));
    let is_netlify_rule = |line: &&str| matches!(&words(line)[..], [from, to, rest @ ..] if from.contains('*') || !is_url(to) || !rest.is_empty());
    let mostly = |test: &dyn Fn(&&str) -> bool| lines.iter().filter(|line| test(line)).count() * 2 >= lines.len();

    Ok(if lines.is_empty() {
        bail!("{} has nothing to import", source.name);
    } else if is_json(&sample) {
        match () {
            _ if serde_json::from_str::<crate::protocol::api::Line>(lines[0]).is_ok() => Format::Carom,
            _ if has("\"shortCode\"") => Format::Shlink,
            _ if has("\"visit_count\"") => Format::Kutt,
            _ => Format::Json,
        }
    } else if lines.iter().any(|line| line.starts_with("map ") && line.contains('$')) || mostly(&is_nginx_entry) {
        Format::Nginx
    } else if let Some(header) = table::find_header(&sample, &reading.columns) {
        header.format()
    } else if !reading.columns.is_empty() {
        Format::Csv
    } else if let Some((_, format)) =
        table::find_bare(&sample).filter(|&(separator, format)| separator != b'\t' || format == Format::Cloudflare)
    {
        format
    } else if mostly(&is_rule) {
        let is_netlify =
            source.name.ends_with("_redirects") || lines.iter().filter(|line| is_rule(line)).any(is_netlify_rule);
        if is_netlify { Format::Netlify } else { Format::Haproxy }
    } else if mostly(&|line| is_url(line.trim_matches('"'))) {
        Format::Urls
    } else {
        bail!(
            "cannot tell the format of {}, which begins {:.80?}; give --format, or say which columns are which, as in --column code=Slug --column url=Target",
            source.name,
            lines[0]
        );
    })
}
