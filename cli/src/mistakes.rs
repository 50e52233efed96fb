//! A runbook's mistakes, each under the line that it is on.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use lastrites_model::printable;
use lastrites_model::runbook::{RunbookError, RunbookErrors};

/// A longer line is only pointed to. The renderer's time grows with it, and nobody could read it.
const LONGEST_QUOTED: usize = 1000;

/// With the lines quoted, for a person.
pub(crate) fn quoted(file: &str, mistakes: &RunbookErrors, colours: bool) -> String {
    let renderer = if colours { Renderer::styled() } else { Renderer::plain() };
    let render = |mistake| renderer.render(&[group(file, mistakes, mistake)]);
    mistakes.list.iter().map(render).collect::<Vec<_>>().join("\n\n")
}

/// One line each, for a program.
pub(crate) fn listed(file: &str, mistakes: &RunbookErrors) -> String {
    let line = |mistake: &RunbookError| match mistakes.position(mistake) {
        Some((line, column)) => format!("{file}:{line}:{column}: {}", mistake.message),
        None => format!("{file}: {}", mistake.message),
    };
    mistakes.list.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn group<'a>(file: &'a str, mistakes: &'a RunbookErrors, mistake: &'a RunbookError) -> Group<'a> {
    let title = Level::ERROR.primary_title(printable(&mistake.message));
    let Some((line, column)) = mistakes.position(mistake) else {
        return title.element(Origin::path(file));
    };
    match mistake.span.as_ref().and_then(|span| first_line(&mistakes.text, span)) {
        Some((text, span)) => title
            .element(Snippet::source(text).path(file).line_start(line).annotation(AnnotationKind::Primary.span(span))),
        None => title.element(Origin::path(file).line(line).char_column(column)),
    }
}

/// The line that `span` begins on and its part of the span, if it is fit to be quoted.
fn first_line<'a>(text: &'a str, span: &Range<usize>) -> Option<(&'a str, Range<usize>)> {
    let start = text.get(..span.start)?.rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].split('\n').next()?;
    let within = span.start - start..line.floor_char_boundary(span.end.max(span.start) - start);
    let plain = !line.contains(|c: char| c.is_control() && c != '\t');
    (plain && (1..=LONGEST_QUOTED).contains(&line.len())).then_some((line, within))
}

#[cfg(test)]
mod tests {
    use lastrites_model::runbook::{Format, Source};

    use super::*;

    fn mistakes(text: &str) -> RunbookErrors {
        Source::load(Format::Toml, text.as_bytes(), None, &mut |_| Err("no files".into())).unwrap_err()
    }

    #[test]
    fn every_mistake_has_its_file_line_and_column() {
        let mistakes = mistakes("[[step]]\nname = \"é\"\nrun = \"true\"\n  retrys = 1\ntimeout = \"soon\"\n");
        for text in [quoted("web.toml", &mistakes, false), listed("web.toml", &mistakes)] {
            assert!(text.contains("web.toml:4:3") && text.contains("web.toml:5:11"), "{text}");
        }
        assert!(quoted("web.toml", &mistakes, false).contains("4 |   retrys = 1"));
    }

    #[test]
    fn a_line_that_is_huge_or_holds_escapes_is_pointed_to_and_not_quoted() {
        for line in [format!("retrys = \"{}\"", "x".repeat(900_000)), "retrys = 1 # \u{9b}2J".to_owned()] {
            let text = quoted("web.toml", &mistakes(&format!("[[step]]\nname = 'a'\nrun = ''\n{line}")), false);
            assert!(text.contains("web.toml:4:1") && text.len() < 500 && !text.contains('\u{9b}'), "{text}");
        }
    }

    #[test]
    fn a_file_that_is_cut_off_anywhere_still_renders() {
        let whole = "[[step]]\nname = \"größe\"\nrun = '''\n\ttrue\n'''\nretries = [";
        for end in (0..whole.len()).filter(|end| whole.is_char_boundary(*end)) {
            if let Err(mistakes) = Source::load(
                Format::Toml,
                &whole.as_bytes()[..end],
                Some(&lastrites_controller::signatures()),
                &mut |_| Ok(Vec::new()),
            ) {
                assert!(quoted("web.toml", &mistakes, false).contains("web.toml"));
            }
        }
    }
}
