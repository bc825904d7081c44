//! Why a volume was not published or unpublished, and the gRPC code for each reason.

use std::io;
use std::path::{Path, PathBuf};

use efs_core::input::BadInput;
use efs_core::mount::MountSpec;
use tonic::Code;

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error(transparent)]
    BadInput(#[from] BadInput),
    #[error("an earlier call is still mounting or unmounting this volume")]
    Busy,
    #[error("{} holds another volume, or other options; unpublish it first", .0.display())]
    Occupied(PathBuf),
    #[error("mount -t {} -o {} {} failed: {error}", spec.service.name(), spec.options, spec.source)]
    Mount { spec: MountSpec, error: io::Error },
    #[error("cannot {action} {}: {error}", path.display())]
    Host { action: &'static str, path: PathBuf, error: io::Error },
}

impl PublishError {
    pub fn code(&self) -> Code {
        match self {
            Self::BadInput(_) => Code::InvalidArgument,
            Self::Busy => Code::Aborted,
            Self::Occupied(_) => Code::AlreadyExists,
            // After any other code kubelet assumes that nothing is mounted, and never unpublishes.
            Self::Mount { error, .. } | Self::Host { error, .. } => match error.kind() {
                io::ErrorKind::TimedOut => Code::DeadlineExceeded,
                _ => Code::Internal,
            },
        }
    }
}

pub fn failed_to(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> PublishError {
    move |error| PublishError::Host { action, path: path.to_owned(), error }
}
