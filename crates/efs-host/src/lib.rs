//! [`efs_core::mount::Mounter`] on Linux and efs-utils. Internal to efs-csi: no stable API.

pub mod efs_utils;
mod mounter;
pub mod table;
pub mod watchdog;

pub use self::mounter::HostMounter;
