//! Tests of the protocol's guarantees, with a fake provider and a fake resource.

use super::*;
use crate::plugin::{Attribute, Type, Value};

type Call = super::Call<FakeProvider>;

struct FakeProvider {
    is_known: bool,
}

impl Plugin for FakeProvider {
    const SCHEMA: Schema =
        Schema { version: 0, description: "", attributes: &[Attribute::optional("url", Type::String, "")] };

    fn validate(_: &Object) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn configure(config: &Object) -> Result<Self, Vec<Diagnostic>> {
        Ok(Self { is_known: config.is_known() })
    }

    fn is_known(&self) -> bool {
        self.is_known
    }

    fn check_usable(&self) -> Result<(), Diagnostic> {
        Err(Diagnostic::new("unusable", ""))
    }

    fn on_existing_resource(&self) {}

    async fn before_plan(&self, _: &mut Call) -> Result<(), Diagnostic> {
        Ok(())
    }
}

/// Changes its private data, and then does what its `behaviour` attribute says.
struct FakeResource;

impl FakeResource {
    async fn act(call: &mut Call, object: &Object) -> Result<(), Diagnostic> {
        call.private = b"changed".to_vec();
        call.warn(Diagnostic::new("started", ""));
        match object.text("behaviour") {
            Some("fail") => Err(Diagnostic::new("failed", "")),
            Some("panic") => panic!("the test requested a panic"),
            Some("hang") => std::future::pending().await,
            _ => Ok(()),
        }
    }
}

impl Resource<FakeProvider> for FakeResource {
    const NAME: &str = "fake";
    const SCHEMA: Schema = Schema {
        version: 1,
        description: "",
        attributes: &[
            Attribute::required("behaviour", Type::String, "").replaces(),
            Attribute::computed("id", Type::String, ""),
        ],
    };

    fn validate(_: &Object) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn plan_destroy(call: &mut Call, _: &Object) -> Result<(), Diagnostic> {
        call.warn(Diagnostic::new("destroying", ""));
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

fn service(url: impl Into<Value>) -> Service<FakeProvider> {
    let service = Service::new(Catalogue::new().resource::<FakeResource>());
    let mut config = FakeProvider::SCHEMA.all_null();
    config.set("url", url);
    assert!(service.configure(&ConfigureRequest { config: Some(encode(Some(&config))) }).diagnostics.is_empty());
    service
}

fn state(behaviour: &str, id: impl Into<Value>) -> DynamicValue {
    let mut object = FakeResource::SCHEMA.all_null();
    object.set("behaviour", behaviour);
    object.set("id", id);
    encode(Some(&object))
}

fn change(prior: &DynamicValue, wanted: &DynamicValue) -> ChangeRequest {
    let (prior, wanted) = (Some(prior.clone()), Some(wanted.clone()));
    ChangeRequest { type_name: "fake".into(), prior, config: wanted.clone(), wanted, private: b"kept".to_vec() }
}

/// Asserts the severity of each diagnostic, and a term in its summary.
#[track_caller]
fn assert_diagnostics(diagnostics: &[messages::Diagnostic], expected: &[(i32, &str)]) {
    let matches = |(it, (severity, term)): (&messages::Diagnostic, &(i32, &str))| {
        it.severity == *severity && it.summary.contains(term)
    };
    assert!(diagnostics.len() == expected.len() && diagnostics.iter().zip(expected).all(matches), "{diagnostics:?}");
}

#[tokio::test]
async fn a_failure_a_panic_and_a_stop_are_errors_that_leave_the_state_unchanged() {
    for (behaviour, error) in [("fail", "failed"), ("panic", "bug"), ("hang", "interrupted")] {
        let (null, old, new) = (encode(None), state(behaviour, "old"), state(behaviour, "new"));
        for (prior, planned) in [(&null, &new), (&old, &new), (&old, &null)] {
            let service = service("none");
            let (response, ()) = tokio::join!(biased; service.apply(change(prior, planned)), async { service.stop() });
            assert_diagnostics(&response.diagnostics, &[(WARNING, "started"), (ERROR, error)]);
            assert_eq!((response.state.as_ref(), &response.private[..]), (Some(prior), &b"kept"[..]));
        }
    }
}

#[tokio::test]
async fn nothing_starts_after_a_stop() {
    let (service, prior) = (service("none"), state("fine", "old"));
    assert_eq!(service.apply(change(&prior, &encode(None))).await.state, Some(encode(None)));
    service.stop();
    let response = service.apply(change(&prior, &encode(None))).await;
    assert_diagnostics(&response.diagnostics, &[(ERROR, "interrupted")]);
    assert_eq!(response.state.as_ref(), Some(&prior));
}

#[tokio::test]
async fn with_an_unknown_setting_a_plan_works_a_read_changes_nothing_and_a_delete_fails() {
    let (service, prior) = (service(Value::Unknown), state("fine", "old"));
    let plan = service.plan(change(&encode(None), &state("fine", Value::Null))).await;
    assert_eq!((plan.planned, plan.diagnostics.len()), (Some(state("fine", Value::Unknown)), 0));
    let read =
        service.read(ReadRequest { type_name: "fake".into(), state: Some(prior.clone()), private: vec![] }).await;
    assert_eq!((read.state.as_ref(), read.diagnostics.len()), (Some(&prior), 0));
    let deleted = service.apply(change(&prior, &encode(None))).await;
    assert_diagnostics(&deleted.diagnostics, &[(ERROR, "unusable")]);
}

#[tokio::test]
async fn a_replacement_is_planned_as_a_destroy_too_and_no_change_is_not() {
    let (service, prior) = (service("none"), state("fine", "old"));
    let same = service.plan(change(&prior, &state("fine", Value::Null))).await;
    assert_eq!((same.planned.as_ref(), same.requires_replace.len(), same.diagnostics.len()), (Some(&prior), 0, 0));
    let other = service.plan(change(&prior, &state("other", Value::Null))).await;
    assert_diagnostics(&other.diagnostics, &[(WARNING, "destroying")]);
    assert_eq!(other.requires_replace, [Path::to("behaviour")]);
}

#[test]
fn a_state_of_a_newer_provider_is_refused() {
    let upgrade = |version| {
        let raw_state = Some(messages::RawState { json: br#"{"behaviour": "fine", "id": "old"}"#.to_vec() });
        service("none").upgrade(&UpgradeRequest { type_name: "fake".into(), version, raw_state })
    };
    assert_eq!(upgrade(1).state, Some(state("fine", "old")));
    assert_diagnostics(&upgrade(2).diagnostics, &[(ERROR, "newer")]);
}
