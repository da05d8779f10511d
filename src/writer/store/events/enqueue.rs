//! Adding events to the outbox, in the transaction that causes them.

use super::subscribers::{owner_names, subscribers};
use crate::writer::model::{NewEvent, QueuedEvent, SinkId};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::rows::column;

/// A row is delivered or dropped as a whole. It ends with the event that takes it past either of these.
const ROW_EVENTS_MAX: i32 = 100;
const ROW_BYTES_TARGET: usize = 32 * 1024;

/// Queues each event for the sinks and tails that want it. Call it once, just before the commit: it locks a row for each
/// of them, in the order of their ids.
pub async fn enqueue(connection: &mut Connection, mut events: Vec<NewEvent>) -> Result<(), StoreError> {
    if events.is_empty() {
        return Ok(());
    }
    let names = owner_names(connection, column(&events, |new| new.owner.0)).await?;
    for new in &mut events {
        new.event.owner = names.get(&new.owner.0).cloned();
    }

    for subscriber in subscribers(connection).await? {
        let mut wanted = column(&events, |new| &new.event);
        wanted.retain(|event| subscriber.wants(event.event_type, event.domain, event.owner.as_deref(), &event.tags));
        append(connection, subscriber.id, &wanted).await?;
    }
    Ok(())
}

async fn append(connection: &mut Connection, sink: SinkId, events: &[&QueuedEvent]) -> Result<(), StoreError> {
    if events.is_empty() {
        return Ok(());
    }
    let (mut offsets, mut counts, mut arrays) = (Vec::<i64>::new(), Vec::<i32>::new(), Vec::<String>::new());
    for (offset, event) in (0..).zip(events) {
        let json = serde_json::to_string(event).expect("an event is plain data");
        match counts.last_mut().zip(arrays.last_mut()) {
            Some((count, array)) if *count < ROW_EVENTS_MAX && array.len() < ROW_BYTES_TARGET => {
                *count += 1;
                array.extend([",", &json]);
            }
            _ => {
                offsets.push(offset);
                counts.push(1);
                arrays.push(json);
            }
        }
    }

    let sql = "WITH reserved AS (
                   INSERT INTO event_outbox_ends VALUES ($1, $2) ON CONFLICT (sink_id)
                   DO UPDATE SET next_position = event_outbox_ends.next_position + $2 RETURNING next_position - $2 AS start)
               INSERT INTO event_outbox (sink_id, first_position, event_count, events)
               SELECT $1, start + skipped, event_count, '[' || events || ']'
               FROM reserved, unnest($3, $4, $5) AS given (skipped, event_count, events)";
    connection.query(sql, &[&sink.0, &(events.len() as i64), &offsets, &counts, &arrays]).await.map(drop)
}

impl Store {
    /// Adds an edge's clicks to a tail's outbox. Returns false, and adds none, if `events_max` events are waiting.
    pub async fn enqueue_for_tail(
        &self,
        tail: SinkId,
        events: &[QueuedEvent],
        events_max: i64,
    ) -> Result<bool, StoreError> {
        let mut connection = self.events.get().await?;
        let sql = "SELECT coalesce(sum(event_count), 0) < $2 FROM event_outbox WHERE sink_id = $1";
        let has_room = connection.query(sql, &[&tail.0, &events_max]).await?[0].get(0);
        if has_room {
            append(&mut connection, tail, &Vec::from_iter(events)).await?;
        }
        Ok(has_room)
    }
}
