//! What admins see of automatic certificates. No type here holds a key.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::link::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CertificateState {
    /// An order is due, and starts when the CA's rate limits allow it.
    Waiting,
    Ordering,
    Valid,
    /// The last order failed. A certificate from an earlier order is still served.
    Failing,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HostCertificate {
    pub host: String,
    pub state: CertificateState,
    /// Null while the host has no certificate, as is `expires_at`.
    #[schema(required)]
    pub issuer: Option<String>,
    #[schema(required)]
    pub expires_at: Option<Time>,
    /// Why the last order failed, if it did.
    #[schema(required)]
    pub error: Option<String>,
    /// When the certificate is next ordered or renewed.
    pub next_attempt_at: Time,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Certificates {
    /// In the order of their hosts.
    #[schema(max_items = 1000)]
    pub certificates: Vec<HostCertificate>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CertificateQuery {
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    /// The most hosts on the page.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u32>,
    /// List only the hosts whose last order failed.
    pub failing: Option<bool>,
}
