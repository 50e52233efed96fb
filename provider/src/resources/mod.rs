//! The provider's resources and its data source.
//!
//! `group`, `guard`, `hook`, `runbook`, `token` and `node` each implement one. Guards and hooks share `binding`, `deletion` and
//! `run`, and `ownership` belongs to `runbook`. The descriptions in the schemas are the provider's reference
//! documentation.

mod binding;
mod deletion;
mod group;
mod guard;
mod hook;
mod node;
mod ownership;
mod run;
mod runbook;
mod token;

use crate::plugin::Catalogue;
use crate::provider::Provider;

pub(crate) fn catalogue() -> Catalogue<Provider> {
    Catalogue::new()
        .resource::<group::Group>()
        .resource::<guard::Guard>()
        .resource::<hook::Hook>()
        .resource::<runbook::Runbook>()
        .resource::<token::Token>()
        .data_source::<node::Node>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_schema_changes_only_on_purpose() {
        let text = super::catalogue().describe();
        insta::with_settings!({ prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!("schema", text.trim());
        });
    }
}
