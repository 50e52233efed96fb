//! The API of application, network and gateway load balancers: the targets of a target group.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Client, Error, List, Service, parameters};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Response {
    describe_target_health_result: Descriptions,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Descriptions {
    #[serde(default)]
    target_health_descriptions: List<Registration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Registration {
    pub(crate) target: Target,
    target_health: Health,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Target {
    /// An instance id or an IP address.
    pub(crate) id: String,
    pub(crate) port: Option<u16>,
    availability_zone: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    state: String,
    reason: Option<String>,
}

impl Registration {
    /// `unhealthy.draining` is another state: such a target is still registered.
    pub(crate) fn is_draining(&self) -> bool {
        self.target_health.state == "draining"
    }
}

/// The targets that are registered or still draining. None if the target group does not exist.
pub(crate) async fn targets(client: &Client, target_group: &str) -> Result<Option<Vec<Registration>>, Error> {
    let request = parameters([("TargetGroupArn", target_group)]);
    let mut found = match client.query::<Response>(Service::Elb, "DescribeTargetHealth", &request).await {
        Err(error) if error.code == "TargetGroupNotFound" => return Ok(None),
        response => response?.describe_target_health_result.target_health_descriptions.member,
    };
    found.retain(|it| it.target_health.reason.as_deref() != Some("Target.NotRegistered"));
    Ok(Some(found))
}

pub(crate) async fn deregister(client: &Client, target_group: &str, target: &Target) -> Result<(), Error> {
    let mut request = parameters([("TargetGroupArn", target_group), ("Targets.member.1.Id", &target.id)]);
    request.extend(target.port.map(|port| ("Targets.member.1.Port".to_owned(), port.to_string())));
    request.extend(target.availability_zone.clone().map(|zone| ("Targets.member.1.AvailabilityZone".to_owned(), zone)));
    client.query::<IgnoredAny>(Service::Elb, "DeregisterTargets", &request).await.map(drop)
}
