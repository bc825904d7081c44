//! The metrics of AWS calls, under the names that aws-efs-csi-driver gives them.

use std::sync::LazyLock;
use std::time::Duration;

use efs_core::LATENCY_BUCKETS;
use opentelemetry::metrics::{Counter, Histogram};
use opentelemetry::{KeyValue, global};

struct Instruments {
    durations: Histogram<f64>,
    errors: Counter<u64>,
    throttles: Counter<u64>,
}

static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = global::meter("efs-aws");
    let counter = |name, help| meter.u64_counter(name).with_description(help).build();
    Instruments {
        durations: (meter.f64_histogram("aws_efs_csi_api_request_duration_seconds"))
            .with_description("Time for each attempt at an AWS call")
            .with_boundaries(LATENCY_BUCKETS.into())
            .build(),
        errors: counter("aws_efs_csi_api_request_errors", "AWS calls that failed, throttles aside"),
        throttles: counter("aws_efs_csi_api_request_throttles", "AWS calls that were throttled"),
    }
});

pub enum Outcome<'a> {
    Answered,
    Throttled,
    Failed { code: &'a str },
}

pub fn record(service: &'static str, action: &'static str, took: Duration, outcome: &Outcome) {
    let request = action.rsplit(':').next().unwrap_or(action);
    let mut labels = vec![KeyValue::new("request", request), KeyValue::new("service", service)];
    INSTRUMENTS.durations.record(took.as_secs_f64(), &labels);
    match outcome {
        Outcome::Answered => {}
        Outcome::Throttled => INSTRUMENTS.throttles.add(1, &labels),
        Outcome::Failed { code } => {
            labels.push(KeyValue::new("code", (*code).to_owned()));
            INSTRUMENTS.errors.add(1, &labels);
        }
    }
}
