//! The data source `lastrites_node`.

use lastrites_client::NodeIdentifier;

use crate::plugin::{Attribute, DataSource, Diagnostic, Object, Schema, Type};
use crate::provider::{Call, Provider};

pub(super) struct Node;

impl DataSource<Provider> for Node {
    const NAME: &str = "lastrites_node";
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "Reads a node's current details from the controller. It does not wait for the node to join. To \
                      wait, set `node` to a guard's `node_id`. If the controller is created in the same apply, add it \
                      to `depends_on`.",
        attributes: &[
            Attribute::required("node", Type::String, "The node's node id, instance id or name."),
            Attribute::computed("id", Type::String, "The id of the node."),
            Attribute::computed("name", Type::String, "The name of the node."),
            Attribute::computed("instance_id", Type::String, "The instance id that the node reports."),
            Attribute::computed(
                "cloud",
                Type::String,
                "cloud-init's name for the node's cloud, or null if it reports none.",
            ),
            Attribute::computed("connected", Type::Bool, "Whether the node's agent is connected to the controller."),
            Attribute::computed(
                "state",
                Type::String,
                "The node's state: `in-service`, `tearing-down`, `torn-down` or `conflict`. Later releases may add \
                 states.",
            ),
            Attribute::computed("labels", Type::Map, "The node's labels."),
            Attribute::computed("vars", Type::Map, "The node's own vars, without the defaults from its runbook."),
            Attribute::computed("runbook", Type::String, "The name of the node's runbook."),
            Attribute::computed("hostname", Type::String, "The host name that the node reports."),
            Attribute::computed("addresses", Type::List, "The IP addresses that the node reports."),
            Attribute::computed("macs", Type::List, "The MAC addresses that the node reports."),
        ],
    };

    fn validate(config: &Object) -> Vec<Diagnostic> {
        config.parse("node", str::parse::<NodeIdentifier>).err().into_iter().collect()
    }

    async fn read(call: &mut Call, mut config: Object) -> Result<Object, Diagnostic> {
        let identifier = config.require("node", str::parse)?;
        let node = call.provider().client()?.resolve(&identifier).await?.node;
        config.set("id", node.id.as_str());
        config.set("name", node.name);
        config.set("instance_id", node.instance_id);
        config.set("cloud", node.cloud);
        config.set("connected", node.connected);
        config.set("state", node.state.to_string());
        config.set("labels", node.labels);
        config.set("vars", node.vars);
        config.set("runbook", node.runbook.as_str());
        config.set("hostname", node.hostname);
        config.set("addresses", node.addresses);
        config.set("macs", node.macs);
        Ok(config)
    }
}
