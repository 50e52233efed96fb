//! `lastrites cloud-init`.

use clap::Args;
use lastrites_model::api::{AgentOffer, Problem, Token};
use lastrites_model::user_data::{NoProxy, ProxyUrl, Script};
use serde::Serialize;

use super::token::{self, Grant};
use super::{Exit, client};
use crate::screen::Screen;

#[derive(Args)]
pub(crate) struct CloudInit {
    #[command(flatten)]
    grant: Grant,
    /// The HTTP proxy through which hosts reach the controller [default: each host's own]
    // Parsed later, since the parser's error would echo a password.
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// What hosts reach without a proxy, with commas between [default: each host's own]
    #[arg(long, value_name = "HOSTS")]
    no_proxy: Option<NoProxy>,
}

#[derive(Serialize)]
struct Made<'a> {
    user_data: &'a str,
    #[serde(flatten)]
    token: &'a Token,
    warnings: &'a [String],
}

impl CloudInit {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let request = self.grant.request()?;
        let proxy = self.proxy.as_deref().map(str::parse::<ProxyUrl>).transpose();
        let proxy = proxy.map_err(|why| Problem::invalid(format!("--proxy: {why}")))?;
        let client = client(screen)?;
        let controller = client.controller().await?;
        let script = Script::new(&controller, proxy.as_ref(), self.no_proxy.as_ref())?;

        let created = client.create_token(&request).await?;
        let user_data = match script.render(&created.token) {
            Ok(script) => script,
            Err(problem) => {
                // Nobody has seen it, so no harm is done if this fails.
                let _ = client.revoke_token(&created.details.id).await;
                return Err(problem);
            }
        };
        let warnings = doubts(&controller.agents);

        let made = Made { user_data: user_data.expose(), token: &created.details, warnings: &warnings };
        screen.result(&made, || made.user_data.to_owned());
        token::announce(screen, made.token);
        warnings.iter().for_each(|warning| screen.warn(warning));
        Ok(0)
    }
}

/// None is a refusal: a host with the package downloads nothing, and an agent can be added later.
fn doubts(agents: &[AgentOffer]) -> Vec<String> {
    let remedy = "Install the controller from its package or tarball, or give `serve --agent-dir` static agents.";
    if agents.is_empty() {
        return vec![format!(
            "the controller has no agent to hand out, so only hosts that have the agent's package can join. {remedy}"
        )];
    }
    let dynamic = agents.iter().filter(|agent| !agent.is_static).map(|AgentOffer { arch, .. }| {
        format!(
            "the controller's agent for {arch} is dynamically linked, \
             so it will not run on a host with an older or another C library. {remedy}"
        )
    });
    dynamic.collect()
}
