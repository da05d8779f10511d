//! The client's side of TLS: what it offers, how it verifies a server, and one connection's session.

use std::collections::HashMap;
use std::io::{BufRead, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CipherSuite, ClientConfig, ClientConnection, DigitallySignedStruct, HandshakeKind, NamedGroup, ProtocolVersion,
    RootCertStore, SignatureScheme,
};

use crate::options::{KeyExchange, Options};

/// A configuration that resumes no session.
pub fn client_config(options: &Options) -> anyhow::Result<ClientConfig> {
    let kx_groups = match options.key_exchange {
        Some(KeyExchange::X25519) => vec![kx_group::X25519],
        Some(KeyExchange::X25519mlkem768) => vec![kx_group::X25519MLKEM768],
        None => vec![kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
    };
    let mut provider = CryptoProvider { kx_groups, ..default_provider() };
    // Browsers put this one first.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let provider = Arc::new(provider);

    let roots = Arc::new(roots(options.ca.as_deref())?);
    let webpki = WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build()?;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(CachingVerifier { webpki, verified: Mutex::default() }))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// A copy of `config` with a store of sessions of its own.
pub fn resuming(config: &ClientConfig) -> ClientConfig {
    let mut config = config.clone();
    config.resumption = Resumption::in_memory_sessions(16);
    config
}

fn roots(ca: Option<&Path>) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let Some(file) = ca else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this system trusts no CA; give --ca FILE");
        return Ok(roots);
    };

    let unreadable = || format!("cannot read --ca {}", file.display());
    for certificate in CertificateDer::pem_file_iter(file).with_context(unreadable)? {
        roots.add(certificate.with_context(unreadable)?).with_context(unreadable)?;
    }
    ensure!(!roots.is_empty(), "--ca {} has no PEM certificate", file.display());
    Ok(roots)
}

/// Verifies a name's chain only when its certificate changes. The signature of each handshake is always verified.
#[derive(Debug)]
struct CachingVerifier {
    webpki: Arc<WebPkiServerVerifier>,
    verified: Mutex<HashMap<ServerName<'static>, CertificateDer<'static>>>,
}

impl ServerCertVerifier for CachingVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (name, verified) = (name.to_owned(), || self.verified.lock().expect("no thread panics with the lock"));
        if verified().get(&name).is_some_and(|known| **known == **leaf) {
            return Ok(ServerCertVerified::assertion());
        }

        let verdict = self.webpki.verify_server_cert(leaf, intermediates, &name, ocsp_response, now)?;
        verified().insert(name, leaf.clone().into_owned());
        Ok(verdict)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.webpki.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.webpki.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

/// What one handshake agreed on.
#[derive(Clone, Copy, PartialEq)]
pub struct Negotiated {
    pub kind: HandshakeKind,
    pub version: ProtocolVersion,
    /// `None` if TLS 1.2 resumed a session, which exchanges no keys.
    pub group: Option<NamedGroup>,
    pub cipher: CipherSuite,
}

pub struct Session(Box<ClientConnection>);

impl Session {
    pub fn new(config: Arc<ClientConfig>, name: ServerName<'static>) -> Result<Self, rustls::Error> {
        let mut connection = ClientConnection::new(config, name)?;
        // A connection has one batch of requests at a time, which bounds its buffers.
        connection.set_buffer_limit(None);
        Ok(Self(Box::new(connection)))
    }

    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    /// Takes bytes from the socket, and appends what they decrypt to, to `plaintext`. Returns what was negotiated if
    /// they finish the handshake.
    pub fn receive(&mut self, mut bytes: &[u8], plaintext: &mut Vec<u8>) -> anyhow::Result<Option<Negotiated>> {
        let was_handshaking = self.is_handshaking();
        // rustls takes nothing after a `close_notify`.
        while !bytes.is_empty() && self.0.read_tls(&mut bytes)? > 0 {
            self.0.process_new_packets()?;
            let mut reader = self.0.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let len = chunk.len();
                plaintext.extend_from_slice(chunk);
                reader.consume(len);
            }
        }
        Ok(if was_handshaking && !self.is_handshaking() { self.negotiated() } else { None })
    }

    fn negotiated(&self) -> Option<Negotiated> {
        Some(Negotiated {
            kind: self.0.handshake_kind()?,
            version: self.0.protocol_version()?,
            group: self.0.negotiated_key_exchange_group().map(|group| group.name()),
            cipher: self.0.negotiated_cipher_suite()?.suite(),
        })
    }

    /// What is queued during the handshake leaves together with the client's last handshake message.
    pub fn queue(&mut self, plaintext: &[u8]) {
        self.0.writer().write_all(plaintext).expect("the buffer has no limit");
    }

    pub fn has_output(&self) -> bool {
        self.0.wants_write()
    }

    pub fn take_output(&mut self, out: &mut Vec<u8>) {
        while self.0.wants_write() {
            self.0.write_tls(out).expect("a Vec takes any write");
        }
    }
}
