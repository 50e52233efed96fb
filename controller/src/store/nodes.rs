//! Each node's identity, labels and vars. A function that returns a [`NodeRecord`] includes forgotten nodes. The
//! others skip them, unless their comment says otherwise. A name or an instance id is looked up in one namespace only.

use lastrites_model::api::{NamespaceName, Node, NodeState, Page, Token};
use lastrites_model::{Labels, NodeId, Time, TokenId, uuid};
use lastrites_protocol::PublicKey;
use lastrites_protocol::message::{HostDetails, Introduce};

use super::conditions::Conditions;
use super::namespaces::{qualified, unqualified};
use super::paging::{PAGE_SIZE, page, position};
use super::row::{Row, each, json, maybe};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Lock, Tx, node_runtime};
use crate::error::Result;
use crate::telemetry::metrics::FleetGauges;

macro_rules! columns {
    () => {
        "n.*, l.state, l.teardown, l.link, l.link_changed_at, l.drain"
    };
}

macro_rules! select_nodes {
    ($rest:literal) => {
        concat!("SELECT ", columns!(), " FROM nodes n JOIN ledgers l ON l.node = n.id WHERE ", $rest)
    };
}

/// What [`read`] needs.
pub(super) const COLUMNS: &str = columns!();

/// A node, which may be forgotten.
pub(crate) struct NodeRecord {
    pub(crate) node: Node,
    pub(crate) forgotten: bool,
    /// The identifier that a guard or a hook last used for this node.
    pub(crate) bound_as: Option<String>,
}

pub(crate) async fn get(conn: &mut Conn, id: &NodeId) -> Result<Option<NodeRecord>> {
    if conn.lock().and_then(Lock::node) == Some(id) {
        return maybe(node_runtime::select(id).fetch_node(conn, id).await?, read_record);
    }
    maybe(query(select_nodes!("n.id = $1")).bind(id.as_str()).fetch_optional(conn).await?, read_record)
}

pub(crate) async fn with_key(conn: &mut Conn, key: &PublicKey) -> Result<Option<NodeRecord>> {
    maybe(query(select_nodes!("n.public_key = $1")).bind(key.0.to_vec()).fetch_optional(conn).await?, read_record)
}

/// Returns every node with this name or instance id, oldest first.
pub(crate) async fn with_name_or_instance_id(
    conn: &mut Conn,
    namespace: &NamespaceName,
    identifier: &str,
) -> Result<Vec<NodeRecord>> {
    let spellings = uuid::spellings(identifier).unwrap_or_else(|| [identifier, identifier].map(str::to_owned));
    let found = query(select_nodes!("n.name = $1 OR n.instance_id IN ($1, $2, $3, $4, $5) ORDER BY n.joined_at, n.id"));
    let both_cases = spellings.into_iter().flat_map(|spelling| [spelling.to_ascii_uppercase(), spelling]);
    let mut matches =
        each(both_cases.fold(found.bind(identifier), |found, id| found.bind(id)).fetch_all(conn).await?, read_record)?;
    matches.retain(|record| record.node.namespace == *namespace);
    matches.retain(|record| record.node.name == identifier || record.node.has_instance_id(identifier));
    Ok(matches)
}

pub(crate) async fn ids(conn: &mut Conn) -> Result<Vec<NodeId>> {
    each(query("SELECT id FROM nodes WHERE forgotten = 0").scan(conn).await?, |row| row.parsed("id"))
}

/// Returns the node that currently owns this instance id.
pub(crate) async fn current_owner(
    conn: &mut Conn,
    namespace: &NamespaceName,
    instance_id: &str,
    cloud: Option<&str>,
) -> Result<Option<Node>> {
    let found = query(select_nodes!(
        "n.instance_id = $1 AND n.cloud = $2 AND n.forgotten = 0 AND n.conflicts_with IS NULL
         AND l.state <> 'torn-down' ORDER BY n.joined_at"
    ));
    Ok(within(namespace, found.bind(instance_id).bind(cloud.unwrap_or_default()).fetch_all(conn).await?)?
        .into_iter()
        .next())
}

pub(crate) async fn candidates(conn: &mut Conn, current: &NodeId) -> Result<Vec<Node>> {
    let found = query(select_nodes!("n.conflicts_with = $1 AND n.forgotten = 0 ORDER BY n.joined_at, n.id"));
    each(found.bind(current.as_str()).fetch_all(conn).await?, read)
}

/// Returns the candidate that was promoted in place of a forgotten node.
pub(crate) async fn promoted(conn: &mut Conn, id: &NodeId) -> Result<Option<NodeId>> {
    let found = query("SELECT promoted FROM nodes WHERE id = $1 AND promoted IS NOT NULL").bind(id.as_str());
    maybe(found.fetch_optional(conn).await?, |row| row.parsed("promoted"))
}

/// Returns the nodes that joined later, with the node's name or with `other_name`.
pub(crate) async fn newer_with_name(conn: &mut Conn, node: &Node, other_name: &str) -> Result<Vec<Node>> {
    let found =
        query(select_nodes!("n.name IN ($1, $2) AND n.joined_at > $3 AND n.forgotten = 0 ORDER BY n.joined_at, n.id"));
    let found = found.bind(node.name.as_str()).bind(other_name).bind(node.joined_at.as_millis());
    within(&node.namespace, found.fetch_all(conn).await?)
}

pub(crate) async fn older_with_name(conn: &mut Conn, node: &Node) -> Result<Vec<Node>> {
    let found = query(select_nodes!("n.name = $1 AND n.joined_at < $2 AND n.forgotten = 0 AND l.state = 'in-service'"));
    within(&node.namespace, found.bind(node.name.as_str()).bind(node.joined_at.as_millis()).fetch_all(conn).await?)
}

pub(crate) async fn newer_in_service(conn: &mut Conn, node: &Node) -> Result<Vec<Node>> {
    let found = query(select_nodes!(
        "n.namespace = $2 AND n.joined_at > $1 AND n.forgotten = 0 AND l.state = 'in-service' ORDER BY n.joined_at, n.id"
    ));
    each(found.bind(node.joined_at.as_millis()).bind(node.namespace.as_str()).scan(conn).await?, read)
}

pub(crate) async fn connected_as(conn: &mut Conn, namespace: &NamespaceName, name: &str) -> Result<Vec<Node>> {
    within(namespace, query(select_nodes!("n.name = $1 AND l.link IS NOT NULL")).bind(name).fetch_all(conn).await?)
}

/// Returns one page of the nodes of all other namespaces that are not torn down, in order of id.
pub(crate) async fn live_outside(conn: &mut Conn, namespace: &NamespaceName, after: &str) -> Result<Vec<Node>> {
    let found = query(select_nodes!(
        "n.id > $2 AND n.namespace <> $1 AND n.forgotten = 0 AND l.state <> 'torn-down' ORDER BY n.id LIMIT $3"
    ));
    each(found.bind(namespace.as_str()).bind(after).bind(PAGE_SIZE).scan(conn).await?, read)
}

/// Returns one page of the offline nodes that are not torn down, and that no guard or hook is bound to.
pub(crate) async fn offline_and_unbound(conn: &mut Conn, namespace: &NamespaceName, after: &str) -> Result<Vec<Node>> {
    let found = query(select_nodes!(
        "n.id > $2 AND n.namespace = $1 AND n.forgotten = 0 AND n.bound_as IS NULL AND n.conflicts_with IS NULL
         AND l.link IS NULL AND l.state <> 'torn-down' ORDER BY n.id LIMIT $3"
    ));
    each(found.bind(namespace.as_str()).bind(after).bind(PAGE_SIZE).scan(conn).await?, read)
}

/// Keeps the nodes of one namespace, from the few rows that have a name or an instance id. As a condition of the
/// query, the namespace could make the database read all of its nodes in order of age.
fn within(namespace: &NamespaceName, rows: Vec<Row>) -> Result<Vec<Node>> {
    Ok(each(rows, read)?.into_iter().filter(|node| node.namespace == *namespace).collect())
}

/// Lists the nodes that match both selectors.
pub(crate) async fn list(
    conn: &mut Conn,
    namespace: &NamespaceName,
    selectors: [&Labels; 2],
    token: Option<&TokenId>,
    after: Option<&str>,
) -> Result<Page<Node>> {
    let mut conditions = Conditions::default();
    conditions.add_nodes(conn, namespace, selectors, false).await?;
    conditions.add_after("n.joined_at, n.id", position(after, -1)?);
    token.iter().for_each(|token| conditions.add_with("n.token = ?", token.as_str()));
    let found = conditions.query(|clause| {
        let order = format!("ORDER BY n.joined_at, n.id LIMIT {PAGE_SIZE}");
        format!("SELECT {COLUMNS} FROM nodes n JOIN ledgers l ON l.node = n.id {clause} {order}")
    });
    Ok(page(each(found.scan(conn).await?, read)?, |node| (node.joined_at, node.id.as_str())))
}

pub(crate) async fn count(conn: &mut Conn, gauges: &FleetGauges) -> Result<()> {
    let rows = query(
        "SELECT CASE WHEN n.conflicts_with IS NULL THEN l.state ELSE 'conflict' END AS shown,
                COUNT(*) AS total, COUNT(l.link) AS linked
         FROM nodes n JOIN ledgers l ON l.node = n.id WHERE n.forgotten = 0 GROUP BY shown",
    );
    let counts = each(rows.scan(conn).await?, |row| {
        Ok((row.parsed::<NodeState>("shown")?, row.number::<i64>("total")?, row.number::<i64>("linked")?))
    })?;
    for state in NodeState::ALL {
        let (total, linked) = counts.iter().find(|count| count.0 == *state).map_or((0, 0), |count| (count.1, count.2));
        gauges.nodes.get_or_create(&[("state", state.as_str()), ("connected", "true")]).set(linked);
        gauges.nodes.get_or_create(&[("state", state.as_str()), ("connected", "false")]).set(total - linked);
    }
    Ok(())
}

pub(crate) struct NewNode<'a> {
    pub(crate) id: &'a NodeId,
    pub(crate) key: &'a PublicKey,
    pub(crate) introduce: &'a Introduce,
    pub(crate) token: &'a Token,
    pub(crate) conflicts_with: Option<&'a NodeId>,
    pub(crate) possible_original: Option<&'a NodeId>,
    /// When this key first joined, if a restore has lost that record.
    pub(crate) first_joined_at: Option<Time>,
    /// The result of [`last_join_like`].
    pub(crate) last_join_like: Option<Time>,
}

/// When the newest node with this key, name or instance id joined, in any namespace, and even if it is forgotten.
pub(crate) async fn last_join_like(conn: &mut Conn, key: &PublicKey, introduce: &Introduce) -> Result<Option<Time>> {
    let found = query(
        "SELECT MAX(joined_at) AS newest FROM (SELECT joined_at FROM nodes WHERE name = $1
            UNION ALL SELECT joined_at FROM nodes WHERE instance_id = $2
            UNION ALL SELECT joined_at FROM nodes WHERE public_key = $3) alike",
    );
    let found = found.bind(introduce.name.as_str()).bind(introduce.instance_id.as_str()).bind(key.0.to_vec());
    found.fetch_one(conn).await?.optional("newest", Row::time)
}

pub(crate) fn insert(tx: &mut Tx<'_>, new: &NewNode<'_>) -> Result<()> {
    tx.require(if new.last_join_like.is_some() || new.possible_original.is_some() {
        &Lock::Fleet
    } else {
        &Lock::Joins
    })?;
    // A successor must have a later `joined_at` than its predecessor, even if the clock was set back.
    let newest = new.last_join_like.map_or(0, Time::as_millis);
    query(
        "INSERT INTO nodes (id, public_key, name, instance_id, cloud, token, joined_at, runbook, conflicts_with,
                            forgotten, changed_by, agent_release, host, labels, vars, may_be, namespace)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, 0, $10, '', $11, $12, '{}', $13, $14 /*rows*/",
    )
    .bind(new.id.as_str())
    .bind(new.key.0.to_vec())
    .bind(new.introduce.name.as_str())
    .bind(new.introduce.instance_id.as_str())
    .bind(new.introduce.cloud.as_deref().unwrap_or_default())
    .bind(new.token.id.as_str())
    .bind(new.first_joined_at.filter(|at| *at < tx.now()).map_or(tx.now().as_millis().max(newest + 1), Time::as_millis))
    .bind(qualified(&new.token.namespace, &new.token.runbook))
    .bind(new.conflicts_with.map(NodeId::to_string))
    .bind(tx.actor())
    .bind(json(&HostDetails::default()))
    .bind(json(&new.token.labels))
    .bind(new.possible_original.map(NodeId::to_string))
    .bind(new.token.namespace.as_str())
    .defer(tx)?;
    index_labels(tx, new.id, &new.token.labels)
}

/// Stores what an operator can change: the runbook, labels, vars, the host's resource id, and the node that this
/// one conflicts with.
pub(crate) async fn update(tx: &mut Tx<'_>, node: &Node) -> Result<()> {
    tx.require(&Lock::Fleet)?;
    query(
        "UPDATE nodes SET runbook = $2, labels = $3, vars = $4, conflicts_with = $5, host_resource = $6, changed_by = $7
         WHERE id = $1",
    )
        .bind(node.id.as_str())
        .bind(qualified(&node.namespace, &node.runbook))
        .bind(json(&node.labels))
        .bind(json(&node.vars))
        .bind(node.conflicts_with.as_ref().map(NodeId::to_string))
        .bind(node.host_resource_id.clone())
        .bind(tx.actor())
        .execute(tx)
        .await?;
    tx.wake(Topic::Assignment(node.id.clone()));
    query("DELETE FROM node_labels WHERE node = $1").bind(node.id.as_str()).execute(tx).await?;
    index_labels(tx, &node.id, &node.labels)
}

pub(crate) async fn mark_bound(tx: &mut Tx<'_>, id: &NodeId, identifier: &str) -> Result<()> {
    query("UPDATE nodes SET bound_as = $2 WHERE id = $1").bind(id.as_str()).bind(identifier).execute(tx).await?;
    Ok(())
}

pub(crate) async fn expect_stop(tx: &mut Tx<'_>, id: &NodeId, until: Option<Time>) -> Result<()> {
    let update = query("UPDATE nodes SET stop_expected_until = $2 WHERE id = $1");
    update.bind(id.as_str()).bind(until.map(Time::as_millis)).execute(tx).await?;
    tx.wake(Topic::Assignment(id.clone()));
    Ok(())
}

pub(crate) fn describe(tx: &mut Tx<'_>, node: &Node, release: &str, host: &HostDetails) -> Result<()> {
    let HostDetails { hostname, machine_id, addresses, macs } = host;
    let is_same =
        (&node.hostname, &node.machine_id, &node.addresses, &node.macs) == (hostname, machine_id, addresses, macs);
    // The agent reports its group again on each link, unless it no longer reads its metadata.
    if is_same && node.agent_release == release && node.cloud_group.is_none() {
        return Ok(());
    }
    let sql = "UPDATE nodes SET agent_release = $2, host = $3, cloud_group = NULL /*rows*/ WHERE id = $1";
    query(sql).bind(node.id.as_str()).bind(release).bind(json(host)).defer(tx)
}

pub(crate) fn set_cloud_group(tx: &mut Tx<'_>, id: &NodeId, group: Option<String>) -> Result<()> {
    query("UPDATE nodes SET cloud_group = $2 /*rows*/ WHERE id = $1").bind(id.as_str()).bind(group).defer(tx)
}

/// The node has connected, so no other node can be its host.
pub(crate) async fn clear_possible_rejoin(tx: &mut Tx<'_>, id: &NodeId) -> Result<()> {
    tx.require(&Lock::Fleet)?;
    query("UPDATE nodes SET may_be = NULL WHERE may_be = $1").bind(id.as_str()).execute(tx).await?;
    set_rejoin_refused(tx, id, false).await
}

/// Sets whether a host that may be this node's was refused when it tried to join as a new node.
pub(crate) async fn set_rejoin_refused(tx: &mut Tx<'_>, id: &NodeId, doubted: bool) -> Result<()> {
    let sql = "UPDATE nodes SET doubted = $2 WHERE id = $1 AND doubted <> $2";
    query(sql).bind(id.as_str()).bind(i64::from(doubted)).execute(tx).await?;
    Ok(())
}

pub(crate) async fn forget(tx: &mut Tx<'_>, id: &NodeId, promoted: Option<&NodeId>) -> Result<()> {
    query("UPDATE nodes SET forgotten = 1, promoted = $2, changed_by = $3 WHERE id = $1")
        .bind(id.as_str())
        .bind(promoted.map(NodeId::to_string))
        .bind(tx.actor())
        .execute(tx)
        .await?;
    let inherit = query("UPDATE nodes SET bound_as = (SELECT bound_as FROM nodes WHERE id = $1) WHERE id = $2");
    inherit.bind(id.as_str()).bind(promoted.map(NodeId::to_string)).execute(tx).await?;
    Ok(())
}

fn index_labels(tx: &mut Tx<'_>, id: &NodeId, labels: &Labels) -> Result<()> {
    labels.iter().try_for_each(|(name, value)| {
        let insert = query("INSERT INTO node_labels (node, name, value) SELECT $1, $2, $3 /*rows*/");
        insert.bind(id.as_str()).bind(name.as_str()).bind(value.as_str()).defer(tx)
    })
}

pub(super) fn read_record(row: &Row) -> Result<NodeRecord> {
    Ok(NodeRecord {
        node: read(row)?,
        forgotten: row.flag("forgotten")?,
        bound_as: row.optional("bound_as", Row::text)?,
    })
}

pub(super) fn read(row: &Row) -> Result<Node> {
    let conflicts_with = row.optional("conflicts_with", Row::parsed)?;
    let HostDetails { hostname, machine_id, addresses, macs } = row.json("host")?;
    Ok(Node {
        id: row.parsed("id")?,
        namespace: row.parsed("namespace")?,
        name: row.text("name")?,
        instance_id: row.text("instance_id")?,
        cloud: Some(row.text("cloud")?).filter(|cloud| !cloud.is_empty()),
        connected: row.optional("link", Row::text)?.is_some(),
        state: if conflicts_with.is_some() { NodeState::Conflict } else { row.parsed("state")? },
        labels: row.json("labels")?,
        vars: row.json("vars")?,
        runbook: unqualified(row, "runbook")?,
        teardown_id: row.optional("teardown", Row::parsed)?,
        drain: row.optional("drain", Row::json)?,
        conflicts_with,
        host_resource_id: row.optional("host_resource", Row::text)?,
        stop_expected_until: row.optional("stop_expected_until", Row::time)?,
        cloud_group: row.optional("cloud_group", Row::text)?,
        hostname,
        machine_id,
        addresses,
        macs,
        agent_release: row.text("agent_release")?,
        token_id: row.parsed("token")?,
        joined_at: row.time("joined_at")?,
        link_changed_at: row.time("link_changed_at")?,
    })
}
