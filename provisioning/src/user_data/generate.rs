//! Creates a join token, and the user data that installs the agent with it.

use lastrites_client::Client;
use lastrites_model::Secret;
use lastrites_model::api::{AgentOffer, Problem, Token, TokenRequest};

use super::{CustomUserData, HostSettings, InstallScript};

/// The smallest limit on user data among the large clouds.
const AWS_LIMIT: usize = 16 << 10;

pub struct GeneratedUserData {
    pub user_data: Secret<String>,
    pub token: Token,
    /// The agents that new hosts can download from the controller.
    pub agents: Vec<AgentOffer>,
    pub warnings: Vec<String>,
}

/// Checks everything that can be checked before it creates the token, so that an error leaves no token behind.
pub async fn generate(
    client: &Client,
    request: &TokenRequest,
    settings: &HostSettings,
    merge_with: Option<&CustomUserData>,
) -> Result<GeneratedUserData, Problem> {
    let controller = client.controller().await?;
    let script = InstallScript::new(&controller, settings)?;
    let created = client.create_token(request).await?;
    let user_data = match script.render(&created.token) {
        Ok(script) => merge_with.map(|custom| custom.merged_with(&script)).unwrap_or(script),
        Err(problem) => {
            // Nobody has seen the token, so a failure to revoke it is harmless.
            let _ = client.revoke_token(&created.details.id).await;
            return Err(problem);
        }
    };
    let mut warnings = agent_warnings(&controller.agents);
    warnings.extend(merge_with.into_iter().flat_map(CustomUserData::warnings));
    let bytes = user_data.expose().len();
    if bytes > AWS_LIMIT {
        warnings.push(format!(
            "the user data is {bytes} bytes, over the 16 KB that AWS allows. Compress it: cloud-init also reads it \
             gzipped."
        ));
    }
    Ok(GeneratedUserData { user_data, token: created.details, agents: controller.agents, warnings })
}

/// These are not errors: a host that has the agent's package downloads nothing, and an agent can be added later.
fn agent_warnings(agents: &[AgentOffer]) -> Vec<String> {
    let remedy = "Install the controller from its package or tarball, or put static agents in `serve --agent-dir`.";
    if agents.is_empty() {
        return vec![format!(
            "the controller has no agent for hosts to download, so only hosts that have the agent's package can \
             join. {remedy}"
        )];
    }
    let dynamic = agents.iter().filter(|agent| !agent.is_static).map(|AgentOffer { arch, .. }| {
        format!(
            "the controller's agent for {arch} is dynamically linked, \
             so it will not run on a host with an older or a different C library. {remedy}"
        )
    });
    dynamic.collect()
}
