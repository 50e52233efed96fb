//! A starting controller's first change: it shows that it belongs to the fleet, or founds it, and
//! takes the place of those that are dead.

use std::time::Duration;

use lastrites_model::Monotonic;
use lastrites_model::api::{FleetId, KeyRequest, Role};
use lastrites_model::machine::ControllerId;
use tokio::time::Instant;

use crate::StartError;
use crate::data_dir::DataDir;
use crate::fleet::{access, recovery};
use crate::store::fleet::{self, KeyMarks};
use crate::store::{Actor, Store, controllers};

pub(crate) struct Newcomer<'a> {
    pub(crate) id: &'a ControllerId,
    pub(crate) data_dir: &'a DataDir,
    pub(crate) marks: KeyMarks,
    pub(crate) lease: Duration,
    /// For the first admin's configuration.
    pub(crate) url: String,
    pub(crate) ca_pem: &'a str,
}

pub(crate) async fn enrol(store: &Store, new: Newcomer<'_>) -> Result<FleetId, StartError> {
    let (since, known, seat) = (Instant::now(), crate::data_dir::fleet(new.data_dir.path())?, new.data_dir.seat()?);
    let mut tx = store.begin(Actor::Controller).await?;
    let id = match (fleet::get(&mut tx).await?, &known) {
        (Some((id, marks)), _) => check_keys(&id, &marks, &new.marks).map(|()| id)?,
        (None, Some(known)) => {
            return Err(StartError(format!(
                "the data folder is that of {known}, and the database is empty: correct --database-url, or fill it \
                 with `lastrites move-to-postgres` or `lastrites restore`"
            )));
        }
        (None, None) => {
            let name = "admin".parse().expect("the constant is a valid name");
            let request = KeyRequest { name, role: Role::Admin, ttl_ms: None, selector: Default::default() };
            // The file first: a key that is stored but was never written down locks everyone out.
            new.data_dir.write_admin_file(
                &new.url,
                &access::create_key(&mut tx, &request).await?.api_key,
                new.ca_pem,
            )?;
            FleetId::random()
        }
    };
    fleet::set(&mut tx, &id, &new.marks).await?;
    // On SQLite, the lock on the data folder proves that every earlier controller is dead.
    let now = tx.clocks().monotonic;
    let lapsed_before = if store.shared().is_some() { now } else { Monotonic::from_millis(recovery::EVER) };
    recovery::clear_up(&mut tx, lapsed_before, Some(&seat)).await?;
    controllers::add(&mut tx, new.id, &seat, now + new.lease).await?;
    if fleet::restored_at(&mut tx).await?.is_some() {
        tracing::warn!("this fleet was restored from a backup, and nobody has run `lastrites confirm-restore` yet");
    }
    tx.commit().await?;
    store.shared().iter().for_each(|shared| shared.take_lease(new.id.clone(), new.lease, since));
    if known.as_ref() != Some(&id) {
        new.data_dir.write_fleet(&id)?;
    }
    Ok(id)
}

fn check_keys(fleet: &FleetId, stored: &KeyMarks, ours: &KeyMarks) -> Result<(), StartError> {
    let others = [
        (stored.ca != ours.ca, "ca.pem"),
        (stored.seal != ours.seal, "secrets.key"),
        (ours.host_keys.first().is_none_or(|own| !stored.host_keys.contains(own)), "ssh_host_key"),
    ];
    let others: Vec<_> = others.into_iter().filter(|(differs, _)| *differs).map(|(_, file)| file).collect();
    if others.is_empty() {
        return Ok(());
    }
    Err(StartError(format!(
        "the database is that of {fleet}, which has other keys than this data folder ({}): start from a copy of its \
         first controller's folder. A new host key must be announced in `next_host_keys` first",
        others.join(", ")
    )))
}
