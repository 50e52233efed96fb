//! A connection of the kind `kubernetes`: the cluster and the user that it names in a kubeconfig.

use std::path::{Path, PathBuf};

use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use lastrites_model::{decode_text, yaml};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::json;

use crate::built_ins::kit::connections::Connection;
use crate::built_ins::kit::web::BaseUrl;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kubernetes {
    #[serde(deserialize_with = "path")]
    pub(super) kubeconfig: PathBuf,
    context: Option<String>,
}

impl Connection for Kubernetes {
    const KIND: &str = "kubernetes";

    /// A file that is not there yet is for its first use to find.
    fn check(&self, folder: &Path) -> Result<(), String> {
        let file = folder.join(&self.kubeconfig);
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

/// To kubectl a value that is empty is not there, and templates and Go programs write many such.
pub(super) fn given(value: Option<String>) -> Option<String> {
    value.filter(|text| !text.trim().is_empty())
}

impl Kubernetes {
    /// Also gives the cluster's address.
    pub(super) fn choose(&self, text: &str) -> Result<(BaseUrl, Cluster, AuthInfo), String> {
        let all = Kubeconfig::from_yaml(text).map_err(|error| match error {
            KubeconfigError::Parse(error) => format!("it is no kubeconfig ({})", yaml::mistake(text, &error)),
            _ => "it is no kubeconfig".to_owned(),
        })?;
        let hint = || yaml::no_break_space(text).map(|cause| format!(" ({cause})")).unwrap_or_default();
        self.choose_in(all).map_err(|why| why + &hint())
    }

    fn choose_in(&self, all: Kubeconfig) -> Result<(BaseUrl, Cluster, AuthInfo), String> {
        let name = self.context.clone().or(given(all.current_context));
        let name = name.ok_or("it has no `current-context`: give the connection a `context`")?;
        let context = named("context", &name, all.contexts.into_iter().map(|it| (it.name, it.context)))?;
        let cluster = named("cluster", &context.cluster, all.clusters.into_iter().map(|it| (it.name, it.cluster)))?;
        let user = match given(context.user) {
            Some(name) => named("user", &name, all.auth_infos.into_iter().map(|it| (it.name, it.auth_info)))?,
            None => AuthInfo::default(),
        };
        if given(cluster.proxy_url.clone()).is_some() {
            return Err("`proxy-url` is not supported".to_owned());
        }
        if user.auth_provider.is_some() || json!(user)["password"].as_str().is_some_and(|it| !it.is_empty()) {
            return Err("its user must have a token, a client certificate or an `exec` plugin".to_owned());
        }
        let server = BaseUrl::try_from(cluster.server.clone().unwrap_or_default());
        Ok((server.map_err(|why| format!("its cluster needs a `server`: {why}"))?, cluster, user))
    }
}

/// Of two that differ, either could lead to the wrong cluster.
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
