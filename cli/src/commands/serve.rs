//! `lastrites serve`.

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use lastrites_controller::{Controller, Settings};
use lastrites_model::api::Problem;
use lastrites_model::{Address, printable, shell_word};
use serde_json::json;

use super::Exit;
use super::home::{DatabaseFlag, refused};
use crate::screen::Screen;
use crate::signals;

#[derive(Args)]
pub(crate) struct Serve {
    /// The folder for the database and the keys. The first start writes admin.toml there
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseFlag,
    /// The one address for agents and clients alike
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7422")]
    listen: SocketAddr,
    /// Where agents and clients dial it. A wildcard --listen needs one. May repeat
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Vec<String>,
    /// The controller's own configuration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder of agents to hand to new hosts [default: those installed with this program]
    #[arg(long, value_name = "DIR")]
    agent_dir: Option<PathBuf>,
}

impl Serve {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let Self { data_dir, database, listen, advertise, config, agent_dir } = self;
        let advertise = advertise.iter().map(|text| address(text, listen.port())).collect::<Result<_, _>>()?;
        let stop = signals::stop()?;
        // Its report of a closed stderr would go to stderr, and panic.
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();

        let controller =
            start(Settings { home: database.with(data_dir), listen, advertise, config, agent_dir }).await?;
        let (listen, admin) = (controller.local_addr(), controller.admin_file().to_string_lossy());
        screen.document(&json!({ "listen": listen, "addresses": controller.advertised(), "admin_config": admin }));
        screen.note(format_args!("Listening on {listen}. To use it: export LASTRITES_CONFIG={}", shell_word(&admin)));
        controller.serve(async { drop(stop.await) }).await?;
        Ok(0)
    }
}

pub(super) async fn start(settings: Settings) -> Result<Controller, Problem> {
    Controller::start(settings).await.map_err(refused)
}

/// A bare host takes the port that is listened on.
fn address(text: &str, port: u16) -> Result<Address, Problem> {
    let bare = if text.parse::<Ipv6Addr>().is_ok() { format!("[{text}]:{port}") } else { format!("{text}:{port}") };
    text.parse().or_else(|_| bare.parse()).map_err(|_| {
        let needs = if port == 0 { "HOST:PORT, since --listen leaves the port open" } else { "HOST or HOST:PORT" };
        Problem::invalid(format!("--advertise \"{}\" is no address: expected {needs}", printable(text)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_host_is_advertised_with_the_port_that_is_listened_on() {
        let shown = ["lr.example", "lr.example:443", "2001:db8::1", "[::1]"]
            .map(|text| address(text, 7422).unwrap().to_string());
        assert_eq!(shown, ["lr.example:7422", "lr.example:443", "[2001:db8::1]:7422", "[::1]:7422"]);
        assert!(address("lr.example", 0).is_err() && address("https://lr.example", 7422).is_err());
    }
}
