//! Adding, changing, testing and removing sinks.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::edges::wait_for_edges;
use super::registry::{ActiveSink, SinkRegistry};
use super::validate;
use crate::link::quoted;
use crate::link::time::Time;
use crate::wire::api::{
    AuditSubject, NewSink, Sink, SinkChange, SinkKind, SinkStatus, SinkTest, Sinks, resembles_clickhouse_table,
};
use crate::wire::event::{Event, EventId};
use crate::writer::error::ServiceError;
use crate::writer::model::{Actor, AuditChange, StoredSink};
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::Store;

/// Each sink that takes clicks has a spool on every edge.
const SINKS_MAX: usize = 16;

pub struct SinkService {
    store: Store,
    settings: Arc<SettingsCache>,
    registry: Arc<SinkRegistry>,
}

impl SinkService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, registry: Arc<SinkRegistry>) -> Self {
        Self { store, settings, registry }
    }

    /// `signing_key` must be unguessable. A call that repeats an earlier one's key returns the sink that it made.
    pub async fn add(&self, actor: Actor, new: NewSink, signing_key: [u8; 32]) -> Result<Sink, ServiceError> {
        let snapshot = self.settings.get_with_domains([new.domain.as_deref()]).await?;
        let sink = validate::new_sink(new, signing_key, &snapshot)?;
        let owner_is_unknown = self.store.is_unknown_owner(sink.owner.as_deref()).await?;

        let mut transaction = self.store.begin_change().await?;
        let existing = transaction.sinks().await?;
        if let Some(other) = existing.iter().find(|other| other.name == sink.name) {
            if other.connection.signing_key == signing_key {
                return Ok(Sink {
                    secret: signing_secret(other),
                    owner_is_unknown,
                    ..self.describe(other, SinkStatus::default())
                });
            }
            return Err(ServiceError::conflict(format!("name: there is already a sink named {}", quoted(&sink.name))));
        }
        if existing.len() >= SINKS_MAX {
            return Err(ServiceError::conflict(format!("there can be at most {SINKS_MAX} sinks; remove one first")));
        }
        transaction.insert_sink(&sink).await?;
        let entry = AuditChange::between(None, Some(self.audit_values(&sink)));
        transaction.audit(actor, AuditSubject::Sink, &sink.name, entry).await?;
        transaction.commit().await?;

        self.refresh_after_change().await;
        wait_for_edges(&self.store, sink.id, &sink.events).await;
        Ok(Sink { secret: signing_secret(&sink), owner_is_unknown, ..self.describe(&sink, SinkStatus::default()) })
    }

    /// Changes how a sink is reached. It keeps its id, and so the events that wait for it.
    /// `signing_key` is used only if the change asks for a new secret.
    pub async fn change(
        &self,
        actor: Actor,
        name: &str,
        change: SinkChange,
        signing_key: [u8; 32],
    ) -> Result<Sink, ServiceError> {
        let Sink { status, owner_is_unknown, .. } = self.read(name).await?;
        let shows_secret = change.rotate_secret == Some(true);

        let mut transaction = self.store.begin_change().await?;
        let old = named(transaction.sinks().await?, name)?;
        let mut connection = validate::changed_connection(old.kind, &old.connection, change)?;
        if shows_secret {
            connection.signing_key = signing_key.into();
        }
        let sink = StoredSink { connection, ..old.clone() };
        transaction.set_sink_connection(sink.id, &sink.connection).await?;
        let mut after = self.audit_values(&sink);
        for secret in sink.connection.secrets_changed_since(sink.kind, &old.connection) {
            after[format!("{secret}_changed")] = true.into();
        }
        let entry = AuditChange::between(Some(self.audit_values(&old)), Some(after));
        transaction.audit(actor, AuditSubject::Sink, name, entry).await?;
        transaction.commit().await?;

        self.refresh_after_change().await;
        Ok(Sink {
            secret: signing_secret(&sink).filter(|_| shows_secret),
            owner_is_unknown,
            ..self.describe(&sink, status)
        })
    }

    pub async fn remove(&self, actor: Actor, name: &str) -> Result<(), ServiceError> {
        let mut transaction = self.store.begin_change().await?;
        let sink = named(transaction.sinks().await?, name)?;
        transaction.delete_sink(sink.id).await?;
        let entry = AuditChange::between(Some(self.audit_values(&sink)), None);
        transaction.audit(actor, AuditSubject::Sink, name, entry).await?;
        transaction.commit().await?;

        self.refresh_after_change().await;
        Ok(())
    }

    /// A failure here must not hide a change that is committed, or a secret that is shown only once. The job tries again.
    async fn refresh_after_change(&self) {
        let _ = self.registry.refresh().await;
    }

    pub async fn list(&self) -> Result<Sinks, ServiceError> {
        let sinks = self.registry.refresh().await?;
        self.settings.refresh().await?;
        let statuses = self.store.sink_statuses().await?;
        let status = |sink: &StoredSink| statuses.get(&sink.id).cloned().unwrap_or_default();
        let mut described =
            Vec::from_iter(sinks.iter().map(|sink| self.describe(&sink.settings, status(&sink.settings))));
        for sink in &mut described {
            sink.owner_is_unknown = self.store.is_unknown_owner(sink.owner.as_deref()).await?;
        }
        Ok(Sinks { sinks: described })
    }

    pub async fn read(&self, name: &str) -> Result<Sink, ServiceError> {
        self.list().await?.sinks.into_iter().find(|sink| sink.name == name).ok_or_else(|| no_such_sink(name))
    }

    /// Sends one `sink.test` event at once, whatever the sink's filters and however many events wait.
    pub async fn test(&self, name: &str) -> Result<SinkTest, ServiceError> {
        let sinks = self.registry.refresh().await?;
        let found = sinks.iter().find(|sink| sink.settings.name == name).ok_or_else(|| no_such_sink(name))?;
        let ActiveSink { settings: sink, client, .. } = found.as_ref();

        let snapshot = self.settings.get();
        let event = Event {
            id: EventId(rand::random()),
            event_type: Event::TEST_TYPE,
            time: Time::now(),
            short_code: "test",
            domain: sink.domain.and_then(|id| snapshot.host(id)),
            owner: sink.owner.as_deref(),
            tags: sink.tag.as_slice(),
            url: Some("https://example.com/"),
            click: None,
        };
        let error = match client.deliver(&[event]).await {
            Ok(delivered) => delivered.refusal,
            Err(error) => Some(error.message),
        };
        let hint = if sink.kind == SinkKind::Webhook && resembles_clickhouse_table(&sink.connection.url) {
            " (This sink is a webhook. For a ClickHouse table, remove it and add one of the kind clickhouse.)"
        } else {
            ""
        };
        Ok(SinkTest { delivered: error.is_none(), error: error.map(|error| error + hint) })
    }

    fn audit_values(&self, sink: &StoredSink) -> Value {
        let Sink { kind, url, events, owner, tag, domain, include, credentials, sasl_mechanism, tls, .. } =
            self.describe(sink, SinkStatus::default());
        json!({
            "kind": kind, "url": url, "events": events, "owner": owner, "tag": tag, "domain": domain,
            "include": include, "credentials": credentials, "sasl_mechanism": sasl_mechanism, "tls": tls,
        })
    }

    /// The sink as admins see it, with no secret. Its owner is not looked up.
    fn describe(&self, sink: &StoredSink, status: SinkStatus) -> Sink {
        let snapshot = self.settings.get();
        let connection = &sink.connection;
        let credentials = connection.credentials().into_iter().filter(|(_, value)| value.is_some());
        Sink {
            name: sink.name.clone(),
            kind: sink.kind,
            url: connection.shown_url(sink.kind),
            events: sink.events.clone(),
            owner: sink.owner.clone(),
            owner_is_unknown: false,
            tag: sink.tag.clone(),
            domain: sink.domain.map(|id| snapshot.host(id).unwrap_or("default").into()),
            include: sink.include.clone(),
            credentials: credentials.map(|(name, _)| name.into()).collect(),
            sasl_mechanism: connection.sasl_mechanism,
            tls: connection.tls,
            created_at: sink.created_at,
            status,
            secret: None,
        }
    }
}

/// A webhook's signing key, in the form that Standard Webhooks libraries take.
fn signing_secret(sink: &StoredSink) -> Option<String> {
    (sink.kind == SinkKind::Webhook).then(|| format!("whsec_{}", BASE64_STANDARD.encode(&sink.connection.signing_key)))
}

fn named(sinks: Vec<StoredSink>, name: &str) -> Result<StoredSink, ServiceError> {
    sinks.into_iter().find(|sink| sink.name == name).ok_or_else(|| no_such_sink(name))
}

fn no_such_sink(name: &str) -> ServiceError {
    ServiceError::not_found(format!("there is no sink named {}", quoted(name)))
}
