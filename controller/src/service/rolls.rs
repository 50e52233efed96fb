//! Keeps the gate's records of rolling replacements.

use std::collections::HashSet;
use std::sync::Arc;

use lastrites_model::api::{Code, Lineage, Page, Problem, Roll};

use super::access::{Action, authorize};
use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, rolls};

/// For each namespace.
const LIMIT: usize = 500;

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>) -> Result<Page<Roll>> {
    let scope = authorize(context, caller, Action::ReadRolls).await?;
    Ok(Page { items: rolls::list(&mut context.store.read().await?, scope.namespace()).await?, next: None })
}

pub(crate) async fn set(context: &Context, caller: &Arc<Caller>, roll: Roll) -> Result<Roll> {
    let scope = authorize(context, caller, Action::ChangeRolls).await?;
    transaction(context, &scope, async |tx| {
        let mut others = rolls::list(tx, scope.namespace()).await?;
        others.retain(|other| other.lineage != roll.lineage);
        // Neither gate would count the hosts that the other has destroyed and not yet replaced.
        let own: HashSet<_> = roll.hosts.iter().map(|host| &host.runbook).collect();
        let shares = |other: &Roll| other.hosts.iter().find(|host| own.contains(&host.runbook)).cloned();
        if let Some((other, host)) = others.iter().find_map(|other| Some((&other.lineage, shares(other)?))) {
            let message =
                format!("another Terraform state has not finished replacing the hosts of runbook {}", host.runbook);
            let hint =
                format!("Wait for that apply, or run it again. To give it up, run `lastrites roll forget {other}`.");
            return Err(Problem::new(Code::Conflict, message).hint(hint).into());
        }
        if others.len() >= LIMIT {
            return Err(Problem::invalid(format!("there are {LIMIT} unfinished rolls, which is the limit")).into());
        }
        rolls::set(tx, scope.namespace(), &roll).await?;
        tx.audit(scope.namespace(), None, format!("roll {} of {} hosts was started", roll.lineage, roll.hosts.len()));
        Ok(roll)
    })
    .await
}

pub(crate) async fn delete(context: &Context, caller: &Arc<Caller>, lineage: &Lineage) -> Result<Roll> {
    let scope = authorize(context, caller, Action::ChangeRolls).await?;
    transaction(context, &scope, async |tx| {
        let missing = || Problem::new(Code::NotFound, format!("there is no roll {lineage}{}", scope.location()));
        let roll = rolls::delete(tx, scope.namespace(), lineage).await?.ok_or_else(missing)?;
        tx.audit(scope.namespace(), None, format!("roll {lineage} was ended"));
        Ok(roll)
    })
    .await
}
