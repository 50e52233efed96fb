//! `lastrites_runbook`.

use std::collections::BTreeSet;

use lastrites_client::Client;
use lastrites_model::api::{self, Code, NodeState};
use lastrites_model::runbook::{self, Format, Mistakes, RunbookName, Signature, Source};
use lastrites_model::{decode_text, printable};
use tokio::sync::Mutex;

use crate::plugin::{Attribute, Call, Diagnostic, Object, Plan, Resource, Schema, Type, Value};
use crate::provider::FLEET;

const FORMATS: [(&str, Format); 2] = [("script", Format::Script), ("toml", Format::Toml)];

/// The runbooks that this apply has created. When a block is renamed, or replaced under
/// `create_before_destroy`, the old resource's delete must not take the new one's runbook.
static CREATED: Mutex<BTreeSet<String>> = Mutex::const_new(BTreeSet::new());

pub(crate) struct Runbook;

impl Resource for Runbook {
    const NAME: &str = "lastrites_runbook";
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "A runbook on the controller. Nodes that have it keep its last version when it is destroyed.",
        attributes: &[
            Attribute::computed("id", Type::String, "Its name, by which it can be imported."),
            Attribute::required("name", Type::String, "Its name. Another one replaces it.").replaces(),
            Attribute::optional("script", Type::String, "The text of a script, as its one step. Give this or `toml`."),
            Attribute::optional("toml", Type::String, "The text of a list of steps. Give this or `script`."),
            Attribute::optional("files", Type::Map, "The text of each file that a step names, by the step's `file`."),
            Attribute::computed("version", Type::Number, "Counts from 1, and rises with each change of the text."),
            FLEET,
        ],
    };

    fn validate(config: &Object) -> Vec<Diagnostic> {
        [name(config).err().filter(|_| config.get("name").is_known()), source(config).err()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn plan_create(_call: &mut Call, config: &Object, _planned: &mut Object) -> Result<(), Diagnostic> {
        load(config, Source::load_new).map(drop)
    }

    fn plan_update(_call: &mut Call, plan: &mut Plan<'_>) -> Result<(), Diagnostic> {
        for (attribute, _) in FORMATS {
            let clean = |object: &Object| decode_text(object.text(attribute)?.as_bytes()).ok();
            if clean(plan.config).is_some_and(|text| clean(plan.prior) == Some(text)) {
                plan.keep(attribute);
            }
        }
        if !plan.planned.is_known() || source(&plan.planned) != source(plan.prior) {
            // Not in `validate`, or a runbook that an earlier release took would stop every plan and destroy.
            load(plan.config, Source::load_new)?;
            plan.planned.set("version", Value::Unknown);
        }
        Ok(())
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let (client, name, source) = (provider.client()?, name(&planned)?, known_source(&planned)?);
        planned.set("id", name.as_str());
        planned.set("fleet_id", provider.fleet().await?);
        let mut created = CREATED.lock().await;
        if find(client, &name).await?.is_some_and(|existing| existing.source != source) {
            return Err(Diagnostic::new(
                format!("Runbook {name} exists already, with other text"),
                format!("Give this one another name. Or import that one, to take it over: its id is \"{name}\"."),
            )
            .at("name"));
        }
        planned.set("version", client.set_runbook(&name, &source).await?.version);
        created.insert(name.to_string());
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let provider = call.provider();
        let Some(client) = provider.client_unless_lost(call, &state).await? else { return Ok(Some(state)) };
        let name = name(&state)?;
        let Some(api::Runbook { summary, source: found, .. }) = find(client, &name).await? else { return Ok(None) };
        if known_source(&state).ok().as_ref() != Some(&found) {
            let nodes = client.nodes(None).await?;
            if let Some(node) = nodes.iter().find(|node| node.runbook == name && node.state == NodeState::TearingDown) {
                call.warn(Diagnostic::new(
                    format!("Runbook {name} was changed outside Terraform, and stays so for now"),
                    format!(
                        "The teardown of {} ({}) is not finished, and may need version {}. Once it is, Terraform \
                         will plan to put its own text back, so carry the change over to the configuration.",
                        printable(&node.name),
                        node.id,
                        summary.version,
                    ),
                ));
                return Ok(Some(state));
            }
            set_source(&mut state, found);
        }
        state.set("version", summary.version);
        Ok(Some(state))
    }

    async fn update(call: &mut Call, prior: &Object, mut planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let client = provider.client_of(prior).await?;
        // If the version is known, only the spelling has changed.
        if !planned.get("version").is_known() {
            let summary = client.set_runbook(&name(&planned)?, &known_source(&planned)?).await?;
            planned.set("version", summary.version);
        }
        Ok(planned)
    }

    async fn delete(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        let provider = call.provider();
        let Some(client) = provider.client_unless_lost(call, state).await? else { return Ok(()) };
        let name = name(state)?;
        let created = CREATED.lock().await;
        if created.contains(name.as_str()) {
            return Ok(());
        }
        match client.delete_runbook(&name).await {
            Err(problem) if problem.code != Code::NotFound => Err(problem.into()),
            _ => Ok(()),
        }
    }

    async fn import(call: &mut Call, id: &str, mut state: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let name = id.parse::<RunbookName>();
        let name = name.map_err(|why| Diagnostic::new("A runbook is imported by its name", why.to_string()))?;
        state.set("id", id);
        state.set("name", id);
        state.set("fleet_id", provider.fleet().await?);
        let found = provider.client()?.runbook(&name).await?;
        state.set("version", found.summary.version);
        set_source(&mut state, found.source);
        Ok(state)
    }
}

fn name(object: &Object) -> Result<RunbookName, Diagnostic> {
    object.require("name", str::parse)
}

async fn find(client: &Client, name: &RunbookName) -> Result<Option<api::Runbook>, Diagnostic> {
    match client.runbook(name).await {
        Err(problem) if problem.code == Code::NotFound => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

/// As the controller would keep it, or None while any of it is unknown. What is known is checked.
fn source(object: &Object) -> Result<Option<Source>, Diagnostic> {
    load(object, Source::load)
}

type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<u8>, String>;
type Load = fn(Format, &[u8], Option<&[Signature]>, ReadFile<'_>) -> Result<(Source, runbook::Runbook), Mistakes>;

fn load(object: &Object, load: Load) -> Result<Option<Source>, Diagnostic> {
    let mut given = FORMATS.into_iter().filter_map(|(name, format)| Some((name, format, object.text(name)?)));
    let all_known = ["script", "toml", "files"].into_iter().all(|name| object.get(name).is_known());
    let (attribute, format, text) = match (given.next(), given.next()) {
        (Some(given), None) => given,
        (None, _) if !object.get("script").is_known() || !object.get("toml").is_known() => return Ok(None),
        _ => {
            let detail =
                "Give one script as `script = file(\"teardown.sh\")`, or steps as `toml = file(\"web.toml\")`.";
            return Err(Diagnostic::new("A runbook takes exactly one of `script` and `toml`", detail));
        }
    };
    if format == Format::Script && !object.map("files").is_empty() {
        return Err(Diagnostic::new("`files` goes only with `toml`", "They are for steps with `file =`.").at("files"));
    }
    let mut read_file = |path: &str| {
        let file = match object.get("files") {
            Value::Map(files) => files.get(path).unwrap_or(&Value::Null),
            whole => whole,
        };
        // Any script can stand in for one that is not known yet.
        let text = if file.is_known() { file.text() } else { Some("true") };
        text.map(Vec::from).ok_or_else(|| "`files` has no entry with this path as its key".to_owned())
    };
    let (source, _) = load(format, text.as_bytes(), None, &mut read_file)
        .map_err(|mistakes| Diagnostic::new("Invalid runbook", mistakes.to_string()).at(attribute))?;
    Ok(all_known.then_some(source))
}

fn known_source(object: &Object) -> Result<Source, Diagnostic> {
    source(object)?.ok_or_else(|| Diagnostic::new("The runbook's text is not known yet", ""))
}

fn set_source(state: &mut Object, source: Source) {
    for (attribute, format) in FORMATS {
        state.set(attribute, (format == source.format).then_some(source.text.as_str()));
    }
    state.set("files", Some(source.files).filter(|files| !files.is_empty()));
}
