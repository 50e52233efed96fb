//! `lastrites demo`: tears down a sample host, using the same code as the real commands.

mod fleet;
mod sandbox;

use std::fmt::Display;
use std::fs;

use clap::Args;
use lastrites_client::Config;
use lastrites_model::api::Problem;
use lastrites_model::shell_word;
use serde_json::json;
use tokio::signal::unix::SignalKind;

use self::fleet::Fleet;
use self::sandbox::{Sandbox, cannot};
use super::results::{self, NodeResult};
use super::targets::NodeArgs;
use super::teardown::Teardown;
use super::{Exit, node};
use crate::screen::{Screen, paint};
use crate::signals;

const HOSTS: [&str; 3] = ["web-1", "web-2", "web-3"];
const STEPS: &str = include_str!("web.toml");
const SUGGESTED_COMMANDS: [&str; 6] =
    ["ui", "node list", "runbook show web", "rehearse web-2", "teardown --selector role=web", "run list"];

/// Tear down a harmless sample node, with a real controller and real agents.
///
/// Everything runs in a temporary directory, which is removed at the end. The demo needs lastrites-agent beside
/// this program or on PATH.
///
/// With --json: {teardown, admin_config, sign_in_url}. `teardown` is the result of `lastrites teardown`. The
/// others are null without --keep.
#[derive(Args)]
pub(crate) struct Demo {
    /// Keep running until Ctrl-C with a small simulated fleet, so that you can try the console and commands
    #[arg(long)]
    keep: bool,
}

impl Demo {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let stop = signals::any_of(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])?;
        let mut stop = std::pin::pin!(stop);
        let mut sandbox = Sandbox::start().await?;
        let demo = async {
            let results = run_demo(&mut sandbox, screen).await?;
            let is_kept = self.keep && results::exit_code(&results) == 0;
            let fleet = if is_kept { Some(Fleet::start(&mut sandbox).await?) } else { None };
            let link = if is_kept { Some(sandbox.client.sign_in_link().await?.0) } else { None };
            let config = self.keep.then(|| sandbox.admin_file.to_string_lossy());
            screen.document(&json!({ "teardown": results, "admin_config": config, "sign_in_url": link }));
            Ok((results::exit_code(&results), fleet.zip(link)))
        };
        let result = tokio::select! {
            // Check the signal first. Otherwise the teardown would handle it, and report that the run continues.
            biased;
            signal = &mut stop => Err(signal),
            result = demo => result,
        };
        let (exit, kept) = result.map_or_else(|problem| (Err(problem), None), |(code, kept)| (Ok(code), kept));
        if let Some((fleet, link)) = kept {
            print_suggestions(&sandbox, screen, link.expose());
            tokio::select! {
                _ = &mut stop => {}
                replaced = fleet.replace_workers(&mut sandbox) => {
                    replaced.unwrap_or_else(|problem| screen.warn(problem));
                    stop.await;
                }
            }
        }
        match sandbox.remove().await {
            Ok(()) if self.keep || exit != Ok(0) => screen.note("\nThe demo's processes and files are removed."),
            Ok(()) => screen
                .note("\nEverything is removed again. `lastrites demo --keep` stays up, and shows the web console."),
            Err(problem) => screen.warn(problem),
        }
        exit
    }
}

async fn run_demo(sandbox: &mut Sandbox, screen: &Screen) -> Result<Vec<NodeResult>, Problem> {
    let heading = |text: &str| screen.note(format_args!("\n{}", paint(text).bold()));
    screen.note(format_args!("A controller is up at {}, in {}.", sandbox.client.url(), sandbox.directory().display()));

    heading("A runbook says what must happen before a host is destroyed: leave the pool, drain, stop the server.");
    print_command(screen, "lastrites runbook set web web.toml");
    let token = sandbox.add_runbook("web", STEPS).await?;

    heading("Three sample hosts join. Each has a server process, and an agent that connects to the controller.");
    print_command(screen, "export LASTRITES_TOKEN=$(lastrites token create --runbook web --label role=web)");
    let pool = sandbox.directory().join("pool");
    for name in HOSTS {
        print_command(
            screen,
            format_args!("lastrites-agent run --name {name} --instance-id i-{name} --state-dir {name}/state &"),
        );
        fs::create_dir_all(&pool).and_then(|()| fs::write(pool.join(name), "")).map_err(cannot("fill the pool"))?;
        sandbox.add_host(name, &format!("i-{name}"), &token).await?;
    }

    heading("Before Terraform destroys a host it runs this, and continues only if it exits 0.");
    print_command(screen, "lastrites teardown i-web-1");
    let nodes = NodeArgs { identifiers: vec!["i-web-1".parse().map_err(Problem::invalid)?], ..NodeArgs::default() };
    let results = Teardown { nodes, ..Teardown::default() }.run_batch(&sandbox.client, screen).await?;
    if results::exit_code(&results) != 0 {
        return Ok(results);
    }

    let running: Vec<_> =
        sandbox.hosts.iter_mut().filter_map(|host| host.server_is_running().then_some(host.name)).collect();
    heading(&format!("It exited 0, so web-1 can be destroyed. Servers still running: {}.", running.join(", ")));
    print_command(screen, "lastrites node list");
    let mut nodes = sandbox.client.nodes(None).await?;
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    screen.stream(&node::node_table(&nodes));
    Ok(results)
}

fn print_command(screen: &Screen, command: impl Display) {
    screen.note(format_args!("{} {}", paint("$").dim(), paint(command).cyan()));
}

fn print_suggestions(sandbox: &Sandbox, screen: &Screen, sign_in_url: &str) {
    screen
        .note(format_args!("\n{}", paint("The demo stays up until Ctrl-C, with more hosts. Open its console:").bold()));
    screen.note(paint(sign_in_url).cyan());
    screen.note("The link works once, for five minutes. Your browser will warn about the demo's own certificate.");
    screen.note(format_args!("\n{}", paint("In another terminal, try:").bold()));
    let is_set = |name: &&str| std::env::var_os(name).is_some();
    let mut lines = Vec::new();
    // These variables override the file, and would point the suggested commands at a real fleet.
    if Config::ENV_OVERRIDES.iter().any(is_set) {
        lines.push(format!("unset {}", Config::ENV_OVERRIDES.join(" ")));
    }
    if ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].iter().any(is_set) {
        lines.push("export NO_PROXY=127.0.0.1".to_owned());
    }
    lines.push(format!("export LASTRITES_CONFIG={}", shell_word(&sandbox.admin_file.to_string_lossy())));
    let program = std::env::current_exe()
        .ok()
        .filter(|_| std::env::args_os().next().is_none_or(|program| program != "lastrites"));
    let program = program.map_or("lastrites".to_owned(), |path| shell_word(&path.to_string_lossy()));
    lines.extend(SUGGESTED_COMMANDS.map(|command| format!("{program} {command}")));
    screen.stream(&(lines.join("\n") + "\n"));
}
