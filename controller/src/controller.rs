//! Starts a controller's parts.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lastrites_model::api::{Code, Problem};
use lastrites_model::machine::ControllerId;
use lastrites_protocol::Address;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::task::JoinSet;

use crate::agents::Agents;
use crate::config::Config;
use crate::context::Context;
use crate::data_dir::DataDir;
use crate::enrolment::{Newcomer, enrol};
use crate::error::Error;
use crate::gateway::{self, Gateway};
use crate::listener::{self, Listener};
use crate::metrics::Metrics;
use crate::refusals::Refusals;
use crate::store::fleet::KeyMarks;
use crate::store::{Serving, Store};
use crate::{Home, StartError, api, driver, tls};

/// More would not fit the tokens that go into user-data.
const ADVERTISE_LIMIT: usize = 16;

#[derive(Debug, Clone)]
pub struct Settings {
    pub home: Home,
    pub listen: SocketAddr,
    /// Where agents are told to dial. If empty, the address that is listened on.
    pub advertise: Vec<Address>,
    pub config: Option<PathBuf>,
    /// The agents to hand to new hosts. If none, those that were installed with this program.
    pub agent_dir: Option<PathBuf>,
}

pub struct Controller {
    context: Arc<Context>,
    listener: Listener,
    local_addr: SocketAddr,
    admin_file: PathBuf,
    _data_dir: DataDir,
}

impl Controller {
    /// Does all that can fail. Connections wait until [`Self::serve`] is called.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        check_addresses(settings.listen, &settings.advertise)?;
        tls::choose_provider();
        let config = settings.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        let agents = Agents::new(settings.agent_dir.as_deref())?;
        let data_dir = DataDir::open(&settings.home.data_dir).await?;
        let cannot_listen = |error| StartError(format!("cannot listen on {}: {error}", settings.listen));
        let socket = listener::bind(settings.listen).map_err(cannot_listen)?;
        let local_addr = socket.local_addr().map_err(cannot_listen)?;
        let own: Address = SocketAddr::new(local_addr.ip(), local_addr.port())
            .to_string()
            .parse()
            .map_err(|error| StartError(format!("{error}")))?;
        let addresses = if settings.advertise.is_empty() { vec![own.clone()] } else { settings.advertise };

        let (host_key, authority) = (data_dir.host_key()?, data_dir.authority()?);
        let public = gateway::ed25519(host_key.public_key());
        let public = public.ok_or_else(|| StartError("the SSH host key is not an ed25519 key".to_owned()))?;
        let host_keys: Vec<_> = [public].into_iter().chain(config.next_host_keys.iter().map(|key| key.0)).collect();
        let metrics = Arc::<Metrics>::default();
        let (sealing_key, seal) = data_dir.sealing_key()?;
        let serving = Serving { metrics: metrics.clone(), sealing_key, data_dir: data_dir.path() };
        let store = Store::open(&data_dir.database(settings.home.database_url.as_ref())?, Some(serving)).await?;

        let (id, ca_pem) = (ControllerId::random(), authority.pem().to_owned());
        let url = format!("https://{}", if local_addr.ip().is_unspecified() { &addresses[0] } else { &own });
        let marks = KeyMarks::new(&ca_pem, &seal, host_keys.clone());
        let newcomer = Newcomer { id: &id, data_dir: &data_dir, marks, lease: config.lease, url, ca_pem: &ca_pem };
        let fleet = enrol(&store, newcomer).await?;

        let hosts = addresses.iter().map(Address::host).chain(["localhost", "127.0.0.1", "::1"]);
        let hosts = hosts.chain((!local_addr.ip().is_unspecified()).then(|| own.host()));
        let tls = tls::server_config(authority, hosts.map(str::to_owned).collect())?;
        let context = Arc::new(Context {
            id,
            fleet,
            store,
            metrics,
            refusals: Refusals::default(),
            config,
            addresses,
            host_keys,
            ca_pem,
            agents,
        });
        allow_many_links();

        let gateway =
            Gateway::new(context.clone(), host_key).map_err(|error| StartError(format!("cannot start: {error}")))?;
        let listener = Listener::new(socket, gateway, tls, api::router(&context));
        Ok(Self { context, listener, local_addr, admin_file: data_dir.admin_file(), _data_dir: data_dir })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    pub fn advertised(&self) -> &[Address] {
        &self.context.addresses
    }

    /// The client configuration that the first start wrote.
    pub fn admin_file(&self) -> &Path {
        &self.admin_file
    }

    /// To the runs that are going, a stop is the same as a crash: all that counts is in the store.
    /// It fails if it loses its lease. The process must then end, and its scripts with it.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), Problem> {
        // Tasks of their own, since a scan of the store holds up whatever shares its task.
        let mut loops = JoinSet::new();
        loops.spawn(driver::drive(self.context.clone()));
        loops.spawn(driver::keep_up(self.context.clone()));
        let context = self.context.clone();
        loops.spawn(async move { context.store.beat().await });
        let lease_lost = tokio::select! {
            () = self.listener.serve() => false,
            Some(Err(error)) = loops.join_next() => std::panic::resume_unwind(error.into_panic()),
            () = self.context.store.take_part() => true,
            () = stop => false,
        };
        loops.shutdown().await;
        if lease_lost {
            let problem = Problem::new(Code::Internal, Error::LeaseLost.to_string());
            return Err(problem.hint(
                "The database was out of reach, or this process was paused: start it again. \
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
        format!("--advertise {address} is a wildcard, which no node can dial")
    } else if advertise.len() > ADVERTISE_LIMIT {
        format!("--advertise may be given at most {ADVERTISE_LIMIT} times")
    } else {
        return Ok(());
    };
    Err(StartError(why))
}

/// Each link is a descriptor, and the usual soft limit is 1,024.
fn allow_many_links() {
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
    fn a_wildcard_may_be_listened_on_only_with_an_address_to_advertise() {
        let check = |listen: &str, advertise: &[&str]| {
            let advertise: Vec<Address> = advertise.iter().map(|address| address.parse().unwrap()).collect();
            check_addresses(listen.parse().unwrap(), &advertise).map_err(|error| error.to_string())
        };
        assert_eq!(check("127.0.0.1:1", &[]), Ok(()));
        assert_eq!(check("[::]:1", &["lr.example:1"]), Ok(()));
        assert!(check("0.0.0.0:1", &[]).unwrap_err().contains("add --advertise"));
        assert!(check("0.0.0.0:1", &["0.0.0.0:1"]).unwrap_err().contains("no node can dial"));
    }
}
