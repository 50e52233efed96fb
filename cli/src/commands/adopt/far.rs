//! The dialogue with `provisioning/scripts/adopt.sh`, which runs on the host. All that it says is
//! untrusted text.

use std::time::Duration;

use lastrites_model::api::{Code, Problem};
use lastrites_model::{NodeId, Secret, format_duration, shell_word};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::ssh::Session;
use super::supplies::Binary;

const SCRIPT: &str = include_str!("../../../../provisioning/scripts/adopt.sh");
/// For the login shell, which may be csh or fish: all of them read single quotes alike. The first
/// `echo` ends whatever line an rc file has begun.
pub(super) const COMMAND: &str = "sh -c 'echo; echo lastrites-adopt: ready; exec sh'";
/// Tells the script's lines from those of rc files and banners.
const MARK: &str = "lastrites-adopt: ";

pub(super) struct Far {
    session: Session,
    /// For each answer but the first.
    patience: Duration,
    /// It has let its time pass, and will not be waited for again.
    is_silent: bool,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) arch: String,
    pub(super) packaged: bool,
    /// The SHA-256 of the agent that is there, if it is not a package's.
    pub(super) digest: Option<String>,
    pub(super) status: Status,
}

/// From `lastrites-agent status`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub(super) connected: bool,
    pub(super) node_id: Option<NodeId>,
    pub(super) cause: Option<String>,
}

/// What the script did about an install that had not joined.
pub(super) enum Parting {
    LeftAsItIs,
    Undone,
    /// An earlier install has its token back.
    Restored,
    Stuck(String),
    Unknown,
}

impl Far {
    pub(super) async fn greet(session: Session, login_time: Duration, patience: Duration) -> Result<Self, Problem> {
        let mut far = Self { session, patience, is_silent: false };
        match timeout(login_time, far.next()).await {
            Ok(Some(_)) => far.session.logged_in(),
            Ok(None) => return Err(far.session.why_no_login().await),
            Err(_) => {
                let problem =
                    far.session.quoting(&format!("ssh has not logged in after {}", format_duration(login_time)));
                return Err(problem.hint("Try `ssh` by itself, with the same flags: an rc file there may be waiting for input. Or give a longer --timeout."));
            }
        }
        Ok(far)
    }

    /// Changes nothing. `on_busy` is called if it has to wait for its turn.
    pub(super) async fn look(&mut self, join_as: [Option<&str>; 2], on_busy: impl Fn()) -> Result<Findings, Problem> {
        let [name, instance_id] = join_as.map(|word| shell_word(word.unwrap_or_default()));
        let script = format!("set -- {} {name} {instance_id}\n{SCRIPT}", self.patience.as_secs());
        let (mut found, mut to_send) = (Findings::default(), script.as_bytes());
        loop {
            let (word, rest) = self.exchange(std::mem::take(&mut to_send)).await?;
            match word.as_str() {
                // A second shell, under sudo.
                "ready" => to_send = script.as_bytes(),
                "busy" => on_busy(),
                "packaged" => found.packaged = true,
                "digest" => found.digest = Some(rest),
                "arch" => found.arch = rest,
                "status" => return Ok(Findings { status: agents_answer("status", &rest)?, ..found }),
                _ => return Err(out_of_turn(&word)),
            }
        }
    }

    /// Returns once the host has checked that it is whole, and runs.
    pub(super) async fn send(&mut self, binary: &Binary) -> Result<(), Problem> {
        self.order(format!("receive {} {}\n", binary.bytes.len(), binary.digest).as_bytes(), "send").await?;
        self.order(&binary.bytes, "received").await.map(drop)
    }

    /// Returns whether anything changed, and so whether the agent was started anew.
    pub(super) async fn install(&mut self, token: Option<&Secret<String>>) -> Result<bool, Problem> {
        #[derive(Deserialize)]
        struct Installed {
            changed: bool,
        }
        let order = token.map_or("upgrade\n".to_owned(), |token| format!("join {}\n", token.expose()));
        Ok(agents_answer::<Installed>("install", &self.order(order.as_bytes(), "installed").await?)?.changed)
    }

    pub(super) async fn status(&mut self) -> Result<Status, Problem> {
        agents_answer("status", &self.order(b"status\n", "status").await?)
    }

    /// Lets the script clear up, and end.
    pub(super) async fn part(mut self) -> Parting {
        let patience = if self.is_silent { Duration::ZERO } else { self.patience };
        self.session.end_input();
        let listen = async {
            let mut parting = Parting::LeftAsItIs;
            loop {
                let (word, rest) = self.next().await?;
                match word.as_str() {
                    "undone" => parting = Parting::Undone,
                    "restored" => parting = Parting::Restored,
                    "stuck" => parting = Parting::Stuck(rest),
                    "bye" => break,
                    _ => {}
                }
            }
            self.session.wait().await;
            Some(parting)
        };
        timeout(patience, listen).await.ok().flatten().unwrap_or(Parting::Unknown)
    }

    async fn order(&mut self, bytes: &[u8], expected: &str) -> Result<String, Problem> {
        let (word, rest) = self.exchange(bytes).await?;
        if word == expected { Ok(rest) } else { Err(out_of_turn(&word)) }
    }

    async fn exchange(&mut self, bytes: &[u8]) -> Result<(String, String), Problem> {
        let patience = self.patience;
        let exchange = async {
            self.session.write(bytes).await;
            self.next().await
        };
        let what = match timeout(patience, exchange).await {
            Ok(Some((word, rest))) if word == "fault" => return Err(fault(&rest)),
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => {
                self.session.wait().await;
                "the connection was cut".to_owned()
            }
            Err(_) => format!("the host has not answered for {}", format_duration(patience)),
        };
        self.is_silent = true;
        Err(self.session.quoting(&what).hint("It is safe to adopt it again."))
    }

    /// The script's next line, as its first word and the rest.
    async fn next(&mut self) -> Option<(String, String)> {
        loop {
            if let Some(line) = self.session.line().await?.strip_prefix(MARK) {
                let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
                return Some((word.to_owned(), rest.to_owned()));
            }
        }
    }
}

/// What `lastrites-agent COMMAND --json` printed.
fn agents_answer<T: DeserializeOwned>(command: &str, json: &str) -> Result<T, Problem> {
    let failed = |why| Problem::new(Code::StepFailed, format!("`lastrites-agent {command}` failed there: {why}"));
    let document: serde_json::Value = serde_json::from_str(json).map_err(|_| failed("it gave no answer"))?;
    match document["error"]["message"].as_str() {
        Some(message) => Err(failed(message)),
        None => T::deserialize(&document).map_err(|_| failed("its answer has another shape")),
    }
}

fn out_of_turn(word: &str) -> Problem {
    Problem::new(Code::StepFailed, format!("the host said {word:?} out of turn"))
}

fn fault(words: &str) -> Problem {
    let (kind, detail) = words.split_once(' ').unwrap_or((words, ""));
    let failed = |message: String| Problem::new(Code::StepFailed, message);
    let as_root = "Log in as root, or as a user with NOPASSWD sudo that needs no terminal.";
    match kind {
        "no-systemd" => Problem::invalid("the host is not running systemd")
            .hint("Have its own service manager run `lastrites-agent run`."),
        "no-sudo" => Problem::invalid(format!("{detail} is not root there, and the host has no sudo")).hint(as_root),
        "sudo" => Problem::invalid(format!("cannot become root without being asked: {detail}")).hint(as_root),
        "no-tool" => Problem::invalid(format!("the host has no `{detail}`"))
            .hint("Install coreutils and util-linux there, or run `lastrites-agent install` by hand."),
        "read-only" => Problem::invalid(format!("there is nowhere to install the agent: cannot write to {detail}")),
        "pending" => Problem::invalid("the host's user-data is still trying to install an agent").hint(
            "`journalctl -u lastrites-install` there says why. To call it off, run \
             `systemctl disable --now lastrites-install` and remove /var/lib/lastrites-install.",
        ),
        "cannot-run" => Problem::invalid(format!("the controller's agent cannot run there: {detail}"))
            .hint("Install the controller from its package or tarball, or give `serve --agent-dir` static agents."),
        "busy" => failed("another `lastrites adopt` is still at work there".to_owned()),
        "damaged" => failed("the agent did not arrive whole".to_owned()).hint("It is safe to adopt it again."),
        "write" => failed(format!("cannot store the agent there: {detail}")),
        _ => failed(format!("cannot install the agent there: {detail}")),
    }
}
