//! What the sinks' forms do.

use axum::response::Response;
use sha2::{Digest, Sha256};

use super::forms;
use super::pages::{LIST_PATH, Outcome, chosen_kind, list_page, sink_page, sink_path};
use crate::wire::Problem;
use crate::wire::api::{Sink, SinkChange};
use crate::writer::console::layout::Page;
use crate::writer::console::request::ConsoleRequest;
use crate::writer::error::ErrorKind;
use crate::writer::service::auth::Access;
use crate::writer::web::authenticate::session;

pub async fn change(request: ConsoleRequest) -> Page {
    request.require(Access::Admin)?;
    let name = request.query.get("name").unwrap_or_default();
    match request.form.get("action") {
        Some("test") => test(&request, name).await,
        Some("remove") => Ok(remove(&request).await?),
        Some(action @ ("save" | "rotate")) => match edit(&request, name, action == "rotate").await {
            Ok(sink) => saved(&request, sink, "The sink is saved.").await,
            Err(problem) => sink_page(&request, name, Outcome::Refused(&problem)).await,
        },
        _ => match add(&request).await {
            Ok(sink) => saved(&request, sink, "The sink is added.").await,
            Err(problem) => list_page(&request, Some(&problem)).await,
        },
    }
}

/// A form that is sent twice derives the same key, so both responses show the secret that is in use.
fn signing_key(request: &ConsoleRequest) -> [u8; 32] {
    let session = session(&request.parts).expect("an admin of the console has a session");
    Sha256::digest(request.derive_secret(session).reveal()).into()
}

async fn add(request: &ConsoleRequest) -> Result<Sink, Problem> {
    let new = forms::new_sink(chosen_kind(request), &request.form)?;
    Ok(request.services.sinks.add(request.caller.actor(), new, signing_key(request)).await?)
}

async fn edit(request: &ConsoleRequest, name: &str, rotates_secret: bool) -> Result<Sink, Problem> {
    let sinks = &request.services.sinks;
    let change = if rotates_secret {
        SinkChange { rotate_secret: Some(true), ..SinkChange::default() }
    } else {
        forms::sink_change(&sinks.read(name).await?, &request.form)?
    };
    Ok(sinks.change(request.caller.actor(), name, change, signing_key(request)).await?)
}

async fn saved(request: &ConsoleRequest, sink: Sink, message: &str) -> Page {
    match &sink.secret {
        Some(secret) => sink_page(request, &sink.name, Outcome::NewSecret(secret)).await,
        None => Ok(request.done(&sink_path(&sink.name), message)),
    }
}

async fn test(request: &ConsoleRequest, name: &str) -> Page {
    match request.services.sinks.test(name).await?.error {
        Some(error) => sink_page(request, name, Outcome::TestFailed(&error)).await,
        None => Ok(request.done(&sink_path(name), "The test event was delivered.")),
    }
}

async fn remove(request: &ConsoleRequest) -> Result<Response, Problem> {
    let name = request.form.get("subject").unwrap_or_default();
    match request.services.sinks.remove(request.caller.actor(), name).await {
        Err(error) if error.kind != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(request.done(LIST_PATH, "The sink is removed.")),
    }
}
