//! `unmount`: only the signature, for validating runbooks. The agent runs this built-in.

use lastrites_model::runbook::{Setting, Shape, Side, Signature};

use crate::built_ins::BuiltIn;

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "unmount",
        on: Side::Node,
        settings: &[Setting::required("path", Shape::Template), Setting::optional("lazy", Shape::Flag)],
        check: Signature::REPEATABLE,
    },
    runner: None,
};
