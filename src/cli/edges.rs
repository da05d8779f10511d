//! `carom edges`.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::connect::ConnectArgs;
use super::output;
use crate::wire::api;
use crate::wire::api::{Edge, EdgeState};

const AHEAD: &str = "An edge that is ahead holds changes that the database lacks, so creates are paused. To recover them, run on its machine:
  carom table export --data-dir DIR | carom import - --overwrite
To discard those changes instead: carom edges dismiss ID";
const BOUNDED_AND_AHEAD: &str =
    "A bounded edge holds only some of the changes, so recover from every edge that is ahead before you dismiss any.";
const FOREIGN: &str = "An edge that is foreign holds links from another database, and is still serving them.
If the writer uses the right database, make the edge discard them: carom edges dismiss ID";

#[derive(Args)]
pub struct Edges {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the edges
    List,
    /// Make an edge whose state is `ahead` or `foreign` discard its table and copy the database again. Links that
    /// exist only on that edge are lost
    Dismiss {
        /// The edge's ID, from `carom edges list`
        id: String,
    },
}

impl Edges {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = self.connect.client()?;
        if let Some(Action::Dismiss { id }) = self.action {
            return api.send(api.request(Method::POST, &format!("edges/{id}/dismiss"))).await.map(drop);
        }
        let all: api::Edges = api.get("edges").await?;
        if self.connect.json {
            return output::json(&all);
        }
        let row = |edge: &Edge| {
            let [kind, hit_ratio, fetches, evictions] = edge.usage_cells();
            [
                edge.id.clone(),
                edge.name.clone(),
                edge.state.to_string(),
                format!("{:.1} s", edge.lag_seconds),
                output::time(edge.seen_at),
                kind,
                hit_ratio,
                fetches,
                evictions,
            ]
        };
        let headings = ["ID", "EDGE", "STATE", "LAG", "LAST SEEN", "TABLE", "HIT RATIO", "FETCHES", "EVICTIONS"];
        output::table(headings, all.edges.iter().map(row))?;
        for (state, advice) in [(EdgeState::Ahead, AHEAD), (EdgeState::Foreign, FOREIGN)] {
            if all.edges.iter().any(|edge| edge.state == state) {
                eprintln!("\n{advice}");
            }
        }
        if all.edges.iter().any(|edge| edge.state == EdgeState::Ahead && edge.bounded) {
            eprintln!("\n{BOUNDED_AND_AHEAD}");
        }
        Ok(())
    }
}
