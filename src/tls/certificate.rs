//! A certificate chain together with its private key.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use memchr::memmem::find;
use rustls::crypto::aws_lc_rs::sign::{any_ecdsa_type, any_supported_type};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::TbsCertificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5912::ID_EC_PUBLIC_KEY;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::link::time::Time;

#[derive(Debug)]
pub struct Certificate {
    /// The host names and IP addresses that it is for, in lower case. A wildcard begins with `*.`.
    pub names: Vec<String>,
    pub expires_at: Time,
    pub(super) key: Arc<CertifiedKey>,
}

impl Certificate {
    /// Fails unless the key belongs to the first certificate of the chain. One text may hold both the chain and the key.
    pub fn from_pem(chain_pem: &[u8], key_pem: &[u8]) -> anyhow::Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain_pem)
            .collect::<Result<_, _>>()
            .context("the certificate is not valid PEM")?;
        let leaf = chain.first().with_context(|| explain_no_certificate(chain_pem))?;
        let leaf = x509_cert::Certificate::from_der(leaf).context("the certificate is malformed")?.tbs_certificate;

        let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| anyhow!(explain_no_key(key_pem)))?;
        // `any_supported_type` would parse an ECDSA key twice, since it tries RSA first.
        let is_ecdsa = leaf.subject_public_key_info.algorithm.oid == ID_EC_PUBLIC_KEY;
        let key = if is_ecdsa && let Ok(key) = any_ecdsa_type(&key) { Ok(key) } else { any_supported_type(&key) };
        let key = key.map_err(|_| {
            anyhow!("the key is not RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")
        })?;
        let public_key = leaf.subject_public_key_info.to_der()?;
        ensure!(
            key.public_key().is_some_and(|own| *own == *public_key),
            "the key does not belong to the first certificate of the chain; your own certificate must come before its issuers"
        );

        let expires_at_ms = leaf.validity.not_after.to_unix_duration().as_millis() as i64;
        Ok(Self {
            names: names(&leaf)?,
            // RFC 5280 writes "never" as the last second of 9999, which is beyond what `Time` holds.
            expires_at: Time::from_unix_ms(expires_at_ms.min(YEAR_9999_MS)).map_err(anyhow::Error::msg)?,
            key: Arc::new(CertifiedKey::new(chain, key)),
        })
    }
}

const YEAR_9999_MS: i64 = 253_370_764_800_000;

fn explain_no_certificate(text: &[u8]) -> &'static str {
    if find(text, b"PRIVATE KEY").is_some() {
        "there is no PEM certificate, but there is a private key; are the two files swapped?"
    } else {
        "there is no PEM certificate (`BEGIN CERTIFICATE`); convert a DER file with `openssl x509 -inform der -in FILE`"
    }
}

fn explain_no_key(text: &[u8]) -> &'static str {
    if find(text, b"ENCRYPTED").is_some() {
        "the key has a passphrase; make a copy without one with `openssl pkey -in FILE -out COPY`"
    } else {
        "there is no PEM private key (`BEGIN PRIVATE KEY`); convert a DER file with `openssl pkey -inform der -in FILE`"
    }
}

/// The subject's alternative names, or its common name if it has none.
fn names(leaf: &TbsCertificate) -> anyhow::Result<Vec<String>> {
    let Some((_, alternatives)) = leaf.get::<SubjectAltName>().context("the certificate's names are malformed")? else {
        let attributes = leaf.subject.0.iter().flat_map(|part| part.0.iter());
        let common_names = attributes.filter(|attribute| attribute.oid == COMMON_NAME);
        return Ok(common_names.map(|name| String::from_utf8_lossy(name.value.value()).to_lowercase()).collect());
    };

    let names = alternatives.0.iter().filter_map(|name| match name {
        GeneralName::DnsName(name) => Some(name.as_str().to_ascii_lowercase()),
        GeneralName::IpAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    });
    Ok(names.collect())
}
