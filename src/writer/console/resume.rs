//! Keeping a form whose session had ended, while its sender signs in again.
//!
//! The server stores nothing, and sends nothing by itself. The fields travel in the sign-in form, and are then shown
//! with a button that sends them. They come only from a POST by one of our pages, so no URL or other site can plant any.

use axum::response::Response;
use maud::{Markup, html};

use super::bulk::{CONFIRMED_FIELD, FROM_LIST_FIELD, ticked_url};
use super::certificates::RENEW_FIELD;
use super::fields::{Fields, NONCE_FIELD, ZONE_FIELD};
use super::request::ConsoleRequest;
use super::wording::{capitalized, field_name};
use super::{audit, guard, routing};

const TITLE: &str = "Finish what you began?";
/// Begins the name of each kept field in the sign-in form.
const PREFIX: &str = "draft.";
/// Stands for a secret that was typed. A secret is never written into a page, so it is asked for again.
const WITHHELD: &str = "withheld";

pub struct Draft(Fields);

fn is_secret(name: &str) -> bool {
    ["password", "secret", "token", "authorization", "client_key"].iter().any(|word| name.ends_with(word))
        && !name.starts_with("remove_")
}

/// Whether the field is one that a person chose, and not the form's own bookkeeping.
fn is_shown(name: &str) -> bool {
    let own = [NONCE_FIELD, ZONE_FIELD, CONFIRMED_FIELD, FROM_LIST_FIELD, "signed_in", "action", "subject", "version"];
    !own.contains(&name) && !name.starts_with("original_")
}

/// A field's label and value, as people read them.
fn shown(name: &str, value: &str) -> (String, String) {
    if let Some(url) = ticked_url(name) {
        return ("Selected".into(), url);
    }
    let value = match value {
        "on" => "Yes".into(),
        time if name.ends_with("_at") => time.replace('T', " "),
        text => format!("{text:.500}"),
    };
    (capitalized(&field_name(name)), value)
}

/// What sending `form` to `target` does, in words that follow "You were about to".
fn purpose(target: &str, form: &Fields) -> String {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let query = Fields::parse(query.as_bytes());
    let code = query.get("code").or(form.get("code")).unwrap_or_default();
    let (link, subject) = (format!("the link “{code:.200}”"), form.get("subject").unwrap_or_default());

    match (path.trim_start_matches("/-/"), form.get("action").unwrap_or("save")) {
        ("", _) => "make a link".into(),
        ("link", "save") => format!("save the settings of {link}"),
        ("link", routing::ACTION) => format!("save the rules of {link}"),
        ("link", guard::ACTION) => format!("save the password and click limit of {link}"),
        ("link", audit::REVERT_ACTION) => format!("make {link} lead to {subject:.200} again"),
        ("link", verb) => format!("{verb} {link}"),
        ("bulk", verb @ ("delete" | "restore")) => format!("{verb} many links"),
        ("bulk", _) => "change many links".into(),
        ("transfer", _) => "import the file that you checked".into(),
        ("admin/review", decision) => format!("decide on {link}: {}", decision.replace(['_', '-'], " ")),
        ("admin/keys", "remove") => format!("revoke key {subject:.200}"),
        ("admin/keys", _) => "make a key".into(),
        ("admin/domains", _) if form.get(RENEW_FIELD).is_some() => "order a new certificate".into(),
        ("admin/domains", "remove") => format!("remove the domain “{subject:.200}”"),
        ("admin/domains", _) => "save a domain’s settings".into(),
        ("admin/blocklist", "remove") => format!("unblock “{subject:.200}”"),
        ("admin/blocklist", _) => "add an entry to the blocklist".into(),
        ("admin/sinks", "remove") => format!("remove the sink “{subject:.200}”"),
        ("admin/sinks", "test") => "send a test event to a sink".into(),
        ("admin/sinks", "rotate") => "replace a sink’s secret".into(),
        ("admin/sinks", _) => "save a sink".into(),
        (_, "remove") => format!("remove “{subject:.200}”"),
        _ => "send this form".into(),
    }
}

impl Draft {
    pub fn of(form: &Fields) -> Self {
        let mut kept = form.clone();
        for (name, value) in &mut kept.0 {
            if is_secret(name) && !value.is_empty() {
                *value = WITHHELD.into();
            }
        }
        Self(kept)
    }

    /// The draft in a sign-in form. It is empty if the form has none.
    pub fn carried_by(sign_in: &Fields) -> Self {
        let fields =
            sign_in.0.iter().filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?.into(), value.clone())));
        Self(Fields(fields.collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    pub fn hidden_fields(&self) -> Markup {
        html! { @for (name, value) in &self.0.0 { input type="hidden" name={ (PREFIX) (name) } value=(value); } }
    }

    /// Shows the draft, with a button that sends it to `target`.
    pub fn page(&self, request: &ConsoleRequest, target: &str) -> Response {
        let (secrets, fields): (Vec<_>, Vec<_>) =
            self.0.0.iter().partition(|(name, value)| is_secret(name) && !value.is_empty());
        let content = html! {
            form.card.narrow method="post" action=(target) {
                h1 { (TITLE) }
                p.muted { "You are signed in again. You were about to " strong { (purpose(target, &self.0)) } ". Nothing has changed yet." }
                dl.draft {
                    @for (name, value) in fields.iter().filter(|(name, value)| is_shown(name) && !value.is_empty()) {
                        @let (label, text) = shown(name, value);
                        dt { (label) } dd { (text) }
                    }
                }
                @for (name, value) in &fields { input type="hidden" name=(name) value=(value); }
                @for (name, _) in &secrets {
                    div.field {
                        label for=(name) { "Enter the " (field_name(name)) " again" }
                        input id=(name) name=(name) type="password" autocomplete="new-password" required;
                    }
                }
                div.row { button { "Go ahead" } a.button.quiet href=(target) { "Discard" } }
            }
        };
        request.page(TITLE, None, content)
    }
}
