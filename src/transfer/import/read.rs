//! Reading a file with the reader for its format.

use std::collections::BTreeSet;

use super::format::Format;
use super::options::ReadOptions;
use super::products;
use super::readers::{apache, delimited, json, nginx, redirect_lists};
use super::row::{Row, Sink, is_given, mark_given};
use super::source::{Source, is_json};
use crate::link::{Host, PREFIX_SEGMENTS_MAX};
use crate::wire::api::LinkField;

/// Passes each row to `sink`, and returns notes for the user about the file as a whole.
pub fn read(source: &Source, format: Format, options: &mut ReadOptions, sink: Sink) -> anyhow::Result<Vec<String>> {
    let (sample, status) = (source.sample()?, options.status);
    let own_hosts = options.own_hosts.clone();
    let sink: Sink = &mut |mut row: Row| {
        source.check_deadline()?;
        products::adapt(&mut row, format);
        if format != Format::Carom {
            drop_impossible_prefixes(&mut row, &own_hosts);
        }
        for link in row.links.iter_mut().flatten().filter(|line| line.is_link()) {
            // --status overrides the format's usual status, but not a status that the row gives.
            if status.is_some() && (link.redirect_status.is_none() || !is_given(link, LinkField::RedirectStatus)) {
                link.redirect_status = status;
                mark_given(link, LinkField::RedirectStatus);
            }
        }
        sink(row)
    };

    let mut notes = match format {
        Format::Nginx => nginx::read(source, options, sink),
        Format::Apache => apache::read(source, options, sink),
        Format::Haproxy | Format::Rewritemap | Format::Netlify | Format::Urls => {
            redirect_lists::read(source, format, options, sink)
        }
        Format::Cloudflare | Format::Pairs => delimited::read_headerless(source, &sample, format, options, sink),
        Format::Carom if is_json(&sample) => json::read_carom_lines(source, sink),
        _ if is_json(&sample) => json::read(source, format, options, sink),
        _ => delimited::read(source, &sample, format, options, sink),
    }?;
    notes.extend(products::note(format).map(String::from));
    Ok(notes)
}

/// The server would refuse these links as prefixes, but their exact paths can still redirect.
fn drop_impossible_prefixes(row: &mut Row, own_hosts: &BTreeSet<String>) {
    for link in row.links.iter_mut().flatten().filter(|link| link.forward_path) {
        let is_too_deep = link.short_code.as_ref().is_some_and(|code| code.split('/').count() > PREFIX_SEGMENTS_MAX);
        let destination = link.long_url.as_ref().and_then(|url| url::Url::parse(url).ok());
        let loss = match destination.as_ref().map(Host::of) {
            _ if is_too_deep => "a prefix of more than 8 segments (only the exact path is imported)",
            Some(None) => "a prefix whose destination has no host (only the exact path is imported)",
            Some(Some(host)) if own_hosts.contains(&host.to_string()) => {
                "a prefix that leads to one of Carom's own hosts (only the exact path is imported)"
            }
            _ => continue,
        };
        link.forward_path = false;
        row.losses.push(loss);
    }
}
