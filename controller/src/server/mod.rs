//! Starts a controller, and runs its parts until it is stopped.

mod listener;
mod registration;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lastrites_model::api::{Code, Problem};
use lastrites_model::machine::ControllerId;
use lastrites_protocol::Address;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::task::JoinSet;

use self::listener::Listener;
use self::registration::{Registration, register};
use crate::admin::Storage;
use crate::config::{AgentBinaries, Config, DataDir};
use crate::context::Context;
use crate::error::{Error, StartError};
use crate::gateway::Gateway;
use crate::network::{ssh_key, tls};
use crate::store::fleet::KeyFingerprints;
use crate::store::{ServeOptions, Store};
use crate::telemetry::metrics::Metrics;
use crate::{api, console, executor, jobs, sources};

/// More addresses would make a join token too large for user data.
const ADVERTISE_LIMIT: usize = 16;

/// The arguments of `lastrites serve`.
#[derive(Debug, Clone)]
pub struct Settings {
    pub storage: Storage,
    pub listen: SocketAddr,
    /// The addresses that agents are told to connect to. If empty, the listen address.
    pub advertise: Vec<Address>,
    pub config: Option<PathBuf>,
    /// The directory of agent binaries for new hosts. If `None`, those that were installed with this program.
    pub agent_dir: Option<PathBuf>,
}

/// A controller that has opened its store and bound its port.
pub struct Controller {
    context: Arc<Context>,
    listener: Listener,
    local_addr: SocketAddr,
    admin_file: PathBuf,
    _data_dir: DataDir,
}

impl Controller {
    /// Runs every start-up step that can fail. Connections wait until [`Self::serve`] is called.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        check_addresses(settings.listen, &settings.advertise)?;
        tls::install_provider();
        let config = settings.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        let agents = AgentBinaries::new(settings.agent_dir.as_deref())?;
        let data_dir = DataDir::open(&settings.storage.data_dir).await?;
        let cannot_listen = |error| {
            StartError(format!(
                "cannot listen on {}: {error}. Free that address, or choose another with --listen",
                settings.listen
            ))
        };
        let socket = listener::bind(settings.listen).map_err(cannot_listen)?;
        let local_addr = socket.local_addr().map_err(cannot_listen)?;
        let own: Address = SocketAddr::new(local_addr.ip(), local_addr.port())
            .to_string()
            .parse()
            .map_err(|error| StartError(format!("{error}")))?;
        let addresses = if settings.advertise.is_empty() { vec![own.clone()] } else { settings.advertise };

        let (host_key, authority) = (data_dir.host_key()?, data_dir.authority()?);
        let public = ssh_key::ed25519(host_key.public_key());
        let not_ed25519 = "the SSH host key is not an ed25519 key: restore ssh_host_key in the data directory";
        let public = public.ok_or_else(|| StartError(not_ed25519.to_owned()))?;
        let host_keys: Vec<_> = [public].into_iter().chain(config.next_host_keys.iter().map(|key| key.0)).collect();
        let metrics = Arc::<Metrics>::default();
        let (sealing_key, sealing_key_bytes) = data_dir.sealing_key()?;
        let database = data_dir.database(settings.storage.database_url.as_ref())?;
        let known_fleet = data_dir.fleet_id()?;
        let options = ServeOptions { metrics: metrics.clone(), sealing_key, data_dir: data_dir.path(), known_fleet };
        let store = Arc::new(Store::open(&database, Some(options)).await?);

        let (id, ca_pem) = (ControllerId::random(), authority.pem().to_owned());
        let url = format!("https://{}", if local_addr.ip().is_unspecified() { &addresses[0] } else { &own });
        let fingerprints = KeyFingerprints::new(&ca_pem, &sealing_key_bytes, host_keys.clone());
        let registration =
            Registration { id: &id, data_dir: &data_dir, fingerprints, lease: config.lease, url, ca_pem: &ca_pem };
        let fleet = register(&store, registration).await?;

        let hosts = addresses.iter().map(Address::host).chain(["localhost", "127.0.0.1", "::1"]);
        let hosts = hosts.chain((!local_addr.ip().is_unspecified()).then(|| own.host()));
        let tls =
            tls::server_config(authority, hosts.map(str::to_owned).collect(), config.console.certificate.clone())?;
        let console_url = config.console.url.clone().unwrap_or_else(|| format!("https://{}", addresses[0]));
        let context =
            Arc::new(Context { id, fleet, store, metrics, config, addresses, host_keys, ca_pem, console_url, agents });
        raise_open_file_limit();

        let gateway =
            Gateway::new(context.clone(), host_key).map_err(|error| StartError(format!("cannot start: {error}")))?;
        let listener = Listener::new(socket, gateway, tls, api::router(&context).merge(console::router(&context)));
        Ok(Self { context, listener, local_addr, admin_file: data_dir.admin_file(), _data_dir: data_dir })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    pub fn advertised(&self) -> &[Address] {
        &self.context.addresses
    }

    pub fn console_url(&self) -> &str {
        &self.context.console_url
    }

    /// The path of the client configuration that the first start wrote.
    pub fn admin_file(&self) -> &Path {
        &self.admin_file
    }

    /// Serves until `stop` resolves. For runs in progress, a stop is the same as a crash: all of their state is
    /// in the store.
    ///
    /// Fails if the controller loses its lease. The process must then exit, so that its scripts are killed too.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), Problem> {
        // Each loop gets its own task, because a scan of the store blocks everything else in its task.
        let mut loops = JoinSet::new();
        loops.spawn(executor::run(self.context.clone()));
        loops.spawn(jobs::run(self.context.clone()));
        loops.spawn(sources::run(self.context.clone()));
        let context = self.context.clone();
        loops.spawn(async move { context.store.heartbeat().await });
        let lease_lost = tokio::select! {
            () = self.listener.serve() => false,
            Some(Err(error)) = loops.join_next() => std::panic::resume_unwind(error.into_panic()),
            () = self.context.store.coordinate() => true,
            () = stop => false,
        };
        loops.shutdown().await;
        if lease_lost {
            let problem = Problem::new(Code::Internal, Error::LeaseLost.to_string());
            return Err(problem.hint(
                "The database was unreachable, or this process was paused. Start the controller again. \
                 If a newer release has migrated the database, upgrade first.",
            ));
        }
        self.context.store.close().await;
        Ok(())
    }
}

fn check_addresses(listen: SocketAddr, advertise: &[Address]) -> Result<(), StartError> {
    let is_wildcard =
        |address: &&Address| address.host().parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_unspecified());
    let why = if listen.ip().is_unspecified() && advertise.is_empty() {
        format!("--listen {listen} is a wildcard, so add --advertise with an address that nodes can reach")
    } else if let Some(address) = advertise.iter().find(is_wildcard) {
        format!("--advertise {address} is a wildcard, so nodes cannot connect to it: give a specific address")
    } else if advertise.len() > ADVERTISE_LIMIT {
        format!("--advertise may be given at most {ADVERTISE_LIMIT} times")
    } else {
        return Ok(());
    };
    Err(StartError(why))
}

/// Each link uses a file descriptor, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    let raised =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_listen_address_needs_a_specific_address_to_advertise() {
        let check = |listen: &str, advertise: &[&str]| {
            let advertise: Vec<Address> = advertise.iter().map(|address| address.parse().unwrap()).collect();
            check_addresses(listen.parse().unwrap(), &advertise).map_err(|error| error.to_string())
        };
        assert_eq!(check("127.0.0.1:1", &[]), Ok(()));
        assert_eq!(check("[::]:1", &["lr.example:1"]), Ok(()));
        assert!(check("0.0.0.0:1", &[]).unwrap_err().contains("--listen 0.0.0.0:1"));
        assert!(check("0.0.0.0:1", &["0.0.0.0:1"]).unwrap_err().contains("--advertise 0.0.0.0:1"));
    }
}
