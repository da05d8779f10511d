//! The parts of the OpenAPI document that no one handler owns.

use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder};
use utoipa::{IntoParams, OpenApi, PartialSchema};

use super::downloads;
use crate::wire::Problem;
use crate::wire::api::Line;

#[derive(OpenApi)]
#[openapi(info(title = "Carom"), components(schemas(Problem, Line)), security(("key" = [])))]
struct BaseDocument;

pub fn base_document() -> utoipa::openapi::OpenApi {
    let mut base_document = BaseDocument::openapi();
    base_document
        .components
        .get_or_insert_default()
        .add_security_scheme("key", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    base_document
}

/// Describes the `If-Match` header of the operations that take one.
pub struct IfMatchHeader;

impl IntoParams for IfMatchHeader {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let header = ParameterBuilder::new()
            .name("If-Match")
            .parameter_in(ParameterIn::Header)
            .description(Some(
                "An `ETag` of the link, with its quotes. The request fails if the link has changed since.",
            ))
            .schema(Some(String::schema()));
        vec![header.build()]
    }
}

/// Adds the errors that any operation may return.
pub fn finish(mut document: utoipa::openapi::OpenApi) -> String {
    let errors = [
        ("4XX", "The request was refused; `detail` says what to change."),
        ("503", "The database or a writer is unavailable; see Retry-After."),
    ];
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            for response in operation.responses.responses.values_mut() {
                if let RefOr::T(response) = response {
                    downloads::describe(response);
                }
            }
            for (status, meaning) in errors {
                let problem = Content::new(Some(Ref::from_schema_name("Problem")));
                operation.responses.responses.insert(
                    status.into(),
                    ResponseBuilder::new().description(meaning).content("application/problem+json", problem).into(),
                );
            }
        }
    }
    document.to_pretty_json().expect("the document is plain data")
}
