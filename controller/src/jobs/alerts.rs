//! Turns the alerts that have been fired or resolved into notifications, and queues those for each receiver.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::AlertKind;
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::error::Result;
use crate::notifications::{Notification, Series, Throttle};
use crate::store::alerts::{self, Change};
use crate::store::wakeup::Topic;
use crate::store::{Actor, Lock, Tx, deliveries};

/// Changes are collected until there has been none for this long, so that a burst becomes one summary.
const QUIET: Duration = Duration::from_secs(3);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// More changes than this, of one kind and namespace, become one summary.
const SEPARATE: usize = 3;

/// Never returns.
pub(super) async fn run(context: &Context) {
    let mut changes = context.store.subscribe([Topic::Alerts]);
    let mut throttle = Throttle::default();
    loop {
        match announce(context, &mut throttle).await.inspect_err(|error| context.report(error)) {
            Ok(true) => _ = timeout(LONGEST_DELAY, changes.next()).await,
            Ok(false) | Err(_) => sleep(QUIET / 3).await,
        }
    }
}

/// Returns whether nothing was left to do.
async fn announce(context: &Context, throttle: &mut Throttle) -> Result<bool> {
    let (changes, now) = (alerts::changes(&mut context.store.read().await?).await?, context.store.now());
    let (is_idle, changes) = (changes.is_empty(), due(changes, throttle, now));
    let Some((first, last)) = changes.first().zip(changes.last()) else { return Ok(is_idle) };
    if (last.at..last.at + QUIET).contains(&now) && now.since(first.at) < LONGEST_DELAY {
        return Ok(false);
    }
    let mut tx = context.store.begin(Lock::Fleet, Actor::Controller).await?;
    // An alert that was fired and resolved in one interval is announced now, and its resolution in the next round.
    let (fired, resolved): (Vec<_>, Vec<_>) =
        due(alerts::changes(&mut tx).await?, throttle, now).into_iter().partition(|it| it.incident.is_none());
    let mut notifications = Vec::new();
    for group in grouped(&resolved) {
        notifications.push(resolve(&mut tx, &group).await?);
    }
    for group in grouped(&fired) {
        notifications.push(fire(&mut tx, &group).await?);
    }
    for notification in &notifications {
        for (name, _) in context.config.notifications.iter().filter(|(_, receiver)| receiver.wants(notification)) {
            deliveries::push(&mut tx, name, notification).await?;
        }
    }
    tx.commit().await?;
    let sent: BTreeSet<_> = fired.iter().chain(&resolved).map(series).collect();
    sent.into_iter().for_each(|series| throttle.note_sent(series, now));
    Ok(false)
}

fn series(change: &Change) -> Series {
    (change.alert.namespace.clone(), change.alert.kind, change.incident.is_some())
}

/// Holds nothing back from a full list, which would hide the changes behind it.
fn due(mut changes: Vec<Change>, throttle: &Throttle, now: Time) -> Vec<Change> {
    if changes.len() < alerts::CHANGE_LIMIT {
        changes.retain(|change| throttle.allows(&series(change), now));
    }
    changes
}

/// The changes of each notification.
fn grouped(changes: &[Change]) -> Vec<Vec<&Change>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    changes.iter().for_each(|it| groups.entry((&it.alert.namespace, it.alert.kind)).or_default().push(it));
    let mut split = Vec::new();
    for group in groups.into_values() {
        split.extend(group.chunks(if group.len() > SEPARATE { group.len() } else { 1 }).map(<[_]>::to_vec));
    }
    split
}

async fn fire(tx: &mut Tx<'_>, group: &[&Change]) -> Result<Notification> {
    let notification = Notification::firing(&group.iter().map(|it| &it.alert).collect::<Vec<_>>(), tx.now());
    for change in group {
        match change.alert.kind {
            AlertKind::Missed => alerts::delete(tx, &change.id).await?,
            _ => alerts::set_incident(tx, &change.id, &notification.id).await?,
        }
    }
    Ok(notification)
}

async fn resolve(tx: &mut Tx<'_>, group: &[&Change]) -> Result<Notification> {
    for change in group {
        alerts::delete(tx, &change.id).await?;
    }
    let mut closed = Vec::new();
    for incident in group.iter().filter_map(|change| change.incident.clone()).collect::<BTreeSet<_>>() {
        closed.extend((!alerts::is_open(tx, &incident).await?).then_some(incident));
    }
    Ok(Notification::resolved(&group.iter().map(|it| &it.alert).collect::<Vec<_>>(), closed, tx.now()))
}
