//! The JSON Lines of import and export.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;
use strum::VariantArray;
use utoipa::{IntoParams, ToSchema};

use super::DomainSettings;
use crate::link::time::Time;
use crate::link::{Domain, LinkOptions, OptionsChange, PasswordHash, RedirectStatus, Rule, Variant};

pub const JSON_LINES: &str = "application/x-ndjson";
pub const IMPORT_LINES_MAX: usize = 5000;
/// The longest line of an import, and the longest row of a file. The largest link or domain fits, however it is
/// escaped.
pub const IMPORT_ROW_BYTES_MAX: usize = 256 * 1024;
/// Set on every chunk of an export except the last.
pub const NEXT_CURSOR_HEADER: &str = "carom-next-cursor";

fn is_false(flag: &bool) -> bool {
    !flag
}

fn false_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(false))
}

/// A field of a link that an overwrite can leave alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, VariantArray, strum::AsRefStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LinkField {
    StartsAt,
    ExpiresAt,
    RedirectStatus,
    ForwardQuery,
    Rules,
    Split,
    ForwardPath,
    ExpiredUrl,
    /// Given as `password` or as `password_hash`.
    Password,
    MaxClicks,
    Title,
    Tags,
    Disabled,
    Locked,
}

/// One line: a link, or else a domain if it has `register`, or the end of an edge's table if it has `edge`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Line {
    /// If absent, a code is generated, unless the owner already has a link to this destination.
    pub short_code: Option<String>,
    pub domain: Option<String>,
    /// May be absent if the link is deleted or disabled.
    pub long_url: Option<String>,
    pub created_at: Option<Time>,
    pub starts_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub redirect_status: Option<RedirectStatus>,
    #[serde(skip_serializing_if = "is_false")]
    pub forward_query: bool,
    #[schema(max_items = 100)]
    pub rules: Option<Vec<Rule>>,
    #[schema(max_items = 10)]
    pub split: Option<Vec<Variant>>,
    #[serde(skip_serializing_if = "is_false", deserialize_with = "false_if_null")]
    #[schema(nullable)]
    pub forward_path: bool,
    pub expired_url: Option<String>,
    /// An export has `password_hash` instead.
    pub password: Option<String>,
    pub password_hash: Option<PasswordHash>,
    #[schema(minimum = 1, maximum = 9007199254740991_u64)]
    pub max_clicks: Option<u64>,
    /// How many of `max_clicks` are used; by default, `click_count`. An import never lowers an existing link's number.
    pub clicks_used: Option<u64>,
    pub title: Option<String>,
    pub tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_false")]
    pub disabled: bool,
    /// The link's owner may not enable it.
    #[serde(skip_serializing_if = "is_false")]
    pub locked: bool,
    /// The link or domain has been deleted. Its code or host stays reserved.
    #[serde(skip_serializing_if = "is_false")]
    pub deleted: bool,
    /// The code was generated, and not chosen.
    #[serde(skip_serializing_if = "is_false")]
    pub generated: bool,
    /// Only an admin can import this, `created_at`, and another `owner` than their own.
    pub click_count: Option<u64>,
    pub owner: Option<String>,
    /// The installation that exported the line. That installation ignores `click_count`, since it has those clicks.
    pub origin: Option<String>,
    /// The fields that an existing link keeps in an overwrite; the line's values for them apply only to a new link.
    /// By default these are the fields that the line leaves out, or none if it has `origin`, as an export's lines do.
    pub keep: Option<Vec<LinkField>>,
    pub register: Option<DomainSettings>,
    pub edge: Option<String>,
}

impl Line {
    /// Marks a `placeholder`, and tells whoever sees it why it is there.
    pub const PLACEHOLDER_TITLE: &str = "Placeholder for a row that was not imported";

    /// A closed link that keeps a prefix from taking the path of a refused row. It changes no link that exists, and the
    /// next line with a destination for its code replaces it.
    pub fn placeholder() -> Self {
        Self { disabled: true, title: Some(Self::PLACEHOLDER_TITLE.into()), ..Self::default() }
    }

    /// The placeholder for this line's path.
    pub fn placeholder_for_path(&self) -> Self {
        Self {
            short_code: self.short_code.clone(),
            domain: self.domain.clone(),
            owner: self.owner.clone(),
            forward_path: self.forward_path,
            ..Self::placeholder()
        }
    }

    pub fn of_domain(domain: &Domain) -> Self {
        Self { register: Some(domain.into()), deleted: domain.removed, ..Self::default() }
    }

    /// A line with these options, for filling in the other fields.
    pub fn with_options(options: LinkOptions) -> Self {
        Self {
            redirect_status: Some(options.redirect_status),
            forward_query: options.forward_query,
            starts_at: options.starts_at,
            expires_at: options.expires_at,
            rules: Some(options.rules).filter(|rules| !rules.is_empty()),
            split: Some(options.split).filter(|split| !split.is_empty()),
            forward_path: options.forward_path,
            expired_url: options.expired_url,
            password_hash: options.password_hash,
            max_clicks: options.max_clicks,
            ..Self::default()
        }
    }

    /// The options of a link that this line creates.
    pub fn options(&self) -> LinkOptions {
        LinkOptions {
            redirect_status: self.redirect_status.unwrap_or_default(),
            forward_query: self.forward_query,
            starts_at: self.starts_at,
            expires_at: self.expires_at,
            rules: self.rules.clone().unwrap_or_default(),
            split: self.split.clone().unwrap_or_default(),
            forward_path: self.forward_path,
            expired_url: self.expired_url.clone(),
            password_hash: self.password_hash.clone(),
            max_clicks: self.max_clicks,
        }
    }

    /// What this line changes in a link that it overwrites. `options` are the line's own, once they are validated.
    pub fn options_change(keep: &[LinkField], options: LinkOptions) -> OptionsChange {
        let sets = |field| !keep.contains(&field);
        OptionsChange {
            redirect_status: sets(LinkField::RedirectStatus).then_some(options.redirect_status),
            forward_query: sets(LinkField::ForwardQuery).then_some(options.forward_query),
            starts_at: sets(LinkField::StartsAt).then_some(options.starts_at),
            expires_at: sets(LinkField::ExpiresAt).then_some(options.expires_at),
            rules: sets(LinkField::Rules).then_some(options.rules),
            split: sets(LinkField::Split).then_some(options.split),
            forward_path: sets(LinkField::ForwardPath).then_some(options.forward_path),
            expired_url: sets(LinkField::ExpiredUrl).then_some(options.expired_url),
            password_hash: sets(LinkField::Password).then_some(options.password_hash),
            max_clicks: sets(LinkField::MaxClicks).then_some(options.max_clicks),
        }
    }

    pub fn is_link(&self) -> bool {
        self.register.is_none() && self.edge.is_none()
    }

    /// Gives `keep` its default. `json` is the text that the line was parsed from, where `null` and `false` still
    /// differ from a field that is left out.
    pub fn keep_absent_fields(&mut self, json: &[u8]) {
        if self.keep.is_some() {
            return;
        }
        let mut keep = Vec::new();
        if self.origin.is_none() {
            let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
            let given: HashMap<String, IgnoredAny> = serde_json::from_slice(json).unwrap_or_default();
            keep.extend(LinkField::VARIANTS.iter().filter(|field| !given.contains_key(field.as_ref())));
            if given.contains_key("password_hash") {
                keep.retain(|field| *field != LinkField::Password);
            }
        }
        self.keep = Some(keep);
    }

    /// Whether the line has exactly the fields of a line in an old export of an edge's table, which has no header.
    pub fn could_be_from_table(&self) -> bool {
        let has_labels = self.title.is_some() || self.tags.is_some();
        let has_history = self.created_at.is_some() || self.click_count.is_some() || self.origin.is_some();
        self.redirect_status.is_some()
            && self.disabled == self.long_url.is_none()
            && self.keep.is_none()
            && !has_labels
            && !has_history
            && self.password.is_none()
            && self.options().is_plain()
    }

    /// Fills in `locked` and `keep` for a line from an edge's table. A table knows how a link redirects, so an absent
    /// expiry means no expiry. It does not know who closed a link, so a closed link is also locked. Such a line never
    /// enables a link.
    pub fn complete_from_table(&mut self) {
        use LinkField::*;
        self.locked = self.disabled;
        let mut keep = vec![Title, Tags, Locked, Rules, Split, ForwardPath, ExpiredUrl, Password, MaxClicks];
        if self.disabled {
            keep.extend([StartsAt, ExpiresAt, RedirectStatus, ForwardQuery]);
        } else {
            keep.push(Disabled);
        }
        self.keep = Some(keep);
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a line is plain data");
        out.push(b'\n');
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct ImportMode {
    /// Change nothing, and report what would happen.
    pub dry_run: bool,
    /// Change links whose codes exist. A field that a line leaves out stays as it is, and `null` clears one.
    pub overwrite: bool,
    /// Let a line that registers a removed domain add it again. `overwrite` does that too.
    #[serde(skip_serializing_if = "is_false")]
    pub create_domains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImportOutcome {
    Created,
    /// The link's imported clicks were replaced, it got options that it lacked, or it was overwritten.
    Updated,
    Unchanged,
    /// The code already exists with another destination, or the existing link works and the line's does not.
    Conflict,
    Refused,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    pub outcome: ImportOutcome,
    /// Why the line was not imported, what was left out of it, or why a link that it updated stays disabled.
    pub detail: Option<String>,
    /// Present if the link's code was generated.
    pub short_url: Option<String>,
}

impl From<ImportOutcome> for Imported {
    fn from(outcome: ImportOutcome) -> Self {
        Self { outcome, detail: None, short_url: None }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportResults {
    /// One for each line that is not blank, in order.
    pub results: Vec<Imported>,
}

#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    /// The Carom-Next-Cursor header of the previous chunk.
    pub cursor: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportLimits {
    /// The base of short URLs on the default domain.
    pub public_url: String,
    /// The domains on which the key may make links.
    pub domains: Vec<String>,
    /// The most lines in one request. A user's lines count against the key's rate, so this is at most a minute's worth.
    pub lines_max: usize,
}
