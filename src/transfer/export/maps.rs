//! Writing an export's lines as a map for nginx or HAProxy.

use std::collections::BTreeMap;

use crate::link::time::Time;
use crate::link::{Code, LinkOptions};
use crate::transfer::disk_map::DiskMap;
use crate::wire::api::Line;

/// What a format could not hold, and for how many links.
pub type Losses = BTreeMap<&'static str, u64>;

/// How our own export writes a dollar sign, which nginx cannot escape.
pub const NGINX_DOLLAR: &str = "${carom_dollar}";

/// The code and destination of a link that a map for `domain` should have.
pub fn map_entry(link: Line, domain: Option<&str>, losses: &mut Losses) -> Option<(Code, String)> {
    let mut count_loss = |loss| *losses.entry(loss).or_default() += 1;
    let (options, now) = (link.options(), Time::now());

    if link.domain.as_deref() != domain && link.is_link() {
        count_loss("left out, being on another domain (see --domain)");
    } else if link.disabled || link.deleted || options.has_expired(now) || !options.has_started(now) {
        count_loss("left out because they are not active");
    } else if options.is_guarded() {
        count_loss("left out because they have a password or a click limit");
    } else if !options.rules.is_empty() || !options.split.is_empty() {
        count_loss("left out because they have rules or a split");
    } else if link.is_link() {
        if options.forward_path {
            count_loss("written without the paths below them");
        }
        if (LinkOptions { starts_at: None, forward_path: false, ..options }) != LinkOptions::default() {
            count_loss("written without their expiry, status or query forwarding");
        }
        return Code::parse(&link.short_code?).ok().zip(link.long_url);
    }
    None
}

pub fn haproxy_line(code: &Code, destination: &str) -> String {
    format!("/{} {destination}\n", code.as_path())
}

pub const NGINX_START: &str = "# In a server block: if ($carom_destination) { return 302 $carom_destination; }
geo $carom_dollar { default \"$\"; }
map $uri $carom_destination {
    default \"\";\n";
pub const NGINX_END: &str = "}\n";

/// nginx ignores case in plain keys, so codes that differ only in case are written as regular expressions, which it
/// matches exactly. Every code must be passed to `count` before any line is written.
pub struct NginxKeys(pub DiskMap);

impl NginxKeys {
    pub fn count(&mut self, code: &str) -> std::io::Result<()> {
        self.0.update(code.to_ascii_lowercase().as_bytes(), |seen| seen.unwrap_or(0) + 1).map(drop)
    }

    pub fn line(&mut self, code: &str, destination: &str) -> std::io::Result<String> {
        let is_shared = self.0.update(code.to_ascii_lowercase().as_bytes(), Option::unwrap_or_default)? > Some(1);
        let key = if is_shared { format!("~^/{}$", regex::escape(code)) } else { format!("/{code}") };
        let [key, value] =
            [key, destination.replace('$', NGINX_DOLLAR)].map(|text| text.replace('\\', "\\\\").replace('"', "\\\""));
        Ok(format!("    \"{key}\" \"{value}\";\n"))
    }
}
