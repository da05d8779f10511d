//! A certificate that is parsed only when it is first needed, so that a process with thousands starts quickly.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::certificate::Certificate;
use crate::link::time::Time;

pub struct LazyCertificate {
    pub expires_at: Time,
    pem: Arc<str>,
    /// Takes no lock: if two cores race, both parse, and one result is kept.
    parsed: OnceBox<Option<Certificate>>,
}

impl LazyCertificate {
    /// `pem` holds the chain and the key.
    pub fn new(pem: Arc<str>, expires_at: Time) -> Self {
        Self { expires_at, pem, parsed: OnceBox::new() }
    }

    /// `None` if the text is unusable. A writer stores only what it has parsed, so that takes a damaged database.
    pub(super) fn get(&self) -> Option<&Certificate> {
        let pem = self.pem.as_bytes();
        self.parsed.get_or_init(|| Box::new(Certificate::from_pem(pem, pem).ok())).as_ref()
    }
}

#[cfg(test)]
impl From<Certificate> for LazyCertificate {
    fn from(certificate: Certificate) -> Self {
        let expires_at = certificate.expires_at;
        Self { expires_at, pem: "".into(), parsed: OnceBox::with_value(Box::new(Some(certificate))) }
    }
}

impl std::fmt::Debug for LazyCertificate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("LazyCertificate").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}
