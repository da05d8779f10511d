//! TLS to Postgres, with the meanings that libpq gives `sslmode` and `sslrootcert`.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without asking who is at the other end.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn configure(mode: Option<&str>, root_file: Option<&str>) -> anyhow::Result<(SslMode, MakeRustlsConnect)> {
    let mode = mode.unwrap_or(if root_file == Some("system") { "verify-full" } else { "prefer" });
    let (ssl_mode, verifies) = match mode {
        "disable" => (SslMode::Disable, false),
        "allow" | "prefer" => (SslMode::Prefer, root_file.is_some()),
        "require" => (SslMode::Require, root_file.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        _ => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
    };
    let root_file = root_file.filter(|&file| file != "system");
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        roots: verifies.then(|| load_roots(root_file)).transpose()?,
        // Anyone can get a certificate from a public authority, so with those only the name proves anything.
        checks_name: mode == "verify-full" || root_file.is_none(),
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok((
        ssl_mode,
        MakeRustlsConnect::new(
            config.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
        ),
    ))
}

fn load_roots(file: Option<&str>) -> anyhow::Result<RootCertStore> {
    let certificates = match file {
        None => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read sslrootcert {file}"))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(!roots.is_empty(), "there is no certificate to check Postgres against; name a PEM file with sslrootcert");
    Ok(roots)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own)?;
            rustls::client::verify_server_cert_signed_by_trust_anchor(&own, roots, chain, now, self.algorithms.all)?;
            if self.checks_name {
                rustls::client::verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
