//! The Postgres client: URL parsing, TLS, failover between hosts, and connection pools. It knows nothing of the schema.

mod certificate;
mod connection;
mod connector;
mod database_url;
mod dial;
mod error;
mod tls;

pub use connection::{Connection, Param, Pool, Reservation};
pub use connector::Connector;
pub use database_url::{ServerRole, without_password};
pub use error::StoreError;
