//! `lastrites terraform install`.

use std::path::PathBuf;

use clap::Args;
use lastrites_terraform_core::install::{Change, Installed, SOURCE, install};
use serde_json::json;

use crate::exit::Exit;
use crate::screen::Screen;

#[derive(Args)]
pub(crate) struct Install {
    /// The mirror directory to install into. Use terraform.d/plugins to ship the provider with the configuration to a
    /// remote runner [default: ~/.terraform.d/plugins]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Install {
    pub(super) fn execute(self, screen: &Screen) -> Exit {
        let Installed { mirror, path, version, platform, result, warnings } = install(self.dir.as_deref())?;
        let (mirror, path) = (mirror.to_string_lossy(), path.to_string_lossy());
        match result {
            Change::Unchanged => screen.note(format_args!("The provider is already installed as {path}")),
            _ => screen.note(format_args!("Installed the provider as {path}")),
        }
        screen.note("Add this to each module that uses the provider, and run `terraform init`:\n");
        let document = json!({
            "source": SOURCE, "version": version, "platform": platform, "path": path, "result": result,
            "warnings": warnings,
        });
        screen.result(&document, || {
            format!("terraform {{\n  required_providers {{\n    lastrites = {{ source = \"{SOURCE}\" }}\n  }}\n}}")
        });
        match result {
            // `init -upgrade` does not help here, because it keeps the checksums of a version that does not change.
            Change::Replaced => screen.note(format_args!(
                "\nThis replaced another build of {version}. Each configuration that used that build has its checksum \
                 in .terraform.lock.hcl. In each configuration, run:\n  terraform providers lock \
                 -fs-mirror={mirror:?} {SOURCE}"
            )),
            Change::Upgraded => screen.note(
                "\nA configuration that has locked another version keeps using it until `terraform init -upgrade`.",
            ),
            Change::Added | Change::Unchanged => {}
        }
        warnings.iter().for_each(|warning| screen.warn(warning));
        Ok(0)
    }
}
