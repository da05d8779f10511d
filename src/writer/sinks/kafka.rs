//! Producing events to a Kafka topic. `rskafka` always waits for all in-sync replicas.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rskafka::BackoffConfig;
use rskafka::chrono::DateTime;
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{Compression, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder, Credentials, SaslConfig};
use rskafka::record::Record;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

use super::batches::{Batcher, CONNECT_TIMEOUT, Delivered, REQUEST_TIMEOUT, Receiver, Reply, SinkError};
use crate::link::time::Time;
use crate::wire::api::SaslMechanism;
use crate::wire::event::Event;
use crate::writer::model::SinkConnection;

/// Before compression. A broker's default `message.max.bytes` is about 1 MiB.
const BATCH_BYTES_MAX: usize = 900_000;
/// The most that a record's framing adds to its key and value.
const RECORD_OVERHEAD_BYTES: usize = 21;
/// The largest response is the list of all topics. A peer that is not a broker can claim any size.
const RESPONSE_BYTES_MAX: usize = 32 * 1024 * 1024;
/// `rskafka` opens a connection for each partition.
const PARTITIONS_MAX: usize = 1024;
/// Connections are made again this often, to find new partitions. Java's client looks as often.
const METADATA_AGE_MAX: Duration = Duration::from_secs(300);
/// `rskafka` retries for ever by default. This covers a change of leader; the caller waits out anything longer.
const BACKOFF: BackoffConfig = BackoffConfig {
    init_backoff: Duration::from_millis(100),
    max_backoff: Duration::from_millis(400),
    base: 2.0,
    deadline: Some(Duration::from_secs(1)),
};

pub struct KafkaTopic {
    brokers: Vec<String>,
    topic: String,
    tls: Option<Arc<rustls::ClientConfig>>,
    sasl: Option<SaslConfig>,
    /// `None` before the first delivery, and after a failure.
    cluster: Mutex<Option<Arc<Cluster>>>,
}

struct Cluster {
    client: Client,
    /// Each is connected when it is first needed.
    partitions: Vec<OnceCell<PartitionClient>>,
    connected_at: Instant,
}

impl KafkaTopic {
    pub fn new(brokers: Vec<String>, topic: String, connection: &SinkConnection, tls: rustls::ClientConfig) -> Self {
        let sasl = connection.username.clone().map(|username| {
            let credentials = Credentials::new(username, connection.password.clone().unwrap_or_default());
            match connection.sasl_mechanism {
                None | Some(SaslMechanism::Plain) => SaslConfig::Plain(credentials),
                Some(SaslMechanism::ScramSha256) => SaslConfig::ScramSha256(credentials),
                Some(SaslMechanism::ScramSha512) => SaslConfig::ScramSha512(credentials),
            }
        });
        Self { brokers, topic, tls: connection.tls.then(|| tls.into()), sasl, cluster: Mutex::default() }
    }

    pub async fn deliver(&self, batcher: &Batcher, events: &[Event<'_>]) -> Result<Delivered, SinkError> {
        let cluster = timeout(2 * CONNECT_TIMEOUT, self.cluster()).await.map_err(|_| {
            SinkError::new("no broker answered in time; check the address, and whether the brokers expect TLS")
        })??;

        let mut shares = Vec::from_iter(
            (0..cluster.partitions.len())
                .map(|index| (Partition { cluster: &cluster, topic: &self.topic, index }, Vec::new())),
        );
        let mut key = Vec::new();
        for event in events {
            write_key(event, &mut key);
            shares[partition_of(&key, cluster.partitions.len())].1.push(*event);
        }
        let mut deliveries = Vec::new();
        for (partition, events) in &shares {
            deliveries.push(batcher.deliver(partition, events));
        }

        let mut delivered = Delivered::default();
        for outcome in join_all(deliveries).await {
            match outcome {
                Ok(share) => delivered.add(share),
                Err(error) => {
                    // `rskafka` would keep a connection that has hung.
                    *self.cluster.lock().await = None;
                    return Err(error);
                }
            }
        }
        Ok(delivered)
    }

    async fn cluster(&self) -> Result<Arc<Cluster>, SinkError> {
        let mut current = self.cluster.lock().await;
        if let Some(cluster) = current.as_ref().filter(|cluster| cluster.connected_at.elapsed() < METADATA_AGE_MAX) {
            return Ok(cluster.clone());
        }
        Ok(current.insert(Arc::new(self.connect().await?)).clone())
    }

    async fn connect(&self) -> Result<Cluster, SinkError> {
        let mut builder = ClientBuilder::new(self.brokers.clone())
            .client_id("carom")
            .max_message_size(RESPONSE_BYTES_MAX)
            .backoff_config(BACKOFF);
        if let Some(tls) = &self.tls {
            builder = builder.tls_config(tls.clone());
        }
        if let Some(sasl) = &self.sasl {
            builder = builder.sasl_config(sasl.clone());
        }
        let client = builder.build().await.map_err(explain)?;

        let mut count = self.count_partitions(&client).await?;
        if count == 0 {
            // Asking for a topic by name creates it, on a cluster that allows that.
            client.partition_client(&self.topic, 0, UnknownTopicHandling::Retry).await.map_err(explain)?;
            count = self.count_partitions(&client).await?;
        }
        if !(1..=PARTITIONS_MAX).contains(&count) {
            return Err(SinkError::new(format!(
                "the topic has {count} partitions, and must have 1 to {PARTITIONS_MAX}"
            )));
        }
        let partitions = (0..count).map(|_| OnceCell::new()).collect();
        Ok(Cluster { client, partitions, connected_at: Instant::now() })
    }

    async fn count_partitions(&self, client: &Client) -> Result<usize, SinkError> {
        let topics = client.list_topics().await.map_err(explain)?;
        Ok(topics.iter().find(|topic| topic.name == self.topic).map_or(0, |topic| topic.partitions.len()))
    }
}

struct Partition<'a> {
    cluster: &'a Cluster,
    topic: &'a str,
    index: usize,
}

impl Partition<'_> {
    async fn produce(&self, records: Vec<Record>) -> Result<Vec<i64>, Error> {
        let connect =
            || self.cluster.client.partition_client(self.topic, self.index as i32, UnknownTopicHandling::Error);
        self.cluster.partitions[self.index].get_or_try_init(connect).await?.produce(records, Compression::Lz4).await
    }
}

impl Receiver for Partition<'_> {
    /// As many clicks as usually fit in `BATCH_BYTES_MAX`.
    const EVENTS_PER_REQUEST: usize = 2000;

    async fn send(&self, _: u128, events: &[Event<'_>]) -> Result<Reply, SinkError> {
        // Not the event's time: after an outage, a topic might refuse that as too old, or delete the message early.
        let timestamp = DateTime::from_timestamp_millis(Time::now().unix_ms()).unwrap_or_default();
        let (mut records, mut bytes) = (Vec::with_capacity(events.len()), 0);
        for event in events {
            let (mut key, mut value) = (Vec::new(), Vec::with_capacity(512));
            write_key(event, &mut key);
            serde_json::to_writer(&mut value, event).expect("an event is plain data");
            bytes += key.len() + value.len() + RECORD_OVERHEAD_BYTES;
            if bytes > BATCH_BYTES_MAX && events.len() > 1 {
                return Ok(Reply::Refused("the batch is too large".into()));
            }
            records.push(Record { key: Some(key), value: Some(value), headers: BTreeMap::new(), timestamp });
        }

        match timeout(REQUEST_TIMEOUT, self.produce(records)).await.map_err(|_| SinkError::timed_out())? {
            Ok(_) => Ok(Reply::Accepted),
            Err(Error::ServerError {
                protocol_error: ProtocolError::MessageTooLarge | ProtocolError::RecordListTooLarge,
                ..
            }) => Ok(Reply::Refused("the event is larger than the topic's max.message.bytes".into())),
            Err(error) => Err(explain(error)),
        }
    }
}

fn explain(error: Error) -> SinkError {
    let text = error.to_string();
    let cause = text.rsplit("Retry exceeded deadline. Source: ").next().unwrap_or_default();
    SinkError::new(format!("cannot produce to Kafka: {cause}"))
}

/// The key is the link's code, after `host/` unless it is on the default domain.
fn write_key(event: &Event, key: &mut Vec<u8>) {
    key.clear();
    if let Some(host) = event.domain {
        key.extend_from_slice(host.as_bytes());
        key.push(b'/');
    }
    key.extend_from_slice(event.short_code.as_bytes());
}

/// The partition that Java's default partitioner gives a key.
fn partition_of(key: &[u8], partitions: usize) -> usize {
    (murmur2(key) & 0x7fff_ffff) as usize % partitions
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let multiply = |value: u32| value.wrapping_mul(0x5bd1_e995);

    let (words, tail) = key.as_chunks::<4>();
    let mut hash = SEED ^ key.len() as u32;
    for &word in words {
        let mixed = multiply(u32::from_le_bytes(word));
        hash = multiply(hash) ^ multiply(mixed ^ (mixed >> 24));
    }
    if !tail.is_empty() {
        let mut word = [0; 4];
        word[..tail.len()].copy_from_slice(tail);
        hash = multiply(hash ^ u32::from_le_bytes(word));
    }
    hash = multiply(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}
