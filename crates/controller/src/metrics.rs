//! The controller's own metrics.

use std::sync::{Arc, LazyLock};

use efs_core::ids::FileSystemId;
use efs_runtime::telemetry::{gauge, meter};
use opentelemetry::KeyValue;
use opentelemetry::metrics::Counter;

use crate::volumes::Volumes;

static OUTCOMES: LazyLock<Counter<u64>> = LazyLock::new(|| {
    let help = "Attempts of the built-in provisioner to make, resize or delete a volume";
    meter().u64_counter("efs_csi_provisioning").with_description(help).build()
});

pub fn count(operation: &'static str, is_success: bool) {
    OUTCOMES.add(1, &labels(operation, is_success));
}

/// A series that starts at 1 shows no increase, so an alert would miss the first failure.
pub fn start_counting() {
    for operation in ["provision", "resize", "delete"] {
        for is_success in [true, false] {
            OUTCOMES.add(0, &labels(operation, is_success));
        }
    }
}

fn labels(operation: &'static str, is_success: bool) -> [KeyValue; 2] {
    let result = if is_success { "success" } else { "failure" };
    [KeyValue::new("operation", operation), KeyValue::new("result", result)]
}

pub fn observe_access_points(volumes: &Arc<Volumes>, quota: usize) {
    let observe = |name, help, value: fn(usize, usize) -> usize| {
        let volumes = volumes.clone();
        gauge(name, help, move |report| {
            for (id, count) in volumes.access_point_counts() {
                report(value(count, quota), &[KeyValue::new("file_system", id.to_string())]);
            }
        });
    };
    observe(
        "efs_csi_access_points",
        "Access points on a file system, as last known",
        |count, _| count,
    );
    observe(
        "efs_csi_access_points_left",
        "Access points that the quota still allows",
        |count, quota| quota.saturating_sub(count),
    );
}

/// Counts even none, so that the first failure shows as an increase.
pub fn count_upkeep(file_system: &FileSystemId, failures: usize) {
    let help = "Failures to expire archives or to empty the trash, in the background";
    let counter = meter().u64_counter("efs_csi_upkeep_failures").with_description(help).build();
    counter.add(failures as u64, &[KeyValue::new("file_system", file_system.to_string())]);
}
