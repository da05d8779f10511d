//! The TLS settings of a connection to a sink.

use anyhow::{Context, anyhow, bail, ensure};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::tls::Certificate;
use crate::writer::model::SinkConnection;

/// Fails, with a message that begins with the field's name, if the certificates or the key cannot be used.
pub fn check_certificates(connection: &SinkConnection) -> anyhow::Result<()> {
    if let Some(pem) = &connection.ca_cert {
        roots_from_pem(pem)?;
    }
    match (&connection.client_cert, &connection.client_key) {
        (Some(chain), Some(key)) => Certificate::from_pem(chain.as_bytes(), key.as_bytes())
            .map(drop)
            .map_err(|cause| anyhow!("client_cert: {cause}")),
        (Some(_), None) => bail!("client_key: a client certificate needs its private key"),
        (None, Some(_)) => bail!("client_cert: a private key needs its certificate"),
        (None, None) => Ok(()),
    }
}

/// This may read the system's certificates from the disk.
pub fn client_config(connection: &SinkConnection) -> anyhow::Result<ClientConfig> {
    let roots = match &connection.ca_cert {
        Some(pem) => roots_from_pem(pem)?,
        None if connection.tls => system_roots()?,
        None => RootCertStore::empty(),
    };
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);

    let (Some(chain), Some(key)) = (&connection.client_cert, &connection.client_key) else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).flatten().collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("client_key: there is no PEM private key")?;
    Ok(builder.with_client_auth_cert(chain, key)?)
}

fn roots_from_pem(pem: &str) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    ensure!(!roots.is_empty(), "ca_cert: there is no valid PEM certificate (`BEGIN CERTIFICATE`)");
    Ok(roots)
}

fn system_roots() -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(!roots.is_empty(), "the writer's system has no CA certificates; install them, or set the sink's ca_cert");
    Ok(roots)
}
