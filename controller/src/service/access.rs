//! Decides what an API key may do, and to what. This is the only place that enforces roles, namespaces and selectors.
//!
//! A use case starts with [`authorize`], which returns its [`Scope`]. It reads only the scope's namespace from the
//! store, and gets a node or a run by its id only through the scope.

use std::sync::Arc;

use lastrites_model::api::{ApiKey, Code, NamespaceName, Node, Problem, Role, Run};
use lastrites_model::{Labels, NodeId, RunId};

use crate::context::Context;
use crate::error::Result;
use crate::store::nodes::{self, NodeRecord};
use crate::store::{Actor, Caller, Conn, namespaces, runs};

/// What a caller wants to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    DescribeController,
    SignIn,
    ReadNamespaces,
    ReadAudit,
    ReadNodes,
    ReadRuns,
    ReadRunbooks,
    ListSecrets,
    ReadTokens,
    ReadStatus,
    ReadRolls,
    ChangeRolls,
    CheckReadiness,
    ManageNotifications,
    ReadNotices,
    ReadGroups,
    GiveNotice,
    SuspendGroup,
    ChangeGroups,
    Bind,
    TearDown,
    Rehearse,
    Drain,
    ExpectStop,
    Revive,
    Cancel,
    StartTask,
    ChangeNode,
    ForgetNode,
    UpgradeAgent,
    ChangeRunbooks,
    ChangeSecrets,
    ChangeTokens,
    ManageKeys,
    ManageNamespaces,
    ConfirmRestore,
}

impl Action {
    /// The least role, and the end of the sentence "the key may not …".
    ///
    /// Some actions are left to maintainers on purpose. A task, a var or a label would let an operator choose a step's
    /// code or its target. So would a join token, because a node chooses its own name. Forgetting a node promotes its
    /// candidate.
    fn rule(self) -> (Role, &'static str) {
        match self {
            Self::DescribeController => (Role::Viewer, "describe the controller"),
            Self::SignIn => (Role::Viewer, "sign in to the console"),
            Self::ReadNamespaces => (Role::Viewer, "list namespaces"),
            Self::ReadAudit => (Role::Viewer, "read the audit trail"),
            Self::ReadNodes => (Role::Viewer, "read nodes"),
            Self::ReadRuns => (Role::Viewer, "read runs"),
            Self::ReadRunbooks => (Role::Viewer, "read runbooks"),
            Self::ListSecrets => (Role::Viewer, "list secrets"),
            Self::ReadTokens => (Role::Viewer, "read join tokens"),
            Self::ReadStatus => (Role::Viewer, "read the status"),
            Self::ReadRolls => (Role::Viewer, "read rolling replacements"),
            Self::ChangeRolls => (Role::Operator, "record a rolling replacement"),
            Self::CheckReadiness => (Role::Operator, "check a node's readiness"),
            Self::ManageNotifications => (Role::Admin, "list or test the receivers of notifications"),
            Self::ReadNotices => (Role::Viewer, "read notices"),
            Self::ReadGroups => (Role::Viewer, "read groups"),
            Self::GiveNotice => (Role::Operator, "give or release a notice"),
            Self::SuspendGroup => (Role::Operator, "suspend or resume a group"),
            Self::ChangeGroups => (Role::Maintainer, "add or remove groups"),
            Self::Bind => (Role::Operator, "bind a guard or a hook to a node"),
            Self::TearDown => (Role::Operator, "tear down a node"),
            Self::Rehearse => (Role::Operator, "rehearse a teardown"),
            Self::Drain => (Role::Operator, "drain or resume a node"),
            Self::ExpectStop => (Role::Operator, "announce a stop"),
            Self::Revive => (Role::Operator, "revive a node"),
            Self::Cancel => (Role::Operator, "cancel a run"),
            Self::StartTask => (Role::Maintainer, "run a task"),
            Self::ChangeNode => (Role::Maintainer, "change a node"),
            Self::ForgetNode => (Role::Maintainer, "forget a node"),
            Self::UpgradeAgent => (Role::Maintainer, "upgrade an agent"),
            Self::ChangeRunbooks => (Role::Maintainer, "change runbooks"),
            Self::ChangeSecrets => (Role::Maintainer, "change secrets"),
            Self::ChangeTokens => (Role::Maintainer, "create or change join tokens"),
            Self::ManageKeys => (Role::Admin, "manage API keys"),
            Self::ManageNamespaces => (Role::Admin, "manage namespaces"),
            Self::ConfirmRestore => (Role::Admin, "confirm a restore"),
        }
    }

    pub(crate) fn least_role(self) -> Role {
        self.rule().0
    }

    /// The checks that need no database. [`authorize`] includes them.
    pub(crate) fn check(self, Caller { key, namespace, .. }: &Caller) -> Result<(), Problem> {
        let (role, what) = self.rule();
        let refuse = |why: String, hint: String| {
            let (who, hint) = match &key.identity {
                Some(job) => (job.clone(), format!("Compare the job's claims with the rules of [oidc.{}].", key.name)),
                None => (format!("the API key {}", key.name), hint),
            };
            Err(Problem::new(Code::Forbidden, format!("{who} may not {what}{why}")).hint(hint))
        };
        if !key.may_use(namespace) {
            let own: Vec<_> = [&key.namespace].into_iter().chain(&key.other_namespaces).map(|it| it.as_str()).collect();
            let hint = format!("The key is for {}. Check --namespace, or use another key.", own.join(" and "));
            return refuse(format!(" in namespace {namespace}"), hint);
        }
        if key.role < role {
            let why = format!(": that needs the role {role}, and the key has the role {}", key.role);
            return refuse(why, format!("An admin can create a key with `lastrites key create NAME --role {role}`."));
        }
        // These are also about hosts that have not joined, which no selector can describe.
        let is_fleet_wide = matches!(
            self,
            Self::ReadTokens
                | Self::ReadNotices
                | Self::GiveNotice
                | Self::ReadGroups
                | Self::SuspendGroup
                | Self::ReadRolls
                | Self::ChangeRolls
        );
        if is_fleet_wide && !key.selector.is_empty() {
            return refuse(", because it has a selector".to_owned(), "Use a key that has no selector.".to_owned());
        }
        Ok(())
    }
}

/// Permission for one action, and the namespace and the nodes that it covers.
pub(super) struct Scope(Arc<Caller>);

pub(super) async fn authorize(context: &Context, caller: &Arc<Caller>, action: Action) -> Result<Scope> {
    action.check(caller)?;
    let namespace = &caller.namespace;
    if action != Action::ManageNamespaces && !namespace.is_default() {
        let conn = &mut context.store.look_up().await?;
        // The audit trail outlives its namespace.
        if !(action == Action::ReadAudit && namespaces::is_deleted(conn, namespace).await?) {
            require_namespace(conn, namespace).await?;
        }
    }
    Ok(Scope(caller.clone()))
}

/// The namespace of a run, if the caller's key may use it.
pub(crate) async fn namespace_of(context: &Context, caller: &Caller, run: &RunId) -> Result<Option<NamespaceName>> {
    let namespace = runs::namespace_of(&mut context.store.read().await?, run).await?;
    Ok(namespace.filter(|namespace| caller.key.may_use(namespace)))
}

/// The code is not `NotFound`, which a caller takes to mean that what it asked for is already deleted.
pub(super) async fn require_namespace(conn: &mut Conn, name: &NamespaceName) -> Result<()> {
    if name.is_default() || namespaces::get(conn, name).await?.is_some() {
        return Ok(());
    }
    let hint = format!("`lastrites namespace list` shows them, and `lastrites namespace create {name}` creates it.");
    Err(Problem::invalid(format!("there is no namespace {name}")).hint(hint).into())
}

impl Scope {
    pub(super) fn namespace(&self) -> &NamespaceName {
        &self.0.namespace
    }

    pub(super) fn key(&self) -> &ApiKey {
        &self.0.key
    }

    /// The labels that a node must have.
    pub(super) fn selector(&self) -> &Labels {
        &self.0.key.selector
    }

    pub(super) fn actor(&self) -> Actor {
        Actor::Key(self.0.clone())
    }

    /// Refuses a node of this namespace that is outside the selector. The code is never `UnknownNode`, which
    /// `--missing-ok` would treat as success.
    pub(super) fn check_selector(&self, node: &Node) -> Result<(), Problem> {
        if self.selector().iter().all(|(name, value)| node.labels.get(name) == Some(value)) {
            return Ok(());
        }
        Err(Problem::new(Code::Forbidden, format!("{} is outside the selector of {}", node.id, self.actor()))
            .hint("Use a key whose selector matches the node's labels."))
    }

    /// Returns the node, even if it is forgotten. A node in another namespace is unknown.
    pub(super) async fn record(&self, conn: &mut Conn, id: &NodeId) -> Result<NodeRecord> {
        match nodes::get(conn, id).await? {
            Some(record) if record.node.namespace == *self.namespace() => {
                Ok(self.check_selector(&record.node).map(|()| record)?)
            }
            other => {
                let hint = self.hint_for(other.as_ref(), "`lastrites node list` shows the nodes.");
                Err(Problem::new(Code::UnknownNode, format!("no node has the id {id}{}", self.location())).hint(hint))?
            }
        }
    }

    /// Returns the node, unless it is forgotten.
    pub(super) async fn node(&self, conn: &mut Conn, id: &NodeId) -> Result<Node> {
        Ok(unless_forgotten(self.record(conn, id).await?)?)
    }

    /// For the filter of a list: refuses a node that is outside the selector. An unknown id matches nothing.
    pub(super) async fn check_filter(&self, conn: &mut Conn, id: Option<&NodeId>) -> Result<()> {
        let Some(id) = id.filter(|_| !self.selector().is_empty()) else { return Ok(()) };
        let node = nodes::get(conn, id).await?.map(|it| it.node).filter(|node| node.namespace == *self.namespace());
        Ok(node.map_or(Ok(()), |node| self.check_selector(&node))?)
    }

    /// A run in another namespace is not found.
    pub(super) async fn run(&self, conn: &mut Conn, id: &RunId) -> Result<Run> {
        let (run, mut record) = (runs::view(conn, id).await?, None);
        if let Some(run) = &run {
            record = nodes::get(conn, &run.node_id).await?;
        }
        match (run, record) {
            (Some(run), Some(NodeRecord { node, .. })) if node.namespace == *self.namespace() => {
                Ok(self.check_selector(&node).map(|()| run)?)
            }
            (_, other) => {
                let hint = self.hint_for(other.as_ref(), "`lastrites run list` shows them.");
                Err(Problem::new(Code::NotFound, format!("there is no run {id}{}", self.location())).hint(hint))?
            }
        }
    }

    /// Like [`Self::run`], for a caller that does not need the run.
    pub(super) async fn check_run(&self, conn: &mut Conn, id: &RunId) -> Result<()> {
        if self.selector().is_empty() && runs::namespace_of(conn, id).await?.as_ref() == Some(self.namespace()) {
            return Ok(());
        }
        self.run(conn, id).await.map(drop)
    }

    /// Ends a message about something that is missing. Empty for a user who has never named a namespace.
    pub(super) fn location(&self) -> String {
        if self.namespace().is_default() { String::new() } else { format!(" in namespace {}", self.namespace()) }
    }

    fn hint_for(&self, elsewhere: Option<&NodeRecord>, otherwise: &str) -> String {
        match elsewhere.map(|record| &record.node.namespace).filter(|namespace| self.key().may_use(namespace)) {
            Some(namespace) => format!("It is in another namespace: add `--namespace {namespace}`."),
            None => otherwise.to_owned(),
        }
    }
}

pub(super) fn unless_forgotten(NodeRecord { node, forgotten, .. }: NodeRecord) -> Result<Node, Problem> {
    if !forgotten {
        return Ok(node);
    }
    Err(Problem::new(Code::UnknownNode, format!("{} has been forgotten", node.node_ref()))
        .hint("`lastrites node list` shows the nodes."))
}
