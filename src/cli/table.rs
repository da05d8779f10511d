//! `carom table`: checking or rescuing an edge's table from its files alone, whether or not the edge is running.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::output;
use crate::config::DataDir;
use crate::link::time::Time;
use crate::link::{Domain, DomainId};
use crate::protocol::api::Line;
use crate::table::{Inspection, Record, SHARDS};

#[derive(Args)]
#[command(after_help = "Example:\n  carom table export --data-dir /var/lib/carom-edge | carom import - --overwrite")]
pub struct Table {
    #[command(subcommand)]
    action: Action,

    /// The edge's data directory
    #[arg(long, global = true, value_name = "DIR", env = "CAROM_DATA_DIR", hide_env_values = true)]
    data_dir: Option<PathBuf>,
}

#[derive(Subcommand, PartialEq)]
enum Action {
    /// Check every record and every slot
    Verify,
    /// Print its links as JSON Lines; a table has no titles, tags, owners, creation times or clicks
    Export,
}

impl Table {
    pub fn run(self) -> anyhow::Result<()> {
        let table = Inspection::open(&DataDir::choose(self.data_dir.as_deref())?.table())?;
        let (domains, is_export) = (&table.manifest.domains, self.action == Action::Export);
        let (mut lines, mut links, mut faults) = (Vec::new(), 0, 0);
        let flush = |lines: &mut Vec<u8>| std::io::stdout().write_all(&std::mem::take(lines));
        domains.iter().filter(|_| is_export).for_each(|domain| Line::of_domain(domain).write(&mut lines));
        for shard in 0..SHARDS {
            let fault = table.shard(shard, |record| {
                links += 1;
                if is_export {
                    line_of(record, domains).write(&mut lines);
                }
            })?;
            flush(&mut lines)?;
            faults += fault.inspect(|fault| eprintln!("shard {shard}: {fault}")).into_iter().count();
        }
        ensure!(
            faults == 0,
            "{faults} of the {SHARDS} shards are not whole; a running edge repairs them from the feed"
        );
        if !is_export {
            return output::line(format_args!("{links} links and tombstones, all whole"));
        }
        // Last, so that only a whole export can tell the database that it has all that this edge has.
        Line { edge: Some(table.manifest.edge_id()), ..Line::default() }.write(&mut lines);
        Ok(flush(&mut lines)?)
    }
}

fn line_of(record: Record, domains: &[Domain]) -> Line {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let time = |ms: Option<i64>| Time::from_unix_ms(ms?).ok();
    Line {
        short_code: Some(text(record.key.code)),
        domain: domains
            .iter()
            .find(|domain| domain.id == record.key.domain && domain.id != DomainId::DEFAULT)
            .map(|domain| domain.host.clone()),
        long_url: record.destination.map(text),
        starts_at: time(record.starts_at_ms),
        expires_at: time(record.expires_at_ms),
        redirect_status: Some(record.status),
        forward_query: record.forward_query,
        disabled: record.destination.is_none(),
        ..Line::default()
    }
}
