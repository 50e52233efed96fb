//! The style sheet, the script and the icon, which are compiled into the program.

use std::sync::LazyLock;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use lastrites_model::api::{Code, Problem};
use ring::digest::{Context, SHA256};

use super::params::Id;
use crate::error::Result;

/// A later file overrides an earlier one.
const STYLES: &str = concat!(
    include_str!("assets/styles/theme.css"),
    include_str!("assets/styles/frame.css"),
    include_str!("assets/styles/cards.css"),
    include_str!("assets/styles/states.css"),
    include_str!("assets/styles/forms.css"),
    include_str!("assets/styles/tables.css"),
    include_str!("assets/styles/charts.css"),
    include_str!("assets/styles/run.css"),
    include_str!("assets/styles/output.css"),
    include_str!("assets/styles/narrow.css"),
);

const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", STYLES),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// The URL changes with the content, so a browser can keep its copy.
pub(super) fn url(name: &str) -> String {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let mut digest = Context::new(&SHA256);
        ASSETS.iter().for_each(|(_, _, content)| digest.update(content.as_bytes()));
        hex::encode(&digest.finish().as_ref()[..6])
    });
    format!("/ui/assets/{name}?v={}", *VERSION)
}

pub(super) async fn serve(Id(name): Id<String>) -> Result<impl IntoResponse> {
    let found = ASSETS.into_iter().find(|asset| asset.0 == name);
    let (_, content_type, content) = found.ok_or_else(|| Problem::new(Code::NotFound, "there is no such file"))?;
    Ok(([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "max-age=86400")], content))
}
