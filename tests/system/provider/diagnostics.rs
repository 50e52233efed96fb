//! Assertions on single warnings and errors in Terraform's output.
//!
//! The plan in that output contains ids and attributes too, so a search of the whole output would prove little.
//! Tests look for ids, settings and suggested commands. Only the `wording` module checks sentences.

use lastrites_tests::Finished;

/// Terraform prints this warning first, so the text after it is the whole plan.
const OVERRIDES_WARNING: &str = "Provider development overrides";

pub(super) trait Diagnostics {
    /// Asserts that one warning contains all of `terms`.
    fn has_warning(self, terms: &[&str]) -> Self;
    /// Asserts that no warning contains `term`.
    fn has_no_warning(self, term: &str) -> Self;
    /// Asserts that one error contains all of `terms`.
    fn has_error(self, terms: &[&str]) -> Self;
}

impl Diagnostics for Finished {
    #[track_caller]
    fn has_warning(self, terms: &[&str]) -> Self {
        let warnings = split(&self.stdout, "Warning: ");
        assert!(any_contains(&warnings, terms), "no warning contains {terms:?}: {warnings:#?}");
        self
    }

    #[track_caller]
    fn has_no_warning(self, term: &str) -> Self {
        let warnings = split(&self.stdout, "Warning: ");
        assert!(!any_contains(&warnings, &[term]), "a warning contains {term:?}: {warnings:#?}");
        self
    }

    #[track_caller]
    fn has_error(self, terms: &[&str]) -> Self {
        let errors = split(&self.stderr, "Error: ");
        assert!(any_contains(&errors, terms), "no error contains {terms:?}: {errors:#?}");
        self
    }
}

/// Returns the text from each `heading` to the next, without Terraform's line wrapping.
fn split(output: &str, heading: &str) -> Vec<String> {
    let texts = output.split(heading).skip(1).filter(|text| !text.starts_with(OVERRIDES_WARNING));
    texts.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn any_contains(diagnostics: &[String], terms: &[&str]) -> bool {
    diagnostics.iter().any(|diagnostic| terms.iter().all(|term| diagnostic.contains(term)))
}
