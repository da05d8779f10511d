//! Checking a new sink, or a change to one. No error repeats a value that may be secret.

use strum::VariantArray;

use crate::link::labels::{self, TAG_BYTES_MAX};
use crate::link::time::Time;
use crate::wire::api::{NewSink, SaslMechanism, SinkChange, SinkKind};
use crate::wire::event::EventType;
use crate::writer::error::ServiceError;
use crate::writer::model::{SinkConnection, SinkId, StoredSink};
use crate::writer::service::auth::keys::owner_name;
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::sinks::{Address, check_certificates, split_credentials};

const NAME_BYTES_MAX: usize = 64;
const LINE_BYTES_MAX: usize = 4096;
const PEM_BYTES_MAX: usize = 32 * 1024;

pub fn new_sink(new: NewSink, signing_key: [u8; 32], snapshot: &SettingsSnapshot) -> Result<StoredSink, ServiceError> {
    let is_valid_name = new.name.len() <= NAME_BYTES_MAX
        && new.name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && new.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !is_valid_name {
        let rule =
            format!("give up to {NAME_BYTES_MAX} letters, digits, `.`, `_` and `-`, beginning with a letter or digit");
        return Err(ServiceError::field("name", rule));
    }

    let events = sorted(new.events.unwrap_or_else(|| EventType::VARIANTS.to_vec()));
    if events.is_empty() {
        return Err(ServiceError::field("events", "give at least one type, such as link.clicked"));
    }
    let include = sorted(new.include.unwrap_or_default());
    if !include.is_empty() && !events.contains(&EventType::Clicked) {
        return Err(ServiceError::field("include", "only link.clicked events have these fields"));
    }
    let domain = new.domain.map(|host| snapshot.domain(Some(&host)).map(|found| found.domain.id));

    let change = SinkChange {
        url: Some(new.url),
        username: new.username.map(Some),
        password: new.password.map(Some),
        authorization: new.authorization.map(Some),
        sasl_mechanism: new.sasl_mechanism.map(Some),
        tls: new.tls,
        ca_cert: new.ca_cert.map(Some),
        client_cert: new.client_cert.map(Some),
        client_key: new.client_key.map(Some),
        rotate_secret: None,
    };
    let blank = SinkConnection { signing_key: signing_key.into(), ..SinkConnection::default() };
    Ok(StoredSink {
        id: SinkId(rand::random_range(1..=i64::MAX)),
        name: new.name,
        kind: new.kind,
        events,
        owner: new.owner.as_deref().map(owner_name).transpose()?,
        tag: new.tag.as_deref().map(tag_filter).transpose()?,
        domain: domain.transpose()?,
        include,
        connection: changed_connection(new.kind, &blank, change)?,
        created_at: Time::now(),
    })
}

pub fn tag_filter(tag: &str) -> Result<String, ServiceError> {
    let tag = labels::line(tag, TAG_BYTES_MAX).map_err(|cause| ServiceError::field("tag", cause))?;
    tag.ok_or_else(|| ServiceError::field("tag", "the tag is empty"))
}

fn sorted<T: Ord>(mut list: Vec<T>) -> Vec<T> {
    list.sort();
    list.dedup();
    list
}

pub fn changed_connection(
    kind: SinkKind,
    old: &SinkConnection,
    mut change: SinkChange,
) -> Result<SinkConnection, ServiceError> {
    let url = take_url(&mut change)?.unwrap_or_else(|| old.url.clone());
    let address = Address::parse(kind, &url).map_err(|cause| ServiceError::field("url", cause))?;
    check_secrets_stay_with_their_server(kind, old, &address, &change)?;

    let mut new = SinkConnection {
        url,
        username: line("username", change.username, &old.username)?,
        password: line("password", change.password, &old.password)?,
        authorization: line("authorization", change.authorization, &old.authorization)?,
        sasl_mechanism: None,
        tls: address.is_https(),
        ca_cert: pem("ca_cert", change.ca_cert, &old.ca_cert)?,
        client_cert: pem("client_cert", change.client_cert, &old.client_cert)?,
        client_key: pem("client_key", change.client_key, &old.client_key)?,
        signing_key: old.signing_key.clone(),
    };

    let has_certificates = new.ca_cert.is_some() || new.client_cert.is_some();
    if kind == SinkKind::Kafka {
        new.tls = change.tls.unwrap_or(old.tls || has_certificates);
    } else if change.tls.is_some_and(|tls| tls != new.tls) {
        return Err(ServiceError::field(
            "tls",
            "this is for Kafka; other sinks use TLS if their URL begins with https",
        ));
    }
    if has_certificates && !new.tls {
        let field = if new.ca_cert.is_some() { "ca_cert" } else { "client_cert" };
        return Err(ServiceError::field(field, "certificates need TLS: an https URL, or for Kafka `tls`"));
    }
    check_certificates(&new).map_err(|error| ServiceError::invalid(error.to_string()))?;

    if kind == SinkKind::Kafka && new.username.is_some() {
        new.sasl_mechanism = change.sasl_mechanism.unwrap_or(old.sasl_mechanism).or(Some(SaslMechanism::Plain));
    } else if change.sasl_mechanism.flatten().is_some() {
        return Err(ServiceError::field("sasl_mechanism", "this is for a Kafka sink with a username"));
    }
    check_credentials(kind, &new)?;

    if change.rotate_secret == Some(true) && kind != SinkKind::Webhook {
        return Err(ServiceError::field("rotate_secret", "only a webhook has a signing secret"));
    }
    Ok(new)
}

/// The change's URL. Credentials in it are moved to their own fields.
fn take_url(change: &mut SinkChange) -> Result<Option<String>, ServiceError> {
    let Some(given) = change.url.take() else { return Ok(None) };
    let given = labels::line(&given, LINE_BYTES_MAX).map_err(|cause| ServiceError::field("url", cause))?;
    let parts = split_credentials(&given.unwrap_or_default());
    if parts.url.split(['/', '?']).any(|part| part == SinkConnection::HIDDEN) {
        return Err(ServiceError::field("url", "*** stands for a part that is not shown; give the whole URL"));
    }

    let fields =
        [("username", parts.username, &mut change.username), ("password", parts.password, &mut change.password)];
    for (name, in_url, field) in fields {
        if in_url.is_some() && field.replace(in_url).flatten().is_some() {
            return Err(ServiceError::field(name, "the URL has one too; give it only once"));
        }
    }
    Ok(Some(parts.url))
}

/// Otherwise an admin could read a stored password by pointing the sink at a server of their own.
fn check_secrets_stay_with_their_server(
    kind: SinkKind,
    old: &SinkConnection,
    address: &Address,
    change: &SinkChange,
) -> Result<(), ServiceError> {
    let old_servers = Address::parse(kind, &old.url).map(|address| address.servers()).unwrap_or_default();
    if address.servers().iter().all(|server| old_servers.contains(server)) {
        return Ok(());
    }
    // Some services take a token as the user name, with no password.
    let token = if old.password.is_none() { &old.username } else { &None };
    let secrets = [
        ("password", &old.password, &change.password),
        ("authorization", &old.authorization, &change.authorization),
        ("username", token, &change.username),
    ];
    match secrets.into_iter().find(|(_, stored, given)| stored.is_some() && given.is_none()) {
        Some((name, ..)) => {
            Err(ServiceError::field(name, "the URL names a new server, so give this again or clear it"))
        }
        None => Ok(()),
    }
}

fn check_credentials(kind: SinkKind, connection: &SinkConnection) -> Result<(), ServiceError> {
    let SinkConnection { username, password, authorization, .. } = connection;
    if authorization.is_some() && kind != SinkKind::Webhook {
        Err(ServiceError::field("authorization", "this is for webhooks; give a username and a password"))
    } else if authorization.is_some() && username.is_some() {
        Err(ServiceError::field("authorization", "give either this, or a username and a password"))
    } else if password.is_some() && username.is_none() {
        Err(ServiceError::field("username", "a password needs a username"))
    } else if kind == SinkKind::Kafka && username.is_some() && password.is_none() {
        Err(ServiceError::field("password", "SASL needs a password"))
    } else {
        Ok(())
    }
}

/// A credential after a change. It is not trimmed, since a password may end in a space.
fn line(
    name: &'static str,
    given: Option<Option<String>>,
    old: &Option<String>,
) -> Result<Option<String>, ServiceError> {
    let value = given.unwrap_or_else(|| old.clone()).filter(|text| !text.is_empty());
    if value.as_ref().is_some_and(|text| text.len() > LINE_BYTES_MAX || text.contains(char::is_control)) {
        return Err(ServiceError::field(name, format!("give one line of up to {LINE_BYTES_MAX} bytes")));
    }
    Ok(value)
}

fn pem(
    name: &'static str,
    given: Option<Option<String>>,
    old: &Option<String>,
) -> Result<Option<String>, ServiceError> {
    let value = given.unwrap_or_else(|| old.clone()).filter(|text| !text.trim().is_empty());
    if value.as_ref().is_some_and(|text| text.len() > PEM_BYTES_MAX) {
        return Err(ServiceError::field(name, format!("the text is longer than {PEM_BYTES_MAX} bytes")));
    }
    Ok(value)
}
