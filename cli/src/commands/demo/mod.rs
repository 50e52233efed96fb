//! `lastrites demo`: a real teardown of sample hosts, through the code of the real commands.

mod stage;

use std::fmt::Display;

use clap::Args;
use lastrites_client::Config;
use lastrites_model::api::{Problem, TokenRequest};
use lastrites_model::runbook::{Format, RunbookName, Source};
use lastrites_model::{Labels, shell_word};
use serde_json::json;
use tokio::signal::unix::SignalKind;

use self::stage::{Stage, cannot};
use super::results::{self, NodeResult};
use super::targets::Nodes;
use super::teardown::Teardown;
use super::{Exit, node};
use crate::screen::{Screen, paint};
use crate::signals;

const HOSTS: [&str; 3] = ["web-1", "web-2", "web-3"];
const STEPS: &str = include_str!("web.toml");
const TO_TRY: [&str; 5] =
    ["node list", "runbook show web", "rehearse web-2", "teardown --selector role=web", "run list"];

#[derive(Args)]
pub(crate) struct Demo {
    /// Stay up afterwards, with nodes in service to try commands on
    #[arg(long)]
    keep: bool,
}

impl Demo {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let stop = signals::any_of(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])?;
        let mut stop = std::pin::pin!(stop);
        let mut stage = Stage::build().await?;
        let toured = tokio::select! {
            // First, or the teardown would answer the signal by saying that the run goes on.
            biased;
            signal = &mut stop => Err(signal),
            toured = tour(&mut stage, screen) => toured,
        };
        let exit = toured.map(|results| {
            let config = self.keep.then(|| stage.admin_file.to_string_lossy());
            screen.document(&json!({ "teardown": results, "admin_config": config }));
            results::exit_code(&results)
        });
        if self.keep && exit == Ok(0) {
            invite(&stage, screen);
            stop.await;
        }
        match stage.strike().await {
            Ok(()) if self.keep || exit != Ok(0) => screen.note("\nThe demo's processes and files are gone."),
            Ok(()) => screen.note("\nAll of it is gone again. `lastrites demo --keep` stays up to try commands on."),
            Err(problem) => screen.warn(problem),
        }
        exit
    }
}

async fn tour(stage: &mut Stage, screen: &Screen) -> Result<Vec<NodeResult>, Problem> {
    let scene = |text: &str| screen.note(format_args!("\n{}", paint(text).bold()));
    screen.note(format_args!("A controller is up at {}, in {}.", stage.client.url(), stage.folder().display()));

    scene("A runbook says what must happen before a host goes: leave the pool, drain, stop the server.");
    typed(screen, "lastrites runbook set web web.toml");
    let runbook: RunbookName = "web".parse().expect("the constant is a valid name");
    // A JSON string is a TOML string too.
    let text = format!("[vars]\ndir = {}\n{STEPS}", json!(stage.folder().to_string_lossy()));
    std::fs::write(stage.folder().join("web.toml"), &text).map_err(cannot("write the runbook"))?;
    stage
        .client
        .set_runbook(
            &runbook,
            &Source { format: Format::Toml, text, files: Default::default(), signatures: Default::default() },
        )
        .await?;

    scene("Three sample hosts join. Each has a server process, and an agent that dials the controller.");
    typed(screen, "export LASTRITES_TOKEN=$(lastrites token create --runbook web --label role=web)");
    let labels = Labels::from([("role".to_owned(), "web".to_owned())]);
    let request = TokenRequest { runbook, labels, ttl_ms: None, uses: None, name_pattern: None };
    let token = stage.client.create_token(&request).await?.token;
    for name in HOSTS {
        typed(
            screen,
            format_args!("lastrites-agent run --name {name} --instance-id i-{name} --state-dir {name}/state &"),
        );
        stage.add_host(name, &token).await?;
    }
    stage.wait_for_hosts().await?;

    scene("Before Terraform destroys a host it runs this, and goes on only if it exits 0.");
    typed(screen, "lastrites teardown i-web-1");
    let nodes = Nodes { words: vec!["i-web-1".parse().map_err(Problem::invalid)?], ..Nodes::default() };
    let results = Teardown { nodes, ..Teardown::default() }.run_batch(&stage.client, screen).await?;
    if results::exit_code(&results) != 0 {
        return Ok(results);
    }

    let running: Vec<_> =
        stage.hosts.iter_mut().filter_map(|host| host.server_is_running().then_some(host.name)).collect();
    scene(&format!("It exited 0, so web-1 can go. Servers still running: {}.", running.join(", ")));
    typed(screen, "lastrites node list");
    let mut nodes = stage.client.nodes(None).await?;
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    screen.stream(&node::listing(&nodes));
    Ok(results)
}

fn typed(screen: &Screen, command: impl Display) {
    screen.note(format_args!("{} {}", paint("$").dim(), paint(command).cyan()));
}

fn invite(stage: &Stage, screen: &Screen) {
    screen.note(format_args!("\n{}", paint("The demo stays up until Ctrl-C. In another terminal, try:").bold()));
    let is_set = |name: &&str| std::env::var_os(name).is_some();
    let mut lines = Vec::new();
    // These win over the file, and would aim the commands below at a real fleet.
    if Config::OVERRIDES.iter().any(is_set) {
        lines.push(format!("unset {}", Config::OVERRIDES.join(" ")));
    }
    if ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].iter().any(is_set) {
        lines.push("export NO_PROXY=127.0.0.1".to_owned());
    }
    lines.push(format!("export LASTRITES_CONFIG={}", shell_word(&stage.admin_file.to_string_lossy())));
    let program =
        std::env::current_exe().ok().filter(|_| std::env::args_os().next().is_none_or(|own| own != "lastrites"));
    let program = program.map_or("lastrites".to_owned(), |path| shell_word(&path.to_string_lossy()));
    lines.extend(TO_TRY.map(|command| format!("{program} {command}")));
    screen.stream(&(lines.join("\n") + "\n"));
}
