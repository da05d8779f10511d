//! What a process's TLS listeners share, and the rustls configuration that is made from it.

use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::server::NoServerSessionStorage;

use super::files::CertificateFiles;
use super::store::CertificateStore;
use super::tickets::TicketKeys;
use crate::link::time::Time;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ServerTls {
    pub certificates: Arc<CertificateStore>,
    pub tickets: Arc<TicketKeys>,
}

impl Default for ServerTls {
    fn default() -> Self {
        Self { certificates: Arc::default(), tickets: Arc::new(TicketKeys::new(Time::now())) }
    }
}

impl ServerTls {
    /// Serves the certificates in `files` from now on. The result runs for ever: it reads the files again when they
    /// change, and rotates the ticket keys.
    pub fn maintain(&self, mut files: CertificateFiles) -> impl Future<Output = ()> + use<> {
        let Self { certificates, tickets } = self.clone();
        certificates.set_files(files.certificates());
        async move {
            loop {
                tokio::time::sleep(RELOAD_INTERVAL).await;
                tickets.rotate(Time::now());

                let certificates = certificates.clone();
                let reloading = tokio::task::spawn_blocking(move || {
                    if files.reload() {
                        certificates.set_files(files.certificates());
                    }
                    files
                });
                // This fails only while the runtime shuts down.
                let Ok(reloaded) = reloading.await else { return };
                files = reloaded;
            }
        }
    }

    /// A new configuration. Each core makes its own, so that cores do not share its reference count.
    pub fn config(&self) -> Arc<ServerConfig> {
        // AES-128 comes first because its handshake uses SHA-256, which processors have instructions for.
        let cipher_suites = vec![
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
            cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
            cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
            cipher_suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
            cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
            cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        ];
        let mut config =
            ServerConfig::builder_with_provider(Arc::new(CryptoProvider { cipher_suites, ..default_provider() }))
                .with_safe_default_protocol_versions()
                .expect("there are cipher suites for both versions")
                .with_no_client_auth()
                .with_cert_resolver(self.certificates.clone());

        config.ignore_client_order = true;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        // Sessions are only in tickets, because rustls's cache of sessions has a lock. Early data stays off, as it is
        // by default: a replay would count a click twice.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.ticketer = self.tickets.clone();
        // A visitor opens one connection at a time, and each resumption brings a new ticket.
        config.send_tls13_tickets = 1;
        Arc::new(config)
    }
}
