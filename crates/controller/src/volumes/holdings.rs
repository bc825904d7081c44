//! Reserving a new volume's ids and path, where other volumes allow it.

use std::time::{Duration, Instant};

use efs_core::class::Kind;
use efs_core::cloud::Lane;
use efs_core::identity::Identity;
use efs_core::ids::ClientToken;
use efs_core::index::{Holder, Holding, VolumeIndex};
use efs_core::path;
use efs_core::plan::VolumePlan;
use efs_core::record::{Record, Stage};

use super::data::Site;
use super::inventory::FileSystem;
use super::{VolumeError, Volumes};
use crate::users::User;

/// As long as a listing of a few access points is believed.
pub const DIRECTORIES_SHELF_LIFE: Duration = Duration::from_secs(3);

pub fn holding_of(record: &Record) -> Holding {
    Holding {
        identity: record.identity,
        root: record.path.clone(),
        namespace: record.namespace.clone(),
    }
}

/// Whether other volumes' paths or ids can rule this one out.
pub fn is_contested(plan: &VolumePlan) -> bool {
    let class = &plan.class;
    class.layout.is_shaped_by_claim()
        || !class.chosen_ids.is_empty()
        || (class.kind == Kind::Directory && class.layout.may_repeat())
}

/// A claim cannot choose its way into the files that another namespace has retained.
pub async fn check_retained(plan: &VolumePlan, site: &Site) -> Result<(), VolumeError> {
    site.refresh_since(Instant::now().into()).await?;
    let (class, root) = (&plan.class, plan.root.to_string());
    let conflicts = site.store.retained(|it| {
        it.namespace.as_ref().filter(|_| it.namespace != class.claim.namespace)?;
        let holds = |id: &&u32| it.identity.is_some_and(|it| [it.uid, it.gid].contains(id));
        let what = match class.chosen_ids.iter().find(holds) {
            Some(id) => format!("the id {id}"),
            None if class.layout.is_shaped_by_claim() && path::overlaps(&root, &it.path) => {
                format!("the directory {root}")
            }
            None => return None,
        };
        Some((it.path.clone(), what))
    });
    for (path, what) in conflicts {
        if site.call(&root, move |store| store.exists(&path)).await? {
            return Err(VolumeError::Taken(format!(
                "{what} leads to files that another namespace retains; choose another"
            )));
        }
    }
    Ok(())
}

impl Volumes {
    /// `None` if the range is full. `wanted` is given if it is free.
    pub(super) async fn reserve(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
        wanted: Option<Identity>,
    ) -> Result<Option<Identity>, VolumeError> {
        let asked = Instant::now();
        if let Some(identity) = self.try_reserve(plan, file_system, wanted, is_contested(plan))? {
            return Ok(Some(identity));
        }
        // Others may have deleted volumes since the last listing.
        file_system.list_since(asked, Lane::Create).await?;
        self.try_reserve(plan, file_system, wanted, true)
    }

    fn try_reserve(
        &self,
        plan: &VolumePlan,
        file_system: &FileSystem,
        identity: Option<Identity>,
        must_be_current: bool,
    ) -> Result<Option<Identity>, VolumeError> {
        let (mut index, root) = (file_system.index(), plan.root.to_string());
        let mut counted = file_system.directories_counted.lock();
        if must_be_current || counted.is_none_or(|at| at.elapsed() > DIRECTORIES_SHELF_LIFE) {
            self.count_directories(
                &mut index,
                file_system,
                &self.users.directories_on(&file_system.id),
            );
            *counted = Some(Instant::now());
        }
        if file_system.is_sealed(&root) {
            return Err(VolumeError::Sealed(root));
        }
        if self.users.is_inside_shaped(&file_system.id, &root) {
            return Err(VolumeError::Taken(format!(
                "the directory {root} lies inside another volume, whose claim chose its path; give the class a basePath of its own"
            )));
        }
        if is_contested(plan) {
            let mut others = index.holders().filter(|other| *other.token != plan.token);
            others.try_for_each(|other| self.check_beside(plan, &root, other))?;
        }
        let wanted = Holding { identity, root, namespace: plan.class.claim.namespace.clone() };
        Ok(index.reserve(&plan.token, &plan.class.identity, wanted))
    }

    /// Tells the index of the volumes that no listing shows: those of PVs, and those on record.
    pub(super) fn count_directories(
        &self,
        index: &mut VolumeIndex,
        file_system: &FileSystem,
        users: &[User],
    ) {
        let of_pvs =
            users.iter().filter(|user| user.is_directory_on(&file_system.id)).map(|user| {
                let identity = user.gid.map(|gid| Identity { uid: gid, gid });
                (
                    ClientToken::for_volume(&user.pv),
                    Holding { identity, root: user.path.clone(), namespace: user.namespace() },
                )
            });
        let is_live =
            |record: &Record| record.access_point.is_none() && record.stage != Stage::Moved;
        let site = self.data.as_ref().and_then(|data| data.mounted(&file_system.id));
        for identity in site.iter().flat_map(|site| site.store.retained(|it| it.identity)) {
            index.note_retained(identity);
        }
        let recorded = site.map(|site| {
            site.store.known(|it| is_live(it).then(|| (it.token.clone(), holding_of(it))))
        });
        index.reconcile_directories(of_pvs.chain(recorded.into_iter().flatten()));
    }

    /// The errors do not name the other volume, which may be another tenant's.
    fn check_beside(
        &self,
        plan: &VolumePlan,
        root: &str,
        other: Holder,
    ) -> Result<(), VolumeError> {
        let (class, Holding { identity, root: other_root, .. }) = (&plan.class, other.holding);
        let is_neighbour = || self.is_in_namespace(other, class.claim.namespace.as_deref());
        let holds = |id: &&u32| identity.is_some_and(|it| [it.uid, it.gid].contains(id));
        if let Some(id) = class.chosen_ids.iter().find(holds).filter(|_| !is_neighbour()) {
            return Err(VolumeError::Taken(format!(
                "the id {id} is held outside this namespace; choose another"
            )));
        }
        let (is_shaped, is_same) =
            (class.layout.is_shaped_by_claim(), path::is_same(root, other_root));
        let problem = if is_same && class.kind == Kind::Directory && other.access_point.is_none() {
            "is another volume's, and two cannot have one handle; delete that volume first, or its record in /.efs-csi/volumes if its PV is gone"
        } else if is_shaped && is_same && !is_neighbour() {
            "is used outside this namespace; choose another"
        } else if is_shaped && !is_same && path::overlaps(root, other_root) {
            "lies inside another volume, or holds one; choose another"
        } else {
            return Ok(());
        };
        Err(VolumeError::Taken(format!("the directory {root} {problem}")))
    }

    /// A volume that nothing ties to a namespace is in none.
    fn is_in_namespace(&self, other: Holder, namespace: Option<&str>) -> bool {
        let users = other.access_point.map(|id| self.users.of(id)).unwrap_or_default();
        let known: Vec<_> = users
            .iter()
            .filter_map(User::namespace)
            .chain(other.holding.namespace.clone())
            .collect();
        !known.is_empty() && known.iter().all(|it| Some(it.as_str()) == namespace)
    }
}
