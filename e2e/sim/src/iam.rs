//! The conditions of `AmazonEFSCSIDriverPolicy`.

use std::collections::BTreeMap;

use crate::Policy;
use crate::error::ApiError;

pub const CLUSTER_TAG: &str = "efs.csi.aws.com/cluster";

type Tags = BTreeMap<String, String>;

impl Policy {
    /// The driver's tag is required, and any other denies the whole call.
    pub(crate) fn check_create(self, tags: &Tags) -> Result<(), ApiError> {
        self.require(tags.len() == 1 && has_cluster_tag(tags), "CreateAccessPoint")
    }

    pub(crate) fn check_delete(self, tags: &Tags) -> Result<(), ApiError> {
        self.require(has_cluster_tag(tags), "DeleteAccessPoint")
    }

    fn require(self, condition: bool, action: &str) -> Result<(), ApiError> {
        if condition || self == Self::AllowAll {
            Ok(())
        } else {
            Err(ApiError::denied(&format!("elasticfilesystem:{action}")))
        }
    }
}

fn has_cluster_tag(tags: &Tags) -> bool {
    tags.get(CLUSTER_TAG).is_some_and(|value| value == "true")
}
