//! The Auto Scaling API: groups, their instances, and the controller's lifecycle hook.

use lastrites_model::api::{Code, Group, Member, Problem};
use lastrites_model::printable;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Client, Error, List, Parameters, Service, all_pages, numbered, parameters};

const NAMES_PER_CALL: usize = 50;
const TRANSITION: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
/// `ABANDON` would also terminate the instance, and would cut short the hooks of others, such as EKS's.
const RESULT: &str = "CONTINUE";
const LAUNCH: &str = "Launch";

pub(crate) struct Described {
    pub(crate) name: String,
    pub(crate) arn: String,
    /// Sorted.
    pub(crate) members: Vec<Member>,
    pub(crate) is_launch_suspended: bool,
    pub(crate) is_being_deleted: bool,
    /// Why the instances of its warm pool are missing from `members`.
    pub(crate) error: Option<Problem>,
}

#[derive(Deserialize)]
struct Response<T> {
    #[serde(
        rename = "DescribeAutoScalingGroupsResult",
        alias = "DescribeWarmPoolResult",
        alias = "DescribeLifecycleHooksResult"
    )]
    result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Groups {
    auto_scaling_groups: List<AutoScalingGroup>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AutoScalingGroup {
    auto_scaling_group_name: String,
    #[serde(rename = "AutoScalingGroupARN")]
    arn: String,
    #[serde(default)]
    instances: List<Instance>,
    #[serde(default)]
    suspended_processes: List<Process>,
    warm_pool_configuration: Option<IgnoredAny>,
    /// Present only while the group is being deleted.
    status: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WarmPool {
    #[serde(default)]
    instances: List<Instance>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    instance_id: String,
    lifecycle_state: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    process_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Hooks {
    #[serde(default)]
    lifecycle_hooks: List<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Hook {
    lifecycle_hook_name: String,
    lifecycle_transition: String,
    heartbeat_timeout: u64,
}

/// Whether a hook holds the instance before its termination.
pub(crate) fn is_terminating(member: &Member) -> bool {
    ["Terminating:Wait", "Warmed:Terminating:Wait"].contains(&member.lifecycle_state.as_str())
}

/// Whether a hook holds the instance on its way into the warm pool. A terminating hook does that too, for an
/// instance that returns to the pool.
pub(crate) fn is_entering_warm_pool(member: &Member) -> bool {
    member.lifecycle_state == "Warmed:Pending:Wait"
}

pub(crate) fn missing(client: &Client, name: &str) -> Problem {
    let message = format!("there is no Auto Scaling group {} in {}", printable(name), client.settings.region);
    Problem::new(Code::CloudFailed, message).hint("Check the name, and the connection's region and account.")
}

/// Leaves out the groups that do not exist.
pub(crate) async fn describe(client: &Client, names: &[&str]) -> Result<Vec<Described>, Error> {
    let mut described = Vec::new();
    for names in names.chunks(NAMES_PER_CALL) {
        let page = |parameters| async move {
            let Response::<Groups> { result } = call(client, "DescribeAutoScalingGroups", parameters).await?;
            Ok((result.auto_scaling_groups.member, result.next_token))
        };
        for group in all_pages(numbered("AutoScalingGroupNames.member", names).collect(), page).await? {
            let (name, mut instances) = (group.auto_scaling_group_name, group.instances.member);
            let error = match group.warm_pool_configuration {
                Some(_) => warm_pool(client, &name).await.map(|warm| instances.extend(warm)).err().map(Problem::from),
                None => None,
            };
            let member = |Instance { instance_id, lifecycle_state }| Member { instance_id, lifecycle_state };
            let mut members: Vec<_> = instances.into_iter().map(member).collect();
            members.sort();
            members.dedup();
            described.push(Described {
                name,
                arn: group.arn,
                members,
                error,
                is_launch_suspended: group.suspended_processes.member.iter().any(|it| it.process_name == LAUNCH),
                is_being_deleted: group.status.is_some_and(|status| !status.is_empty()),
            });
        }
    }
    Ok(described)
}

async fn warm_pool(client: &Client, name: &str) -> Result<Vec<Instance>, Error> {
    let page = |parameters| async move {
        let Response::<WarmPool> { result } = call(client, "DescribeWarmPool", parameters).await?;
        Ok((result.instances.member, result.next_token))
    };
    all_pages(parameters([("AutoScalingGroupName", name)]), page).await
}

/// Whether the group's hook exists with the right settings.
pub(crate) async fn has_hook(client: &Client, group: &Group) -> Result<bool, Error> {
    let request = parameters([("AutoScalingGroupName", &group.auto_scaling_group)]);
    let Response::<Hooks> { result } = call(client, "DescribeLifecycleHooks", request).await?;
    let expected = (group.id.as_str(), TRANSITION, group.heartbeat_timeout_ms / 1000);
    let mut hooks = result.lifecycle_hooks.member.iter();
    Ok(hooks.any(|it| {
        (it.lifecycle_hook_name.as_str(), it.lifecycle_transition.as_str(), it.heartbeat_timeout) == expected
    }))
}

pub(crate) async fn put_hook(client: &Client, group: &Group) -> Result<(), Error> {
    let timeout = (group.heartbeat_timeout_ms / 1000).to_string();
    let settings = [("LifecycleTransition", TRANSITION), ("HeartbeatTimeout", &timeout), ("DefaultResult", RESULT)];
    on_hook(client, "PutLifecycleHook", group, parameters(settings)).await
}

/// This releases every instance that the hook holds.
pub(crate) async fn delete_hook(client: &Client, group: &Group) -> Result<(), Error> {
    // The message for a missing hook is not documented, so look for the hook after an error.
    let Err(error) = on_hook(client, "DeleteLifecycleHook", group, Vec::new()).await else { return Ok(()) };
    if error.code == "ValidationError" && !has_hook(client, group).await? { Ok(()) } else { Err(error) }
}

/// Returns false if the hook does not hold the instance.
pub(crate) async fn send_heartbeat(client: &Client, group: &Group, instance_id: &str) -> Result<bool, Error> {
    let request = parameters([("InstanceId", instance_id)]);
    was_active(on_hook(client, "RecordLifecycleActionHeartbeat", group, request).await)
}

/// Ends only this hook's hold on the instance.
pub(crate) async fn complete(client: &Client, group: &Group, instance_id: &str) -> Result<(), Error> {
    let request = parameters([("InstanceId", instance_id), ("LifecycleActionResult", RESULT)]);
    was_active(on_hook(client, "CompleteLifecycleAction", group, request).await).map(drop)
}

fn was_active(result: Result<(), Error>) -> Result<bool, Error> {
    match result {
        Err(error) if error.is_validation_of("No active Lifecycle Action") => Ok(false),
        result => result.map(|()| true),
    }
}

pub(crate) async fn set_launch_suspended(client: &Client, group: &Group, is_suspended: bool) -> Result<(), Error> {
    let request =
        parameters([("AutoScalingGroupName", &group.auto_scaling_group), ("ScalingProcesses.member.1", LAUNCH)]);
    let action = if is_suspended { "SuspendProcesses" } else { "ResumeProcesses" };
    call::<IgnoredAny>(client, action, request).await.map(drop)
}

async fn on_hook(client: &Client, action: &str, group: &Group, more: Parameters) -> Result<(), Error> {
    let hook =
        parameters([("AutoScalingGroupName", &group.auto_scaling_group), ("LifecycleHookName", group.id.as_str())]);
    call::<IgnoredAny>(client, action, [hook, more].concat()).await.map(drop)
}

async fn call<T: serde::de::DeserializeOwned>(
    client: &Client,
    action: &str,
    parameters: Parameters,
) -> Result<T, Error> {
    client.query(Service::AutoScaling, action, &parameters).await
}
