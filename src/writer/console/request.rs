//! A request to the console, with its caller, query and form.

use std::sync::{Arc, OnceLock};

use axum::extract::{FromRequest, Request};
use axum::http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use hmac::{Hmac, KeyInit, Mac};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::Sha512;

use super::fields::{Fields, NONCE_CHARS, NONCE_FIELD, ZONE_FIELD, url_with_query};
use super::layout::{ErrorPage, KnownNavigation, confirmation, document, status};
use super::navigation::navigation;
use super::times::Zone;
use crate::config::Secret;
use crate::wire::Problem;
use crate::writer::error::ServiceError;
use crate::writer::service::Services;
use crate::writer::service::auth::keys::generate;
use crate::writer::service::auth::{Access, Caller, Identity};
use crate::writer::web::authenticate::session;
use crate::writer::web::extract::RawBody;
use crate::writer::web::state::App;

/// The part of a query that says which link, opens it for someone who has not signed in, and holds the query of the
/// list that it was opened from.
pub const LINK_PARAMS: [&str; 4] = ["code", "domain", "token", "back"];
/// console.js keeps the browser's time zone in this cookie.
const ZONE_COOKIE: &str = "carom_timezone";
/// Carries a confirmation across a redirect. In a URL, anyone could write one and send it to an admin.
const CONFIRMATION_COOKIE: &str = "carom_done";
/// Percent-encoded, this many characters still fit in a cookie.
const CONFIRMATION_CHARS_MAX: usize = 300;
const COOKIE_BYTES_MAX: usize = 3900;

/// Where a request without a session leaves its form, so that the sign-in page can keep what was typed.
#[derive(Clone, Default)]
pub struct UnsentForm(pub Arc<OnceLock<Fields>>);

pub struct ConsoleRequest {
    pub app: Arc<App>,
    pub services: Arc<Services>,
    pub caller: Caller,
    pub query: Fields,
    pub form: Fields,
    pub parts: Parts,
    /// The zone that the sent form was shown in, or else the browser's, or else UTC.
    pub zone: Zone,
    /// The name of the signed-in key's owner.
    pub owner_name: Option<String>,
}

fn cookie<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    let headers = parts.headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
    headers.flat_map(|header| header.split(';')).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

fn confirmation_cookie(value: &str, seconds: u32) -> String {
    format!("{CONFIRMATION_COOKIE}={value}; Path=/-/; Max-Age={seconds}; HttpOnly; SameSite=Lax")
}

/// `cookie` has a message, and may go on with `&` and the address of a deleted link's page.
fn confirmation_in(cookie: &str) -> Markup {
    let mut pieces = cookie.split('&').map(|piece| percent_decode_str(piece).decode_utf8_lossy());
    let message = confirmation(&pieces.next().unwrap_or_default());
    let Some(page) = pieces.next().filter(|page| page.starts_with("/-/link?")) else { return message };
    html! { form.undo method="post" action=(page) { (message) button.quiet name="action" value="restore" { "Undo" } } }
}

pub fn is_upload(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"))
}

impl FromRequest<Arc<App>> for ConsoleRequest {
    type Rejection = ErrorPage;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, ErrorPage> {
        let (parts, body) = request.into_parts();
        let mut query = Fields::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let form = Fields::parse(&RawBody::from_request(Request::from_parts(parts.clone(), body), app).await?.0);
        let mut caller = app.authenticator.identify(&parts, None).await?;
        // Only a link's manage token may be in a URL, never a key.
        if let Some(token) = query.get("token") {
            let token = app
                .services
                .tokens
                .verify(token)
                .ok_or_else(|| Problem::new(404, "this private link is incomplete; copy the whole URL"))?;
            caller.identity = Identity::Token(token);
        } else if let Some(secret) = session(&parts)
            && let Some(key) = app.services.sessions.look_up(secret).await.map_err(ServiceError::from)?
        {
            caller.identity = Identity::Key(key);
        }

        // The console writes no domain in the address of a default domain's link, even for a key with another domain.
        let has_own_domain = caller.own_host(&app.services.settings).await?.is_some();
        if has_own_domain
            && parts.uri.path() != "/-/audit"
            && query.get("code").is_some()
            && query.get("domain").is_none()
        {
            query.0.insert("domain".into(), "default".into());
        }

        let mut owner_name = None;
        if let Some(key) = caller.key() {
            owner_name = Some(app.services.sessions.owner_name(key).await?);
        } else if let Some(UnsentForm(unsent)) =
            parts.extensions.get::<UnsentForm>().filter(|_| !is_upload(&parts.headers))
        {
            unsent.get_or_init(|| form.clone());
        }

        if let Some(KnownNavigation(known)) = parts.extensions.get::<KnownNavigation>() {
            known.get_or_init(|| navigation(&caller, owner_name.as_deref(), parts.uri.path()));
        }

        let zones = [form.get(ZONE_FIELD), cookie(&parts, ZONE_COOKIE)];
        let zone = zones.into_iter().find_map(|name| Zone::named(name?).ok()).unwrap_or(Zone::UTC);
        Ok(Self { app: app.clone(), services: app.services.clone(), caller, query, form, parts, zone, owner_name })
    }
}

impl ConsoleRequest {
    /// The caller, if they have this access.
    pub fn require(&self, access: Access) -> Result<&Caller, ServiceError> {
        self.services.access.check(&self.caller, access)?;
        Ok(&self.caller)
    }

    /// Whether the caller may change the links that they see. A reader may not.
    pub fn may_edit(&self) -> bool {
        self.require(Access::Manager).is_ok()
    }

    /// Makes the rest of this request that of a session which has just begun.
    pub async fn enter_session(&mut self, secret: &str) -> Result<(), ServiceError> {
        if let Some(key) = self.services.sessions.look_up(secret).await? {
            self.owner_name = Some(self.services.sessions.owner_name(&key).await?);
            self.caller.identity = Identity::Key(key);
        }
        Ok(())
    }

    /// A page, which has the status of the problem that it shows, if any. It begins with what `done` had to say.
    pub fn page(&self, title: &str, problem: Option<&Problem>, content: Markup) -> Response {
        let done = cookie(&self.parts, CONFIRMATION_COOKIE);
        let content = html! {
            @if let Some(text) = done.filter(|_| self.parts.method == Method::GET && problem.is_none()) {
                (confirmation_in(text))
            }
            (content)
        };
        let navigation = navigation(&self.caller, self.owner_name.as_deref(), self.parts.uri.path());

        let forget_done = AppendHeaders(done.map(|_| (SET_COOKIE, confirmation_cookie("", 0))));
        (problem.map_or(StatusCode::OK, status), forget_done, document(title, navigation, content)).into_response()
    }

    /// Answers a form that succeeded: redirects to `url`, whose page shows `message` once.
    pub fn done(&self, url: &str, message: &str) -> Response {
        let message = format!("{message:.CONFIRMATION_CHARS_MAX$}");
        let value = utf8_percent_encode(&message, NON_ALPHANUMERIC).to_string();
        ([(SET_COOKIE, confirmation_cookie(&value, 60))], Redirect::to(url)).into_response()
    }

    /// Like `done`, with a button that restores the deleted link whose page is at `link_page`.
    pub fn done_with_undo(&self, url: &str, message: &str, link_page: &str) -> Response {
        let value = [message, link_page].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()).join("&");
        if value.len() > COOKIE_BYTES_MAX {
            return self.done(url, message);
        }
        ([(SET_COOKIE, confirmation_cookie(&value, 60))], Redirect::to(url)).into_response()
    }

    /// Identifies one submission of a form: the same if the form is sent twice, and different once the page is loaded
    /// again or a value is changed. The nonce keeps anyone else from guessing it. `None` if the form has no nonce.
    pub fn submission(&self) -> Option<String> {
        self.form.get(NONCE_FIELD).filter(|nonce| nonce.len() == NONCE_CHARS)?;
        Some(url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.form.0).finish())
    }

    /// Derives a new key or session secret. Sending the form again derives the same secret, so it need not be stored.
    /// `parent` is a secret that came with the request, and of which the database has only a hash.
    pub fn derive_secret(&self, parent: &str) -> Secret {
        const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

        let Some(submission) = self.submission() else { return generate() };
        let mac = Hmac::<Sha512>::new_from_slice(parent.as_bytes()).expect("HMAC takes a key of any length");
        let bytes = mac.chain_update(submission).finalize().into_bytes();
        let text: String = bytes[..40].iter().map(|&byte| char::from(ALPHABET[usize::from(byte) % 62])).collect();
        format!("carom_{text}").as_str().into()
    }

    /// A URL from the form, written as it would be stored. One that would be refused is left as it was typed.
    pub fn normalized_url(&self, name: &str) -> Option<String> {
        let typed = self.form.get(name)?;
        Some(self.services.links.normalize_destination(typed).unwrap_or_else(|| typed.into()))
    }

    /// `path`, with these fields of this request's query.
    pub fn url_keeping(&self, path: &str, names: &[&str]) -> String {
        url_with_query(path, names.iter().map(|&name| (name, self.query.get(name))))
    }
}
