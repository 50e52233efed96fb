//! Sends one notification to one receiver. [`crate::jobs`] creates the notifications, and retries them.
//!
//! Each format is a file with a function that builds its request.

mod message;
mod pagerduty;
mod receiver;
mod slack;
mod throttle;
mod webhook;

pub(crate) use self::message::Notification;
pub(crate) use self::receiver::{ReceiverConfig, SEND_TIMEOUT, SendError};
pub(crate) use self::throttle::{Series, Throttle};
