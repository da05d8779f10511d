//! The options of `carom import` that say how to read a file.

use std::collections::BTreeSet;

use super::values::columns::Column;
use super::values::dates::Dates;
use crate::link::{RedirectStatus, quoted};

/// Endings that tell the name of a file from the name of a host.
const FILE_EXTENSIONS: [&str; 9] = ["html", "htm", "php", "asp", "aspx", "jsp", "pdf", "txt", "xml"];

/// How to read a file, as given on the command line.
#[derive(Clone, Default)]
pub struct ReadOptions {
    pub columns: Vec<Column>,
    pub dates: Dates,
    /// The site that relative destinations are resolved against.
    pub base_url: Option<url::Url>,
    /// The redirect status for rows that give none.
    pub status: Option<RedirectStatus>,
    /// The hosts that Carom will serve once the import is done.
    pub own_hosts: BTreeSet<String>,
}

impl ReadOptions {
    /// Completes a target that begins with a slash.
    pub(super) fn absolute(&self, target: &str) -> Result<String, String> {
        if !target.starts_with('/') {
            return Ok(target.into());
        }
        let base = self.base_for(target)?;
        if target.starts_with("//") {
            Ok(format!("{}:{target}", base.scheme()))
        } else {
            Ok(format!("{}{target}", base.origin().ascii_serialization()))
        }
    }

    /// Completes a target that a server sent as it is, and that a browser resolved against the path `source`.
    pub(super) fn resolve(&self, source: &str, target: &str) -> Result<String, String> {
        if !source.starts_with('/') || !is_relative_path(target) {
            return self.absolute(target);
        }
        let resolved = self.base_for(target)?.join(source).and_then(|page| page.join(target));
        Ok(resolved.map_err(|cause| format!("the target {} is not valid: {cause}", quoted(target)))?.into())
    }

    fn base_for(&self, target: &str) -> Result<&url::Url, String> {
        let unknown = || format!("the target {} is relative; say which site it is on with --base-url", quoted(target));
        self.base_url.as_ref().ok_or_else(unknown)
    }
}

/// Whether a target is like `green-tea` or `../tea.html`. One like `shop.example/tea` may just lack its scheme, and
/// one like `1` is a flag.
fn is_relative_path(target: &str) -> bool {
    let first = target.split(['/', '?', '#']).next().unwrap_or_default();
    let could_be_host =
        first.rsplit_once('.').is_some_and(|(_, ending)| !ending.is_empty() && !FILE_EXTENSIONS.contains(&ending));
    let is_flag = target.bytes().all(|byte| byte.is_ascii_digit());
    !first.is_empty() && !first.contains(':') && !could_be_host && !is_flag && !target.contains(char::is_whitespace)
}
