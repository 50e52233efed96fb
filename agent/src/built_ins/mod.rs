//! The built-in steps that run on a node, inside their supervisor.

mod unmount;
mod worker;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use lastrites_protocol::Outcome;
use lastrites_protocol::message::StartRequest;
use lastrites_protocol::template::Values;

use self::unmount::Unmount;

/// One that has been checked and is ready to start.
pub(crate) struct BuiltIn {
    unmount: Unmount,
    rehearse: bool,
}

impl BuiltIn {
    /// The error is the text for [`Outcome::NotStarted`]. `notes` is a folder that lasts for this boot.
    pub(crate) fn prepare(uses: &str, with: &str, order: &StartRequest, notes: Option<&Path>) -> Result<Self, String> {
        if uses != "unmount" {
            return Err(format!("this agent has no built-in {uses:?}: upgrade the agent"));
        }
        let context = &order.context;
        let values = Values { node_name: &context.node_name, instance_id: &context.instance_id, vars: &context.vars };
        Ok(Self { unmount: Unmount::prepare(with, values, notes)?, rehearse: order.rehearse })
    }

    /// The process must end soon after this returns, since the work may be stuck in the kernel.
    pub(crate) fn run(self, timeout: Duration, cancel: BorrowedFd<'_>, output: &mut dyn FnMut(&[u8])) -> Outcome {
        let Self { unmount, rehearse } = self;
        worker::run(
            move |work| if rehearse { unmount.rehearse(work) } else { unmount.run(work) },
            timeout,
            cancel,
            output,
        )
    }
}

#[cfg(test)]
mod tests {
    use lastrites_protocol::{AttemptId, NodeId, RunId, StepContext, Vars};

    use super::*;

    #[test]
    fn what_only_a_newer_agent_knows_is_not_started() {
        let order = StartRequest {
            attempt: AttemptId { run: RunId::random(), step: "new".parse().unwrap(), number: 1 },
            boot: "boot".parse().unwrap(),
            journal: "journal".parse().unwrap(),
            generation: None,
            body: Vec::new(),
            rehearse: false,
            timeout_ms: 1,
            expect_disconnect: false,
            context: StepContext {
                secrets: Default::default(),
                node_id: NodeId::random(),
                node_name: "web".into(),
                instance_id: "i-1".into(),
                reason: "destroy".into(),
                successor: None,
                vars: Vars::new(),
            },
        };
        let refusal = |uses, with| BuiltIn::prepare(uses, with, &order, None).err();
        assert_eq!(refusal("unmount", r#"{"path":"/data"}"#), None);
        assert!(refusal("wipe", r#"{"path":"/data"}"#).unwrap().contains("upgrade the agent"));
        assert!(refusal("unmount", r#"{"path":"/data","force":true}"#).unwrap().contains("upgrade the agent"));
    }
}
