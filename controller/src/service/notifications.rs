//! Lists and tests the receivers of notifications.

use std::sync::Arc;

use lastrites_model::api::{Alert, AlertKind, Code, Page, Problem, Receiver};
use lastrites_model::printable;

use super::access::{Action, authorize};
use crate::context::Context;
use crate::error::Result;
use crate::notifications::Notification;
use crate::store::{Caller, deliveries};

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>) -> Result<Page<Receiver>> {
    authorize(context, caller, Action::ManageNotifications).await?;
    let (conn, mut items) = (&mut context.store.read().await?, Vec::new());
    for (name, receiver) in &context.config.notifications {
        let error = deliveries::oldest::<Notification>(conn, name).await?.and_then(|oldest| oldest.error);
        let pending = deliveries::count(conn, name).await?;
        items.push(Receiver { name: name.clone(), format: receiver.format().to_owned(), pending, error });
    }
    Ok(Page { items, next: None })
}

/// Fires a test alert and resolves it, at once and past the queue.
pub(crate) async fn test(context: &Context, caller: &Arc<Caller>, name: &str) -> Result<Alert> {
    let scope = authorize(context, caller, Action::ManageNotifications).await?;
    let missing = || {
        Problem::new(Code::NotFound, format!("the controller's config has no receiver {}", printable(name)))
            .hint("`lastrites notification list` shows them.")
    };
    let (receiver, now) = (context.config.notifications.get(name).ok_or_else(missing)?, context.store.now());
    let alert = Alert::new(AlertKind::Test, scope.namespace().clone(), scope.actor().to_string(), now);
    let firing = Notification::firing(&[&alert], now);
    for notification in [&firing, &Notification::resolved(&[&alert], vec![firing.id.clone()], now)] {
        receiver
            .send(notification, &context.console_url, now)
            .await
            .map_err(|error| Problem::new(Code::DeliveryFailed, error.why))?;
    }
    Ok(alert)
}
