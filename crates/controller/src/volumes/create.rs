//! From an order to a volume.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Instant;

use csi_proto::csi::Volume;
use efs_core::access::Account;
use efs_core::class::Kind;
use efs_core::cloud::{AccessPoint, Creation, Lane, LifeCycle, Listed};
use efs_core::handle::VolumeHandle;
use efs_core::ids::AccessPointId;
use efs_core::plan::VolumePlan;

use super::holdings::is_contested;
use super::inventory::FileSystem;
use super::{
    Abandoned, GID, ON_DELETE, OWN_FILE_SYSTEM, Order, SHAPED_PATH, VolumeError, Volumes, reach,
};

/// Where a caller notes, so that it survives a crash, that something may exist for its order.
#[tonic::async_trait]
pub trait Journal: Sync {
    /// Called before anything is made, and never for an access point that is merely adopted.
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

pub struct Made {
    pub volume: Volume,
    /// For its PV.
    pub annotations: BTreeMap<String, String>,
}

impl Volumes {
    /// Must run to its end: dropped half-way, it would leave a GID reserved for good.
    pub async fn create(&self, order: &Order, journal: &dyn Journal) -> Result<Made, VolumeError> {
        let (plan, account) = (&order.plan, &order.access.account);
        let _guard = self.enter(&plan.token)?;
        let file_system =
            self.file_system(plan.class.service, account, &plan.class.file_system).await?;
        file_system.bases.lock().insert(plan.class.layout.base.to_string());
        let made = self.assemble(order, &file_system, journal).await;
        let is_begun = || file_system.index().knows(&plan.token);
        // The copy can never be finished, and the sidecar would ask for ever.
        if matches!(made, Err(VolumeError::NoSource { .. }))
            && !order.is_built_in()
            && self.is_unfinished(order)
        {
            self.undo(&abandoned(plan), &order.access).await.map_err(VolumeError::unsettled)?;
        }
        let made = made.map_err(|error| match error {
            VolumeError::Mismatch { .. } => error,
            _ if is_begun() => error.unsettled(),
            _ => error,
        })?;
        if *account != Account::default() {
            file_system.needs_secret.store(true, Ordering::Relaxed);
        }
        tracing::info!(volume = plan.name, handle = made.volume.volume_id, "ready");
        Ok(made)
    }

    fn is_unfinished(&self, order: &Order) -> bool {
        let site = self.data.as_ref().and_then(|data| data.mounted(&order.plan.class.file_system));
        site.is_some_and(|site| {
            !site.store.known(|it| (it.token == order.plan.token).then_some(())).is_empty()
        })
    }

    /// Every read comes first, so that few failures can follow a write.
    async fn assemble(
        &self,
        order: &Order,
        file_system: &FileSystem,
        journal: &dyn Journal,
    ) -> Result<Made, VolumeError> {
        let (plan, class) = (&order.plan, &order.plan.class);
        let mut volume = Volume {
            accessible_topology: reach::topology(order, file_system).await?,
            volume_context: reach::attributes(order, file_system).await?,
            content_source: order.content_source(),
            ..Volume::default()
        };
        let identity = match self.lay_groundwork(order, file_system).await? {
            Some(groundwork) if class.kind == Kind::Directory => {
                volume.volume_id =
                    VolumeHandle::write_directory(&class.file_system, &plan.root.to_string());
                Some(self.make_directory(order, file_system, groundwork, journal).await?)
            }
            groundwork => {
                let found = self.find_or_make(plan, file_system, journal).await?;
                if let Some(groundwork) = groundwork {
                    self.furnish_access_point(order, groundwork, &found).await?;
                }
                volume.volume_id =
                    VolumeHandle::write(class.service, &found.file_system, &found.id);
                volume.capacity_bytes = plan.capacity_of(&found);
                found.listed().identity
            }
        };
        let gid = identity
            .filter(|_| class.kind != Kind::Enforcing)
            .map(|it| (GID.into(), it.gid.to_string()));
        let annotations =
            gid.into_iter().chain(class.on_delete.map(|it| (ON_DELETE.into(), it.into())));
        let shaped =
            class.layout.is_shaped_by_claim().then(|| (SHAPED_PATH.into(), plan.root.to_string()));
        let own = class.has_own_file_system().then(|| (OWN_FILE_SYSTEM.into(), "true".into()));
        Ok(Made { volume, annotations: annotations.chain(shaped).chain(own).collect() })
    }

    async fn find_or_make(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
        journal: &dyn Journal,
    ) -> Result<AccessPoint, VolumeError> {
        let mut own = self.look_up(file_system, &plan.token, Lane::Create).await?;
        if own.is_none()
            && (plan.reuse.is_some() || plan.class.identity.fixed().is_none() || is_contested(plan))
        {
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
        let Some(identity) = self.reserve(plan, file_system, None).await? else {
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
                if found.listed().identity != Some(identity) {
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
            return Err(VolumeError::Mismatch {
                found: format!("access point {}", found.id),
                reason,
            });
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

fn abandoned(plan: &VolumePlan) -> Abandoned<'_> {
    let (service, file_system, token) =
        (plan.class.service, &plan.class.file_system, plan.token.clone());
    Abandoned {
        pv: &plan.name,
        service,
        file_system,
        root: &plan.root,
        token,
        is_shared: false,
        has_files: true,
    }
}
