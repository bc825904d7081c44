//! Removing access points. The files behind them are never touched.

use std::time::Duration;

use csi_proto::csi::DeleteVolumeRequest;
use efs_core::cloud::{AccessPoint, CloudErrorKind, Lane};
use efs_core::handle::{Service, VolumeHandle};
use efs_core::ids::{AccessPointId, ClientToken, FileSystemId};
use efs_core::input::BadInput;
use efs_core::tags;
use efs_runtime::capability::required;
use tokio::time::timeout;

use super::inventory::FileSystem;
use super::order::check_secrets;
use super::{VolumeError, Volumes};

const WAIT_FOR_SLOT: Duration = Duration::from_mins(2);

pub enum Deletion {
    Gone,
    /// The volume is finished with, but for this reason nothing was deleted.
    LeftAlone(String),
    InUse {
        id: AccessPointId,
        pv: String,
    },
}

impl Deletion {
    /// What to tell the user, unless the access point is simply gone.
    pub fn warning(self) -> Option<String> {
        match self {
            Self::Gone => None,
            Self::LeftAlone(reason) => Some(reason),
            Self::InUse { id, pv } => Some(format!("access point {id} was kept: PV {pv} uses it")),
        }
    }
}

/// A create that was begun for a claim that no longer wants it.
pub struct Abandoned<'a> {
    pub pv: &'a str,
    pub file_system: &'a FileSystemId,
    pub token: ClientToken,
    /// Whether it is a reuse token, which claims in other clusters hold too.
    pub is_shared: bool,
}

impl Volumes {
    pub async fn delete(&self, request: &DeleteVolumeRequest) -> Result<Deletion, VolumeError> {
        let text = required("volume_id", &request.volume_id)?;
        // CSI counts a volume that cannot exist as deleted.
        let handle = match VolumeHandle::parse(text) {
            Ok(handle) => handle,
            Err(error) => return Ok(Deletion::LeftAlone(format!("nothing was deleted: {error}"))),
        };
        let Some(id) = handle.access_point_id() else {
            let reason =
                "nothing was deleted: the handle names no access point that AWS could have";
            return Ok(Deletion::LeftAlone(reason.into()));
        };
        if handle.service == Service::S3Files {
            let remedy = "this release cannot delete S3 Files access points";
            return Err(BadInput::value("volume handle", text, remedy).into());
        }
        check_secrets(&request.secrets)?;

        let slot = timeout(WAIT_FOR_SLOT, self.delete_slots.acquire()).await;
        let _slot = slot.map_err(|_| VolumeError::Backlog)?;
        let named = handle.file_system_id();
        let Some(found) = self.cloud.describe_access_point(&id, Lane::Delete).await? else {
            let may_lag = named.is_some_and(|named| self.inventory.of(&named).may_lag(&id));
            return if may_lag { Err(VolumeError::Unsteady(id)) } else { Ok(Deletion::Gone) };
        };
        if named.as_ref() != Some(&found.file_system) {
            let (named, actual) = (handle.host, found.file_system);
            return Err(VolumeError::WrongFileSystem { id, named, actual });
        }
        let _guard = self.enter(&found.token)?;
        self.remove_if_unused(&self.inventory.of(&found.file_system), &found).await
    }

    /// Removes whatever the create made. Success means that nothing of it is left, or can appear.
    pub async fn abandon(&self, create: &Abandoned<'_>) -> Result<Deletion, VolumeError> {
        let _guard = self.enter(&create.token)?;
        let file_system = self.inventory.of(create.file_system);
        match self.inventory.settle(&file_system, &create.token).await {
            Err(error) if error.kind == CloudErrorKind::FileSystemNotFound => {
                return Ok(Deletion::Gone);
            }
            settled => settled?,
        }
        let Some(found) = self.look_up(&file_system, &create.token, Lane::Delete).await? else {
            return Ok(Deletion::Gone);
        };
        let names_this_claim = found.root.contains(create.pv.trim_start_matches("pvc-"))
            || found.tags.get(tags::PV).is_some_and(|pv| pv == create.pv);
        if create.is_shared && !names_this_claim {
            let doubt =
                "it is reusable, and neither its path nor a tag shows that this claim made it";
            return Ok(Deletion::LeftAlone(format!("access point {} was kept: {doubt}", found.id)));
        }
        self.remove_if_unused(&file_system, &found).await
    }

    async fn remove_if_unused(
        &self,
        file_system: &FileSystem,
        found: &AccessPoint,
    ) -> Result<Deletion, VolumeError> {
        // PVs that are all on their way out must not keep it for each other.
        if let Some(user) = self.users.of(&found.id).into_iter().find(|it| !it.is_due_for_deletion)
        {
            return Ok(Deletion::InUse { id: found.id.clone(), pv: user.pv });
        }
        self.remove(file_system, found).await.map(|()| Deletion::Gone)
    }

    pub(super) async fn remove(
        &self,
        file_system: &FileSystem,
        found: &AccessPoint,
    ) -> Result<(), VolumeError> {
        let deleted = self.cloud.delete_access_point(&found.id).await;
        match &deleted {
            Ok(()) => file_system.bury(found),
            // It has been seen, so from now on "not found" means that it is gone.
            Err(_) => file_system.index().confirm(&found.token),
        }
        deleted?;
        tracing::info!(id = %found.id, root = found.root, "deleted the access point; its files stay");
        Ok(())
    }
}
