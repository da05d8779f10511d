//! A small GeoIP database.

use std::collections::BTreeMap;

use maxminddb_writer::Database;
use maxminddb_writer::paths::IpAddrWithMask;
use tempfile::TempDir;

/// It puts 198.51.100.0/24 in France.
pub fn write_mmdb(dir: &TempDir) -> String {
    let (mut countries, path) = (Database::default(), dir.path().join("countries.mmdb"));
    countries.metadata.binary_format_major_version = 2;
    let france = countries.insert_value(BTreeMap::from([("country", BTreeMap::from([("iso_code", "FR")]))])).unwrap();
    countries.insert_node("198.51.100.0/24".parse::<IpAddrWithMask>().unwrap(), france);
    countries.write_to(std::fs::File::create(&path).unwrap()).unwrap();
    path.to_str().unwrap().into()
}
