//! From an order to an access point.

use std::sync::atomic::Ordering;
use std::time::Instant;

use csi_proto::csi::Volume;
use efs_core::access::Account;
use efs_core::cloud::{AccessPoint, Creation, Lane, LifeCycle, Listed};
use efs_core::handle::VolumeHandle;
use efs_core::identity::Identity;
use efs_core::ids::AccessPointId;
use efs_core::plan::VolumePlan;

use super::inventory::FileSystem;
use super::{Order, VolumeError, Volumes, reach};

/// Where a caller notes, so that it survives a crash, that something may exist for its order.
#[tonic::async_trait]
pub trait Journal: Sync {
    /// Called before an access point is made, and never for one that is merely adopted.
    async fn record(&self) -> Result<(), String>;

    /// Called before one is adopted. A PV for a claim that has gone would be reclaimed at once,
    /// and take the access point with it.
    async fn confirm(&self) -> Result<(), String>;
}

/// For the sidecar, which keeps its own list of unfinished calls.
pub struct NoJournal;

#[tonic::async_trait]
impl Journal for NoJournal {
    async fn record(&self) -> Result<(), String> {
        Ok(())
    }

    async fn confirm(&self) -> Result<(), String> {
        Ok(())
    }
}

impl Volumes {
    /// Must run to its end: dropped half-way, it would leave a GID reserved for good.
    pub async fn create(
        &self,
        order: &Order,
        journal: &dyn Journal,
    ) -> Result<Volume, VolumeError> {
        let plan = &order.plan;
        let _guard = self.enter(&plan.token)?;
        let account = &order.access.account;
        let file_system =
            self.file_system(plan.class.service, account, &plan.class.file_system).await?;
        // Every read comes first, so that no failure can follow the one write.
        let made = async {
            let topology = reach::topology(order, &file_system).await?;
            let attributes = reach::attributes(order, &file_system).await?;
            Ok((topology, attributes, self.find_or_make(plan, &file_system, journal).await?))
        };
        let (accessible_topology, volume_context, access_point) =
            made.await.map_err(|error| match error {
                VolumeError::Mismatch { .. } => error,
                _ if file_system.index().knows(&plan.token) => error.unsettled(),
                _ => error,
            })?;
        if *account != Account::default() {
            file_system.needs_secret.store(true, Ordering::Relaxed);
        }
        tracing::info!(volume = plan.name, id = %access_point.id, root = access_point.root, "ready");
        Ok(Volume {
            volume_id: VolumeHandle::write(
                plan.class.service,
                &access_point.file_system,
                &access_point.id,
            ),
            capacity_bytes: plan.capacity_of(&access_point),
            volume_context,
            content_source: None,
            accessible_topology,
        })
    }

    async fn find_or_make(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
        journal: &dyn Journal,
    ) -> Result<AccessPoint, VolumeError> {
        let mut own = self.look_up(file_system, &plan.token, Lane::Create).await?;
        if own.is_none() && (plan.reuse.is_some() || plan.class.identity.fixed().is_none()) {
            self.inventory.freshen(file_system).await?;
            own = self.look_up(file_system, &plan.token, Lane::Create).await?;
        }
        if let Some(reusable) = self.find_reusable(plan, file_system, own.as_ref()).await? {
            journal.confirm().await.map_err(VolumeError::Journal)?;
            return Ok(reusable);
        }
        journal.record().await.map_err(VolumeError::Journal)?;
        match own {
            Some(found) => self.accept(plan, file_system, found).await,
            None => self.make(plan, file_system).await,
        }
    }

    async fn make(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
    ) -> Result<AccessPoint, VolumeError> {
        let was_in_doubt = file_system.index().in_doubt_since(&plan.token).is_some();
        let Some(identity) = reserve(plan, file_system).await? else {
            // An earlier attempt may have taken the last number.
            let (id, rule) = (&plan.class.file_system, plan.class.identity.clone());
            return match file_system
                .cloud()
                .search(id, &plan.token, &plan.root, Lane::Create)
                .await?
            {
                Some(found) => self.accept(plan, file_system, found).await,
                None => Err(VolumeError::RangeFull { file_system: id.clone(), rule }),
            };
        };
        match file_system.connection.tagging.create(file_system.cloud(), plan, identity).await {
            // For a minute AWS may answer a token with its first reply, whatever has happened since.
            Ok(Creation::Made(made)) if file_system.has_buried(&made.id) => {
                file_system.index().forget(&plan.token);
                Err(VolumeError::Unsteady(made.id))
            }
            Ok(Creation::Made(made)) => {
                file_system.index().record(made.listed(), Instant::now());
                self.accept(plan, file_system, made).await
            }
            Ok(Creation::TokenTaken(id)) => {
                file_system.index().doubt(&plan.token, Instant::now());
                let found = self.identify(plan, file_system, id).await?;
                if found.identity != Some(identity) {
                    // Somebody else made it, so the index has missed something.
                    file_system.refresh_in_background();
                }
                self.accept(plan, file_system, found).await
            }
            Err(error) => {
                if was_in_doubt || error.may_have_acted {
                    file_system.index().doubt(&plan.token, Instant::now());
                } else {
                    file_system.index().forget(&plan.token);
                }
                Err(error.into())
            }
        }
    }

    /// Learns what holds the plan's token: tokens span the account, so it may be anything.
    async fn identify(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
        id: AccessPointId,
    ) -> Result<AccessPoint, VolumeError> {
        let found = file_system.describe(&id, Lane::Create).await?;
        let found = found.filter(|it| it.state != LifeCycle::Leaving);
        let found = found.ok_or(VolumeError::Unsteady(id))?;
        if found.file_system == plan.class.file_system {
            let listed = Listed { token: plan.token.clone(), ..found.listed() };
            file_system.index().record(listed, Instant::now());
        } else {
            file_system.index().forget(&plan.token);
        }
        Ok(found)
    }

    pub(super) async fn accept(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
        found: AccessPoint,
    ) -> Result<AccessPoint, VolumeError> {
        if let Some(reason) = plan.mismatch(&found) {
            return Err(VolumeError::Mismatch { id: found.id, reason });
        }
        if found.state == LifeCycle::Live {
            return Ok(found);
        }
        // It can never be mounted, and it blocks the token. Its directory is not touched.
        if found.state == LifeCycle::Failed && found.token == plan.token {
            self.remove(file_system, &found).await?;
        }
        Err(VolumeError::Unsteady(found.id))
    }
}

async fn reserve(
    plan: &VolumePlan,
    file_system: &FileSystem,
) -> Result<Option<Identity>, VolumeError> {
    let (rule, asked) = (&plan.class.identity, Instant::now());
    if let Some(identity) = file_system.index().reserve(&plan.token, rule) {
        return Ok(Some(identity));
    }
    // Others may have deleted access points since the last listing.
    file_system.list_since(asked, Lane::Create).await?;
    Ok(file_system.index().reserve(&plan.token, rule))
}
