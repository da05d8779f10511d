//! The pages on which a visitor enters a link's password, or chooses to use one of its clicks. They need no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::http::response::{NEVER_CACHE, PAGE_STYLE, Prepared};
use crate::link::PASSWORD_BYTES_MAX;

/// The hidden field that keeps the page from which the visitor came, for the statistics. The form's own request names
/// only the link.
pub const REFERRER_FIELD: &str = "referrer";
pub const PASSWORD_FIELD: &str = "password";

/// A phone zooms in on a field whose text is under 16 pixels.
const FORM_STYLE: &str = "input,button{box-sizing:border-box;width:100%;height:2.9rem;margin-top:.5rem;font:inherit;\
    font-size:16px;border-radius:.55rem}input{padding:0 .7rem;border:1px solid #8a9692}label{display:block;margin-top:1rem}\
    button{margin-top:1rem;border:0;background:#0b7a63;color:#fff;font-weight:600}\
    p[role=alert]{color:light-dark(#b3261e,#ff8a80)}";
/// It has no `form-action`, which browsers would also apply to the redirect that answers the form.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";

/// The form has no `action`, so it is sent to the URL that was opened, with its path and query.
fn page(status: u16, retry_after: Option<&str>, title: &str, referrer: &str, form: Markup) -> Prepared {
    let html = html! {
        (DOCTYPE)
        html lang="en" {
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="robots" content="noindex";
            title { (title) }
            style { (PreEscaped(PAGE_STYLE)) (PreEscaped(FORM_STYLE)) }
            h1 { (title) }
            form method="post" {
                input type="hidden" name=(REFERRER_FIELD) value=(referrer);
                (form)
            }
        }
    };

    let mut headers = vec![
        ("Content-Type", "text/html; charset=utf-8"),
        ("Cache-Control", NEVER_CACHE),
        ("Content-Security-Policy", CONTENT_POLICY),
    ];
    headers.extend(retry_after.map(|seconds| ("Retry-After", seconds)));
    Prepared::new(status, &headers, html.into_string())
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
