//! Adds, shows, suspends and removes groups. [`crate::sources`] watches them.
//!
//! A call to AWS is never made inside a transaction. The store is changed first, so that after a crash there is no
//! hook or suspension that the controller does not know of.

use std::sync::Arc;

use lastrites_model::api::{
    Code, Group, GroupName, GroupRemoval, GroupRequest, Key, Member, NamespaceName, NoticeSource, Page, Problem,
};
use lastrites_model::{millis, printable, random_id};

use super::access::{Action, Scope, authorize};
use super::{namespaces, transaction, transaction_as};
use crate::aws::{self, auto_scaling};
use crate::context::Context;
use crate::engine::grants;
use crate::error::Result;
use crate::store::wakeup::Topic;
use crate::store::{Actor, Caller, Conn, Lock, groups, notices};

/// For each namespace.
const LIMIT: usize = 500;

/// The client of a connection, if the namespace has a grant for it.
pub(crate) async fn client(context: &Context, namespace: &NamespaceName, connection: &str) -> Result<Arc<aws::Client>> {
    grants::check_connection(&namespaces::existing(&mut context.store.read().await?, namespace).await?, connection)?;
    Ok(context.config.connections.aws(connection).map_err(Problem::invalid)?)
}

/// The event of the notice for an instance that the group is terminating. AWS never reuses an instance id.
pub(crate) fn termination_event(group: &Group, member: &Member) -> String {
    format!("{} {}", group.id, member.instance_id)
}

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>) -> Result<Page<Group>> {
    let scope = authorize(context, caller, Action::ReadGroups).await?;
    Ok(Page { items: groups::list(&mut context.store.read().await?, scope.namespace()).await?, next: None })
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, name: &GroupName) -> Result<Group> {
    let scope = authorize(context, caller, Action::ReadGroups).await?;
    existing(&mut context.store.read().await?, &scope, name).await
}

/// Adds a group and creates its hook, or changes its timeouts.
pub(crate) async fn set(
    context: &Context,
    caller: &Arc<Caller>,
    name: &GroupName,
    request: GroupRequest,
) -> Result<Group> {
    let scope = authorize(context, caller, Action::ChangeGroups).await?;
    request.check().map_err(Problem::invalid)?;
    let client = client(context, scope.namespace(), &request.connection).await?;
    let heartbeat_timeout_ms = request.heartbeat_timeout_ms.unwrap_or(GroupRequest::DEFAULT_HEARTBEAT_TIMEOUT_MS);
    if heartbeat_timeout_ms < millis(client.settings.poll_interval.0) * 3 {
        let why = "the heartbeat timeout must be at least three times the connection's `poll_interval`";
        return Err(Problem::invalid(why).into());
    }
    let found = describe(&client, &request.auto_scaling_group).await?;
    let (before, group) = transaction(context, &scope, async |tx| {
        let before = groups::get(tx, scope.namespace(), name).await?;
        if let Some(before) = &before {
            refuse_change(before, &request)?;
        } else if groups::list(tx, scope.namespace()).await?.len() >= LIMIT {
            return Err(Problem::invalid(format!("there are {LIMIT} groups, which is the limit")).into());
        }
        let new_id = || Key::try_from(random_id("lastrites")).expect("an id is printable and short");
        let group = Group {
            name: name.clone(),
            id: before.as_ref().map_or_else(new_id, |before| before.id.clone()),
            connection: request.connection.clone(),
            auto_scaling_group: request.auto_scaling_group.clone(),
            hold_ms: request.hold_ms.unwrap_or(GroupRequest::DEFAULT_HOLD_MS),
            wait_ms: request.wait_ms.unwrap_or(GroupRequest::DEFAULT_WAIT_MS),
            heartbeat_timeout_ms,
            is_suspended: before.as_ref().is_some_and(|before| before.is_suspended && before.arn == found.arn),
            arn: found.arn,
            is_being_removed: false,
            members: found.members,
            checked_at: tx.now(),
            error: None,
            dead_hosts_error: None,
            created_at: before.as_ref().map_or(tx.now(), |before| before.created_at),
            created_by: before.as_ref().map_or(tx.actor(), |before| before.created_by.clone()),
        };
        groups::set(tx, scope.namespace(), &group).await?;
        tx.audit(scope.namespace(), None, format!("group {name} was set to {}", printable(&group.arn)));
        tx.wake(Topic::Groups);
        Ok((before, group))
    })
    .await?;
    match auto_scaling::put_hook(&client, &group).await {
        // After a lost response the hook may exist, so the group stays and the controller tries again.
        Err(error) if before.is_none() && !error.is_transient => {
            forget(context, &scope, &group).await?;
            Err(Problem::from(error).into())
        }
        result => Ok(result.map(|()| group).map_err(Problem::from)?),
    }
}

fn refuse_change(group: &Group, request: &GroupRequest) -> Result<(), Problem> {
    let is_same = (&group.connection, &group.auto_scaling_group) == (&request.connection, &request.auto_scaling_group);
    if is_same && !request.only_new {
        return Ok(());
    }
    let Group { name, arn, connection, .. } = group;
    let message =
        format!("there is a group {name} already, for {} through the connection {connection}", printable(arn));
    Err(Problem::new(Code::Conflict, message)
        .hint(format!("Choose another name, or run `lastrites group remove {}` first.", group.name)))
}

/// Stops the launch of instances, and returns the members as they are afterwards.
pub(crate) async fn suspend(context: &Context, caller: &Arc<Caller>, name: &GroupName) -> Result<Group> {
    let scope = authorize(context, caller, Action::SuspendGroup).await?;
    let group = existing(&mut context.store.read().await?, &scope, name).await?;
    let client = client(context, scope.namespace(), &group.connection).await?;
    // If somebody else has suspended it, it is not the controller's to resume.
    if !describe(&client, &group.auto_scaling_group).await?.is_launch_suspended {
        set_suspended(context, &scope, &group, true).await?;
        auto_scaling::set_launch_suspended(&client, &group, true).await.map_err(Problem::from)?;
    }
    let found = describe(&client, &group.auto_scaling_group).await?;
    let now = context.store.now();
    let change = |group: &mut Group| (group.arn, group.members, group.checked_at) = (found.arn, found.members, now);
    update(context, scope.namespace(), &group, change).await?.ok_or_else(|| not_found(&scope, name).into())
}

/// Undoes [`suspend`].
pub(crate) async fn resume(context: &Context, caller: &Arc<Caller>, name: &GroupName) -> Result<Group> {
    let scope = authorize(context, caller, Action::SuspendGroup).await?;
    let group = existing(&mut context.store.read().await?, &scope, name).await?;
    if group.is_suspended {
        let client = client(context, scope.namespace(), &group.connection).await?;
        auto_scaling::set_launch_suspended(&client, &group, false).await.map_err(Problem::from)?;
        set_suspended(context, &scope, &group, false).await?;
    }
    Ok(Group { is_suspended: false, ..group })
}

async fn set_suspended(context: &Context, scope: &Scope, group: &Group, is_suspended: bool) -> Result<()> {
    transaction(context, scope, async |tx| {
        let current = existing(tx, scope, &group.name).await?;
        groups::set(tx, scope.namespace(), &Group { is_suspended, ..current }).await?;
        let verb = if is_suspended { "suspended" } else { "resumed" };
        tx.audit(scope.namespace(), None, format!("group {} was {verb}", group.name));
        Ok(())
    })
    .await
}

/// Deletes the group's hook, and stops watching it. No teardown runs.
pub(crate) async fn remove(
    context: &Context,
    caller: &Arc<Caller>,
    name: &GroupName,
    options: GroupRemoval,
) -> Result<Group> {
    let scope = authorize(context, caller, Action::ChangeGroups).await?;
    let group = existing(&mut context.store.read().await?, &scope, name).await?;
    update(context, scope.namespace(), &group, |group| group.is_being_removed = true).await?;
    let error = match clean_up(context, scope.namespace(), &group, &options).await {
        Err(crate::error::Error::Refused(problem)) if options.force => Some(problem),
        Err(error) => {
            update(context, scope.namespace(), &group, |group| group.is_being_removed = false).await?;
            return Err(error);
        }
        Ok(()) => None,
    };
    forget(context, &scope, &group).await?;
    Ok(Group { is_being_removed: true, error, ..group })
}

async fn clean_up(context: &Context, namespace: &NamespaceName, group: &Group, options: &GroupRemoval) -> Result<()> {
    let client = client(context, namespace, &group.connection).await?;
    let found = auto_scaling::describe(&client, &[&group.auto_scaling_group]).await.map_err(Problem::from)?;
    let Some(found) = found.first() else { return Ok(()) };
    found.error.clone().filter(|_| !options.force).map_or(Ok(()), Err)?;
    let mut held = Vec::new();
    for member in found.members.iter().filter(|member| !options.force && auto_scaling::is_terminating(member)) {
        let (conn, event) = (&mut context.store.read().await?, termination_event(group, member));
        let notice = notices::of_event(conn, namespace, NoticeSource::LifecycleHook, &event).await?;
        if notice.is_none_or(|notice| notice.ended_at.is_none()) {
            held.push(printable(&member.instance_id));
        }
    }
    if !held.is_empty() {
        let message =
            format!("removing group {} would release {} before the end of the teardown", group.name, held.join(", "));
        return Err(
            Problem::new(Code::Blocked, message).hint("Wait for that: see `lastrites notice list`. Or add --force.")
        )?;
    }
    if group.is_suspended && !options.keep_suspended {
        auto_scaling::set_launch_suspended(&client, group, false).await.map_err(Problem::from)?;
    }
    Ok(auto_scaling::delete_hook(&client, group).await.map_err(Problem::from)?)
}

async fn forget(context: &Context, scope: &Scope, group: &Group) -> Result<()> {
    transaction(context, scope, async |tx| {
        if groups::get(tx, scope.namespace(), &group.name).await?.is_some_and(|current| current.id == group.id) {
            groups::delete(tx, scope.namespace(), &group.name).await?;
            tx.audit(scope.namespace(), None, format!("group {} was removed", group.name));
        }
        Ok(())
    })
    .await
}

/// Changes what the controller has observed of a group. Returns None if the group has been removed.
pub(crate) async fn update(
    context: &Context,
    namespace: &NamespaceName,
    group: &Group,
    change: impl FnOnce(&mut Group),
) -> Result<Option<Group>> {
    transaction_as(context, &Actor::Controller, Lock::Fleet, async |tx| {
        let current = groups::get(tx, namespace, &group.name).await?;
        let Some(mut current) = current.filter(|current| current.id == group.id) else { return Ok(None) };
        let worked = current.error.is_none();
        change(&mut current);
        groups::set(tx, namespace, &current).await?;
        if worked != current.error.is_none() {
            let broken = |error: &Problem| format!("does not work: {}", printable(&error.message));
            let state = current.error.as_ref().map_or("works again".to_owned(), broken);
            tx.audit(namespace, None, format!("group {} {state}", group.name));
        }
        Ok(Some(current))
    })
    .await
}

async fn describe(client: &aws::Client, name: &str) -> Result<auto_scaling::Described, Problem> {
    let found = auto_scaling::describe(client, &[name]).await?.pop();
    let found = found.ok_or_else(|| auto_scaling::missing(client, name))?;
    found.error.clone().map_or(Ok(found), Err)
}

async fn existing(conn: &mut Conn, scope: &Scope, name: &GroupName) -> Result<Group> {
    Ok(groups::get(conn, scope.namespace(), name).await?.ok_or_else(|| not_found(scope, name))?)
}

fn not_found(scope: &Scope, name: &GroupName) -> Problem {
    Problem::new(Code::NotFound, format!("there is no group {name}{}", scope.location()))
        .hint("`lastrites group list` shows them.")
}
