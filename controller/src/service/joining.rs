//! Identifies the node that an agent's key belongs to, and lets a new key join with a join token.

use std::net::IpAddr;

use lastrites_model::api::{Alert, AlertKind, NamespaceName, Token, TokenState};
use lastrites_model::machine::NodeRef;
use lastrites_model::{NodeId, Time, printable};
use lastrites_protocol::PublicKey;
use lastrites_protocol::message::{History, Introduce, Join, Refusal, RefusalCause};
use wildmatch::WildMatch;

use super::transaction_as;
use crate::context::Context;
use crate::error::Result;
use crate::store::nodes::{self, NewNode, NodeRecord};
use crate::store::wakeup::Topic;
use crate::store::{Actor, Conn, Lock, Tx, alerts, node_runtime, tokens};

/// The agent's node, or why the agent is refused.
pub(crate) type Admission = Result<NodeId, Rejected>;

/// Why an agent is refused, and the namespace whose audit trail may show that.
#[derive(Debug)]
pub(crate) struct Rejected {
    pub(crate) namespace: NamespaceName,
    pub(crate) refusal: Refusal,
}

impl Rejected {
    pub(crate) fn new(namespace: &NamespaceName, cause: RefusalCause, message: String) -> Self {
        Self { namespace: namespace.clone(), refusal: Refusal { cause, message } }
    }
}

/// Returns `None` for a key that has not joined.
pub(crate) async fn identify(conn: &mut Conn, key: &PublicKey, introduce: &Introduce) -> Result<Option<Admission>> {
    let Some(NodeRecord { node, forgotten, .. }) = nodes::with_key(conn, key).await? else { return Ok(None) };
    Ok(Some(if node.instance_id != introduce.instance_id {
        let message = format!("this key belongs to {}, which has another instance id", node.id);
        Err(Rejected::new(&node.namespace, RefusalCause::Clone, message))
    } else if forgotten {
        let message = format!("{} was forgotten by an operator, so its key is blocked", node.id);
        Err(Rejected::new(&node.namespace, RefusalCause::Forgotten, message))
    } else {
        Ok(node.id)
    }))
}

/// Creates a node for the key, unless the key has joined on another connection in the meantime.
pub(crate) async fn join(
    context: &Context,
    from: IpAddr,
    key: &PublicKey,
    introduce: &Introduce,
    join: &Join,
    history: Option<&History>,
) -> Result<Admission> {
    let id = NodeId::random();
    let actor = Actor::Node(id.clone(), from);
    let mut tx = context.store.begin(Lock::Joins, actor.clone()).await?;
    let mut last_join_like = nodes::last_join_like(&mut tx, key, introduce).await?;
    // Such a join changes what another node may do: that node gets a successor, a candidate or a doubt.
    if last_join_like.is_some() || history.is_some_and(|history| history.possible_original.is_some()) {
        drop(tx);
        tx = context.store.begin(Lock::Fleet, actor).await?;
        last_join_like = nodes::last_join_like(&mut tx, key, introduce).await?;
    }
    let admission = join_in(&mut tx, (id, last_join_like), key, introduce, join, history).await?;
    tx.commit().await.map(|()| admission)
}

async fn join_in(
    tx: &mut Tx<'_>,
    (id, last_join_like): (NodeId, Option<Time>),
    key: &PublicKey,
    introduce: &Introduce,
    join: &Join,
    history: Option<&History>,
) -> Result<Admission> {
    if last_join_like.is_some()
        && let Some(admission) = identify(tx, key, introduce).await?
    {
        return Ok(admission);
    }
    let now = tx.now();
    let token = match check_token(tx, join, introduce, now).await? {
        Ok(token) => token,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let mut current = None;
    if last_join_like.is_some() {
        let owner = nodes::current_owner(tx, &token.namespace, &introduce.instance_id, introduce.cloud.as_deref());
        current = owner.await?.map(|node| node.id);
        // A node that runs its teardown alone at poweroff must know that it has a successor.
        for predecessor in nodes::connected_as(tx, &token.namespace, &introduce.name).await? {
            tx.wake(Topic::Assignment(predecessor.id));
        }
    }
    let new_node = NewNode {
        id: &id,
        key,
        introduce,
        token: &token,
        conflicts_with: current.as_ref(),
        possible_original: history.and_then(|it| it.possible_original.as_ref()),
        first_joined_at: history.and_then(|it| it.checkpoint.as_ref()).map(|it| Time::from_millis(it.joined_at_ms)),
        last_join_like,
    };
    nodes::insert(tx, &new_node)?;
    if let Some(original) = new_node.possible_original {
        nodes::set_rejoin_refused(tx, original, false).await?;
    }
    node_runtime::insert(tx, &id)?;
    tokens::count_use(tx, &token.id)?;
    if current.is_some() {
        let alert = Alert::new(AlertKind::Conflict, token.namespace.clone(), introduce.name.clone(), tx.now());
        alerts::fire(tx, &Alert { node_id: Some(id.clone()), runbook: Some(token.runbook.clone()), ..alert }).await?;
    }
    let conflict = current.map(|current| format!(", in conflict with {current}")).unwrap_or_default();
    tx.audit(
        &token.namespace,
        Some(&id),
        format!("{} joined with {}{conflict}", NodeRef { id: &id, name: &introduce.name }, token.id),
    );
    Ok(Ok(id))
}

/// Records that a host which may be this node's tried to join as a new node, and was refused. That host cannot be
/// torn down, so the node must not be treated as dead.
pub(crate) async fn record_refused_rejoin(context: &Context, from: IpAddr, original: &NodeId) -> Result<()> {
    transaction_as(context, &Actor::Anonymous(from), Lock::Fleet, async |tx| {
        nodes::set_rejoin_refused(tx, original, true).await
    })
    .await
}

/// Returns the token if it admits this host.
pub(crate) async fn check_token(
    conn: &mut Conn,
    join: &Join,
    introduce: &Introduce,
    now: Time,
) -> Result<Result<Token, Rejected>> {
    let token = tokens::with_secret(conn, &join.token, &join.secret, now).await?;
    let namespace = token.as_ref().map(|token| token.namespace.clone()).unwrap_or_default();
    let rejected = |why| {
        Rejected::new(&namespace, RefusalCause::Token, format!("{why}; create another with `lastrites token create`"))
    };
    Ok(admit(token, &introduce.name).map_err(rejected))
}

/// Whether to believe a host that says it may be the node `original`. Its token must be of that node's namespace
/// and not revoked. It may still be expired or used up.
pub(crate) async fn may_have_been(conn: &mut Conn, join: &Join, original: &NodeId, now: Time) -> Result<bool> {
    let token = tokens::with_secret(conn, &join.token, &join.secret, now).await?;
    let Some(token) = token.filter(|token| token.state != TokenState::Revoked) else { return Ok(false) };
    Ok(nodes::get(conn, original).await?.is_some_and(|record| record.node.namespace == token.namespace))
}

fn admit(token: Option<Token>, name: &str) -> std::result::Result<Token, String> {
    let token = token.ok_or("the token is wrong: this controller does not know it")?;
    let id = &token.id;
    match (token.state, &token.name_pattern) {
        (TokenState::Revoked | TokenState::Unrecognized(_), _) => Err(format!("the token {id} has been revoked")),
        (TokenState::UsedUp, _) => Err(format!("the token {id} is used up: it admits {} nodes", token.used)),
        (TokenState::Expired, _) => {
            Err(format!("the token {id} expired{}", token.expires_at.map(|at| format!(" at {at}")).unwrap_or_default()))
        }
        (TokenState::Active, Some(pattern)) if !WildMatch::new(pattern).matches(name) => {
            Err(format!("the token {id} admits only names that match the pattern {pattern}, not {}", printable(name)))
        }
        (TokenState::Active, _) => Ok(token),
    }
}
