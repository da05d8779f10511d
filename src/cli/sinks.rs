//! `carom sinks`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::connect::ConnectArgs;
use super::output::{self, or_dash};
use crate::wire::api::{self, NewSink, SaslMechanism, Sink, SinkChange, SinkKind, SinkTest};
use crate::wire::event::{EventType, PersonalField};

const CLICKHOUSE_TABLE: &str = include_str!("../../tuning/clickhouse.sql");

#[derive(Args)]
#[command(after_help = "Examples:
  carom sinks add sms https://hooks.example/carom --events link.clicked --tag sms
  carom sinks add stream kafka://kafka1:9092,kafka2:9092/clicks
  carom sinks add warehouse http://clickhouse:8123/default.carom_events --kind clickhouse
  carom sinks test sms")]
pub struct Sinks {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the sinks, with the lag, drops and last error of each
    List,
    /// Show a sink's settings and status
    Show {
        /// The sink's name
        name: String,
    },
    /// Add a sink. For a webhook, print its signing secret, which is not shown again
    Add(Box<Add>),
    /// Change a sink's URL or credentials. The events that wait for it are kept
    Edit(Box<Edit>),
    /// Send a sink one event of the type sink.test, and fail if it is not delivered
    Test {
        /// The sink's name
        name: String,
    },
    /// Remove a sink, and discard the events that wait for it
    Remove {
        /// The sink's name
        name: String,
    },
    /// Print the SQL that creates a ClickHouse table for events
    ClickhouseTable,
}

#[derive(Args)]
struct Add {
    /// A name of letters, digits, `.`, `_` and `-`
    name: String,

    /// A webhook's URL, kafka://HOST:PORT,HOST:PORT/TOPIC, or ClickHouse's http(s)://HOST:PORT/DATABASE.TABLE. If it
    /// holds a secret, give - to read it from a prompt or from standard input
    #[arg(value_name = "URL")]
    address: String,

    /// The kind of sink [default: kafka for a kafka:// URL, or else webhook; clickhouse must be given]
    #[arg(long)]
    kind: Option<SinkKind>,

    /// The types of event to send [default: all]
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    events: Option<Vec<EventType>>,

    /// Send only the events of this owner's links
    #[arg(long)]
    owner: Option<String>,

    /// Send only the events of links with this tag
    #[arg(long)]
    tag: Option<String>,

    /// Send only the events of links on this domain, which may be `default`
    #[arg(long, value_name = "HOST")]
    domain: Option<String>,

    /// Personal data to add to each click
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    include: Option<Vec<PersonalField>>,

    #[command(flatten)]
    credentials: CredentialArgs,
}

#[derive(Args)]
struct Edit {
    /// The sink's name
    name: String,

    /// The sink's new URL, or - to read it from a prompt or from standard input
    #[arg(value_name = "URL")]
    address: Option<String>,

    /// Replace a webhook's signing secret, and print the new one
    #[arg(long)]
    rotate_secret: bool,

    /// Settings to remove
    #[arg(long, value_name = "SETTINGS", value_delimiter = ',')]
    clear: Vec<Setting>,

    #[command(flatten)]
    credentials: CredentialArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Setting {
    Username,
    Password,
    Authorization,
    Tls,
    CaCert,
    /// With its key
    ClientCert,
}

#[derive(Args)]
#[command(next_help_heading = "Authentication")]
struct CredentialArgs {
    /// The user name for ClickHouse, for Kafka's SASL, or for a webhook's basic authentication
    #[arg(long, value_name = "NAME")]
    username: Option<String>,

    /// Read the password from a prompt, or from a line of standard input if that is not a terminal
    #[arg(long, visible_alias = "password-stdin")]
    ask_password: bool,

    /// Read a webhook's Authorization header, such as `Bearer TOKEN`, in the same way
    #[arg(long, visible_alias = "authorization-stdin", conflicts_with_all = ["username", "ask_password"])]
    ask_authorization: bool,

    /// How Kafka checks the password [default: plain]
    #[arg(long, value_name = "NAME")]
    sasl_mechanism: Option<SaslMechanism>,

    /// Connect to Kafka with TLS
    #[arg(long)]
    tls: bool,

    /// PEM certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,

    /// A PEM certificate chain to present to the server
    #[arg(long, value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,

    /// The PEM private key of --client-cert
    #[arg(long, value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
}

impl CredentialArgs {
    fn read(self) -> anyhow::Result<SinkChange> {
        let file = |path: Option<PathBuf>| {
            path.map(|path| std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display())))
                .transpose()
        };
        Ok(SinkChange {
            username: self.username.map(Some),
            password: self.ask_password.then(|| ask("password")).transpose()?.map(Some),
            authorization: self.ask_authorization.then(|| ask("Authorization header")).transpose()?.map(Some),
            sasl_mechanism: self.sasl_mechanism.map(Some),
            tls: self.tls.then_some(true),
            ca_cert: file(self.ca_cert)?.map(Some),
            client_cert: file(self.client_cert)?.map(Some),
            client_key: file(self.client_key)?.map(Some),
            ..SinkChange::default()
        })
    }
}

fn ask(what: &str) -> anyhow::Result<String> {
    let answer = if std::io::stdin().is_terminal() {
        rpassword::prompt_password(format!("The sink's {what}: "))
    } else {
        std::io::stdin().lines().next().unwrap_or(Ok(String::new()))
    };
    let answer = answer.with_context(|| format!("cannot read the {what}"))?;
    ensure!(!answer.is_empty(), "the {what} is empty");
    Ok(answer)
}

fn read_url(argument: String) -> anyhow::Result<String> {
    if argument == "-" { ask("URL") } else { Ok(argument) }
}

impl Add {
    fn request(self) -> anyhow::Result<NewSink> {
        let url = read_url(self.address)?;
        ensure!(
            self.kind.is_some() || !api::resembles_clickhouse_table(&url),
            "the URL looks like a ClickHouse table's; give --kind clickhouse, or --kind webhook if it is not"
        );
        let given = self.credentials.read()?;
        Ok(NewSink {
            name: self.name,
            kind: self.kind.unwrap_or(if url.starts_with("kafka:") { SinkKind::Kafka } else { SinkKind::Webhook }),
            url,
            events: self.events,
            owner: self.owner,
            tag: self.tag,
            domain: self.domain,
            include: self.include,
            username: given.username.flatten(),
            password: given.password.flatten(),
            authorization: given.authorization.flatten(),
            sasl_mechanism: given.sasl_mechanism.flatten(),
            tls: given.tls,
            ca_cert: given.ca_cert.flatten(),
            client_cert: given.client_cert.flatten(),
            client_key: given.client_key.flatten(),
        })
    }
}

impl Edit {
    fn request(self) -> anyhow::Result<SinkChange> {
        let url = self.address.map(read_url).transpose()?;
        let mut change = SinkChange { url, rotate_secret: Some(self.rotate_secret), ..self.credentials.read()? };
        for setting in self.clear {
            match setting {
                Setting::Username => change.username = Some(None),
                Setting::Password => change.password = Some(None),
                Setting::Authorization => change.authorization = Some(None),
                Setting::Tls => change.tls = Some(false),
                Setting::CaCert => change.ca_cert = Some(None),
                Setting::ClientCert => (change.client_cert, change.client_key) = (Some(None), Some(None)),
            }
        }
        Ok(change)
    }
}

fn path(name: &str) -> String {
    format!("sinks/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

impl Sinks {
    pub async fn run(self) -> anyhow::Result<()> {
        let (connect, json) = (|| self.connect.client(), self.connect.json);
        match self.action.unwrap_or(Action::List) {
            Action::ClickhouseTable => output::line(CLICKHOUSE_TABLE.trim_end()),
            Action::List => {
                let list: api::Sinks = connect()?.get("sinks").await?;
                list.sinks.iter().for_each(warn_of_unknown_owner);
                if json { output::json(&list) } else { print_table(list.sinks) }
            }
            Action::Show { name } => {
                let sink: Sink = connect()?.get(&path(&name)).await?;
                warn_of_unknown_owner(&sink);
                if json { output::json(&sink) } else { print_facts(sink) }
            }
            Action::Add(add) => print_saved(connect()?.fetch(Method::POST, "sinks", &add.request()?).await?, json),
            Action::Edit(edit) => {
                let path = path(&edit.name);
                print_saved(connect()?.fetch(Method::PATCH, &path, &edit.request()?).await?, json)
            }
            Action::Test { name } => {
                let api = connect()?;
                let test: SinkTest = api.call(api.request(Method::POST, &format!("{}/test", path(&name)))).await?;
                if json {
                    output::json(&test)?;
                } else if test.delivered {
                    output::line("delivered")?;
                }
                if let Some(error) = test.error {
                    bail!("the test event was not delivered: {error}");
                }
                Ok(())
            }
            Action::Remove { name } => connect()?.delete(&path(&name)).await,
        }
    }
}

fn warn_of_unknown_owner(sink: &Sink) {
    if let Some(owner) = sink.owner.as_ref().filter(|_| sink.owner_is_unknown) {
        eprintln!("carom: {}: {}", sink.name, api::unknown_owner_warning(owner));
    }
}

fn print_saved(sink: Sink, json: bool) -> anyhow::Result<()> {
    warn_of_unknown_owner(&sink);
    match &sink.secret {
        _ if json => output::json(&sink),
        Some(secret) => {
            eprintln!("This is the webhook's signing secret. Keep it now, because it is not shown again.");
            output::line(secret)
        }
        None => print_facts(sink),
    }
}

fn print_table(sinks: Vec<Sink>) -> anyhow::Result<()> {
    let row = |Sink { name, kind, url, status, .. }| {
        [
            name,
            kind.to_string(),
            status.state().into(),
            status.waiting.to_string(),
            format!("{:.0}s", status.lag_seconds),
            status.dropped.to_string(),
            status.refused.to_string(),
            url,
            or_dash(status.last_error_at.map(output::time)),
            or_dash(status.last_error),
        ]
    };
    let headings =
        ["NAME", "KIND", "STATE", "WAITING", "LAG", "DROPPED", "REFUSED", "URL", "LAST ERROR AT", "LAST ERROR"];
    output::table(headings, sinks.into_iter().map(row))
}

fn print_facts(sink: Sink) -> anyhow::Result<()> {
    let status = sink.status;
    output::facts(&[
        ("name", sink.name),
        ("kind", sink.kind.to_string()),
        ("url", sink.url),
        ("events", list(&sink.events)),
        ("owner", or_dash(sink.owner)),
        ("tag", or_dash(sink.tag)),
        ("domain", or_dash(sink.domain)),
        ("include", list(&sink.include)),
        ("credentials", list(&sink.credentials)),
        ("sasl mechanism", or_dash(sink.sasl_mechanism)),
        ("tls", if sink.tls { "yes" } else { "no" }.into()),
        ("created", output::time(sink.created_at)),
        ("state", status.state().into()),
        ("waiting", status.waiting.to_string()),
        ("lag", format!("{:.0}s", status.lag_seconds)),
        ("delivered", status.delivered.to_string()),
        ("dropped", status.dropped.to_string()),
        ("refused", status.refused.to_string()),
        ("last delivery", or_dash(status.last_delivered_at.map(output::time))),
        ("last error", or_dash(status.last_error)),
        ("last error at", or_dash(status.last_error_at.map(output::time))),
    ])
}

fn list(items: &[impl ToString]) -> String {
    or_dash((!items.is_empty()).then(|| Vec::from_iter(items.iter().map(ToString::to_string)).join(", ")))
}
