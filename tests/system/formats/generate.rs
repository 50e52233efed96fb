//! Generates a sample: puts a fleet's runs in every state with the real programs, and copies what they stored.
//!
//! Each secret is replaced with a constant, and the sample contains nothing that identifies the machine that generated
//! it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use lastrites_protocol::{Secret, Token};
use lastrites_tests::{
    Agent, Cli, Fleet, Postgres, Program, Sample, Site, Workspace, eventually, execute_on_file, is_alive, text, until,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value, json};

const API_KEY: &str = "lrk1_sample";
const TOKEN_SECRET: [u8; 32] = [9; 32];
/// The agents whose state directories are copied into the sample.
const KEPT: [&str; 3] = ["done", "midway", "guarded"];
/// These fields depend on which nodes are connected, or contain text for people.
const UNSTABLE_FIELDS: [&str; 6] = ["connected", "link_changed_at", "waiting_for", "message", "hint", "detail"];
const WAIT_FOREVER: &str = "--detach --wait 100y";

const SET_FAKE_IDENTITY: &str = "echo sample >/proc/sys/kernel/hostname
echo 00000000-0000-0000-0000-000000000001 >boot; mount --no-mtab --bind boot /proc/sys/kernel/random/boot_id
echo 00000000000000000000000000000001 >machine
for file in /etc/machine-id /var/lib/dbus/machine-id; do [ ! -e $file ] || mount --no-mtab --bind machine $file; done";

const RUNBOOK: &str = r#"on_shutdown = "node-steps"
vars = { status = "0" }

[[step]]
name = "first"
run = "echo first"
check = "true"

[[step]]
name = "hold"
run = '''
[ -n "$LASTRITES_VAR_HOLD" ] || exit 0
sleep 300 &
echo "held by $! under $PPID"
wait $! 2>/dev/null || echo released
'''

[[step]]
name = "last"
secrets = ["word"]
run = '[ "$LASTRITES_SECRET_WORD" = sample ]; echo the secret is open; exit $LASTRITES_VAR_STATUS'
"#;

const BEFORE_THE_HOST: &str = r#"resource "lastrites_runbook" "free" {
  name   = "free"
  script = "echo freed"
}

resource "lastrites_token" "web" {
  runbook = "web"
  labels  = { role = "web" }
}
"#;

const AFTER_THE_HOST: &str = r#"
resource "lastrites_guard" "web" {
  node             = "i-guarded"
  host_resource_id = "vm-1"
  vars             = { colour = "blue" }
}

resource "lastrites_hook" "data" {
  node    = lastrites_guard.web.node_id
  before  = "volume-1"
  runbook = lastrites_runbook.free.name
  vars    = { mount = "/data" }
}

data "lastrites_node" "web" {
  node = lastrites_guard.web.node_id
}
"#;

pub(super) fn write(directory: &Path, on_postgres: bool) {
    let site = Site::new();
    site.host().spawn("sh", ["-ec", SET_FAKE_IDENTITY]).wait().exits(0);
    let (mut controller, server) = (Sample::controller(&site), on_postgres.then(|| Postgres::new(&site)));
    controller.database_url = server.as_ref().map(Postgres::url);
    Sample::keys().into_iter().for_each(|(name, text)| drop(site.write(controller.data_dir.join(name), text)));
    let mut fleet = Fleet::start(controller, &[]);
    fleet.cli.sh("echo sample | lastrites secret set word").exits(0);
    fleet.set_file("web", "web.toml", RUNBOOK);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.apply(BEFORE_THE_HOST);

    fleet.controller.stop();
    let token = swap_secrets(&fleet, &workspace);
    let mut kept = KEPT.map(|name| with_constant_key(agent(&fleet, name, &token)));
    fleet.controller.start();
    kept.iter_mut().for_each(|agent| fleet.connect(agent));
    workspace.apply(format!("{BEFORE_THE_HOST}{AFTER_THE_HOST}"));
    create_runs_in_every_state(&fleet, &token);
    for line in ["rehearse done", "teardown done --reason replace", "key create ci --role viewer --selector role=web"] {
        fleet.cli.ok(line);
    }
    fleet.cli.ok(&format!("token revoke {}", text(&fleet.cli.json("token create --runbook web --uses 1")["id"])));
    let blocked = BlockedStep::start(&fleet.cli, "midway", WAIT_FOREVER);
    fleet.cli.ok(&format!("run start midway --runbook free --key later {WAIT_FOREVER}"));

    let _ = fs::remove_dir_all(directory);
    site.write(directory.join("answers.json"), format!("{:#}\n", expected_outputs(&fleet.cli)));
    site.write(directory.join("token"), token);
    back_up(&fleet, &directory.join("backup"));
    fleet.controller.kill();
    kept.iter_mut().for_each(|agent| drop(agent.kill()));
    blocked.release();

    fs::create_dir(directory.join("agents")).unwrap();
    for agent in &kept {
        // Otherwise an agent on any other machine would detect this state directory as a clone.
        edit_identity(agent, "host", Value::Null);
        site.copy(&agent.state_dir, directory.join("agents").join(&agent.name));
    }
    let keep = |from: &Path, name: &str, to: &Path| drop(site.write(to.join(name), fs::read(from.join(name)).unwrap()));
    let (data, kept_data) = (&fleet.controller.data_dir, directory.join("data"));
    ["fleet", "ca.pem", "admin.toml"].into_iter().for_each(|name| keep(data, name, &kept_data));
    if let Some(server) = &server {
        let dump = site.host().spawn("pg_dump", ["--no-owner", &server.url()]).wait().exits(0).stdout;
        let is_noise = |line: &&str| ["--", "\\restrict", "\\unrestrict"].iter().any(|start| line.starts_with(start));
        site.write(
            directory.join("database.sql"),
            dump.split_inclusive('\n').filter(|it| !is_noise(it)).collect::<String>(),
        );
    } else {
        fleet.controller.store().execute("PRAGMA wal_checkpoint(TRUNCATE)");
        keep(data, "lastrites.db", &kept_data);
        ["main.tf", "terraform.tfstate"].into_iter().for_each(|name| keep(&workspace.dir, name, directory));
    }
    // Git stores neither FIFOs nor empty directories.
    let cleanup = [&directory.display().to_string(), "(", "-type", "p", "-o", "-type", "d", "-empty", ")", "-delete"];
    site.host().spawn("find", cleanup).wait().exits(0);
}

/// Replaces the secrets of the admin API key and the join token with constants. Returns the new join token.
fn swap_secrets(fleet: &Fleet, workspace: &Workspace) -> String {
    for (table, secret) in [("api_keys", API_KEY.as_bytes()), ("tokens", &TOKEN_SECRET)] {
        let hash = hex::encode(digest(&SHA256, secret));
        let hash = if fleet.controller.database_url.is_some() { format!(r"'\x{hash}'") } else { format!("X'{hash}'") };
        fleet.controller.store().execute(&format!("UPDATE {table} SET hash = {hash}"));
    }
    let admin = fleet.site.read(fleet.controller.admin_file());
    let key = admin.split('"').find(|word| word.starts_with("lrk1_")).unwrap();
    fleet.site.write(fleet.controller.admin_file(), admin.replace(key, API_KEY));

    let old = text(&workspace.attributes("lastrites_token.web")["token"]);
    let new = Token { secret: Secret::new(TOKEN_SECRET), ..old.parse().unwrap() }.encode().expose().clone();
    workspace.write("terraform.tfstate", workspace.read("terraform.tfstate").replace(&old, &new));
    new
}

fn agent(fleet: &Fleet, name: &str, token: &str) -> Agent {
    let mut agent = Agent::new(&fleet.site.host(), name, token);
    agent.instance_id = Some(format!("i-{name}"));
    agent
}

/// Replaces the agent's key with a constant. The controller must be stopped, so that it never receives the key that the
/// agent generates.
fn with_constant_key(mut agent: Agent) -> Agent {
    agent.start();
    until("the agent has created its key and failed to connect", || {
        agent.state_dir.join("identity.json").exists() && agent.status()["cause"].is_string()
    });
    agent.stop();
    edit_identity(&agent, "key", json!(vec![agent.name.len(); 32]));
    agent
}

fn edit_identity(agent: &Agent, field: &str, value: Value) {
    let (site, file) = (&agent.host.site, agent.state_dir.join("identity.json"));
    let mut identity: Value = serde_json::from_str(&site.read(&file)).unwrap();
    identity[field] = value;
    site.write(file, identity.to_string());
}

fn create_runs_in_every_state(fleet: &Fleet, token: &str) {
    let cli = &fleet.cli;
    let join = |name| {
        let mut agent = agent(fleet, name, token);
        fleet.connect(&mut agent);
        agent
    };
    let run = |name| text(&cli.node(name)["teardown_id"]);
    let [_failed, mut offline @ ..] =
        ["failed", "unknown", "interrupted", "unreachable", "waiting", "cancelled"].map(join);
    fleet.set_file("serial", "serial.toml", format!("max_parallel = 1\n{RUNBOOK}"));
    cli.ok("node set failed --runbook serial --var status=3");
    cli.run("teardown failed --skip hold").exits(1);
    let [_, blocked] = ["unknown", "interrupted"].map(|name| BlockedStep::start(cli, name, "--detach --wait 0"));
    offline.iter_mut().for_each(|agent| fleet.kill_agent(agent));
    cli.run("teardown unreachable --wait 0").exits(3);
    cli.ok(&format!("teardown waiting cancelled {WAIT_FOREVER}"));
    cli.ok(&format!("run cancel {}", run("cancelled")));
    for name in ["unknown", "interrupted"] {
        cli.ok(&format!("run logs {} --follow", run(name)));
    }
    blocked.release();
    fleet.connect(&mut offline[1]);
    until("the result has arrived", || cli.json(&format!("run show {}", run("interrupted")))["state"] == "interrupted");
    cli.ok(&format!("node forget {}", join("forgotten").id));
    let _candidate = join("failed");
}

/// A step that is blocked until its child process ends.
struct BlockedStep {
    sleeper: Pid,
    supervisor: Pid,
}

impl BlockedStep {
    fn start(cli: &Cli, node: &str, flags: &str) -> Self {
        cli.ok(&format!("node set {node} --var hold=yes"));
        let run = cli.ok(&format!("teardown {node} {flags}")).stdout;
        eventually("the step is blocked", || {
            let log = cli.ok(&format!("run logs {run}")).stdout;
            let mut pids = log.split_whitespace().flat_map(str::parse).map(Pid::from_raw);
            Some(Self { sleeper: pids.next()?, supervisor: pids.next()? })
        })
    }

    fn release(self) {
        kill(self.sleeper, Signal::SIGTERM).unwrap();
        until("the step's supervisor ends", || !is_alive(self.supervisor));
    }
}

/// Maps commands to the parts of their JSON output that must not change with time or after a restart.
fn expected_outputs(cli: &Cli) -> Value {
    let lists = ["node list", "runbook list", "runbook show web", "token list", "key list", "secret list", "audit"];
    let mut outputs: Map<_, _> = lists.into_iter().map(|line| (line.to_owned(), cli.json(line))).collect();
    let runs = cli.list("run");
    assert_eq!(runs.iter().map(|run| text(&run["state"])).collect::<BTreeSet<_>>().len(), 9, "a state is missing");
    for run in runs.iter().filter(|run| !run["exit_code"].is_null()) {
        outputs.extend(
            ["show", "logs"]
                .map(|verb| format!("run {verb} {}", text(&run["id"])))
                .map(|line| (line.clone(), cli.json(&line))),
        );
    }
    let outline =
        |run: &Value| json!({ "id": run["id"], "kind": run["kind"], "node_id": run["node_id"], "key": run["key"] });
    outputs.insert("run list".to_owned(), runs.iter().map(outline).collect());
    // A restore cancels a teardown that has not started.
    let waiting = outputs["node list"].as_array_mut().unwrap().iter_mut().find(|node| node["name"] == "waiting");
    waiting.unwrap().as_object_mut().unwrap().remove("state");
    stable_fields(outputs.into())
}

fn stable_fields(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(stable_fields).collect(),
        Value::Object(fields) => (fields.into_iter().filter(|(key, _)| !UNSTABLE_FIELDS.contains(&key.as_str())))
            .map(|(key, value)| (key, stable_fields(value)))
            .collect(),
        other => other,
    }
}

fn back_up(fleet: &Fleet, file: &Path) {
    fleet.cli.ok(&format!("backup {} {}", file.display(), fleet.controller.store().arguments().join(" ")));
    let names = Sample::keys().map(|(name, _)| format!("'{name}'")).join(", ");
    execute_on_file(file, &format!("UPDATE files SET content = '' WHERE name IN ({names}); VACUUM"));
}
