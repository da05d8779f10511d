//! One core's redirect path without its sockets, for the allocation test and the micro-benchmarks.

use std::sync::Arc;

use carom::config::CommonSettings;
use carom::edge::Shared;
use carom::edge::serving::{Connection, Context, Layers};
use carom::table::{OpenTable, SHARDS, Table};
use carom::wire::Record;

pub const DESTINATION: &str =
    "https://shop.example/catalogue/item/0123456789abcdef?utm_source=newsletter&utm_campaign=autumn-sale1";

pub struct Core {
    pub shared: Arc<Shared>,
    pub context: Context,
    pub connection: Connection,
    _table: OpenTable,
    #[allow(dead_code, reason = "only one test reads it")]
    pub table_dir: tempfile::TempDir,
}

pub fn code(number: usize) -> String {
    format!("{number:07x}")
}

pub fn link(code: &str) -> Record<'_> {
    Record::example(code, DESTINATION)
}

/// A head of the size and shape that a desktop browser sends.
pub fn request(target: &str) -> Vec<u8> {
    format!(
        "GET {target} HTTP/1.1\r\nHost: go.example\r\n{}Connection: keep-alive\r\n\r\n",
        include_str!("../../loadgen/browser-fields.txt").replace('\n', "\r\n")
    )
    .into()
}

impl Core {
    /// With the links `code(0)` to `code(count - 1)`, and `others`.
    pub fn new(count: usize, others: &[Record]) -> Self {
        Self::with_settings(count, others, CommonSettings::default())
    }

    pub fn with_settings(count: usize, others: &[Record], settings: CommonSettings) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut opened = Table::open(dir.path()).unwrap();
        let mut by_shard = vec![Vec::new(); SHARDS];
        let mut add = |record: &Record| record.encode(&mut by_shard[opened.table.hash(record.key).shard()]);
        (0..count).for_each(|number| add(&link(&code(number))));
        others.iter().for_each(add);
        opened.writers.iter_mut().zip(by_shard).for_each(|(writer, records)| writer.apply(&records).unwrap());
        let shared = Arc::new(
            Shared::new(opened.table.clone(), opened.manifest.get(), &opened.domains, settings, 1, 1).unwrap().0,
        );
        let mut context = Context::new(shared.clone(), 0);
        context.handler.set_time(1_800_000_000_000);
        Self { shared, context, connection: Connection::new(0, Layers::default()), _table: opened, table_dir: dir }
    }

    /// Takes bytes as the loop would, shows `check` what would be sent, and empties the click ring.
    pub fn exchange<T>(&mut self, bytes: &[u8], check: impl FnOnce(&[u8]) -> T) -> T {
        self.connection.receive(bytes, &mut self.context);
        let output = self.connection.take_output(&mut self.context).unwrap_or_default();
        let checked = check(&output);
        self.context.buffers.give_back(output);
        self.connection.sent(&mut self.context);
        for channel in [&self.shared.totals, &self.shared.details] {
            channel.consume_each(|_| {});
        }
        checked
    }
}
