//! How the simulator behaves, and misbehaves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub policy: Policy,
    pub access_point_quota: usize,
    /// Before a call takes effect. It does so even if the caller has hung up meanwhile.
    pub latency_ms: u64,
    /// Over all operations, with a burst of one second's worth.
    pub calls_per_second: Option<f64>,
    /// How long an access point is `creating`, and later `deleting`.
    pub transition_ms: u64,
    /// How long reads miss a new access point.
    pub read_lag_ms: u64,
    /// AWS documents that a repeat within a minute gets the first answer; users report a 409.
    pub quick_repeat_succeeds: bool,
    pub faults: Vec<Fault>,
    /// The roles that can be assumed, by ARN, and the external id that each demands.
    pub roles: BTreeMap<String, Option<String>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::Managed,
            access_point_quota: 10_000,
            latency_ms: 0,
            calls_per_second: None,
            transition_ms: 200,
            read_lag_ms: 0,
            quick_repeat_succeeds: false,
            faults: Vec::new(),
            roles: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    /// `AmazonEFSCSIDriverPolicy`.
    Managed,
    AllowAll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    AssumeRole,
    CreateAccessPoint,
    DeleteAccessPoint,

    /// Also S3 Files's `ListAccessPoints`.
    DescribeAccessPoints,
    DescribeFileSystems,
    DescribeMountTargets,
    GetAccessPoint,
}

/// The next `times` calls of `operation` meet `effect`. The first fault that applies is used.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fault {
    pub operation: Operation,
    pub effect: Effect,
    pub times: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    Throttle,
    Deny,
    ServerError,
    /// The call takes effect, and then the connection breaks.
    LoseReply,
    /// The access point is made, and ends up in the state `error`.
    EndInError,
}

/// Trouble with one file system's mounts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outage {
    /// Nothing is answered, new mounts included, until the outage ends.
    Silence,
    /// Opening a directory fails with `EIO`.
    NoListings,
    /// Removing a file fails with `EROFS`.
    NoRemovals,
    /// New mounts are denied.
    NoAccess,
}
