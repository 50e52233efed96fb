//! The findings that are not about one node: groups, missed teardowns, rolls, and what is about to expire.

use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::{Finding, FindingKind, KeyState, Role, TokenState};

use crate::context::Context;
use crate::error::Result;
use crate::service::access::Scope;
use crate::service::namespaces;
use crate::store::{Conn, groups, keys, notices, rolls, tokens};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn warning(kind: FindingKind, subject: impl ToString, message: String, hint: impl Into<String>) -> Finding {
    Finding { kind, is_warning: true, subject: subject.to_string(), node_id: None, message, hint: hint.into() }
}

pub(super) async fn findings(context: &Context, conn: &mut Conn, scope: &Scope) -> Result<Vec<Finding>> {
    let (namespace, now, mut findings) = (scope.namespace(), context.store.now(), Vec::new());
    for group in groups::list(conn, namespace).await? {
        let is_warning = group.error.is_none();
        let Some(error) = group.error.or(group.dead_hosts_error) else { continue };
        let hint =
            error.hint.unwrap_or_else(|| format!("Check the credentials of the connection {}.", group.connection));
        findings.push(Finding { is_warning, ..warning(FindingKind::GroupBroken, group.name, error.message, hint) });
    }
    for notice in notices::missed_since(conn, namespace, now.minus(DAY)).await? {
        let (host, id) = (notice.node_name.unwrap_or(notice.instance_id), notice.id);
        let message = notice.error.map_or("its teardown was missed".to_owned(), |error| error.message);
        let hint = format!("See `lastrites notice show {id}`, and clean up what its steps would have.");
        findings.push(warning(FindingKind::Missed, host, message, hint));
    }
    for roll in rolls::list(conn, namespace).await? {
        let first = roll.hosts.first().map(|host| host.address.as_str()).unwrap_or_default();
        let message =
            format!("the rolling replacement of {} hosts, such as {first}, has not finished", roll.hosts.len());
        let hint = "If it has stopped, run the same `lastrites terraform apply` again, or `lastrites roll forget`.";
        findings.push(warning(FindingKind::UnfinishedRoll, &roll.lineage, message, hint));
    }
    findings.extend(expiring_tokens(conn, scope, now).await?);
    let granted = namespaces::existing(conn, namespace).await?;
    for (connection, key, at) in context.config.connections.certificate_expiries() {
        if granted.allows_connection(connection) && at < now + DAY * 14 {
            let message = format!("its `{key}` {} at {at}", if at <= now { "expired" } else { "expires" });
            let finding =
                warning(FindingKind::CertificateExpiring, connection, message, "Replace that file on the controller.");
            findings.push(Finding { is_warning: now < at, ..finding });
        }
    }
    Ok(findings)
}

async fn expiring_tokens(conn: &mut Conn, scope: &Scope, now: Time) -> Result<Vec<Finding>> {
    // A short-lived token is meant to expire.
    let soon = |created_at, at: Option<Time>| at.filter(|at| at.since(created_at) > DAY * 14 && *at < now + DAY * 7);
    let (mut findings, mut after) = (Vec::new(), None);
    loop {
        let page = tokens::list(conn, scope.namespace(), after.as_deref(), now).await?;
        for token in page.items.iter().filter(|token| token.state == TokenState::Active) {
            findings.extend(soon(token.created_at, token.expires_at).map(|at| {
                let message = format!("this join token for runbook {} expires at {at}", token.runbook);
                warning(
                    FindingKind::TokenExpiring,
                    &token.id,
                    message,
                    "Give new hosts another: see `lastrites token create`.",
                )
            }));
        }
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    // Only an admin may list the keys of others.
    let mut visible = vec![scope.key().clone()];
    while scope.key().role == Role::Admin {
        let page = keys::list(conn, scope.namespace(), after.as_deref(), now).await?;
        visible.extend(page.items.into_iter().filter(|key| key != scope.key()));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    for key in visible.iter().filter(|key| key.state == KeyState::Active) {
        findings.extend(soon(key.created_at, key.expires_at).map(|at| {
            let message = format!("this API key expires at {at}");
            warning(
                FindingKind::TokenExpiring,
                &key.name,
                message,
                "An admin can create another with `lastrites key create`.",
            )
        }));
    }
    Ok(findings)
}
