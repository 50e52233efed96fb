use std::fmt::Write;

use super::*;
use crate::plugin::{Attribute, Type, Value};

/// It does what its `mood` says, after changing its private bytes.
struct Moody;

impl Moody {
    async fn act(call: &mut Call, object: &Object) -> Result<(), Diagnostic> {
        call.private = b"changed".to_vec();
        call.warn(Diagnostic::new("begun", ""));
        match object.text("mood") {
            Some("fail") => Err(Diagnostic::new("failed", "")),
            Some("panic") => panic!("as asked"),
            Some("hang") => std::future::pending().await,
            _ => Ok(()),
        }
    }
}

impl Resource for Moody {
    const NAME: &str = "moody";
    const SCHEMA: Schema = Schema {
        version: 1,
        description: "",
        attributes: &[
            Attribute::required("mood", Type::String, "").replaces(),
            Attribute::computed("id", Type::String, ""),
        ],
    };

    fn validate(_: &Object) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn plan_destroy(call: &mut Call, _: &Object) -> Result<(), Diagnostic> {
        call.warn(Diagnostic::new("going", ""));
        Ok(())
    }

    async fn create(call: &mut Call, planned: Object) -> Result<Object, Diagnostic> {
        Self::act(call, &planned).await.map(|()| planned)
    }

    async fn read(call: &mut Call, state: Object) -> Result<Option<Object>, Diagnostic> {
        Self::act(call, &state).await.map(|()| None)
    }

    async fn update(call: &mut Call, _: &Object, planned: Object) -> Result<Object, Diagnostic> {
        Self::act(call, &planned).await.map(|()| planned)
    }

    async fn delete(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        Self::act(call, state).await
    }
}

/// Whatever the environment says, `url` leaves it with no controller.
fn service(url: impl Into<Value>) -> Service {
    let service = Service::new(Catalogue::default().resource::<Moody>());
    let mut config = provider::SCHEMA.all_null();
    config.set("url", url);
    assert!(service.configure(&ConfigureRequest { config: Some(encode(Some(&config))) }).diagnostics.is_empty());
    service
}

fn state(mood: &str, id: impl Into<Value>) -> DynamicValue {
    let mut object = Moody::SCHEMA.all_null();
    object.set("mood", mood);
    object.set("id", id);
    encode(Some(&object))
}

fn change(prior: &DynamicValue, wanted: &DynamicValue) -> ChangeRequest {
    let (prior, wanted) = (Some(prior.clone()), Some(wanted.clone()));
    ChangeRequest { type_name: "moody".into(), prior, config: wanted.clone(), wanted, private: b"kept".to_vec() }
}

fn said(diagnostics: &[messages::Diagnostic]) -> Vec<(i32, &str)> {
    diagnostics.iter().map(|it| (it.severity, it.summary.as_str())).collect()
}

#[tokio::test]
async fn a_failure_a_panic_and_a_stop_are_errors_that_leave_the_state_as_it_was() {
    let endings =
        [("fail", "failed"), ("panic", "The lastrites provider has a bug"), ("hang", "Terraform was interrupted")];
    for (mood, error) in endings {
        let (null, old, new) = (encode(None), state(mood, "old"), state(mood, "new"));
        for (prior, planned) in [(&null, &new), (&old, &new), (&old, &null)] {
            let service = service("none");
            let (answer, ()) = tokio::join!(biased; service.apply(change(prior, planned)), async { service.stop() });
            assert_eq!(said(&answer.diagnostics), [(WARNING, "begun"), (ERROR, error)]);
            assert_eq!((answer.state.as_ref(), &answer.private[..]), (Some(prior), &b"kept"[..]));
        }
    }
}

#[tokio::test]
async fn nothing_begins_after_a_stop() {
    let (service, prior) = (service("none"), state("fine", "old"));
    assert_eq!(service.apply(change(&prior, &encode(None))).await.state, Some(encode(None)));
    service.stop();
    let answer = service.apply(change(&prior, &encode(None))).await;
    assert_eq!(
        (said(&answer.diagnostics), answer.state.as_ref()),
        (vec![(ERROR, "Terraform was interrupted")], Some(&prior))
    );
}

#[tokio::test]
async fn with_an_unknown_setting_a_plan_works_a_read_changes_nothing_and_a_delete_fails() {
    let (service, prior) = (service(Value::Unknown), state("fine", "old"));
    let plan = service.plan(change(&encode(None), &state("fine", Value::Null))).await;
    assert_eq!((plan.planned, plan.diagnostics.len()), (Some(state("fine", Value::Unknown)), 0));
    let read =
        service.read(ReadRequest { type_name: "moody".into(), state: Some(prior.clone()), private: vec![] }).await;
    assert_eq!((read.state.as_ref(), read.diagnostics.len()), (Some(&prior), 0));
    let deleted = service.apply(change(&prior, &encode(None))).await;
    assert_eq!(said(&deleted.diagnostics), [(ERROR, "The lastrites provider's `url` is not known yet")]);
}

#[tokio::test]
async fn a_replacement_is_planned_as_a_destroy_too_and_no_change_is_not() {
    let (service, prior) = (service("none"), state("fine", "old"));
    let same = service.plan(change(&prior, &state("fine", Value::Null))).await;
    assert_eq!((same.planned.as_ref(), same.requires_replace.len(), same.diagnostics.len()), (Some(&prior), 0, 0));
    let other = service.plan(change(&prior, &state("other", Value::Null))).await;
    assert_eq!(
        (said(&other.diagnostics), &other.requires_replace),
        (vec![(WARNING, "going")], &vec![Path::to("mood")])
    );
}

#[test]
fn a_state_of_a_newer_provider_is_refused() {
    let upgrade = |version| {
        let raw_state = Some(messages::RawState { json: br#"{"mood": "fine", "id": "old"}"#.to_vec() });
        service("none").upgrade(&UpgradeRequest { type_name: "moody".into(), version, raw_state })
    };
    assert_eq!(upgrade(1).state, Some(state("fine", "old")));
    assert_eq!(said(&upgrade(2).diagnostics), [(ERROR, "This moody was written by a newer lastrites provider")]);
}

#[test]
fn the_schema_changes_only_on_purpose() {
    let SchemaResponse { provider, resources, data_sources, .. } = Service::new(crate::catalogue()).schema();
    let blocks = (provider.into_iter().map(|schema| ("provider".to_owned(), schema)))
        .chain(resources.into_iter().map(|(name, schema)| (format!("resource {name}"), schema)))
        .chain(data_sources.into_iter().map(|(name, schema)| (format!("data {name}"), schema)));
    let mut text = String::new();
    for (title, schema) in blocks {
        let block = schema.block.unwrap();
        writeln!(text, "\n{title}, version {}\n  {}", schema.version, block.description).unwrap();
        for it in block.attributes {
            let flags = [
                (it.required, " required"),
                (it.optional, " optional"),
                (it.computed, " computed"),
                (it.sensitive, " sensitive"),
            ];
            let flags: String = flags.into_iter().filter_map(|(set, word)| set.then_some(word)).collect();
            writeln!(text, "  {}: {}{flags}\n      {}", it.name, it.type_json, it.description).unwrap();
        }
    }
    insta::with_settings!({ prepend_module_to_snapshot => false }, { insta::assert_snapshot!("schema", text.trim()) });
}
