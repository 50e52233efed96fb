//! What plans and states have in common: how their JSON is read, and the objects in it.

pub(crate) mod input;
pub(crate) mod object;
