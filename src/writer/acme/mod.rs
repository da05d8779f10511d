//! The ACME client (RFC 8555): the exchanges with a CA. It stores nothing, and decides no schedule.

mod chain;
mod error;
mod order;
mod renewal_info;
mod transport;

pub use error::AcmeError;
pub use order::{AcmeOrder, AcmeSession, generate_account_key};
pub use renewal_info::RenewalWindow;
pub use transport::Ca;
