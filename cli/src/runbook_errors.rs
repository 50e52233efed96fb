//! Formats the errors in a runbook file, each with its position.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use lastrites_model::printable;
use lastrites_model::runbook::{RunbookError, RunbookErrors};

/// A longer line is not quoted. Rendering it would be slow, and nobody could read it.
const MAX_QUOTED_LINE: usize = 1000;

/// Formats the errors for a person, with the source lines quoted.
pub(crate) fn quoted(file: &str, errors: &RunbookErrors, colors: bool) -> String {
    let renderer = if colors { Renderer::styled() } else { Renderer::plain() };
    let render = |error| renderer.render(&[group(file, errors, error)]);
    errors.list.iter().map(render).collect::<Vec<_>>().join("\n\n")
}

/// Formats the errors for a program, one on each line.
pub(crate) fn listed(file: &str, errors: &RunbookErrors) -> String {
    let line = |error: &RunbookError| match errors.position(error) {
        Some((line, column)) => format!("{file}:{line}:{column}: {}", error.message),
        None => format!("{file}: {}", error.message),
    };
    errors.list.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn group<'a>(file: &'a str, errors: &'a RunbookErrors, error: &'a RunbookError) -> Group<'a> {
    let title = Level::ERROR.primary_title(printable(&error.message));
    let Some((line, column)) = errors.position(error) else {
        return title.element(Origin::path(file));
    };
    match error.span.as_ref().and_then(|span| first_line(&errors.text, span)) {
        Some((text, span)) => title
            .element(Snippet::source(text).path(file).line_start(line).annotation(AnnotationKind::Primary.span(span))),
        None => title.element(Origin::path(file).line(line).char_column(column)),
    }
}

/// Returns the line on which `span` starts, and the part of `span` within that line. None if the line is too long
/// or unsafe to print.
fn first_line<'a>(text: &'a str, span: &Range<usize>) -> Option<(&'a str, Range<usize>)> {
    let start = text.get(..span.start)?.rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].split('\n').next()?;
    let within = span.start - start..line.floor_char_boundary(span.end.max(span.start) - start);
    let plain = !line.contains(|c: char| c.is_control() && c != '\t');
    (plain && (1..=MAX_QUOTED_LINE).contains(&line.len())).then_some((line, within))
}

#[cfg(test)]
mod tests {
    use lastrites_model::runbook::{Format, Source};

    use super::*;

    fn errors_in(text: &str) -> RunbookErrors {
        Source::load(Format::Toml, text.as_bytes(), None, &mut |_| Err("no files".into())).unwrap_err()
    }

    #[test]
    fn every_error_has_its_file_line_and_column() {
        let errors = errors_in("[[step]]\nname = \"é\"\nrun = \"true\"\n  retrys = 1\ntimeout = \"soon\"\n");
        for text in [quoted("web.toml", &errors, false), listed("web.toml", &errors)] {
            assert!(text.contains("web.toml:4:3") && text.contains("web.toml:5:11"), "{text}");
        }
        assert!(quoted("web.toml", &errors, false).contains("4 |   retrys = 1"));
    }

    #[test]
    fn a_huge_line_or_a_line_with_escapes_is_located_but_not_quoted() {
        for line in [format!("retrys = \"{}\"", "x".repeat(900_000)), "retrys = 1 # \u{9b}2J".to_owned()] {
            let text = quoted("web.toml", &errors_in(&format!("[[step]]\nname = 'a'\nrun = ''\n{line}")), false);
            assert!(text.contains("web.toml:4:1") && text.len() < 500 && !text.contains('\u{9b}'), "{text}");
        }
    }

    #[test]
    fn errors_render_wherever_the_file_is_truncated() {
        let whole = "[[step]]\nname = \"größe\"\nrun = '''\n\ttrue\n'''\nretries = [";
        for end in (0..whole.len()).filter(|end| whole.is_char_boundary(*end)) {
            if let Err(errors) = Source::load(Format::Toml, &whole.as_bytes()[..end], None, &mut |_| Ok(Vec::new())) {
                assert!(quoted("web.toml", &errors, false).contains("web.toml"));
            }
        }
    }
}
