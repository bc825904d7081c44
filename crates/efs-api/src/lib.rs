//! The custom resources of `efs-csi.io`. Internal to efs-csi: the Rust types are no stable API.

mod condition;
mod definition;
mod file_system;

pub use self::condition::{Condition, READY, SYNCED, is_progress};
pub use self::definition::definition;
pub use self::file_system::{
    Added, CLASS_UID, ClassTemplate, DeletionPolicy, ElasticFileSystem, FileSystemSpec,
    FileSystemStatus, MountTargetStatus, Setting,
};
