//! Builds hash indexes, so that matching thousands of hosts with thousands of nodes takes linear time.

use std::collections::HashMap;
use std::hash::Hash;

/// The values of each key keep their order.
pub(crate) fn group_by_key<K: Hash + Eq, V>(pairs: impl Iterator<Item = (K, V)>) -> HashMap<K, Vec<V>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}
