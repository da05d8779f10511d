//! `carom events`.

use std::time::Duration;

use clap::{Args, Subcommand};
use reqwest::Method;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::connect::ConnectArgs;
use super::output;
use crate::client::ApiClient;
use crate::wire::Problem;
use crate::wire::api::{NewTail, Tail, TailPage, TailQuery, unknown_owner_warning};
use crate::wire::event::EventType;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Events {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print events as JSON Lines while they happen, until you press Ctrl-C. It needs an admin's key, and no sink
    #[command(after_help = "Example:\n  carom events tail --events link.clicked --tag sms | jq .short_code")]
    Tail(TailArgs),
}

#[derive(Args)]
struct TailArgs {
    /// Only events of these types [default: every type]
    #[arg(long, value_name = "TYPES", value_enum, value_delimiter = ',')]
    events: Option<Vec<EventType>>,

    /// Only this owner's links
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,

    /// Only links with this tag
    #[arg(long)]
    tag: Option<String>,

    /// Only links on this registered host, or on `default`
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,

    /// Stop after this many events
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Events {
    pub async fn run(self) -> anyhow::Result<()> {
        let Action::Tail(TailArgs { events, owner, tag, domain, limit }) = self.action;
        let (api, filter) = (self.connect.client()?, NewTail { events, owner, tag, domain });
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);

        let mut path = None;
        let result = tokio::select! {
            result = follow(&api, &filter, limit.unwrap_or(u64::MAX), &mut path) => result,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        if let Some(path) = path {
            // If this fails, the tail ends by itself.
            let _ = timeout(STOP_TIMEOUT, api.delete(&path)).await;
        }
        result
    }
}

/// Prints `left` events. `current_path` is kept at the API path of the running tail.
async fn follow(
    api: &ApiClient,
    filter: &NewTail,
    mut left: u64,
    current_path: &mut Option<String>,
) -> anyhow::Result<()> {
    loop {
        let tail: Tail = api.fetch(Method::POST, "event-tails", filter).await?;
        let path = current_path.insert(format!("event-tails/{}", tail.id));
        if let Some(owner) = filter.owner.as_ref().filter(|_| tail.owner_is_unknown) {
            eprintln!("carom: {}", unknown_owner_warning(owner));
        }
        eprintln!("Waiting for events. Press Ctrl-C to stop.");

        let (mut cursor, mut dropped) = (None, 0);
        while let Some(page) = read_page(api, path, cursor).await? {
            if page.dropped > dropped {
                eprintln!("carom: {} events came too fast and were left out; add a filter", page.dropped - dropped);
            }
            for event in &page.events {
                output::line(serde_json::to_string(event)?)?;
                left -= 1;
                if left == 0 {
                    return Ok(());
                }
            }

            (cursor, dropped) = (Some(page.cursor), page.dropped);
            if page.events.is_empty() {
                sleep(POLL_INTERVAL).await;
            }
        }
        eprintln!("carom: the tail was not read for too long, so some events may be missing");
    }
}

/// Waits out a server that is down or busy. `None` if the tail has ended.
async fn read_page(api: &ApiClient, path: &str, cursor: Option<i64>) -> anyhow::Result<Option<TailPage>> {
    let mut has_warned = false;
    loop {
        let error = match api.call(api.request(Method::GET, path).query(&TailQuery { cursor })).await {
            Ok(page) => return Ok(Some(page)),
            Err(error) => error,
        };
        match error.downcast_ref::<Problem>().map(|problem| problem.status) {
            Some(404) => return Ok(None),
            None | Some(429 | 500..) => {}
            Some(_) => return Err(error),
        }
        if !std::mem::replace(&mut has_warned, true) {
            eprintln!("carom: {error:#}; trying again");
        }
        sleep(RETRY_INTERVAL).await;
    }
}
