//! What admins manage: keys, domains, the blocklist and edges.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use super::present;
use crate::link::time::Time;
use crate::link::{Domain, RedirectStatus, ServedFile};
use crate::wire::role::Role;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a role")]
pub struct NewKey {
    pub role: Role,
    /// What the key is for. Lists and the audit log show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 100)]
    pub name: Option<String>,
    /// When the key stops working, and its console sessions end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// The owner whose links the key creates and sees. If absent, a user key gets a new owner of its own.
    pub owner: Option<String>,
    /// How many links the key may create per minute, instead of the writer's default.
    #[schema(minimum = 1, maximum = 2147483647)]
    pub rate: Option<u32>,
    /// How many links the key may create in total.
    #[schema(format = Int64, maximum = 4294967295_u32)]
    pub quota: Option<u32>,
    /// The only domains on which the key may create links. A key with one domain need not name it in requests.
    pub domains: Option<Vec<String>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub id: i64,
    pub name: Option<String>,
    /// The first 10 characters of the secret. `null` for a key from release 0.1.0 until it is next used.
    pub prefix: Option<String>,
    pub role: Role,
    pub owner: String,
    pub rate: Option<u32>,
    #[schema(format = Int64)]
    pub quota: Option<u32>,
    #[schema(format = Int64)]
    pub quota_used: u32,
    pub domains: Option<Vec<String>>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    /// Up to a minute before the key's last use, in the API or the console. `null` if no use has been recorded.
    pub last_used_at: Option<Time>,
    pub revoked_at: Option<Time>,
    /// The secret. Present only in the response that creates the key, because only its hash is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

impl Key {
    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= Time::now())
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Keys {
    pub keys: Vec<Key>,
}

/// A domain and its settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a host")]
pub struct DomainSettings {
    /// A host name, or `default`.
    #[schema(example = "go.example.com")]
    pub host: String,
    /// Where a request for `/` is redirected.
    pub root_url: Option<String>,
    /// Where a request for an unknown code is redirected.
    pub not_found_url: Option<String>,
    /// Add the path and query of the request to `not_found_url`.
    #[serde(default)]
    pub keep_path: bool,
    /// Match codes regardless of letter case, if only one link matches.
    #[serde(default)]
    pub ignore_case: bool,
    pub robots_txt: Option<String>,
    /// The status of the redirect to `root_url`; 302 if it is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_status: Option<RedirectStatus>,
    /// The status of the redirect to `not_found_url`; 302 if it is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_found_status: Option<RedirectStatus>,
    /// The page for a 404, of up to 32 KiB. Its scripts do not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_found_html: Option<String>,
    /// The page for a 410, of up to 32 KiB. Its scripts do not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_html: Option<String>,
    /// The text of `/.well-known/apple-app-site-association`, of up to 128 KB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apple_app_site_association: Option<String>,
    /// The text of `/.well-known/assetlinks.json`, of up to 64 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assetlinks_json: Option<String>,
    /// The targets that the blocklist covers, if any. They keep their values, but no visitor is sent there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocked: Vec<Target>,
}

/// A setting of a domain that sends visitors somewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Target {
    RootUrl,
    NotFoundUrl,
}

impl Target {
    pub const ALL: [Self; 2] = [Self::RootUrl, Self::NotFoundUrl];
}

impl DomainSettings {
    /// A domain with nothing set.
    pub fn bare(host: String) -> Self {
        Self { host, ..Self::default() }
    }

    pub fn is_bare(&self) -> bool {
        *self == Self::bare(self.host.clone())
    }

    pub fn target(&self, target: Target) -> Option<&str> {
        match target {
            Target::RootUrl => self.root_url.as_deref(),
            Target::NotFoundUrl => self.not_found_url.as_deref(),
        }
    }

    pub fn set_target(&mut self, target: Target, url: Option<String>) {
        match target {
            Target::RootUrl => self.root_url = url,
            Target::NotFoundUrl => {
                self.keep_path &= url.is_some();
                self.not_found_url = url;
            }
        }
    }

    pub fn file(&self, file: ServedFile) -> Option<&str> {
        match file {
            ServedFile::RobotsTxt => self.robots_txt.as_deref(),
            ServedFile::NotFoundHtml => self.not_found_html.as_deref(),
            ServedFile::GoneHtml => self.gone_html.as_deref(),
            ServedFile::AppleAppSiteAssociation => self.apple_app_site_association.as_deref(),
            ServedFile::AssetlinksJson => self.assetlinks_json.as_deref(),
        }
    }

    /// The size of its two targets and its files.
    pub fn text_bytes(&self) -> usize {
        let targets = Target::ALL.map(|target| self.target(target));
        targets.into_iter().chain(ServedFile::ALL.map(|file| self.file(file))).flatten().map(str::len).sum()
    }
}

impl From<&Domain> for DomainSettings {
    fn from(domain: &Domain) -> Self {
        let mut blocked = Vec::new();
        if domain.blocked_root_url.is_some() {
            blocked.push(Target::RootUrl);
        }
        if domain.blocked_not_found_url.is_some() {
            blocked.push(Target::NotFoundUrl);
        }

        Self {
            host: domain.host.clone(),
            root_url: domain.stored_root_url().map(Into::into),
            not_found_url: domain.stored_not_found_url().map(Into::into),
            keep_path: domain.keep_path,
            ignore_case: domain.ignore_case,
            robots_txt: domain.robots_txt.clone(),
            root_status: domain.root_status,
            not_found_status: domain.not_found_status,
            not_found_html: domain.not_found_html.clone(),
            gone_html: domain.gone_html.clone(),
            apple_app_site_association: domain.apple_app_site_association.clone(),
            assetlinks_json: domain.assetlinks_json.clone(),
            blocked,
        }
    }
}

/// A domain to register. If it was removed before, a setting that is left out comes back as it was, and `null`
/// clears one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a host")]
pub struct NewDomain {
    #[schema(example = "go.example.com")]
    pub host: String,
    /// Where a request for `/` is redirected.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub root_url: Option<Option<String>>,
    /// Where a request for an unknown code is redirected.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub not_found_url: Option<Option<String>>,
    /// Add the path and query of the request to `not_found_url`.
    pub keep_path: Option<bool>,
    pub ignore_case: Option<bool>,
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub robots_txt: Option<Option<String>>,
    /// The status of the redirect to `root_url`; 302 if it is not set.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<RedirectStatus>)]
    pub root_status: Option<Option<RedirectStatus>>,
    /// The status of the redirect to `not_found_url`; 302 if it is not set.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<RedirectStatus>)]
    pub not_found_status: Option<Option<RedirectStatus>>,
    /// The page for a 404, of up to 32 KiB. Its scripts do not run.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub not_found_html: Option<Option<String>>,
    /// The page for a 410, of up to 32 KiB. Its scripts do not run.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub gone_html: Option<Option<String>>,
    /// The text of `/.well-known/apple-app-site-association`, of up to 128 KB.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub apple_app_site_association: Option<Option<String>>,
    /// The text of `/.well-known/assetlinks.json`, of up to 64 KiB.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub assetlinks_json: Option<Option<String>>,
}

impl NewDomain {
    pub fn new(host: String, settings: DomainChange) -> Self {
        Self {
            host,
            root_url: settings.root_url,
            not_found_url: settings.not_found_url,
            keep_path: settings.keep_path,
            ignore_case: settings.ignore_case,
            robots_txt: settings.robots_txt,
            root_status: settings.root_status,
            not_found_status: settings.not_found_status,
            not_found_html: settings.not_found_html,
            gone_html: settings.gone_html,
            apple_app_site_association: settings.apple_app_site_association,
            assetlinks_json: settings.assetlinks_json,
        }
    }

    pub fn into_change(self) -> DomainChange {
        DomainChange {
            root_url: self.root_url,
            not_found_url: self.not_found_url,
            keep_path: self.keep_path,
            ignore_case: self.ignore_case,
            robots_txt: self.robots_txt,
            root_status: self.root_status,
            not_found_status: self.not_found_status,
            not_found_html: self.not_found_html,
            gone_html: self.gone_html,
            apple_app_site_association: self.apple_app_site_association,
            assetlinks_json: self.assetlinks_json,
        }
    }
}

/// Changes to a domain. A field that is left out stays as it is, and `null` clears one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DomainChange {
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub root_url: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub not_found_url: Option<Option<String>>,
    pub keep_path: Option<bool>,
    pub ignore_case: Option<bool>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub robots_txt: Option<Option<String>>,
    /// The status of the redirect to `root_url`; 302 if it is not set.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<RedirectStatus>)]
    pub root_status: Option<Option<RedirectStatus>>,
    /// The status of the redirect to `not_found_url`; 302 if it is not set.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<RedirectStatus>)]
    pub not_found_status: Option<Option<RedirectStatus>>,
    /// The page for a 404, of up to 32 KiB. Its scripts do not run.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub not_found_html: Option<Option<String>>,
    /// The page for a 410, of up to 32 KiB. Its scripts do not run.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub gone_html: Option<Option<String>>,
    /// The text of `/.well-known/apple-app-site-association`, of up to 128 KB.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub apple_app_site_association: Option<Option<String>>,
    /// The text of `/.well-known/assetlinks.json`, of up to 64 KiB.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub assetlinks_json: Option<Option<String>>,
}

impl DomainChange {
    /// `None` clears the file.
    pub fn set_file(&mut self, file: ServedFile, text: Option<String>) {
        match file {
            ServedFile::RobotsTxt => self.robots_txt = Some(text),
            ServedFile::NotFoundHtml => self.not_found_html = Some(text),
            ServedFile::GoneHtml => self.gone_html = Some(text),
            ServedFile::AppleAppSiteAssociation => self.apple_app_site_association = Some(text),
            ServedFile::AssetlinksJson => self.assetlinks_json = Some(text),
        }
    }

    /// The result's `blocked` is empty. It is worked out again when the result is stored.
    pub fn apply(self, old: DomainSettings) -> DomainSettings {
        let not_found_url = self.not_found_url.unwrap_or(old.not_found_url);
        DomainSettings {
            host: old.host,
            root_url: self.root_url.unwrap_or(old.root_url),
            keep_path: self.keep_path.unwrap_or(old.keep_path && not_found_url.is_some()),
            not_found_url,
            ignore_case: self.ignore_case.unwrap_or(old.ignore_case),
            robots_txt: self.robots_txt.unwrap_or(old.robots_txt),
            root_status: self.root_status.unwrap_or(old.root_status),
            not_found_status: self.not_found_status.unwrap_or(old.not_found_status),
            not_found_html: self.not_found_html.unwrap_or(old.not_found_html),
            gone_html: self.gone_html.unwrap_or(old.gone_html),
            apple_app_site_association: self.apple_app_site_association.unwrap_or(old.apple_app_site_association),
            assetlinks_json: self.assetlinks_json.unwrap_or(old.assetlinks_json),
            blocked: Vec::new(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Domains {
    /// The base of short URLs on the default domain.
    pub public_url: String,
    /// A page holds at most 4 MiB of domains.
    pub domains: Vec<DomainSettings>,
    /// `null` on the last page.
    pub next_cursor: Option<String>,
}

#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DomainQuery {
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with an entry")]
pub struct NewBlock {
    /// A host, which covers its subdomains, an exact URL, or a link's maker, such as `maker:key-7`.
    #[schema(example = "phish.example")]
    pub entry: String,
    pub reason: Option<String>,
    /// Add nothing, and answer with what the entry would block.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichBlock {
    /// A host or a URL, in any spelling.
    pub entry: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Block {
    pub entry: String,
    pub reason: Option<String>,
    pub created_at: Time,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ThreatFeed {
    pub name: String,
    pub entries: u64,
    pub loaded_at: Option<Time>,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Blocklist {
    pub entries: Vec<Block>,
    pub feeds: Vec<ThreatFeed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EdgeState {
    /// The edge has not yet read all of the feed.
    Syncing,
    Following,
    /// The edge has not been heard from for 10 seconds.
    Away,
    /// The edge has seen commits that the database lacks, as after a restore. Creates are paused.
    Ahead,
    /// The edge's table is from another installation.
    Foreign,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    pub id: String,
    pub name: String,
    pub state: EdgeState,
    /// The age of the oldest commit that the edge has not applied.
    pub lag_seconds: f64,
    pub seen_at: Time,
    /// The edge holds only some of the links, and fetches the others from a writer.
    #[serde(default)]
    #[schema(required)]
    pub bounded: bool,
    /// The share of requests for a code that needed no fetch, since the edge started. Null before its first request,
    /// and for a 0.1.0 edge.
    #[schema(minimum = 0, maximum = 1)]
    pub hit_ratio: Option<f64>,
    /// The requests that have waited for a link from a writer, or from the edge's own disk. Null for a 0.1.0 edge.
    pub fetches: Option<u64>,
    /// The links that the edge has dropped from its table or its memory, to make room. Null for a 0.1.0 edge.
    pub evictions: Option<u64>,
}

impl Edge {
    /// For people to read: how much the edge holds, its hit ratio, its fetches and its evictions.
    pub fn usage_cells(&self) -> [String; 4] {
        let count = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
        [
            if self.bounded { "bounded" } else { "full" }.into(),
            self.hit_ratio.map_or("-".into(), |ratio| format!("{:.1}%", ratio * 100.0)),
            count(self.fetches),
            count(self.evictions),
        ]
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Edges {
    pub edges: Vec<Edge>,
}
