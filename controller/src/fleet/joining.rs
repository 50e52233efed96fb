//! Decides which node a key is, and lets a new key join with a token.

use lastrites_model::api::{Token, TokenState};
use lastrites_model::machine::NodeRef;
use lastrites_model::{NodeId, Time, printable};
use lastrites_protocol::PublicKey;
use lastrites_protocol::message::{History, Introduce, Join, Refusal, RefusalCause};
use wildmatch::WildMatch;

use crate::error::Result;
use crate::store::nodes::{self, Known, Newcomer};
use crate::store::{Conn, Tx, node_runtime, tokens};
use crate::wake::Topic;

pub(crate) type Verdict = std::result::Result<NodeId, Refusal>;

/// None for a key that has not joined.
pub(crate) async fn recognise(conn: &mut Conn, key: &PublicKey, introduce: &Introduce) -> Result<Option<Verdict>> {
    let Some(Known { node, forgotten, .. }) = nodes::with_key(conn, key).await? else { return Ok(None) };
    Ok(Some(if node.instance_id != introduce.instance_id {
        let message = format!("this key belongs to {}, which has another instance id", node.id);
        Err(Refusal { cause: RefusalCause::Clone, message })
    } else if forgotten {
        let message = format!("{} was forgotten by an operator, which shuts its key out", node.id);
        Err(Refusal { cause: RefusalCause::Forgotten, message })
    } else {
        Ok(node.id)
    }))
}

/// Makes the key a node with the id given, unless it has become one meanwhile.
pub(crate) async fn join(
    tx: &mut Tx<'_>,
    id: NodeId,
    key: &PublicKey,
    introduce: &Introduce,
    join: &Join,
    history: Option<&History>,
) -> Result<Verdict> {
    if let Some(verdict) = recognise(tx, key, introduce).await? {
        return Ok(verdict);
    }
    let now = tx.now();
    let token = match check_token(tx, join, introduce, now).await? {
        Ok(token) => token,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let current = nodes::holder(tx, &introduce.instance_id, introduce.cloud.as_deref()).await?.map(|node| node.id);
    let newcomer = Newcomer {
        id: &id,
        key,
        introduce,
        token: &token,
        conflicts_with: current.as_ref(),
        possible_original: history.and_then(|it| it.possible_original.as_ref()),
        first_joined_at: history.and_then(|it| it.checkpoint.as_ref()).map(|it| Time::from_millis(it.joined_at_ms)),
    };
    nodes::insert(tx, &newcomer).await?;
    if let Some(original) = newcomer.possible_original {
        nodes::set_doubted(tx, original, false).await?;
    }
    node_runtime::insert(tx, &id).await?;
    // One that shuts down on its own must know that it has a successor.
    for namesake in nodes::connected_as(tx, &introduce.name).await? {
        tx.wake(Topic::Assignment(namesake));
    }
    tokens::count_use(tx, &token.id).await?;
    let conflict = current.map(|current| format!(", in conflict with {current}")).unwrap_or_default();
    tx.audit(Some(&id), format!("{} joined with {}{conflict}", NodeRef { id: &id, name: &introduce.name }, token.id));
    Ok(Ok(id))
}

pub(crate) async fn check_token(
    conn: &mut Conn,
    join: &Join,
    introduce: &Introduce,
    now: Time,
) -> Result<Result<Token, Refusal>> {
    let refusal = |why| Refusal {
        cause: RefusalCause::Token,
        message: format!("{why}; make another with `lastrites token create`"),
    };
    Ok(admit(tokens::prove(conn, &join.token, &join.secret, now).await?, &introduce.name).map_err(refusal))
}

/// Whether the token is real and not revoked, though it may admit nobody.
pub(crate) async fn is_genuine(conn: &mut Conn, join: &Join, now: Time) -> Result<bool> {
    let token = tokens::prove(conn, &join.token, &join.secret, now).await?;
    Ok(token.is_some_and(|token| token.state != TokenState::Revoked))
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
