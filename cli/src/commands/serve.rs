//! `lastrites serve`: runs the controller until it gets a signal.

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use lastrites_controller::{Controller, Settings};
use lastrites_model::api::Problem;
use lastrites_model::{Endpoint, printable, shell_word};
use serde_json::json;

use super::Exit;
use super::data_dir::{DatabaseFlag, to_problem};
use crate::screen::Screen;
use crate::signals;

/// Run the controller.
///
/// It serves agents and clients on one port, and logs to stderr. The first start writes admin.toml into the data
/// directory. Set LASTRITES_CONFIG to that file to use the other commands.
///
/// With --json: {listen, addresses, admin_config}, printed when the controller is ready.
///
/// On SIGTERM or SIGINT, it lets the steps that run on it finish, for up to the config's `shutdown_timeout`, and exits
/// 0. It exits 2 if it cannot start, and 4 if it loses its lease on PostgreSQL.
#[derive(Args)]
pub(crate) struct Serve {
    /// The directory for the database and the keys. The first start writes admin.toml there
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
    /// The address to listen on, for both agents and clients
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7422")]
    listen: SocketAddr,
    /// An address that agents and clients connect to. Can be repeated.
    ///
    /// These addresses go into join tokens and into the controller's certificate. The port defaults to the port
    /// of --listen. Required if --listen is a wildcard address such as 0.0.0.0.
    ///
    /// For a proxy that terminates TLS, write https://HOST[:PORT]. Agents then open a WebSocket there, and trust the
    /// system's CAs.
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Vec<String>,
    /// The controller's TOML configuration file [default: none]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory of the agent binaries that new hosts download [default: the agents installed with this
    /// program]
    #[arg(long, value_name = "DIR")]
    agent_dir: Option<PathBuf>,
    /// A directory with the provider's zip files, for other platforms and versions than the one installed with this
    /// program
    #[arg(long, value_name = "DIR")]
    provider_dir: Option<PathBuf>,
}

impl Serve {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let Self { data_dir, database, listen, advertise, config, agent_dir, provider_dir } = self;
        let advertise =
            advertise.iter().map(|text| advertised_address(text, listen.port())).collect::<Result<_, _>>()?;
        let stop = signals::stop()?;
        // Internal errors are not logged: the report of a closed stderr would also go to stderr, and panic.
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();

        let controller =
            start(Settings { storage: database.storage(data_dir), listen, advertise, config, agent_dir, provider_dir })
                .await?;
        let (listen, admin) = (controller.local_addr(), controller.admin_file().to_string_lossy());
        screen.document(&json!({ "listen": listen, "addresses": controller.advertised(), "admin_config": admin }));
        screen.note(format_args!("Listening on {listen}. To use it: export LASTRITES_CONFIG={}", shell_word(&admin)));
        controller.serve(async { drop(stop.await) }).await?;
        Ok(0)
    }
}

pub(super) async fn start(settings: Settings) -> Result<Controller, Problem> {
    Controller::start(settings).await.map_err(to_problem)
}

/// A host with no port gets the port of `--listen`.
fn advertised_address(text: &str, port: u16) -> Result<Endpoint, Problem> {
    let bare = if text.parse::<Ipv6Addr>().is_ok() { format!("[{text}]:{port}") } else { format!("{text}:{port}") };
    text.parse().or_else(|_| bare.parse()).map_err(|_| {
        let expected = if port == 0 {
            "HOST:PORT, because --listen has port 0"
        } else {
            "HOST[:PORT] or https://HOST[:PORT], without a path"
        };
        Problem::invalid(format!("--advertise \"{}\" is not an address: expected {expected}", printable(text)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_with_no_port_is_advertised_with_the_listening_port() {
        let shown = ["lr.example", "lr.example:443", "2001:db8::1", "[::1]"]
            .map(|text| advertised_address(text, 7422).unwrap().to_string());
        assert_eq!(shown, ["lr.example:7422", "lr.example:443", "[2001:db8::1]:7422", "[::1]:7422"]);
        assert!(
            advertised_address("lr.example", 0).is_err() && advertised_address("https://lr.example/x", 7422).is_err()
        );
    }
}
