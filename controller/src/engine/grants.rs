//! Decides whether a namespace may run a step on the controller, where the step could reach other namespaces.

use lastrites_model::api::{Code, Namespace, Problem};
use lastrites_model::{printable, shell_word};
use lastrites_protocol::{StepBody, Work};

use crate::built_ins::connection_of;

/// For a group, which uses its connection as a step would.
pub(crate) fn check_connection(namespace: &Namespace, connection: &str) -> Result<(), Problem> {
    if namespace.allows_connection(connection) {
        return Ok(());
    }
    let (name, shown) = (&namespace.name, printable(connection));
    Err(Problem::new(Code::Forbidden, format!("namespace {name} has no grant for the connection {shown}"))
        .hint(format!("An admin can run `lastrites namespace grant {name} --connection {}`.", shell_word(connection))))
}

/// `body` is a step that runs on the controller.
pub(crate) fn check(namespace: &Namespace, body: &StepBody) -> Result<(), Problem> {
    let (what, flag) = match &body.work {
        Work::Script { .. } if namespace.allow_scripts => return Ok(()),
        Work::Script { .. } => ("scripts on the controller".to_owned(), "--allow-scripts".to_owned()),
        Work::BuiltIn { with, .. } => {
            let connection = connection_of(&serde_json::from_str(with).unwrap_or_default()).to_owned();
            if namespace.allows_connection(&connection) {
                return Ok(());
            }
            (format!("the connection {}", printable(&connection)), format!("--connection {}", shell_word(&connection)))
        }
    };
    let (name, step) = (&namespace.name, &body.name);
    Err(Problem::new(Code::Forbidden, format!("namespace {name} has no grant for {what}, which step {step} needs"))
        .hint(format!("An admin can run `lastrites namespace grant {name} {flag}`.")))
}
