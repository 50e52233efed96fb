//! The least of AWS that lets a test add a group. The `groups` suite has a stateful fake.

use crate::{Controller, MockServer, Site};

/// A stopped controller whose connection `aws` has the Auto Scaling group `web` with these instances. It accepts every
/// change.
pub fn with_auto_scaling(site: &Site, instances: &[&str]) -> (Controller, MockServer) {
    let member =
        |id| format!("<member><InstanceId>{id}</InstanceId><LifecycleState>InService</LifecycleState></member>");
    let groups = format!(
        "<AutoScalingGroups><member><AutoScalingGroupName>web</AutoScalingGroupName>\
         <AutoScalingGroupARN>arn</AutoScalingGroupARN><Instances>{}</Instances></member></AutoScalingGroups>",
        instances.iter().map(member).collect::<String>()
    );
    let address = site.address();
    let server = MockServer::start(address, move |request, _| {
        let action = request.body.split(['=', '&']).nth(1)?;
        Some(("200 OK".to_owned(), format!("<Response><{action}Result>{groups}</{action}Result></Response>")))
    });
    let mut controller = Controller::new(&site.host().env("AWS_ACCESS_KEY_ID", "a").env("AWS_SECRET_ACCESS_KEY", "b"));
    controller.config =
        format!("[connections.aws]\nkind = 'aws'\nregion = 'us-east-1'\nendpoint_url = 'http://{address}'");
    (controller, server)
}
