//! The arguments of `lastrites-agent`. The man page and the completions are made from these too.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use lastrites_agent::SUPERVISE;
use lastrites_agent::install::{INSTANCE_ID_VARIABLE, NAME_VARIABLE, SIGNERS_VARIABLE, STATE_DIR};

/// The shutdown unit gives up a minute after this.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Keeps a link to a lastrites controller, and runs this host's teardown when it is told to.
#[derive(Parser)]
#[command(name = "lastrites-agent", version)]
pub(crate) struct Arguments {
    /// Where the agent keeps its key, token and journal
    #[arg(long, global = true, value_name = "DIR", default_value = STATE_DIR)]
    pub(crate) state_dir: PathBuf,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Join the controller and stay connected. The first start needs a token, from LASTRITES_TOKEN
    /// or --token-file
    Run(Joining),
    /// Install or upgrade the agent as a systemd service, and start it. The first install needs a
    /// token, as `run` does
    Install(Joining),
    /// Remove the service, the binary, the token and this node's identity. Tears nothing down
    Uninstall,
    /// Show whether the agent is connected, and if not, why. Exits 0 only if it is
    Status,
    /// Print this node's vars as JSON
    Vars {
        /// Wait until this var is set
        #[arg(long, value_name = "KEY")]
        wait: Option<String>,
        /// How long to wait for it
        #[arg(long, default_value = "10m", requires = "wait", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// What lastrites-shutdown.service runs when it stops
    #[command(hide = true)]
    Shutdown {
        // Parsed late: a mistake in it must not cost the teardown.
        #[arg(long, env = "LASTRITES_AGENT_SHUTDOWN_TIMEOUT", default_value = "5m")]
        timeout: String,
        #[arg(long, env = SIGNERS_VARIABLE)]
        trusted_signers: Option<PathBuf>,
    },
    #[command(name = SUPERVISE, hide = true)]
    Supervise,
}

#[derive(Args)]
pub(crate) struct Joining {
    /// The name to join under [default: the host name]
    #[arg(long, env = NAME_VARIABLE)]
    pub(crate) name: Option<String>,
    /// The cloud's id for this host [default: cloud-init's, or else the machine id]
    #[arg(long, value_name = "ID", env = INSTANCE_ID_VARIABLE)]
    pub(crate) instance_id: Option<String>,
    /// Read the token from this file, in place of LASTRITES_TOKEN
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,
    /// Run only steps that are signed by one of the ssh-ed25519 public keys in this file
    #[arg(long, value_name = "FILE", env = SIGNERS_VARIABLE)]
    pub(crate) trusted_signers: Option<PathBuf>,
}

/// What is no duration, or too long a one, counts as the longest.
pub(crate) fn shutdown_limit(text: &str) -> Duration {
    humantime::parse_duration(text).map_or(SHUTDOWN_LIMIT, |limit| limit.min(SHUTDOWN_LIMIT))
}
