//! The `provider` block, and the controller that it names. Configuring dials nothing.

use std::time::{Duration, Instant};

use lastrites_client::{Client, Config, Explicit, NodeIdentifier};
use lastrites_model::api::{ControllerInfo, Problem};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::{Secret, parse_duration, printable};
use lastrites_terraform_core::verdict::Waivers;
use lastrites_terraform_core::verdict_file::read_plan_variable;
use tokio::sync::Mutex;

use crate::oversight::Oversight;
use crate::plugin::{Attribute, Call, Diagnostic, Object, Schema, Type, Value};

/// Every resource has it, and [`Provider::client_of`] checks it.
pub(crate) const FLEET: Attribute = Attribute::computed(
    "fleet_id",
    Type::String,
    "The id of the controller's database. A controller with another one is refused.",
);

pub(crate) const SCHEMA: Schema = Schema {
    version: 0,
    description: "Runs a host's teardown before Terraform destroys the host.",
    attributes: &[
        Attribute::optional(
            "url",
            Type::String,
            "The controller's HTTPS address. By default `LASTRITES_URL`, or that in the file of `LASTRITES_CONFIG`.",
        ),
        Attribute::optional(
            "api_key",
            Type::String,
            "By default `LASTRITES_API_KEY`, or that in the file of `LASTRITES_CONFIG`.",
        )
        .sensitive(),
        Attribute::optional(
            "ca_pem",
            Type::String,
            "The controller's CA. By default that in the file of `LASTRITES_CA_FILE` or `LASTRITES_CONFIG`.",
        ),
        Attribute::optional(
            "if_unreachable",
            Type::String,
            "`fail`, or `skip` to pass over the steps of a node that does not connect. It wins over the runbook.",
        ),
        Attribute::optional(
            "wait",
            Type::String,
            "How long a guard or a hook waits for its node to connect, such as `30s`. It wins over their own.",
        ),
        Attribute::optional(
            "skip_nodes",
            Type::Set,
            "Ids of nodes, instances or hooks. Their guards and hooks go with nothing run, and need no controller.",
        ),
        Attribute::optional(
            "tear_down_nodes",
            Type::Set,
            "Ids of nodes, instances or hooks. Their guards and hooks run when they go, unless the plan spares them.",
        ),
        Attribute::optional(
            "read_plan",
            Type::Bool,
            "If false, Terraform is not run again to learn the plan, and a guard that goes tears its node down even if \
             its host stays. By default `LASTRITES_READ_PLAN`, or true.",
        ),
        Attribute::optional(
            "require_gate",
            Type::Bool,
            "Refuse to destroy a guard or a hook unless `lastrites terraform` has vouched for it.",
        ),
    ],
};

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) if_unreachable: Option<IfUnreachable>,
    pub(crate) wait: Option<Duration>,
    pub(crate) require_gate: bool,
    pub(crate) read_plan: bool,
    pub(crate) waivers: Waivers,
}

pub(crate) struct Provider {
    /// What is unknown counts as left out.
    pub(crate) settings: Settings,
    pub(crate) oversight: Oversight,
    /// Of its configuration.
    digest: String,
    known: bool,
    client: Result<Client, Diagnostic>,
    /// The last answer of the controller about itself, and when it came.
    answer: Mutex<Option<(Instant, Result<ControllerInfo, Problem>)>>,
}

impl Settings {
    fn read(config: &Object) -> Result<Self, Vec<Diagnostic>> {
        let if_unreachable = config.parse("if_unreachable", str::parse);
        let ids = |name: &'static str| {
            let (ids, invalid) =
                (config.list(name), |why| Diagnostic::new(format!("Invalid id in `{name}`"), why).at(name));
            ids.iter().try_for_each(|id| id.parse::<NodeIdentifier>().map(drop)).map_err(invalid).map(|()| ids)
        };
        let require_gate = *config.get("require_gate") == Value::Bool(true);
        let read_plan = match config.get("read_plan") {
            Value::Bool(given) => Ok(*given),
            _ => read_plan_variable().map(|given| given.unwrap_or(true)).map_err(Diagnostic::from),
        };
        match (
            if_unreachable,
            config.parse("wait", parse_duration),
            ids("skip_nodes"),
            ids("tear_down_nodes"),
            read_plan,
        ) {
            (Ok(if_unreachable), Ok(wait), Ok(skip), Ok(tear_down), Ok(read_plan)) => {
                Ok(Self { if_unreachable, wait, require_gate, read_plan, waivers: Waivers { skip, tear_down } })
            }
            (a, b, c, d, e) => Err([a.err(), b.err(), c.err(), d.err(), e.err()].into_iter().flatten().collect()),
        }
    }

    pub(crate) fn skips(&self, state: &Object) -> bool {
        names(&self.waivers.skip, state)
    }

    pub(crate) fn tears_down(&self, state: &Object) -> bool {
        names(&self.waivers.tear_down, state)
    }
}

/// Whether one of these is the id of the node of a guard's or a hook's state, or of that resource alone.
fn names(ids: &[String], state: &Object) -> bool {
    ids.iter().any(|id| ["node_id", "instance_id", "id"].into_iter().any(|name| state.text(name) == Some(id)))
}

impl Provider {
    pub(crate) fn validate(config: &Object) -> Vec<Diagnostic> {
        Settings::read(config).err().unwrap_or_default()
    }

    /// A missing or broken address is no error yet, since `skip_nodes` must work without one.
    pub(crate) fn configure(config: &Object) -> Result<Self, Vec<Diagnostic>> {
        let unknown = SCHEMA.names().find(|name| !config.get(name).is_known());
        let client = match unknown {
            Some(name) => Err(Diagnostic::new(
                format!("The lastrites provider's `{name}` is not known yet"),
                "It comes from a resource that has yet to be applied. Apply that one first, with `-target`.",
            )),
            None => client(config).map_err(|problem| {
                Diagnostic::from(problem).and("The provider block can give `url`, `api_key` and `ca_pem` too.")
            }),
        };
        Ok(Self {
            settings: Settings::read(config)?,
            oversight: Oversight::default(),
            digest: digest(&format!("{config:?}")),
            known: unknown.is_none(),
            client,
            answer: Mutex::new(None),
        })
    }

    /// The same for every process that has the same configuration.
    pub(crate) fn digest(&self) -> &str {
        &self.digest
    }

    /// False in a plan where a setting comes from a resource that has yet to be applied.
    pub(crate) fn is_known(&self) -> bool {
        self.known
    }

    /// Fails if the configuration is unknown, missing or broken. For what exists, use [`Self::client_of`].
    pub(crate) fn client(&self) -> Result<&Client, Diagnostic> {
        self.client.as_ref().map_err(Clone::clone)
    }

    /// The client, if its controller is the one that this state was made on.
    pub(crate) async fn client_of(&self, state: &Object) -> Result<&Client, Diagnostic> {
        let (client, fleet) = (self.client()?, self.fleet().await?);
        match state.text("fleet_id") {
            Some(own) if own == fleet => Ok(client),
            own => Err(Diagnostic::new(
                "This resource was made on another controller",
                format!(
                    "It belongs to {}, but the controller at {} serves {fleet}. Point the provider at \
                     the right controller, or restore that one's database. If that is lost for good, \
                     `terraform state rm` lets go of the resource.",
                    printable(own.unwrap_or("no fleet")),
                    client.url(),
                ),
            )),
        }
    }

    /// For a runbook or a token. While `skip_nodes` is set, one whose controller is lost or another
    /// gives None and a warning, so that it does not keep the guards from going.
    pub(crate) async fn client_unless_lost(
        &self,
        call: &mut Call,
        state: &Object,
    ) -> Result<Option<&Client>, Diagnostic> {
        match self.client_of(state).await {
            Err(error) if !self.settings.waivers.skip.is_empty() => {
                call.warn(
                    error.and("Since `skip_nodes` is set, Terraform goes on, and changes nothing on the controller."),
                );
                Ok(None)
            }
            client => client.map(Some),
        }
    }

    /// What a new resource keeps in [`FLEET`].
    pub(crate) async fn fleet(&self) -> Result<String, Diagnostic> {
        Ok(self.controller().await?.fleet_id.to_string())
    }

    /// A success is kept. A failure is shared only with those who waited for it, so that they do not
    /// time out one after the other.
    pub(crate) async fn controller(&self) -> Result<ControllerInfo, Diagnostic> {
        let (client, asked_at) = (self.client()?, Instant::now());
        let mut last = self.answer.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(at, answer)| answer.is_ok() || *at > asked_at) {
            return Ok(answer.clone()?);
        }
        let answer = client.controller().await;
        *last = Some((Instant::now(), answer.clone()));
        Ok(answer?)
    }
}

pub(crate) fn digest(text: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    hex::encode(&hash.as_ref()[..12])
}

fn client(config: &Object) -> Result<Client, Problem> {
    let given = |name| config.text(name).map(str::to_owned);
    let api_key = given("api_key").map(Secret::new);
    Client::new(Config::load_under(Explicit { url: given("url"), api_key, ca_pem: given("ca_pem") })?)
}
