//! What the demo sets up and takes away again: a temporary folder, a controller, and sample hosts.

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
use lastrites_model::Secret;
use lastrites_model::api::{Code, Problem};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::commands::serve;

const AGENT: &str = "lastrites-agent";
const JOIN_LIMIT: Duration = Duration::from_secs(20);
const STOP_LIMIT: Duration = Duration::from_secs(15);
/// Stands in for a host's service. It also ends when its stdin closes, so it cannot outlive the
/// demo, and it takes its pid file along, so that no step signals a stranger with the same pid.
const SERVER: &str = "trap 'rm -f server.pid' EXIT; trap exit TERM; echo $$ >server.pid; echo; read -r _";

pub(super) struct Stage {
    pub(super) client: Client,
    pub(super) admin_file: PathBuf,
    agent: PathBuf,
    pub(super) hosts: Vec<Host>,
    stop_controller: oneshot::Sender<()>,
    controller: JoinHandle<()>,
    folder: TempDir,
}

pub(super) struct Host {
    pub(super) name: &'static str,
    agent: Child,
    server: Child,
}

impl Stage {
    pub(super) async fn build() -> Result<Self, Problem> {
        let agent = find_agent()?;
        let folder =
            tempfile::Builder::new().prefix("lastrites-demo-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
        let folder = folder.map_err(cannot("make a temporary folder"))?;
        let (data_dir, listen) = (folder.path().join("controller"), (Ipv4Addr::LOCALHOST, 0).into());
        let home = lastrites_controller::Home { data_dir, database_url: None };
        let controller =
            serve::start(Settings { home, listen, advertise: Vec::new(), config: None, agent_dir: None }).await?;
        let admin_file = controller.admin_file().to_owned();
        let client = Client::new(Config::local(&admin_file)?)?;
        let (stop_controller, stopped) = oneshot::channel();
        let controller = tokio::spawn(async { _ = controller.serve(async { _ = stopped.await }).await });
        Ok(Self { client, admin_file, agent, hosts: Vec::new(), stop_controller, controller, folder })
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts a sample server, enters it in the pool, and starts an agent beside it.
    pub(super) async fn add_host(&mut self, name: &'static str, token: &Secret<String>) -> Result<(), Problem> {
        let (home, pool) = (self.folder().join(name), self.folder().join("pool"));
        let prepare = || {
            fs::create_dir_all(home.join("run"))?;
            fs::create_dir_all(&pool)?;
            File::create(pool.join(name))?;
            File::create(home.join("agent.log"))
        };
        let log = prepare().map_err(cannot("write in the temporary folder"))?;

        let mut server = isolated("/bin/sh", &home);
        server.args(["-c", SERVER]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = server.spawn().map_err(cannot("start a sample server"))?;

        let mut agent = isolated(&self.agent, &home);
        agent
            .args(["run", "--name", name, "--instance-id", &format!("i-{name}"), "--state-dir"])
            .arg(home.join("state"));
        agent.env("LASTRITES_TOKEN", token.expose()).env("RUNTIME_DIRECTORY", home.join("run")).stderr(log);
        let agent = agent.spawn().map_err(cannot("start the agent"))?;

        let ready = server.stdout.take();
        self.hosts.push(Host { name, agent, server });
        if let Some(mut ready) = ready {
            ready.read_u8().await.map_err(cannot("start a sample server"))?;
        }
        Ok(())
    }

    pub(super) async fn wait_for_hosts(&mut self) -> Result<(), Problem> {
        for Host { name, agent, .. } in &mut self.hosts {
            let word = name.parse().map_err(Problem::invalid)?;
            let problem = tokio::select! {
                joined = self.client.wait_for_node(&word, JOIN_LIMIT) => match joined {
                    Ok(_) => continue,
                    Err(problem) => problem,
                },
                _ = agent.wait() => Problem::new(Code::NodeUnreachable, format!("the agent of {name} has exited")),
            };
            let log = fs::read_to_string(self.folder.path().join(&name).join("agent.log")).unwrap_or_default();
            return Err(problem.hint(format!("Its log:\n{log}")));
        }
        Ok(())
    }

    /// Ends every process, and removes every file.
    pub(super) async fn strike(self) -> Result<(), Problem> {
        // A step outlives its agent, so it has to be cancelled while the agent is still there.
        let _ = timeout(STOP_LIMIT, cancel_runs(&self.client)).await;
        for Host { mut agent, mut server, .. } in self.hosts {
            let _ = agent.kill().await;
            let _ = server.kill().await;
        }
        drop((self.client, self.stop_controller));
        let _ = timeout(STOP_LIMIT, self.controller).await;
        let path = self.folder.path().to_owned();
        self.folder.close().map_err(cannot(&format!("remove {}", path.display())))
    }
}

impl Host {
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

/// With none of the user's variables but `PATH`, and out of reach of the terminal's Ctrl-C.
fn isolated(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.current_dir(folder).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn find_agent() -> Result<PathBuf, Problem> {
    let own = std::env::current_exe().ok();
    // The second is where the controller's package has it.
    let near = [AGENT.to_owned(), format!("../lib/lastrites/{AGENT}-{ARCH}")];
    let near = near.iter().filter_map(|name| Some(own.as_ref()?.parent()?.join(name)));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).filter_map(|folder| std::path::absolute(folder.join(AGENT)).ok());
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
