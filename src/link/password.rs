//! A link's password, in the only form in which it is stored.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

pub const PASSWORD_BYTES_MAX: usize = 256;
const HASH_BYTES_MAX: usize = 256;

// Any visitor can make a writer compute an imported hash, so its cost has a bound.
const BCRYPT_COST_MAX: u32 = 12;
const ARGON2_MEMORY_KIB_MAX: u64 = 64 << 10;
/// The memory times the number of passes.
const ARGON2_WORK_KIB_MAX: u64 = 256 << 10;

/// Its output is all zeros, which no known password gives.
const UNMATCHABLE: &str = "$argon2id$v=19$m=8,t=1,p=1$bG9zdC1wYXNzd29yZA$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// Checks a password that is about to be set. The error never quotes it.
pub fn check_password(password: &str) -> Result<(), String> {
    if password.is_empty() {
        Err("the password is empty; to remove one, pass --no-password, or null in the API".into())
    } else if password.len() > PASSWORD_BYTES_MAX {
        Err(format!("the password is longer than {PASSWORD_BYTES_MAX} bytes"))
    } else if password.contains(char::is_control) {
        Err("the password has a line break or another control character, which a visitor could not type".into())
    } else {
        Ok(())
    }
}

/// An Argon2id hash in the PHC string format, or a bcrypt hash.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct PasswordHash(String);

impl PasswordHash {
    /// Takes 19 MiB and tens of milliseconds. Keyboards differ in how they compose an accent, so this uses NFC.
    pub fn compute(password: &str, salt: [u8; 16]) -> Self {
        let hash = Argon2::default().hash_password_with_salt(String::from_iter(password.nfc()).as_bytes(), &salt);
        Self(hash.expect("the salt and the parameters are valid").to_string())
    }

    /// Stands for a password that a restore has lost. It keeps the link closed until another is set.
    pub fn unmatchable() -> Self {
        Self(UNMATCHABLE.into())
    }

    /// As slow as `compute`, or up to about ten times slower for an imported hash.
    pub fn matches(&self, password: &str) -> bool {
        if self.0.starts_with("$argon2id$") {
            let composed = String::from_iter(password.nfc());
            Argon2::default().verify_password(composed.as_bytes(), self.as_str()).is_ok()
        } else {
            bcrypt::verify(password, &self.0).unwrap_or(false)
        }
    }

    /// Tells one hash from another. Without the salt, it is of no use for guessing the password.
    pub fn fingerprint(&self) -> u32 {
        u32::from_le_bytes(*Sha256::digest(&self.0).first_chunk().expect("SHA-256 has 32 bytes"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// `None` if the text is not a whole hash.
fn argon2_is_affordable(text: &str) -> Option<bool> {
    let hash = argon2::PasswordHash::new(text).ok().filter(|hash| hash.salt.is_some() && hash.hash.is_some())?;
    let params = argon2::Params::try_from(&hash).ok()?;
    let memory_kib = u64::from(params.m_cost());
    Some(memory_kib <= ARGON2_MEMORY_KIB_MAX && memory_kib * u64::from(params.t_cost()) <= ARGON2_WORK_KIB_MAX)
}

impl TryFrom<String> for PasswordHash {
    type Error = String;

    // The text is left out of the messages, as it may be the password itself.
    fn try_from(text: String) -> Result<Self, String> {
        let is_affordable = if text.len() > HASH_BYTES_MAX {
            None
        } else if text.starts_with("$argon2id$") {
            argon2_is_affordable(&text)
        } else if ["$2a$", "$2b$", "$2y$"].iter().any(|scheme| text.starts_with(scheme)) {
            let cost = text.parse::<bcrypt::HashParts>().ok().map(|parts| parts.get_cost());
            cost.filter(|&cost| cost >= 4).map(|cost| cost <= BCRYPT_COST_MAX)
        } else {
            None
        };

        match is_affordable {
            Some(true) => Ok(Self(text)),
            Some(false) => Err(format!(
                "the hash costs too much to check on each visit; the limits are a cost of {BCRYPT_COST_MAX} for bcrypt, \
                 and for Argon2id m={ARGON2_MEMORY_KIB_MAX}, with m times t at most {ARGON2_WORK_KIB_MAX}"
            )),
            None => Err("this is not an Argon2id or bcrypt hash".into()),
        }
    }
}

impl std::str::FromStr for PasswordHash {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_matches_however_its_accents_are_composed() {
        let hash: PasswordHash = PasswordHash::compute("caf\u{e9}", [7; 16]).as_str().parse().unwrap();
        assert!(hash.as_str().starts_with("$argon2id$v=19$m=19456,t=2,p=1$"));
        assert!(hash.matches("cafe\u{301}"));
        assert!(!hash.matches("cafe"));
    }

    #[test]
    fn a_costly_or_partial_hash_is_refused() {
        let bcrypt = bcrypt::hash("secret", 4).unwrap();
        let argon2 = |params: &str| UNMATCHABLE.replace("m=8,t=1", params);
        for valid in [UNMATCHABLE.into(), argon2("m=65536,t=4"), bcrypt.replace("$04$", "$12$")] {
            assert!(valid.parse::<PasswordHash>().is_ok(), "{valid}");
        }
        for costly in [argon2("m=65537,t=1"), argon2("m=8,t=4000000000"), bcrypt.replace("$04$", "$13$")] {
            assert!(costly.parse::<PasswordHash>().unwrap_err().contains("costs too much"), "{costly}");
        }
        for partial in ["$argon2id$v=19$m=8,t=1,p=1", &bcrypt[..59], "secret"] {
            assert!(partial.parse::<PasswordHash>().unwrap_err().contains("is not"), "{partial}");
        }
    }
}
