//! The status that each edge has reported.

use super::pools::Store;
use super::postgres::{Param, StoreError};
use super::rows::{column, time_of};
use crate::wire::api::{Edge, EdgeState};
use crate::wire::feed::FeedRequest;
use crate::wire::fetch::EdgeUsage;

/// An SQL condition: the edge is following the feed and has reported recently. Edges report every two seconds.
pub const IS_LIVE: &str = "state = 'following' AND seen_at > now() - interval '10 seconds'";

impl Store {
    /// Records an edge's state and cursor. Returns whether an admin has allowed the edge to discard its newest commit.
    pub async fn report_edge(&self, edge: &FeedRequest, state: EdgeState) -> Result<bool, StoreError> {
        // This write does not wait for a standby. Otherwise a missing standby would delay the feed a second time.
        let sql = "INSERT INTO edges (id, name, state, rev, nonce, seen_at, is_bounded, hits, fetches, evictions, knows_countries)
                   SELECT $1, $2, $3, $4, $5, now(), $6, $7, $8, $9, $10 FROM set_config('synchronous_commit', 'off', true)
                   ON CONFLICT (id) DO UPDATE
                   SET (name, state, rev, nonce, seen_at, is_bounded, hits, fetches, evictions, knows_countries)
                       = ($2, $3, $4, $5, now(), $6, $7, $8, $9, $10)
                   RETURNING coalesce(nonce = dismissed_nonce, false)";
        let (state, rev) = (state.to_string(), edge.cursor.rev as i64);
        let nonce = edge.cursor.latest_head.map(|head| head.nonce);
        let is_bounded = edge.usage.is_some_and(|usage| usage.is_bounded);
        let knows_countries = edge.usage.is_some_and(|usage| usage.knows_countries);
        let count = |of: fn(EdgeUsage) -> u64| edge.usage.map(|usage| of(usage).try_into().unwrap_or(i64::MAX));
        let (hits, fetches, evictions) =
            (count(|usage| usage.hits), count(|usage| usage.fetches), count(|usage| usage.evictions));

        let params: [&dyn Param; _] =
            [&edge.id, &edge.name, &state, &rev, &nonce, &is_bounded, &hits, &fetches, &evictions, &knows_countries];
        Ok(self.feed.query(sql, &params).await?[0].get(0))
    }

    /// Whether any edge that has reported lately can tell a visitor's country.
    pub async fn edges_know_countries(&self) -> Result<bool, StoreError> {
        let sql = "SELECT FROM edges WHERE knows_countries AND seen_at > now() - interval '1 minute' LIMIT 1";
        Ok(!self.requests.query(sql, &[]).await?.is_empty())
    }

    pub async fn edges(&self) -> Result<Vec<Edge>, StoreError> {
        let sql = "SELECT id, name, seen_at,
                       CASE WHEN state IN ('following', 'syncing') AND seen_at <= now() - interval '10 seconds' THEN 'away'
                            WHEN nonce = dismissed_nonce THEN 'syncing' ELSE state END,
                       coalesce((SELECT extract(epoch FROM now() - committed_at) FROM feed_heads WHERE rev > edges.rev ORDER BY rev LIMIT 1), 0)::float8,
                       is_bounded, round(hits / nullif(hits::numeric + fetches, 0), 4)::float8, fetches, evictions
                   FROM edges ORDER BY name, id";
        Ok(column(&self.requests.query(sql, &[]).await?, |row| Edge {
            id: row.get(0),
            name: row.get(1),
            seen_at: time_of(row.get(2)),
            state: row.get::<_, &str>(3).parse().expect("a stored state is known"),
            lag_seconds: (row.get::<_, f64>(4).max(0.0) * 1000.0).round() / 1000.0,
            bounded: row.get(5),
            hit_ratio: row.get(6),
            fetches: row.get::<_, Option<i64>>(7).map(|count| count as u64),
            evictions: row.get::<_, Option<i64>>(8).map(|count| count as u64),
        }))
    }

    /// Allows an edge that is ahead or foreign to discard its table. Returns false if there is no such edge.
    pub async fn dismiss_edge(&self, id: &str) -> Result<bool, StoreError> {
        let sql =
            "UPDATE edges SET dismissed_nonce = nonce WHERE id = $1 AND state IN ('ahead', 'foreign') RETURNING true";
        Ok(!self.requests.commit(sql, &[&id]).await?.is_empty())
    }
}
