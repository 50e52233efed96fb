//! Fuzzes what users write: runbooks, the template fields in them, and their own user data.

use lastrites_model::runbook::{Format, Setting, Shape, Side, Signature, Source};
use lastrites_model::{Secret, Vars};
use lastrites_protocol::template::{self, Piece, Values};
use lastrites_protocol::{StepBody, Work};
use lastrites_provisioning::user_data::CustomUserData;

use crate::runbook_errors;

/// A built-in that has one setting of each shape.
const BUILT_INS: &[Signature] = &[Signature {
    name: "any",
    on: Side::Controller,
    settings: &[
        Setting::required("text", Shape::Text),
        Setting::optional("template", Shape::Template),
        Setting::optional("templates", Shape::Templates),
        Setting::optional("table", Shape::Table),
        Setting::optional("document", Shape::Document),
        Setting::optional("flag", Shape::Flag),
        Setting::optional("duration", Shape::Duration),
        Setting::optional("numbers", Shape::Numbers),
    ],
    check: Signature::REPEATABLE,
}];

pub(crate) fn runbooks(bytes: &[u8]) -> bool {
    let (source, runbook) = match Source::load_new(Format::Toml, bytes, Some(BUILT_INS), &mut |path| Ok(path.into())) {
        Ok(loaded) => loaded,
        Err(found) => {
            assert!(found.list.iter().all(|it| it.span.is_none() || found.position(it).is_some()), "{found:?}");
            assert!(!runbook_errors::quoted("web.toml", &found, false).is_empty());
            return false;
        }
    };
    // The controller must load the same runbook that the command line has checked, and perhaps signed.
    assert_eq!(source.reload(BUILT_INS).as_ref().map(|(_, again)| again), Ok(&runbook));
    let names = runbook.outline.steps.iter().map(|step| &step.name);
    assert!(!runbook.bodies.is_empty() && names.eq(runbook.bodies.iter().map(|body| &body.name)));
    for body in &runbook.bodies {
        assert_eq!(StepBody::from_bytes(&body.to_bytes()).ok().as_ref(), Some(body));
        if let Work::BuiltIn { with, .. } = &body.work {
            assert!(serde_json::from_str::<serde_json::Value>(with).is_ok(), "{with}");
        }
    }
    true
}

pub(crate) fn templates(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let pieces = template::pieces(&text).unwrap_or_default();
    // Each value looks like a template field, and must not be expanded again.
    let value = "{{ vars.unset }}";
    let named = pieces.iter().filter_map(|piece| if let Piece::Var(name) = piece { Some(name) } else { None });
    let vars: Vars = named.map(|name| ((*name).to_owned(), value.to_owned())).collect();
    let filled =
        template::fill(&text, Values { node_name: value, instance_id: value, vars: &vars }, |it| Ok(it.into()));
    let expected = pieces.iter().map(|piece| if let Piece::Text(text) = piece { *text } else { value });
    assert_eq!(filled.as_ref().ok(), (!pieces.is_empty()).then(|| expected.collect()).as_ref());
    filled.is_ok()
}

pub(crate) fn user_data(bytes: &[u8]) -> bool {
    let Ok(own) = CustomUserData::parse(bytes) else { return false };
    own.warnings();
    let merged = own.merged_with(&Secret::new("#!/bin/sh\nours\n".to_owned()));
    let boundary = merged.expose().split('"').nth(1).expect("the document declares its boundary");
    // Nothing in the user's data may close the MIME document before our part.
    let (parts, after) = merged.expose().split_once(&format!("--{boundary}--")).expect("the document is closed");
    assert!(parts.ends_with("\n\n#!/bin/sh\nours\n\n") && after == "\n");
    true
}
