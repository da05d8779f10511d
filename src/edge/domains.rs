//! Finding a request's domain from its host.

use hashbrown::HashMap;

use crate::link::{Domain, HOST_BYTES_MAX, bare_host};

pub struct Domains {
    by_host: HashMap<Box<[u8]>, Domain>,
}

impl Domains {
    pub fn new(domains: &[Domain]) -> Self {
        Self { by_host: domains.iter().map(|domain| (domain.host.as_bytes().into(), domain.clone())).collect() }
    }

    /// `None` means the default domain.
    #[inline]
    pub fn find(&self, header: &[u8]) -> Option<&Domain> {
        if self.by_host.is_empty() {
            return None;
        }
        let host = bare_host(header);
        let mut lower = [0; HOST_BYTES_MAX];
        let lower = lower.get_mut(..host.len())?;
        lower.copy_from_slice(host);
        lower.make_ascii_lowercase();
        self.by_host.get(&*lower)
    }
}
