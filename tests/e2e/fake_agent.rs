//! A fake agent that sends only what a test specifies, including messages that the real agent never sends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lastrites_protocol::link::{SUBSYSTEM, USER};
use lastrites_protocol::message::{
    Entry, Finished, Hello, HostDetails, Introduce, Join, Output, Report, StartRequest, ToAgent, ToController,
};
use lastrites_protocol::{AttemptId, Encoding, FRAME_LIMIT, Frame, Message, Outcome, Token, random_bytes};
use lastrites_tests::{Fleet, until};
use russh::Names;
use russh::client::{self, Handle};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, copy, split};
use tokio::runtime::{Builder, Runtime};

const TIMEOUT: Duration = Duration::from_secs(60);
/// No release uses this frame kind.
const UNKNOWN_KIND: u16 = 0x7ff0;
/// Set in a frame's kind if its body is MessagePack.
pub(crate) const MESSAGE_PACK_BIT: u16 = 1 << 15;
const HEADER_LEN: usize = 6;

/// One host's key and join token. It can connect any number of times.
pub(crate) struct FakeAgent {
    name: String,
    /// By default this lists no capabilities, like the `Hello` of the first release.
    pub(crate) hello: Hello,
    /// Adds a field that no release knows to each struct that is sent as MessagePack.
    pub(crate) adds_unknown_field: bool,
    pub(crate) report: Report,
    token: Token,
    key: [u8; 32],
}

/// An authenticated SSH connection with no channel yet.
pub(crate) struct Ssh {
    pub(crate) handle: Handle<KeyExchangeCounter>,
    exchanges: Arc<AtomicUsize>,
    runtime: Runtime,
}

pub(crate) struct Link {
    /// The node id. Empty until the controller has sent `Welcome`.
    pub(crate) id: String,
    /// Every message received from the controller.
    pub(crate) received: Vec<ToAgent>,
    /// The kind of each frame received, as it was on the wire.
    pub(crate) received_kinds: Vec<u16>,
    /// The number of messages that were sent with an unknown field.
    pub(crate) unknown_fields_sent: usize,
    adds_unknown_field: bool,
    encoding: Encoding,
    reader: ReadHalf<DuplexStream>,
    writer: WriteHalf<DuplexStream>,
    ssh: Ssh,
}

/// Counts key exchanges.
pub(crate) struct KeyExchangeCounter(Arc<AtomicUsize>);

impl client::Handler for KeyExchangeCounter {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }

    async fn kex_done(&mut self, _: Option<&[u8]>, _: &Names, _: &mut client::Session) -> Result<(), Self::Error> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}

impl FakeAgent {
    /// Creates a join token for the runbook `web`. `name` is also the instance id.
    pub(crate) fn new(fleet: &Fleet, name: &str) -> Self {
        let (boot, journal) = ("first-boot".parse().unwrap(), "journal".parse().unwrap());
        Self {
            name: name.to_owned(),
            hello: Hello { capabilities: Vec::new(), ..Hello::ours() },
            adds_unknown_field: false,
            report: Report { boot, journal, generation: 0, entries: Vec::new(), host: HostDetails::default() },
            token: fleet.cli.token("--runbook web").parse().unwrap(),
            key: random_bytes(),
        }
    }

    /// Adds a journal entry that claims a successful teardown step.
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
        let connect =
            client::connect(config, self.token.addresses[0].to_string(), KeyExchangeCounter(exchanges.clone()));
        let mut handle = runtime.block_on(connect).unwrap();
        assert!(runtime.block_on(handle.authenticate_publickey(USER, key)).unwrap().success());
        Ssh { handle, exchanges, runtime }
    }

    /// Opens the subsystem without sending a message.
    pub(crate) fn connect(&self) -> Link {
        let ssh = self.log_in();
        let (reader, writer) = ssh.run(async {
            let channel = ssh.handle.channel_open_session().await.unwrap();
            channel.request_subsystem(true, SUBSYSTEM).await.unwrap();
            // A channel can be dropped only inside its runtime, so the test uses it through a pipe.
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
        Link {
            id: String::new(),
            received: Vec::new(),
            received_kinds: Vec::new(),
            unknown_fields_sent: 0,
            adds_unknown_field: self.adds_unknown_field,
            encoding: Encoding::Bincode,
            reader,
            writer,
            ssh,
        }
    }

    pub(crate) fn introduce(&self, link: &mut Link) {
        let introduce = Introduce { name: self.name.clone(), instance_id: self.name.clone(), cloud: None };
        link.send(&ToController::Hello(self.hello.clone()));
        link.send(&ToController::Introduce(introduce));
    }

    /// Completes the handshake, and waits until the controller has processed the report.
    pub(crate) fn join(&self) -> Link {
        let mut link = self.connect();
        self.introduce(&mut link);
        loop {
            match link.next().expect("the controller keeps the link") {
                ToAgent::Hello(theirs) => link.encoding = self.hello.common_encoding(&theirs).unwrap(),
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
                other => panic!("{other:?} during the handshake"),
            }
        }
    }
}

impl Ssh {
    pub(crate) fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await }).expect("the controller responds")
    }
}

impl Link {
    pub(crate) fn send(&mut self, message: &ToController) {
        let mut frame = message.to_frame(self.encoding);
        if self.adds_unknown_field && self.encoding == Encoding::MessagePack {
            self.unknown_fields_sent += usize::from(add_unknown_field(&mut frame));
        }
        self.send_bytes(&frame);
    }

    /// Sends a frame whose body is `length` zero bytes.
    pub(crate) fn send_frame(&mut self, kind: u16, length: usize) {
        let header = [&u32::try_from(length).unwrap().to_be_bytes()[..], &kind.to_be_bytes()].concat();
        self.send_bytes(&[header, vec![0; length]].concat());
    }

    /// Ignores write errors: the next read detects that the controller has closed the link.
    fn send_bytes(&mut self, bytes: &[u8]) {
        let _ = self.ssh.run(self.writer.write_all(bytes));
    }

    /// The next message, or `None` if the controller has closed the link. Responds to pings automatically.
    pub(crate) fn next(&mut self) -> Option<ToAgent> {
        loop {
            let (kind, body) = self.ssh.run(read_frame(&mut self.reader)).ok()?;
            self.received_kinds.push(kind);
            let encoding = if kind & MESSAGE_PACK_BIT == 0 { Encoding::Bincode } else { Encoding::MessagePack };
            let message = match ToAgent::from_body(kind & !MESSAGE_PACK_BIT, encoding, &body).unwrap() {
                Frame::Known(message) => message,
                Frame::Unknown(kind) => panic!("the controller sent a frame of kind {kind}"),
            };
            self.received.push(message.clone());
            match message {
                ToAgent::Ping(number) => self.send(&ToController::Pong(number)),
                message => return Some(message),
            }
        }
    }

    /// Whether the link still works. If it does, the controller has processed every earlier message.
    pub(crate) fn is_open(&mut self) -> bool {
        self.accepts_frame_of(0)
    }

    /// Whether the controller responds to a frame of an unknown kind and this size, instead of closing the link.
    pub(crate) fn accepts_frame_of(&mut self, length: usize) -> bool {
        self.send_frame(UNKNOWN_KIND, length);
        std::iter::from_fn(|| self.next()).any(|message| message == ToAgent::Unsupported(UNKNOWN_KIND))
    }

    pub(crate) fn next_start_request(&mut self) -> StartRequest {
        loop {
            if let ToAgent::Start(request) = self.next().expect("the controller keeps the link") {
                return request;
            }
        }
    }

    /// Reports that the attempt started, printed `output` and succeeded.
    pub(crate) fn report_success(&mut self, attempt: &AttemptId, output: &str) {
        self.send(&ToController::Started(attempt.clone()));
        self.send(&ToController::Output(Output { attempt: attempt.clone(), offset: 0, bytes: output.into() }));
        self.send(&ToController::Finished(Finished { attempt: attempt.clone(), outcome: Outcome::SUCCESS }));
    }

    /// Starts an SSH key exchange, and waits until the new keys are in use.
    pub(crate) fn exchange_keys(&self) {
        let before = self.ssh.exchanges.load(Ordering::SeqCst);
        self.ssh.run(self.ssh.handle.rekey_soon()).unwrap();
        until("the keys are exchanged", || self.ssh.exchanges.load(Ordering::SeqCst) > before);
    }
}

/// Returns a frame's kind and body. The product's own reader would hide the top bit of the kind.
async fn read_frame(reader: &mut ReadHalf<DuplexStream>) -> std::io::Result<(u16, Vec<u8>)> {
    let (length, kind) = (reader.read_u32().await?, reader.read_u16().await?);
    let mut body = vec![0; length as usize];
    reader.read_exact(&mut body).await?;
    Ok((kind, body))
}

/// Adds the field `"added": [1, 2]` if the frame's body is a short MessagePack map. Returns whether it did.
fn add_unknown_field(frame: &mut Vec<u8>) -> bool {
    // A map of up to 15 entries starts with the byte 0x80 plus its length.
    if !(0x80..0x8f).contains(&frame[HEADER_LEN]) {
        return false;
    }
    frame[HEADER_LEN] += 1;
    frame.extend(b"\xa5added\x92\x01\x02");
    let length = u32::try_from(frame.len() - HEADER_LEN).unwrap();
    frame[..4].copy_from_slice(&length.to_be_bytes());
    true
}

/// The first attempt of a step.
pub(crate) fn attempt(run: &str, step: &str) -> AttemptId {
    AttemptId { run: run.parse().unwrap(), step: step.parse().unwrap(), number: 1 }
}
