//! What Terraform shows as an error or a warning. Returned, it is an error; given to
//! [`Call::warn`](super::Call::warn), a warning.

use lastrites_model::api::Problem;

use super::messages::{self, Path};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Diagnostic {
    pub(super) summary: String,
    pub(super) detail: String,
    pub(super) attribute: Option<&'static str>,
}

impl Diagnostic {
    /// `summary` is one line. Terraform wraps the lines of `detail`, but for those that begin with a space.
    pub(crate) fn new(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { summary: summary.into(), detail: detail.into(), attribute: None }
    }

    /// Terraform then quotes that attribute's line of the configuration.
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
