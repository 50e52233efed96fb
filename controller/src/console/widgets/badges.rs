//! States, each shown by a word, a symbol and a color.

use lastrites_model::api::{KeyState, Node, NodeState, NoticeState, RunState, StepState, TokenState};
use maud::{Markup, html};

use super::words;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tone {
    Success,
    Failure,
    Warning,
    Unknown,
    Active,
    Pending,
    Neutral,
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        self.style().0
    }

    pub(crate) fn icon(self) -> Markup {
        html! { svg .icon viewBox="0 0 16 16" aria-hidden="true" { path d=(self.style().1) {} } }
    }

    fn style(self) -> (&'static str, &'static str) {
        match self {
            Self::Success => ("success", "M3 8.5l3.2 3.2L13 4.7"),
            Self::Failure => ("failure", "M4 4l8 8M12 4l-8 8"),
            Self::Warning => ("warning", "M8 2.8v6.4M8 13v.1"),
            Self::Unknown => ("warning", "M5 5.5a3 3 0 1 1 4.3 2.7C8.4 8.7 8 9.1 8 10M8 13.4v.1"),
            Self::Active => ("active", "M8 2.5A5.5 5.5 0 1 1 2.5 8"),
            Self::Pending => ("neutral", "M8 3a5 5 0 1 0 0 10A5 5 0 0 0 8 3"),
            Self::Neutral => ("neutral", "M4 8h8"),
        }
    }

    pub(crate) fn of_run(state: RunState) -> Self {
        match state {
            RunState::Succeeded => Self::Success,
            RunState::Running => Self::Active,
            RunState::Queued | RunState::Waiting => Self::Pending,
            RunState::Failed | RunState::Unreachable | RunState::Missed => Self::Failure,
            RunState::Interrupted => Self::Warning,
            RunState::Cancelled => Self::Neutral,
            RunState::Unknown | RunState::Unrecognized(_) => Self::Unknown,
        }
    }

    pub(crate) fn of_step(state: StepState) -> Self {
        match state {
            StepState::Succeeded => Self::Success,
            StepState::Running => Self::Active,
            StepState::Pending => Self::Pending,
            StepState::Failed | StepState::Missed => Self::Failure,
            StepState::Assumed | StepState::Tolerated => Self::Warning,
            StepState::Skipped | StepState::Cancelled => Self::Neutral,
            StepState::Unknown | StepState::Unrecognized(_) => Self::Unknown,
        }
    }
}

pub(crate) fn badge(tone: Tone, label: &str) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (tone.icon()) (label) } }
}

pub(crate) fn run(state: RunState) -> Markup {
    badge(Tone::of_run(state), &words(state.as_str()))
}

pub(crate) fn step(state: StepState) -> Markup {
    badge(Tone::of_step(state), &words(state.as_str()))
}

pub(crate) fn node(node: &Node) -> Markup {
    let tone = match node.state {
        NodeState::InService => Tone::Success,
        // Its teardown may have stopped.
        NodeState::TearingDown => Tone::Warning,
        NodeState::TornDown => Tone::Neutral,
        NodeState::Conflict | NodeState::Unrecognized(_) => Tone::Failure,
    };
    html! {
        (badge(tone, &words(node.state.as_str())))
        @if let Some(drain) = &node.drain { " " (badge(Tone::Warning, &words(drain.state.as_str()))) }
    }
}

pub(crate) fn link(node: &Node) -> Markup {
    match (node.connected, node.state) {
        (true, _) => html! { span .link .up { "Connected" } },
        (false, NodeState::TornDown) => html! { span .link { "Offline" } },
        (false, _) => html! { span .link .down { "Offline" } },
    }
}

pub(crate) fn notice(state: NoticeState) -> Markup {
    let tone = match state {
        NoticeState::Succeeded => Tone::Success,
        NoticeState::Missed => Tone::Failure,
        NoticeState::Held => Tone::Warning,
        NoticeState::Ignored => Tone::Neutral,
        _ => Tone::Active,
    };
    badge(tone, &words(state.as_str()))
}

pub(crate) fn token(state: TokenState) -> Markup {
    badge(if state == TokenState::Active { Tone::Success } else { Tone::Neutral }, &words(state.as_str()))
}

pub(crate) fn key(state: KeyState) -> Markup {
    badge(if state == KeyState::Active { Tone::Success } else { Tone::Neutral }, &words(state.as_str()))
}
