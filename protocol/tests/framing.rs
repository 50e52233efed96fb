//! Tests the reading of frames that arrive in fragments, come from newer peers, or are malformed.

#![cfg(test)]

use std::time::Duration;

use lastrites_protocol::link::AbortableStream;
use lastrites_protocol::message::{Finished, Hello, ToAgent, ToController};
use lastrites_protocol::{
    AttemptId, Encoding, Frame, FrameError, FrameReader, HANDSHAKE_LIMIT, Message, Outcome, RunId,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::time::timeout;

fn raw(kind: u16, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[..], &kind.to_be_bytes(), body].concat()
}

async fn first_frame(bytes: &[u8]) -> Result<Frame<ToController>, FrameError> {
    FrameReader::new(bytes, HANDSHAKE_LIMIT).next().await
}

#[tokio::test(start_paused = true)]
async fn a_frame_that_arrives_byte_by_byte_survives_cancelled_reads() {
    let (mut local, remote) = duplex(64);
    let mut reader = FrameReader::new(remote, HANDSHAKE_LIMIT);
    for byte in ToAgent::Ping(u64::MAX).to_frame(Encoding::MessagePack) {
        assert!(timeout(Duration::from_secs(1), reader.next::<ToAgent>()).await.is_err());
        local.write_u8(byte).await.unwrap();
    }
    assert_eq!(reader.next().await.unwrap(), Frame::Known(ToAgent::Ping(u64::MAX)));
}

#[tokio::test]
async fn an_unknown_kind_is_skipped_with_its_body() {
    let bytes = [raw(999, b"from the future"), ToAgent::Ping(1).to_frame(Encoding::MessagePack)].concat();
    let mut reader = FrameReader::new(&bytes[..], HANDSHAKE_LIMIT);
    assert_eq!(reader.next::<ToAgent>().await.unwrap(), Frame::Unknown(999));
    assert_eq!(reader.next().await.unwrap(), Frame::Known(ToAgent::Ping(1)));
    assert!(matches!(reader.next::<ToAgent>().await, Err(FrameError::Closed)));
}

#[tokio::test]
async fn a_frame_over_the_limit_is_refused_on_its_header_alone() {
    assert_eq!(first_frame(&raw(999, &[0; HANDSHAKE_LIMIT])).await.unwrap(), Frame::Unknown(999));
    let too_large = raw(999, &[0; HANDSHAKE_LIMIT + 1]);
    assert!(matches!(first_frame(&too_large[..6]).await, Err(FrameError::TooLarge { .. })));
}

#[tokio::test]
async fn a_body_with_bytes_left_over_is_malformed() {
    assert!(matches!(first_frame(&raw(5, &[1, 2])).await, Err(FrameError::Malformed { kind: 5, .. })));
}

#[tokio::test]
async fn a_length_inside_a_body_is_refused_before_it_is_allocated() {
    // An `Introduce` whose name claims a terabyte.
    let claim = [&[253][..], &(1u64 << 40).to_le_bytes()].concat();
    let error = first_frame(&raw(2, &claim)).await.unwrap_err().to_string();
    assert!(error.contains("LimitExceeded"), "{error}");
}

#[test]
fn an_unknown_field_is_ignored_unless_it_is_nested_too_deep() {
    // A `Finished` with one more field, `x`, whose value is `depth` times `level` around a nil.
    let decodes = |level: &[u8], depth: usize| {
        let attempt = AttemptId { run: RunId::random(), step: "stop".parse().unwrap(), number: 1 };
        let message = ToController::Finished(Finished { attempt, outcome: Outcome::SUCCESS });
        let mut body = message.to_frame(Encoding::MessagePack).split_off(6);
        body[0] += 1;
        body.extend([b"\xa1x".to_vec(), level.repeat(depth), vec![0xc0]].concat());
        ToController::from_body(8, Encoding::MessagePack, &body).ok() == Some(Frame::Known(message))
    };
    for level in [&b"\x91"[..], b"\x81\xa1x"] {
        assert!(decodes(level, 3));
        assert!(!decodes(level, 40) && !decodes(level, 500_000));
    }
}

#[test]
fn a_peer_of_the_first_release_gets_bincode() {
    let (ours, first) = (Hello::ours(), Hello { max_version: 1, ..Hello::ours() });
    assert_eq!(ours.common_encoding(&first), Some(Encoding::Bincode));
    assert_eq!(ours.common_encoding(&ours), Some(Encoding::MessagePack));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_abort_guard_wakes_a_read_from_a_silent_peer_and_fails_writes() {
    let (local, mut remote) = duplex(64);
    let (mut stream, abort_guard) = AbortableStream::new(local);
    stream.write_u8(7).await.unwrap();
    assert_eq!(remote.read_u8().await.unwrap(), 7);
    let reading = tokio::spawn(async move { (stream.read_u8().await, stream.write_u8(8).await) });
    tokio::task::yield_now().await;
    drop(abort_guard);
    let (read, written) = timeout(Duration::from_secs(1), reading).await.unwrap().unwrap();
    assert!(read.is_err() && written.is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Small numbers and the markers of wide integers reach the deepest code in a decoder.
    #[test]
    fn random_bytes_never_panic_a_decoder(
        kind in 0..12u16,
        body in prop::collection::vec(prop_oneof![0..4u8, 0x80..0xe0u8, 250..=255u8, any::<u8>()], 0..64),
    ) {
        for encoding in [Encoding::Bincode, Encoding::MessagePack] {
            let _ = ToAgent::from_body(kind, encoding, &body);
            let _ = ToController::from_body(kind, encoding, &body);
        }
    }
}
