//! What the stages' unit tests share: requests, records, and one core's state over a real table.

use std::sync::Arc;

use crate::edge::shared::Shared;
use crate::http::RequestHead;
use crate::table::{OpenTable, Table};
use crate::wire::Record;

pub const DESTINATION: &str = "https://shop.example/";

pub fn request(method: &str, target: &str) -> String {
    format!("{method} {target} HTTP/1.1\r\nHost: go.example\r\n\r\n")
}

pub fn parse(request: &str) -> RequestHead<'_> {
    RequestHead::parse(request.as_bytes()).unwrap().unwrap()
}

pub fn link(code: &str) -> Record<'_> {
    Record::example(code, DESTINATION)
}

/// An edge with one core and no sockets.
pub struct TestEdge {
    pub shared: Arc<Shared>,
    opened: OpenTable,
    _dir: tempfile::TempDir,
}

impl TestEdge {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let opened = Table::open(dir.path()).unwrap();
        let (shared, _) =
            Shared::new(opened.table.clone(), opened.manifest.get(), &opened.domains, Default::default(), 1, 1)
                .unwrap();
        shared.read_barrier.set_open(true);
        Self { shared: Arc::new(shared), opened, _dir: dir }
    }

    pub fn store(&mut self, record: &Record) {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        let shard = self.opened.table.hash(record.key).shard();
        self.opened.writers[shard].apply(&bytes).unwrap();
    }
}
