//! What the admin port reports of the certificates that come from the writers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

#[derive(Default)]
pub struct CertificateStatus {
    /// True while a new edge gets its first certificates.
    pub(super) is_syncing: AtomicBool,
    pub(super) count: AtomicU32,
    pub(super) failing_hosts: AtomicU32,
    pub(super) is_withheld: AtomicBool,
}

impl CertificateStatus {
    pub fn is_syncing(&self) -> bool {
        self.is_syncing.load(Relaxed)
    }

    pub fn encode(&self, out: &mut DescriptorEncoder) -> std::fmt::Result {
        for (name, help, value) in [
            ("certificates_managed", "Certificates that the edge has from the writers.", self.count.load(Relaxed)),
            ("certificates_failing", "Hosts whose last certificate order failed.", self.failing_hosts.load(Relaxed)),
            (
                "certificates_withheld",
                "1 while the writer withholds certificates, because the connection to it is not private.",
                self.is_withheld.load(Relaxed).into(),
            ),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&i64::from(value))?;
        }
        Ok(())
    }
}
