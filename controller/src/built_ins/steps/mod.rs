//! The built-in steps. The [parent module](super) explains how to add one.

mod aws;
mod chef;
mod consul;
mod dns;
mod http;
mod kubernetes;
mod unmount;

use crate::built_ins::BuiltIn;

pub(super) const ALL: &[BuiltIn] = &[
    aws::elb::BUILT_IN,
    aws::route53::BUILT_IN,
    chef::BUILT_IN,
    consul::BUILT_IN,
    dns::BUILT_IN,
    http::BUILT_IN,
    kubernetes::delete_node::BUILT_IN,
    kubernetes::drain::BUILT_IN,
    kubernetes::ready::BUILT_IN,
    kubernetes::uncordon::BUILT_IN,
    unmount::BUILT_IN,
];
