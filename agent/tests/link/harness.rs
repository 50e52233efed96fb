//! The test harness: starts the real agent, and plays a controller that sends whatever a test chooses.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use lastrites_protocol::message::{Hello, Refusal, RefusalCause, Report, StartRequest, ToAgent, ToController};
use lastrites_protocol::*;
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelStream};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

/// The top bit of a frame's kind.
const MESSAGE_PACK_BIT: u16 = 1 << 15;

/// Turns a hang into a failure.
pub(crate) async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("timed out waiting for the agent")
}

pub(crate) struct Harness {
    listener: TcpListener,
    pub(crate) token: Token,
    /// The newest protocol version that the scripted controller offers.
    pub(crate) max_version: u32,
    dir: TempDir,
}

fn host_key() -> Ed25519Keypair {
    Ed25519Keypair::from_seed(&[1; 32])
}

impl Harness {
    pub(crate) async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let token = Token {
            addresses: vec![listener.local_addr().unwrap().to_string().parse().unwrap()],
            host_keys: vec![PublicKey(host_key().public.0)],
            id: TokenId::random(),
            secret: Secret::new(random_bytes()),
        };
        Self { listener, token, max_version: Hello::ours().max_version, dir: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lastrites-agent"));
        command
            .args(arguments)
            .args(["--json", "--state-dir", "state"])
            .current_dir(self.dir.path())
            .env_clear()
            .env("RUNTIME_DIRECTORY", self.path("run"))
            .env("LASTRITES_TOKEN", self.token.encode().expose())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        command
    }

    pub(crate) fn agent(&self) -> Child {
        self.command(&["run", "--name", "web", "--instance-id", "i-1"]).spawn().unwrap()
    }

    pub(crate) async fn run_command(&self, arguments: &[&str]) -> (i32, serde_json::Value) {
        wait_for_exit(self.command(arguments).spawn().unwrap()).await
    }

    /// Accepts a connection and exchanges `Hello`. Returns `None` if the agent disconnects before it has
    /// authenticated.
    pub(crate) async fn accept(&self) -> Option<Peer> {
        let (socket, _) = with_timeout(self.listener.accept()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        // Real links rekey every hour. This link rekeys several times during any large output.
        let limits = russh::Limits { rekey_read_limit: 1 << 20, ..Default::default() };
        let config = server::Config { keys: vec![PrivateKey::from(host_key())], limits, ..Default::default() };
        let (opened, mut channels) = mpsc::channel(1);
        server::run_stream(Arc::new(config), socket, SshHandler { key: None, opened }).await.ok()?;
        let (key, channel) = with_timeout(channels.recv()).await?;
        let (reader, writer) = tokio::io::split(channel.into_stream());
        let mut peer = Peer { key, reader, writer, encoding: Encoding::Bincode };
        assert!(matches!(peer.receive().await, ToController::Hello(_)));
        assert!(matches!(peer.receive().await, ToController::Introduce(_)));
        assert!(matches!(peer.receive().await, ToController::History(_)));
        peer.send(ToAgent::Hello(Hello { max_version: self.max_version, ..Hello::ours() })).await;
        peer.encoding = if self.max_version == 1 { Encoding::Bincode } else { Encoding::MessagePack };
        Some(peer)
    }

    pub(crate) async fn welcome(&self) -> (Peer, Report) {
        let mut peer = self.accept().await.unwrap();
        peer.send(ToAgent::Welcome(NodeId::random())).await;
        let ToController::Report(report) = peer.receive().await else { panic!("the report comes first") };
        (peer, report)
    }

    /// Builds a start request. The script runs in the harness's temporary directory.
    pub(crate) fn request(&self, report: &Report, script: &str) -> StartRequest {
        let step: StepName = "stop".parse().unwrap();
        let work = Work::Script { script: format!("cd \"$LASTRITES_VAR_DIR\"\n{script}"), check: None, user: None };
        StartRequest {
            attempt: AttemptId { run: RunId::random(), step: step.clone(), number: 1 },
            boot: report.boot.clone(),
            journal: report.journal.clone(),
            generation: Some(0),
            body: StepBody { signature: None, name: step, work }.to_bytes(),
            rehearse: false,
            timeout_ms: 60_000,
            expect_disconnect: false,
            context: StepContext {
                deadline: None,
                secrets: Default::default(),
                node_id: NodeId::random(),
                node_name: "web".into(),
                instance_id: "i-1".into(),
                reason: "destroy".into(),
                successor: None,
                vars: Vars::from([("dir".into(), self.dir.path().display().to_string())]),
            },
        }
    }
}

pub(crate) async fn wait_for_exit(child: Child) -> (i32, serde_json::Value) {
    let output = with_timeout(child.wait_with_output()).await.unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

struct SshHandler {
    key: Option<PublicKey>,
    opened: mpsc::Sender<(PublicKey, Channel<Msg>)>,
}

impl server::Handler for SshHandler {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, _: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        self.key = key.public_key.key_data().ed25519().map(|key| PublicKey(key.0));
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        let _ = self.opened.send((self.key.unwrap(), channel)).await;
        Ok(())
    }
}

/// The controller's end of one link.
pub(crate) struct Peer {
    pub(crate) key: PublicKey,
    /// The encoding of every frame from now on, in both directions.
    pub(crate) encoding: Encoding,
    reader: ReadHalf<ChannelStream<Msg>>,
    pub(crate) writer: WriteHalf<ChannelStream<Msg>>,
}

impl Peer {
    pub(crate) async fn send(&mut self, message: ToAgent) {
        self.writer.write_all(&message.to_frame(self.encoding)).await.unwrap();
    }

    pub(crate) async fn refuse(&mut self, cause: RefusalCause) {
        self.send(ToAgent::Refused(Refusal { cause, message: "the token has expired".into() })).await;
    }

    /// Fails if the frame is not in the expected encoding. `FrameReader` would accept either encoding.
    pub(crate) async fn receive(&mut self) -> ToController {
        let length = with_timeout(self.reader.read_u32()).await.unwrap();
        let kind = with_timeout(self.reader.read_u16()).await.unwrap();
        let mut body = vec![0; length as usize];
        with_timeout(self.reader.read_exact(&mut body)).await.unwrap();
        let encoding = if kind & MESSAGE_PACK_BIT == 0 { Encoding::Bincode } else { Encoding::MessagePack };
        assert_eq!(encoding, self.encoding, "the encoding of a frame of kind {kind:#x}");
        assert!(body.len() <= FRAME_LIMIT);
        match ToController::from_body(kind & !MESSAGE_PACK_BIT, encoding, &body).unwrap() {
            Frame::Known(message) => message,
            Frame::Unknown(kind) => panic!("a frame of unknown kind {kind}"),
        }
    }

    /// When this returns, the agent has handled all earlier messages.
    pub(crate) async fn ping(&mut self) {
        self.send(ToAgent::Ping(7)).await;
        assert_eq!(self.receive().await, ToController::Pong(7));
    }

    /// Receives `Started`, and returns the attempt's first output.
    pub(crate) async fn receive_start(&mut self) -> String {
        assert!(matches!(self.receive().await, ToController::Started(_)));
        let ToController::Output(output) = self.receive().await else { panic!("expected output") };
        String::from_utf8(output.bytes).unwrap()
    }

    /// Receives messages until the attempt has finished. Returns its outcome and its output.
    pub(crate) async fn receive_result(&mut self) -> (Outcome, String) {
        let mut bytes = Vec::new();
        loop {
            match self.receive().await {
                ToController::Started(_) => assert!(bytes.is_empty()),
                ToController::Output(output) => {
                    assert_eq!(output.offset, bytes.len() as u64);
                    bytes.extend(output.bytes);
                }
                ToController::Finished(finished) => return (finished.outcome, String::from_utf8(bytes).unwrap()),
                other => panic!("unexpected message: {other:?}"),
            }
        }
    }
}
