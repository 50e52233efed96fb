//! The arguments of `lastrites-agent`. The man pages, the completions and the CLI reference are generated from them.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use lastrites_agent::SUPERVISE;
use lastrites_agent::install::{INSTANCE_ID_VARIABLE, NAME_VARIABLE, SIGNERS_VARIABLE, STATE_DIR};
use lastrites_protocol::metadata::{METADATA_URL_VARIABLE, MetadataUrl, NOTICES_VARIABLE, NoticesFrom};
use lastrites_protocol::upgrade::{RELEASE_KEY_VARIABLE, ReleaseKeys};

/// systemd kills the shutdown unit one minute after this.
const MAX_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15 * 60);

const GLOBAL_HELP: &str = "\
Environment:
  RUNTIME_DIRECTORY  The spare directory, which the agent writes to when the state directory is
                     full or read-only. Keep it across restarts of the agent. The default is
                     /run/lastrites for root, and $XDG_RUNTIME_DIR/lastrites for other users.

Every command exits 2 for bad usage. With --json, a command that fails prints an object named
error, with the fields exit_code and message.";

const RUN_HELP: &str = "\
Environment:
  LASTRITES_TOKEN  The join token, unless --token-file is given
  HTTPS_PROXY      An http:// proxy that allows CONNECT to the controller's port
  NO_PROXY         Domains, IP addresses and CIDR ranges to connect to without the proxy
  SSL_CERT_FILE    The CAs to trust for an https:// address, instead of the system's

Exit codes:
  0  stopped by SIGTERM or SIGINT
  2  bad usage or input, the state directory is in use or unusable, or the first join was refused
  4  the controller has forgotten this node

JSON fields:
  The same as for `lastrites-agent status`, printed once when the agent first connects.";

const INSTALL_HELP: &str = "\
Environment:
  LASTRITES_TOKEN        The join token, unless --token-file is given
  HTTPS_PROXY, NO_PROXY  Saved for the service. By default, sudo removes them.

Exit codes:
  0  the service is installed and started
  2  bad usage or input, or the install failed

JSON fields:
  binary    the path of the installed program
  packaged  true if the program and the units belong to a package, and were not changed
  changed   true if anything changed, so that the service was restarted";

const UNINSTALL_HELP: &str = "\
Exit codes:
  0  the agent is uninstalled, or was not installed
  2  bad usage, or the uninstall failed

JSON fields:
  packaged  true if the program and the units remain, because they belong to a package";

const STATUS_HELP: &str = "\
Exit codes:
  0  the agent is connected
  2  bad usage, or the state directory is missing or unreadable
  4  the agent is not connected

JSON fields:
  running      true if an agent is using the state directory
  connected    true if that agent is connected to the controller
  node_id      the node's id, or null before the node has joined
  name         the name that the agent reports
  instance_id  the node's instance id
  cloud        cloud-init's name for the cloud, or null
  controller   the controller's address while the agent is connected, or null
  cause        why the last connection failed or ended, or null";

const VARS_HELP: &str = "\
Exit codes:
  0  the vars were printed
  1  --wait timed out
  2  bad usage, or the state directory is missing or unreadable
  4  the controller has not sent this node its vars yet

JSON fields:
  One field for each var, with a string value. The output is JSON even without --json.";

/// Keeps a link to a lastrites controller, and runs this host's teardown when the controller requests it.
#[derive(Parser)]
#[command(name = "lastrites-agent", version, after_long_help = GLOBAL_HELP)]
pub(crate) struct Arguments {
    /// The directory for the node's key, token, vars and journal. `install` and `uninstall` accept only the default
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
    /// Join the controller and stay connected
    ///
    /// The agent runs in the foreground until SIGTERM or SIGINT, and logs to stderr. Steps that are running continue
    /// after it stops.
    ///
    /// The first start needs a join token from `lastrites token create`. The agent stores the token, so later starts
    /// do not need it.
    #[command(after_long_help = RUN_HELP)]
    Run(JoinArgs),
    /// Install or upgrade the agent as a systemd service, and start it
    ///
    /// This requires root and systemd. It copies this program to /usr/local/bin, or to /opt/bin if /usr is read-only,
    /// and writes the units to /etc/systemd/system. If the agent's package is installed, the package's program and
    /// units are used instead. The token and the settings are saved in /etc/lastrites.
    ///
    /// The first install needs a join token. A later install changes only what differs, and keeps the node's identity
    /// and the settings that you do not give again. To upgrade, run `install` with the newer program.
    ///
    /// The command does not wait for the node to join. Check that with `lastrites-agent status`.
    #[command(after_long_help = INSTALL_HELP)]
    Install(JoinArgs),
    /// Stop the agent, and remove its service, program, token and identity
    ///
    /// This requires root and systemd. Files that belong to a package are kept.
    ///
    /// No teardown runs, and the controller still lists the node. Run `lastrites teardown` before this command, or
    /// `lastrites node forget` after it.
    #[command(after_long_help = UNINSTALL_HELP)]
    Uninstall,
    /// Show whether the agent is connected, and if not, why
    #[command(after_long_help = STATUS_HELP)]
    Status,
    /// Print this node's vars as JSON
    ///
    /// The output includes the defaults from the node's runbook. The vars are read from the state directory, so the
    /// agent does not have to be running.
    #[command(after_long_help = VARS_HELP)]
    Vars {
        /// Wait until this var is set, even if the agent has not started yet
        #[arg(long, value_name = "KEY")]
        wait: Option<String>,
        /// How long to wait for the var, such as 30s or 1h. Requires --wait
        #[arg(long, default_value = "10m", requires = "wait", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Run the teardown if the host is powering off. lastrites-shutdown.service runs this when it stops
    #[command(hide = true)]
    Shutdown {
        // Not parsed by clap, because an invalid value must not prevent the teardown.
        /// The time limit for the whole teardown. An invalid or longer value means 15m
        #[arg(long, env = "LASTRITES_AGENT_SHUTDOWN_TIMEOUT", default_value = "5m")]
        timeout: String,
        /// Run only steps that are signed by one of the ssh-ed25519 public keys in this file
        #[arg(long, env = SIGNERS_VARIABLE)]
        trusted_signers: Option<PathBuf>,
    },
    /// Supervise one attempt. Only the agent runs this
    #[command(name = SUPERVISE, hide = true)]
    Supervise,
}

#[derive(Args)]
pub(crate) struct JoinArgs {
    /// The node's name, which is fixed when the node joins [default: the host name]
    #[arg(long, env = NAME_VARIABLE)]
    pub(crate) name: Option<String>,
    /// The cloud's id for this host. With a different id, the host joins as a new node [default: cloud-init's
    /// instance id, or else the machine id]
    #[arg(long, value_name = "ID", env = INSTANCE_ID_VARIABLE)]
    pub(crate) instance_id: Option<String>,
    /// Read the join token from this file instead of LASTRITES_TOKEN
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,
    /// Run only steps that are signed by one of the ssh-ed25519 public keys in this file, one key per line. By
    /// default, steps need no signature
    #[arg(long, value_name = "FILE", env = SIGNERS_VARIABLE)]
    pub(crate) trusted_signers: Option<PathBuf>,
    /// Let `lastrites node upgrade` install agents that are signed by this ssh-ed25519 public key. Give the key's
    /// text, or several keys on separate lines. By default, the agent refuses every upgrade
    #[arg(long = "release-key", value_name = "KEY", env = RELEASE_KEY_VARIABLE)]
    pub(crate) release_keys: Option<ReleaseKeys>,
    /// Read removal notices from this cloud's metadata service: aws, azure, gcp, or gcp-delete for a VM whose
    /// termination action is DELETE [default: off]
    #[arg(long, value_name = "CLOUD", env = NOTICES_VARIABLE)]
    pub(crate) notices: Option<NoticesFrom>,
    /// The address of the metadata service for --notices, as http://HOST:PORT [default: the cloud's own]
    #[arg(long, value_name = "URL", env = METADATA_URL_VARIABLE)]
    pub(crate) metadata_url: Option<MetadataUrl>,
}

/// An invalid duration, or one over the maximum, means the maximum.
pub(crate) fn parse_shutdown_timeout(text: &str) -> Duration {
    humantime::parse_duration(text).map_or(MAX_SHUTDOWN_TIMEOUT, |timeout| timeout.min(MAX_SHUTDOWN_TIMEOUT))
}
