//! The schema of the `provider` block, and the settings that are read from it.

use std::time::Duration;

use lastrites_client::NodeIdentifier;
use lastrites_model::parse_duration;
use lastrites_model::runbook::IfUnreachable;
use lastrites_terraform_core::evaluation::NodeOverrides;
use lastrites_terraform_core::provider_contract::read_plan_variable;

use crate::plugin::{Attribute, Diagnostic, Object, Schema, Type, Value};

pub(super) const SCHEMA: Schema = Schema {
    version: 0,
    description: "Runs a host's teardown before Terraform destroys the host. The block is optional. Without it, the \
                  provider finds the controller as the `lastrites` command does: from environment variables, and then \
                  from the configuration file. That file is the one that `LASTRITES_CONFIG` names, or else \
                  `lastrites/config.toml` under `$XDG_CONFIG_HOME` or `~/.config`. While a setting is unknown, as \
                  when the controller is created in the same apply, a plan works and does not connect to the \
                  controller.",
    attributes: &[
        Attribute::optional(
            "url",
            Type::String,
            "The controller's `https://` address. Default: the environment variable `LASTRITES_URL`, or else `url` in \
             the configuration file.",
        ),
        Attribute::optional(
            "api_key",
            Type::String,
            "The API key for the controller. Default: the environment variable `LASTRITES_API_KEY`, or else `api_key` \
             in the configuration file, or else a key in exchange for the CI job's ID token.",
        )
        .sensitive(),
        Attribute::optional(
            "ca_pem",
            Type::String,
            "The only CA certificate to trust for the controller, as PEM text. Default: the file that the environment \
             variable `LASTRITES_CA_FILE` names, or else `ca_pem` or `ca_file` in the configuration file, or else the \
             system's CAs.",
        ),
        Attribute::optional(
            "namespace",
            Type::String,
            "The namespace of every resource. Default: the environment variable `LASTRITES_NAMESPACE`, or else \
             `namespace` in the configuration file, or else the namespace that the API key belongs to.",
        ),
        Attribute::optional(
            "if_unreachable",
            Type::String,
            "What to do if a node is still offline after `wait`: `fail`, or `skip` to skip the node's steps and run \
             only the controller's. `skip` also confirms that a host which Terraform cannot find is already \
             destroyed. It applies to every node. Default: the runbook's setting. The gate's `--if-unreachable` \
             overrides it.",
        ),
        Attribute::optional(
            "wait",
            Type::String,
            "How long destroying a guard or a hook waits for a node that is offline, such as `30s` or `0`. It applies \
             to every node. Default: the `wait` of each guard or hook. The gate's `--wait` overrides it.",
        ),
        Attribute::optional(
            "skip_nodes",
            Type::Set,
            "Node ids or instance ids whose guards and hooks are destroyed with a warning and without running \
             anything. The `id` of a hook skips only that hook, and the `id` of a host declares that it is not a node \
             in another namespace. This needs no controller, and overrides \
             `require_gate`. While the set is not empty, runbooks and tokens whose controller is lost also cause only \
             a warning. Default: empty.",
        ),
        Attribute::optional(
            "tear_down_nodes",
            Type::Set,
            "Node ids, instance ids or hook ids whose guards and hooks run when they are destroyed, unless the plan \
             shows that they should not. Use it if the provider cannot get the plan, or cannot find a guard's host \
             in it. Default: empty.",
        ),
        Attribute::optional(
            "read_plan",
            Type::Bool,
            "Whether the provider runs Terraform a second time to find out which hosts the plan removes. If `false`, \
             every guard that is destroyed tears its node down, even if its host stays. Default: the environment \
             variable `LASTRITES_READ_PLAN`, or else `true`.",
        ),
        Attribute::optional(
            "require_gate",
            Type::Bool,
            "If `true`, destroying a guard or a hook fails unless the gate (`lastrites terraform apply` or `destroy`) \
             has approved it. A plan only warns. Default: `false`.",
        ),
    ],
};

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) if_unreachable: Option<IfUnreachable>,
    pub(crate) wait: Option<Duration>,
    pub(crate) require_gate: bool,
    pub(crate) read_plan: bool,
    pub(crate) overrides: NodeOverrides,
}

impl Settings {
    pub(super) fn read(config: &Object) -> Result<Self, Vec<Diagnostic>> {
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
                Ok(Self { if_unreachable, wait, require_gate, read_plan, overrides: NodeOverrides { skip, tear_down } })
            }
            (a, b, c, d, e) => Err([a.err(), b.err(), c.err(), d.err(), e.err()].into_iter().flatten().collect()),
        }
    }

    pub(crate) fn skips(&self, state: &Object) -> bool {
        names(&self.overrides.skip, state)
    }

    pub(crate) fn tears_down(&self, state: &Object) -> bool {
        names(&self.overrides.tear_down, state)
    }
}

/// Whether `ids` contains the resource's own id, or the node id or the instance id of a guard or a hook.
fn names(ids: &[String], state: &Object) -> bool {
    let mut own = ["node_id", "instance_id", "id"].into_iter().filter(|name| state.has(name));
    own.any(|name| ids.iter().any(|id| state.text(name) == Some(id)))
}
