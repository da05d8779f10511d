//! How many connections, parked requests and buffered bytes one core accepts.

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{EdgeSettings, TlsSettings};

/// Descriptors kept for the table, the spool and connections to writers.
const RESERVED_FILES: usize = 576;

/// The limits of one core.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections_max: usize,
    pub parked_max: usize,
    pub buffered_bytes_max: usize,
    pub proxy_protocol: bool,
}

impl Limits {
    /// Also raises the soft limit on open files to the hard one.
    pub fn new(settings: &EdgeSettings, tls: &TlsSettings, cores: usize) -> anyhow::Result<Self> {
        let hard = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard })
            .context("cannot raise the limit on open files")?;
        // An address such as `:443` has two listeners, one for IPv4 and one for IPv6.
        let reserved = RESERVED_FILES + cores * (2 + 2 * (settings.listen.len() + tls.tls_listen.len()));
        let spare = hard.map_or(usize::MAX, |files| (files as usize).saturating_sub(reserved));
        ensure!(spare > 0, "the edge needs more than {reserved} open files; raise `ulimit -Hn`");
        Ok(Self {
            connections_max: spare.min(settings.connections_max as usize).div_ceil(cores),
            parked_max: settings.parked_max as usize,
            buffered_bytes_max: settings.buffered_bytes_max,
            proxy_protocol: settings.proxy_protocol,
        })
    }
}
