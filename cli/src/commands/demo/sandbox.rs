//! Creates and removes everything that the demo needs: a temporary directory, a controller and sample hosts.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use lastrites_client::{Client, Config};
use lastrites_controller::Settings;
use lastrites_model::api::{Code, Problem, TokenRequest};
use lastrites_model::runbook::{Format, RunbookName, Source};
use lastrites_model::{Labels, NodeId, Secret};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::commands::serve;

const AGENT: &str = "lastrites-agent";
const JOIN_TIMEOUT: Duration = Duration::from_secs(20);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// A sample service. It exits when its stdin closes, so it cannot outlive the demo. It removes its pid file at
/// exit, so that no step signals another process that reuses the pid.
const SERVER: &str = "trap 'rm -f server.pid' EXIT; trap exit TERM; echo $$ >server.pid; echo; read -r _";

pub(super) struct Sandbox {
    pub(super) client: Client,
    pub(super) admin_file: PathBuf,
    agent: PathBuf,
    pub(super) hosts: Vec<SampleHost>,
    stop_controller: oneshot::Sender<()>,
    controller: JoinHandle<()>,
    directory: TempDir,
}

pub(super) struct SampleHost {
    pub(super) name: &'static str,
    instance_id: String,
    agent: Child,
    server: Child,
}

impl Sandbox {
    pub(super) async fn start() -> Result<Self, Problem> {
        let agent = find_agent()?;
        let directory =
            tempfile::Builder::new().prefix("lastrites-demo-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
        let directory = directory.map_err(cannot("create a temporary directory"))?;
        let (data_dir, listen) = (directory.path().join("controller"), (Ipv4Addr::LOCALHOST, 0).into());
        let storage = lastrites_controller::Storage { data_dir, database_url: None };
        let controller = serve::start(Settings {
            storage,
            listen,
            advertise: Vec::new(),
            config: None,
            agent_dir: None,
            provider_dir: None,
        })
        .await?;
        let admin_file = controller.admin_file().to_owned();
        let client = Client::new(Config::local(&admin_file)?)?;
        let (stop_controller, stopped) = oneshot::channel();
        let controller = tokio::spawn(async { _ = controller.serve(async { _ = stopped.await }).await });
        Ok(Self { client, admin_file, agent, hosts: Vec::new(), stop_controller, controller, directory })
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Stores a runbook, and returns a join token for it. Its nodes have its name as their `role`.
    pub(super) async fn add_runbook(&self, name: &str, steps: &str) -> Result<Secret<String>, Problem> {
        let runbook: RunbookName = name.parse().map_err(|error| Problem::invalid(format!("{error}")))?;
        // A JSON string is also a valid TOML string.
        let text = format!("[vars]\ndir = {}\n{steps}", json!(self.directory().to_string_lossy()));
        fs::write(self.directory().join(format!("{name}.toml")), &text).map_err(cannot("write the runbook"))?;
        let source = Source { format: Format::Toml, text, files: Default::default(), signatures: Default::default() };
        self.client.set_runbook(&runbook, &source).await?;
        let labels = Labels::from([("role".to_owned(), name.to_owned())]);
        let request = TokenRequest { runbook, labels, ttl_ms: None, uses: None, name_pattern: None };
        Ok(self.client.create_token(&request).await?.token)
    }

    /// Starts a sample server and an agent beside it, and waits until the node has connected.
    pub(super) async fn add_host(
        &mut self,
        name: &'static str,
        instance_id: &str,
        token: &Secret<String>,
    ) -> Result<NodeId, Problem> {
        let home = self.directory().join(instance_id.trim_start_matches("i-"));
        let log = fs::create_dir_all(home.join("run")).and_then(|()| File::create(home.join("agent.log")));
        let log = log.map_err(cannot("write in the temporary directory"))?;

        let mut server = isolated("/bin/sh", &home);
        server.args(["-c", SERVER]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = server.spawn().map_err(cannot("start a sample server"))?;
        if let Some(mut ready) = server.stdout.take() {
            ready.read_u8().await.map_err(cannot("start a sample server"))?;
        }

        let mut agent = isolated(&self.agent, &home);
        agent.args(["run", "--name", name, "--instance-id", instance_id, "--state-dir"]).arg(home.join("state"));
        agent.env("LASTRITES_TOKEN", token.expose()).env("RUNTIME_DIRECTORY", home.join("run")).stderr(log);
        let agent = agent.spawn().map_err(cannot("start the agent"))?;
        let (identifier, index) = (instance_id.parse().map_err(Problem::invalid)?, self.hosts.len());
        self.hosts.push(SampleHost { name, instance_id: instance_id.to_owned(), agent, server });

        let joined = tokio::select! {
            joined = self.client.wait_for_node(&identifier, JOIN_TIMEOUT) => joined,
            _ = self.hosts[index].agent.wait() => Err(Problem::new(Code::NodeUnreachable, format!("the agent of {name} has exited"))),
        };
        let log = || fs::read_to_string(home.join("agent.log")).unwrap_or_default();
        joined.map(|node| node.id).map_err(|problem| problem.hint(format!("Its log:\n{}", log())))
    }

    pub(super) async fn remove_host(&mut self, instance_id: &str) {
        if let Some(index) = self.hosts.iter().position(|host| host.instance_id == instance_id) {
            self.hosts.remove(index).kill().await;
        }
    }

    /// Stops every process, and removes every file.
    pub(super) async fn remove(self) -> Result<(), Problem> {
        // A step outlives its agent, so it must be cancelled while the agent is still running.
        let _ = timeout(STOP_TIMEOUT, cancel_runs(&self.client)).await;
        for host in self.hosts {
            host.kill().await;
        }
        drop((self.client, self.stop_controller));
        let _ = timeout(STOP_TIMEOUT, self.controller).await;
        let path = self.directory.path().to_owned();
        self.directory.close().map_err(cannot(&format!("remove {}", path.display())))
    }
}

impl SampleHost {
    async fn kill(mut self) {
        let _ = self.agent.kill().await;
        let _ = self.server.kill().await;
    }

    pub(super) fn server_is_running(&mut self) -> bool {
        matches!(self.server.try_wait(), Ok(None))
    }
}

async fn cancel_runs(client: &Client) {
    let runs = client.runs(None, usize::MAX).await.unwrap_or_default();
    let cancel = async |id| {
        client.cancel_run(id).await?;
        client.wait_for_run(id).await
    };
    join_all(runs.iter().filter(|run| run.exit_code.is_none()).map(|run| cancel(&run.id))).await;
}

/// Builds a command that inherits only `PATH`, and does not receive the terminal's Ctrl-C.
fn isolated(program: impl AsRef<Path>, directory: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.current_dir(directory).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn find_agent() -> Result<PathBuf, Problem> {
    let program = std::env::current_exe().ok();
    // The controller's package installs the agent at the second path.
    let near = [AGENT.to_owned(), format!("../lib/lastrites/{AGENT}-{ARCH}")];
    let near = near.iter().filter_map(|name| Some(program.as_ref()?.parent()?.join(name)));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).filter_map(|directory| std::path::absolute(directory.join(AGENT)).ok());
    let runnable =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    near.chain(on_path).find(runnable).ok_or_else(|| {
        Problem::invalid(format!("the demo needs {AGENT}, which is neither beside this program nor on PATH"))
            .hint("`cargo build --release` builds both.")
    })
}

pub(super) fn cannot(what: &str) -> impl Fn(io::Error) -> Problem {
    move |error| Problem::invalid(format!("cannot {what}: {error}"))
}
