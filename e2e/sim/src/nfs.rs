//! The file service: what stands in for NFS, efs-proxy and a mount target.
//!
//! The stand-in for `mount.efs` asks the simulator for a directory over a Unix socket, mounts
//! FUSE, and hands over the device. So, as with NFS, the server is outside the client's pod, and
//! it is the server that enforces an access point's root and identity.

pub mod client;
mod command_line;
mod fuse;
pub mod server;

use serde::{Deserialize, Serialize};

/// Where the stand-in looks for the simulator, unless `EFS_SIM_SOCKET` says otherwise.
pub const DEFAULT_SOCKET: &str = "/run/efs-sim/nfs.sock";

/// The client's first line.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct MountRequest {
    file_system: String,
    path: String,
    access_point: Option<String>,
    options: String,
}

/// The server's answer. After `Granted`, the client sends the mounted FUSE device.
#[derive(Debug, Serialize, Deserialize)]
enum Verdict {
    Granted { enforces_identity: bool },
    UnknownFileSystem,
    AccessDenied,
    NoSuchPath,
}
