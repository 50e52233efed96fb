//! The Route 53 API: the address records of one name.
//!
//! A change must repeat a record set exactly, with its routing policy. So a set is kept as the XML that Route 53 sent,
//! and no field is lost that this code does not know.

use std::net::IpAddr;
use std::ops::Range;

use hyper::Method;
use quick_xml::Reader;
use quick_xml::events::Event;
use serde::Deserialize;

use super::{Client, Error, Service, parse};

const GET_ZONE: &str = "GetHostedZone";
const LIST: &str = "ListResourceRecordSets";
const CHANGE: &str = "ChangeResourceRecordSets";

/// An A or AAAA record set that is not an alias.
pub(crate) struct RecordSet {
    /// The content of the `ResourceRecordSet` element.
    xml: String,
    /// Each address, and its text in the XML.
    values: Vec<(IpAddr, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    is_truncated: bool,
    next_record_name: Option<String>,
    next_record_type: Option<String>,
    next_record_identifier: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ZoneResponse {
    hosted_zone: Zone,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Zone {
    name: String,
}

impl RecordSet {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.values.iter().map(|(address, _)| *address)
    }

    /// The changes that remove these addresses from the set.
    fn changes(&self, is_removed: &impl Fn(&IpAddr) -> bool) -> Option<String> {
        let change = |action: &str, set: &str| {
            format!("<Change><Action>{action}</Action><ResourceRecordSet>{set}</ResourceRecordSet></Change>")
        };
        let kept = self.values.iter().filter(|(address, _)| !is_removed(address));
        let kept: String =
            kept.map(|(_, text)| format!("<ResourceRecord><Value>{text}</Value></ResourceRecord>")).collect();
        let mut rest = self.xml.clone();
        rest.replace_range(contents(&self.xml, "ResourceRecords").pop()?, &kept);
        let creation = if kept.is_empty() { String::new() } else { change("CREATE", &rest) };
        self.addresses().any(|address| is_removed(&address)).then(|| change("DELETE", &self.xml) + &creation)
    }
}

pub(crate) async fn zone_name(client: &Client, zone_id: &str) -> Result<String, Error> {
    let path = format!("/{}/hostedzone/{zone_id}", Service::Route53.version());
    let xml = client.call(Service::Route53, GET_ZONE, (Method::GET, &path), ("text/xml", "")).await?;
    Ok(parse::<ZoneResponse>(GET_ZONE, &xml)?.hosted_zone.name)
}

/// `name` is absolute, in lower case, and ends in a dot.
pub(crate) async fn record_sets(client: &Client, zone_id: &str, name: &str) -> Result<Vec<RecordSet>, Error> {
    let is_wanted = |text: &str| text.replace("\\052", "*").eq_ignore_ascii_case(name);
    let (mut sets, mut start) = (Vec::new(), vec![("name", name.to_owned())]);
    loop {
        let encode = |value: &str| form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>();
        let query: Vec<_> =
            start.iter().map(|(key, value)| format!("{key}={}", encode(value).replace('+', "%20"))).collect();
        let path = format!("{}?{}", path_of(zone_id), query.join("&"));
        let xml = client.call(Service::Route53, LIST, (Method::GET, &path), ("text/xml", "")).await?;
        for set in contents(&xml, "ResourceRecordSet").into_iter().map(|range| &xml[range]) {
            let texts = |element| contents(set, element).into_iter().map(|range| set[range].trim());
            if texts("Name").any(is_wanted) && texts("Type").any(|kind| ["A", "AAAA"].contains(&kind)) {
                let values = texts("Value").map(|text| text.parse().map(|address| (address, text.to_owned())));
                let values = values.collect::<Result<_, _>>().map_err(|error| Error::permanent(LIST, error))?;
                sets.push(RecordSet { xml: set.to_owned(), values });
            }
        }
        let Page { is_truncated, next_record_name, next_record_type, next_record_identifier } = parse(LIST, &xml)?;
        if !is_truncated || !next_record_name.as_deref().is_some_and(is_wanted) {
            return Ok(sets);
        }
        let next = [("name", next_record_name), ("type", next_record_type), ("identifier", next_record_identifier)];
        start = next.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    }
}

/// The change is atomic, and Route 53 rejects it with `InvalidChangeBatch` if a set has changed since it was read.
pub(crate) async fn remove(
    client: &Client,
    zone_id: &str,
    sets: &[RecordSet],
    is_removed: impl Fn(&IpAddr) -> bool,
) -> Result<(), Error> {
    let changes: String = sets.iter().filter_map(|set| set.changes(&is_removed)).collect();
    let (root, version) = ("ChangeResourceRecordSetsRequest", Service::Route53.version());
    let body = format!(
        "<{root} xmlns=\"https://route53.amazonaws.com/doc/{version}/\"><ChangeBatch><Changes>{changes}</Changes>\
         </ChangeBatch></{root}>"
    );
    let path = format!("{}/", path_of(zone_id));
    client.call(Service::Route53, CHANGE, (Method::POST, &path), ("text/xml", &body)).await.map(drop)
}

fn path_of(zone_id: &str) -> String {
    format!("/{}/hostedzone/{zone_id}/rrset", Service::Route53.version())
}

/// Where the content of each element of this name is.
fn contents(xml: &str, name: &str) -> Vec<Range<usize>> {
    let (mut reader, mut found) = (Reader::from_str(xml), Vec::new());
    loop {
        match reader.read_event() {
            Ok(Event::Start(start)) if start.name().as_ref() == name => {
                found.extend(reader.read_to_end(start.name()).map(|span| span.start as usize..span.end as usize));
            }
            Ok(Event::Eof) | Err(_) => return found,
            Ok(_) => {}
        }
    }
}
