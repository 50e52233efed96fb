//! `lastrites group`: puts Auto Scaling groups under the controller.

use std::time::Duration;

use clap::{Args, Subcommand};
use console::Style;
use lastrites_client::Client;
use lastrites_model::api::{Group, GroupName, GroupRemoval, GroupRequest, Member, NoticeState, Problem};
use lastrites_model::{format_duration, millis, parse_duration, printable};
use lastrites_terraform_core::fleet::member_nodes;

use super::notice::notice_table;
use super::{Exit, client};
use crate::format;
use crate::screen::Screen;
use crate::table::{Cell, cell, fields, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Tear down an Auto Scaling group's instances before AWS terminates them.
    ///
    /// The controller creates a lifecycle hook on the group, and restores it if it disappears. For an EKS managed node
    /// group, give the Auto Scaling group that EKS has created. Repeat the command to change the timeouts.
    ///
    /// With --json: a Group.
    Add(Add),
    /// List groups, and the instances that are held.
    ///
    /// With --json: an array of Group.
    List,
    /// Show a group and its instances.
    ///
    /// With --json: a Group.
    Show(Name),
    /// Let a group launch instances again, after a Terraform destroy of it was interrupted.
    ///
    /// With --json: a Group.
    Resume(Name),
    /// Delete a group's lifecycle hook, and stop watching the group. No teardown runs.
    ///
    /// With --json: a Group.
    ///
    /// Exits 1 while the hook holds an instance whose teardown has not ended.
    Remove {
        #[command(flatten)]
        group: Name,
        /// Release the instances that are held, and remove the group even if its hook cannot be deleted
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub(crate) struct Name {
    /// The group's name
    name: GroupName,
}

#[derive(Args)]
pub(crate) struct Add {
    /// The group's name
    name: GroupName,
    /// The controller's connection of the kind `aws`
    #[arg(long, value_name = "NAME")]
    connection: String,
    /// The name of the Auto Scaling group [default: the group's name]
    #[arg(long, value_name = "NAME")]
    auto_scaling_group: Option<String>,
    /// If a teardown stops, how long to hold the instance for an operator to finish it [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    hold: Option<Duration>,
    /// How long to hold an instance that has no node, for its agent to join [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// How long AWS holds an instance while the controller is down, from 30s to 2h [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    heartbeat_timeout: Option<Duration>,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::Add(add) => add.execute(client, screen).await?,
            Self::List => {
                let groups = client.groups().await?;
                let row = |group: &Group| {
                    let Group { name, auto_scaling_group, connection, members, checked_at, .. } = group;
                    let checked = cell(format::ago(*checked_at));
                    [
                        cell(name),
                        cell(auto_scaling_group),
                        cell(connection),
                        state_cell(group),
                        cell(members.len()),
                        checked,
                    ]
                };
                let headers = ["NAME", "AUTO SCALING GROUP", "CONNECTION", "STATE", "INSTANCES", "CHECKED"];
                screen.result(&groups, || table(headers, groups.iter().map(row)));
                if groups.is_empty() {
                    screen.note("No groups yet. Add one with `lastrites group add`.");
                }
                warn(client, screen, &groups).await?;
            }
            Self::Show(Name { name }) => show(client, screen, client.group(&name).await?).await?,
            Self::Resume(Name { name }) => {
                let group = client.suspend_group(&name, false).await?;
                screen.result(&group, || format!("The controller no longer suspends group {name}."));
            }
            Self::Remove { group: Name { name }, force } => {
                let group = client.remove_group(&name, &GroupRemoval { force, keep_suspended: false }).await?;
                screen.result(&group, || format!("Group {name} is removed."));
                if let Some(problem) = &group.error {
                    let why = printable(&problem.message);
                    screen.warn(format_args!("delete the lifecycle hook {} yourself, because {why}", group.id));
                }
            }
        }
        Ok(0)
    }
}

impl Add {
    async fn execute(self, client: &Client, screen: &Screen) -> Result<(), Problem> {
        let request = GroupRequest {
            connection: self.connection,
            auto_scaling_group: self.auto_scaling_group.unwrap_or(self.name.to_string()),
            hold_ms: self.hold.map(millis),
            wait_ms: self.wait.map(millis),
            heartbeat_timeout_ms: self.heartbeat_timeout.map(millis),
            only_new: false,
        };
        let group = client.set_group(&self.name, &request).await?;
        let instances = format::count(group.members.len(), "instance");
        screen.result(&group, || format!("Group {} has the lifecycle hook {}, and {instances}.", group.name, group.id));
        Ok(())
    }
}

fn state_cell(group: &Group) -> Cell {
    match group {
        Group { error: Some(_), .. } => Cell::styled("broken", Style::new().red()),
        Group { is_being_removed: true, .. } => Cell::styled("being removed", Style::new().yellow()),
        Group { is_suspended: true, .. } => Cell::styled("suspended", Style::new().yellow()),
        Group { .. } => Cell::styled("ok", Style::new().green()),
    }
}

async fn show(client: &Client, screen: &Screen, group: Group) -> Result<(), Problem> {
    let nodes = client.nodes(None).await?;
    screen.result(&group, || {
        let duration = |ms| cell(format_duration(Duration::from_millis(ms)));
        let settings = fields(vec![
            ("name", cell(&group.name)),
            ("state", state_cell(&group)),
            ("ARN", cell(&group.arn)),
            ("connection", cell(&group.connection)),
            ("hook", cell(&group.id)),
            ("hold", duration(group.hold_ms)),
            ("wait", duration(group.wait_ms)),
            ("heartbeat timeout", duration(group.heartbeat_timeout_ms)),
            ("checked", cell(group.checked_at)),
        ]);
        let rows = member_nodes(&group, &nodes).map(|(Member { instance_id, lifecycle_state }, node)| {
            let (name, state) = node.map(|node| (format::node(node), node.state.to_string())).unwrap_or_default();
            [cell(instance_id), cell(lifecycle_state), cell(name), cell(state)]
        });
        format!("{}\n\n{}", settings.trim_end(), table(["INSTANCE", "LIFECYCLE", "NODE", "STATE"], rows))
    });
    warn(client, screen, &[group]).await
}

/// Says what needs an operator.
async fn warn(client: &Client, screen: &Screen, groups: &[Group]) -> Result<(), Problem> {
    for group @ Group { name, .. } in groups {
        group.error.iter().for_each(|problem| screen.problem(format_args!("group {name}:"), problem));
        let unseen = group.dead_hosts_error.iter().filter(|_| group.error.is_none());
        unseen.for_each(|problem| screen.problem(format_args!("group {name} cannot find dead hosts:"), problem));
        if group.is_suspended {
            screen.warn(format_args!(
                "group {name} launches no instances. To keep it, run `lastrites group resume {name}`"
            ));
        }
    }
    for (state, heading) in [
        (NoticeState::Waiting, "no node has joined for them yet:"),
        (NoticeState::TearingDown, "these teardowns are in progress, or wait for a slot:"),
        (NoticeState::Held, "these teardowns have stopped. `lastrites notice show ID` says why, and what to do:"),
    ] {
        let mut held = client.notices(Some(state), usize::MAX).await?;
        held.retain(|notice| groups.iter().any(|group| notice.group.as_ref() == Some(&group.name)));
        if !held.is_empty() {
            screen.note(format_args!("\nInstances are held because {heading}\n{}", notice_table(&held).trim_end()));
        }
    }
    Ok(())
}
