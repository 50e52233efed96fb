//! From a connection's kubeconfig to a client's settings.
//!
//! kube's own loader would take a proxy from the environment, and run plugins on the calling thread
//! for as long as they like. So it only parses the file, and is handed credentials that are ready.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Config;
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use lastrites_model::decode_text;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Deserializer, de};

use super::plugin;
use crate::built_ins::kit::connections::Connection;
use crate::built_ins::kit::web::BaseUrl;
use crate::built_ins::{Failure, Task};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kubernetes {
    #[serde(deserialize_with = "path")]
    kubeconfig: PathBuf,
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
        let checked = self.choose(&text).and_then(|(cluster, _)| server_of(&cluster));
        checked.map(drop).map_err(|why| format!("cannot use {}: {why}", file.display()))
    }
}

fn server_of(cluster: &Cluster) -> Result<BaseUrl, String> {
    BaseUrl::try_from(cluster.server.clone().unwrap_or_default())
        .map_err(|why| format!("its cluster needs a `server`: {why}"))
}

fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.trim().is_empty() { Err(de::Error::custom("the path is empty")) } else { Ok(text.into()) }
}

impl Kubernetes {
    /// Also gives the server's origin, for messages.
    pub(super) async fn config(&self, task: &Task) -> Result<(Config, String), Failure> {
        let file = task.locate(&self.kubeconfig);
        let unfit = |why: &str| format!("cannot use {}: {why}", file.display());
        let file = std::path::absolute(&file).map_err(|error| unfit(&error.to_string()))?;
        let folder = file.parent().unwrap_or(&file);
        let (mut cluster, user) = self.choose(&task.read(&file).await?).map_err(|why| unfit(&why))?;

        let origin = server_of(&cluster).map_err(|why| unfit(&why))?.origin();
        let server = cluster.server.as_deref().unwrap_or_default().parse();
        let mut config = Config::new(server.map_err(|_| unfit("its cluster's `server` is not valid"))?);
        // The step's own retries say what they wait for.
        config.default_retry = false;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
        config.tls_server_name = cluster.tls_server_name.clone();
        inline(task, folder, &mut cluster.certificate_authority, &mut cluster.certificate_authority_data).await?;
        if let Some(data) = &cluster.certificate_authority_data {
            let pem = STANDARD.decode(data).unwrap_or_default();
            let roots: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().map(|root| root.to_vec()).collect();
            if roots.is_empty() {
                return Err(unfit("its certificate authority holds no certificate in PEM").into());
            }
            config.root_cert = Some(roots);
        }
        // As with kubectl, no credential travels in the clear.
        if origin.starts_with("https:") {
            config.auth_info = credentials(task, folder, &cluster, user).await?;
        }
        Ok((config, origin))
    }

    fn choose(&self, text: &str) -> Result<(Cluster, AuthInfo), String> {
        // The parser's own words quote the lines around the mistake, which may hold a key.
        let all = Kubeconfig::from_yaml(text).map_err(|error| {
            let place = if let KubeconfigError::Parse(error) = error { error.location() } else { None };
            format!("it is no kubeconfig{}", place.map(|at| format!(" (see line {})", at.line())).unwrap_or_default())
        })?;
        let name = self.context.clone().or(all.current_context.filter(|name| !name.is_empty()));
        let name = name.ok_or("it has no `current-context`: give the connection a `context`")?;
        let context = all.contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
        let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
        let cluster = all.clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
        let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
        let user = match context.user.filter(|name| !name.is_empty()) {
            Some(name) => {
                let user = all.auth_infos.into_iter().find(|it| it.name == name);
                user.ok_or_else(|| format!("it has no user {name:?}"))?.auth_info.unwrap_or_default()
            }
            None => AuthInfo::default(),
        };
        if cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty()) {
            return Err("`proxy-url` is not supported".to_owned());
        }
        if user.auth_provider.is_some() || user.password.is_some() {
            return Err("its user must have a token, a client certificate or an `exec` plugin".to_owned());
        }
        Ok((cluster, user))
    }
}

/// The user, with no file left to read and no plugin left to run.
async fn credentials(task: &Task, folder: &Path, cluster: &Cluster, mut user: AuthInfo) -> Result<AuthInfo, Failure> {
    // Serialising is the one way to a secret's text that kube offers.
    let secrets = serde_json::to_value(&user).unwrap_or_default();
    let secret = |key: &str| secrets[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let (mut token, mut key) = (secret("token"), secret("client-key-data"));
    if let Some(file) = user.token_file.take() {
        token = Some(task.read(&folder.join(file)).await?);
    }
    inline(task, folder, &mut user.client_certificate, &mut user.client_certificate_data).await?;
    inline(task, folder, &mut user.client_key, &mut key).await?;
    if let Some(exec) = user.exec.take().filter(|_| token.is_none() && key.is_none()) {
        let granted = plugin::run(task, folder, cluster, &exec).await?;
        token = granted.token;
        key = granted.client_key_data.map(|pem| STANDARD.encode(pem));
        user.client_certificate_data = granted.client_certificate_data.map(|pem| STANDARD.encode(pem));
    }
    let token = token.as_deref().map(str::trim);
    if let Some(token) = token {
        // kube would panic on one that fits no header.
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the kubeconfig's token must be one word of ASCII".to_owned().into());
        }
        task.conceal(token);
    }
    (user.token, user.client_key_data) = (token.map(Into::into), key.map(Into::into));
    Ok(user)
}

/// Turns a kubeconfig's `NAME: file` into its `NAME-data: base64`, unless it has that too.
async fn inline(
    task: &Task,
    folder: &Path,
    file: &mut Option<String>,
    data: &mut Option<String>,
) -> Result<(), Failure> {
    if let Some(file) = file.take().filter(|_| data.is_none()) {
        *data = Some(STANDARD.encode(task.read(&folder.join(file)).await?));
    }
    Ok(())
}
