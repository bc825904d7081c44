//! A controller that can die at any step, on a directory and an account that outlive it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use clap::Parser;
use efs_core::access::Account;
use efs_core::cloud::{
    AccessPoint, Cloud, CloudError, CloudErrorKind, Clouds, Creation, Lane, LifeCycle, Listed,
    MountTarget, NewAccessPoint,
};
use efs_core::handle::Service;
use efs_core::ids::{AccessPointId, FileSystemId};
use efs_core::mount::MountSpec;
use efs_core::plan::TagPolicy;
use parking_lot::Mutex;

use crate::settings::Settings;
use crate::users::VolumeUsers;
use crate::volumes::data::RootMounts;
use crate::volumes::{Data, Policy, Volumes};

#[derive(Clone, Default)]
pub struct World {
    pub root: PathBuf,
    /// By the order of their making, with the deleted ones left as gaps.
    pub access_points: Arc<Mutex<BTreeMap<usize, Option<AccessPoint>>>>,
    pub users: Arc<VolumeUsers>,
    /// The steps that the present controller has left.
    pub life: Arc<AtomicI64>,
}

impl World {
    /// The last controller stays dead.
    pub fn start_controller(&mut self, deletes_data: bool) -> Volumes {
        self.life.store(-1, Ordering::SeqCst);
        self.life = Arc::new(AtomicI64::new(i64::MAX));
        let (settings, this) = (Settings::parse_from(["", "--data-threads=2"]), self.clone());
        let gate = Arc::new(move || this.step().map_err(io::Error::other));
        let data = Data::new(&settings.data, Arc::new(self.clone()), gate);
        let policy = Policy {
            tags: TagPolicy::default(),
            settle_time: Duration::ZERO,
            deletes_data,
            zone: None,
        };
        Volumes::new(Box::new(self.clone()), None, self.users.clone(), policy, Some(data))
    }

    pub fn live_access_points(&self) -> Vec<AccessPoint> {
        self.access_points.lock().values().flatten().cloned().collect()
    }

    fn step(&self) -> Result<(), CloudError> {
        if self.life.fetch_sub(1, Ordering::SeqCst) > 0 {
            return Ok(());
        }
        Err(CloudError {
            code: None,
            action: "any",
            kind: CloudErrorKind::Transient,
            message: "dead".into(),
            may_have_acted: true,
        })
    }
}

#[tonic::async_trait]
impl RootMounts for World {
    async fn unmount(&self, _: &FileSystemId) {}

    async fn mount(&self, _: &FileSystemId, _: &MountSpec) -> io::Result<PathBuf> {
        Ok(self.root.clone())
    }
}

#[tonic::async_trait]
impl Clouds for World {
    fn home_region(&self) -> &'static str {
        "here"
    }

    async fn connect(&self, _: Service, _: &Account) -> Result<Arc<dyn Cloud>, String> {
        Ok(Arc::new(self.clone()))
    }
}

#[tonic::async_trait]
impl Cloud for World {
    async fn create_access_point(&self, new: &NewAccessPoint) -> Result<Creation, CloudError> {
        self.step()?;
        if let Some(taken) = self.live_access_points().into_iter().find(|it| it.token == new.token)
        {
            return Ok(Creation::TokenTaken(taken.id));
        }
        let number = self.access_points.lock().len();
        let made = AccessPoint {
            id: AccessPointId::parse(&format!("fsap-{number:08x}")).unwrap(),
            file_system: new.file_system.clone(),
            token: new.token.clone(),
            root: new.root.to_string(),
            identity: new.enforces_identity.then_some(new.identity),
            owner: Some(new.identity),
            tags: new.tags.clone(),
            state: LifeCycle::Live,
        };
        self.access_points.lock().insert(number, Some(made.clone()));
        self.step().map(|()| Creation::Made(made))
    }

    async fn describe_access_point(
        &self,
        id: &AccessPointId,
        _: &FileSystemId,
        _: Lane,
    ) -> Result<Option<AccessPoint>, CloudError> {
        Ok(self.live_access_points().into_iter().find(|it| it.id == *id))
    }

    async fn list_access_points(
        &self,
        _: &FileSystemId,
        _: Lane,
    ) -> Result<Vec<Listed>, CloudError> {
        Ok(self.live_access_points().iter().map(AccessPoint::listed).collect())
    }

    async fn has_file_system(&self, _: &FileSystemId) -> Result<bool, CloudError> {
        Ok(true)
    }

    async fn delete_access_point(&self, id: &AccessPointId) -> Result<(), CloudError> {
        self.step()?;
        self.access_points.lock().values_mut().for_each(|it| drop(it.take_if(|it| it.id == *id)));
        self.step()
    }

    async fn zone_of(&self, _: &FileSystemId) -> Result<Option<String>, CloudError> {
        Ok(None)
    }

    async fn mount_targets(&self, _: &FileSystemId) -> Result<Vec<MountTarget>, CloudError> {
        Ok(Vec::new())
    }
}
