//! One index of access points for each file system, and when to list it again.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use efs_core::cloud::{AccessPoint, Cloud, CloudError, Lane, MountTarget};
use efs_core::ids::{AccessPointId, ClientToken, FileSystemId};
use efs_core::index::VolumeIndex;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Mutex as AsyncMutex, OnceCell};
use tokio::time::sleep_until;

use super::accounts::Connection;

/// Others may allocate on the same file system, so a listing is believed only briefly: for as
/// long as makes listing a small share of our calls.
const SHELF_LIFE_PER_PAGE: Duration = Duration::from_secs(3);
const MAX_PAGES_COUNTED: u32 = 10;
const MOUNT_TARGETS_SHELF_LIFE: Duration = Duration::from_secs(30);
const REMEMBER_DELETED: Duration = Duration::from_mins(2);

pub struct Inventory {
    settle_time: Duration,
    /// From when on a listing shows all that our predecessors did.
    settled_at: Mutex<Instant>,
    file_systems: Mutex<HashMap<FileSystemId, Arc<Knowledge>>>,
}

/// A file system as one client reaches it. What is known of it is common to all clients, since
/// two roles must not hand out one GID.
#[derive(Clone)]
pub struct FileSystem {
    pub connection: Arc<Connection>,
    knowledge: Arc<Knowledge>,
}

impl Deref for FileSystem {
    type Target = Knowledge;

    fn deref(&self) -> &Knowledge {
        &self.knowledge
    }
}

pub struct Knowledge {
    pub id: FileSystemId,
    /// Whether a volume was made on it with a secret's role or region.
    pub needs_secret: AtomicBool,
    mount_targets: AsyncMutex<Option<(Instant, Vec<MountTarget>)>>,
    settle_time: Duration,
    index: Mutex<VolumeIndex>,
    listed: Mutex<Option<Listing>>,
    /// Held while listing. It keeps the last failure for those who waited on that attempt.
    lister: AsyncMutex<Option<(Instant, CloudError)>>,
    zone: OnceCell<Option<String>>,
    buried: Mutex<VecDeque<(Instant, AccessPointId)>>,
    /// The namespace that each legacy reusable access point went to, which no PV may show yet.
    pub adopters: Mutex<HashMap<AccessPointId, String>>,
    /// When the index was last told of the volumes that have no access point.
    pub directories_counted: Mutex<Option<Instant>>,
    /// The base paths that creates have named. A class may be gone when its volumes are deleted.
    pub bases: Mutex<BTreeSet<String>>,
    sealed: Mutex<Vec<Weak<str>>>,
}

#[derive(Clone, Copy)]
struct Listing {
    began: Instant,
    shelf_life: Duration,
}

impl Inventory {
    pub fn new(settle_time: Duration) -> Self {
        let settled_at = Mutex::new(Instant::now());
        Self { settle_time, settled_at, file_systems: Mutex::default() }
    }

    pub fn expect_stragglers(&self) {
        *self.settled_at.lock() = Instant::now() + self.settle_time;
    }

    pub async fn settled(&self) -> Instant {
        let settled_at = *self.settled_at.lock();
        sleep_until(settled_at.into()).await;
        settled_at
    }

    pub fn counts(&self) -> Vec<(FileSystemId, usize)> {
        let file_systems = self.file_systems.lock();
        let listed = file_systems.values().filter(|it| it.listed.lock().is_some());
        listed.map(|it| (it.id.clone(), it.index.lock().count())).collect()
    }

    pub fn forget(&self, id: &FileSystemId) {
        self.file_systems.lock().remove(id);
    }

    pub fn of(&self, id: &FileSystemId, connection: Arc<Connection>) -> FileSystem {
        FileSystem { connection, knowledge: self.knowledge_of(id) }
    }

    fn knowledge_of(&self, id: &FileSystemId) -> Arc<Knowledge> {
        let mut file_systems = self.file_systems.lock();
        if let Some(known) = file_systems.get(id) {
            return known.clone();
        }
        // Ids that name nothing must not pile up.
        file_systems.retain(|_, it| {
            Arc::strong_count(it) > 1 || it.listed.lock().is_some() || it.index.lock().count() > 0
        });
        let new = Knowledge {
            id: id.clone(),
            needs_secret: AtomicBool::default(),
            mount_targets: AsyncMutex::default(),
            settle_time: self.settle_time,
            index: Mutex::default(),
            listed: Mutex::default(),
            lister: AsyncMutex::default(),
            zone: OnceCell::new(),
            buried: Mutex::default(),
            adopters: Mutex::default(),
            directories_counted: Mutex::default(),
            bases: Mutex::default(),
            sealed: Mutex::default(),
        };
        file_systems.entry(id.clone()).or_insert(Arc::new(new)).clone()
    }

    /// Makes the index fit to allocate from. Under steady load nobody waits for this.
    pub async fn freshen(&self, file_system: &FileSystem) -> Result<(), CloudError> {
        let settled_at = self.settled().await;
        let listed = file_system.listed.lock().filter(|listing| listing.began >= settled_at);
        match listed {
            Some(Listing { began, shelf_life }) if began.elapsed() < shelf_life => {
                if began.elapsed() > shelf_life / 2 {
                    file_system.refresh_in_background();
                }
                Ok(())
            }
            Some(expired) => {
                let since = expired.began + Duration::from_nanos(1);
                file_system.list_since(since, Lane::Create).await
            }
            None => file_system.list_since(settled_at, Lane::Create).await,
        }
    }

    /// Makes the index's word on `token` final, with no create for it under way.
    pub async fn settle(
        &self,
        file_system: &FileSystem,
        token: &ClientToken,
    ) -> Result<(), CloudError> {
        let doubted = file_system.index().in_doubt_since(token);
        let settled_at = self.settled().await;
        let since = doubted.map_or(settled_at, |at| settled_at.max(at + self.settle_time));
        sleep_until(since.into()).await;
        file_system.list_since(since, Lane::Delete).await
    }
}

impl FileSystem {
    pub fn cloud(&self) -> &dyn Cloud {
        &*self.connection.cloud
    }

    pub async fn describe(
        &self,
        id: &AccessPointId,
        lane: Lane,
    ) -> Result<Option<AccessPoint>, CloudError> {
        self.cloud().describe_access_point(id, &self.id, lane).await
    }

    pub async fn mount_targets(&self) -> Result<Vec<MountTarget>, CloudError> {
        let mut known = self.mount_targets.lock().await;
        match &*known {
            Some((at, targets))
                if at.elapsed() < MOUNT_TARGETS_SHELF_LIFE && !targets.is_empty() =>
            {
                Ok(targets.clone())
            }
            _ => Ok(known
                .insert((Instant::now(), self.cloud().mount_targets(&self.id).await?))
                .1
                .clone()),
        }
    }

    pub fn index(&self) -> MutexGuard<'_, VolumeIndex> {
        self.index.lock()
    }

    /// Keeps new volumes from overlapping `path` until the result is dropped. Both this and the
    /// next are called with the index locked.
    pub fn seal(&self, path: &str) -> Arc<str> {
        let (seal, mut sealed) = (Arc::from(path), self.sealed.lock());
        sealed.retain(|other| other.strong_count() > 0);
        sealed.push(Arc::downgrade(&seal));
        seal
    }

    pub fn is_sealed(&self, path: &str) -> bool {
        self.sealed
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .any(|seal| efs_core::path::overlaps(&seal, path))
    }

    /// Whether AWS may say "not found" of this access point only because it is so new.
    pub fn may_lag(&self, id: &AccessPointId) -> bool {
        let horizon = Instant::now().checked_sub(self.settle_time);
        horizon.is_some_and(|horizon| self.index().recorded_after(id, horizon))
    }

    /// Notes that we have deleted an access point.
    pub fn bury(&self, access_point: &AccessPoint) {
        self.index().forget(&access_point.token);
        let mut buried = self.buried.lock();
        while buried.pop_front_if(|(at, _)| at.elapsed() > REMEMBER_DELETED).is_some() {}
        buried.push_back((Instant::now(), access_point.id.clone()));
    }

    pub fn has_buried(&self, id: &AccessPointId) -> bool {
        self.buried.lock().iter().any(|(_, buried)| buried == id)
    }

    pub async fn zone(&self) -> Result<Option<String>, CloudError> {
        self.zone.get_or_try_init(|| self.cloud().zone_of(&self.id)).await.cloned()
    }

    pub fn refresh_in_background(&self) {
        if self.lister.try_lock().is_ok() {
            let (this, now) = (self.clone(), Instant::now());
            tokio::spawn(async move {
                if let Err(error) = this.list_since(now, Lane::Create).await {
                    tracing::warn!(file_system = %this.id, %error, "cannot refresh the index");
                }
            });
        }
    }

    /// Returns once the index holds a listing begun at or after `since`. Callers share listings.
    pub async fn list_since(&self, since: Instant, lane: Lane) -> Result<(), CloudError> {
        let arrived = Instant::now();
        let mut last_failure = self.lister.lock().await;
        if self.listed.lock().is_some_and(|listing| listing.began >= since) {
            return Ok(());
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(ended, _)| *ended >= arrived) {
            return Err(error.clone());
        }
        let began = Instant::now();
        let listing = self.cloud().list_access_points(&self.id, lane).await;
        let listing =
            listing.inspect_err(|it| *last_failure = Some((Instant::now(), it.clone())))?;
        let pages = u32::try_from(listing.len() / 1000 + 1).unwrap_or(u32::MAX);
        let shelf_life = SHELF_LIFE_PER_PAGE * pages.min(MAX_PAGES_COUNTED);
        self.index().reconcile(listing, began.checked_sub(self.settle_time).unwrap_or(began));
        *self.listed.lock() = Some(Listing { began, shelf_life });
        Ok(())
    }
}
