//! What an edge is started with.

use std::path::PathBuf;

use super::writers::KeySource;
use crate::config::{CommonSettings, DataDir, EdgeSettings, Endpoint, TlsSettings};

pub struct Config {
    pub settings: EdgeSettings,
    pub tls: TlsSettings,
    pub common: CommonSettings,
    pub data_dir: DataDir,
    pub writers: Vec<Endpoint>,
    pub key: KeySource,
    /// Where an upgrade finds the new binary.
    pub binary: PathBuf,
}
