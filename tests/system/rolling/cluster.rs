//! Stand-in hosts that record when they boot, become ready and are torn down.

use std::fs;

use lastrites_tests::{Finished, Fleet, Process, Program, Step, Vm, Workspace, is_alive, step, text, until, vm};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// A host behaves as the file `next` said when it booted. A `slow` one fails its first check, so that a gate that does
/// not wait goes on before the host is ready.
const READY: &str = r#"
host=$SITE/hosts/$LASTRITES_INSTANCE_ID
case $(cat "$host") in
old) ;;
slow) echo up >"$host"; exit 1 ;;
held) gate ready; echo up >"$host"; exit 1 ;;
up) echo old >"$host"; echo "ready $LASTRITES_NODE_NAME" >>"$SITE/events" ;;
*) exit 1 ;;
esac
"#;
const STOP: &str = r#"
[ ! -e "$SITE/hold-$LASTRITES_NODE_NAME" ] || gate stop
[ ! -e "$SITE/fail-$LASTRITES_NODE_NAME" ] || exit 1
echo "stop $LASTRITES_NODE_NAME" >>"$SITE/events"
"#;
const RECORD_BOOT: &str = r#"
cd ..
mkdir -p hosts
cp next "hosts/$1"
echo "boot $2" >>events
[ "$(cat next)" != unbootable ]
"#;

pub(super) const ONE_AT_A_TIME: &str = "max_unavailable = 1";
pub(super) const GUARDS: &str = r#"
resource "lastrites_guard" "web" {
  count = length(terraform_data.web)
  node  = terraform_data.web[count.index].id
}
"#;

pub(super) struct Cluster {
    pub(super) fleet: Fleet,
    pub(super) workspace: Workspace,
}

pub(super) fn steps() -> [Step; 2] {
    [step("stop", STOP), step("serves", READY).with("when = 'ready'")]
}

/// A host that is replaced when `var.image` changes.
pub(super) fn host(label: &str, name: &str) -> Vm {
    bare_host(label, name).with("triggers_replace = var.image")
}

pub(super) fn bare_host(label: &str, name: &str) -> Vm {
    let record = format!("provisioner \"local-exec\" {{ command = \"sh -e record.sh ${{self.id}} {name}\" }}");
    vm(label).named(name).with(&record)
}

/// `web-0`, `web-1` and so on.
pub(super) fn counted(count: usize) -> Vm {
    host("web", "web-${count.index}").with(&format!("count = {count}"))
}

/// The events of replacing these hosts one after the other.
pub(super) fn in_turn(names: &[&str]) -> Vec<String> {
    names.iter().flat_map(|name| ["stop", "boot", "ready"].map(|event| format!("{event} {name}"))).collect()
}

impl Cluster {
    /// Three hosts with guards, and a limit of one.
    #[track_caller]
    pub(super) fn of_three() -> Self {
        Self::new(Program::Terraform, ONE_AT_A_TIME, &format!("{}{GUARDS}", counted(3)))
    }

    /// Applies `configuration`, and then changes `var.image`. `settings` are those of the runbook `web`.
    #[track_caller]
    pub(super) fn new(program: Program, settings: &str, configuration: &str) -> Self {
        Self::with(program, settings, |workspace| workspace.configure(configuration))
    }

    #[track_caller]
    pub(super) fn with(program: Program, settings: &str, configure: impl FnOnce(&Workspace)) -> Self {
        let fleet = Fleet::new(&[]);
        fleet.set("web", settings, &steps());
        let workspace = Workspace::with_provider(&fleet, program);
        workspace.write("record.sh", RECORD_BOOT);
        let cluster = Self { fleet, workspace };
        cluster.set_image("v1", "old");
        configure(&cluster.workspace);
        cluster.workspace.ok("apply -auto-approve");
        cluster.workspace.hosts();
        cluster.fleet.site.write("events", "");
        cluster.set_image("v2", "slow");
        cluster
    }

    /// `behaviour` is that of the hosts that boot from now on: see [`READY`] and [`RECORD_BOOT`].
    pub(super) fn set_image(&self, image: &str, behaviour: &str) {
        self.workspace.write("image.tf", format!("variable \"image\" {{ default = \"{image}\" }}\n"));
        self.fleet.site.write("next", behaviour);
    }

    /// Changes the behaviour of the newest host of this name.
    #[track_caller]
    pub(super) fn set_behaviour(&self, name: &str, behaviour: &str) {
        self.fleet.site.write(format!("hosts/{}", self.workspace.host(name).instance_id), behaviour);
    }

    pub(super) fn events(&self) -> Vec<String> {
        self.fleet.site.read("events").lines().map(str::to_owned).collect()
    }

    pub(super) fn spawn_roll(&self, arguments: &str) -> Process {
        self.workspace.spawn_gate(&format!("apply --yes --json {arguments}"))
    }

    #[track_caller]
    pub(super) fn roll(&self, arguments: &str) -> Finished {
        self.spawn_roll(arguments).wait()
    }

    /// Asserts that nothing is left to apply, and that no roll is recorded.
    #[track_caller]
    pub(super) fn assert_settled(&self) {
        self.workspace.ok("plan -detailed-exitcode");
        assert_eq!(self.fleet.cli.list("roll").len(), 0);
    }
}

/// The state of each batch in the gate's report.
pub(super) fn states(roll: &Finished) -> Vec<String> {
    let report = roll.json();
    report["batches"].as_array().into_iter().flatten().map(|batch| text(&batch["state"])).collect()
}

/// Kills the gate, and the Terraform that it has started in a process group of its own.
#[track_caller]
pub(super) fn kill_with_terraform(mut gate: Process) {
    let threads = fs::read_dir(format!("/proc/{}/task", gate.pid())).expect("the gate is running").flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let terraform = Pid::from_raw(children.trim().parse().expect("the gate has one child"));
    gate.kill();
    killpg(terraform, Signal::SIGKILL).expect("Terraform is running");
    until("Terraform has ended", || !is_alive(terraform));
}
