//! Reading a sink's URL. No error repeats the URL, since it may hold a secret.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::wire::api::SinkKind;

const BROKERS_MAX: usize = 20;
const KAFKA_PORT: u16 = 9092;
const TOPIC_BYTES_MAX: usize = 249;

pub enum Address {
    Webhook(Url),
    Kafka { brokers: Vec<String>, topic: String },
    Clickhouse { origin: String, database: String, table: String },
}

impl Address {
    /// `url` must have been through `split_credentials`.
    pub fn parse(kind: SinkKind, url: &str) -> Result<Self, &'static str> {
        match kind {
            SinkKind::Webhook => {
                http_url(url).map(Self::Webhook).ok_or("give an http or https URL, such as https://hooks.example/carom")
            }
            SinkKind::Kafka => Self::kafka(url).ok_or(
                "give kafka://host:port,host:port/topic, with up to 20 brokers and no query; a topic has letters, digits, `.`, `_` and `-`",
            ),
            SinkKind::Clickhouse => Self::clickhouse(url).ok_or(
                "give http(s)://host:port/database.table, with no query; the two names have letters, digits, `_` and `-`",
            ),
        }
    }

    fn kafka(url: &str) -> Option<Self> {
        let (list, topic) = url.strip_prefix("kafka://")?.split_once('/')?;
        let mut brokers = Vec::new();
        for broker in list.split(',') {
            let parsed = Url::parse(&format!("kafka://{broker}")).ok().filter(|_| !broker.contains(['?', '#', '@']))?;
            brokers.push(format!("{}:{}", parsed.host_str()?, parsed.port().unwrap_or(KAFKA_PORT)));
        }
        let is_valid = brokers.len() <= BROKERS_MAX && topic.len() <= TOPIC_BYTES_MAX && is_name(topic, b"._-");
        is_valid.then(|| Self::Kafka { brokers, topic: topic.into() })
    }

    fn clickhouse(url: &str) -> Option<Self> {
        let url = http_url(url).filter(|url| url.query().is_none())?;
        let (database, table) = url.path().strip_prefix('/')?.split_once('.')?;
        (is_name(database, b"_-") && is_name(table, b"_-")).then(|| Self::Clickhouse {
            origin: url.origin().ascii_serialization(),
            database: database.into(),
            table: table.into(),
        })
    }

    /// The servers to which credentials are first sent.
    pub fn servers(&self) -> Vec<String> {
        match self {
            Self::Webhook(url) => vec![url.origin().ascii_serialization()],
            Self::Kafka { brokers, .. } => brokers.clone(),
            Self::Clickhouse { origin, .. } => vec![origin.clone()],
        }
    }

    pub fn is_https(&self) -> bool {
        self.servers().iter().any(|server| server.starts_with("https://"))
    }
}

fn http_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    // The parser also finds credentials in forms that `split_credentials` does not, such as `https:///user:pw@host`.
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    (matches!(url.scheme(), "http" | "https") && !has_credentials && url.fragment().is_none()).then_some(url)
}

fn is_name(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

pub struct UrlParts {
    pub url: String,
    pub username: Option<String>,
    pub password: Option<String>,
}

/// Takes `user:password@` out of a URL, and decodes the two.
pub fn split_credentials(url: &str) -> UrlParts {
    let split = url.split_once("://").and_then(|(scheme, rest)| {
        let authority = rest.split(['/', '?', '#']).next()?;
        let (credentials, _) = authority.rsplit_once('@')?;
        Some((format!("{scheme}://{}", &rest[credentials.len() + 1..]), credentials))
    });
    let Some((url, credentials)) = split else { return UrlParts { url: url.into(), username: None, password: None } };

    let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let decode = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
    UrlParts { url, username: decode(username), password: decode(password) }
}
