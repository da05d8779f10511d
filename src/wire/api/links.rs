//! Links, and lists of them.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use super::{cleared_by_null, present};
use crate::link::time::Time;
use crate::link::{LinkOptions, OptionsChange, PasswordHash, RedirectStatus, Rule, Variant};
use crate::wire::Problem;

pub const BULK_LINKS_MAX: usize = 1000;
/// How many passwords one request may have the writer hash, at tens of milliseconds each.
pub const REQUEST_PASSWORDS_MAX: usize = 100;
pub const PAGE_LINKS_MAX: u16 = 1000;
/// How long a deleted link can be restored.
pub const RESTORABLE_DAYS: i64 = 30;
pub const PAGE_BYTES_MAX: usize = 4 << 20;

/// A link to create. An unknown field is an error, so that a misspelt expiry cannot make a permanent link.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a long_url")]
pub struct NewLink {
    #[serde(alias = "longUrl")]
    #[schema(example = "https://example.com/autumn-sale")]
    pub long_url: String,
    /// The code to use, in place of a generated one.
    pub custom_alias: Option<String>,
    pub domain: Option<String>,
    pub expires_at: Option<Time>,
    pub starts_at: Option<Time>,
    pub redirect_status: Option<RedirectStatus>,
    pub forward_query: Option<bool>,
    /// Tried in order. The first that matches the visitor gives the destination.
    #[schema(max_items = 100)]
    pub rules: Option<Vec<Rule>>,
    /// Used in place of `long_url` when no rule matches. Each visit gets one at random, by weight.
    #[schema(max_items = 10)]
    pub split: Option<Vec<Variant>>,
    /// The link `docs` also answers `/docs/a/b`, and adds `/a/b` to its destination's path.
    pub forward_path: Option<bool>,
    /// Where visitors go once the link has expired or used up its clicks.
    pub expired_url: Option<String>,
    /// What a visitor must enter. It is never returned.
    pub password: Option<String>,
    /// The writer moves `password` here, as a hash.
    #[serde(skip)]
    pub password_hash: Option<PasswordHash>,
    /// How many visits get the destination. After that the link has expired.
    #[schema(minimum = 1, maximum = 9007199254740991_u64)]
    pub max_clicks: Option<u64>,
    pub title: Option<String>,
    pub tags: Option<Vec<String>>,
    /// If the caller already has a live link to this exact destination that redirects in the same way, return that link
    /// instead of creating another. A link with a password or a click limit is always created.
    pub reuse: Option<bool>,
    /// The length of the generated code. Characters after the seventh are random, so a longer code is harder to guess.
    #[schema(minimum = 7, maximum = 16)]
    pub code_length: Option<i64>,
}

impl NewLink {
    pub fn options(&self) -> LinkOptions {
        LinkOptions {
            redirect_status: self.redirect_status.unwrap_or_default(),
            forward_query: self.forward_query.unwrap_or_default(),
            starts_at: self.starts_at,
            expires_at: self.expires_at,
            rules: self.rules.clone().unwrap_or_default(),
            split: self.split.clone().unwrap_or_default(),
            forward_path: self.forward_path.unwrap_or_default(),
            expired_url: self.expired_url.clone(),
            password_hash: self.password_hash.clone(),
            max_clicks: self.max_clicks,
        }
    }
}

impl LinkChange {
    /// A change to the options alone.
    pub fn of_options(options: OptionsChange) -> Self {
        Self {
            redirect_status: options.redirect_status,
            forward_query: options.forward_query,
            starts_at: options.starts_at,
            expires_at: options.expires_at,
            rules: options.rules,
            split: options.split,
            forward_path: options.forward_path,
            expired_url: options.expired_url,
            password_hash: options.password_hash,
            max_clicks: options.max_clicks,
            ..Self::default()
        }
    }

    pub fn options(&self) -> OptionsChange {
        OptionsChange {
            redirect_status: self.redirect_status,
            forward_query: self.forward_query,
            starts_at: self.starts_at,
            expires_at: self.expires_at,
            rules: self.rules.clone(),
            split: self.split.clone(),
            forward_path: self.forward_path,
            expired_url: self.expired_url.clone(),
            password_hash: match self.password {
                Some(None) => Some(None),
                _ => self.password_hash.clone(),
            },
            max_clicks: self.max_clicks,
        }
    }
}

/// Changes to a link. A field that is left out stays as it is, and `null` clears one that a link need not have.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LinkChange {
    #[serde(alias = "longUrl", deserialize_with = "present")]
    #[schema(nullable = false)]
    pub long_url: Option<String>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<Time>)]
    pub expires_at: Option<Option<Time>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<Time>)]
    pub starts_at: Option<Option<Time>>,
    pub redirect_status: Option<RedirectStatus>,
    pub forward_query: Option<bool>,
    /// Replaces all of the link's rules.
    #[serde(deserialize_with = "cleared_by_null")]
    #[schema(max_items = 100)]
    pub rules: Option<Vec<Rule>>,
    #[serde(deserialize_with = "cleared_by_null")]
    #[schema(max_items = 10)]
    pub split: Option<Vec<Variant>>,
    #[serde(deserialize_with = "cleared_by_null")]
    pub forward_path: Option<bool>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub expired_url: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub password: Option<Option<String>>,
    /// The writer moves `password` here, as a hash.
    #[serde(skip)]
    pub password_hash: Option<Option<PasswordHash>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<u64>, minimum = 1, maximum = 9007199254740991_u64)]
    pub max_clicks: Option<Option<u64>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub title: Option<Option<String>>,
    pub tags: Option<Vec<String>>,
    pub disabled: Option<bool>,
    /// Admins only. `true` disables the link so that its owner cannot enable it, and `false` lets the owner do so again.
    pub locked: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LinkState {
    Active,
    Scheduled,
    Expired,
    Disabled,
    Blocked,
    /// Its domain has been removed, so it answers 410 until the domain is added again
    #[serde(rename = "domain_removed")]
    #[strum(serialize = "domain_removed")]
    #[value(name = "domain_removed")]
    DomainRemoved,
    /// It can still be restored. A list has such links only if it asks for this state
    Deleted,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub short_code: String,
    pub short_url: String,
    pub long_url: String,
    /// The same as `short_code` if the caller chose the code, and `null` if it was generated.
    pub custom_alias: Option<String>,
    /// `null` on the default domain.
    pub domain: Option<String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub starts_at: Option<Time>,
    pub redirect_status: RedirectStatus,
    pub forward_query: bool,
    // A response that 0.1.0 stored for an idempotency key lacks the fields that have a default.
    #[serde(default)]
    #[schema(required = true)]
    pub rules: Vec<Rule>,
    #[serde(default)]
    #[schema(required = true)]
    pub split: Vec<Variant>,
    #[serde(default)]
    #[schema(required = true)]
    pub forward_path: bool,
    pub expired_url: Option<String>,
    #[serde(default)]
    #[schema(required = true)]
    pub has_password: bool,
    pub max_clicks: Option<u64>,
    /// How many of `max_clicks` are used, including the clicks from before the limit was set. `null` without a limit.
    pub clicks_used: Option<u64>,
    pub title: Option<String>,
    pub tags: Vec<String>,
    pub disabled: bool,
    /// An admin has disabled the link, so only an admin can enable it.
    #[serde(default)]
    #[schema(required = true)]
    pub locked: bool,
    /// The link is suspected of abuse, so visitors get a warning page until an admin has reviewed it.
    #[serde(default)]
    #[schema(required = true)]
    pub has_warning_page: bool,
    pub state: LinkState,
    /// Present only while the link is deleted. At this time it is erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restorable_until: Option<Time>,
    /// Present only while the link is blocked because Google Safe Browsing lists its destination. Show the whole text:
    /// it has the attribution and the notice that Google's terms require.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advisory: Option<String>,
    /// Present if the link has a rule for a country and no edge knows countries, or if it has just been created with an
    /// erased link's code. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    pub click_count: u64,
    /// The name of the link's owner. Present only in a list that an admin asked for with `owner`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// A bearer token that manages this one link. Present only in the response to an anonymous create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manage_token: Option<String>,
}

impl Link {
    /// A link with these options, for filling in the other fields.
    pub fn with_options(options: LinkOptions, created_at: Time, state: LinkState) -> Self {
        Self {
            short_code: String::new(),
            short_url: String::new(),
            long_url: String::new(),
            custom_alias: None,
            domain: None,
            created_at,
            expires_at: options.expires_at,
            starts_at: options.starts_at,
            redirect_status: options.redirect_status,
            forward_query: options.forward_query,
            rules: options.rules,
            split: options.split,
            forward_path: options.forward_path,
            expired_url: options.expired_url,
            has_password: options.password_hash.is_some(),
            max_clicks: options.max_clicks,
            clicks_used: None,
            title: None,
            tags: Vec::new(),
            disabled: false,
            locked: false,
            has_warning_page: false,
            state,
            restorable_until: None,
            advisory: None,
            warning: None,
            click_count: 0,
            owner: None,
            manage_token: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a list of links")]
pub struct Bulk<L> {
    /// Up to 1,000 objects, each as for a single create. An invalid one gets a problem at its position in `results`.
    #[schema(value_type = Vec<NewLink>, max_items = 1000)]
    pub links: Vec<L>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BulkResults {
    pub results: Vec<BulkResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum BulkResult {
    Link(Box<Link>),
    Problem(Problem),
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct InDomain {
    /// A registered host, or `default`.
    pub domain: Option<String>,
}

#[derive(Clone, Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// A registered host, or `default`.
    pub domain: Option<String>,
    /// Erase the link at once, with its statistics and history, even if it is already deleted. This cannot be undone.
    #[param(default = false)]
    pub permanent: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LinkQuery {
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    pub limit: Option<u16>,
    pub tag: Option<String>,
    /// A registered host, or `default`.
    pub domain: Option<String>,
    #[param(inline)]
    pub state: Option<LinkState>,
    /// A short URL, or words that must each start a word in the code, destination, title or tags. Case and accents
    /// are ignored.
    #[serde(alias = "q")]
    pub search: Option<String>,
    /// Admins only: list this owner's links instead of your own. `*` lists every owner's.
    pub owner: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LinkPage {
    /// The most recently added first.
    pub links: Vec<Link>,
    /// `null` on the last page. An earlier page may be short or empty: it holds at most 4 MiB, and a search stops
    /// after a bounded amount of work.
    pub next_cursor: Option<String>,
}
