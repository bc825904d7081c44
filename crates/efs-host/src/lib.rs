//! Mounts on Linux, through efs-utils. Internal to efs-csi: no stable API.

pub mod children;
pub mod efs_utils;
mod helper;
pub mod joinable;
mod kernel;
pub mod table;
mod threads;
pub mod usage;

pub use self::helper::LocalHelper;
pub use self::kernel::Kernel;
