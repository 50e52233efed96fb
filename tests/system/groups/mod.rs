//! Auto Scaling groups, against a fake of AWS that fires lifecycle hooks, which moto does not.

mod fake;

mod credentials;
mod dead_hosts;
mod hooks;
mod scale_in;
mod spot;
mod targets;
