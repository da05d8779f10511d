//! Keeping a form whose session had ended, while its sender signs in again.
//!
//! The server stores nothing, and sends nothing by itself. The fields travel in the sign-in form, and are then shown
//! with a button that sends them. They come only from a POST by one of our pages, so no URL or other site can plant any.

use axum::response::Response;
use maud::{Markup, html};

use super::fields::{Fields, NONCE_FIELD};
use super::request::ConsoleRequest;
use super::wording::{capitalized, field_name};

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
    !matches!(name, NONCE_FIELD | "signed_in") && !name.starts_with("original_")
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
                h1 { "Send what you typed?" }
                p.muted { "You are signed in again. This form has not been sent to " code { (target) } " yet." }
                dl.draft {
                    @for (name, value) in fields.iter().filter(|(name, value)| is_shown(name) && !value.is_empty()) {
                        dt { (capitalized(&field_name(name))) } dd { (format!("{value:.500}")) }
                    }
                }
                @for (name, value) in &fields { input type="hidden" name=(name) value=(value); }
                @for (name, _) in &secrets {
                    div.field {
                        label for=(name) { "Enter the " (field_name(name)) " again" }
                        input id=(name) name=(name) type="password" autocomplete="new-password" required;
                    }
                }
                div.row { button { "Send" } a.button.quiet href=(target) { "Discard" } }
            }
        };
        request.page("Send what you typed?", None, content)
    }
}
