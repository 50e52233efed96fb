//! A host that real Terraform has created, together with a `local-exec` recipe from the manual.

use lastrites_tests::{Program, Workspace, is_alive, text};
use nix::unistd::Pid;

use crate::testbed::Testbed;

const STAND_INS: &str = include_str!("stand_ins.tf");

pub(super) struct Stack {
    pub(super) testbed: Testbed,
    pub(super) workspace: Workspace,
    /// The node id of the first host.
    pub(super) node_id: String,
}

impl Stack {
    /// Applies the recipe in `block`, and waits for the host to join with the runbook `web`.
    #[track_caller]
    pub(super) fn apply(testbed: Testbed, block: &str) -> Self {
        let workspace = Workspace::new(&testbed.fleet, Program::Terraform)
            .env("TF_VAR_node", testbed.node.pid())
            .env("TF_VAR_node_address", testbed.node.address.to_string())
            .env("TF_VAR_hub_address", testbed.hub.address.to_string())
            .env("TF_VAR_token", testbed.fleet.cli.token("--runbook web"));
        workspace.write("stand_ins.tf", STAND_INS);
        workspace.apply(recipe(block));
        let mut stack = Self { testbed, workspace, node_id: String::new() };
        stack.node_id = stack.wait_for_host();
        stack
    }

    /// Waits for the current host to join, and returns its node id.
    #[track_caller]
    pub(super) fn wait_for_host(&self) -> String {
        let instance_id = self.workspace.ok("output -raw instance_id").stdout;
        text(&self.testbed.fleet.cli.json(&format!("node wait {instance_id} --timeout 1m"))["id"])
    }

    #[track_caller]
    pub(super) fn has_network(&self) -> bool {
        self.testbed.hub.is_wired_to(&self.testbed.node)
    }

    #[track_caller]
    pub(super) fn has_host(&self) -> bool {
        is_alive(Pid::from_raw(self.workspace.read("agent.pid").trim().parse().expect("the host has booted")))
    }
}

/// Replaces the recipe's two AWS resources with the resources in `stand_ins.tf`.
fn recipe(block: &str) -> String {
    block
        .replace("aws_instance.web", "terraform_data.host")
        .replace("aws_eip_association.web", "terraform_data.network")
}
