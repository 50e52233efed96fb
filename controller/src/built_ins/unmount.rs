//! `unmount`, as far as a runbook's reader must know it. The agent runs it.

use lastrites_model::runbook::{Setting, Shape, Side, Signature};

use super::BuiltIn;

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "unmount",
        on: Side::Node,
        settings: &[Setting::required("path", Shape::Template), Setting::optional("lazy", Shape::Flag)],
        check: Signature::REPEATABLE,
    },
    work: None,
};
