//! Reading an edge's table as the lines that recovery after a restore takes.

use std::collections::HashMap;

use anyhow::ensure;

use crate::link::time::Time;
use crate::link::{Domain, DomainId, LinkOptions};
use crate::table::entries::Entries;
use crate::table::{SHARDS, TableInspector};
use crate::wire::api::{TableDomain, TableEdge, TableLine, TableLink};
use crate::wire::feed::{Entry, EntryValue};
use crate::wire::routing::{Prefix, Routing};
use crate::wire::{Guard, Provenance, Record};

/// Passes each line to `take`, in the order in which recovery needs them. If some shards are damaged it passes on
/// the records that can still be read, and then returns an error instead of the final `Edge` line.
pub fn export_table(
    table: &TableInspector,
    edge_id: String,
    mut take: impl FnMut(TableLine) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // Links name their owners by id, and the names are spread over all the shards, so those are read twice.
    let mut entries = Entries::default();
    for shard in 0..SHARDS {
        table.records(shard, |record| entries.add(&record))?;
    }
    let commit = entries.head.map(Into::into);

    // An entry that cannot be read has lost a part to a damaged shard, which is reported below.
    let entries = entries.into_values().filter_map(|json| serde_json::from_slice::<Entry>(&json).ok());
    let (blocks, others): (Vec<Entry>, Vec<Entry>) =
        entries.partition(|entry| matches!(serde_json::from_str(&entry.value), Ok(EntryValue::Block(_))));

    // Blocks come before the domains and links that they close, and domains before the keys that name them.
    for entry in blocks {
        take(TableLine::Entry { entry })?;
    }
    let mut names = Names { hosts: HashMap::new(), owners: HashMap::new() };
    for domain in table.domains()? {
        if domain.id != DomainId::DEFAULT {
            names.hosts.insert(domain.id, domain.host.clone());
        }
        take(TableLine::Domain(domain_line(&domain)))?;
    }
    for entry in others {
        if let Ok(EntryValue::Owner { id, name }) = serde_json::from_str(&entry.value) {
            names.owners.insert(id as u64, name);
        }
        take(TableLine::Entry { entry })?;
    }

    let mut faults = Vec::new();
    for shard in 0..SHARDS {
        let mut taken = Ok(());
        let fault = table.records(shard, |record| {
            if taken.is_ok() && !record.is_auxiliary() {
                taken = take(TableLine::Link(names.link_line(&record)));
            }
        })?;
        taken?;
        faults.extend(fault.map(|fault| format!("shard {shard}: {fault}")));
    }
    ensure!(
        faults.is_empty(),
        "{} of the {SHARDS} shards are damaged; a running edge repairs them by fetching their links from the writer\n{}",
        faults.len(),
        faults.join("\n")
    );
    take(TableLine::Edge(TableEdge { edge: edge_id, commit, bounded: table.manifest.partial.is_some() }))
}

fn time(unix_ms: Option<i64>) -> Option<Time> {
    Time::from_unix_ms(unix_ms?).ok()
}

fn domain_line(domain: &Domain) -> TableDomain {
    let changed_at = time(Some(domain.changed_at_ms).filter(|&ms| ms > 0));
    TableDomain { register: domain.into(), id: domain.id.0, deleted: domain.removed, changed_at }
}

struct Names {
    hosts: HashMap<DomainId, String>,
    owners: HashMap<u64, String>,
}

impl Names {
    fn link_line(&self, record: &Record) -> TableLink {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let known = Provenance::of(record);
        let owner = known.and_then(|known| self.owners.get(&known.owner_id)).cloned();

        let routing = Routing::of(record);
        let options = record.options();
        let routed = routing.and_then(|routing| routing.options());

        // A link that is closed for an unknown reason, or has a restriction that would be lost, needs an admin.
        let guard = Guard::of(record);
        let is_understood =
            routed.is_some() || guard.is_some() || !record.must_understand || known.is_some_and(|known| known.deleted);
        let needs_admin = !is_understood || known.is_none() && record.destination.is_none();
        let state = known.unwrap_or(Provenance { is_alias: true, ..Provenance::default() });
        let LinkOptions { rules, split, expired_url, .. } = routed.unwrap_or_default();
        TableLink {
            short_code: text(record.key.code),
            domain: self.hosts.get(&record.key.domain).cloned(),
            long_url: record
                .destination
                .or(routing.and_then(|routing| routing.long_url))
                .or(state.closed_destination)
                .map(text),
            options: LinkOptions { rules, split, expired_url, forward_path: Prefix::of(record).is_some(), ..options },
            guard,
            disabled: state.disabled || needs_admin,
            locked: state.locked || needs_admin,
            blocked: state.blocked,
            warned: state.warned,
            maker: state.maker,
            deleted: state.deleted,
            erased: state.erased,
            generated: !state.is_alias,
            owner_id: known.filter(|_| owner.is_none()).map(|known| known.owner_id as i64),
            owner,
            rev: known.is_none().then_some(record.rev),
            created_at: time(known.map(|known| known.created_at_ms as i64)),
            changed_at: time(state.changed_at_ms.map(|ms| ms as i64)),
        }
    }
}
