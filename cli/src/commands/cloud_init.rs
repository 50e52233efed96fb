//! `lastrites cloud-init`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use lastrites_model::api::{AgentOffer, Problem, Token};
use lastrites_model::printable;
use lastrites_provisioning::user_data::{NoProxy, OWN_LIMIT, OwnUserData, ProxyUrl, Script};
use serde::Serialize;

use super::token::{self, Grant};
use super::{Exit, client};
use crate::screen::Screen;

/// The least that a large cloud allows.
const AWS_LIMIT: usize = 16 << 10;

#[derive(Args)]
pub(crate) struct CloudInit {
    #[command(flatten)]
    grant: Grant,
    /// Your own cloud-config, script or multipart, to be joined with it in one MIME document
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,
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
        let own = self.merge.as_deref().map(read).transpose()?;
        let client = client(screen)?;
        let controller = client.controller().await?;
        let script = Script::new(&controller, proxy.as_ref(), self.no_proxy.as_ref())?;

        let created = client.create_token(&request).await?;
        let user_data = match script.render(&created.token) {
            Ok(script) => own.as_ref().map(|own| own.merged_with(&script)).unwrap_or(script),
            Err(problem) => {
                // Nobody has seen it, so no harm is done if this fails.
                let _ = client.revoke_token(&created.details.id).await;
                return Err(problem);
            }
        };
        let mut warnings = doubts(&controller.agents);
        warnings.extend(own.iter().flat_map(OwnUserData::warnings));
        let bytes = user_data.expose().len();
        if bytes > AWS_LIMIT {
            warnings.push(format!(
                "the user-data takes {bytes} bytes, past the 16 KB that AWS allows. cloud-init also reads it gzipped."
            ));
        }

        let made = Made { user_data: user_data.expose(), token: &created.details, warnings: &warnings };
        screen.result(&made, || made.user_data.to_owned());
        token::announce(screen, made.token);
        if let [AgentOffer { arch, .. }] = &controller.agents[..] {
            screen.note(format_args!("The controller has an agent only for {} hosts.", printable(arch)));
        }
        warnings.iter().for_each(|warning| screen.warn(warning));
        Ok(0)
    }
}

fn read(path: &Path) -> Result<OwnUserData, Problem> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(OWN_LIMIT as u64 + 1).read_to_end(&mut bytes));
    let own = read.map_err(|error| error.to_string()).and_then(|_| OwnUserData::parse(&bytes));
    own.map_err(|why| Problem::invalid(format!("cannot merge {}: {why}", path.display())))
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
