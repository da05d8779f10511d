//! The forms that add a sink and change its connection, and reading them.

use maud::{Markup, html};
use strum::VariantArray;

use crate::wire::Problem;
use crate::wire::api::{NewSink, Sink, SinkChange, SinkKind};
use crate::wire::event::{EventType, PersonalField};
use crate::writer::console::fields::Fields;
use crate::writer::console::widgets::{Form, nonce};

const CONNECTION_FIELDS: [&str; 7] =
    ["url", "username", "password", "authorization", "ca_cert", "client_cert", "client_key"];
const CERTIFICATE_FIELDS: [&str; 3] = ["ca_cert", "client_cert", "client_key"];

pub fn kind_name(kind: SinkKind) -> &'static str {
    match kind {
        SinkKind::Webhook => "Webhook",
        SinkKind::Kafka => "Kafka",
        SinkKind::Clickhouse => "ClickHouse",
    }
}

pub fn event_name(event: EventType) -> &'static str {
    match event {
        EventType::Clicked => "Clicks",
        EventType::Created => "New links",
        EventType::Updated => "Changed links",
        EventType::Deleted => "Deleted links",
    }
}

pub fn personal_field_name(field: PersonalField) -> &'static str {
    match field {
        PersonalField::Ip => "IP address",
        PersonalField::UserAgent => "User agent",
        PersonalField::ReferrerUrl => "Whole referrer",
    }
}

pub fn credential_name(field: &str) -> &str {
    match field {
        "username" => "user name",
        "authorization" => "Authorization header",
        "ca_cert" => "CA certificate",
        "client_cert" => "client certificate",
        "client_key" => "client key",
        other => other,
    }
}

/// A sent form, to be shown again. Password inputs never show their values, but a text area would.
pub fn without_private_key(form: &Fields) -> Fields {
    let mut values = form.clone();
    values.0.remove("client_key");
    values
}

pub fn add_defaults() -> Fields {
    Fields::filled([(EventType::Clicked.into(), Some("on".into()))])
}

pub fn add_form(kind: SinkKind, form: &Form) -> Markup {
    html! {
        form.card #add method="post" action={ "/-/admin/sinks?kind=" (kind) } {
            h2 { "Add a sink" }
            nav aria-label="Kind of sink" {
                @for &other in SinkKind::VARIANTS {
                    a href={ "?kind=" (other) "#add" } aria-current=[(other == kind).then_some("page")] { (kind_name(other)) }
                }
            }
            (nonce())
            div.grid.pairs { (form.field("name", "Name", "text", "sms")) (url_field(kind, form)) }
            @if kind == SinkKind::Clickhouse {
                p.help { "Create the table first, with the SQL that " code { "carom sinks clickhouse-table" } " prints." }
            }
            fieldset.choices {
                legend { "Events" }
                @for &event in EventType::VARIANTS { (form.checkbox(event.into(), event_name(event))) }
            }
            div.grid {
                (form.field("owner", "Only this owner’s links", "text", "any owner"))
                (form.field("tag", "Only this tag", "text", "any tag"))
                (form.field("domain", "Only this domain", "text", "any domain"))
            }
            fieldset.choices {
                legend { "Personal data to send with each click" }
                @for &field in PersonalField::VARIANTS { (form.checkbox(field.into(), personal_field_name(field))) }
            }
            (credential_fields(kind, &[], form))
            (form.other_error(&[&CONNECTION_FIELDS[..], &["name", "owner", "tag", "domain"]].concat()))
            button name="action" value="add" { "Add sink" }
        }
    }
}

pub fn edit_defaults(sink: &Sink) -> Fields {
    Fields::filled([
        ("url", Some(sink.url.clone())),
        ("original_url", Some(sink.url.clone())),
        ("sasl_mechanism", sink.sasl_mechanism.map(|mechanism| mechanism.to_string())),
        ("tls", sink.tls.then(|| "on".into())),
    ])
}

pub fn edit_form(sink: &Sink, target: &str, form: &Form) -> Markup {
    html! {
        form.card method="post" action=(target) {
            h2 { "Connection" }
            p.help { "Events that are waiting are kept, and go to the new address. An empty field keeps its value." }
            input type="hidden" name="original_url" value=[form.values.get("original_url")];
            (url_field(sink.kind, form))
            (credential_fields(sink.kind, &sink.credentials, form))
            @if !sink.credentials.is_empty() {
                div.choices {
                    @for name in sink.credentials.iter().filter(|name| *name != "client_key") {
                        (form.checkbox(&format!("remove_{name}"), &format!("Remove the {}", credential_name(name))))
                    }
                }
            }
            (form.other_error(&CONNECTION_FIELDS))
            button name="action" value="save" { "Save" }
        }
    }
}

fn url_field(kind: SinkKind, form: &Form) -> Markup {
    let example = match kind {
        SinkKind::Webhook => "https://hooks.example/carom",
        SinkKind::Kafka => "kafka://host:9092,host:9092/topic",
        SinkKind::Clickhouse => "http://host:8123/default.carom_events",
    };
    form.field("url", "URL", "text", example)
}

/// `stored` names the credentials that the sink already has.
fn credential_fields(kind: SinkKind, stored: &[String], form: &Form) -> Markup {
    let hint = |name: &str, empty| if stored.iter().any(|set| set == name) { "set, and not shown" } else { empty };
    let is_open = CERTIFICATE_FIELDS.iter().any(|name| form.values.get(name).or(form.error(name)).is_some());
    html! {
        div.grid {
            (form.field("username", "User name", "text", hint("username", "none")))
            (secret_field(form, "password", "Password", hint("password", "none")))
            @match kind {
                SinkKind::Webhook => {
                    (secret_field(form, "authorization", "Or an Authorization header", hint("authorization", "Bearer …")))
                }
                SinkKind::Kafka => {
                    (form.choice("sasl_mechanism", "SASL mechanism", &["plain", "scram-sha-256", "scram-sha-512"]))
                }
                SinkKind::Clickhouse => {}
            }
        }
        @if kind == SinkKind::Kafka { (form.checkbox("tls", "Connect with TLS")) }
        details open[is_open] {
            summary { "Certificates" }
            div.grid {
                (form.text_area("ca_cert", "CA certificate (PEM)", hint("ca_cert", "the system’s")))
                (form.text_area("client_cert", "Client certificate (PEM)", hint("client_cert", "none")))
                (form.text_area("client_key", "Client key (PEM)", hint("client_key", "none")))
            }
        }
    }
}

/// `autocomplete` keeps a browser from filling in the key that it has saved for signing in.
fn secret_field(form: &Form, name: &str, label: &str, hint: &str) -> Markup {
    let is_wrong = form.error(name).is_some();
    html! {
        div.field {
            label for=(name) { (label) }
            input id=(name) name=(name) type="password" autocomplete="new-password" placeholder=(hint)
                aria-invalid=[is_wrong.then_some("true")] aria-describedby=[is_wrong.then(|| format!("{name}-error"))]
                autofocus[is_wrong];
            (form.field_error(name))
        }
    }
}

/// A password may begin or end with a space.
fn untrimmed(form: &Fields, name: &str) -> Option<String> {
    form.0.get(name).filter(|value| !value.is_empty()).cloned()
}

fn ticked<T: VariantArray + Copy + Into<&'static str>>(form: &Fields) -> Vec<T> {
    T::VARIANTS.iter().copied().filter(|&variant| form.get(variant.into()).is_some()).collect()
}

pub fn new_sink(kind: SinkKind, form: &Fields) -> Result<NewSink, Problem> {
    let events = ticked(form);
    if events.is_empty() {
        return Err(Problem::field("events", "tick at least one kind of event"));
    }
    let url = form.text("url").unwrap_or_default();
    let has_username = form.get("username").is_some() || url.contains('@');
    Ok(NewSink {
        name: form.text("name").unwrap_or_default(),
        kind,
        url,
        events: Some(events),
        owner: form.text("owner"),
        tag: form.text("tag"),
        domain: form.text("domain"),
        include: Some(ticked(form)),
        username: form.text("username"),
        password: untrimmed(form, "password"),
        authorization: form.text("authorization"),
        sasl_mechanism: form.parsed("sasl_mechanism", "a mechanism")?.filter(|_| has_username),
        tls: form.get("tls").map(|_| true),
        ca_cert: form.text("ca_cert"),
        client_cert: form.text("client_cert"),
        client_key: form.text("client_key"),
    })
}

pub fn sink_change(sink: &Sink, form: &Fields) -> Result<SinkChange, Problem> {
    let is_removed = |name: &str| form.get(&format!("remove_{name}")).is_some();
    let or_removed = |typed: Option<String>, name: &str| typed.map(Some).or(is_removed(name).then_some(None));
    let url = form.text("url").filter(|url| form.get("original_url") != Some(url.as_str()));
    let username = or_removed(form.text("username"), "username");
    let has_username = username.as_ref().map_or(sink.sasl_mechanism.is_some(), Option::is_some)
        || url.as_ref().is_some_and(|url| url.contains('@'));

    Ok(SinkChange {
        url,
        username,
        password: or_removed(untrimmed(form, "password"), "password"),
        authorization: or_removed(form.text("authorization"), "authorization"),
        sasl_mechanism: form.parsed("sasl_mechanism", "a mechanism")?.filter(|_| has_username).map(Some),
        tls: (sink.kind == SinkKind::Kafka).then(|| form.get("tls").is_some()),
        ca_cert: or_removed(form.text("ca_cert"), "ca_cert"),
        client_cert: or_removed(form.text("client_cert"), "client_cert"),
        client_key: or_removed(form.text("client_key"), "client_cert"),
        rotate_secret: None,
    })
}
