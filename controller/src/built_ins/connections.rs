//! The `[connections.NAME]` tables of the controller's config. Each built-in defines the type of its connection.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lastrites_model::runbook::With;
use lastrites_model::{Time, printable, read_text};
use lastrites_protocol::StepBody;
use serde::de::DeserializeOwned;
use toml::Table;

use super::client::tls;
use super::client::trust::Trust;
use super::{ALL, runner};
use crate::aws;
use crate::lock::lock;

/// The settings of one kind of connection. Deserializing validates the address. The files that a connection names
/// are read only when it is used.
pub(super) trait Connection: DeserializeOwned {
    const KIND: &str;

    /// Extra validation, for a connection whose address is in another file. Relative paths start at `directory`.
    fn check(&self, _directory: &Path) -> Result<(), String> {
        Ok(())
    }
}

/// A [`Connection`] type: its `kind` value, and how to validate its table.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    name: &'static str,
    check: fn(&Table, &Path) -> Result<(), String>,
}

#[derive(Debug, Default)]
pub(crate) struct Connections {
    /// The directory of the configuration file, where relative paths start.
    directory: PathBuf,
    by_name: BTreeMap<String, (&'static str, Table)>,
    /// They are kept, because each caches its credentials.
    aws_clients: Mutex<BTreeMap<String, Arc<aws::Client>>>,
}

impl Connection for aws::Settings {
    const KIND: &str = "aws";
}

impl Kind {
    pub(super) const fn of<C: Connection>() -> Self {
        Self { name: C::KIND, check: |table, directory| parse::<C>(table)?.check(directory) }
    }
}

impl Connections {
    /// The error has one line for each invalid connection.
    pub(crate) fn new(tables: BTreeMap<String, Table>, directory: &Path) -> Result<Self, String> {
        let (mut by_name, mut errors) = (BTreeMap::new(), Vec::new());
        for (name, mut table) in tables {
            let given = table.remove("kind");
            let kinds = || ALL.iter().filter_map(|built_in| Some(built_in.runner?.connection));
            let kind =
                kinds().find(|kind| given.as_ref().and_then(|it| it.as_str()) == Some(kind.name)).ok_or_else(|| {
                    let names: std::collections::BTreeSet<_> = kinds().map(|kind| kind.name).collect();
                    format!("`kind` must be one of {}", Vec::from_iter(names).join(", "))
                });
            match kind.and_then(|kind| (kind.check)(&table, directory).map(|()| kind.name)) {
                Ok(kind) => drop(by_name.insert(name, (kind, table))),
                Err(why) => errors.push(format!("connection {}: {why}", printable(&name))),
            }
        }
        if errors.is_empty() {
            Ok(Self { directory: directory.to_owned(), by_name, ..Self::default() })
        } else {
            Err(errors.join("\n"))
        }
    }

    /// Fails unless the connection that the step names exists and is of the right kind.
    pub(crate) fn check_step(&self, body: &StepBody) -> Result<(), String> {
        let lastrites_protocol::Work::BuiltIn { uses, with } = &body.work else { return Ok(()) };
        let Some(runner) = runner(uses) else { return Ok(()) };
        self.table(connection_of(&serde_json::from_str(with).unwrap_or_default()), runner.connection.name).map(drop)
    }

    pub(super) fn get<C: Connection>(&self, with: &With) -> Result<C, String> {
        parse(self.table(connection_of(with), C::KIND)?)
    }

    pub(crate) fn aws(&self, name: &str) -> Result<Arc<aws::Client>, String> {
        let mut clients = lock(&self.aws_clients);
        if let Some(client) = clients.get(name) {
            return Ok(client.clone());
        }
        let settings = parse(self.table(name, aws::Settings::KIND)?)?;
        let client = Arc::new(aws::Client::new(settings, system_tls()?)?);
        Ok(clients.entry(name.to_owned()).or_insert(client).clone())
    }

    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        self.directory.join(path)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// For each connection's `cert_file` and `ca_file`, the connection's name, the key, and when the file stops working.
    /// A file that cannot be read is left to a rehearsal.
    pub(crate) fn certificate_expiries(&self) -> Vec<(&str, &'static str, Time)> {
        let expiry = |table: &Table, key: &str| {
            let text = read_text(std::fs::File::open(self.locate(table.get(key)?.as_str()?.as_ref())).ok()?, 1).ok()?;
            let certificates = tls::Pem::new(key, &text).certificates().ok()?;
            let parsed = certificates.iter().filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
            let ends = parsed.map(|(_, certificate)| certificate.validity().not_after.timestamp().saturating_mul(1000));
            // A chain needs all of its certificates, and a bundle of authorities may have old ones.
            if key == "cert_file" { ends.min() } else { ends.max() }.map(Time::from_millis)
        };
        let files =
            self.by_name.iter().flat_map(|(name, (_, table))| ["cert_file", "ca_file"].map(|key| (name, table, key)));
        files.filter_map(|(name, table, key)| Some((name.as_str(), key, expiry(table, key)?))).collect()
    }

    /// The error names no other connection, because those may be for other namespaces.
    fn table(&self, name: &str, wanted: &str) -> Result<&Table, String> {
        match self.by_name.get(name) {
            Some((kind, table)) if *kind == wanted => Ok(table),
            Some((kind, _)) => Err(format!("the connection {} is of kind {kind}, not {wanted}", printable(name))),
            None => Err(format!("the controller's config has no connection {} of kind {wanted}", printable(name))),
        }
    }

    /// The names of the connections that are of the kind that the step needs.
    pub(crate) fn suitable_for(&self, body: &StepBody) -> Vec<&str> {
        let lastrites_protocol::Work::BuiltIn { uses, .. } = &body.work else { return Vec::new() };
        let wanted = runner(uses).map(|runner| runner.connection.name);
        self.by_name.iter().filter(|(_, (kind, _))| Some(*kind) == wanted).map(|(name, _)| name.as_str()).collect()
    }
}

/// Trusts the system's certificate authorities.
pub(crate) fn system_tls() -> Result<rustls::ClientConfig, String> {
    tls::client_config(Trust::System, None)
}

/// The name of the connection that a step uses.
pub(crate) fn connection_of(with: &With) -> &str {
    with.get("connection").and_then(|name| name.as_str()).unwrap_or_default()
}

/// Parses the table and not the file's text, so that no error quotes a line of the file.
fn parse<C: Connection>(table: &Table) -> Result<C, String> {
    table.clone().try_into().map_err(|error| error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}
