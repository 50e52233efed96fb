//! `lastrites terraform install`.

use std::path::PathBuf;

use clap::Args;
use lastrites_terraform_core::install::{Change, Installed, SOURCE, install};
use serde_json::json;

use crate::exit::Exit;
use crate::screen::Screen;

#[derive(Args)]
pub(crate) struct Install {
    /// The mirror's folder; terraform.d/plugins goes with the configuration to a remote runner
    /// [default: ~/.terraform.d/plugins]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Install {
    pub(super) fn execute(self, screen: &Screen) -> Exit {
        let Installed { mirror, path, version, platform, result, warnings } = install(self.dir.as_deref())?;
        let (mirror, path) = (mirror.to_string_lossy(), path.to_string_lossy());
        match result {
            Change::Unchanged => screen.note(format_args!("The provider is installed already, as {path}")),
            _ => screen.note(format_args!("Installed the provider as {path}")),
        }
        screen.note("Put this in each module that uses it, and run `terraform init`:\n");
        let document = json!({
            "source": SOURCE, "version": version, "platform": platform, "path": path, "result": result,
            "warnings": warnings,
        });
        screen.result(&document, || {
            format!("terraform {{\n  required_providers {{\n    lastrites = {{ source = \"{SOURCE}\" }}\n  }}\n}}")
        });
        match result {
            // `init -upgrade` does not help here: it keeps the checksums of a version that stays the same.
            Change::Replaced => screen.note(format_args!(
                "\nIt replaced another build of {version}, whose checksum is in the .terraform.lock.hcl of each \
                 configuration that used it. In each, run:\n  terraform providers lock -fs-mirror={mirror:?} {SOURCE}"
            )),
            Change::Upgraded => screen.note(
                "\nA configuration that has locked another version keeps to that until `terraform init -upgrade`.",
            ),
            Change::Added | Change::Unchanged => {}
        }
        warnings.iter().for_each(|warning| screen.warn(warning));
        Ok(0)
    }
}
