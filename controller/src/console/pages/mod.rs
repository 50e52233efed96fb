//! One file for each page, or for a list and its items.

pub(super) mod audit;
pub(super) mod findings;
pub(super) mod groups;
pub(super) mod keys;
pub(super) mod node;
pub(super) mod nodes;
pub(super) mod output;
pub(super) mod overview;
pub(super) mod roll;
pub(super) mod run;
pub(super) mod runbooks;
pub(super) mod runs;
pub(super) mod tokens;
