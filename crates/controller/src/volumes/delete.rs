//! Removing access points. The files behind them are never touched.

use std::sync::atomic::Ordering;
use std::time::Duration;

use csi_proto::csi::DeleteVolumeRequest;
use efs_core::access::{Access, Account};
use efs_core::cloud::{AccessPoint, CloudErrorKind, Lane};
use efs_core::handle::{Service, VolumeHandle};
use efs_core::ids::{AccessPointId, ClientToken, FileSystemId};
use efs_core::path::RootPath;
use efs_core::tags;
use efs_runtime::capability::required;
use tokio::time::timeout;

use super::inventory::FileSystem;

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
    pub service: Service,
    pub file_system: &'a FileSystemId,
    pub root: &'a RootPath,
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
        let Some(named) = handle.file_system_id() else {
            let reason = "nothing was deleted: the handle names no file system that AWS could have";
            return Ok(Deletion::LeftAlone(reason.into()));
        };
        let account = Access::parse(&request.secrets)?.account;
        let mut file_system = self.file_system(handle.service, &account, &named).await?;

        let slot = timeout(WAIT_FOR_SLOT, self.delete_slots.acquire()).await;
        let _slot = slot.map_err(|_| VolumeError::Backlog)?;
        // aws-efs-csi-driver ignored the role for S3 Files, and made these at home.
        if handle.service == Service::S3Files
            && account.role.is_some()
            && !file_system.cloud().has_file_system(&named).await?
        {
            file_system = self
                .file_system(handle.service, &Account { role: None, ..account }, &named)
                .await?;
        }
        let Some(found) = file_system.describe(&id, Lane::Delete).await? else {
            return self.judge_absence(&file_system, &named, id, request).await;
        };
        if named != found.file_system {
            return Err(VolumeError::WrongFileSystem { id, named, actual: found.file_system });
        }
        if self.policy.deletes_data {
            return Err(VolumeError::CannotDeleteData(id));
        }
        let _guard = self.enter(&found.token)?;
        match self.remove_if_unused(&file_system, &found).await? {
            // With no PV on its way out, the caller's own is the one in use, or our watch lags.
            Deletion::InUse { id, pv }
                if !self.users.of(&id).iter().any(|it| it.is_due_for_deletion) =>
            {
                Err(VolumeError::InUse { id, pv })
            }
            deletion => Ok(deletion),
        }
    }

    /// "Not found" means "gone" only if the right account and region said it, and not too early.
    async fn judge_absence(
        &self,
        file_system: &FileSystem,
        named: &FileSystemId,
        id: AccessPointId,
        request: &DeleteVolumeRequest,
    ) -> Result<Deletion, VolumeError> {
        if file_system.cloud().has_file_system(named).await? {
            return if file_system.may_lag(&id) {
                Err(VolumeError::Unsteady(id))
            } else {
                Ok(Deletion::Gone)
            };
        }
        // The sidecar goes on without a secret that it cannot read.
        let has_secret = file_system.needs_secret.load(Ordering::Relaxed)
            || self.users.of(&id).iter().any(|user| user.has_secret);
        if has_secret && request.secrets.is_empty() {
            return Err(VolumeError::SecretMissing(id));
        }
        Ok(Deletion::LeftAlone(format!(
            "nothing was deleted: {named} is not in the account and region that were asked; if it \
             exists elsewhere, delete {id} there"
        )))
    }

    /// Removes whatever the create made. Success means that nothing of it is left, or can appear.
    pub async fn abandon(
        &self,
        create: &Abandoned<'_>,
        account: &Account,
    ) -> Result<Deletion, VolumeError> {
        let _guard = self.enter(&create.token)?;
        let file_system = self.file_system(create.service, account, create.file_system).await?;
        match self.inventory.settle(&file_system, &create.token).await {
            Err(error) if error.kind == CloudErrorKind::FileSystemNotFound => {
                return Ok(Deletion::Gone);
            }
            settled => settled?,
        }
        let mut found = self.look_up(&file_system, &create.token, Lane::Delete).await?;
        if found.is_none() {
            found = file_system
                .cloud()
                .search(create.file_system, &create.token, create.root, Lane::Delete)
                .await?;
        }
        let Some(found) = found else { return Ok(Deletion::Gone) };
        let names_this_claim = ClientToken::for_volume(create.pv).is_named_in(&found.root)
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
        let deleted = file_system.cloud().delete_access_point(&found.id).await;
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
