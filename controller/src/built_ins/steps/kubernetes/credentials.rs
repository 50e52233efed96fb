//! Builds a Kubernetes client from a kubeconfig: the certificates that it trusts, and its credentials.
//!
//! kube's own loader would take a proxy from the environment, and would run plugins on the calling thread with no
//! timeout. So the credentials are resolved here first.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{AuthInfo, Cluster};
use kube::{Client, Config};
use lastrites_model::decode_text;

use super::kubeconfig::{Kubernetes, non_empty};
use super::{plugin, transport};
use crate::built_ins::client::tls::{self, Identity, Pem};
use crate::built_ins::client::trust::Trust;
use crate::built_ins::{Failure, Invocation};

struct Loader<'a> {
    invocation: &'a Invocation,
    kubeconfig: &'a Path,
    /// The directory where the kubeconfig's relative paths start.
    directory: &'a Path,
}

/// Also returns the server's origin, for messages.
pub(super) async fn client(invocation: &Invocation) -> Result<(Client, String), Failure> {
    let connection: Kubernetes = invocation.connection()?;
    let file = invocation.locate(&connection.kubeconfig);
    let unusable = |why: &str| format!("cannot use {}: {why}", file.display());
    let file = std::path::absolute(&file).map_err(|error| unusable(&error.to_string()))?;
    let loader = Loader { invocation, kubeconfig: &file, directory: file.parent().unwrap_or(&file) };
    let (url, mut cluster, user) = connection.choose(&invocation.read(&file).await?).map_err(|why| unusable(&why))?;

    let origin = url.origin();
    let server = cluster.server.as_deref().unwrap_or_default().trim().parse();
    let mut config = Config::new(server.map_err(|_| unusable("its cluster's `server` is not valid"))?);
    config.tls_server_name = non_empty(cluster.tls_server_name.clone());
    let (ca_file, ca_data) = (cluster.certificate_authority.take(), cluster.certificate_authority_data.take());
    let authority = loader.pem("certificate-authority", ca_file, ca_data).await?;
    // An `exec` plugin may request the CA certificate.
    cluster.certificate_authority_data = authority.as_ref().map(|pem| STANDARD.encode(pem.text()));
    let trust = match authority {
        _ if cluster.insecure_skip_tls_verify == Some(true) => Trust::Any,
        Some(pem) => Trust::Only(pem.certificates()?),
        None => Trust::System,
    };
    let mut identity = None;
    // As in kubectl, credentials are never sent without TLS.
    if origin.starts_with("https:") {
        (config.auth_info, identity) = loader.credentials(&cluster, user).await?;
    }
    Ok((transport::client(&config, tls::client_config(trust, identity)?, invocation.retry_after())?, origin))
}

impl Loader<'_> {
    /// Returns the credentials for the HTTP headers, and the client certificate for the TLS handshake.
    async fn credentials(&self, cluster: &Cluster, user: AuthInfo) -> Result<(AuthInfo, Option<Identity>), Failure> {
        // kube exposes the text of a secret only through serialization.
        let secrets = serde_json::to_value(&user).unwrap_or_default();
        let secret = |key: &str| non_empty(secrets[key].as_str().map(str::to_owned));
        let mut token = match non_empty(user.token_file) {
            Some(file) => Some(self.invocation.read(&self.directory.join(file)).await?),
            None => secret("token"),
        };
        let mut certificate =
            self.pem("client-certificate", user.client_certificate, user.client_certificate_data).await?;
        let mut key = self.pem("client-key", user.client_key, secret("client-key-data")).await?;
        if let Some(exec) = user.exec.filter(|_| token.is_none() && key.is_none()) {
            let granted = plugin::run(self.invocation, self.directory, cluster, &exec).await?;
            token = non_empty(granted.token);
            key = non_empty(granted.client_key_data).map(|text| Pem::new("the plugin's `clientKeyData`", &text));
            certificate = non_empty(granted.client_certificate_data)
                .map(|text| Pem::new("the plugin's `clientCertificateData`", &text));
        }
        let token = token.as_deref().map(str::trim);
        if let Some(token) = token {
            // kube would panic on a token that is not a valid header value.
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err("the kubeconfig's token must be one word of ASCII".to_owned().into());
            }
            self.invocation.mask_credential(token);
        }
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => return Err("the kubeconfig's user needs both a client certificate and its key".to_owned().into()),
        };
        let headers = AuthInfo {
            token: token.map(Into::into),
            impersonate: non_empty(user.impersonate),
            impersonate_uid: non_empty(user.impersonate_uid),
            impersonate_groups: user.impersonate_groups,
            impersonate_user_extra: user.impersonate_user_extra,
            ..AuthInfo::default()
        };
        Ok((headers, identity))
    }

    /// Loads PEM from `KEY-data` in base64, or else from the file that `KEY` names.
    async fn pem(&self, key: &str, file: Option<String>, data: Option<String>) -> Result<Option<Pem>, Failure> {
        match (non_empty(data), non_empty(file)) {
            (Some(data), _) => {
                let source = format!("`{key}-data` in {}", self.kubeconfig.display());
                let bytes = STANDARD.decode(data.split_whitespace().collect::<String>()).ok();
                let text = bytes.and_then(|bytes| decode_text(&bytes).ok());
                Ok(Some(Pem::new(&source, &text.ok_or_else(|| format!("{source} must be a PEM file in base64"))?)))
            }
            (None, Some(file)) => self.invocation.pem(&self.directory.join(file)).await.map(Some),
            (None, None) => Ok(None),
        }
    }
}
