//! The endpoints for automatic certificates: those of admins, of edges and of the CA.

use axum::http::StatusCode;
use axum::{Extension, Json};

use crate::wire::api::{CertificateQuery, Certificates, HostCertificate};
use crate::wire::{Problem, is_challenge_token};
use crate::writer::web::callers::{Admin, Edge};
use crate::writer::web::extract::{Query, RawBody, Segment};
use crate::writer::web::listen::PrivateConnection;
use crate::writer::web::state::State;

/// List the hosts that get automatic certificates
#[utoipa::path(get, path = "/api/v1/certificates", tag = "certificates", operation_id = "list_certificates", params(CertificateQuery),
    responses((status = 200, description = "A page of hosts, each with its certificate and its last error.", body = Certificates)))]
pub async fn list(app: State, _: Admin, Query(query): Query<CertificateQuery>) -> Result<Json<Certificates>, Problem> {
    Ok(Json(app.services.certificates.list(&query).await?))
}

/// Read the state of a host's certificate
#[utoipa::path(get, path = "/api/v1/certificates/{host}", tag = "certificates", operation_id = "read_certificate", params(("host" = String, Path, example = "default")),
    responses((status = 200, description = "The host's certificate and its last error.", body = HostCertificate)))]
pub async fn read(app: State, _: Admin, Segment(host): Segment) -> Result<Json<HostCertificate>, Problem> {
    Ok(Json(app.services.certificates.read(&host).await?))
}

/// Order a host's certificate now; the response is 429 if the CA's rate limits forbid that
#[utoipa::path(post, path = "/api/v1/certificates/{host}/renew", tag = "certificates", operation_id = "renew_certificate", params(("host" = String, Path, example = "default")),
    responses((status = 202, description = "The order is waiting or in progress. Read the host until its state is `valid` or `failing`.", body = HostCertificate)))]
pub async fn renew(
    app: State,
    _: Admin,
    Segment(host): Segment,
) -> Result<(StatusCode, Json<HostCertificate>), Problem> {
    Ok((StatusCode::ACCEPTED, Json(app.services.certificates.renew(&host).await?)))
}

pub async fn update_edge(
    app: State,
    _: Edge,
    connection: Option<Extension<PrivateConnection>>,
    RawBody(body): RawBody,
) -> Result<Vec<u8>, Problem> {
    let request = postcard::from_bytes(&body).map_err(|_| Problem::new(400, "the request is malformed"))?;
    let update = app.services.tls.update_for(&request, connection.is_some()).await?;
    Ok(postcard::to_stdvec(&update).expect("an update is plain data"))
}

/// Answers an HTTP-01 challenge.
pub async fn challenge(app: State, Segment(token): Segment) -> Result<String, Problem> {
    if is_challenge_token(token.as_bytes())
        && let Some(response) = app.services.certificates.challenge_response(&token).await?
    {
        return Ok(response);
    }
    Err(Problem::new(404, "no certificate order has this challenge"))
}
