//! What a link is made of (codes, destinations, domains and options), and the rules for each. No I/O.

mod canonical;
mod cdn;
mod code;
mod conditions;
mod destination;
mod domain;
mod domain_files;
mod invisible;
mod key;
pub mod labels;
mod options;
mod password;
mod prefix;
mod quote;
mod readable;
mod rule_text;
mod rules;
pub mod spelling;
mod status;
pub mod time;

pub use canonical::Canonical;
pub use cdn::{CacheTag, Cdn};
pub use code::{CODE_BYTES_MAX, Code, CodeError};
pub use conditions::{Conditions, Country, Device, Language, Os, QueryValue};
pub use destination::{DESTINATION_BYTES_MAX, Destination, DestinationError, Schemes};
pub use domain::{Domain, DomainId, HOST_BYTES_MAX, Host, HostError, PublicUrl, bare_host, split_short_url};
pub use domain_files::ServedFile;
pub use key::LinkKey;
pub use options::{CLICK_LIMIT_MAX, LinkOptions, OptionsChange, OptionsError};
pub use password::{PASSWORD_BYTES_MAX, PasswordHash, check_password};
pub use prefix::{PREFIX_SEGMENTS_MAX, prefixes_of};
pub use quote::quoted;
pub use readable::{readable_host, readable_url};
pub use rules::{
    NO_DESTINATION, QUERY_VALUES_MAX, ROUTING_BYTES_MAX, RULES_MAX, Rule, VARIANTS_MAX, Variant, check_rules,
    check_split,
};
pub use status::RedirectStatus;
