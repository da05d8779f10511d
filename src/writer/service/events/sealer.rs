//! Encrypting where a visit to a link with a password or a click limit went. The click's event needs that URL, and it
//! must not be readable on an edge's disk.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::link::DESTINATION_BYTES_MAX;

/// No URL begins with this.
const PREFIX: char = '!';
/// A core keeps `DESTINATION_BYTES_MAX` of the sealed text, which is a third longer, plus the prefix, nonce and tag.
const URL_BYTES_MAX: usize = DESTINATION_BYTES_MAX / 4 * 3 - 32;

pub struct UrlSealer(RandomizedNonceKey);

impl UrlSealer {
    pub fn new(token_key: &[u8]) -> Self {
        let hmac = Hmac::<Sha256>::new_from_slice(token_key).expect("HMAC takes a key of any length");
        let key = hmac.chain_update("sealed URLs of click events").finalize().into_bytes();
        Self(RandomizedNonceKey::new(&AES_256_GCM, &key).expect("the key has 256 bits"))
    }

    pub fn is_sealed(url: &str) -> bool {
        url.starts_with(PREFIX)
    }

    pub fn seal(&self, url: &str) -> String {
        let mut bytes = url.as_bytes()[..url.floor_char_boundary(URL_BYTES_MAX)].to_vec();
        let nonce = self.0.seal_in_place_append_tag(Aad::empty(), &mut bytes).expect("the URL is not too long");
        let nonce: &[u8; NONCE_LEN] = nonce.as_ref();
        bytes.extend_from_slice(nonce);
        format!("{PREFIX}{}", BASE64_STANDARD_NO_PAD.encode(bytes))
    }

    /// `None` if another installation sealed it.
    pub fn open(&self, sealed: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD_NO_PAD.decode(sealed.strip_prefix(PREFIX)?).ok()?;
        let (ciphertext, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
        let url = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), ciphertext).ok()?;
        String::from_utf8(url.to_vec()).ok()
    }
}
