//! A saved plan does not contain the values of ephemeral variables, so its apply must receive them again.

use std::path::{Path, PathBuf};

use lastrites_model::api::Problem;
use lastrites_model::printable;

use super::arguments::{Arguments, Variable};

impl Arguments {
    /// The flags that may set one of the named variables. With a saved plan, Terraform refuses any other variable.
    pub(super) fn flags_for(&self, names: &[String]) -> Vec<String> {
        let may_set = |variable: &&Variable| {
            names.iter().any(|name| matches!(variable, Variable::File(_)) || variable.sets(name))
        };
        self.variables.iter().filter(may_set).map(Variable::flag).collect()
    }

    /// Fails only if one of the named variables appears nowhere in what the apply will read.
    pub(super) fn require(&self, names: &[String]) -> Result<(), Problem> {
        if names.is_empty() {
            return Ok(());
        }
        let given = || self.variables.iter().chain(self.inherited.iter().flat_map(|inherited| &inherited.variables));
        let files =
            given().filter_map(|it| if let Variable::File(path) = it { Some(self.locate(path.into())) } else { None });
        let mut texts = vec![std::env::var("TF_CLI_ARGS").unwrap_or_default()];
        for file in files.chain(automatic_files(&self.locate(".".into()))) {
            let bytes = std::fs::read(&file).map_err(|why| {
                Problem::invalid(format!("cannot read the variable file {}: {why}", file.display()))
                    .hint("Nothing was torn down. Check the file's path and permissions.")
            })?;
            texts.push(String::from_utf8_lossy(&bytes).into_owned());
        }
        let is_given = |name: &&String| {
            std::env::var_os(format!("TF_VAR_{name}")).is_some()
                || given().any(|variable| variable.sets(name))
                || texts.iter().any(|text| text.contains(name.as_str()) || text.contains("-var-file"))
        };
        names.iter().find(|name| !is_given(name)).map_or(Ok(()), |name| {
            let name = printable(name);
            Err(Problem::invalid(format!("the plan cannot be applied without its ephemeral variable {name}")).hint(
                format!("Nothing was torn down. Set the variable again, with `-- -var {name}=…` or TF_VAR_{name}."),
            ))
        })
    }
}

/// The variable files that Terraform loads automatically.
fn automatic_files(directory: &Path) -> Vec<PathBuf> {
    let is_read = |name: &str| name == "terraform.tfvars" || name.ends_with(".auto.tfvars");
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|it| is_read(it.file_name().to_string_lossy().trim_end_matches(".json")))
        .map(|it| it.path())
        .collect()
}
