//! A certificate from ACME, and the state of the orders for it.

use crate::link::time::Time;

// Not `Debug`, so that the key cannot reach a log.
pub struct IssuedCertificate {
    /// The chain and then the private key.
    pub pem: String,
    pub issuer: String,
    pub starts_at: Time,
    pub expires_at: Time,
    /// The certificate's id in the CA's renewal information.
    pub renewal_id: Option<String>,
}

pub struct AcmeAccount {
    /// PKCS #8.
    pub private_key: Vec<u8>,
    /// `None` until the CA has registered the key.
    pub url: Option<String>,
    pub email: Option<String>,
}

/// What a host's earlier orders have used of the CA's rate limits.
#[derive(Clone, Copy, Debug)]
pub struct OrderHistory {
    /// Orders that have failed since the last certificate.
    pub failures: u32,
    /// Consecutive attempts in which the CA was unavailable, so that no order was made.
    pub outages: u32,
    /// When the host's token bucket of failed orders is full again.
    pub failures_refilled_at: Time,
    /// When the host's token bucket of issued certificates is full again.
    pub issues_refilled_at: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct NextOrder {
    pub at: Time,
    /// Neither an admin nor the CA's renewal information can bring the order forward to before this.
    pub not_before: Time,
    pub history: OrderHistory,
}

/// One writer's exclusive right to order a host's certificate. It lapses unless the writer keeps extending it.
pub struct OrderLease {
    pub id: i64,
    pub host: String,
    pub history: OrderHistory,
    /// The `renewal_id` of the host's current certificate.
    pub replaces: Option<String>,
}
