//! gRPC types generated from `proto/`. Internal to efs-csi: no stable API.
//!
//! Requests can hold secrets, and their `Debug` shows them: never log one whole.

#[allow(clippy::pedantic, reason = "generated")]
pub mod agent {
    tonic::include_proto!("efs_csi.agent.v1");
}

#[allow(clippy::pedantic, reason = "generated")]
pub mod csi {
    tonic::include_proto!("csi.v1");
}

#[allow(clippy::pedantic, reason = "generated")]
pub mod registration {
    tonic::include_proto!("pluginregistration");
}

pub use csi::volume_capability::access_mode::Mode as AccessMode;
use csi::volume_capability::{self, AccessType, MountVolume};

impl csi::VolumeCapability {
    /// A capability for a mounted file system, as opposed to a block device.
    pub fn mounted(mode: AccessMode, fs_type: &str, mount_flags: Vec<String>) -> Self {
        let mount = MountVolume { fs_type: fs_type.into(), mount_flags, ..Default::default() };
        Self {
            access_mode: Some(volume_capability::AccessMode { mode: mode.into() }),
            access_type: Some(AccessType::Mount(mount)),
        }
    }
}
