//! The `[connections.NAME]` tables of the controller's config. Each built-in has the type of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lastrites_model::printable;
use lastrites_model::runbook::With;
use lastrites_protocol::StepBody;
use serde::de::DeserializeOwned;
use toml::Table;

use crate::built_ins::{ALL, work};

/// Parsing one checks its address. Its files are not read until they are used.
pub(in crate::built_ins) trait Connection: DeserializeOwned {
    const KIND: &str;

    /// For one whose address is in a file of its own. `folder` is where relative paths begin.
    fn check(&self, _folder: &Path) -> Result<(), String> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(in crate::built_ins) struct Kind {
    name: &'static str,
    check: fn(&Table, &Path) -> Result<(), String>,
}

#[derive(Debug, Default)]
pub(crate) struct Connections {
    /// Of the config file, which is where their relative paths begin.
    folder: PathBuf,
    by_name: BTreeMap<String, (&'static str, Table)>,
}

impl Kind {
    pub(in crate::built_ins) const fn of<C: Connection>() -> Self {
        Self { name: C::KIND, check: |table, folder| parse::<C>(table)?.check(folder) }
    }
}

impl Connections {
    /// The error has a line for each connection that is wrong.
    pub(crate) fn new(tables: BTreeMap<String, Table>, folder: &Path) -> Result<Self, String> {
        let (mut by_name, mut mistakes) = (BTreeMap::new(), Vec::new());
        for (name, mut table) in tables {
            let given = table.remove("kind");
            let kinds = || ALL.iter().filter_map(|built_in| Some(built_in.work?.connection));
            let kind =
                kinds().find(|kind| given.as_ref().and_then(|it| it.as_str()) == Some(kind.name)).ok_or_else(|| {
                    let names: std::collections::BTreeSet<_> = kinds().map(|kind| kind.name).collect();
                    format!("`kind` must be one of {}", Vec::from_iter(names).join(", "))
                });
            match kind.and_then(|kind| (kind.check)(&table, folder).map(|()| kind.name)) {
                Ok(kind) => drop(by_name.insert(name, (kind, table))),
                Err(why) => mistakes.push(format!("connection {}: {why}", printable(&name))),
            }
        }
        if mistakes.is_empty() { Ok(Self { folder: folder.to_owned(), by_name }) } else { Err(mistakes.join("\n")) }
    }

    /// Whether the connection that a step names is here, and of the right kind.
    pub(crate) fn serve(&self, body: &StepBody) -> Result<(), String> {
        let lastrites_protocol::Work::BuiltIn { uses, with } = &body.work else { return Ok(()) };
        let Some(work) = work(uses) else { return Ok(()) };
        self.table(&serde_json::from_str(with).unwrap_or_default(), work.connection.name).map(drop)
    }

    pub(super) fn get<C: Connection>(&self, with: &With) -> Result<C, String> {
        parse(self.table(with, C::KIND)?)
    }

    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        self.folder.join(path)
    }

    fn table(&self, with: &With, wanted: &str) -> Result<&Table, String> {
        let name = with.get("connection").and_then(|name| name.as_str()).unwrap_or_default();
        match self.by_name.get(name) {
            Some((kind, table)) if *kind == wanted => Ok(table),
            Some((kind, _)) => Err(format!("the connection {} is of kind {kind}, not {wanted}", printable(name))),
            None => {
                let others = self.by_name.iter().filter(|(_, (kind, _))| *kind == wanted);
                let others: Vec<_> = others.map(|(name, _)| printable(name)).collect();
                let has = if others.is_empty() { "none".to_owned() } else { others.join(", ") };
                Err(format!(
                    "the controller's config has no connection {} (of kind {wanted} it has {has})",
                    printable(name)
                ))
            }
        }
    }
}

/// Read from a table and not from the file's text, so that no error quotes a line of that.
fn parse<C: Connection>(table: &Table) -> Result<C, String> {
    table.clone().try_into().map_err(|error| error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}
