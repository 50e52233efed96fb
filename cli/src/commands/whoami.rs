//! `lastrites whoami`: shows which key, namespace and controller the configuration selects.

use serde_json::json;

use super::{Exit, client};
use crate::format;
use crate::screen::Screen;
use crate::table::{cell, fields};

pub(super) async fn execute(screen: &Screen) -> Exit {
    let client = client(screen)?;
    let (url, controller) = (client.url(), client.controller().await?);
    let (fleet_id, release, namespace, key) =
        (&controller.fleet_id, &controller.release, &controller.namespace, &controller.key);
    let document = json!({ "url": url, "fleet_id": fleet_id, "release": release, "namespace": namespace, "key": key });
    screen.result(&document, || {
        let mut lines = Vec::from_iter(key.iter().map(|key| ("key", cell(&key.name))));
        lines.extend(key.iter().filter_map(|key| Some(("identity", cell(key.identity.as_ref()?)))));
        lines.extend(controller.role.map(|role| ("role", cell(role))));
        lines.push(("namespace", cell(namespace)));
        lines.extend(key.iter().map(|key| ("may use", cell(format::namespaces(key)))));
        lines
            .extend((!controller.selector.is_empty()).then(|| ("selector", cell(format::pairs(&controller.selector)))));
        lines.extend(key.iter().filter_map(|key| Some(("expires", cell(key.expires_at?)))));
        lines.push(("controller", cell(format!("{url}, release {release}, {fleet_id}"))));
        fields(lines)
    });
    Ok(0)
}
