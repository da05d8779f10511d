//! A visitor's country: as a CDN names it, or by their address from an MMDB file.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use maxminddb::{PathElement, Reader};

/// Whether a CDN's header names a country. Cloudflare sends XX when it does not know.
pub fn is_country(code: &[u8]) -> bool {
    code.len() == 2 && code.iter().all(u8::is_ascii_uppercase) && code != b"XX"
}

pub struct Countries(Reader<Vec<u8>>);

impl Countries {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let reader = Reader::open_readfile(path);
        reader.map(Self).with_context(|| format!("--geoip: cannot read {} as an MMDB file", path.display()))
    }

    /// The two-letter code of the address's country.
    pub fn of(&self, address: IpAddr) -> Option<&str> {
        // The lookup would allocate an error for this, and a serving loop must not allocate.
        if address.is_ipv6() && self.0.metadata().ip_version == 4 {
            return None;
        }
        self.0.lookup(address).ok()?.decode_path(&[PathElement::Key("country"), PathElement::Key("iso_code")]).ok()?
    }
}
