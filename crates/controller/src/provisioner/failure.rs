//! Why one attempt at a claim or a PV failed.

use efs_core::input::BadInput;
use efs_runtime::kubernetes::describe;
use tonic::Code;

use crate::volumes::VolumeError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{:?}: {error}", error.code())]
    Volume {
        #[from]
        error: VolumeError,
    },
    #[error("cannot {action}: {}", describe(error))]
    Api { action: String, error: kube::Error },
    /// Something that the claim needs is not there yet.
    #[error("{0}")]
    Waiting(String),
    /// The node that the scheduler chose will not do.
    #[error("{0}")]
    WrongNode(String),
}

impl Failure {
    pub fn api(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        |error| Self::Api { action: action.into(), error }
    }

    /// Whether only a change to the class or the claim can help.
    pub fn is_infeasible(&self) -> bool {
        matches!(self, Self::Volume { error } if error.code() == Code::InvalidArgument && !matches!(error, VolumeError::Reference(_)))
    }

    pub fn needs_another_node(&self) -> bool {
        matches!(self, Self::WrongNode(_) | Self::Volume { error: VolumeError::WrongZone { .. } })
    }
}

impl From<BadInput> for Failure {
    fn from(error: BadInput) -> Self {
        VolumeError::from(error).into()
    }
}
