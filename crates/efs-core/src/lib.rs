//! The domain of the driver, with no I/O. Internal to efs-csi: no stable API.
//!
//! Users' text is parsed once, here, into types that cannot hold a bad value. Start at
//! [`plan::VolumePlan`] for provisioning and at [`mount::MountSpec`] for publishing.

pub mod class;
pub mod cloud;
pub mod digest;
pub mod directory;
pub mod handle;
pub mod identity;
pub mod ids;
pub mod index;
pub mod input;
pub mod mount;
pub mod path;
pub mod plan;
pub mod tags;

/// The name that classes and PVs know the driver by.
pub const DRIVER_NAME: &str = "efs.csi.aws.com";

/// The node label, and topology key, that holds a zone's name.
pub const ZONE_KEY: &str = "topology.kubernetes.io/zone";

/// Makes every run of a property test try the same cases.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(2049), failure_persistence: None, ..Config::default() }
}
