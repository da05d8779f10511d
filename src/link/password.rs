//! A link's password, in the only form in which it is stored.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const HASH_BYTES_MAX: usize = 256;
const SCHEMES: [&str; 4] = ["$argon2id$", "$2a$", "$2b$", "$2y$"];

/// An Argon2id hash in the PHC string format, or a bcrypt hash.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct PasswordHash(String);

impl PasswordHash {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid = text.len() <= HASH_BYTES_MAX
            && text.bytes().all(|byte| byte.is_ascii_graphic())
            && SCHEMES.iter().any(|scheme| text.starts_with(scheme));
        // The text is left out of the message, as it may be the password itself.
        if is_valid { Ok(Self(text)) } else { Err("this is not an Argon2id or bcrypt hash".into()) }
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
