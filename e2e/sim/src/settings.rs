//! How the simulator behaves, and misbehaves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub policy: Policy,
    pub access_point_quota: usize,
    pub file_system_quota: usize,
    /// The KMS keys that exist.
    pub keys: Vec<String>,
    /// Between changes of throughput, other than increases.
    pub cooldown_ms: u64,
    pub halt: Option<Halt>,
    /// Before a call takes effect. It does so even if the caller has hung up meanwhile.
    pub latency_ms: u64,
    /// Over all operations, with a burst of one second's worth.
    pub calls_per_second: Option<f64>,
    /// How long a resource is `creating`, and later `deleting`.
    pub transition_ms: u64,
    /// How long reads miss a new resource.
    pub read_lag_ms: u64,
    /// AWS documents that a repeat within a minute gets the first answer; users report a 409.
    pub quick_repeat_succeeds: bool,
    pub faults: Vec<Fault>,
    /// The roles that can be assumed, by ARN, and the external id that each demands.
    pub roles: BTreeMap<String, Option<String>>,
    /// The roles that IAM describes, by name, and their trust policies. Each has [`Self::policy`].
    pub trust_policies: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::Managed,
            access_point_quota: 10_000,
            file_system_quota: 1000,
            keys: vec!["alias/lab".into()],
            cooldown_ms: 24 * 3_600_000,
            halt: None,
            latency_ms: 0,
            calls_per_second: None,
            transition_ms: 200,
            read_lag_ms: 0,
            quick_repeat_succeeds: false,
            faults: Vec::new(),
            roles: BTreeMap::new(),
            trust_policies: BTreeMap::new(),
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
    AssumeRoleWithWebIdentity,
    GetRole,
    SimulatePrincipalPolicy,
    CreateAccessPoint,
    DeleteAccessPoint,

    /// Also S3 Files's `ListAccessPoints`.
    DescribeAccessPoints,
    DescribeFileSystems,
    DescribeMountTargets,
    GetAccessPoint,

    CreateFileSystem,
    UpdateFileSystem,
    DeleteFileSystem,
    TagResource,
    UntagResource,
    PutLifecycleConfiguration,
    DescribeLifecycleConfiguration,
    PutBackupPolicy,
    DescribeBackupPolicy,
    PutFileSystemPolicy,
    DescribeFileSystemPolicy,
    DeleteFileSystemPolicy,
    CreateMountTarget,
    DeleteMountTarget,
    DescribeMountTargetSecurityGroups,
    ModifyMountTargetSecurityGroups,

    // EC2's come last.
    DescribeInstances,
    DescribeSubnets,
    DescribeSecurityGroups,
    CreateSecurityGroup,
    AuthorizeSecurityGroupIngress,
    RevokeSecurityGroupIngress,
    DeleteSecurityGroup,
    DescribeAvailabilityZones,
    DescribeVolumes,
    DescribeSnapshots,
    CreateSnapshot,
    CreateVolume,
    DeleteVolume,
    DeleteSnapshot,
}

impl Operation {
    pub fn is_ec2(self) -> bool {
        self >= Self::DescribeInstances
    }

    /// As IAM names it.
    pub fn action(self) -> String {
        format!("{}:{self:?}", if self.is_ec2() { "ec2" } else { "elasticfilesystem" })
    }
}

/// Lets `calls` through, and never answers another. So a test can kill a caller at that point.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Halt {
    pub calls: usize,
    /// Whether the first unanswered call takes effect.
    pub takes_effect: bool,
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
    /// The resource is made, and ends up in the state `error`.
    EndInError,
    Hang {
        takes_effect: bool,
    },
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
