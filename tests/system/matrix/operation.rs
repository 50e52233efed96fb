//! One Terraform command in a case, and the configuration that the command runs on.
//!
//! Every configuration has a host `bystander`, so that a teardown of the wrong host is detected. Each host has a
//! network. Like an address association, the network depends on the host and is destroyed first.

use lastrites_tests::{REQUIRED_PROVIDERS, Workspace, vm};

use super::timeline;

const FAIL: &str = r#"provisioner "local-exec" { command = "false" }"#;
const CREATE_BEFORE_DESTROY: &str = "lifecycle { create_before_destroy = true }";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    /// A guard, under plain Terraform.
    GuardOnly,
    /// A guard, under the gate.
    GuardAndGate,
    /// The gate, with no guard and no provider.
    GateOnly,
}

/// Every field except `command` and `reads_plan` describes the host `vm`.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) command: &'static str,
    /// Changing the image replaces the host.
    pub(super) image: u8,
    /// 0 for no `count`.
    pub(super) count: u8,
    /// Empty for no `for_each`.
    pub(super) keys: &'static [&'static str],
    /// Applies to both the host and its guard.
    pub(super) create_before_destroy: bool,
    pub(super) form: Form,
    pub(super) guard: Guard,
    /// The provider's `read_plan`.
    pub(super) reads_plan: bool,
    /// If set, the apply fails and leaves the host in this condition.
    pub(super) leaves: Option<Leftover>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Blocks,
    Module,
    Moved,
    Removed,
    Deleted,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guard {
    Plain,
    /// Renamed without a `moved` block.
    Renamed,
    /// The guard's `node` is unknown until the apply.
    Unknown,
    Deleted,
    /// The guard lacks the host's `create_before_destroy`.
    OldBeforeNew,
    /// Instead of a guard, a provisioner starts the teardown and does not wait for it.
    Detached,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Leftover {
    Tainted,
    Deposed,
}

pub(super) const fn baseline() -> Operation {
    Operation {
        command: "apply",
        image: 1,
        count: 0,
        keys: &[],
        create_before_destroy: false,
        form: Form::Blocks,
        guard: Guard::Plain,
        reads_plan: true,
        leaves: None,
    }
}

impl Operation {
    pub(super) fn run(self, command: &'static str) -> Self {
        Self { command, ..self }
    }

    pub(super) fn changed(self) -> Self {
        Self { image: self.image + 1, ..self }
    }

    #[track_caller]
    pub(super) fn configure(&self, workspace: &Workspace, mode: Mode) {
        let (bystander, host) = (baseline().blocks("bystander", mode), self.blocks("vm", mode));
        if !self.reads_plan {
            workspace.write("provider.tf", block(r#"provider "lastrites""#, &["read_plan = false"]));
        }
        if self.form == Form::Module {
            workspace.write("node/main.tf", if mode == Mode::GateOnly { host } else { host + REQUIRED_PROVIDERS });
            workspace.configure(bystander + &block(r#"module "node""#, &[r#"source = "./node""#]));
            workspace.ok("get");
        } else {
            workspace.configure(bystander + &host);
        }
    }

    fn blocks(&self, name: &str, mode: Mode) -> String {
        let label = if self.form == Form::Moved { "renamed" } else { name };
        let resources = self.resources(name, label, mode).into_iter();
        let text = |(address, resource): (String, String)| match self.form {
            Form::Blocks | Form::Module => resource,
            Form::Moved => {
                let from = format!("from = {}", address.replace(label, name));
                resource + &block("moved", &[&from, &format!("to = {address}")])
            }
            Form::Removed => block("removed", &[&format!("from = {address}"), "lifecycle { destroy = true }"]),
            Form::Deleted => String::new(),
        };
        resources.map(text).collect()
    }

    /// Returns the address and the HCL block of a host, of its network and of its guard.
    fn resources(&self, name: &str, label: &str, mode: Mode) -> Vec<(String, String)> {
        let (repeat, key) = match (self.count, self.keys) {
            (0, []) => (String::new(), None),
            (0, keys) => (format!("for_each = toset({keys:?})"), Some("each.key")),
            (count, _) => (format!("count = {count}"), Some("count.index")),
        };
        let resource = |kind: &str, label: &str, items: &[&str]| {
            let head = format!("resource {kind:?} {label:?}");
            (format!("{kind}.{label}"), block(&head, &[&[repeat.as_str()], items].concat()))
        };
        let lifecycle = if self.create_before_destroy { CREATE_BEFORE_DESTROY } else { "" };
        let host = vm(label)
            .named(&key.map_or(name.to_owned(), |key| format!("{name}-${{{key}}}")))
            .with(&repeat)
            .with(&format!("triggers_replace = {}", self.image))
            .with(timeline::RECORD_BOOT)
            .with(if self.leaves == Some(Leftover::Tainted) { FAIL } else { "" })
            .with(lifecycle);
        let id = format!("terraform_data.{label}{}.id", key.map(|key| format!("[{key}]")).unwrap_or_default());
        let (trigger, after) =
            (format!("triggers_replace = {id}"), format!("depends_on = [terraform_data.{label}_network]"));
        let mut resources = vec![
            (format!("terraform_data.{label}"), host.to_string()),
            resource("terraform_data", &format!("{label}_network"), &[&trigger]),
        ];

        let guard = |label, node, lifecycle| {
            resource("lastrites_guard", label, &[&format!("node = {node}"), &after, lifecycle])
        };
        resources.extend(match self.guard {
            _ if mode == Mode::GateOnly => None,
            Guard::Plain => Some(guard(label, id, lifecycle)),
            Guard::Renamed => Some(guard("renamed", id, lifecycle)),
            Guard::Unknown => Some(guard(label, format!(r#"timestamp() == "" ? "" : {id}"#), lifecycle)),
            Guard::Deleted => None,
            Guard::OldBeforeNew => Some(guard(label, id, "")),
            Guard::Detached => {
                let command = r#"command = "lastrites teardown --detach ${self.triggers_replace}""#;
                let provisioner = block(r#"provisioner "local-exec""#, &["when = destroy", command]);
                Some(resource("terraform_data", "detached", &[&trigger, &after, &provisioner]))
            }
        });

        if self.leaves == Some(Leftover::Deposed) {
            // Terraform destroys deposed objects only after it has created everything that depends on their
            // replacements. This resource depends on them and always fails.
            let all: Vec<_> = resources.iter().map(|(address, _)| address.as_str()).collect();
            resources.push(resource(
                "terraform_data",
                "rollout",
                &[&format!("depends_on = [{}]", all.join(", ")), FAIL],
            ));
        }
        resources
    }
}

fn block(head: &str, items: &[&str]) -> String {
    format!("{head} {{\n  {}\n}}\n", items.join("\n  "))
}
