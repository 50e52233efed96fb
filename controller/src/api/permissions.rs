//! The role and the selector that each route requires of an API key. A route that is not listed is for admins
//! only.

use std::sync::Arc;

use lastrites_model::api::{Code, Problem, Role};
use lastrites_model::{NodeId, RunId};

use crate::error::Result;
use crate::service::selector;
use crate::store::{Actor, Caller, Conn, runs};

/// What a route acts on. This decides whether a key with a selector may use the route.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Nothing that belongs to a node.
    Nothing,
    /// The node whose id is in the path.
    Node,
    /// The run whose id is in the path.
    Run,
    /// Nodes that the use case finds. The use case checks them against the selector.
    Query,
    /// All nodes, including future ones.
    Fleet,
}

/// Some routes are left to admins on purpose. A task, a var or a label would let an operator choose a step's code
/// or its target. So would a join token, because a node chooses its own name. Forgetting a node promotes its
/// candidate.
const PERMISSIONS: &[(&str, &str, Role, Scope)] = &[
    ("GET", "/v1/audit", Role::Viewer, Scope::Query),
    ("POST", "/v1/bind", Role::Operator, Scope::Query),
    ("GET", "/v1/controller", Role::Viewer, Scope::Nothing),
    ("GET", "/v1/nodes", Role::Viewer, Scope::Query),
    ("GET", "/v1/nodes/{id}", Role::Viewer, Scope::Node),
    ("DELETE", "/v1/nodes/{id}/expected-stop", Role::Operator, Scope::Node),
    ("PUT", "/v1/nodes/{id}/expected-stop", Role::Operator, Scope::Node),
    ("GET", "/v1/nodes/{id}/heir", Role::Viewer, Scope::Node),
    ("POST", "/v1/nodes/{id}/rehearsals", Role::Operator, Scope::Node),
    ("POST", "/v1/nodes/{id}/revive", Role::Operator, Scope::Node),
    ("POST", "/v1/nodes/{id}/teardown", Role::Operator, Scope::Node),
    ("GET", "/v1/resolve", Role::Viewer, Scope::Query),
    ("GET", "/v1/runbooks", Role::Viewer, Scope::Nothing),
    ("GET", "/v1/runbooks/{name}", Role::Viewer, Scope::Nothing),
    ("GET", "/v1/runs", Role::Viewer, Scope::Query),
    ("GET", "/v1/runs/{id}", Role::Viewer, Scope::Run),
    ("POST", "/v1/runs/{id}/cancel", Role::Operator, Scope::Run),
    ("GET", "/v1/secrets", Role::Viewer, Scope::Nothing),
    ("GET", "/v1/tokens", Role::Viewer, Scope::Fleet),
    ("GET", "/v1/tokens/{id}", Role::Viewer, Scope::Fleet),
    ("POST", "/v1/watch", Role::Viewer, Scope::Query),
];

fn permission(method: &str, route: &str) -> (Role, Scope) {
    let listed = PERMISSIONS.iter().find(|row| (row.0, row.1) == (method, route));
    listed.map_or((Role::Admin, Scope::Fleet), |row| (row.2, row.3))
}

pub(super) fn least_role(method: &str, route: &str) -> Role {
    permission(method, route).0
}

/// Parses the id in a path such as `/v1/nodes/{id}/teardown`.
pub(super) fn id_in<T: std::str::FromStr>(path: &str) -> Option<T> {
    percent_encoding::percent_decode_str(path.split('/').nth(3)?).decode_utf8().ok()?.parse().ok()
}

/// Refuses a request that the caller's key may not make. This runs before the body is parsed.
pub(super) async fn check(conn: &mut Conn, caller: &Arc<Caller>, method: &str, route: &str, path: &str) -> Result<()> {
    let ((role, scope), key) = (permission(method, route), &caller.key);
    let forbidden =
        |why: String, hint: String| Problem::new(Code::Forbidden, format!("the API key {} {why}", key.name)).hint(hint);
    if key.role < role {
        let why = format!("has the role {}, and {method} {route} needs {role}", key.role);
        return Err(forbidden(why, format!("Use a key that has the role {role}.")).into());
    }
    // If the node or the run does not exist, the use case reports that.
    let node = match scope {
        _ if key.selector.is_empty() => None,
        Scope::Nothing | Scope::Query => None,
        Scope::Fleet => {
            let why = format!("has a selector, and {method} {route} needs access to the whole fleet");
            return Err(forbidden(why, "Use a key that has no selector.".to_owned()).into());
        }
        Scope::Node => id_in::<NodeId>(path),
        Scope::Run => match id_in::<RunId>(path) {
            Some(run) => runs::view(conn, &run).await?.map(|run| run.node_id),
            None => None,
        },
    };
    match node {
        Some(node) => selector::check_id(conn, &Actor::Key(caller.clone()), &node).await,
        None => Ok(()),
    }
}
