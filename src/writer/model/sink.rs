//! A sink: which events it wants, and how it is reached.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::link::DomainId;
use crate::link::time::Time;
use crate::wire::api::{SaslMechanism, SinkKind};
use crate::wire::event::{EventType, PersonalField};

/// Random and positive. A sink that is deleted and made again under the same name gets another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SinkId(pub i64);

#[derive(Clone, PartialEq)]
pub struct StoredSink {
    pub id: SinkId,
    pub name: String,
    pub kind: SinkKind,
    pub events: Vec<EventType>,
    /// An owner's name. The owner need not exist yet.
    pub owner: Option<String>,
    pub tag: Option<String>,
    pub domain: Option<DomainId>,
    pub include: Vec<PersonalField>,
    pub connection: SinkConnection,
    pub created_at: Time,
}

/// A sink's address and credentials. It is stored as JSON.
// Not `Debug`, so that credentials cannot reach a log.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkConnection {
    /// It has no user name or password, but a webhook's path or query may hold a token.
    pub url: String,
    pub username: Option<String>,
    pub password: Option<String>,
    pub authorization: Option<String>,
    pub sasl_mechanism: Option<SaslMechanism>,
    pub tls: bool,
    pub ca_cert: Option<String>,
    pub client_cert: Option<String>,
    pub client_key: Option<String>,
    /// The key with which a webhook's requests are signed.
    #[serde(with = "hex")]
    pub signing_key: Vec<u8>,
}

impl SinkConnection {
    /// Stands for a part of a URL that may be a token.
    pub const HIDDEN: &str = "***";
    /// Many services put a token in a webhook's path. Slack's has 24 characters, and a UUID has 36.
    const TOKEN_BYTES_MIN: usize = 20;

    /// The URL as admins may see it.
    pub fn shown_url(&self, kind: SinkKind) -> String {
        let Some(mut url) = Url::parse(&self.url).ok().filter(|_| kind == SinkKind::Webhook) else {
            return self.url.clone();
        };
        let segments = url.path().split('/');
        let shown = segments.map(|segment| if segment.len() < Self::TOKEN_BYTES_MIN { segment } else { Self::HIDDEN });
        let path = Vec::from_iter(shown).join("/");
        if path == url.path() && url.query().is_none() {
            return self.url.clone();
        }
        url.set_path(&path);
        url.set_query(url.query().is_some().then_some(Self::HIDDEN));
        url.into()
    }

    /// The names of the values that differ in a way that admins cannot see.
    pub fn secrets_changed_since(&self, kind: SinkKind, old: &Self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for ((name, now), (_, before)) in self.credentials().into_iter().zip(old.credentials()) {
            if now.is_some() && before.is_some() && now != before {
                names.push(name);
            }
        }
        if self.url != old.url && self.shown_url(kind).contains(Self::HIDDEN) {
            names.push("url");
        }
        if self.signing_key != old.signing_key {
            names.push("secret");
        }
        names
    }

    /// Each credential, with the name of its field in the API.
    pub fn credentials(&self) -> [(&'static str, Option<&str>); 6] {
        [
            ("username", self.username.as_deref()),
            ("password", self.password.as_deref()),
            ("authorization", self.authorization.as_deref()),
            ("ca_cert", self.ca_cert.as_deref()),
            ("client_cert", self.client_cert.as_deref()),
            ("client_key", self.client_key.as_deref()),
        ]
    }
}
