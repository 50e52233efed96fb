//! A host that real Terraform has created, with a recipe from `docs/local-exec.md` beside it.

use std::env;

use lastrites_tests::{Host, Process, cli_binary, is_alive, text};
use nix::unistd::Pid;

use crate::lab::Lab;

const PAGE: &str = include_str!("../../../docs/local-exec.md");
const STAND_INS: &str = include_str!("stand_ins.tf");

pub(super) struct Stack {
    pub(super) lab: Lab,
    /// Where Terraform runs.
    pub(super) shell: Host,
    /// Of the first host.
    pub(super) node_id: String,
}

impl Stack {
    /// Applies the recipe under this heading, and waits for the host to join the runbook `web`.
    #[track_caller]
    pub(super) fn apply(lab: Lab, heading: &str) -> Self {
        let site = &lab.fleet.site;
        site.write("stand_ins.tf", STAND_INS);
        site.write("recipe.tf", recipe(heading));
        let path = env::var("PATH").expect("there is a PATH");
        let shell = (lab.fleet.cli.host)
            .env("PATH", format!("{}:{path}", cli_binary().with_file_name("").display()))
            .env("CHECKPOINT_DISABLE", "1")
            .env("TF_CLI_CONFIG_FILE", site.write("terraformrc", ""))
            .env("TF_VAR_node", lab.node.pid())
            .env("TF_VAR_node_address", lab.node.address.to_string())
            .env("TF_VAR_hub_address", lab.hub.address.to_string())
            .env("TF_VAR_token", lab.fleet.cli.token("--runbook web"));
        let mut stack = Self { lab, shell, node_id: String::new() };

        stack.terraform("version").wait().exits(0).says("Terraform v1.15.");
        stack.terraform("init").wait().exits(0);
        stack.terraform("apply -auto-approve").wait().exits(0);
        stack.node_id = stack.wait_for_host();
        stack
    }

    /// The id of the node that Terraform's present host joins as.
    #[track_caller]
    pub(super) fn wait_for_host(&self) -> String {
        let instance_id = self.terraform("output -raw instance_id").wait().exits(0).stdout;
        text(&self.lab.fleet.cli.json(&format!("node wait {instance_id} --timeout 1m"))["id"])
    }

    pub(super) fn terraform(&self, line: &str) -> Process {
        self.shell.env("TF_CLI_ARGS", "-no-color").spawn("terraform", line.split_whitespace())
    }

    #[track_caller]
    pub(super) fn resources(&self) -> Vec<String> {
        self.terraform("state list").wait().exits(0).stdout.lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub(super) fn has_network(&self) -> bool {
        self.lab.hub.is_wired_to(&self.lab.node)
    }

    #[track_caller]
    pub(super) fn has_host(&self) -> bool {
        is_alive(Pid::from_raw(self.lab.fleet.site.read("agent.pid").trim().parse().expect("the host has booted")))
    }
}

/// The first block of HCL under a heading of the page, with stand-ins for its two AWS resources.
fn recipe(heading: &str) -> String {
    let block = || {
        let section = PAGE.split("\n## ").find(|section| section.lines().next() == Some(heading))?;
        Some(section.split_once("```hcl\n")?.1.split_once("```")?.0)
    };
    (block().unwrap_or_else(|| panic!("docs/local-exec.md has no recipe under {heading:?}")))
        .replace("aws_instance.web", "terraform_data.host")
        .replace("aws_eip_association.web", "terraform_data.network")
}
