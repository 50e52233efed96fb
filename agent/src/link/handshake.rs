//! The agent's side of the protocol handshake, from `Hello` to `Welcome`.

use lastrites_protocol::NodeId;
use lastrites_protocol::message::{Hello, ToAgent, ToController};

use super::frames::Frames;
use super::{Credentials, LinkError};

pub(super) async fn run(frames: &mut Frames, credentials: &Credentials) -> Result<NodeId, LinkError> {
    let unexpected = || LinkError::connection("the controller sent an unexpected message during the handshake");
    let ours = Hello::ours();
    frames.outbox().send_first(&ToController::Hello(ours.clone()));
    frames.outbox().send_first(&ToController::Introduce(credentials.introduce.clone()));
    frames.outbox().send_first(&ToController::History(credentials.history.clone()));

    let ToAgent::Hello(theirs) = frames.next().await? else { return Err(unexpected()) };
    let Some(encoding) = ours.common_encoding(&theirs) else {
        return Err(LinkError::Connection(format!(
            "the controller's release {:?} has no protocol version in common with this agent's release {}: upgrade the older one",
            theirs.release, ours.release
        )));
    };
    frames.set_encoding(encoding);
    let mut response = frames.next().await?;
    if response == ToAgent::TokenWanted(()) {
        frames.outbox().send_first(&ToController::Join(credentials.join.clone()));
        response = frames.next().await?;
    }
    match response {
        ToAgent::Welcome(node_id) => Ok(node_id),
        _ => Err(unexpected()),
    }
}
