//! Runs libFuzzer on the target that `LASTRITES_TEST_FUZZ` names. `tests/fuzz/run` starts this program.
#![no_main]

use std::sync::LazyLock;

use lastrites_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("LASTRITES_TEST_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("LASTRITES_TEST_FUZZ names a target").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(bytes);
});
