//! [`efs_core::mount::Mounter`] on Linux and efs-utils. Internal to efs-csi: no stable API.

mod mounter;
pub mod table;

pub use self::mounter::HostMounter;
