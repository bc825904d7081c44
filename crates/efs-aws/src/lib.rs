//! [`efs_core::cloud::Cloud`] on the AWS SDK. Internal to efs-csi: no stable API.

mod caller;
mod efs;
mod errors;
mod pacer;

pub use self::efs::{Efs, NoRegion};
