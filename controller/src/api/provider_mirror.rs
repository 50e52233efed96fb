//! The route from which `terraform init` installs the provider. It needs no API key.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use lastrites_model::api::{Code, ErrorBody, Problem};
use utoipa_axum::routes;

use super::download::download;
use super::extract::Path;
use super::{AppState, Routes};
use crate::error::Result;
use crate::service::provider_mirror::{self, MirrorFile};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(download_provider))
}

/// Download the Terraform provider.
///
/// This is Terraform's provider network mirror protocol, with the base path `/v1/providers/`.
#[utoipa::path(get, path = "/v1/providers/{hostname}/{owner}/{type}/{file}", tag = "install",
    params(
        ("hostname" = String, Path, description = "The host of the provider's source address, which may be any."),
        ("owner" = String, Path, description = "The namespace of that address, which may be any."),
        ("type" = String, Path, description = "`lastrites`."),
        ("file" = String, Path, description = "`index.json`, `VERSION.json`, or an archive that one of those names."),
    ),
    responses((status = OK, content_type = "application/octet-stream"), (status = NOT_FOUND, body = ErrorBody)))]
async fn download_provider(
    State(context): AppState,
    Path((_, _, provider_type, file)): Path<(String, String, String, String)>,
) -> Result<Response> {
    match provider_mirror::get(context, &provider_type, file).await? {
        MirrorFile::Json(document) => Ok(Json(document).into_response()),
        MirrorFile::Zip(archive) => {
            let file = archive.file.try_clone().map_err(|error| Problem::new(Code::Internal, error.to_string()))?;
            Ok(download(file, archive.bytes, "application/zip"))
        }
    }
}
