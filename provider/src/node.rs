//! The data source `lastrites_node`.

use lastrites_client::NodeIdentifier;

use crate::plugin::{Attribute, Call, DataSource, Diagnostic, Object, Schema, Type};

pub(crate) struct Node;

impl DataSource for Node {
    const NAME: &str = "lastrites_node";
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "A node as it is now. It does not wait for one to join: read it by a guard's `node_id` for that.",
        attributes: &[
            Attribute::required("node", Type::String, "A node id, an instance id or a name."),
            Attribute::computed("id", Type::String, "The node's id."),
            Attribute::computed("name", Type::String, "Its name."),
            Attribute::computed("instance_id", Type::String, "Its instance id."),
            Attribute::computed("cloud", Type::String, "cloud-init's name for its cloud, if it has one."),
            Attribute::computed("connected", Type::Bool, "Whether its agent is connected."),
            Attribute::computed("state", Type::String, "`in-service`, `tearing-down`, `torn-down` or `conflict`."),
            Attribute::computed("labels", Type::Map, "Its labels."),
            Attribute::computed("vars", Type::Map, "Its own vars, without its runbook's defaults."),
            Attribute::computed("runbook", Type::String, "The name of its runbook."),
            Attribute::computed("hostname", Type::String, "Its host name, by its own account."),
            Attribute::computed("addresses", Type::List, "Its IP addresses, by its own account."),
            Attribute::computed("macs", Type::List, "Its MAC addresses, by its own account."),
        ],
    };

    fn validate(config: &Object) -> Vec<Diagnostic> {
        config.parse("node", str::parse::<NodeIdentifier>).err().into_iter().collect()
    }

    async fn read(call: &mut Call, mut config: Object) -> Result<Object, Diagnostic> {
        let word = config.require("node", str::parse)?;
        let node = call.provider().client()?.resolve(&word).await?.node;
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
