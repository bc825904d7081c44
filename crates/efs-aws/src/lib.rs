//! [`efs_core::cloud`] on the AWS SDK. Internal to efs-csi: no stable API.

mod caller;
mod connect;
mod efs;
mod errors;
mod metrics;
mod pacer;
mod s3_files;

pub use self::connect::Aws;
