//! Extractors that authenticate a request. A handler says who may call it by which of these it takes.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::authenticate::bearer;
use super::state::App;
use crate::wire::Problem;
use crate::writer::service::auth::{Access, Caller};

async fn authorize(parts: &Parts, app: &App, access: Access) -> Result<Caller, Problem> {
    let caller = app.authenticator.identify(parts, bearer(parts)?).await?;
    app.services.access.check(&caller, access)?;
    Ok(caller)
}

/// Defines an extractor for each named variant of `Access`.
macro_rules! extractors {
    ($($name:ident),*) => {$(
        pub struct $name(#[allow(dead_code, reason = "some handlers need only the check")] pub Caller);

        impl FromRequestParts<Arc<App>> for $name {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
                authorize(parts, app, Access::$name).await.map(Self)
            }
        }
    )*};
}

extractors!(Admin, Edge, Member, Creator, Manager, Reader, LinkReader);
