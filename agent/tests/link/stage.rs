//! The real agent on one side, and on the other a controller that says whatever a test tells it to.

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
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

/// Turns a hang into a failure.
pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("the agent has gone quiet")
}

pub(crate) struct Stage {
    listener: TcpListener,
    pub(crate) token: Token,
    folder: TempDir,
}

fn host_key() -> Ed25519Keypair {
    Ed25519Keypair::from_seed(&[1; 32])
}

impl Stage {
    pub(crate) async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let token = Token {
            addresses: vec![listener.local_addr().unwrap().to_string().parse().unwrap()],
            host_keys: vec![PublicKey(host_key().public.0)],
            id: TokenId::random(),
            secret: Secret::new(random_bytes()),
        };
        Self { listener, token, folder: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lastrites-agent"));
        command
            .args(arguments)
            .args(["--json", "--state-dir", "state"])
            .current_dir(self.folder.path())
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

    pub(crate) async fn ask(&self, arguments: &[&str]) -> (i32, serde_json::Value) {
        exit_of(self.command(arguments).spawn().unwrap()).await
    }

    /// `None` if the agent hangs up before it has logged in.
    pub(crate) async fn accept(&self) -> Option<Peer> {
        let (socket, _) = soon(self.listener.accept()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        // Real links exchange new keys hourly. This one does so several times in any large output.
        let limits = russh::Limits { rekey_read_limit: 1 << 20, ..Default::default() };
        let config = server::Config { keys: vec![PrivateKey::from(host_key())], limits, ..Default::default() };
        let (opened, mut channels) = mpsc::channel(1);
        server::run_stream(Arc::new(config), socket, Door { key: None, opened }).await.ok()?;
        let (key, channel) = soon(channels.recv()).await?;
        let (reader, writer) = tokio::io::split(channel.into_stream());
        let mut peer = Peer { key, reader: FrameReader::new(reader, FRAME_LIMIT), writer };
        assert!(matches!(peer.hear().await, ToController::Hello(_)));
        assert!(matches!(peer.hear().await, ToController::Introduce(_)));
        assert!(matches!(peer.hear().await, ToController::History(_)));
        peer.say(ToAgent::Hello(Hello::ours())).await;
        Some(peer)
    }

    pub(crate) async fn welcome(&self) -> (Peer, Report) {
        let mut peer = self.accept().await.unwrap();
        peer.say(ToAgent::Welcome(NodeId::random())).await;
        let ToController::Report(report) = peer.hear().await else { panic!("the report comes first") };
        (peer, report)
    }

    /// The script starts in the stage's folder.
    pub(crate) fn order(&self, report: &Report, script: &str) -> StartRequest {
        let step: StepName = "stop".parse().unwrap();
        let work = Work::Script { script: format!("cd \"$LASTRITES_VAR_STAGE\"\n{script}"), check: None, user: None };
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
                secrets: Default::default(),
                node_id: NodeId::random(),
                node_name: "web".into(),
                instance_id: "i-1".into(),
                reason: "destroy".into(),
                successor: None,
                vars: Vars::from([("stage".into(), self.folder.path().display().to_string())]),
            },
        }
    }
}

pub(crate) async fn exit_of(child: Child) -> (i32, serde_json::Value) {
    let output = soon(child.wait_with_output()).await.unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

struct Door {
    key: Option<PublicKey>,
    opened: mpsc::Sender<(PublicKey, Channel<Msg>)>,
}

impl server::Handler for Door {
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
    reader: FrameReader<ReadHalf<ChannelStream<Msg>>>,
    pub(crate) writer: WriteHalf<ChannelStream<Msg>>,
}

impl Peer {
    pub(crate) async fn say(&mut self, message: ToAgent) {
        self.writer.write_all(&message.to_frame(lastrites_protocol::Encoding::Bincode)).await.unwrap();
    }

    pub(crate) async fn refuse(&mut self, cause: RefusalCause) {
        self.say(ToAgent::Refused(Refusal { cause, message: "the token has expired".into() })).await;
    }

    pub(crate) async fn hear(&mut self) -> ToController {
        match soon(self.reader.next()).await.unwrap() {
            Frame::Known(message) => message,
            Frame::Unknown(kind) => panic!("a frame of unknown kind {kind}"),
        }
    }

    /// Once this returns, the agent has dealt with all that was said before.
    pub(crate) async fn ping(&mut self) {
        self.say(ToAgent::Ping(7)).await;
        assert_eq!(self.hear().await, ToController::Pong(7));
    }

    /// Hears that an attempt has started, and its first words.
    pub(crate) async fn hear_start(&mut self) -> String {
        assert!(matches!(self.hear().await, ToController::Started(_)));
        let ToController::Output(output) = self.hear().await else { panic!("expected output") };
        String::from_utf8(output.bytes).unwrap()
    }

    /// Hears an attempt out.
    pub(crate) async fn hear_end(&mut self) -> (Outcome, String) {
        let mut bytes = Vec::new();
        loop {
            match self.hear().await {
                ToController::Started(_) => assert!(bytes.is_empty()),
                ToController::Output(output) => {
                    assert_eq!(output.offset, bytes.len() as u64);
                    bytes.extend(output.bytes);
                }
                ToController::Finished(finished) => return (finished.outcome, String::from_utf8(bytes).unwrap()),
                other => panic!("out of turn: {other:?}"),
            }
        }
    }
}
