//! The agent's side of the greeting, from `Hello` to `Welcome`.

use lastrites_protocol::NodeId;
use lastrites_protocol::message::{Hello, ToAgent, ToController};

use super::frames::Frames;
use super::{Credentials, Failure};

pub(super) async fn greet(frames: &mut Frames, credentials: &Credentials) -> Result<NodeId, Failure> {
    let out_of_turn = || Failure::broken("it sent a message out of turn during the greeting");
    let ours = Hello::ours();
    frames.outbox().send_first(&ToController::Hello(ours.clone()));
    frames.outbox().send_first(&ToController::Introduce(credentials.introduce.clone()));
    frames.outbox().send_first(&ToController::History(credentials.history.clone()));

    let ToAgent::Hello(theirs) = frames.next().await? else { return Err(out_of_turn()) };
    let Some(encoding) = ours.common_encoding(&theirs) else {
        return Err(Failure::Broken(format!(
            "its release {:?} has no protocol version in common with this agent's {}",
            theirs.release, ours.release
        )));
    };
    frames.set_encoding(encoding);
    let mut answer = frames.next().await?;
    if answer == ToAgent::TokenWanted(()) {
        frames.outbox().send_first(&ToController::Join(credentials.join.clone()));
        answer = frames.next().await?;
    }
    match answer {
        ToAgent::Welcome(node_id) => Ok(node_id),
        _ => Err(out_of_turn()),
    }
}
