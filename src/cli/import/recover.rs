//! `carom import` of what `carom table export` printed: recovery after a restore.

use std::io::{BufRead, Read};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::Method;

use crate::cli::output;
use crate::client::ApiClient;
use crate::wire::Problem;
use crate::wire::api::{
    RECOVERY_ITEMS_MAX, Recovered, Recovery, RecoveryMode, TABLE_EXPORT_HEADER, TableEdge, TableLine,
};

const CHUNK_BYTES_TARGET: usize = 1 << 20;
/// More than the longest line in a table's export, which describes a key that is limited to 10,000 domains.
const LINE_BYTES_MAX: u64 = 3 << 20;
const TRIES_MAX: u32 = 6;

pub fn is_table_export(text: impl BufRead) -> std::io::Result<bool> {
    let mut first = Vec::new();
    text.take(TABLE_EXPORT_HEADER.len() as u64 + 1).read_until(b'\n', &mut first)?;
    Ok(first.trim_ascii_end() == TABLE_EXPORT_HEADER.as_bytes())
}

/// Returns what changed, and the table's last line if the export is whole.
pub async fn send_all(
    api: &ApiClient,
    mut text: impl BufRead,
    mode: RecoveryMode,
) -> anyhow::Result<(Recovered, Option<TableEdge>)> {
    let (mut chunk, mut chunk_bytes, mut recovered) = (Recovery::default(), 0, Recovered::default());
    let mut line = String::new();
    text.read_line(&mut line)?;

    for number in 2.. {
        line.clear();
        if text.by_ref().take(LINE_BYTES_MAX).read_line(&mut line)? == 0 {
            break;
        }
        if line.trim().is_empty() {
            continue;
        }
        ensure!(chunk.edge.is_none(), "line {number} comes after the end of the table; import each table by itself");
        let Ok(parsed) = serde_json::from_str::<TableLine>(&line) else {
            bail!("line {number} is not a line that `carom table export` prints; export the table again");
        };

        if chunk.items() == RECOVERY_ITEMS_MAX || chunk_bytes >= CHUNK_BYTES_TARGET {
            recovered.add(send(api, &std::mem::take(&mut chunk), mode).await?);
            chunk_bytes = 0;
        }
        chunk.push(parsed);
        chunk_bytes += line.len();
    }
    recovered.add(send(api, &chunk, mode).await?);
    Ok((recovered, chunk.edge))
}

pub async fn run(api: &ApiClient, text: impl BufRead, mode: RecoveryMode, as_json: bool) -> anyhow::Result<()> {
    let (recovered, edge) = send_all(api, text, mode).await?;
    if as_json {
        output::json(&recovered)?;
    } else {
        output::line(format_args!("{}{recovered}", if mode.dry_run { "Dry run, nothing changed. " } else { "" }))?;
    }
    let edge = edge.context(
        "the export is incomplete (its last line is missing), so the edge keeps its table; recover from another edge too, \
         and then run `carom edges dismiss ID`",
    )?;
    if !mode.dry_run {
        let changes = if edge.bounded { "the changes that the bounded" } else { "every change that the" };
        eprintln!("The database now has {changes} edge {} had.", edge.edge);
    }
    Ok(())
}

/// Sends one chunk. The request is idempotent, so it is retried if the writer is unavailable, as during a restart.
async fn send(api: &ApiClient, chunk: &Recovery, mode: RecoveryMode) -> anyhow::Result<Recovered> {
    let mut tries = 1;
    loop {
        let error = match api.call(api.request(Method::POST, "recovery").query(&mode).json(chunk)).await {
            Ok(recovered) => return Ok(recovered),
            Err(error) => error,
        };
        match error.downcast_ref::<Problem>().map(|problem| problem.status) {
            None | Some(503) if tries < TRIES_MAX => tokio::time::sleep(Duration::from_millis(100 << tries)).await,
            Some(401) => bail!(
                "{error}. The backup may be older than this key, or the recovery may have revoked it; \
                 make another with `carom keys create --role admin --database-url URL`, and run this again"
            ),
            _ => return Err(error.context("the recovery stopped, and it is safe to run it again")),
        }
        tries += 1;
    }
}
