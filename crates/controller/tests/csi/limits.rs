//! Requests that are too large are refused, with a short error and no call to AWS.

use csi_proto::csi::CreateVolumeRequest;
use rstest::rstest;
use tonic::Code;

use crate::harness::{Driver, request};

fn with_keys(count: usize, bytes: usize) -> CreateVolumeRequest {
    let mut request = request("pvc-1", &[]);
    request.parameters.extend((0..count).map(|number| (number.to_string(), "x".repeat(bytes))));
    request
}

#[rstest]
#[case::message(with_keys(1, 1 << 20), Code::OutOfRange, "1048576")]
#[case::parameters(with_keys(512, 1), Code::InvalidArgument, "at most 512")]
#[case::bytes(with_keys(1, 256 << 10), Code::InvalidArgument, "at most 262144")]
#[case::name(request(&"x".repeat(254), &[]), Code::InvalidArgument, "at most 253")]
#[case::secret(CreateVolumeRequest { secrets: with_keys(513, 1).parameters, ..request("pvc-1", &[]) }, Code::InvalidArgument, "at most 512")]
#[case::long_value(request("pvc-1", &[("uid", &"é".repeat(99_999))]), Code::InvalidArgument, "invalid uid")]
#[tokio::test]
async fn refuses(#[case] request: CreateVolumeRequest, #[case] code: Code, #[case] expected: &str) {
    let driver = Driver::start().await;
    let message = driver.refusal(request, code).await;
    assert!(message.contains(expected) && message.len() < 2000, "{message}");
    assert_eq!(driver.all_calls(), 0);
}
