//! What Terraform's provider network mirror protocol serves: a list of versions, a version's archives, or one archive.

use std::io;
use std::sync::Arc;

use lastrites_model::api::{Code, Problem};
use serde_json::{Map, Value, json};
use tokio::task::spawn_blocking;

use crate::config::{Archive, ProviderArchives};
use crate::context::Context;

pub(crate) enum MirrorFile {
    Json(Value),
    Zip(Arc<Archive>),
}

pub(crate) async fn get(context: Arc<Context>, provider_type: &str, file: String) -> Result<MirrorFile, Problem> {
    let not_found = || Problem::new(Code::NotFound, "the controller has no such provider or file");
    if provider_type != "lastrites" {
        return Err(not_found());
    }
    let found = spawn_blocking(move || find(&context.providers, &file)).await.unwrap_or_else(|error| Err(error.into()));
    found
        .map_err(|error| Problem::new(Code::Internal, format!("cannot read the provider: {error}")))?
        .ok_or_else(not_found)
}

fn find(archives: &ProviderArchives, file: &str) -> io::Result<Option<MirrorFile>> {
    let listed = archives.list();
    if let Some(archive) = listed.iter().find(|archive| archive.file_name() == file) {
        return Ok(Some(MirrorFile::Zip(archives.open(archive)?)));
    }
    let (key, entries) = match file.strip_suffix(".json") {
        Some("index") => ("versions", listed.into_iter().map(|archive| (archive.version, json!({}))).collect()),
        version => {
            let mut platforms = Map::new();
            for archive in listed.iter().filter(|archive| Some(archive.version.as_str()) == version) {
                let hashes = [format!("zh:{}", archives.open(archive)?.sha256)];
                platforms.insert(archive.platform.clone(), json!({ "url": archive.file_name(), "hashes": hashes }));
            }
            ("archives", platforms)
        }
    };
    Ok((!entries.is_empty()).then(|| MirrorFile::Json(json!({ key: entries }))))
}
