//! The one call that delivers a batch of events to a sink of any kind.

use std::cmp::Reverse;

use tokio::sync::OnceCell;

use super::address::Address;
use super::batches::{Batcher, Delivered, Receiver, SinkError};
use super::clickhouse_table::ClickhouseTable;
use super::kafka::KafkaTopic;
use super::tls::client_config;
use super::webhook::Webhook;
use crate::wire::api::SinkKind;
use crate::wire::event::{Click, Event};
use crate::writer::model::SinkConnection;

const MESSAGE_BYTES_MAX: usize = 400;
/// How much of a message is searched for the events' values. A personal field that begins in the part that is kept fits.
const SEARCHED_BYTES_MAX: usize = 4096;
/// What to do about the errors of rustls that a setting causes.
const TLS_HINTS: [(&str, &str); 2] = [
    ("UnknownIssuer", "; for a private CA, set the sink's ca_cert"),
    ("InvalidContentType", "; the server does not speak TLS on that port, so check the port, or connect without TLS"),
];

/// A sink's connections. They are opened by the first delivery, and kept for the next.
pub struct SinkClient {
    kind: SinkKind,
    connection: SinkConnection,
    transport: OnceCell<Transport>,
    batcher: Batcher,
}

enum Transport {
    Webhook(Box<Webhook>),
    Kafka(Box<KafkaTopic>),
    Clickhouse(Box<ClickhouseTable>),
}

impl SinkClient {
    pub fn new(kind: SinkKind, connection: SinkConnection) -> Self {
        Self { kind, connection, transport: OnceCell::new(), batcher: Batcher::new() }
    }

    /// How many events to pass to `deliver` at a time. It takes more, but then needs several round trips.
    pub fn events_per_batch(&self) -> usize {
        match self.kind {
            SinkKind::Webhook => Webhook::EVENTS_PER_REQUEST,
            SinkKind::Kafka | SinkKind::Clickhouse => ClickhouseTable::EVENTS_PER_REQUEST,
        }
    }

    /// Returns once the sink has acknowledged or refused every event, or within a minute. It is safe to cancel.
    ///
    /// After an error, pass the same batch again: a webhook then gets the same `webhook-id`, and the parts that have
    /// arrived are not repeated. No message holds a secret or a visitor's data.
    pub async fn deliver(&self, events: &[Event<'_>]) -> Result<Delivered, SinkError> {
        let redact = |message| self.redact(message, events);
        match self.send(events).await {
            Ok(delivered) => Ok(Delivered { refusal: delivered.refusal.map(redact), ..delivered }),
            Err(error) => Err(SinkError { message: redact(error.message), ..error }),
        }
    }

    async fn send(&self, events: &[Event<'_>]) -> Result<Delivered, SinkError> {
        let transport = self.transport.get_or_try_init(|| self.build_transport()).await;
        match transport.map_err(|error| SinkError::new(format!("{error:#}")))? {
            Transport::Webhook(webhook) => self.batcher.deliver(webhook.as_ref(), events).await,
            Transport::Kafka(topic) => topic.deliver(&self.batcher, events).await,
            Transport::Clickhouse(table) => self.batcher.deliver(table.as_ref(), events).await,
        }
    }

    async fn build_transport(&self) -> anyhow::Result<Transport> {
        let (connection, copy) = (&self.connection, self.connection.clone());
        let tls = tokio::task::spawn_blocking(move || client_config(&copy)).await??;
        Ok(match Address::parse(self.kind, &connection.url).map_err(|cause| anyhow::anyhow!("url: {cause}"))? {
            Address::Webhook(url) => Transport::Webhook(Webhook::new(url, connection, tls)?.into()),
            Address::Kafka { brokers, topic } => {
                Transport::Kafka(KafkaTopic::new(brokers, topic, connection, tls).into())
            }
            Address::Clickhouse { origin, database, table } => {
                Transport::Clickhouse(ClickhouseTable::new(&origin, &database, &table, connection, tls).into())
            }
        })
    }

    /// Makes a message one short line. It is stored in Postgres, so it loses what a server may have repeated: the password,
    /// and the events' destinations and personal fields.
    fn redact(&self, mut message: String, events: &[Event]) -> String {
        if let Some(password) = &self.connection.password {
            message = message.replace(password, "***");
        }
        message.truncate(message.floor_char_boundary(SEARCHED_BYTES_MAX));
        let mut quoted = Vec::new();
        for event in events {
            let Click { ip, user_agent, referrer_url, .. } = event.click.unwrap_or_default();
            let values = [event.url, referrer_url, user_agent, ip].into_iter().flatten();
            // Visitors choose these values, and a shorter one would make the message grow.
            quoted.extend(values.filter(|value| value.len() > "***".len() && message.contains(value)));
        }

        // One value may be part of another, whose rest would then stay.
        quoted.sort_unstable_by_key(|&value| (Reverse(value.len()), value));
        quoted.dedup();
        for value in quoted {
            message = message.replace(value, "***");
        }
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        let hint = TLS_HINTS.iter().find(|(cause, _)| message.contains(cause)).map_or("", |(_, hint)| hint);
        message.replace(char::is_control, " ") + hint
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::time::Time;
    use crate::wire::event::EventId;

    #[test]
    fn a_value_that_contains_another_is_redacted_whole() {
        let referrer = "https://shop.example/account?email=jo";
        let event = Event {
            id: EventId(1),
            event_type: Event::TEST_TYPE,
            time: Time::now(),
            short_code: "a",
            domain: None,
            owner: None,
            tags: &[],
            url: Some("https://shop.example/"),
            click: Some(Click { referrer_url: Some(referrer), ..Click::default() }),
        };
        let client = SinkClient::new(SinkKind::Clickhouse, SinkConnection::default());
        assert_eq!(client.redact(format!("Unknown element '{referrer}'"), &[event]), "Unknown element '***'");
    }
}
