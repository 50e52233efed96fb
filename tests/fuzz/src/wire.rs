//! Fuzzes what the agent and the controller receive from each other.

use std::fmt::Debug;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::FutureExt;
use lastrites_protocol::message::{ToAgent, ToController};
use lastrites_protocol::{Encoding, FRAME_LIMIT, Frame, FrameReader, Message, StepBody, Token};
use ring::digest::{SHA256, digest};

pub(crate) fn frames(bytes: &[u8]) -> bool {
    let body = StepBody::from_bytes(bytes).ok();
    body.iter().for_each(|body| assert_eq!(StepBody::from_bytes(&body.to_bytes()).ok().as_ref(), Some(body)));
    messages::<ToAgent>(bytes).len() + messages::<ToController>(bytes).len() > 0 || body.is_some()
}

/// Decodes the messages, and checks that they survive a round trip in each encoding.
fn messages<M: Message + PartialEq + Debug>(bytes: &[u8]) -> Vec<M> {
    let messages: Vec<M> = read(bytes);
    for encoding in [Encoding::Bincode, Encoding::MessagePack] {
        let frames: Vec<_> = messages.iter().flat_map(|message| message.to_frame(encoding)).collect();
        assert_eq!(read::<M>(&frames), messages);
    }
    messages
}

fn read<M: Message>(bytes: &[u8]) -> Vec<M> {
    let mut reader = FrameReader::new(bytes, FRAME_LIMIT);
    let frames = std::iter::from_fn(|| reader.next().now_or_never().expect("a slice never waits").ok());
    frames.filter_map(|frame| if let Frame::Known(message) = frame { Some(message) } else { None }).collect()
}

/// Tries the bytes as a token's text, and as a token's fields with a valid checksum.
pub(crate) fn tokens(bytes: &[u8]) -> bool {
    let sealed = BASE64_URL_SAFE_NO_PAD.encode([bytes, &digest(&SHA256, bytes).as_ref()[..4]].concat());
    let texts = [String::from_utf8_lossy(bytes).into_owned(), format!("lrt1_{sealed}")];
    let tokens: Vec<Token> = texts.iter().flat_map(|text| text.parse()).collect();
    for token in &tokens {
        assert!(!token.addresses.is_empty() && !token.host_keys.is_empty());
        assert_eq!(token.encode().expose().parse().as_ref(), Ok(token));
    }
    !tokens.is_empty()
}
