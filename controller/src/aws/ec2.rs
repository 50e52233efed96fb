//! The EC2 API: which instances are terminated, or are spot instances that are about to be.
//!
//! Both calls use a filter, because an unknown id in a list of ids would fail the whole call. Each result is checked
//! again here, so that an endpoint that ignores a filter cannot make a host look dead.

use serde::Deserialize;

use super::{Client, Error, List, Parameters, Service, all_pages, numbered, parameters};

const VALUES_PER_FILTER: usize = 200;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservations {
    #[serde(default)]
    reservation_set: List<Reservation>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    #[serde(default)]
    instances_set: List<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    instance_id: String,
    instance_state: State,
}

#[derive(Deserialize)]
struct State {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpotRequests {
    #[serde(default)]
    spot_instance_request_set: List<SpotRequest>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpotRequest {
    instance_id: Option<String>,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    code: String,
}

/// Those of `ids` that EC2 shows as `terminated`. It does that for about an hour.
pub(crate) async fn terminated(client: &Client, ids: &[&str]) -> Result<Vec<String>, Error> {
    let page = |request: Parameters| async move {
        let found: Reservations = client.query(Service::Ec2, "DescribeInstances", &request).await?;
        let instances = found.reservation_set.member.into_iter().flat_map(|it| it.instances_set.member);
        let terminated = instances.filter(|instance| instance.instance_state.name == "terminated");
        Ok((terminated.map(|instance| instance.instance_id).collect(), found.next_token))
    };
    among(ids, page).await
}

/// Those of `ids` whose spot requests are `marked-for-termination`.
pub(crate) async fn marked_for_termination(client: &Client, ids: &[&str]) -> Result<Vec<String>, Error> {
    let page = |request: Parameters| async move {
        let found: SpotRequests = client.query(Service::Ec2, "DescribeSpotInstanceRequests", &request).await?;
        let is_marked = |it: &SpotRequest| it.status.as_ref().is_some_and(|it| it.code == "marked-for-termination");
        let marked = found.spot_instance_request_set.member.into_iter().filter(is_marked);
        Ok((marked.filter_map(|request| request.instance_id).collect(), found.next_token))
    };
    among(ids, page).await
}

async fn among<F>(ids: &[&str], page: impl Fn(Parameters) -> F) -> Result<Vec<String>, Error>
where
    F: Future<Output = Result<(Vec<String>, Option<String>), Error>>,
{
    let mut all = Vec::new();
    for ids in ids.chunks(VALUES_PER_FILTER) {
        let mut filter = parameters([("Filter.1.Name", "instance-id")]);
        filter.extend(numbered("Filter.1.Value", ids));
        let mut found = all_pages(filter, &page).await?;
        found.retain(|id| ids.contains(&id.as_str()));
        all.extend(found);
    }
    Ok(all)
}
