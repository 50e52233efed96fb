//! The rest of a guest's life, in many boots. This suite runs only when it is named.

mod clone;
mod debs;
mod install;
mod interruptions;
mod shutdown;
