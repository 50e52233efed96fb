//! `lastrites_runbook`: a runbook on the controller that one Terraform resource owns.

use std::collections::BTreeMap;

use lastrites_client::Client;
use lastrites_model::api::{self, Claim, Code, Problem};
use lastrites_model::runbook::{self, Format, RunbookErrors, RunbookName, Signature, Source};
use lastrites_model::{decode_text, printable};
use lastrites_terraform_core::fleet::{describe_nodes, may_be_tearing_down};
use lastrites_terraform_core::provider_contract::records;
use tokio::sync::Mutex;

use super::ownership;
use crate::plugin::{Attribute, Diagnostic, Object, PlannedChange, Resource, Schema, Type, Value};
use crate::provider::{Call, FLEET, NAMESPACE, Provider};

const FORMATS: [(&str, Format); 2] = [("script", Format::Script), ("toml", Format::Toml)];
const RELEASE_ADVICE: &str = "Remove this resource from the state with `terraform state rm`, give it another `name`, \
                              and set that name as the `runbook` of your guards.";

/// What this apply has done to each runbook name. When a block is renamed or replaced, the delete of one resource and
/// the create of another can come in either order.
static TOUCHED: Mutex<BTreeMap<RunbookName, Touch>> = Mutex::const_new(BTreeMap::new());

#[derive(PartialEq)]
enum Touch {
    Created,
    Deleted,
}

pub(super) struct Runbook;

impl Resource<Provider> for Runbook {
    const NAME: &str = records::RUNBOOK;
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "A runbook on the controller. Every change is applied in place and reaches running nodes. If one \
                      apply edits the runbook and removes a host, the new text is set before the teardown, so the \
                      text must be known during the plan. A change outside Terraform shows as drift, except while a \
                      node with this runbook is being torn down. A runbook has one owner, so creating a runbook that \
                      already exists fails. If the runbook is destroyed, its nodes keep its last version. Changes \
                      require the `maintainer` role. Import id: the runbook's name, as in `terraform import \
                      lastrites_runbook.web web`.",
        attributes: &[
            Attribute::computed("id", Type::String, "The runbook's name, which is also its import id."),
            Attribute::required(
                "name",
                Type::String,
                "The runbook's name. It must be unique in the namespace, so give each state its own names. A change \
                 renames the runbook in place, and its nodes and tokens follow.",
            ),
            Attribute::optional(
                "script",
                Type::String,
                "The text of a script that is the runbook's only step, such as `file(\"teardown.sh\")`. Set exactly \
                 one of `script` and `toml`. A change is applied in place.",
            ),
            Attribute::optional(
                "toml",
                Type::String,
                "The text of a runbook in TOML, which is a list of steps, such as `file(\"web.toml\")`. Set exactly \
                 one of `script` and `toml`. A change is applied in place.",
            ),
            Attribute::optional(
                "files",
                Type::Map,
                "The files that steps in `toml` refer to with `file =`, as a map from that path to the file's text. \
                 It cannot be used with `script`. A change is applied in place.",
            ),
            Attribute::computed(
                "version",
                Type::Number,
                "The runbook's version. It starts at 1, and increases with each change of the text.",
            ),
            Attribute::computed(
                "owner",
                Type::String,
                "A value that marks the runbook on the controller as owned by this resource. For a runbook that the \
                 first release created, it is null until the first change.",
            ),
            FLEET,
            NAMESPACE,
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

    fn plan_update(_call: &mut Call, plan: &mut PlannedChange<'_>) -> Result<(), Diagnostic> {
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
            // This check is not in `validate`, where a runbook that an earlier release accepted would stop every plan
            // and destroy.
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
        provider.record_location(&mut planned).await?;
        let mut touched = TOUCHED.lock().await;
        let existing = find(client, &name).await?.map(|existing| existing.summary);
        match touched.get(&name) {
            Some(Touch::Created) => {
                return Err(Diagnostic::new(
                    format!("Two resources have the runbook name {name}"),
                    "Rename one of them.",
                )
                .at("name"));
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
            call.warn(
                Diagnostic::new(summary, "That resource's edits run on the nodes that use the runbook.")
                    .and(RELEASE_ADVICE),
            );
            return Ok(Some(state));
        }
        if known_source(&state).ok().as_ref() != Some(&found) {
            let nodes = client.nodes(None).await?;
            if let Some(node) = nodes.iter().find(|node| node.runbook == name && may_be_tearing_down(node)) {
                call.warn(Diagnostic::new(
                    format!("Runbook {name} was changed outside Terraform, and the change is kept for now"),
                    format!(
                        "The teardown of {} ({}) has not finished, and may need version {}. Once it has finished, \
                         Terraform will plan to restore its own text, so copy the change into the configuration.",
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
        // If the version is known, only the text's encoding or line endings have changed.
        if planned.get("version").is_known() {
            return Ok(planned);
        }
        let (old, new, owner) = (name(prior)?, name(&planned)?, prior.parse("owner", str::parse)?);
        if owner.is_none() {
            ownership::require_unshared(&provider, &old).await?;
        }
        if new != old {
            provider.before_runbook_removal(call).await?;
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
        provider.before_runbook_removal(call).await?;
        let mut touched = TOUCHED.lock().await;
        let has_successor = ownership::verdict(&provider, &name).await.is_some_and(|verdict| verdict.is_created);
        if has_successor || touched.contains_key(&name) {
            return Ok(());
        }
        let Some(existing) = find(client, &name).await? else { return Ok(()) };
        if owner.is_none() && existing.summary.owner.is_none() {
            ownership::require_unshared(&provider, &name).await?;
        }
        let claim = Claim { owner: Some(owner.unwrap_or_else(ownership::new_owner)), ..Claim::default() };
        match client.delete_claimed_runbook(&name, &claim).await {
            Ok(last) if last.node_count > 0 => {
                let users = describe_nodes(&ownership::users(client, &name).await?.iter().collect::<Vec<_>>());
                let detail = format!("These nodes keep version {}: {users}.", last.version);
                call.warn(Diagnostic::new(format!("Runbook {name} was deleted while nodes use it"), detail));
            }
            Err(problem) if problem.code == Code::Conflict => {
                call.warn(
                    Diagnostic::from(problem)
                        .and("The runbook stays on the controller, and is only removed from this state."),
                );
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
        provider.record_location(&mut state).await?;
        let found = provider.client()?.runbook(&name).await?;
        state.set("version", found.summary.version);
        state.set("owner", found.summary.owner.unwrap_or_else(ownership::new_owner).as_str());
        set_source(&mut state, found.source);
        Ok(state)
    }
}

fn if_owned_elsewhere(problem: Problem) -> Diagnostic {
    match problem.code {
        Code::Conflict => Diagnostic::from(problem).and(RELEASE_ADVICE),
        _ => problem.into(),
    }
}

fn name(object: &Object) -> Result<RunbookName, Diagnostic> {
    object.require("name", str::parse)
}

async fn find(client: &Client, name: &RunbookName) -> Result<Option<api::Runbook>, Diagnostic> {
    match client.runbook(name).await {
        Err(problem) if problem.code == Code::NotFound => Ok(None),
        response => Ok(Some(response?)),
    }
}

/// The source as the controller would store it, or None if any part is unknown. The known parts are validated.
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
        return Err(Diagnostic::new(
            "`files` can only be used with `toml`",
            "The files are for steps that have `file =`. Remove `files`, or use `toml`.",
        )
        .at("files"));
    }
    let mut read_file = |path: &str| {
        let file = match object.get("files") {
            Value::Map(files) => files.get(path).unwrap_or(&Value::Null),
            whole => whole,
        };
        // Any valid script can stand in for a file that is not known yet.
        let text = if file.is_known() { file.text() } else { Some("true") };
        text.map(Vec::from).ok_or_else(|| "`files` has no entry with this path as its key".to_owned())
    };
    let (source, _) = load(format, text.as_bytes(), None, &mut read_file)
        .map_err(|errors| Diagnostic::new("Invalid runbook", errors.to_string()).at(attribute))?;
    Ok(all_known.then_some(source))
}

fn known_source(object: &Object) -> Result<Source, Diagnostic> {
    source(object)?.ok_or_else(|| {
        Diagnostic::new(
            "The runbook's text is not known yet",
            "First apply the resources that the text comes from, with `-target`.",
        )
    })
}

fn set_source(state: &mut Object, source: Source) {
    for (attribute, format) in FORMATS {
        state.set(attribute, (format == source.format).then_some(source.text.as_str()));
    }
    state.set("files", Some(source.files).filter(|files| !files.is_empty()));
}
