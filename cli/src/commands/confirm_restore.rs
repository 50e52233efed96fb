//! `lastrites confirm-restore`.

use super::{Exit, client};
use crate::screen::Screen;

pub(super) async fn execute(screen: &Screen) -> Exit {
    let confirmed = client(screen)?.confirm_restore().await?;
    screen.result(&confirmed, || match confirmed.restored_at {
        Some(at) => format!("The restore of {at} is confirmed."),
        None => "No restore was waiting to be confirmed.".to_owned(),
    });
    Ok(0)
}
