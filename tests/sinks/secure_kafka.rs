//! A stand-in for a broker's TLS and SASL listener, because the mock cluster has neither. It checks the client's
//! certificate and password, and passes all other requests to a mock broker.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::harness::Ca;

pub const USERNAME: &str = "carom";
pub const PASSWORD: &str = "kafka pass,word=1";

const PRODUCE: i16 = 0;
const METADATA: i16 = 3;
const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;
const SASL_AUTHENTICATION_FAILED: u8 = 58;

/// Returns the address that it listens on, which is on the broker's host.
pub fn start(broker: SocketAddr, ca: &Ca) -> SocketAddr {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&ca.root).unwrap()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let own = ca.issue(&[&broker.ip().to_string()]);
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::from_pem_file(&own.key).unwrap();
    let config = Arc::new(builder.with_client_cert_verifier(clients).with_single_cert(vec![own.der()], key).unwrap());

    let listener = TcpListener::bind((broker.ip(), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let client = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            std::thread::spawn(move || serve(client, broker, address));
        }
    });
    address
}

fn serve(mut client: impl Read + Write, broker: SocketAddr, own_address: SocketAddr) -> Option<()> {
    let (mut upstream, mut login) = (TcpStream::connect(broker).ok()?, Login::default());
    loop {
        let request = read_frame(&mut client)?;
        let number = |at: usize| i16::from_be_bytes([request[at], request[at + 1]]);
        let (api, version, correlation_id) = (number(0), number(2), &request[4..8]);
        let body = &request[10 + number(8) as usize..];
        let mut forward = || write_frame(&mut upstream, &request).and_then(|()| read_frame(&mut upstream));

        let response = match api {
            API_VERSIONS if version < 3 => with_sasl_apis(forward()?),
            API_VERSIONS => forward()?,
            SASL_HANDSHAKE => {
                login.mechanism = String::from_utf8(body[2..].into()).ok()?;
                [correlation_id, &[0, 0], &1i32.to_be_bytes(), body].concat()
            }
            SASL_AUTHENTICATE => {
                let reply = login.step(str::from_utf8(&body[4..]).ok()?);
                let error = if reply.is_some() { 0 } else { SASL_AUTHENTICATION_FAILED };
                let (no_message, reply) = ([0xff, 0xff], reply.unwrap_or_default());
                [correlation_id, &[0, error], &no_message, &(reply.len() as i32).to_be_bytes(), reply.as_bytes()]
                    .concat()
            }
            _ if !login.is_done => return None,
            // A null transaction id must be followed by acks = -1, which means all replicas.
            PRODUCE if body[..4] != [0xff; 4] => return None,
            METADATA => advertising(forward()?, broker, own_address),
            _ => forward()?,
        };
        write_frame(&mut client, &response)?;
    }
}

fn read_frame(stream: &mut impl Read) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).ok()?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).ok().map(|()| frame)
}

fn write_frame(stream: &mut impl Write, frame: &[u8]) -> Option<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).ok()
}

/// The response has a correlation id, an error code, a count, and then each API with its least and greatest version.
fn with_sasl_apis(mut response: Vec<u8>) -> Vec<u8> {
    response[9] += 2;
    let added = [SASL_HANDSHAKE, 1, 1, SASL_AUTHENTICATE, 0, 0].map(i16::to_be_bytes);
    [&response[..10], added.as_flattened(), &response[10..]].concat()
}

fn advertising(mut metadata: Vec<u8>, broker: SocketAddr, own_address: SocketAddr) -> Vec<u8> {
    let [old, new] = [broker, own_address]
        .map(|address| [address.ip().to_string().as_bytes(), &i32::from(address.port()).to_be_bytes()].concat());
    let at = metadata.windows(old.len()).position(|bytes| bytes == old).unwrap();
    metadata[at..at + new.len()].copy_from_slice(&new);
    metadata
}

/// The server's side of PLAIN (RFC 4616) and SCRAM (RFC 5802).
#[derive(Default)]
struct Login {
    mechanism: String,
    /// SCRAM's first two messages.
    transcript: Option<String>,
    is_done: bool,
}

impl Login {
    const SALT: &[u8] = b"sixteen of salt.";
    const ITERATIONS: u32 = 4096;

    /// The reply, or `None` if the client has failed.
    fn step(&mut self, message: &str) -> Option<String> {
        let (derivation, mac) = match self.mechanism.as_str() {
            "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            "SCRAM-SHA-512" => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
            _ => {
                self.is_done = message == format!("\0{USERNAME}\0{PASSWORD}");
                return self.is_done.then(String::new);
            }
        };
        let Some(transcript) = &self.transcript else {
            let bare = message.strip_prefix("n,,")?;
            let nonce = bare.strip_prefix(&format!("n={USERNAME},r="))?;
            let reply = format!("r={nonce}server,s={},i={}", BASE64_STANDARD.encode(Self::SALT), Self::ITERATIONS);
            self.transcript = Some(format!("{bare},{reply}"));
            return Some(reply);
        };

        let (without_proof, proof) = message.rsplit_once(",p=")?;
        let signed = format!("{transcript},{without_proof}");
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes()).as_ref().to_vec();
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, Self::ITERATIONS.try_into().ok()?, Self::SALT, PASSWORD.as_bytes(), &mut salted);
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(mac.digest_algorithm(), &client_key).as_ref(), &signed);
        let expected = Vec::from_iter(client_key.iter().zip(signature).map(|(key, signature)| key ^ signature));

        self.is_done = proof == BASE64_STANDARD.encode(expected);
        self.is_done.then(|| format!("v={}", BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &signed))))
    }
}
