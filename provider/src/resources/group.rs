//! `lastrites_group`: an Auto Scaling group whose instances the controller tears down.

use std::time::Duration;

use lastrites_client::Client;
use lastrites_model::api::{self, Code, GroupName, GroupRemoval, GroupRequest, Problem};
use lastrites_model::{format_duration, millis, parse_duration};
use lastrites_terraform_core::group_teardown::GroupTeardown;
use lastrites_terraform_core::provider_contract::records;
use tokio::time::sleep;

use super::binding::skip_advice;
use super::{deletion, run};
use crate::plugin::{Attribute, Diagnostic, Object, PlannedChange, Resource, Schema, Type, Value};
use crate::provider::{Call, FLEET, NAMESPACE, Provider};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Group;

impl Resource<Provider> for Group {
    const NAME: &str = records::GROUP;
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "Puts an Auto Scaling group, or the one behind an EKS managed node group, under the controller. \
                      The controller keeps a lifecycle hook on it, and tears each instance down before AWS terminates \
                      it. If a plan deletes the Auto Scaling group, destroying this resource first stops the launch of \
                      instances and tears down every member. Destroying it alone tears nothing down. Changes require \
                      the `maintainer` role. To import a group, give its name.",
        attributes: &[
            Attribute::required(
                "auto_scaling_group",
                Type::String,
                "The name of the Auto Scaling group: the `id` of an `aws_autoscaling_group`, or \
                 `resources[0].autoscaling_groups[0].name` of an `aws_eks_node_group`. A change replaces the resource.",
            )
            .replaces(),
            Attribute::required(
                "aws_connection",
                Type::String,
                "The name of the controller's connection of the kind `aws`. A change replaces the resource.",
            )
            .replaces(),
            Attribute::optional_or_computed(
                "name",
                Type::String,
                "The group's name on the controller. Default: `auto_scaling_group`. A change replaces the resource.",
            )
            .replaces(),
            Attribute::optional(
                "hold",
                Type::String,
                "If a teardown stops, how long the hook holds the instance for an operator to finish it. Default: \
                 `10m`. A change is applied in place.",
            ),
            Attribute::optional(
                "wait_for_agent",
                Type::String,
                "How long an instance that has no node is held for its agent to join. Default: `2m`. A change is \
                 applied in place.",
            ),
            Attribute::optional(
                "heartbeat_timeout",
                Type::String,
                "How long AWS holds an instance while the controller is down, from `30s` to `2h`. Default: `15m`. A \
                 change is applied in place.",
            ),
            Attribute::computed(
                "id",
                Type::String,
                "The group's id, which is also the name of its lifecycle hook. Under plain Terraform, list it in \
                 the provider's `skip_nodes` to destroy the group with no teardown.",
            ),
            FLEET,
            NAMESPACE,
        ],
    };

    fn validate(config: &Object) -> Vec<Diagnostic> {
        let durations = TIMEOUTS.map(|(name, _)| config.parse(name, parse_duration).err());
        let name = config.parse("name", str::parse::<GroupName>).err();
        let known = request(config, true).ok().filter(|_| config.text("auto_scaling_group").is_some());
        let invalid = known.and_then(|it| it.check().err()).map(|why| Diagnostic::new("Invalid lastrites_group", why));
        durations.into_iter().chain([name, invalid]).flatten().collect()
    }

    fn plan_update(_: &mut Call, plan: &mut PlannedChange<'_>) -> Result<(), Diagnostic> {
        if plan.config.get("name").is_null() && plan.changes("auto_scaling_group") {
            plan.planned.set("name", Value::Unknown);
        }
        Ok(())
    }

    fn plan_destroy(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        deletion::preview_for_group(call, state)
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let name = match planned.parse("name", str::parse::<GroupName>)? {
            Some(name) => name,
            None => planned.require("auto_scaling_group", str::parse).map_err(|error| error.and("Set `name`."))?,
        };
        let group = provider.client()?.set_group(&name, &request(&planned, true)?).await.map_err(|problem| {
            let import = format!("If no other state manages it, import it: its id is \"{name}\".");
            let exists = problem.code == Code::Conflict;
            Diagnostic::from(problem).and(if exists { &import } else { "" })
        })?;
        planned.set("name", name.as_str());
        planned.set("id", group.id.as_str());
        provider.record_location(&mut planned).await?;
        Ok(planned)
    }

    async fn import(call: &mut Call, name: &str, mut state: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        state.set("name", name);
        let group = provider.client()?.group(&state.require("name", str::parse)?).await?;
        state.set("id", group.id.as_str());
        provider.record_location(&mut state).await?;
        Ok(state)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let provider = call.provider();
        let Some(client) = provider.client_unless_lost(call, &state).await? else { return Ok(Some(state)) };
        let Some(group) = find(client, &state).await? else { return Ok(None) };
        for ((name, default), ms) in
            TIMEOUTS.into_iter().zip([group.hold_ms, group.wait_ms, group.heartbeat_timeout_ms])
        {
            if state.parse(name, parse_duration)?.map_or(default, millis) != ms {
                state.set(name, format_duration(Duration::from_millis(ms)));
            }
        }
        if let Some(problem) = group.error {
            call.warn(Diagnostic::new(format!("Group {} does not work", group.name), problem.to_string()));
        }
        state.set("auto_scaling_group", group.auto_scaling_group);
        state.set("aws_connection", group.connection);
        Ok(Some(state))
    }

    async fn update(call: &mut Call, prior: &Object, planned: Object) -> Result<Object, Diagnostic> {
        let (provider, name) = (call.provider(), prior.require("name", str::parse)?);
        let group = provider.client_of(prior).await?.set_group(&name, &request(&planned, false)?).await?;
        if prior.text("id") == Some(group.id.as_str()) {
            return Ok(planned);
        }
        Err(Diagnostic::new(format!("Group {name} was removed after the plan was created"), "Run Terraform again."))
    }

    async fn delete(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        let provider = call.provider();
        let force = provider.settings.skips(state);
        let client = if force {
            provider.client_unless_lost(call, state).await?
        } else {
            Some(provider.client_of(state).await?)
        };
        let Some(client) = client else { return Ok(()) };
        let Some(group) = find(client, state).await? else { return Ok(()) };
        let options = if force { None } else { deletion::decide_for_group(call, state).await? };
        if let Some(options) = &options {
            let mut teardown = GroupTeardown::new(client, &group, options.clone());
            if let Err(error) = tear_down_members(call, client, &mut teardown, &group).await {
                let resume = format!("The group launches no instances. Run `lastrites group resume {}`.", group.name);
                return Err(error.and(if teardown.abandon().await.is_err() { &resume } else { "" }));
            }
            teardown.warning().into_iter().for_each(|why| call.warn(Problem::invalid(why).into()));
        }
        call.if_stopped("The group's hook still holds an instance: see `lastrites notice list`.");
        loop {
            match client.remove_group(&group.name, &GroupRemoval { force, keep_suspended: options.is_some() }).await {
                // The hook holds an instance, and its notice ends by itself.
                Err(problem) if problem.code == Code::Blocked => sleep(POLL_INTERVAL).await,
                Err(problem) if problem.code == Code::NotFound => return Ok(()),
                Err(problem) => {
                    let suspended = format!("Until then, group {} launches no instances.", group.name);
                    return Err(Diagnostic::from(problem)
                        .and(format!("To leave the hook behind, {}", skip_advice(group.id.as_str())))
                        .and(if options.is_some() { &suspended } else { "" }));
                }
                Ok(removed) => {
                    let left = |problem: Problem| {
                        Diagnostic::new(format!("Delete the hook {} yourself", group.id), problem.to_string())
                    };
                    removed.error.into_iter().for_each(|problem| call.warn(left(problem)));
                    return Ok(());
                }
            }
        }
    }
}

/// Each attribute, and its default in milliseconds.
const TIMEOUTS: [(&str, u64); 3] = [
    ("hold", GroupRequest::DEFAULT_HOLD_MS),
    ("wait_for_agent", GroupRequest::DEFAULT_WAIT_MS),
    ("heartbeat_timeout", GroupRequest::DEFAULT_HEARTBEAT_TIMEOUT_MS),
];

fn request(planned: &Object, only_new: bool) -> Result<GroupRequest, Diagnostic> {
    let [hold, wait, heartbeat] =
        TIMEOUTS.map(|(name, _)| planned.parse(name, parse_duration).map(|it| it.map(millis)));
    let [connection, auto_scaling_group] =
        ["aws_connection", "auto_scaling_group"].map(|name| planned.text(name).unwrap_or_default().to_owned());
    Ok(GroupRequest {
        connection,
        auto_scaling_group,
        hold_ms: hold?,
        wait_ms: wait?,
        heartbeat_timeout_ms: heartbeat?,
        only_new,
    })
}

/// None if the group has been removed, even if another has its name now.
async fn find(client: &Client, state: &Object) -> Result<Option<api::Group>, Diagnostic> {
    match client.group(&state.require("name", str::parse)?).await {
        Err(problem) if problem.code == Code::NotFound => Ok(None),
        group => Ok(Some(group?).filter(|group| state.text("id") == Some(group.id.as_str()))),
    }
}

async fn tear_down_members(
    call: &mut Call,
    client: &Client,
    teardown: &mut GroupTeardown<'_>,
    group: &api::Group,
) -> Result<(), Diagnostic> {
    let (provider, name) = (call.provider(), &group.name);
    call.if_stopped(format!(
        "The teardowns that have started continue, and group {name} launches no instances. Run Terraform again to \
         finish, or `lastrites group resume {name}` to keep the group."
    ));
    while let Some((request, mut nodes)) = teardown.next().await? {
        let skip = &provider.settings.overrides.skip;
        nodes.retain(|node| !skip.contains(&node.instance_id) && !skip.iter().any(|id| id == node.id.as_str()));
        let results = run::run_on_each(call, client, &nodes.iter().collect::<Vec<_>>(), request).await;
        let mut failures: Vec<_> = nodes.iter().zip(results).filter_map(|(node, it)| Some((node, it.err()?))).collect();
        // A node that only waited for a slot explains nothing.
        failures.sort_by_key(|(_, failure)| failure.code() == Code::Blocked);
        let total = failures.len();
        if let Some((node, failure)) = failures.into_iter().next() {
            let others =
                format!("{} more teardowns of the group did not succeed: see `lastrites run list`.", total - 1);
            let summary = format!("The teardown of {} in group {name} did not succeed", node.node_ref());
            return Err(failure.explain(summary, node.id.as_str()).and(if total > 1 { &others } else { "" }));
        }
    }
    Ok(())
}
