//! `lastrites cloud-init`: prints user data that installs the agent.

use std::path::{Path, PathBuf};

use clap::Args;
use lastrites_model::api::{AgentOffer, Problem, Token};
use lastrites_model::printable;
use lastrites_provisioning::user_data::{
    self, CustomUserData, GeneratedUserData, HostSettings, MetadataUrl, NoProxy, NoticesFrom, ProxyUrl, ReleaseKeys,
};
use serde::Serialize;

use super::token::{self, TokenFlags};
use super::{Exit, client};
use crate::screen::Screen;

/// Create a join token, and print user data that makes a new host a node.
///
/// The user data is a shell script that downloads the agent from the controller and installs it. It contains the
/// token, so keep it secret. The controller must advertise an address that is not loopback.
///
/// With --json: a Token, plus `user_data` and `warnings`.
#[derive(Args)]
pub(crate) struct CloudInit {
    #[command(flatten)]
    flags: TokenFlags,
    /// Merge the install script with your own cloud-config, script or multipart, into one MIME document
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,
    /// The proxy through which hosts reach the controller, as http://USER:PASSWORD@HOST:PORT with an optional
    /// login and port [default: each host's own]
    // Parsed later, because clap's error would print the password.
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Comma-separated hosts or domains to reach without the proxy [default: each host's own]
    #[arg(long, value_name = "HOSTS")]
    no_proxy: Option<NoProxy>,
    /// Have the agent read removal notices from this cloud's metadata service: aws, azure, gcp, or gcp-delete for VMs
    /// whose termination action is DELETE [default: off]
    #[arg(long, value_name = "CLOUD")]
    notices: Option<NoticesFrom>,
    /// The address of the metadata service, as http://HOST:PORT [default: the cloud's own]
    #[arg(long, value_name = "URL", requires = "notices")]
    metadata_url: Option<MetadataUrl>,
    /// Let `node upgrade` install agents that are signed by this ssh-ed25519 public key. Give the key's text
    #[arg(long = "release-key", value_name = "KEY")]
    release_keys: Option<ReleaseKeys>,
}

#[derive(Serialize)]
struct CloudInitResult<'a> {
    user_data: &'a str,
    #[serde(flatten)]
    token: &'a Token,
    warnings: &'a [String],
}

impl CloudInit {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let request = self.flags.request()?;
        let proxy = self.proxy.as_deref().map(str::parse::<ProxyUrl>).transpose();
        let proxy = proxy.map_err(|why| Problem::invalid(format!("--proxy: {why}")))?;
        let custom = self.merge.as_deref().map(read_user_data).transpose()?;
        let settings = HostSettings {
            proxy,
            no_proxy: self.no_proxy,
            notices: self.notices,
            metadata_url: self.metadata_url,
            release_keys: self.release_keys,
        };
        let client = client(screen)?;
        let GeneratedUserData { user_data, token, agents, warnings } =
            user_data::generate(&client, &request, &settings, custom.as_ref()).await?;

        let result = CloudInitResult { user_data: user_data.expose(), token: &token, warnings: &warnings };
        screen.result(&result, || result.user_data.to_owned());
        token::print_created(screen, &token);
        if let [AgentOffer { arch, .. }] = &agents[..] {
            screen.note(format_args!("The controller has an agent only for {} hosts.", printable(arch)));
        }
        warnings.iter().for_each(|warning| screen.warn(warning));
        Ok(0)
    }
}

fn read_user_data(path: &Path) -> Result<CustomUserData, Problem> {
    CustomUserData::read(path).map_err(|why| {
        Problem::invalid(format!("cannot merge {}: {why}", path.display()))
            .hint("Give --merge a cloud-config, a script or a MIME multipart file. No token was created.")
    })
}
