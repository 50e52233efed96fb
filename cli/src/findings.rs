//! Formats the findings of a status, for `status` and for the gate.

use console::Style;
use lastrites_model::api::{Finding, FindingKind};
use lastrites_model::printable;

/// For each kind, so that a large fleet's status fits on one screen.
const SHOWN: usize = 3;

/// `findings` are sorted by kind. Each kind is a paragraph.
pub(crate) fn text(findings: &[Finding], shows_all: bool) -> String {
    let mut text = String::new();
    for same in findings.chunk_by(|a, b| (a.kind, a.is_warning) == (b.kind, b.is_warning)) {
        let (mark, style) = if same[0].is_warning { ("!", Style::new().yellow()) } else { ("✗", Style::new().red()) };
        text += &format!("{}\n", style.bold().apply_to(format!("{mark} {} ({})", heading(same[0].kind), same.len())));
        let shown = if shows_all { same.len() } else { SHOWN.min(same.len()) };
        for Finding { subject, message, hint, .. } in &same[..shown] {
            text += &format!(
                "  {}: {}\n    {}\n",
                printable(subject),
                printable(message),
                printable(&hint.replace('\n', " "))
            );
        }
        if shown < same.len() {
            text += &format!("  and {} more, which `lastrites status --all` shows\n", same.len() - shown);
        }
        text.push('\n');
    }
    text
}

fn heading(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::NeedsDecision => "Runs that need a decision",
        FindingKind::Blocked => "Nodes that a stopped teardown blocks",
        FindingKind::NotRehearsed => "Runbooks whose steps are not known to work",
        FindingKind::Conflict => "Nodes in conflict",
        FindingKind::Offline => "Offline nodes",
        FindingKind::NoRunbook => "Nodes whose runbook is deleted",
        FindingKind::MissingSecret => "Missing secrets",
        FindingKind::RehearsalFailed => "Failed rehearsals",
        FindingKind::RehearsalStale => "Stale rehearsals",
        FindingKind::GroupBroken => "Broken groups",
        FindingKind::Missed => "Teardowns missed in the last 24 hours",
        FindingKind::UnfinishedRoll => "Unfinished rolling replacements",
        FindingKind::VersionSkew => "Agents of another version",
        FindingKind::TokenExpiring => "Tokens and keys about to expire",
        FindingKind::CertificateExpiring => "Certificates about to expire",
        FindingKind::Unrecognized(_) => "Other findings",
    }
}
