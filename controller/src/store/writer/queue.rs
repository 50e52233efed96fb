//! The changes that wait for a batch, and the writers that are free to make one.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use lastrites_model::NodeId;

/// With more than 64 savepoints in a transaction, PostgreSQL's readers slow down.
const BATCH_LIMIT: usize = 64;
const NODE_WRITERS: i64 = 3;
/// How many batches may share the fleet lock at once.
pub(in crate::store) const SHARED_WRITERS: u32 = NODE_WRITERS as u32 + 1;

/// The changes of one lane need the same kind of lock, so they can share a batch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::store) enum Lane {
    Fleet,
    Joins,
    Nodes,
}

pub(super) struct Request<T> {
    /// A batch has only one change for each of these, and no two batches of this controller have the same.
    pub(super) node: Option<NodeId>,
    pub(super) since: Instant,
    pub(super) reply: T,
}

pub(super) struct Queue<T> {
    lanes: [LaneState<T>; 3],
    locked: HashSet<NodeId>,
}

struct LaneState<T> {
    /// The changes of API callers, and all others. Callers are sure of a quarter of each batch, and the others of
    /// the rest, because each request is followed by about three messages of its node.
    waiting: [VecDeque<Request<T>>; 2],
    /// The numbers of the writers that have no batch.
    idle: Vec<i64>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let lanes = [0..1, 1..2, 2..2 + NODE_WRITERS];
        let lanes = lanes.map(|writers| LaneState { waiting: Default::default(), idle: writers.collect() });
        Self { lanes, locked: HashSet::new() }
    }
}

impl<T> Queue<T> {
    /// Returns the number of a writer that the caller must start, if the request needs one.
    pub(super) fn push(&mut self, lane: Lane, is_urgent: bool, request: Request<T>) -> Option<i64> {
        let LaneState { waiting, idle } = &mut self.lanes[lane as usize];
        waiting[usize::from(!is_urgent)].push_back(request);
        idle.pop()
    }

    /// Returns the writer's next batch, in which the nodes are locked until [`Self::unlock`]. `None` ends the writer.
    pub(super) fn take(&mut self, lane: Lane, writer: i64) -> Option<Vec<Request<T>>> {
        let (LaneState { waiting, idle }, mut batch) = (&mut self.lanes[lane as usize], Vec::new());
        for (class, limit) in [(0, BATCH_LIMIT / 4), (1, BATCH_LIMIT), (0, BATCH_LIMIT)] {
            let mut at = 0;
            while let Some(request) = waiting[class].get(at).filter(|_| batch.len() < limit) {
                match request.node.as_ref().is_none_or(|node| self.locked.insert(node.clone())) {
                    true => batch.extend(waiting[class].remove(at)),
                    false => at += 1,
                }
            }
        }
        if batch.is_empty() {
            idle.push(writer);
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }

    pub(super) fn unlock(&mut self, nodes: &[NodeId]) {
        nodes.iter().for_each(|node| _ = self.locked.remove(node));
    }

    pub(super) fn take_older_than(&mut self, lane: Lane, age: Duration) -> Vec<Request<T>> {
        let overdue = self.lanes[lane as usize].waiting.iter_mut().flat_map(|waiting| {
            let count = waiting.partition_point(|request| request.since.elapsed() > age);
            waiting.drain(..count)
        });
        overdue.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &mut Queue<usize>, node: Option<&NodeId>, is_urgent: bool, reply: usize) -> Option<i64> {
        queue.push(Lane::Nodes, is_urgent, Request { node: node.cloned(), since: Instant::now(), reply })
    }

    fn take(queue: &mut Queue<usize>, writer: i64) -> Vec<usize> {
        queue.take(Lane::Nodes, writer).into_iter().flatten().map(|request| request.reply).collect()
    }

    #[test]
    fn a_change_waits_for_the_batch_that_has_its_node_and_holds_up_no_other() {
        let (mut queue, a, b) = (Queue::default(), NodeId::random(), NodeId::random());
        let writers = [(&a, 1), (&a, 2), (&b, 3)].map(|(node, reply)| push(&mut queue, Some(node), false, reply));
        let [first, second, _] = writers.map(Option::unwrap);
        assert_eq!([take(&mut queue, first), take(&mut queue, second)], [vec![1, 3], vec![]]);
        queue.unlock(&[a, b]);
        assert_eq!(take(&mut queue, first), [2]);
    }

    #[test]
    fn neither_callers_nor_nodes_can_crowd_out_the_other() {
        let mut queue = Queue::default();
        (0..1000).for_each(|reply| _ = push(&mut queue, None, reply >= 500, reply));
        let batch = take(&mut queue, 2);
        assert_eq!([batch.len(), batch.iter().filter(|reply| **reply >= 500).count()], [BATCH_LIMIT, BATCH_LIMIT / 4]);
    }
}
