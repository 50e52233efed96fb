//! The agent's main loop: connect, serve the link until it ends, handle the error, and connect again.

mod going_down;
mod notices;
mod syntax_check;
mod trial;

use std::path::{Path, PathBuf};
use std::pin::pin;

use lastrites_protocol::link::backoff_cap;
use lastrites_protocol::message::{Introduce, RefusalCause, ToAgent, ToController};
use lastrites_protocol::metadata::{MetadataUrl, NoticesFrom};
use lastrites_protocol::upgrade::{ReleaseKeys, UpgradeId};
use lastrites_protocol::{BootId, Endpoint, Token};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use self::notices::Notices;
use crate::journal::Journal;
use crate::link::{Connector, Credentials, Link, LinkError, Proxy};
use crate::metadata::{Metadata, Watcher};
use crate::state::{CurrentHost, Instance, State};
use crate::steps::{Signers, StepRunner, StepSettings};
use crate::upgrade::{self, NewProgram, Preparation, Upgrades};
use crate::{Error, Location, Status, host};

/// The settings of `lastrites-agent run`.
pub struct RunOptions {
    pub location: Location,
    /// Defaults to the host name.
    pub name: Option<String>,
    /// Defaults to cloud-init's instance id, or else the machine id.
    pub instance_id: Option<String>,
    /// Defaults to the stored join token.
    pub token: Option<Token>,
    pub proxy: Option<Proxy>,
    /// A file of SSH public keys, one of which must have signed each step. It is read again for every step.
    pub trusted_signers: Option<PathBuf>,
    /// One of them must have signed a new program.
    pub release_keys: Option<ReleaseKeys>,
    pub notices: NoticesFrom,
    /// Defaults to the cloud's own address.
    pub metadata_url: Option<MetadataUrl>,
}

/// Runs the agent until `stop` completes or a permanent error occurs. Running steps continue in both cases.
///
/// The calling binary must also implement the [`SUPERVISE`](crate::SUPERVISE) subcommand.
pub async fn run(
    options: RunOptions,
    stop: impl Future<Output = ()>,
    mut on_connect: impl FnMut(&Status),
) -> Result<(), Error> {
    options.trusted_signers.as_deref().map(Signers::read).transpose().map_err(Error::Signers)?;
    let mut connector = Connector::new(options.proxy.clone());
    if let Some((node_id, location)) = upgrade::trial::requested(&options.location) {
        upgrade::trial::end_with_parent();
        let daemon = Daemon::start(RunOptions { location, notices: NoticesFrom::Off, ..options })?;
        return tokio::select! {
            () = stop => Ok(()),
            () = sleep(backoff_cap() * 2) => Ok(()),
            result = daemon.try_out(connector, &node_id) => result,
        };
    }
    let (mut daemon, mut stop) = (Daemon::start(options)?, pin!(stop));
    upgrade::clean_up(&daemon.state);
    loop {
        let credentials = daemon.credentials();
        let result = tokio::select! {
            () = &mut stop => return Ok(()),
            result = connector.connect(&credentials) => Ok(result),
            notice = daemon.notices.left_alone(&daemon.state) => Err(notice),
        };
        let result = match result {
            Ok(result) => result,
            Err(notice) => tokio::select! {
                () = &mut stop => return Ok(()),
                () = daemon.tear_down_alone(notice) => continue,
            },
        };
        let link_error = match result {
            Ok(link) => match daemon.serve(link, None, &mut stop, &mut on_connect).await {
                Ok(LinkEnd::Stopped) => return Ok(()),
                Ok(LinkEnd::Upgrade(id, program)) => {
                    daemon.state.store_status(&current_status(&daemon.state, &daemon.name, None, None));
                    tokio::select! {
                        biased;
                        () = &mut stop => return Ok(()),
                        () = daemon.upgrades.switch(id, program, &daemon.state) => continue,
                    }
                }
                Ok(LinkEnd::ShutdownEnded(_)) => LinkError::Connection(
                    "the controller ended a shutdown teardown that this node did not request".to_owned(),
                ),
                Err(link_error) => link_error,
            },
            Err(link_error) => link_error,
        };
        daemon.handle_link_error(link_error)?;
    }
}

/// The settings of a link that is opened while the host powers off.
#[derive(Clone, Copy)]
pub(crate) struct PoweroffLink<'a> {
    /// At this time, running steps are cancelled and no more are started.
    pub(crate) deadline: Instant,
    pub(crate) first_on_path: Option<&'a Path>,
}

/// How a link ended without an error.
pub(crate) enum LinkEnd {
    /// The controller has finished the teardown for this poweroff. The text describes the result.
    ShutdownEnded(String),
    /// The agent received a signal to stop.
    Stopped,
    /// The controller has closed the link, so that the agent can install this program.
    Upgrade(UpgradeId, NewProgram),
}

pub(crate) struct Daemon {
    name: String,
    boot: BootId,
    pub(crate) state: State,
    pub(crate) journal: Journal,
    pub(crate) trusted_signers: Option<PathBuf>,
    notices: Notices,
    upgrades: Upgrades,
    /// The last link error. It is kept so that the same error is not logged again.
    cause: Option<String>,
}

impl Daemon {
    pub(crate) fn start(options: RunOptions) -> Result<Self, Error> {
        let (name, current_host) = (options.name.unwrap_or_else(host::name), CurrentHost::read(options.instance_id)?);
        let Instance { id: instance_id, cloud, .. } = current_host.instance()?;
        Introduce { name: name.clone(), instance_id, cloud }.check().map_err(Error::InvalidSetting)?;
        let (state, boot) = (State::open(&options.location, &current_host, options.token)?, current_host.evidence.boot);
        if state.identity().forgotten {
            return Err(record_forgotten(&state, &name));
        }
        // Overwrite the status early, because the status of a killed agent still says that it is connected.
        state.store_status(&current_status(&state, &name, None, None));
        let journal = Journal::open(state.journal_dir(), boot.clone());
        let notices = Notices::new(Watcher::start(options.notices, options.metadata_url)?);
        let (trusted_signers, upgrades) = (options.trusted_signers, Upgrades::new(options.release_keys));
        Ok(Self { name, boot, state, journal, trusted_signers, notices, upgrades, cause: None })
    }

    pub(crate) fn credentials(&self) -> Credentials {
        let (boot, journal) = (self.boot.clone(), self.journal.id().clone());
        self.state.identity().credentials(&self.name, boot, journal, self.state.checkpoint())
    }

    /// Handles the controller's messages. The link is closed when this returns, so the next link's report covers
    /// every start request that arrived on this link.
    pub(crate) async fn serve(
        &mut self,
        mut link: Link,
        poweroff: Option<PoweroffLink<'_>>,
        stop: &mut (impl Future<Output = ()> + Unpin),
        on_connect: &mut impl FnMut(&Status),
    ) -> Result<LinkEnd, LinkError> {
        let address = link.address().clone();
        info!("connected to {address} as {}", link.node_id());
        self.state.mark_joined(link.node_id().clone());
        self.cause = None;
        let connected = current_status(&self.state, &self.name, Some(address.clone()), None);
        self.state.store_status(&connected);
        on_connect(&connected);

        let first_on_path = poweroff.as_ref().and_then(|poweroff| poweroff.first_on_path);
        let settings = StepSettings { first_on_path, trusted_signers: self.trusted_signers.as_deref() };
        let mut steps = StepRunner::new(&mut self.journal, link.outbox(), settings);
        if poweroff.is_some() {
            link.outbox().send_first(&ToController::ShuttingDown(()));
        }
        let (mut timed_out, mut reported) = (false, Metadata::default());
        let (outbox, mut preparation) = (link.outbox(), Preparation::None);
        self.notices.report(&outbox, &self.state, &mut reported);
        loop {
            let deadline = poweroff.filter(|_| !timed_out).map(|poweroff| poweroff.deadline);
            let message = tokio::select! {
                message = link.next() => message,
                () = &mut *stop => {
                    going_down::report(&mut link, steps.journal(), steps.open_attempts()).await;
                    return Ok(LinkEnd::Stopped);
                }
                () = self.notices.watcher.changed() => {
                    self.notices.report(&link.outbox(), &self.state, &mut reported);
                    continue;
                }
                () = preparation.ask_when_due(&outbox) => continue,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    warn!("the teardown has reached the shutdown timeout: cancelling it");
                    timed_out = true;
                    steps.cancel_all();
                    continue;
                }
            };
            match message {
                Ok(ToAgent::Start(request)) if timed_out => steps.decline(request.attempt, "the host is powering off"),
                Ok(ToAgent::Start(request)) => steps.start(request),
                Ok(ToAgent::Proceed(attempt)) => steps.proceed(&attempt),
                Ok(ToAgent::Cancel(attempt)) => steps.cancel(attempt),
                Ok(ToAgent::Recorded(attempt)) => steps.mark_recorded(&attempt),
                Ok(ToAgent::Assignment(assignment)) => {
                    steps.advance_generation(assignment.generation);
                    self.state.update_identity(|identity| identity.update_trust(&assignment, &address));
                    self.state.store_assignment(assignment);
                    self.notices.expect_stop(&self.state);
                    upgrade::install_if_staged();
                }
                Ok(ToAgent::NoticeEnded(has_succeeded)) => self.notices.ended(has_succeeded),
                Ok(ToAgent::Checkpoint(checkpoint)) => self.state.store_checkpoint(&checkpoint),
                Ok(ToAgent::CheckSyntax(request)) => {
                    syntax_check::start(request, self.trusted_signers.clone(), link.outbox())
                }
                Ok(ToAgent::Upgrade(order)) => preparation = self.upgrades.begin(order, &outbox),
                Ok(ToAgent::AgentChunk(chunk)) => {
                    preparation = self.upgrades.receive(preparation, chunk, &outbox).await
                }
                Ok(ToAgent::UpgradeDecided((id, install))) => {
                    if let Some(program) = preparation.take(&id).filter(|_| install) {
                        return Ok(LinkEnd::Upgrade(id, program));
                    }
                }
                Ok(ToAgent::CheckUpgrade(staged)) => self.upgrades.report(staged, &outbox),
                Ok(ToAgent::ShutdownEnded(summary)) => return Ok(LinkEnd::ShutdownEnded(summary)),
                Ok(_) => return Err(LinkError::Connection(format!("{address} sent an unexpected message"))),
                Err(LinkError::Connection(reason)) => {
                    return Err(LinkError::Connection(format!("lost the link to {address}: {reason}")));
                }
                Err(link_error) => return Err(link_error),
            }
        }
    }

    /// Records a link error and reacts to it. Returns an error if the agent must exit.
    pub(crate) fn handle_link_error(&mut self, link_error: LinkError) -> Result<(), Error> {
        let needs_operator = match &link_error {
            LinkError::Refused(refusal) => match refusal.cause {
                RefusalCause::Forgotten => {
                    self.state.update_identity(|identity| identity.forgotten = true);
                    return Err(record_forgotten(&self.state, &self.name));
                }
                RefusalCause::Clone => {
                    self.state.renew()?;
                    self.journal = Journal::open(self.state.journal_dir(), self.boot.clone());
                    false
                }
                RefusalCause::Token => true,
                RefusalCause::Other => false,
            },
            LinkError::WrongHostKey(_) => true,
            LinkError::Connection(_) => false,
        };
        let cause = Some(link_error.to_string());
        self.state.store_status(&current_status(&self.state, &self.name, None, cause.clone()));
        // A node that has joined retries forever. Before the first join, exit, because an operator is probably
        // watching the host boot and can fix the cause.
        if needs_operator && self.state.identity().node_id.is_none() {
            return Err(Error::CannotJoin(link_error));
        }
        if self.cause != cause {
            warn!("{link_error}; connecting again");
            self.cause = cause;
        }
        Ok(())
    }
}

fn record_forgotten(state: &State, name: &str) -> Error {
    state.store_status(&current_status(state, name, None, Some(Error::Forgotten.to_string())));
    Error::Forgotten
}

fn current_status(state: &State, name: &str, link: Option<Endpoint>, cause: Option<String>) -> Status {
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
