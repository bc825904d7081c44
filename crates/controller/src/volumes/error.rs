//! Why a volume was not made or removed, and the gRPC code for each reason.

use efs_core::cloud::{CloudError, CloudErrorKind as Kind};
use efs_core::identity::IdentityRule;
use efs_core::ids::{AccessPointId, FileSystemId};
use efs_core::input::BadInput;
use tonic::Code;

#[derive(Debug, thiserror::Error)]
pub enum VolumeError {
    #[error(transparent)]
    BadInput(#[from] BadInput),
    #[error("another call is working on this volume")]
    InFlight,
    #[error("too many deletes are waiting")]
    Backlog,
    #[error("access point {0} is changing state in AWS; it will be tried again")]
    Unsteady(AccessPointId),
    #[error("access point {id} is about to be deleted with PV {pv}; a new one is made after that")]
    Predecessor { id: AccessPointId, pv: String },
    #[error(
        "access point {id} already exists for this volume, but {reason}; make the class match \
         it, or give the claim another name"
    )]
    Mismatch { id: AccessPointId, reason: String },
    #[error(
        "every id from {} to {} is in use on {file_system}; widen gidRangeStart and gidRangeEnd, \
         or delete unused volumes",
        rule.range.start(), rule.range.end()
    )]
    RangeFull { file_system: FileSystemId, rule: IdentityRule },
    #[error(
        "{file_system} is in {zone}, where this volume may not be; limit the class's \
         allowedTopologies to {zone}, and run its pods there"
    )]
    WrongZone { file_system: FileSystemId, zone: String },
    #[error(
        "the handle puts access point {id} on {named}, but it is on {actual}; it was not deleted"
    )]
    WrongFileSystem { id: AccessPointId, named: String, actual: FileSystemId },
    #[error("cannot record the work on the claim: {0}")]
    Journal(String),
    #[error("{error}{}", remedy(error))]
    Cloud {
        #[from]
        error: CloudError,
    },
    /// Whatever went wrong, an access point may exist for the request.
    #[error("{0}")]
    Unsettled(Box<Self>),
}

impl VolumeError {
    /// A provisioner takes any code but `Aborted` and `Unavailable` to mean that nothing was
    /// made, and forgets the volume when its claim goes.
    pub fn code(&self) -> Code {
        match self {
            Self::BadInput(_) => Code::InvalidArgument,
            Self::InFlight | Self::Predecessor { .. } => Code::Aborted,
            Self::Backlog | Self::Unsteady(_) | Self::Journal(_) | Self::Unsettled(_) => {
                Code::Unavailable
            }
            Self::Mismatch { .. } => Code::AlreadyExists,
            Self::RangeFull { .. } | Self::WrongZone { .. } => Code::ResourceExhausted,
            Self::WrongFileSystem { .. } => Code::FailedPrecondition,
            Self::Cloud { error } => match error.kind {
                Kind::Throttled | Kind::Transient | Kind::AccessPointNotFound => Code::Unavailable,
                // The code that aws-efs-csi-driver gives, and that users' alerts look for.
                Kind::Denied | Kind::Unauthenticated => Code::Unauthenticated,
                Kind::FileSystemNotFound | Kind::Rejected => Code::InvalidArgument,
                Kind::QuotaExceeded => Code::ResourceExhausted,
            },
        }
    }

    /// Whether the error proves that this attempt left nothing in AWS.
    pub fn is_final(&self) -> bool {
        !matches!(self.code(), Code::Aborted | Code::Unavailable)
    }

    pub(super) fn unsettled(self) -> Self {
        if self.is_final() { Self::Unsettled(Box::new(self)) } else { self }
    }
}

fn remedy(error: &CloudError) -> &'static str {
    match error.kind {
        Kind::Denied => "; allow this action in the controller's IAM role",
        Kind::Unauthenticated => {
            "; give the controller's ServiceAccount an IAM role, through IRSA or Pod Identity"
        }
        Kind::FileSystemNotFound => {
            "; set fileSystemId to a file system in the controller's account and region"
        }
        Kind::QuotaExceeded => {
            "; delete unused volumes, ask AWS to raise the quota, or use another file system"
        }
        Kind::AccessPointNotFound | Kind::Rejected | Kind::Throttled | Kind::Transient => "",
    }
}
