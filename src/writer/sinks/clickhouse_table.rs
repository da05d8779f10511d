//! Inserting events into a ClickHouse table.
//!
//! Rows go as JSON, which ClickHouse matches to columns by name and converts to their types. So a table may leave out
//! columns, or choose other types for them.

use std::time::Duration;

use clickhouse::error::Error;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;

use super::batches::{CONNECT_TIMEOUT, REQUEST_TIMEOUT, Receiver, Reply, SinkError};
use crate::link::time::Time;
use crate::wire::event::{Event, EventId};
use crate::writer::model::SinkConnection;

/// A request with several events is no larger than this.
const BODY_BYTES_MAX: usize = 16 * 1024 * 1024;
/// Older servers close a connection that has been idle for 3 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// The errors that blame one row's value: TOO_LARGE_STRING_SIZE, FUNCTION_THROW_IF_VALUE_IS_NON_ZERO,
/// VIOLATED_CONSTRAINT, CANNOT_PARSE_IPV4, CANNOT_PARSE_IPV6 and UNKNOWN_ELEMENT_OF_ENUM. Other errors in parsing
/// mean that a column has the wrong type, so every row would fail, and the events wait until the table is mended.
const REFUSAL_CODES: [u32; 6] = [131, 395, 469, 675, 676, 691];

pub struct ClickhouseTable {
    client: clickhouse::Client,
    insert: String,
}

impl ClickhouseTable {
    pub fn new(
        origin: &str,
        database: &str,
        table: &str,
        connection: &SinkConnection,
        tls: rustls::ClientConfig,
    ) -> Self {
        // The crate's own HTTP client takes no private CA, and panics on a system without CA certificates.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = hyper_rustls::HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector);

        let mut client = clickhouse::Client::with_http_client(http)
            .with_url(origin)
            .with_compression(clickhouse::Compression::None)
            .with_product_info("carom", env!("CARGO_PKG_VERSION"))
            .with_setting("input_format_skip_unknown_fields", "1")
            .with_setting("date_time_input_format", "best_effort");
        if let Some(username) = &connection.username {
            client = client.with_user(username);
        }
        if let Some(password) = &connection.password {
            client = client.with_password(password);
        }
        Self { client, insert: format!("INSERT INTO `{database}`.`{table}` FORMAT JSONEachRow") }
    }
}

impl Receiver for ClickhouseTable {
    const EVENTS_PER_REQUEST: usize = 20_000;

    async fn send(&self, _: u128, events: &[Event<'_>]) -> Result<Reply, SinkError> {
        let mut body = Vec::with_capacity(events.len() * 320);
        for event in events {
            serde_json::to_writer(&mut body, &Row::of(event)).expect("a row is plain data");
            body.push(b'\n');
            if body.len() > BODY_BYTES_MAX && events.len() > 1 {
                return Ok(Reply::Refused("the request is too large".into()));
            }
        }

        // The crate ends a request only when its own timeout fires. In a task, that happens even if the caller has gone.
        let timeout = Some(REQUEST_TIMEOUT);
        let mut insert = self.client.insert_formatted_with(&self.insert).with_timeouts(timeout, timeout);
        let inserted = tokio::spawn(async move {
            insert.send(body.into()).await?;
            insert.end().await
        });

        match inserted.await.map_err(|_| SinkError::new("the writer is stopping"))? {
            Ok(()) => Ok(Reply::Accepted),
            Err(Error::TimedOut) => Err(SinkError::timed_out()),
            Err(Error::BadResponse(text)) if is_too_large_for_proxy(&text) => {
                Ok(Reply::Refused("a proxy in front of ClickHouse answered 413: the request is too large".into()))
            }
            Err(Error::BadResponse(text)) => {
                // After its first line, or one of these phrases, a message quotes the rows.
                let ends = ["\n", " before: ", " Column values: "].into_iter().filter_map(|phrase| text.find(phrase));
                let summary = &text[..ends.min().unwrap_or(text.len())];
                let answer = format!("ClickHouse answered: {summary}");
                if is_refusal(summary) { Ok(Reply::Refused(answer)) } else { Err(SinkError::new(answer)) }
            }
            Err(error) => {
                Err(SinkError::new(format!("cannot reach ClickHouse: {}", anyhow::Error::new(error).root_cause())))
            }
        }
    }
}

/// The crate gives a response's body, and its status only if the body is empty.
fn is_too_large_for_proxy(text: &str) -> bool {
    let phrases = ["Entity Too Large", "Payload Too Large", "Content Too Large"];
    !text.starts_with("Code: ") && phrases.iter().any(|phrase| text.contains(phrase))
}

fn is_refusal(message: &str) -> bool {
    let code = message.strip_prefix("Code: ").and_then(|rest| rest.split(['.', ',']).next()?.parse().ok());
    // Older servers have no code of their own for a value that an `Enum` lacks.
    code.is_some_and(|code| REFUSAL_CODES.contains(&code) || message.contains("Unknown element '"))
}

/// An event without its nulls, which older servers refuse. A column whose field is absent gets its default.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Row<'a> {
    id: EventId,
    r#type: &'a str,
    time: Time,
    short_code: &'a str,
    domain: Option<&'a str>,
    owner: Option<&'a str>,
    tags: &'a [String],
    url: Option<&'a str>,
    referrer: Option<&'a str>,
    country: Option<&'a str>,
    device: Option<&'a str>,
    browser: Option<&'a str>,
    os: Option<&'a str>,
    bot: u8,
    ip: Option<&'a str>,
    user_agent: Option<&'a str>,
    referrer_url: Option<&'a str>,
}

impl<'a> Row<'a> {
    fn of(event: &Event<'a>) -> Self {
        let Event { id, event_type, time, short_code, domain, owner, tags, url, click } = *event;
        let click = click.unwrap_or_default();
        Self {
            id,
            r#type: event_type,
            time,
            short_code,
            domain,
            owner,
            tags,
            url,
            referrer: click.referrer,
            country: click.country,
            device: click.device,
            browser: click.browser,
            os: click.os,
            bot: click.bot.into(),
            ip: click.ip,
            user_agent: click.user_agent,
            referrer_url: click.referrer_url,
        }
    }
}
