//! What a core and the proxy tell each other about a visit on which a writer decides.

use crate::link::{DomainId, LinkKey};

/// The largest body of a visit. It fits the longest password and referrer, however they are encoded.
pub const FORM_BYTES_MAX: usize = 4096;

/// The link that a request has resolved to, perhaps by a near spelling or as a prefix.
pub struct GuardedLink {
    pub domain: DomainId,
    pub code: Vec<u8>,
    /// What follows a prefix's code in the path, still percent-encoded.
    pub extra_path: Option<Vec<u8>>,
    pub changed_at_ms: Option<u64>,
    /// The path was `code` and a `+`. Such a link may not exist.
    pub is_preview: bool,
}

impl GuardedLink {
    pub fn key(&self) -> LinkKey<'_> {
        LinkKey { domain: self.domain, code: &self.code }
    }
}

/// A visit that a writer has admitted, for the core to count.
pub struct AdmittedVisit {
    pub link: Box<GuardedLink>,
    /// The request's head, as it arrived.
    pub head: bytes::Bytes,
    /// The client or proxy that sent it.
    pub peer: Option<std::net::IpAddr>,
    /// Where the visitor came from, before any form.
    pub referrer: String,
    /// As in `VisitAnswer::Admitted`.
    pub destination: String,
    /// Likewise.
    pub sealed_location: String,
}
