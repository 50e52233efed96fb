//! The configured provider: its `settings`, its client for the controller, and its `plan_checks`. Configuring the
//! provider does not connect to anything.

mod plan_checks;
mod settings;

use std::time::Instant;

use lastrites_client::{Client, Config, ConfigOverrides};
use lastrites_model::api::{Code, ControllerInfo, NamespaceName, Problem};
use lastrites_model::{Secret, printable};
use tokio::sync::Mutex;

use self::plan_checks::PlanChecks;
pub(crate) use self::plan_checks::is_under_gate;
pub(crate) use self::settings::Settings;
use crate::plugin::{self, Attribute, Diagnostic, Object, Plugin, Schema, Type};

pub(crate) type Call = plugin::Call<Provider>;

/// Every resource has this attribute, and [`Provider::client_of`] checks it.
pub(crate) const FLEET: Attribute = Attribute::computed(
    "fleet_id",
    Type::String,
    "The id of the controller's database when the resource was created. Against a controller with another database, \
     the resource fails with an error. It is never reported as deleted.",
);

/// Every resource has this attribute too.
pub(crate) const NAMESPACE: Attribute = Attribute::computed(
    "namespace",
    Type::String,
    "The namespace that the resource was created in. In any other namespace, the resource fails with an error. Null \
     for a resource that is older than namespaces, which is in `default`.",
);

pub(crate) struct Provider {
    /// A setting whose value is unknown counts as omitted.
    pub(crate) settings: Settings,
    plan_checks: PlanChecks,
    /// Equal in every process that has the same configuration.
    configuration_digest: String,
    /// False in a plan where a setting comes from a resource that has not been applied yet.
    is_known: bool,
    client: Result<Client, Diagnostic>,
    /// The controller's last response about itself, and when that arrived.
    controller_info: Mutex<Option<(Instant, Result<ControllerInfo, Problem>)>>,
}

impl Plugin for Provider {
    const SCHEMA: Schema = settings::SCHEMA;

    fn validate(config: &Object) -> Vec<Diagnostic> {
        Settings::read(config).err().unwrap_or_default()
    }

    /// A missing or invalid address is not an error yet, because `skip_nodes` must work without one.
    fn configure(config: &Object) -> Result<Self, Vec<Diagnostic>> {
        let unknown = Self::SCHEMA.names().find(|name| !config.get(name).is_known());
        let client = match unknown {
            Some(name) => Err(Diagnostic::new(
                format!("The lastrites provider's `{name}` is not known yet"),
                "It comes from a resource that has not been applied yet. Apply that resource first, with `-target`.",
            )),
            None => client(config).map_err(|problem| {
                Diagnostic::from(problem).and("You can also set `url`, `api_key` and `ca_pem` in the provider block.")
            }),
        };
        Ok(Self {
            settings: Settings::read(config)?,
            plan_checks: PlanChecks::default(),
            configuration_digest: digest(&format!("{config:?}")),
            is_known: unknown.is_none(),
            client,
            controller_info: Mutex::new(None),
        })
    }

    fn is_known(&self) -> bool {
        self.is_known
    }

    fn check_usable(&self) -> Result<(), Diagnostic> {
        self.client().map(drop)
    }

    fn on_existing_resource(&self) {
        self.note_state();
    }

    async fn before_plan(&self, call: &mut Call) -> Result<(), Diagnostic> {
        self.check_plan(call).await
    }
}

impl Provider {
    /// Fails if the configuration is unknown, missing or invalid. For an existing resource, use [`Self::client_of`].
    pub(crate) fn client(&self) -> Result<&Client, Diagnostic> {
        self.client.as_ref().map_err(Clone::clone)
    }

    /// Returns the client, if its controller and namespace are those that the resource was created in.
    pub(crate) async fn client_of(&self, state: &Object) -> Result<&Client, Diagnostic> {
        let (client, ControllerInfo { fleet_id: fleet, namespace, .. }) = (self.client()?, self.controller().await?);
        let own_namespace = state.parse("namespace", str::parse::<NamespaceName>)?.unwrap_or_default();
        match state.text("fleet_id") {
            Some(own) if own == fleet.as_str() && own_namespace == namespace => Ok(client),
            Some(own) if own == fleet.as_str() => Err(Diagnostic::new(
                "This resource is in another namespace",
                format!(
                    "It is in {own_namespace}, but the provider uses {namespace}. A resource cannot move. Use a key for \
                     its namespace, and set in the provider block:\n  namespace = \"{own_namespace}\""
                ),
            )),
            own => Err(Diagnostic::new(
                "This resource was made on another controller",
                format!(
                    "It belongs to {}, but the controller at {} serves {fleet}. Point the provider at the right \
                     controller, or restore that controller's database. If the database is permanently lost, remove \
                     the resource with `terraform state rm`.",
                    printable(own.unwrap_or("no fleet")),
                    client.url(),
                ),
            )),
        }
    }

    /// For a runbook or a token. While `skip_nodes` is set, a lost or different controller gives None and a warning, so
    /// that the resource does not block the destruction of the guards.
    pub(crate) async fn client_unless_lost(
        &self,
        call: &mut Call,
        state: &Object,
    ) -> Result<Option<&Client>, Diagnostic> {
        match self.client_of(state).await {
            Err(error) if !self.settings.overrides.skip.is_empty() => {
                call.warn(
                    error.and("Since `skip_nodes` is set, Terraform continues, and changes nothing on the controller."),
                );
                Ok(None)
            }
            client => client.map(Some),
        }
    }

    /// Sets [`FLEET`] and [`NAMESPACE`] on a new resource.
    pub(crate) async fn record_location(&self, state: &mut Object) -> Result<(), Diagnostic> {
        let controller = self.controller().await?;
        state.set("fleet_id", controller.fleet_id.as_str());
        state.set("namespace", controller.namespace.as_str());
        Ok(())
    }

    /// A success is cached. A failure is shared only with the callers that were already waiting, so that they do not
    /// time out one after the other.
    pub(crate) async fn controller(&self) -> Result<ControllerInfo, Diagnostic> {
        let (client, requested_at) = (self.client()?, Instant::now());
        let mut last = self.controller_info.lock().await;
        if let Some((_, response)) = last.as_ref().filter(|(at, response)| response.is_ok() || *at > requested_at) {
            return response.clone().map_err(explain_outage);
        }
        let response = client.controller().await;
        *last = Some((Instant::now(), response.clone()));
        response.map_err(explain_outage)
    }
}

fn explain_outage(problem: Problem) -> Diagnostic {
    let remedy = "To plan without the controller, run:\n  terraform plan -refresh=false";
    let is_outage = problem.code == Code::ControllerUnreachable;
    Diagnostic::from(problem).and(if is_outage { remedy } else { "" })
}

pub(crate) fn digest(text: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    hex::encode(&hash.as_ref()[..12])
}

fn client(config: &Object) -> Result<Client, Problem> {
    let given = |name| config.text(name).map(str::to_owned);
    let api_key = given("api_key").map(Secret::new);
    Client::new(Config::load_with_overrides(ConfigOverrides {
        url: given("url"),
        api_key,
        ca_pem: given("ca_pem"),
        namespace: given("namespace"),
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin::Value;

    #[test]
    fn an_unknown_setting_makes_the_provider_unusable_and_is_named_in_the_error() {
        let mut config = Provider::SCHEMA.all_null();
        config.set("url", Value::Unknown);
        let provider = Provider::configure(&config).unwrap();
        assert!(!provider.is_known());
        assert!(format!("{:?}", provider.check_usable().unwrap_err()).contains("`url`"));
    }
}
