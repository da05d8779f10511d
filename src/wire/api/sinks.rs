//! Sinks: the webhooks, Kafka topics and ClickHouse tables that get events.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::present;
use crate::link::time::Time;
use crate::wire::event::{EventType, PersonalField};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SinkKind {
    Webhook,
    Kafka,
    Clickhouse,
}

/// How a Kafka sink presents its user name and password.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
pub enum SaslMechanism {
    #[serde(rename = "plain", alias = "PLAIN")]
    #[strum(serialize = "plain")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    #[strum(serialize = "scram-sha-256")]
    #[value(name = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    #[strum(serialize = "scram-sha-512")]
    #[value(name = "scram-sha-512")]
    ScramSha512,
}

// Not `Debug`, so that credentials cannot reach a log.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSink {
    #[schema(example = "sms", pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
    pub name: String,
    pub kind: SinkKind,
    /// `http(s)://…` for a webhook, `kafka://host:port,host:port/topic`, or `http(s)://host:port/database.table`.
    #[schema(example = "https://hooks.example/carom")]
    pub url: String,
    /// Every type, if this is left out.
    pub events: Option<Vec<EventType>>,
    /// Only this owner's links.
    pub owner: Option<String>,
    /// Only links with this tag.
    pub tag: Option<String>,
    /// Only links on this registered host, or on `default`.
    pub domain: Option<String>,
    /// Personal data to add to each click.
    pub include: Option<Vec<PersonalField>>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// For a webhook: the whole value of the `Authorization` header.
    pub authorization: Option<String>,
    /// For Kafka. The default is `plain`.
    pub sasl_mechanism: Option<SaslMechanism>,
    /// For Kafka: connect with TLS. `ca_cert` and `client_cert` imply it.
    pub tls: Option<bool>,
    /// PEM certificates to trust, in place of the system's.
    pub ca_cert: Option<String>,
    /// A PEM certificate chain to present to the server.
    pub client_cert: Option<String>,
    /// The PEM private key of `client_cert`.
    pub client_key: Option<String>,
}

/// A change to how a sink is reached. An absent field is kept, and `null` clears one. Waiting events are kept.
// Not `Debug`, so that credentials cannot reach a log.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SinkChange {
    /// If this names a new server, give or clear `password` and `authorization` too.
    pub url: Option<String>,
    #[serde(deserialize_with = "present")]
    pub username: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub password: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub authorization: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub sasl_mechanism: Option<Option<SaslMechanism>>,
    pub tls: Option<bool>,
    #[serde(deserialize_with = "present")]
    pub ca_cert: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub client_cert: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub client_key: Option<Option<String>>,
    /// For a webhook: replace the signing secret, and return the new one.
    pub rotate_secret: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Sink {
    pub name: String,
    pub kind: SinkKind,
    /// Without credentials. `***` stands for a webhook's query, and for each segment of its path that has 20 or more bytes.
    pub url: String,
    pub events: Vec<EventType>,
    pub owner: Option<String>,
    /// True if nobody has the name `owner` yet, so that no event matches.
    pub owner_is_unknown: bool,
    pub tag: Option<String>,
    pub domain: Option<String>,
    pub include: Vec<PersonalField>,
    /// The names of the credentials that are set, such as `password`. Their values are never returned.
    pub credentials: Vec<String>,
    pub sasl_mechanism: Option<SaslMechanism>,
    pub tls: bool,
    pub created_at: Time,
    pub status: SinkStatus,
    /// A webhook's signing secret. Present only in the response that makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// How delivery to a sink is going.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SinkStatus {
    /// Events that have not been delivered yet.
    pub waiting: u64,
    /// The age of the oldest of those.
    pub lag_seconds: f64,
    pub delivered: u64,
    /// Events that were lost because too many were waiting.
    pub dropped: u64,
    /// Events that the sink refused for good.
    pub refused: u64,
    /// Whether the last attempt failed.
    pub failing: bool,
    pub last_error: Option<String>,
    pub last_error_at: Option<Time>,
    pub last_delivered_at: Option<Time>,
}

impl SinkStatus {
    /// One word for lists.
    pub fn state(&self) -> &'static str {
        match self {
            Self { failing: true, .. } => "failing",
            Self { delivered: 0, .. } => "idle",
            _ => "working",
        }
    }
}

/// What to tell an admin about a filter with `owner_is_unknown`.
pub fn unknown_owner_warning(owner: &str) -> String {
    format!("There is no owner named “{owner}”, so no event matches until there is. Check the spelling.")
}

/// Whether a URL looks like a ClickHouse table's. A webhook's path may have a dot too, so that alone is not enough.
pub fn resembles_clickhouse_table(url: &str) -> bool {
    let Ok(url) = url::Url::parse(url) else { return false };
    let Some((database, table)) = url.path().trim_start_matches('/').split_once('.') else { return false };
    let has_sign = url.port() == Some(8123)
        || url.host_str().is_some_and(|host| host.contains("clickhouse"))
        || database == "default"
        || table == "carom_events";
    has_sign && !database.contains('/') && !table.contains('/')
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Sinks {
    pub sinks: Vec<Sink>,
}

/// What became of a test event.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SinkTest {
    pub delivered: bool,
    /// Why it was not delivered.
    pub error: Option<String>,
}
