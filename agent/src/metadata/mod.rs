//! Reads removal notices from the cloud's metadata service, if `--notices` is set. Each cloud is a file with a
//! [`Cloud`].

mod aws;
mod azure;
mod gcp;
mod http;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use lastrites_protocol::message::HostNotice;
use lastrites_protocol::metadata::{MetadataUrl, NoticesFrom};
use tokio::sync::watch;
use tracing::{info, warn};

use self::http::Service;
use crate::Error;

/// AWS, Azure and GCP all use this address.
const DEFAULT_URL: &str = "http://169.254.169.254";
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const GROUP_INTERVAL: Duration = Duration::from_secs(60);

trait Cloud: Send {
    /// The most severe notice for this host.
    fn notice(&mut self) -> Result<Option<HostNotice>, String>;

    /// The id of the host's scaling group, as Terraform's state has it.
    fn group(&mut self) -> Result<Option<String>, String> {
        Ok(None)
    }

    /// Tells the cloud that it need not wait until the notice's deadline.
    fn approve(&mut self) -> Result<(), String> {
        Ok(())
    }
}

/// What the metadata service last said.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub(crate) notice: Option<HostNotice>,
    pub(crate) group: Option<String>,
}

/// The end of a thread that polls the metadata service. The thread ends when this is dropped.
pub(crate) struct Watcher {
    metadata: watch::Receiver<Metadata>,
    approvals: mpsc::Sender<()>,
}

impl Watcher {
    pub(crate) fn start(from: NoticesFrom, url: Option<MetadataUrl>) -> Result<Self, Error> {
        let ((sender, metadata), (approvals, approved)) = (watch::channel(Metadata::default()), mpsc::channel());
        let service = Service::new(url.as_ref().map_or(DEFAULT_URL, MetadataUrl::as_str));
        let cloud: Box<dyn Cloud> = match from {
            NoticesFrom::Off => return Ok(Self { metadata, approvals }),
            NoticesFrom::Aws => Box::new(aws::Aws::new(service)),
            NoticesFrom::Azure => Box::new(azure::Azure::new(service)),
            NoticesFrom::Gcp | NoticesFrom::GcpDelete => {
                Box::new(gcp::Gcp::new(service, from == NoticesFrom::GcpDelete))
            }
        };
        thread::Builder::new().spawn(move || poll(cloud, &sender, &approved)).map_err(Error::io("start a thread"))?;
        Ok(Self { metadata, approvals })
    }

    pub(crate) fn current(&self) -> Metadata {
        self.metadata.borrow().clone()
    }

    /// Never resolves if notices are off. Cancel safe.
    pub(crate) async fn changed(&mut self) {
        if self.metadata.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Call this only when the teardown has succeeded.
    pub(crate) fn approve(&self) {
        let _ = self.approvals.send(());
    }
}

/// An error changes nothing: it is no reason to start a teardown, or to think that a notice was withdrawn.
fn poll(mut cloud: Box<dyn Cloud>, sender: &watch::Sender<Metadata>, approved: &mpsc::Receiver<()>) {
    let (mut group_read_at, mut is_approved, mut last_error) = (None::<Instant>, false, None);
    loop {
        let mut round = || {
            let notice = cloud.notice()?;
            if sender.send_if_modified(|known| std::mem::replace(&mut known.notice, notice) != notice) {
                notice.iter().for_each(
                    |notice| info!(action = ?notice.action, reason = notice.reason(), "the cloud has a notice"),
                );
            }
            if is_approved {
                cloud.approve()?;
                is_approved = false;
            }
            if group_read_at.is_none_or(|at| at.elapsed() >= GROUP_INTERVAL) {
                let group = cloud.group()?;
                sender.send_if_modified(|known| std::mem::replace(&mut known.group, group.clone()) != group);
                group_read_at = Some(Instant::now());
            }
            Ok::<_, String>(())
        };
        let error = round().err();
        if let Some(error) = error.as_ref().filter(|error| last_error.as_ref() != Some(*error)) {
            warn!("cannot read notices: {error}");
        }
        last_error = error;
        match approved.recv_timeout(POLL_INTERVAL) {
            Ok(()) => is_approved = true,
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn unix_millis(time: SystemTime) -> Option<i64> {
    time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}
