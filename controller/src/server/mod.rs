//! Starts a controller, and runs its parts until it is stopped.

mod http;
mod listener;
mod registration;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lastrites_model::api::{Code, Problem};
use lastrites_model::machine::ControllerId;
use lastrites_protocol::{Address, Endpoint};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::http::HttpServer;
use self::listener::Listener;
use self::registration::{Registration, register};
use crate::admin::Storage;
use crate::config::{AgentBinaries, Config, DataDir, ProviderArchives};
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
    pub advertise: Vec<Endpoint>,
    pub config: Option<PathBuf>,
    /// The directory of agent binaries for new hosts. If `None`, those that were installed with this program.
    pub agent_dir: Option<PathBuf>,
    /// A directory with more archives of the Terraform provider.
    pub provider_dir: Option<PathBuf>,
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
        let providers = ProviderArchives::new(settings.provider_dir.as_deref())?;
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
        let addresses =
            if settings.advertise.is_empty() { vec![Endpoint::Direct(own.clone())] } else { settings.advertise };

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
        // The first admin's configuration trusts only the controller's CA, so it cannot use a proxy's address.
        let url = match addresses.iter().find(|address| address.is_direct()) {
            _ if !local_addr.ip().is_unspecified() => format!("https://{own}"),
            Some(direct) => direct.url(),
            None => format!("https://localhost:{}", own.port()),
        };
        let fingerprints = KeyFingerprints::new(&ca_pem, &sealing_key_bytes, host_keys.clone());
        let registration = Registration {
            id: &id,
            data_dir: &data_dir,
            fingerprints,
            lease: config.lease,
            url,
            ca_pem: &ca_pem,
            oidc: &config.oidc,
        };
        let fleet = register(&store, registration).await?;

        let console_name = config.console.certificate.as_ref().map(|files| files.name.as_str());
        let has_own_certificate = |it: &&Endpoint| it.is_direct() || Some(it.address().host()) != console_name;
        let hosts = addresses.iter().filter(has_own_certificate).map(|it| it.address().host());
        let hosts = hosts.chain(["localhost", "127.0.0.1", "::1"]);
        let hosts = hosts.chain((!local_addr.ip().is_unspecified()).then(|| own.host()));
        let tls =
            tls::server_config(authority, hosts.map(str::to_owned).collect(), config.console.certificate.clone())?;
        let public = addresses.iter().find(|address| !address.is_direct()).unwrap_or(&addresses[0]);
        let console_url = config.console.url.clone().unwrap_or_else(|| public.url());
        let stopping = watch::Sender::new(false);
        let context = Arc::new(Context {
            id,
            fleet,
            store,
            metrics,
            config,
            addresses,
            host_keys,
            ca_pem,
            console_url,
            agents,
            providers,
            stopping,
        });
        raise_open_file_limit();

        let gateway =
            Gateway::new(context.clone(), host_key).map_err(|error| StartError(format!("cannot start: {error}")))?;
        let router = api::router(&context).merge(console::router(&context));
        let listener =
            Listener::new(socket, gateway, tls, HttpServer { router, proxies: context.config.proxies.clone() });
        Ok(Self { context, listener, local_addr, admin_file: data_dir.admin_file(), _data_dir: data_dir })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    pub fn advertised(&self) -> &[Endpoint] {
        &self.context.addresses
    }

    pub fn console_url(&self) -> &str {
        &self.context.console_url
    }

    /// The path of the client configuration that the first start wrote.
    pub fn admin_file(&self) -> &Path {
        &self.admin_file
    }

    /// Serves until `stop` resolves, and then until the steps that run on this controller have ended, for at most
    /// `shutdown_timeout`. All other state of a run is in the store, where the next controller finds it.
    ///
    /// Fails if the controller loses its lease. The process must then exit, so that its scripts are killed too.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), Problem> {
        // Each loop gets its own task, because a scan of the store blocks everything else in its task.
        let mut loops = JoinSet::new();
        let executor = loops.spawn(executor::run(self.context.clone())).id();
        loops.spawn(jobs::run(self.context.clone()));
        loops.spawn(sources::run(self.context.clone()));
        let context = self.context.clone();
        loops.spawn(async move { context.store.heartbeat().await });
        let executor_ended = async {
            while let Some(ended) = loops.join_next_with_id().await {
                match ended {
                    Ok((id, ())) if id == executor => return,
                    Ok(_) => {}
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                }
            }
        };
        let timed_out = async {
            stop.await;
            self.context.stopping.send_replace(true);
            tokio::time::sleep(self.context.config.shutdown_timeout).await;
        };
        let lease_lost = tokio::select! {
            () = self.listener.serve() => false,
            () = executor_ended => false,
            () = self.context.store.coordinate() => true,
            () = timed_out => false,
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

fn check_addresses(listen: SocketAddr, advertise: &[Endpoint]) -> Result<(), StartError> {
    let is_wildcard =
        |it: &&Endpoint| it.address().host().parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_unspecified());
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
            let advertise: Vec<Endpoint> = advertise.iter().map(|address| address.parse().unwrap()).collect();
            check_addresses(listen.parse().unwrap(), &advertise).map_err(|error| error.to_string())
        };
        assert_eq!(check("127.0.0.1:1", &[]), Ok(()));
        assert_eq!(check("[::]:1", &["lr.example:1"]), Ok(()));
        assert!(check("0.0.0.0:1", &[]).unwrap_err().contains("--listen 0.0.0.0:1"));
        assert!(check("0.0.0.0:1", &["0.0.0.0:1"]).unwrap_err().contains("--advertise 0.0.0.0:1"));
    }
}
