//! Tests with the real OCI provider against a mock of its API. A new image rebuilds an instance's disk in place, so the
//! host keeps its instance id and joins again as a new node.

mod rebuilds;
mod stack;
