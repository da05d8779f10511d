//! Checking and describing a certificate that the CA has issued.

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::TbsCertificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::AuthorityKeyIdentifier;

use super::error::printable;
use crate::link::time::Time;
use crate::tls::Certificate;
use crate::writer::model::IssuedCertificate;

/// Every edge keeps each certificate in memory.
const PEM_BYTES_MAX: usize = 32 * 1024;

/// `pem` holds the chain and the key. Fails unless an edge could serve it for `host`.
pub fn read(host: &str, pem: String) -> anyhow::Result<IssuedCertificate> {
    ensure!(pem.len() <= PEM_BYTES_MAX, "the chain is larger than 32 KiB");
    let Certificate { names, expires_at, .. } = Certificate::from_pem(pem.as_bytes(), pem.as_bytes())?;
    ensure!(names.iter().any(|name| name == host), "it is not for {host}");
    ensure!(expires_at > Time::now(), "it expired at {expires_at}; check this machine's clock");

    let leaf = x509_cert::Certificate::from_der(&CertificateDer::from_pem_slice(pem.as_bytes())?)?.tbs_certificate;
    let starts_at_ms = leaf.validity.not_before.to_unix_duration().as_millis() as i64;
    Ok(IssuedCertificate {
        issuer: printable(&leaf.issuer.to_string()),
        starts_at: Time::from_unix_ms(starts_at_ms).map_err(anyhow::Error::msg)?,
        expires_at,
        renewal_id: renewal_id(&leaf),
        pem,
    })
}

/// As in RFC 9773, section 4.1.
fn renewal_id(leaf: &TbsCertificate) -> Option<String> {
    let (_, authority) = leaf.get::<AuthorityKeyIdentifier>().ok()??;
    let key = BASE64_URL_SAFE_NO_PAD.encode(authority.key_identifier?.as_bytes());
    Some(format!("{key}.{}", BASE64_URL_SAFE_NO_PAD.encode(leaf.serial_number.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_renewal_id_is_that_of_the_rfcs_example_and_another_hosts_certificate_is_refused() {
        let mut params = rcgen::CertificateParams::new(["example.com".to_owned()]).unwrap();
        params.serial_number = Some(0x8765_4321.into());
        params.use_authority_key_identifier_extension = true;
        params.key_identifier_method =
            rcgen::KeyIdMethod::PreSpecified(hex::decode("69885B6B87464041E1B37B847BA0AE2CDE01C8D4").unwrap());
        let key = rcgen::KeyPair::generate().unwrap();
        let pem = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();

        let id = read("example.com", pem.clone()).unwrap().renewal_id;
        assert_eq!(id.as_deref(), Some("aYhba4dGQEHhs3uEe6CuLN4ByNQ.AIdlQyE"));
        assert_eq!(read("other.example", pem).err().unwrap().to_string(), "it is not for other.example");
    }
}
