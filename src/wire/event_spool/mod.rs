//! What edges and writers tell each other about events. docs/table-format.md describes the batches.

mod batch;
mod exchange;

pub use batch::{Click, ClickBatch, ClickBatchWriter, ClickRow, Visitor};
pub use exchange::{
    Backoff, DeliveryError, EVENTS_PATH, Receipt, SINKS_PATH, Shipment, SinkRoute, SinksRequest, SinksResponse,
    SpoolReport, SpoolStatus, routes_version,
};
