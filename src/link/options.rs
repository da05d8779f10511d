//! How and when a link redirects. Most code passes these on as one value, so a new option touches few files.
//! CONTRIBUTING.md lists them.

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::password::PasswordHash;
use super::quote::quoted;
use super::rules::{NO_DESTINATION, ROUTING_BYTES_MAX, Rule, Variant, check_rules, check_split};
use super::status::RedirectStatus;
use super::time::Time;

/// The largest whole number that every JSON parser reads exactly.
pub const CLICK_LIMIT_MAX: u64 = (1 << 53) - 1;

// A link's ETag hashes this JSON, so an option that most links lack is left out of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LinkOptions {
    pub redirect_status: RedirectStatus,
    /// Whether a visitor's query is added to the destination.
    pub forward_query: bool,
    pub starts_at: Option<Time>,
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub split: Vec<Variant>,
    /// Whether the link is a prefix: it also answers the paths below its code.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forward_path: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expired_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_hash: Option<PasswordHash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_clicks: Option<u64>,
}

/// New values for some of the options. `None` leaves an option as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OptionsChange {
    pub redirect_status: Option<RedirectStatus>,
    pub forward_query: Option<bool>,
    pub starts_at: Option<Option<Time>>,
    pub expires_at: Option<Option<Time>>,
    pub rules: Option<Vec<Rule>>,
    pub split: Option<Vec<Variant>>,
    pub forward_path: Option<bool>,
    pub expired_url: Option<Option<String>>,
    pub password_hash: Option<Option<PasswordHash>>,
    pub max_clicks: Option<Option<u64>>,
}

/// Why a link's options cannot be stored.
#[derive(Debug)]
pub struct OptionsError {
    pub field: &'static str,
    pub cause: String,
}

fn set<T>(option: &mut T, change: Option<T>) {
    if let Some(value) = change {
        *option = value;
    }
}

impl LinkOptions {
    pub fn apply(&mut self, change: OptionsChange) {
        set(&mut self.redirect_status, change.redirect_status);
        set(&mut self.forward_query, change.forward_query);
        set(&mut self.starts_at, change.starts_at);
        set(&mut self.expires_at, change.expires_at);
        set(&mut self.rules, change.rules);
        set(&mut self.split, change.split);
        set(&mut self.forward_path, change.forward_path);
        set(&mut self.expired_url, change.expired_url);
        set(&mut self.password_hash, change.password_hash);
        set(&mut self.max_clicks, change.max_clicks);
    }

    pub fn has_expired(&self, now: Time) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }

    pub fn has_started(&self, now: Time) -> bool {
        self.starts_at.is_none_or(|start| start <= now)
    }

    /// Whether the link would never work.
    pub fn expires_before_start(&self) -> bool {
        self.starts_at.is_some_and(|start| self.has_expired(start))
    }

    /// Whether only a writer may decide on a visit.
    pub fn is_guarded(&self) -> bool {
        self.password_hash.is_some() || self.max_clicks.is_some()
    }

    /// Whether the link has any destination besides its `long_url`.
    pub fn has_routing(&self) -> bool {
        !self.rules.is_empty() || !self.split.is_empty() || self.expired_url.is_some()
    }

    /// Whether the link is no more than one code that leads everybody to one destination.
    pub fn is_plain(&self) -> bool {
        !self.has_routing() && !self.forward_path && !self.is_guarded()
    }

    /// Each destination besides the link's `long_url`, with the name of the field that has it.
    pub fn urls(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let rules = self.rules.iter().map(|rule| ("rules", rule.url.as_str()));
        let split = self.split.iter().map(|variant| ("split", variant.url.as_str()));
        rules.chain(split).chain(self.expired_url.as_deref().map(|url| ("expired_url", url)))
    }

    /// The total length of `urls`.
    pub fn url_bytes(&self) -> usize {
        self.urls().map(|(_, url)| url.len()).sum()
    }

    /// The rules, the split and `expired_url` as JSON, which reads back as `LinkOptions`. `None` if there are none.
    pub fn routing_json(&self) -> Option<String> {
        #[derive(Serialize)]
        struct Routing<'a> {
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            rules: &'a [Rule],
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            split: &'a [Variant],
            #[serde(skip_serializing_if = "Option::is_none")]
            expired_url: Option<&'a str>,
        }

        let routing = Routing { rules: &self.rules, split: &self.split, expired_url: self.expired_url.as_deref() };
        self.has_routing().then(|| serde_json::to_string(&routing).expect("rules are plain data"))
    }

    /// Checks all that an edge depends on, apart from each URL by itself.
    pub fn check(&self, long_url: Option<&str>) -> Result<(), OptionsError> {
        self.check_limits()?;
        if long_url == Some(NO_DESTINATION) && self.rules.is_empty() {
            return Err(OptionsError {
                field: "long_url",
                cause: format!("only a link with rules can have {NO_DESTINATION}"),
            });
        }
        if !self.forward_path {
            return Ok(());
        }

        // Without a host before it, a visitor's path could supply one.
        let urls = self.urls().filter(|(field, _)| *field != "expired_url").map(|(_, url)| url);
        for url in long_url.into_iter().chain(urls).filter(|url| *url != NO_DESTINATION) {
            if !Url::parse(url).is_ok_and(|url| url.has_host()) {
                let cause = format!("{} has no host, so a path cannot be added to it", quoted(url));
                return Err(OptionsError { field: "forward_path", cause });
            }
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<(), OptionsError> {
        check_rules(&self.rules).map_err(|cause| OptionsError { field: "rules", cause })?;
        check_split(&self.split).map_err(|cause| OptionsError { field: "split", cause })?;
        if self.max_clicks.is_some_and(|limit| !(1..=CLICK_LIMIT_MAX).contains(&limit)) {
            let cause = format!(
                "the limit must be from 1 to {CLICK_LIMIT_MAX}; to remove one, pass --no-max-clicks, or null in the API"
            );
            return Err(OptionsError { field: "max_clicks", cause });
        }

        let bytes = self.routing_json().map_or(0, |json| json.len());
        match self.urls().next() {
            Some((field, _)) if bytes > ROUTING_BYTES_MAX => Err(OptionsError {
                field,
                cause: format!(
                    "a link's rules, split and expired_url may take {ROUTING_BYTES_MAX} bytes of JSON together, and these take {bytes}"
                ),
            }),
            _ => Ok(()),
        }
    }
}

impl From<LinkOptions> for OptionsChange {
    fn from(options: LinkOptions) -> Self {
        Self {
            redirect_status: Some(options.redirect_status),
            forward_query: Some(options.forward_query),
            starts_at: Some(options.starts_at),
            expires_at: Some(options.expires_at),
            rules: Some(options.rules),
            split: Some(options.split),
            forward_path: Some(options.forward_path),
            expired_url: Some(options.expired_url),
            password_hash: Some(options.password_hash),
            max_clicks: Some(options.max_clicks),
        }
    }
}
