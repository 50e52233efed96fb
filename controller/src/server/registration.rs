//! The first transaction of a starting controller. It verifies that the controller belongs to the fleet, or
//! creates the fleet. Then it cleans up after dead controllers and registers this one.

use std::time::Duration;

use lastrites_model::Monotonic;
use lastrites_model::api::{FleetId, KeyRequest, NamespaceName, Role};
use lastrites_model::machine::ControllerId;
use tokio::time::Instant;

use crate::config::DataDir;
use crate::engine::recovery;
use crate::error::StartError;
use crate::oidc::Issuers;
use crate::service;
use crate::store::fleet::{self, KeyFingerprints};
use crate::store::{Actor, Lock, Store, controllers, keys};

pub(crate) struct Registration<'a> {
    pub(crate) id: &'a ControllerId,
    pub(crate) data_dir: &'a DataDir,
    pub(crate) fingerprints: KeyFingerprints,
    pub(crate) lease: Duration,
    /// The controller's URL, for the first admin's client configuration.
    pub(crate) url: String,
    pub(crate) ca_pem: &'a str,
    pub(crate) oidc: &'a Issuers,
}

pub(crate) async fn register(store: &Store, new: Registration<'_>) -> Result<FleetId, StartError> {
    let (since, known, lock_id) = (Instant::now(), new.data_dir.fleet_id()?, new.data_dir.lock_id()?);
    let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
    let id = match (fleet::get(&mut tx).await?, &known) {
        (Some((id, fingerprints)), _) => check_keys(&id, &fingerprints, &new.fingerprints).map(|()| id)?,
        (None, Some(known)) => return Err(fleet::missing_from_database(known)),
        (None, None) => {
            let name = "admin".parse().expect("the constant is a valid name");
            let (ttl_ms, selector, other_namespaces) = Default::default();
            let request = KeyRequest { name, role: Role::Admin, ttl_ms, selector, other_namespaces };
            let created = service::keys::create_in(&mut tx, &NamespaceName::default(), &request).await?;
            // Write the file before the commit: a key that is stored but is in no file would lock everyone out.
            new.data_dir.write_admin_file(&new.url, &created.api_key, new.ca_pem)?;
            FleetId::random()
        }
    };
    fleet::set(&mut tx, &id, &new.fingerprints).await?;
    keys::keep_only_rules(&mut tx, &Vec::from_iter(new.oidc.rules().map(|rule| rule.hash.as_str()))).await?;
    // On SQLite, the lock on the data directory proves that every earlier controller is dead.
    let now = tx.clocks().monotonic;
    let expired_before = if store.coordinator().is_some() { now } else { Monotonic::from_millis(i64::MAX) };
    recovery::clean_up(&mut tx, expired_before, Some(&lock_id)).await?;
    controllers::add(&mut tx, new.id, &lock_id, now + new.lease).await?;
    if fleet::restored_at(&mut tx).await?.is_some() {
        tracing::warn!("this fleet was restored from a backup, and nobody has run `lastrites confirm-restore` yet");
    }
    tx.commit().await?;
    store.coordinator().iter().for_each(|coordinator| coordinator.take_lease(new.id.clone(), new.lease, since));
    if known.as_ref() != Some(&id) {
        new.data_dir.write_fleet(&id)?;
    }
    Ok(id)
}

fn check_keys(fleet: &FleetId, stored: &KeyFingerprints, ours: &KeyFingerprints) -> Result<(), StartError> {
    let files = [
        (stored.ca != ours.ca, "ca.pem"),
        (stored.seal != ours.seal, "secrets.key"),
        (ours.host_keys.first().is_none_or(|own| !stored.host_keys.contains(own)), "ssh_host_key"),
    ];
    let differing: Vec<_> = files.into_iter().filter(|(differs, _)| *differs).map(|(_, file)| file).collect();
    if differing.is_empty() {
        return Ok(());
    }
    Err(StartError(format!(
        "the database belongs to {fleet}, which uses other keys than this data directory ({}): start from a copy of \
         the first controller's data directory. To change the host key, first list the new key in `next_host_keys`",
        differing.join(", ")
    )))
}
