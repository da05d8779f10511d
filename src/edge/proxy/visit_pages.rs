//! The pages on which a visitor enters a link's password, or chooses to use one of its clicks. They need no script.

use maud::{Markup, html};

use crate::http::public_page::{CONTENT_POLICY, document};
use crate::http::response::{NEVER_CACHE, Prepared};
use crate::link::PASSWORD_BYTES_MAX;

/// The hidden field that keeps the page from which the visitor came, for the statistics. The form's own request names
/// only the link.
pub const REFERRER_FIELD: &str = "referrer";
pub const PASSWORD_FIELD: &str = "password";

pub fn prepare(status: u16, retry_after: Option<&str>, title: &str, content: Markup) -> Prepared {
    let mut headers = vec![
        ("Content-Type", "text/html; charset=utf-8"),
        ("Cache-Control", NEVER_CACHE),
        ("Content-Security-Policy", CONTENT_POLICY),
    ];
    headers.extend(retry_after.map(|seconds| ("Retry-After", seconds)));
    Prepared::new(status, &headers, document(title, content))
}

/// The form has no `action`, so it is sent to the URL that was opened, with its path and query.
pub fn page(status: u16, retry_after: Option<&str>, title: &str, referrer: &str, fields: Markup) -> Prepared {
    let form = html! {
        form method="post" {
            input type="hidden" name=(REFERRER_FIELD) value=(referrer);
            (fields)
        }
    };
    prepare(status, retry_after, title, form)
}

fn password_page(status: u16, retry_after: Option<&str>, error: Option<&str>, referrer: &str) -> Prepared {
    let form = html! {
        @if let Some(error) = error { p role="alert" { (error) } } @else { p { "Enter the password to open this link." } }
        label for=(PASSWORD_FIELD) { "Password" }
        input id=(PASSWORD_FIELD) name=(PASSWORD_FIELD) type="password" maxlength=(PASSWORD_BYTES_MAX)
            autocomplete="off" required autofocus;
        button { "Continue" }
    };
    page(status, retry_after, "This link has a password", referrer, form)
}

pub fn ask_for_password(referrer: &str) -> Prepared {
    password_page(200, None, None, referrer)
}

pub fn wrong_password(referrer: &str) -> Prepared {
    password_page(403, None, Some("That is not the password. Check it and try again."), referrer)
}

pub fn too_many_attempts(retry_after_seconds: u64, referrer: &str) -> Prepared {
    let error = "There have been too many attempts. Wait a minute and try again.";
    password_page(429, Some(&retry_after_seconds.to_string()), Some(error), referrer)
}

pub fn ask_to_continue(referrer: &str) -> Prepared {
    let form = html! {
        p { "This link can be opened only a limited number of times." }
        button { "Continue" }
    };
    page(200, None, "Open this link?", referrer, form)
}
