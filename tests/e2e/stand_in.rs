//! An agent that says only what a test tells it to, for what the real one would never say.
//! Like the first release's, it has no capabilities.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lastrites_protocol::link::{SUBSYSTEM, USER};
use lastrites_protocol::message::{
    Entry, Finished, Hello, HostDetails, Introduce, Join, Output, Report, StartRequest, ToAgent, ToController,
};
use lastrites_protocol::{AttemptId, FRAME_LIMIT, Frame, FrameReader, Message, Outcome, Token, random_bytes};
use lastrites_tests::{Fleet, until};
use russh::Names;
use russh::client::{self, Handle};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use tokio::io::{AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, copy, split};
use tokio::runtime::{Builder, Runtime};

const TIMEOUT: Duration = Duration::from_secs(60);
/// No release has a frame of this kind.
pub(crate) const UNKNOWN_KIND: u16 = 0x7ff0;

/// One host's key and token. It can dial any number of times.
pub(crate) struct StandIn {
    pub(crate) name: String,
    pub(crate) report: Report,
    token: Token,
    key: [u8; 32],
}

/// Logged in, with no channel yet.
pub(crate) struct Ssh {
    pub(crate) handle: Handle<Counting>,
    exchanges: Arc<AtomicUsize>,
    runtime: Runtime,
}

pub(crate) struct Link {
    /// Empty until it is welcomed.
    pub(crate) id: String,
    /// All that the controller has said.
    pub(crate) heard: Vec<ToAgent>,
    reader: FrameReader<ReadHalf<DuplexStream>>,
    writer: WriteHalf<DuplexStream>,
    ssh: Ssh,
}

/// Counts key exchanges.
pub(crate) struct Counting(Arc<AtomicUsize>);

impl client::Handler for Counting {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }

    async fn kex_done(&mut self, _: Option<&[u8]>, _: &Names, _: &mut client::Session) -> Result<(), Self::Error> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}

impl StandIn {
    /// With a token for the runbook `web`. Its name is its instance id too.
    pub(crate) fn new(fleet: &Fleet, name: &str) -> Self {
        let (boot, journal) = ("first-boot".parse().unwrap(), "journal".parse().unwrap());
        Self {
            name: name.to_owned(),
            report: Report { boot, journal, generation: 0, entries: Vec::new(), host: HostDetails::default() },
            token: fleet.cli.token("--runbook web").parse().unwrap(),
            key: random_bytes(),
        }
    }

    /// Adds a tombstone of a teardown's step to its journal.
    pub(crate) fn claim_success(&mut self, attempt: AttemptId, age: Duration) {
        let (boot, outcome) = (self.report.boot.clone(), Some(Outcome::SUCCESS));
        self.report.entries.push(Entry {
            attempt,
            generation: Some(0),
            reason: "destroy".into(),
            boot,
            age_secs: age.as_secs(),
            outcome,
        });
    }

    pub(crate) fn log_in(&self) -> Ssh {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let exchanges = Arc::new(AtomicUsize::new(0));
        let key = PrivateKeyWithHashAlg::new(Arc::new(PrivateKey::from(Ed25519Keypair::from_seed(&self.key))), None);
        let config = Arc::new(client::Config { nodelay: true, ..client::Config::default() });
        let connect = client::connect(config, self.token.addresses[0].to_string(), Counting(exchanges.clone()));
        let mut handle = runtime.block_on(connect).unwrap();
        assert!(runtime.block_on(handle.authenticate_publickey(USER, key)).unwrap().success());
        Ssh { handle, exchanges, runtime }
    }

    /// Opens the subsystem, and has said nothing yet.
    pub(crate) fn dial(&self) -> Link {
        let ssh = self.log_in();
        let (reader, writer) = ssh.run(async {
            let channel = ssh.handle.channel_open_session().await.unwrap();
            channel.request_subsystem(true, SUBSYSTEM).await.unwrap();
            // A channel can be dropped only inside its runtime, so the test gets a pipe to it.
            let (ours, mut theirs) = tokio::io::duplex(2 * FRAME_LIMIT);
            tokio::spawn(async move {
                let ((mut from_test, mut to_test), mut channel) = (split(&mut theirs), channel.into_stream());
                let (mut from_controller, mut to_controller) = split(&mut channel);
                tokio::select! {
                    _ = copy(&mut from_test, &mut to_controller) => {}
                    _ = copy(&mut from_controller, &mut to_test) => {}
                }
            });
            split(ours)
        });
        Link { id: String::new(), heard: Vec::new(), reader: FrameReader::new(reader, FRAME_LIMIT), writer, ssh }
    }

    pub(crate) fn introduce(&self, link: &mut Link) {
        let introduce = Introduce { name: self.name.clone(), instance_id: self.name.clone(), cloud: None };
        link.send(&ToController::Hello(Hello { capabilities: Vec::new(), ..Hello::ours() }));
        link.send(&ToController::Introduce(introduce));
    }

    /// Returns once the controller has taken in its report.
    pub(crate) fn join(&self) -> Link {
        let mut link = self.dial();
        self.introduce(&mut link);
        loop {
            match link.next().expect("the controller keeps the link") {
                ToAgent::Hello(_) => {}
                ToAgent::TokenWanted(()) => {
                    link.send(&ToController::Join(Join {
                        token: self.token.id.clone(),
                        secret: self.token.secret.clone(),
                    }));
                }
                ToAgent::Welcome(id) => {
                    link.id = id.to_string();
                    link.send(&ToController::Report(self.report.clone()));
                }
                ToAgent::Assignment(_) => return link,
                other => panic!("{other:?} in the greeting"),
            }
        }
    }
}

impl Ssh {
    pub(crate) fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await }).expect("the controller answers")
    }
}

impl Link {
    pub(crate) fn send(&mut self, message: &ToController) {
        self.send_bytes(&message.to_frame(lastrites_protocol::Encoding::Bincode));
    }

    /// Sends a frame with this many zeros for a body.
    pub(crate) fn send_frame(&mut self, kind: u16, length: usize) {
        let header = [&u32::try_from(length).unwrap().to_be_bytes()[..], &kind.to_be_bytes()].concat();
        self.send_bytes(&[header, vec![0; length]].concat());
    }

    /// A link that the controller has ended shows at the next read.
    fn send_bytes(&mut self, bytes: &[u8]) {
        let _ = self.ssh.run(self.writer.write_all(bytes));
    }

    /// None once the controller has ended the link. Pings are answered on the way.
    pub(crate) fn next(&mut self) -> Option<ToAgent> {
        loop {
            let message = match self.ssh.run(self.reader.next()).ok()? {
                Frame::Known(message) => message,
                Frame::Unknown(kind) => panic!("the controller sent a frame of kind {kind}"),
            };
            self.heard.push(ToAgent::clone(&message));
            match message {
                ToAgent::Ping(number) => self.send(&ToController::Pong(number)),
                message => return Some(message),
            }
        }
    }

    /// Whether the link still works. If so, the controller has dealt with all that was sent before.
    pub(crate) fn is_served(&mut self) -> bool {
        self.takes_frame_of(0)
    }

    /// Whether a frame of an unknown kind and this size is answered, as opposed to ending the link.
    pub(crate) fn takes_frame_of(&mut self, length: usize) -> bool {
        self.send_frame(UNKNOWN_KIND, length);
        std::iter::from_fn(|| self.next()).any(|message| message == ToAgent::Unsupported(UNKNOWN_KIND))
    }

    pub(crate) fn next_order(&mut self) -> StartRequest {
        loop {
            if let ToAgent::Start(order) = self.next().expect("the controller keeps the link") {
                return order;
            }
        }
    }

    /// Says that the attempt has begun, printed `output`, and succeeded.
    pub(crate) fn report_success(&mut self, attempt: &AttemptId, output: &str) {
        self.send(&ToController::Started(attempt.clone()));
        self.send(&ToController::Output(Output { attempt: attempt.clone(), offset: 0, bytes: output.into() }));
        self.send(&ToController::Finished(Finished { attempt: attempt.clone(), outcome: Outcome::SUCCESS }));
    }

    /// Returns once new keys are in use.
    pub(crate) fn exchange_keys(&self) {
        let before = self.ssh.exchanges.load(Ordering::SeqCst);
        self.ssh.run(self.ssh.handle.rekey_soon()).unwrap();
        until("the keys are exchanged", || self.ssh.exchanges.load(Ordering::SeqCst) > before);
    }
}

/// The first attempt of a step.
pub(crate) fn attempt(run: &str, step: &str) -> AttemptId {
    AttemptId { run: run.parse().unwrap(), step: step.parse().unwrap(), number: 1 }
}
