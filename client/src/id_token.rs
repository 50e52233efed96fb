//! Finds the ID token of the CI job that this process runs in.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use lastrites_model::api::{Code, Problem};
use lastrites_model::{Secret, last_cause, read_text};
use serde::Deserialize;

const GITHUB_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub(crate) enum TokenSource {
    /// The job has only this one.
    Variable(Secret<String>),
    /// Something else renews it, as Kubernetes does for a service account.
    File(PathBuf),
    /// The runner issues a new one for each request.
    GitHub { url: String, request_token: Secret<String>, audience: String },
}

#[derive(Deserialize)]
struct GitHubResponse {
    value: Secret<String>,
}

impl TokenSource {
    /// `url` is the controller's, which is also the default audience.
    pub(crate) fn find(env: &dyn Fn(&str) -> Option<OsString>, url: &str) -> Option<Self> {
        let set = |name: &str| Some(env(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty());
        let variable = |name: &str| set(name).map(|token| Self::Variable(Secret::new(token)));
        let audience = set("LASTRITES_OIDC_AUDIENCE").unwrap_or_else(|| url.to_owned());
        // A token without a tag may be meant for another service, at which the controller could then use it.
        let is_ours = set("TFC_WORKLOAD_IDENTITY_AUDIENCE").as_ref() == Some(&audience);
        variable("LASTRITES_ID_TOKEN")
            .or_else(|| set("LASTRITES_ID_TOKEN_FILE").map(|path| Self::File(path.into())))
            .or_else(|| variable("TFC_WORKLOAD_IDENTITY_TOKEN_LASTRITES"))
            .or_else(|| variable("TFC_WORKLOAD_IDENTITY_TOKEN").filter(|_| is_ours))
            .or_else(|| {
                let (url, request_token) =
                    set("ACTIONS_ID_TOKEN_REQUEST_URL").zip(set("ACTIONS_ID_TOKEN_REQUEST_TOKEN"))?;
                Some(Self::GitHub { url, request_token: Secret::new(request_token), audience })
            })
    }

    pub(crate) async fn token(&self) -> Result<Secret<String>, Problem> {
        match self {
            Self::Variable(token) => Ok(token.clone()),
            Self::File(path) => match File::open(path).and_then(|file| read_text(file, 1)) {
                Ok(text) => Ok(Secret::new(text.trim().to_owned())),
                Err(error) => Err(Problem::invalid(format!("cannot read the ID token in {}: {error}", path.display()))
                    .hint("Check LASTRITES_ID_TOKEN_FILE.")),
            },
            Self::GitHub { url, request_token, audience } => {
                let request = async {
                    // The controller's client may trust only the controller's CA.
                    let client = reqwest::Client::builder().timeout(GITHUB_TIMEOUT).build()?;
                    let request = client.get(url).query(&[("audience", audience)]).bearer_auth(request_token.expose());
                    request.send().await?.error_for_status()?.json::<GitHubResponse>().await
                };
                request.await.map(|response| response.value).map_err(github_failure)
            }
        }
    }
}

fn github_failure(error: reqwest::Error) -> Problem {
    let is_refusal = error.status().is_some_and(|status| status.is_client_error());
    let why = last_cause(&error.without_url());
    Problem::new(
        if is_refusal { Code::Unauthorized } else { Code::Internal },
        format!("GitHub gave no ID token: {why}"),
    )
    .hint("The job needs `permissions: id-token: write`.")
}
