//! The `kubernetes` kind of connection: selects a cluster and a user from a kubeconfig.

use std::path::{Path, PathBuf};

use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use lastrites_model::{decode_text, yaml};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::json;

use crate::built_ins::client::http::BaseUrl;
use crate::built_ins::connections::Connection;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kubernetes {
    #[serde(deserialize_with = "path")]
    pub(super) kubeconfig: PathBuf,
    context: Option<String>,
}

impl Connection for Kubernetes {
    const KIND: &str = "kubernetes";

    /// A missing file is not an error here. It is reported when the connection is first used.
    fn check(&self, directory: &Path) -> Result<(), String> {
        let file = directory.join(&self.kubeconfig);
        let text =
            Some(&file).filter(|file| file.is_file()).and_then(|file| decode_text(&std::fs::read(file).ok()?).ok());
        let Some(text) = text else { return Ok(()) };
        self.choose(&text).map(drop).map_err(|why| format!("cannot use {}: {why}", file.display()))
    }
}

fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.trim().is_empty() { Err(de::Error::custom("the path is empty")) } else { Ok(text.into()) }
}

/// kubectl treats an empty value as absent, and templates and Go programs write many empty values.
pub(super) fn non_empty(value: Option<String>) -> Option<String> {
    value.filter(|text| !text.trim().is_empty())
}

impl Kubernetes {
    /// Returns the selected context's server URL, cluster and user.
    pub(super) fn choose(&self, text: &str) -> Result<(BaseUrl, Cluster, AuthInfo), String> {
        let all = Kubeconfig::from_yaml(text).map_err(|error| match error {
            KubeconfigError::Parse(error) => format!("it is not a kubeconfig ({})", yaml::describe_error(text, &error)),
            _ => "it is not a kubeconfig".to_owned(),
        })?;
        let hint = || yaml::no_break_space(text).map(|cause| format!(" ({cause})")).unwrap_or_default();
        self.choose_in(all).map_err(|why| why + &hint())
    }

    fn choose_in(&self, all: Kubeconfig) -> Result<(BaseUrl, Cluster, AuthInfo), String> {
        let name = self.context.clone().or(non_empty(all.current_context));
        let name = name.ok_or("it has no `current-context`: give the connection a `context`")?;
        let context = named("context", &name, all.contexts.into_iter().map(|it| (it.name, it.context)))?;
        let cluster = named("cluster", &context.cluster, all.clusters.into_iter().map(|it| (it.name, it.cluster)))?;
        let user = match non_empty(context.user) {
            Some(name) => named("user", &name, all.auth_infos.into_iter().map(|it| (it.name, it.auth_info)))?,
            None => AuthInfo::default(),
        };
        if non_empty(cluster.proxy_url.clone()).is_some() {
            return Err("`proxy-url` is not supported".to_owned());
        }
        if user.auth_provider.is_some() || json!(user)["password"].as_str().is_some_and(|it| !it.is_empty()) {
            return Err("its user must have a token, a client certificate or an `exec` plugin".to_owned());
        }
        let server = BaseUrl::try_from(cluster.server.clone().unwrap_or_default());
        Ok((server.map_err(|why| format!("its cluster needs a `server`: {why}"))?, cluster, user))
    }
}

/// Finds the entry with this name. Two different entries with one name are an error, because either could be the
/// wrong cluster.
fn named<T: Default + Serialize>(
    kind: &str,
    name: &str,
    entries: impl Iterator<Item = (String, Option<T>)>,
) -> Result<T, String> {
    let mut found = entries.filter(|(named, _)| named == name).map(|(_, entry)| entry.unwrap_or_default());
    let first = found.next().ok_or_else(|| format!("it has no {kind} {name:?}"))?;
    if found.any(|other| json!(other) != json!(first)) {
        return Err(format!("it has more than one {kind} {name:?}"));
    }
    Ok(first)
}
