//! `lastrites_runbook`.

use std::collections::BTreeMap;

use lastrites_client::Client;
use lastrites_model::api::{self, Claim, Code, NodeState, Problem};
use lastrites_model::runbook::{self, Format, RunbookErrors, RunbookName, Signature, Source};
use lastrites_model::{decode_text, printable};
use lastrites_terraform_core::verdict::listed;
use tokio::sync::Mutex;

use crate::ownership;
use crate::plugin::{Attribute, Call, Diagnostic, Object, Plan, Resource, Schema, Type, Value};
use crate::provider::FLEET;

const FORMATS: [(&str, Format); 2] = [("script", Format::Script), ("toml", Format::Toml)];
const LET_GO: &str = "Take this resource out of the state with `terraform state rm`, give it another `name`, and set that \
                      as the `runbook` of your guards.";

/// What this apply has done to each name. When a block is renamed or replaced, one resource's delete and
/// another's create come in either order.
static TOUCHED: Mutex<BTreeMap<RunbookName, Touch>> = Mutex::const_new(BTreeMap::new());

#[derive(PartialEq)]
enum Touch {
    Created,
    Deleted,
}

pub(crate) struct Runbook;

impl Resource for Runbook {
    const NAME: &str = "lastrites_runbook";
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "A runbook on the controller. Nodes that have it keep its last version when it is destroyed.",
        attributes: &[
            Attribute::computed("id", Type::String, "Its name, by which it can be imported."),
            Attribute::required(
                "name",
                Type::String,
                "Its name, which no other state may have. Its nodes follow a change.",
            ),
            Attribute::optional("script", Type::String, "The text of a script, as its one step. Give this or `toml`."),
            Attribute::optional("toml", Type::String, "The text of a list of steps. Give this or `script`."),
            Attribute::optional("files", Type::Map, "The text of each file that a step names, by the step's `file`."),
            Attribute::computed("version", Type::Number, "Counts from 1, and rises with each change of the text."),
            Attribute::computed("owner", Type::String, "Marks it on the controller as this resource's."),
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
        if plan.changes("name") {
            plan.planned.set("id", Value::Unknown);
        }
        if !plan.planned.is_known() || source(&plan.planned) != source(plan.prior) {
            // Not in `validate`, or a runbook that an earlier release took would stop every plan and destroy.
            load(plan.config, Source::load_new)?;
            plan.planned.set("version", Value::Unknown);
            if plan.prior.get("owner").is_null() {
                plan.planned.set("owner", Value::Unknown);
            }
        }
        Ok(())
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let (client, name, source) = (provider.client()?, name(&planned)?, known_source(&planned)?);
        planned.set("id", name.as_str());
        planned.set("fleet_id", provider.fleet().await?);
        let mut touched = TOUCHED.lock().await;
        let existing = find(client, &name).await?.map(|existing| existing.summary);
        match touched.get(&name) {
            Some(Touch::Created) => {
                return Err(Diagnostic::new(format!("Two resources have the runbook {name}"), "Rename one.").at("name"));
            }
            Some(Touch::Deleted) if existing.is_none() => {}
            _ => ownership::require_name(&provider, &name, existing.as_ref()).await?,
        }
        let (owner, previous_owner) = (ownership::new_owner(), existing.and_then(|existing| existing.owner));
        planned.set("owner", owner.as_str());
        let claim = Claim { owner: Some(owner), previous_owner, previous_name: None };
        planned.set("version", client.claim_runbook(&name, &source, &claim).await?.version);
        touched.insert(name, Touch::Created);
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let provider = call.provider();
        let Some(client) = provider.client_unless_lost(call, &state).await? else { return Ok(Some(state)) };
        let name = name(&state)?;
        let Some(api::Runbook { summary, source: found, .. }) = find(client, &name).await? else { return Ok(None) };
        if summary.owner.as_ref().is_some_and(|owner| state.text("owner") != Some(owner.as_str())) {
            let summary = format!("Runbook {name} is managed by another Terraform resource");
            call.warn(Diagnostic::new(summary, "Its edits run on the nodes that have it.").and(LET_GO));
            return Ok(Some(state));
        }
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
        if planned.get("version").is_known() {
            return Ok(planned);
        }
        let (old, new, owner) = (name(prior)?, name(&planned)?, prior.parse("owner", str::parse)?);
        if owner.is_none() {
            ownership::require_unshared(&provider, &old).await?;
        }
        if new != old {
            provider.before_runbook_goes(call).await?;
            let existing = find(client, &new).await?.map(|existing| existing.summary);
            if existing.as_ref().is_none_or(|existing| owner.is_none() || existing.owner != owner) {
                ownership::require_name(&provider, &new, existing.as_ref()).await?;
            }
        }
        let owner = owner.unwrap_or_else(ownership::new_owner);
        planned.set("id", new.as_str());
        planned.set("owner", owner.as_str());
        let claim = Claim { owner: Some(owner), previous_owner: None, previous_name: Some(old) };
        let summary = client.claim_runbook(&new, &known_source(&planned)?, &claim).await;
        planned.set("version", summary.map_err(if_owned_elsewhere)?.version);
        Ok(planned)
    }

    async fn delete(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        let provider = call.provider();
        let Some(client) = provider.client_unless_lost(call, state).await? else { return Ok(()) };
        let (name, owner) = (name(state)?, state.parse("owner", str::parse)?);
        provider.before_runbook_goes(call).await?;
        let mut touched = TOUCHED.lock().await;
        let is_succeeded = ownership::verdict(&provider, &name).await.is_some_and(|verdict| verdict.comes);
        if is_succeeded || touched.contains_key(&name) {
            return Ok(());
        }
        let Some(existing) = find(client, &name).await? else { return Ok(()) };
        if owner.is_none() && existing.summary.owner.is_none() {
            ownership::require_unshared(&provider, &name).await?;
        }
        let claim = Claim { owner: Some(owner.unwrap_or_else(ownership::new_owner)), ..Claim::default() };
        match client.delete_claimed_runbook(&name, &claim).await {
            Ok(last) if last.node_count > 0 => {
                let users = listed(&ownership::users(client, &name).await?.iter().collect::<Vec<_>>());
                let detail = format!("Version {} stays with {users}.", last.version);
                call.warn(Diagnostic::new(format!("Runbook {name} was deleted while nodes use it"), detail));
            }
            Err(problem) if problem.code == Code::Conflict => {
                call.warn(Diagnostic::from(problem).and("It stays on the controller, and only leaves this state."));
                return Ok(());
            }
            Err(problem) if problem.code != Code::NotFound => return Err(problem.into()),
            _ => {}
        }
        touched.insert(name, Touch::Deleted);
        Ok(())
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
        state.set("owner", found.summary.owner.unwrap_or_else(ownership::new_owner).as_str());
        set_source(&mut state, found.source);
        Ok(state)
    }
}

fn if_owned_elsewhere(problem: Problem) -> Diagnostic {
    match problem.code {
        Code::Conflict => Diagnostic::from(problem).and(LET_GO),
        _ => problem.into(),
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
type Load = fn(Format, &[u8], Option<&[Signature]>, ReadFile<'_>) -> Result<(Source, runbook::Runbook), RunbookErrors>;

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
