//! Finding access points that already exist, `reuseAccessPoint` included.

use efs_core::cloud::{AccessPoint, Lane, LifeCycle};
use efs_core::ids::ClientToken;
use efs_core::plan::{Reuse, VolumePlan};

use super::inventory::FileSystem;
use super::{VolumeError, Volumes};
use crate::users::User;

impl Volumes {
    /// The access point that the index has under `token`, as AWS has it now.
    pub(super) async fn look_up(
        &self,
        file_system: &FileSystem,
        token: &ClientToken,
        lane: Lane,
    ) -> Result<Option<AccessPoint>, VolumeError> {
        let Some(id) = file_system.index().find(token).cloned() else { return Ok(None) };
        match file_system.describe(&id, lane).await? {
            Some(found) if found.state != LifeCycle::Leaving => Ok(Some(found)),
            None if file_system.may_lag(&id) => Err(VolumeError::Unsteady(id)),
            _ => {
                file_system.index().forget(token);
                Ok(None)
            }
        }
    }

    /// The access point of an earlier claim of this name and namespace, in this cluster or another.
    pub(super) async fn find_reusable(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
        own: Option<&AccessPoint>,
    ) -> Result<Option<AccessPoint>, VolumeError> {
        let Some(reuse) = &plan.reuse else { return Ok(None) };
        let found = match own {
            Some(own) => Some(own.clone()),
            None => (self.look_up(file_system, &reuse.legacy_token, Lane::Create).await?)
                .filter(|legacy| self.claim_legacy(plan, reuse, file_system, legacy)),
        };
        let Some(found) = found else { return Ok(None) };
        let is_leaving = |user: &User| {
            let was_this_claims = (user.claim.as_ref()).is_some_and(|(namespace, name)| {
                (namespace, name) == (&reuse.namespace, &reuse.claim)
            });
            user.is_due_for_deletion || (user.has_delete_policy && was_this_claims)
        };
        let mut others = self.users.of(&found.id).into_iter().filter(|user| user.pv != plan.name);
        if let Some(User { pv, .. }) = others.find(is_leaving) {
            return Err(VolumeError::Predecessor { id: found.id, pv });
        }
        self.accept(plan, file_system, found).await.map(Some)
    }

    /// A legacy token names no namespace, so the access point goes to the first that asks,
    /// unless something shows that it is another's.
    fn claim_legacy(
        &self,
        plan: &VolumePlan,
        reuse: &Reuse,
        file_system: &FileSystem,
        legacy: &AccessPoint,
    ) -> bool {
        let mut claims = self.users.of(&legacy.id).into_iter().filter_map(|user| user.claim);
        if plan.is_foreign(legacy) || claims.any(|(namespace, _)| namespace != reuse.namespace) {
            return false;
        }
        let mut adopters = file_system.adopters.lock();
        if plan.mismatch(legacy).is_none() {
            adopters.entry(legacy.id.clone()).or_insert_with(|| reuse.namespace.clone());
        }
        adopters.get(&legacy.id).is_none_or(|adopter| *adopter == reuse.namespace)
    }
}
