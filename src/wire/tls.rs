//! How an edge gets certificates, ticket secrets and the default host from a writer. Both messages are in Postcard.
//!
//! Hosts are hashed into buckets, and an edge is sent each bucket whose digest differs from its own. That needs no
//! revisions, so it also repairs a damaged file and follows a restored database.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One for each value of `Bucket::number`.
pub const BUCKETS: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
pub struct TlsRequest {
    /// The digest of each of the edge's buckets. `None` asks for no certificates, which keeps an idle poll small.
    pub digests: Option<Vec<i64>>,
}

// The types with secrets are not `Debug`, so that they cannot reach a log.
#[derive(Serialize, Deserialize)]
pub struct TlsUpdate {
    pub default_host: String,
    /// The XOR of the writer's digests.
    pub digest: i64,
    /// How many hosts' last order failed.
    pub failing_hosts: u32,
    /// `None` if others might be able to read the connection.
    pub secrets: Option<TlsSecrets>,
}

#[derive(Serialize, Deserialize)]
pub struct TlsSecrets {
    /// Each period and its secret.
    pub tickets: Vec<(i64, [u8; 32])>,
    pub buckets: Vec<Bucket>,
    /// More buckets differ than fit in this page.
    pub has_more: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Bucket {
    pub number: u8,
    /// Only for testing equality. It is 0 if the writer has no entries in the bucket.
    pub digest: i64,
    pub entries: Vec<CertificateEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CertificateEntry {
    pub host: String,
    /// By the database's clock.
    pub changed_at_ms: i64,
    /// `None` if the host's certificate has been removed.
    pub certificate: Option<CertificatePem>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CertificatePem {
    /// The chain and the private key.
    #[serde(with = "shared_text")]
    pub text: Arc<str>,
    pub expires_at_ms: i64,
}

mod shared_text {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(text)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
        <&str>::deserialize(deserializer).map(Arc::from)
    }
}

pub fn combined_digest(digests: &[i64]) -> i64 {
    digests.iter().fold(0, |all, digest| all ^ digest)
}
