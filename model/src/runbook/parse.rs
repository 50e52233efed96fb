//! Parses a runbook: the keys of the TOML format, and the rules between them.

use std::collections::BTreeSet;
use std::time::Duration;

use lastrites_protocol::{StepBody, StepName, Vars, Work, secret_env_name};
use toml::de::{DeTable, DeValue};

use super::built_in::{self, BuiltInStep, Signature};
use super::fields::{Fields, Span, excerpt_name};
use super::{
    IfUnreachable, MaxUnavailable, OnFailure, OnShutdown, Outline, Runbook, RunbookError, STEP_LIMIT, SecretName, Side,
    Step, lookalike, shell,
};
use crate::labels_and_vars::check_var;
use crate::{check_vars, millis, parse_duration};

const TOP_KEYS: &[&str] = &[
    "max_parallel",
    "if_unreachable",
    "on_shutdown",
    "on_notice",
    "max_unavailable",
    "ready_timeout",
    "rehearse_every",
    "vars",
    "step",
];
const STEP_KEYS: &[&str] = &[
    "name",
    "when",
    "run",
    "file",
    "check",
    "user",
    "on",
    "timeout",
    "retries",
    "repeatable",
    "on_failure",
    "expect_disconnect",
    "secrets",
    "uses",
    "with",
];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A readiness check is repeated, so one try is short.
const DEFAULT_READY_STEP_TIMEOUT: Duration = Duration::from_secs(30);
const TIMEOUT_LIMIT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const SECRET_LIMIT: usize = 10;
const RETRY_LIMIT: u32 = 100;
/// The name of the only step of a script runbook. It is fixed, so that a corrected script keeps the run's
/// progress even if its file has another name.
const SCRIPT_STEP: &str = "script";

type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<String, String>;

/// The values of a step's `when`.
#[derive(Clone, Copy, PartialEq)]
enum When {
    Teardown,
    Drain,
    Resume,
    Ready,
}

/// Whether to check the contents of scripts for errors.
#[derive(Clone, Copy)]
pub(super) enum ScriptLint {
    Off,
    On,
}

impl ScriptLint {
    fn find_error(self, script: &str) -> Option<(Option<usize>, String)> {
        match self {
            Self::Off => None,
            Self::On => shell::find_error(script),
        }
    }

    /// Checks a script inside a TOML runbook. An error gives the line number within the script.
    fn check_embedded(self, script: String) -> Result<String, String> {
        match self.find_error(&script) {
            None => Ok(script),
            Some((None, message)) => Err(message),
            Some((Some(at), message)) => {
                Err(format!("in line {} of the script: {message}", script[..at].split('\n').count()))
            }
        }
    }
}

pub(super) fn script(text: &str, lint: ScriptLint) -> Result<Runbook, Vec<RunbookError>> {
    if let Some((at, message)) = lint.find_error(text) {
        return Err(vec![RunbookError { message, span: at.map(|at| at..text.ceil_char_boundary(at + 1)) }]);
    }
    let name: StepName = SCRIPT_STEP.parse().expect("the constant is a valid name");
    let step = Step {
        name: name.clone(),
        on: Side::Node,
        timeout_ms: millis(DEFAULT_TIMEOUT),
        retries: 0,
        repeatable: false,
        on_failure: OnFailure::Stop,
        expect_disconnect: false,
        secrets: Vec::new(),
    };
    let body =
        StepBody { signature: None, name, work: Work::Script { script: text.to_owned(), check: None, user: None } };
    Ok(Runbook { outline: Outline { steps: vec![step], ..Outline::default() }, vars: Vars::new(), bodies: vec![body] })
}

pub(super) fn toml(
    text: &str,
    built_ins: Option<&[Signature]>,
    lint: ScriptLint,
    read_file: ReadFile<'_>,
) -> Result<Runbook, Vec<RunbookError>> {
    super::depth::check(text).map_err(|error| vec![error])?;
    let (table, syntax_errors) = DeTable::parse_recoverable(text);
    let mut errors = Vec::new();
    let runbook = runbook(table.get_ref(), built_ins, lint, read_file, &mut errors);
    if !syntax_errors.is_empty() {
        // After a syntax error the parsed table is unreliable, and keys may be missing. Keep only the unknown
        // keys.
        errors.retain(|error| error.message.starts_with("unknown key"));
        let line = |span: &Option<Span>| span.as_ref().and_then(|span| text.get(..span.start)?.rfind('\n'));
        let mut syntax: Vec<_> = syntax_errors
            .iter()
            .take(1000)
            .map(|e| RunbookError { message: e.message().to_owned(), span: e.span() })
            .collect();
        syntax.dedup_by_key(|error| line(&error.span));
        let broken_lines: Vec<_> = syntax.iter().map(|error| line(&error.span)).collect();
        errors.truncate(1000);
        errors.retain(|error| !broken_lines.contains(&line(&error.span)));
        errors.append(&mut syntax);
        if text.starts_with("#!") {
            let message =
                "this is a script, given as a list of steps: put it in a file whose name does not end in .toml, \
                           or give it as `script` in Terraform or the API"
                    .to_owned();
            return Err(vec![RunbookError { message, span: Some(0..2) }]);
        }
    }
    if errors.is_empty() {
        return Ok(runbook);
    }
    errors.truncate(2000);
    errors.iter_mut().for_each(|error| explain_pasted_text(text, error));
    Err(errors)
}

/// Adds the likely cause to an error on a line with text pasted from a web page. The parser's message does not
/// name the character, and most editors do not show it.
fn explain_pasted_text(text: &str, error: &mut RunbookError) {
    let Some(span) = error.span.clone().filter(|_| !error.message.contains("(U+")) else { return };
    let start = text.get(..span.start).map_or(0, |before| before.rfind('\n').map_or(0, |at| at + 1));
    // Search only to just after the end of the error, because a later comment may contain any character.
    let mut line = text[start..].char_indices().take_while(|(at, c)| *c != '\n' && start + at <= span.end);
    if text[start..].starts_with("```") {
        error.message = shell::MARKDOWN_FENCE_ERROR.to_owned();
    } else if let Some(what) = line.find_map(|(_, c)| lookalike::describe(c)) {
        error.message = format!("this line has {what} ({})", error.message);
    }
}

fn runbook(
    table: &DeTable<'_>,
    built_ins: Option<&[Signature]>,
    lint: ScriptLint,
    read_file: ReadFile<'_>,
    errors: &mut Vec<RunbookError>,
) -> Runbook {
    let mut top = Fields::new(table, TOP_KEYS, (STEP_KEYS, "in a [[step]]"), errors);
    let max_parallel = top.number("max_parallel", 1..=1_000_000);
    let if_unreachable = top.choice("if_unreachable", &[("fail", IfUnreachable::Fail), ("skip", IfUnreachable::Skip)]);
    let modes = [("off", OnShutdown::Off), ("node-steps", OnShutdown::NodeSteps), ("all", OnShutdown::All)];
    let on_shutdown = top.choice("on_shutdown", &modes).unwrap_or_default();
    let on_notice = top.choice("on_notice", &modes).unwrap_or_default();
    let max_unavailable = top.typed("max_unavailable", MaxUnavailable::EXPECTED, |value| match value {
        DeValue::Integer(number) if number.radix() == 10 => number.as_str().parse().ok(),
        value => value.as_str()?.parse().ok(),
    });
    let [ready_timeout_ms, rehearse_every_ms] = ["ready_timeout", "rehearse_every"].map(|key| {
        top.parsed(key, "a duration in quotes, such as \"10m\"", |text| match parse_duration(text)? {
            duration if (Duration::from_secs(1)..=TIMEOUT_LIMIT).contains(&duration) => Ok(millis(duration)),
            _ => Err(format!("`{key}` must be from 1s to 30 days")),
        })
    });
    let vars = vars(&mut top);

    let tables: Option<Vec<_>> = top.typed("step", "a list of tables: start each step with [[step]]", |steps| {
        steps.as_array()?.iter().map(|step| Some((step.span(), step.get_ref().as_table()?))).collect()
    });
    let has_wrong_type = tables.is_none() && top.key("step").is_some();
    let mut tables = tables.unwrap_or_default();
    if let Some((span, _)) = tables.get(STEP_LIMIT) {
        top.report(span.clone(), format!("{} steps are over the limit of {STEP_LIMIT}", tables.len()));
        tables.truncate(STEP_LIMIT);
    }
    if tables.is_empty() && !has_wrong_type {
        errors.push(RunbookError { message: "the runbook has no steps: add a [[step]]".to_owned(), span: None });
    }

    let (mut steps, mut bodies) = (Vec::<Step>::new(), Vec::new());
    let mut outline = Outline {
        max_parallel,
        if_unreachable: if_unreachable.unwrap_or_default(),
        on_shutdown,
        on_notice,
        max_unavailable,
        ready_timeout_ms,
        rehearse_every_ms,
        ..Outline::default()
    };
    let mut disconnects = None;
    for (span, table) in tables {
        let mut fields = Fields::new(table, STEP_KEYS, (TOP_KEYS, "at the top of the file"), errors);
        let built_in = built_in::read(&mut fields, built_ins);
        let step = step(&mut fields, &span, &steps, built_in.as_ref());
        let work = built_in.map_or_else(|| script_work(&mut fields, &span, lint, read_file), |built_in| built_in.work);
        let when = when(&mut fields);
        let Some(mut step) = step else { continue };
        if when == [When::Ready] && fields.key("timeout").is_none() {
            step.timeout_ms = millis(DEFAULT_READY_STEP_TIMEOUT);
        }
        if let Some(key) =
            fields.key("expect_disconnect").filter(|_| step.expect_disconnect && when != [When::Teardown])
        {
            fields.report(key, "only a teardown step can expect a disconnect: remove this key, or `when`");
        }
        if step.on == Side::Node && when.contains(&When::Teardown) {
            if let Some(earlier) = disconnects.take() {
                fields.report(
                    earlier,
                    format!(
                        "only the last node step may expect a disconnect, but `{}` comes after this step",
                        step.name
                    ),
                );
            }
            disconnects = fields.key("expect_disconnect").filter(|_| step.expect_disconnect);
        }
        bodies.extend(work.map(|work| StepBody { signature: None, name: step.name.clone(), work }));
        for when in when {
            match when {
                When::Teardown => outline.steps.push(step.clone()),
                When::Drain => outline.drain_steps.push(step.clone()),
                When::Resume => outline.resume_steps.push(step.clone()),
                When::Ready => outline.ready_steps.push(step.clone()),
            }
        }
        steps.push(step);
    }
    if outline.steps.is_empty() && errors.is_empty() {
        let message = "no step is part of the teardown: add a step without `when`, or add \"teardown\" to a `when`";
        errors.push(RunbookError { message: message.to_owned(), span: None });
    }
    Runbook { outline, vars, bodies }
}

fn when(fields: &mut Fields<'_, '_, '_>) -> Vec<When> {
    let one = |value: &DeValue<'_>| match value.as_str()? {
        "teardown" => Some(When::Teardown),
        "drain" => Some(When::Drain),
        "resume" => Some(When::Resume),
        "ready" => Some(When::Ready),
        _ => None,
    };
    let expected = "\"teardown\", \"drain\" or \"resume\", or a list of different ones, or \"ready\" alone";
    let given = fields.typed("when", expected, |value| {
        let Some(list) = value.as_array() else { return Some(vec![one(value)?]) };
        let list: Vec<_> = list.iter().map(|item| one(item.get_ref())).collect::<Option<_>>()?;
        let has_duplicate = list.iter().enumerate().any(|(at, when)| list[..at].contains(when));
        // A readiness check runs many times, which is not safe for a step that changes something.
        let shares_a_check = list.len() > 1 && list.contains(&When::Ready);
        (!list.is_empty() && !has_duplicate && !shares_a_check).then_some(list)
    });
    given.unwrap_or(vec![When::Teardown])
}

fn vars(top: &mut Fields<'_, '_, '_>) -> Vars {
    let mut vars = Vars::new();
    for (key, value) in top.typed("vars", "a table: [vars]", DeValue::as_table).into_iter().flatten() {
        let name: &str = key.get_ref();
        let text = match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str().to_owned(),
            _ => {
                top.report(value.span(), format!("var `{}` must be a string: put it in quotes", excerpt_name(name)));
                continue;
            }
        };
        match check_var(name, &text) {
            Ok(()) => drop(vars.insert(name.to_owned(), text)),
            Err(message) => top.report(key.span(), message),
        }
    }
    if let (Err(message), Some(span)) = (check_vars(&vars), top.key("vars")) {
        top.report(span, message);
    }
    vars
}

fn step(
    fields: &mut Fields<'_, '_, '_>,
    span: &Span,
    earlier: &[Step],
    built_in: Option<&BuiltInStep>,
) -> Option<Step> {
    if fields.key("name").is_none() {
        fields.report(span.clone(), "this step needs a `name`");
    }
    let name = fields.parsed("name", "a string", |text| {
        let name = text.parse::<StepName>().map_err(|error| error.to_string())?;
        if earlier.iter().any(|step| step.name == name) {
            return Err(format!("two steps are named `{name}`: rename one, because progress is tracked by name"));
        }
        Ok(name)
    });
    let on = fields.choice("on", &[("node", Side::Node), ("controller", Side::Controller)]);
    let expect_disconnect = fields.flag("expect_disconnect");
    let on = match built_in.map(|built_in| built_in.on) {
        None => on.unwrap_or_default(),
        // For an unknown built-in, assume the side that causes no further error.
        Some(None) => on.unwrap_or(if expect_disconnect { Side::Node } else { Side::Controller }),
        Some(Some(required_side)) => {
            if let Some(key) = fields.key("on").filter(|_| on.is_some_and(|on| on != required_side)) {
                fields.report(key, "this built-in does not run there: remove `on`");
            }
            required_side
        }
    };
    let timeout =
        fields.parsed("timeout", "a duration in quotes, such as \"90s\"", |text| match parse_duration(text)? {
            timeout if (Duration::from_millis(1)..=TIMEOUT_LIMIT).contains(&timeout) => Ok(timeout),
            _ => Err("`timeout` must be above zero, and at most 30 days".to_owned()),
        });
    let retries = fields.number("retries", 0..=RETRY_LIMIT).unwrap_or(0);
    let repeatable = fields.flag("repeatable")
        || (fields.key("repeatable").is_none() && built_in.is_some_and(|built_in| built_in.repeatable));
    let on_failure = fields.choice("on_failure", &[("stop", OnFailure::Stop), ("continue", OnFailure::Continue)]);
    if let Some(key) = fields.key("expect_disconnect").filter(|_| expect_disconnect && on == Side::Controller) {
        fields.report(key, "only a step on the node can expect a disconnect: remove this key");
    }
    let secrets = secrets(fields);
    Some(Step {
        name: name?,
        on,
        timeout_ms: millis(timeout.unwrap_or(DEFAULT_TIMEOUT)),
        retries,
        repeatable,
        on_failure: on_failure.unwrap_or_default(),
        expect_disconnect,
        secrets,
    })
}

fn secrets(fields: &mut Fields<'_, '_, '_>) -> Vec<SecretName> {
    let expected =
        format!("a list of at most {SECRET_LIMIT} different names in quotes, each of letters, digits, - or _");
    let names = fields.typed("secrets", &expected, |list| {
        let names = list.as_array()?.iter().map(|name| name.get_ref().as_str()?.parse().ok());
        let names: Vec<SecretName> = names.collect::<Option<_>>()?;
        let variables: BTreeSet<_> = names.iter().map(|name| secret_env_name(name.as_str())).collect();
        (names.len() <= SECRET_LIMIT && variables.len() == names.len()).then_some(names)
    });
    names.unwrap_or_default()
}

fn script_work(
    fields: &mut Fields<'_, '_, '_>,
    span: &Span,
    lint: ScriptLint,
    read_file: ReadFile<'_>,
) -> Option<Work> {
    let text = |text: &str| match text.contains('\0') {
        true => Err("this value contains a NUL byte: remove it".to_owned()),
        false => Ok(text.to_owned()),
    };
    // In an indented multi-line string, `#!` is still intended as the first line.
    let script = |script: &str| text(Some(script.trim_start()).filter(|s| s.starts_with("#!")).unwrap_or(script));
    let run = fields.parsed("run", "a string", |run| lint.check_embedded(script(run)?));
    let file = fields.parsed("file", "a path in quotes", |path| {
        let script = read_file(path).and_then(|script| lint.check_embedded(script));
        script.map_err(|why| format!("cannot use the file `{}`: {why}", excerpt_name(path)))
    });
    // A template may render "no check" as an empty string, so an empty check is allowed.
    let check = fields.parsed("check", "a string", |check| match check.trim() {
        "" => script(check),
        _ => lint.check_embedded(script(check)?),
    });
    let user = fields.parsed("user", "a user's name in quotes", |user| match user.trim() {
        "" => Err("`user` is empty: name a user, or remove the key".to_owned()),
        user => text(user),
    });
    match (fields.key("run"), fields.key("file"), fields.key("with")) {
        (_, _, Some(key)) => fields.report(key, "`with` is for a built-in: add `uses`, or remove `with`"),
        (Some(_), Some(key), None) => fields.report(key, "a step takes `run` or `file`, not both"),
        (None, None, None) => fields.report(span.clone(), "this step needs `run`, `file` or `uses`"),
        (Some(_), None, None) | (None, Some(_), None) => {}
    }
    Some(Work::Script { script: run.or(file)?, check, user })
}
