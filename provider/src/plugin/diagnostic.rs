//! An error or a warning that Terraform shows. A diagnostic that is returned is an error, and one that is passed to
//! [`Call::warn`](super::Call::warn) is a warning.

use lastrites_model::api::Problem;

use super::messages::{self, Path};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Diagnostic {
    pub(super) summary: String,
    pub(super) detail: String,
    pub(super) attribute: Option<&'static str>,
}

impl Diagnostic {
    /// `summary` is one line. Terraform wraps the lines of `detail`, except those that start with a space.
    pub(crate) fn new(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { summary: summary.into(), detail: detail.into(), attribute: None }
    }

    /// Makes Terraform quote this attribute's line of the configuration.
    #[must_use]
    pub(crate) fn at(self, attribute: &'static str) -> Self {
        Self { attribute: Some(attribute), ..self }
    }

    /// Adds a paragraph to the detail.
    #[must_use]
    pub(crate) fn and(mut self, paragraph: impl AsRef<str>) -> Self {
        if !self.detail.is_empty() && !paragraph.as_ref().is_empty() {
            self.detail.push_str("\n\n");
        }
        self.detail.push_str(paragraph.as_ref());
        self
    }

    pub(super) fn message(self, severity: i32) -> messages::Diagnostic {
        let Self { summary, detail, attribute } = self;
        messages::Diagnostic { severity, summary, detail, attribute: attribute.map(Path::to) }
    }
}

impl From<Problem> for Diagnostic {
    fn from(problem: Problem) -> Self {
        let (first, rest) = problem.message.split_once('\n').unwrap_or((&problem.message, ""));
        problem.hint.iter().fold(Self::new(first, rest), Self::and)
    }
}
