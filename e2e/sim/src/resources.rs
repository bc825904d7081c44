//! What tests put into the simulator, and read out of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::validation::CreationInfo;
use crate::{Ebs, Network, Operation, Outage, Place};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileSystem {
    pub id: String,
    /// Set for a One Zone file system.
    pub zone: Option<String>,
    pub place: Place,
    pub state: State,
    /// Under the names that the API has for them.
    pub settings: serde_json::Value,
    pub tags: BTreeMap<String, String>,
    pub mount_targets: Vec<MountTarget>,
    /// Its policy refuses anonymous mounts.
    pub requires_iam: bool,
    pub outage: Option<Outage>,
    /// Added to each operation of the mounts that are made from now on.
    pub file_latency_us: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MountTarget {
    pub id: String,
    pub subnet: String,
    pub groups: Vec<String>,
    pub zone: String,
    pub zone_id: String,
    /// IPv4 or IPv6.
    pub address: String,
    pub state: State,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Creating,
    #[default]
    Available,
    Updating,
    Deleting,
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessPoint {
    pub id: String,
    pub file_system: String,
    pub token: String,
    pub path: String,
    pub user: Option<PosixUser>,
    pub creation_info: Option<CreationInfo>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PosixUser {
    pub uid: u32,
    pub gid: u32,
}

/// An access point as aws-efs-csi-driver would have made it, long ago.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Seed {
    pub file_system: String,
    pub token: String,
    pub path: String,
    /// Its uid and gid; without one it enforces no identity.
    pub id: Option<u32>,
    pub extra_tags: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub file_systems: Vec<FileSystem>,
    pub network: Network,
    pub ebs: Ebs,
    /// Whether a call has met [`crate::Settings::halt`].
    pub is_halted: bool,
    /// Those that have not been deleted.
    pub access_points: Vec<AccessPoint>,
    /// Every request, throttled ones included.
    pub calls: BTreeMap<Operation, usize>,
    pub throttled: usize,
    /// Each mount ever served, as `file-system:path options`.
    pub mounts: Vec<String>,
}
