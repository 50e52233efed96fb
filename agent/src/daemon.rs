//! The agent's loop: dial, serve the link until it ends, decide what its end means, and dial again.

use std::path::{Path, PathBuf};
use std::pin::pin;

use lastrites_protocol::message::{Introduce, RefusalCause, ToAgent, ToController};
use lastrites_protocol::{Address, BootId, Token};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use crate::journal::Journal;
use crate::link::{Connector, Failure, Link, Proxy};
use crate::signers::Signers;
use crate::state::{Here, Instance, State};
use crate::steps::{Steps, Terms};
use crate::{Error, Location, Status, going_down, host, syntax};

pub struct Options {
    pub location: Location,
    /// The host name, unless given.
    pub name: Option<String>,
    /// cloud-init's, or else the machine id, unless given.
    pub instance_id: Option<String>,
    /// The stored one, unless given.
    pub token: Option<Token>,
    pub proxy: Option<Proxy>,
    /// A file of SSH keys, one of which must have signed each step. It is read for each.
    pub trusted_signers: Option<PathBuf>,
}

/// Runs the agent until `stop`, or until it cannot go on. Its steps carry on either way.
///
/// The binary that calls this must also answer to [`SUPERVISE`](crate::SUPERVISE).
pub async fn run(
    options: Options,
    stop: impl Future<Output = ()>,
    mut on_connect: impl FnMut(&Status),
) -> Result<(), Error> {
    options.trusted_signers.as_deref().map(Signers::read).transpose().map_err(Error::Signers)?;
    let mut connector = Connector::new(options.proxy.clone());
    let (mut daemon, mut stop) = (Daemon::start(options)?, pin!(stop));
    loop {
        let dialled = tokio::select! {
            () = &mut stop => return Ok(()),
            dialled = daemon.connect(&mut connector) => dialled,
        };
        let failure = match dialled {
            Ok(link) => match daemon.serve(link, None, &mut stop, &mut on_connect).await {
                Ok(Parting::Stopped) => return Ok(()),
                Ok(Parting::ShutdownEnded(_)) => Failure::Broken("the controller said farewell unasked".to_owned()),
                Err(failure) => failure,
            },
            Err(failure) => failure,
        };
        daemon.weigh(failure)?;
    }
}

/// Marks a link as the node's last before it powers off.
#[derive(Clone, Copy)]
pub(crate) struct LastLink<'a> {
    /// When what runs is cancelled, and nothing more is started.
    pub(crate) deadline: Instant,
    pub(crate) first_on_path: Option<&'a Path>,
}

/// How a link ends well.
pub(crate) enum Parting {
    ShutdownEnded(String),
    Stopped,
}

pub(crate) struct Daemon {
    name: String,
    boot: BootId,
    pub(crate) state: State,
    pub(crate) journal: Journal,
    pub(crate) trusted_signers: Option<PathBuf>,
    /// Why there is no link.
    cause: Option<String>,
}

impl Daemon {
    pub(crate) fn start(options: Options) -> Result<Self, Error> {
        let (name, here) = (options.name.unwrap_or_else(host::name), Here::read(options.instance_id)?);
        let Instance { id: instance_id, cloud, .. } = here.instance()?;
        Introduce { name: name.clone(), instance_id, cloud }.check().map_err(Error::Introduction)?;
        let (state, boot) = (State::open(&options.location, &here, options.token)?, here.evidence.boot);
        if state.identity().forgotten {
            return Err(forgotten(&state, &name));
        }
        // First of all, since a killed predecessor's status says that it is connected.
        state.store_status(&status(&state, &name, None, None));
        let journal = Journal::open(state.journal_folder(), boot.clone());
        Ok(Self { name, boot, state, journal, trusted_signers: options.trusted_signers, cause: None })
    }

    pub(crate) async fn connect(&self, connector: &mut Connector) -> Result<Link, Failure> {
        let (boot, journal) = (self.boot.clone(), self.journal.id().clone());
        connector.connect(&self.state.identity().credentials(&self.name, boot, journal, self.state.checkpoint())).await
    }

    /// The link is closed by the time this returns, so the next report is the last word on it.
    pub(crate) async fn serve(
        &mut self,
        mut link: Link,
        last: Option<LastLink<'_>>,
        stop: &mut (impl Future<Output = ()> + Unpin),
        on_connect: &mut impl FnMut(&Status),
    ) -> Result<Parting, Failure> {
        let address = link.address().clone();
        info!("connected to {address} as {}", link.node_id());
        self.state.welcome(link.node_id().clone());
        self.cause = None;
        let connected = status(&self.state, &self.name, Some(address.clone()), None);
        self.state.store_status(&connected);
        on_connect(&connected);

        let first_on_path = last.as_ref().and_then(|last| last.first_on_path);
        let terms = Terms { first_on_path, trusted_signers: self.trusted_signers.as_deref() };
        let mut steps = Steps::begin(&mut self.journal, link.outbox(), terms);
        if last.is_some() {
            link.outbox().send_first(&ToController::ShuttingDown(()));
        }
        let mut time_is_up = false;
        loop {
            let deadline = last.filter(|_| !time_is_up).map(|last| last.deadline);
            let message = tokio::select! {
                message = link.next() => message,
                () = &mut *stop => {
                    going_down::report(&mut link, steps.journal(), steps.open()).await;
                    return Ok(Parting::Stopped);
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    warn!("the time for the teardown is up: cancelling it");
                    time_is_up = true;
                    steps.cancel_all();
                    continue;
                }
            };
            match message {
                Ok(ToAgent::Start(order)) if time_is_up => steps.decline(order.attempt, "the host is powering off"),
                Ok(ToAgent::Start(order)) => steps.start(order),
                Ok(ToAgent::Proceed(attempt)) => steps.proceed(&attempt),
                Ok(ToAgent::Cancel(attempt)) => steps.cancel(attempt),
                Ok(ToAgent::Recorded(attempt)) => steps.recorded(&attempt),
                Ok(ToAgent::Assignment(assignment)) => {
                    steps.note_generation(assignment.generation);
                    self.state.amend(|identity| identity.learn(&assignment, &address));
                    self.state.store_assignment(assignment);
                }
                Ok(ToAgent::Checkpoint(checkpoint)) => self.state.store_checkpoint(&checkpoint),
                Ok(ToAgent::CheckSyntax(ask)) => syntax::check(ask, self.trusted_signers.clone(), link.outbox()),
                Ok(ToAgent::ShutdownEnded(verdict)) => return Ok(Parting::ShutdownEnded(verdict)),
                Ok(_) => return Err(Failure::Broken(format!("{address} sent a message out of turn"))),
                Err(Failure::Broken(why)) => return Err(Failure::Broken(format!("lost the link to {address}: {why}"))),
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Decides what a failure means. An error ends the agent.
    pub(crate) fn weigh(&mut self, failure: Failure) -> Result<(), Error> {
        let needs_a_person = match &failure {
            Failure::Refused(refusal) => match refusal.cause {
                RefusalCause::Forgotten => {
                    self.state.amend(|identity| identity.forgotten = true);
                    return Err(forgotten(&self.state, &self.name));
                }
                RefusalCause::Clone => {
                    self.state.renew()?;
                    self.journal = Journal::open(self.state.journal_folder(), self.boot.clone());
                    false
                }
                RefusalCause::Token => true,
                RefusalCause::Other => false,
            },
            Failure::WrongHostKey(_) => true,
            Failure::Broken(_) => false,
        };
        let cause = Some(failure.to_string());
        self.state.store_status(&status(&self.state, &self.name, None, cause.clone()));
        // A node in service outwaits anything. One that never joined has somebody watching it boot.
        if needs_a_person && self.state.identity().node_id.is_none() {
            return Err(Error::CannotJoin(failure));
        }
        if self.cause != cause {
            warn!("{failure}; dialling again");
            self.cause = cause;
        }
        Ok(())
    }
}

fn forgotten(state: &State, name: &str) -> Error {
    state.store_status(&status(state, name, None, Some(Error::Forgotten.to_string())));
    Error::Forgotten
}

fn status(state: &State, name: &str, link: Option<Address>, cause: Option<String>) -> Status {
    let identity = state.identity();
    Status {
        running: true,
        connected: link.is_some(),
        node_id: identity.node_id.clone(),
        name: Some(name.into()),
        instance_id: Some(identity.instance.id.clone()),
        cloud: identity.instance.cloud.clone(),
        controller: link,
        cause,
    }
}
