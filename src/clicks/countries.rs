//! The country of an address, from an MMDB file.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use maxminddb::{PathElement, Reader};

pub struct Countries(Reader<Vec<u8>>);

impl Countries {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let reader = Reader::open_readfile(path);
        reader.map(Self).with_context(|| format!("--geoip: cannot read {} as an MMDB file", path.display()))
    }

    /// Its two-letter code.
    pub fn of(&self, address: IpAddr) -> Option<&str> {
        self.0.lookup(address).ok()?.decode_path(&[PathElement::Key("country"), PathElement::Key("iso_code")]).ok()?
    }
}
