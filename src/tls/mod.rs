//! The server side of TLS, for edges and writers: which certificate a client gets, and how its session is resumed.

mod certificate;
mod files;
mod lazy;
mod managed;
mod server;
mod store;
#[cfg(test)]
pub mod testing;
mod tickets;

use std::time::Duration;

pub use certificate::Certificate;
pub use files::CertificateFiles;
pub use lazy::LazyCertificate;
pub use managed::{HeldBucket, ManagedCertificates};
pub use server::ServerTls;
pub use store::CertificateStore;
pub use tickets::{TicketKeys, TicketSecret};

/// How long a client has to finish its handshake, from when its connection is accepted.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
