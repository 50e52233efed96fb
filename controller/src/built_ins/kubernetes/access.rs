//! From a kubeconfig's cluster and user to a client: whom it trusts, and what it logs in with.
//!
//! kube's own loader would take a proxy from the environment, and run plugins on the calling thread
//! for as long as they like. So it is handed credentials that are ready.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{AuthInfo, Cluster};
use kube::{Client, Config};
use lastrites_model::decode_text;

use super::kubeconfig::{Kubernetes, given};
use super::{plugin, transport};
use crate::built_ins::kit::tls::{self, Identity, Pem};
use crate::built_ins::kit::trust::Trust;
use crate::built_ins::{Failure, Task};

struct Loader<'a> {
    task: &'a Task,
    kubeconfig: &'a Path,
    /// Where the kubeconfig's relative paths begin.
    folder: &'a Path,
}

/// Also gives the server's origin, for messages.
pub(super) async fn client(task: &Task) -> Result<(Client, String), Failure> {
    let connection: Kubernetes = task.connection()?;
    let file = task.locate(&connection.kubeconfig);
    let unfit = |why: &str| format!("cannot use {}: {why}", file.display());
    let file = std::path::absolute(&file).map_err(|error| unfit(&error.to_string()))?;
    let loader = Loader { task, kubeconfig: &file, folder: file.parent().unwrap_or(&file) };
    let (url, mut cluster, user) = connection.choose(&task.read(&file).await?).map_err(|why| unfit(&why))?;

    let origin = url.origin();
    let server = cluster.server.as_deref().unwrap_or_default().trim().parse();
    let mut config = Config::new(server.map_err(|_| unfit("its cluster's `server` is not valid"))?);
    config.tls_server_name = given(cluster.tls_server_name.clone());
    let (ca_file, ca_data) = (cluster.certificate_authority.take(), cluster.certificate_authority_data.take());
    let authority = loader.pem("certificate-authority", ca_file, ca_data).await?;
    // A plugin may ask for it.
    cluster.certificate_authority_data = authority.as_ref().map(|pem| STANDARD.encode(pem.text()));
    let trust = match authority {
        _ if cluster.insecure_skip_tls_verify == Some(true) => Trust::Any,
        Some(pem) => Trust::Only(pem.certificates()?),
        None => Trust::System,
    };
    let mut identity = None;
    // As with kubectl, no credential travels in the clear.
    if origin.starts_with("https:") {
        (config.auth_info, identity) = loader.credentials(&cluster, user).await?;
    }
    Ok((transport::client(&config, tls::client_config(trust, identity)?, task.retry_after())?, origin))
}

impl Loader<'_> {
    /// What goes into the headers, and what goes into the handshake.
    async fn credentials(&self, cluster: &Cluster, user: AuthInfo) -> Result<(AuthInfo, Option<Identity>), Failure> {
        // Serialising is the one way to a secret's text that kube offers.
        let secrets = serde_json::to_value(&user).unwrap_or_default();
        let secret = |key: &str| given(secrets[key].as_str().map(str::to_owned));
        let mut token = match given(user.token_file) {
            Some(file) => Some(self.task.read(&self.folder.join(file)).await?),
            None => secret("token"),
        };
        let mut certificate =
            self.pem("client-certificate", user.client_certificate, user.client_certificate_data).await?;
        let mut key = self.pem("client-key", user.client_key, secret("client-key-data")).await?;
        if let Some(exec) = user.exec.filter(|_| token.is_none() && key.is_none()) {
            let granted = plugin::run(self.task, self.folder, cluster, &exec).await?;
            token = given(granted.token);
            key = given(granted.client_key_data).map(|text| Pem::new("the plugin's `clientKeyData`", &text));
            certificate = given(granted.client_certificate_data)
                .map(|text| Pem::new("the plugin's `clientCertificateData`", &text));
        }
        let token = token.as_deref().map(str::trim);
        if let Some(token) = token {
            // kube would panic on one that fits no header.
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err("the kubeconfig's token must be one word of ASCII".to_owned().into());
            }
            self.task.conceal(token);
        }
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => return Err("the kubeconfig's user needs both a client certificate and its key".to_owned().into()),
        };
        let headers = AuthInfo {
            token: token.map(Into::into),
            impersonate: given(user.impersonate),
            impersonate_uid: given(user.impersonate_uid),
            impersonate_groups: user.impersonate_groups,
            impersonate_user_extra: user.impersonate_user_extra,
            ..AuthInfo::default()
        };
        Ok((headers, identity))
    }

    /// From `KEY-data: base64`, or else from `KEY: file`.
    async fn pem(&self, key: &str, file: Option<String>, data: Option<String>) -> Result<Option<Pem>, Failure> {
        match (given(data), given(file)) {
            (Some(data), _) => {
                let source = format!("`{key}-data` in {}", self.kubeconfig.display());
                let bytes = STANDARD.decode(data.split_whitespace().collect::<String>()).ok();
                let text = bytes.and_then(|bytes| decode_text(&bytes).ok());
                Ok(Some(Pem::new(&source, &text.ok_or_else(|| format!("{source} must be a PEM file in base64"))?)))
            }
            (None, Some(file)) => self.task.pem(&self.folder.join(file)).await.map(Some),
            (None, None) => Ok(None),
        }
    }
}
