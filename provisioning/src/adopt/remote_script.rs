//! The local side of the line protocol with `scripts/adopt.sh`, which runs on the host. Everything that the
//! script sends is untrusted text.

use std::time::Duration;

use lastrites_model::api::{Code, Problem};
use lastrites_model::{NodeId, Secret, format_duration, shell_word};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::agent_binaries::AgentBinary;
use super::ssh::Session;

const SCRIPT: &str = include_str!("../../scripts/adopt.sh");
/// Run by the login shell, which may be csh or fish. All shells treat single quotes alike. The first `echo` ends
/// any line that an rc file left unfinished.
pub(super) const LOGIN_COMMAND: &str = "sh -c 'echo; echo lastrites-adopt: ready; exec sh'";
/// Distinguishes the script's lines from the output of rc files and banners.
const LINE_PREFIX: &str = "lastrites-adopt: ";
const ADOPT_AGAIN: &str = "It is safe to adopt the host again.";

pub(super) struct RemoteScript<'a> {
    session: Session<'a>,
    /// The timeout for each response after the login.
    response_timeout: Duration,
    /// The host has timed out or disconnected, so it is not waited for again.
    is_unresponsive: bool,
}

#[derive(Default)]
pub(super) struct HostFacts {
    pub(super) arch: String,
    pub(super) packaged: bool,
    /// The SHA-256 of the installed agent, unless a package installed it.
    pub(super) digest: Option<String>,
    pub(super) status: AgentStatus,
}

/// The output of `lastrites-agent status`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AgentStatus {
    pub(super) connected: bool,
    pub(super) node_id: Option<NodeId>,
    pub(super) cause: Option<String>,
}

/// What the script did at exit about an install that had not joined.
pub(super) enum Cleanup {
    NothingToUndo,
    Undone,
    /// The token and settings of an earlier install were restored.
    Restored,
    Failed(String),
    Unknown,
}

impl<'a> RemoteScript<'a> {
    pub(super) async fn connect(
        session: Session<'a>,
        login_timeout: Duration,
        response_timeout: Duration,
    ) -> Result<Self, Problem> {
        let mut script = Self { session, response_timeout, is_unresponsive: false };
        match timeout(login_timeout, script.next()).await {
            Ok(Some(_)) => script.session.mark_logged_in(),
            Ok(None) => return Err(script.session.diagnose_login_failure().await),
            Err(_) => {
                let problem = script
                    .session
                    .error_with_stderr(&format!("ssh has not logged in after {}", format_duration(login_timeout)));
                return Err(problem.hint(
                    "Try `ssh` by itself, with the same flags: an rc file on the host may be waiting for input. \
                     Or give a longer --timeout.",
                ));
            }
        }
        Ok(script)
    }

    /// Sends the script, and returns what it found on the host. Changes nothing. `settings` are the name, the
    /// instance id and the release keys. `on_busy` is called if the script must wait for another adoption's lock.
    pub(super) async fn inspect(
        &mut self,
        settings: [Option<&str>; 3],
        on_busy: impl Fn(),
    ) -> Result<HostFacts, Problem> {
        let settings = settings.map(|value| shell_word(value.unwrap_or_default())).join(" ");
        let script = format!("set -- {} {settings}\n{SCRIPT}", self.response_timeout.as_secs());
        let (mut facts, mut to_send) = (HostFacts::default(), script.as_bytes());
        loop {
            let (keyword, rest) = self.exchange(std::mem::take(&mut to_send)).await?;
            match keyword.as_str() {
                // The script started a second shell under sudo, which needs the script again.
                "ready" => to_send = script.as_bytes(),
                "busy" => on_busy(),
                "packaged" => facts.packaged = true,
                "digest" => facts.digest = Some(rest),
                "arch" => facts.arch = rest,
                "status" => return Ok(HostFacts { status: parse_agent_output("status", &rest)?, ..facts }),
                _ => return Err(unexpected_response(&keyword)),
            }
        }
    }

    /// Returns after the host has checked that the binary is intact and can run.
    pub(super) async fn send_agent(&mut self, binary: &AgentBinary) -> Result<(), Problem> {
        self.command(format!("receive {} {}\n", binary.bytes.len(), binary.digest).as_bytes(), "send").await?;
        self.command(&binary.bytes, "received").await.map(drop)
    }

    /// Returns whether anything changed, in which case the agent was restarted.
    pub(super) async fn install(&mut self, token: Option<&Secret<String>>) -> Result<bool, Problem> {
        #[derive(Deserialize)]
        struct Installed {
            changed: bool,
        }
        let command = token.map_or("upgrade\n".to_owned(), |token| format!("join {}\n", token.expose()));
        Ok(parse_agent_output::<Installed>("install", &self.command(command.as_bytes(), "installed").await?)?.changed)
    }

    pub(super) async fn status(&mut self) -> Result<AgentStatus, Problem> {
        parse_agent_output("status", &self.command(b"status\n", "status").await?)
    }

    /// Closes stdin, which makes the script clean up and exit.
    pub(super) async fn finish(mut self) -> Cleanup {
        let response_timeout = if self.is_unresponsive { Duration::ZERO } else { self.response_timeout };
        self.session.close_stdin();
        let read_until_exit = async {
            let mut cleanup = Cleanup::NothingToUndo;
            loop {
                let (keyword, rest) = self.next().await?;
                match keyword.as_str() {
                    "undone" => cleanup = Cleanup::Undone,
                    "restored" => cleanup = Cleanup::Restored,
                    "stuck" => cleanup = Cleanup::Failed(rest),
                    "bye" => break,
                    _ => {}
                }
            }
            self.session.wait().await;
            Some(cleanup)
        };
        timeout(response_timeout, read_until_exit).await.ok().flatten().unwrap_or(Cleanup::Unknown)
    }

    async fn command(&mut self, bytes: &[u8], expected: &str) -> Result<String, Problem> {
        let (keyword, rest) = self.exchange(bytes).await?;
        if keyword == expected { Ok(rest) } else { Err(unexpected_response(&keyword)) }
    }

    async fn exchange(&mut self, bytes: &[u8]) -> Result<(String, String), Problem> {
        let response_timeout = self.response_timeout;
        let exchange = async {
            self.session.write(bytes).await;
            self.next().await
        };
        let what = match timeout(response_timeout, exchange).await {
            Ok(Some((keyword, rest))) if keyword == "fault" => return Err(script_error(&rest)),
            Ok(Some(response)) => return Ok(response),
            Ok(None) => {
                self.session.wait().await;
                "the connection was cut".to_owned()
            }
            Err(_) => format!("the host has not responded for {}", format_duration(response_timeout)),
        };
        self.is_unresponsive = true;
        Err(self.session.error_with_stderr(&what).hint(ADOPT_AGAIN))
    }

    /// Returns the script's next line, split into its first word and the rest.
    async fn next(&mut self) -> Option<(String, String)> {
        loop {
            if let Some(line) = self.session.next_line().await?.strip_prefix(LINE_PREFIX) {
                let (keyword, rest) = line.split_once(' ').unwrap_or((line, ""));
                return Some((keyword.to_owned(), rest.to_owned()));
            }
        }
    }
}

/// Parses the output of `lastrites-agent COMMAND --json`.
fn parse_agent_output<T: DeserializeOwned>(command: &str, json: &str) -> Result<T, Problem> {
    let failed = |why| {
        Problem::new(Code::StepFailed, format!("`lastrites-agent {command}` failed on the host: {why}"))
            .hint("Fix the cause, then adopt the host again.")
    };
    let document: serde_json::Value = serde_json::from_str(json).map_err(|_| failed("it printed no JSON"))?;
    match document["error"]["message"].as_str() {
        Some(message) => Err(failed(message)),
        None => T::deserialize(&document).map_err(|_| failed("its JSON has an unexpected format")),
    }
}

fn unexpected_response(keyword: &str) -> Problem {
    Problem::new(Code::StepFailed, format!("the host sent an unexpected response: {keyword:?}")).hint(ADOPT_AGAIN)
}

fn script_error(line: &str) -> Problem {
    let (kind, detail) = line.split_once(' ').unwrap_or((line, ""));
    let failed = |message: String| Problem::new(Code::StepFailed, message);
    let as_root = "Log in as root, or as a user with NOPASSWD sudo that needs no terminal.";
    match kind {
        "no-systemd" => Problem::invalid("the host is not running systemd")
            .hint("Configure its own service manager to run `lastrites-agent run`."),
        "no-sudo" => Problem::invalid(format!("{detail} is not root, and the host has no sudo")).hint(as_root),
        "sudo" => Problem::invalid(format!("cannot become root without a prompt: {detail}")).hint(as_root),
        "no-tool" => Problem::invalid(format!("the host has no `{detail}`"))
            .hint("Install coreutils and util-linux on the host, or run `lastrites-agent install` by hand."),
        "read-only" => Problem::invalid(format!("there is nowhere to install the agent: cannot write to {detail}"))
            .hint("Make the directory writable, or add the agent to the host's image."),
        "pending" => Problem::invalid("the host's user data is still trying to install an agent").hint(
            "`journalctl -u lastrites-install` on the host shows why. To cancel that install, run \
             `systemctl disable --now lastrites-install` and remove /var/lib/lastrites-install.",
        ),
        "cannot-run" => Problem::invalid(format!("the controller's agent cannot run on the host: {detail}"))
            .hint("Install the controller from its package or tarball, or put static agents in `serve --agent-dir`."),
        "busy" => failed("another `lastrites adopt` is still running on the host".to_owned())
            .hint("Wait until it has finished, then adopt the host again."),
        "damaged" => failed("the agent was damaged in transfer".to_owned()).hint(ADOPT_AGAIN),
        "write" => failed(format!("cannot store the agent on the host: {detail}"))
            .hint("Check the host's free disk space, then adopt the host again."),
        _ => failed(format!("cannot install the agent on the host: {detail}"))
            .hint("Fix the cause, then adopt the host again."),
    }
}
