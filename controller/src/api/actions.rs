//! The action of each route. The use case authorizes it. This table lets the API document the role that a route
//! needs, and refuse a request before it reads the body.

use crate::service::access::Action;

const ACTIONS: &[(&str, &str, Action)] = &[
    ("GET", "/v1/audit", Action::ReadAudit),
    ("POST", "/v1/bind", Action::Bind),
    ("GET", "/v1/controller", Action::DescribeController),
    ("GET", "/v1/groups", Action::ReadGroups),
    ("DELETE", "/v1/groups/{name}", Action::ChangeGroups),
    ("GET", "/v1/groups/{name}", Action::ReadGroups),
    ("PUT", "/v1/groups/{name}", Action::ChangeGroups),
    ("POST", "/v1/groups/{name}/resume", Action::SuspendGroup),
    ("POST", "/v1/groups/{name}/suspend", Action::SuspendGroup),
    ("GET", "/v1/keys", Action::ManageKeys),
    ("POST", "/v1/keys", Action::ManageKeys),
    ("DELETE", "/v1/keys/{name}", Action::ManageKeys),
    ("POST", "/v1/locate", Action::ReadNodes),
    ("GET", "/v1/namespaces", Action::ReadNamespaces),
    ("POST", "/v1/namespaces", Action::ManageNamespaces),
    ("DELETE", "/v1/namespaces/{name}", Action::ManageNamespaces),
    ("PATCH", "/v1/namespaces/{name}", Action::ManageNamespaces),
    ("GET", "/v1/nodes", Action::ReadNodes),
    ("DELETE", "/v1/nodes/{id}", Action::ForgetNode),
    ("GET", "/v1/nodes/{id}", Action::ReadNodes),
    ("PATCH", "/v1/nodes/{id}", Action::ChangeNode),
    ("POST", "/v1/nodes/{id}/drain", Action::Drain),
    ("DELETE", "/v1/nodes/{id}/expected-stop", Action::ExpectStop),
    ("PUT", "/v1/nodes/{id}/expected-stop", Action::ExpectStop),
    ("GET", "/v1/nodes/{id}/heir", Action::ReadNodes),
    ("POST", "/v1/nodes/{id}/rehearsals", Action::Rehearse),
    ("POST", "/v1/nodes/{id}/resume", Action::Drain),
    ("POST", "/v1/nodes/{id}/revive", Action::Revive),
    ("POST", "/v1/nodes/{id}/tasks", Action::StartTask),
    ("POST", "/v1/nodes/{id}/teardown", Action::TearDown),
    ("GET", "/v1/notices", Action::ReadNotices),
    ("POST", "/v1/notices", Action::GiveNotice),
    ("GET", "/v1/notices/{id}", Action::ReadNotices),
    ("POST", "/v1/notices/{id}/release", Action::GiveNotice),
    ("GET", "/v1/resolve", Action::ReadNodes),
    ("POST", "/v1/restore/confirm", Action::ConfirmRestore),
    ("GET", "/v1/runbooks", Action::ReadRunbooks),
    ("DELETE", "/v1/runbooks/{name}", Action::ChangeRunbooks),
    ("GET", "/v1/runbooks/{name}", Action::ReadRunbooks),
    ("PUT", "/v1/runbooks/{name}", Action::ChangeRunbooks),
    ("GET", "/v1/runbooks/{name}/diff", Action::ReadRunbooks),
    ("POST", "/v1/runbooks/{name}/rollback", Action::ChangeRunbooks),
    ("GET", "/v1/runbooks/{name}/versions", Action::ReadRunbooks),
    ("GET", "/v1/runbooks/{name}/versions/{version}", Action::ReadRunbooks),
    ("GET", "/v1/runs", Action::ReadRuns),
    ("GET", "/v1/runs/{id}", Action::ReadRuns),
    ("POST", "/v1/runs/{id}/cancel", Action::Cancel),
    ("GET", "/v1/secrets", Action::ListSecrets),
    ("DELETE", "/v1/secrets/{name}", Action::ChangeSecrets),
    ("PUT", "/v1/secrets/{name}", Action::ChangeSecrets),
    ("GET", "/v1/tokens", Action::ReadTokens),
    ("POST", "/v1/tokens", Action::ChangeTokens),
    ("DELETE", "/v1/tokens/{id}", Action::ChangeTokens),
    ("GET", "/v1/tokens/{id}", Action::ReadTokens),
    ("PUT", "/v1/tokens/{id}", Action::ChangeTokens),
    ("POST", "/v1/watch", Action::ReadRuns),
];

/// `None` only for a route that needs no API key.
pub(super) fn of(method: &str, route: &str) -> Option<Action> {
    let method = if method == "HEAD" { "GET" } else { method };
    ACTIONS.iter().find(|row| (row.0, row.1) == (method, route)).map(|row| row.2)
}
