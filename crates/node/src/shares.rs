//! One EFS mount for each mount specification, and a bind mount of it for each pod.
//!
//! The mount table says what is mounted. Records say which target is bound to which shared
//! mount, as the table cannot: NFS may give different mounts one device number. A record is
//! written before its bind and removed after it, so a shared mount without records is unused.

mod error;
mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use efs_core::mount::{MountSpec, Mounter};
use efs_runtime::in_flight::InFlight;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::fs;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::timeout;

pub use self::error::PublishError;
use self::error::failed_to;
use self::state::{StateDir, remove_empty_dir};

/// Kubelet's own patience with a call.
const WAIT_FOR_SHARE: Duration = Duration::from_mins(2);
/// Mounts stacked on one target, which a driver that retried without looking can leave.
const MAX_STACKED: usize = 16;

pub struct SharedMounts {
    mounter: Arc<dyn Mounter>,
    state: StateDir,
    busy_targets: InFlight<PathBuf>,
    /// A lock for each shared mount, so that a hung one delays no other.
    locks: Mutex<HashMap<String, Weak<AsyncMutex<()>>>>,
}

impl SharedMounts {
    pub async fn open(mounter: Arc<dyn Mounter>, state_dir: &Path) -> io::Result<Self> {
        let state = StateDir::open(state_dir).await?;
        Ok(Self { mounter, state, busy_targets: InFlight::default(), locks: Mutex::default() })
    }

    /// How many shared mounts are in use, and by how many targets.
    pub fn counts(&self) -> (usize, usize) {
        self.state.counts()
    }

    pub async fn publish(&self, target: &Path, spec: &MountSpec) -> Result<(), PublishError> {
        let (target, key) = (resolve(target).await?, spec.key());
        let _busy = self.busy_targets.enter(&target).ok_or(PublishError::Busy)?;
        if self.is_mounted(&target).await? {
            return match self.state.key_of(&target) {
                Some(other) if other != key => Err(PublishError::Occupied(target)),
                // With no record, aws-efs-csi-driver mounted it before an upgrade.
                _ => Ok(()),
            };
        }
        // A reboot leaves records without mounts.
        self.release(&target).await?;

        let _share = self.lock(&key).await?;
        let attached = self.attach(&target, &key, spec).await;
        if attached.is_err() && self.is_mounted(&target).await.is_ok_and(|is_bound| !is_bound) {
            // What cannot be undone now keeps its record, and the next call tries again.
            let _ = self.release_locked(&target, &key).await;
            let _ = remove_empty_dir(&target).await;
        }
        attached
    }

    pub async fn unpublish(&self, target: &Path) -> Result<(), PublishError> {
        let target = resolve(target).await?;
        let _busy = self.busy_targets.enter(&target).ok_or(PublishError::Busy)?;
        self.unmount(&target).await?;
        self.release(&target).await?;
        remove_empty_dir(&target).await.map_err(failed_to("remove", &target))?;
        tracing::info!(target = %target.display(), "unpublished");
        Ok(())
    }

    /// Releases what was unpublished behind our back: by a reboot, or by another driver.
    pub async fn sweep(self: Arc<Self>) {
        let sweep_one = async |target: PathBuf| {
            let Some(_busy) = self.busy_targets.enter(&target) else { return Ok(()) };
            if self.is_mounted(&target).await? { Ok(()) } else { self.release(&target).await }
        };
        let mounted = self.mounter.mount_points().await.unwrap_or_default();
        let stale = self.state.targets().into_iter().filter(|target| !mounted.contains(target));
        for error in join_all(stale.map(sweep_one)).await.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "cannot release an unused mount");
        }
    }

    async fn attach(&self, target: &Path, key: &str, spec: &MountSpec) -> Result<(), PublishError> {
        self.state.add(target, key).await.map_err(failed_to("record", target))?;
        let source = self.state.source(key);
        if !self.is_mounted(&source).await? {
            fs::create_dir_all(&source).await.map_err(failed_to("create", &source))?;
            let failed = |error| PublishError::Mount { spec: spec.clone(), error };
            self.mount(spec, &source).await.map_err(failed)?;
            // Binding the bare directory would let the pod write to the node's disk unawares.
            if !self.is_mounted(&source).await? {
                return Err(failed(io::Error::other("it reported success, but mounted nothing")));
            }
            tracing::info!(source = spec.source, options = %spec.options, key, "mounted");
        }
        fs::create_dir_all(target).await.map_err(failed_to("create", target))?;
        self.mounter.bind(&source, target).await.map_err(failed_to("bind", target))?;
        tracing::info!(target = %target.display(), key, "published");
        Ok(())
    }

    #[tracing::instrument(skip_all, fields(source = spec.source))]
    async fn mount(&self, spec: &MountSpec, at: &Path) -> io::Result<()> {
        let Err(error) = self.mounter.mount(spec, at).await else { return Ok(()) };
        // After a timeout, the first mount may yet appear.
        let Some(by_name) =
            spec.without_address().filter(|_| error.kind() != io::ErrorKind::TimedOut)
        else {
            return Err(error);
        };
        tracing::warn!(%error, "the volume's mounttargetip failed; trying the file system's name");
        self.mounter.mount(&by_name, at).await.map_err(|second| {
            io::Error::new(second.kind(), format!("{error}; and without mounttargetip: {second}"))
        })
    }

    async fn release(&self, target: &Path) -> Result<(), PublishError> {
        let Some(key) = self.state.key_of(target) else { return Ok(()) };
        let _share = self.lock(&key).await?;
        self.release_locked(target, &key).await
    }

    /// The shared mount outlasts every bind: the watchdog of efs-utils counts only its path, and
    /// would stop the proxy under them.
    async fn release_locked(&self, target: &Path, key: &str) -> Result<(), PublishError> {
        if !self.state.has_other_targets(key, target) {
            let source = self.state.source(key);
            self.unmount(&source).await?;
            remove_empty_dir(&source).await.map_err(failed_to("remove", &source))?;
        }
        self.state.remove(target).await.map_err(failed_to("forget", target))
    }

    async fn unmount(&self, path: &Path) -> Result<(), PublishError> {
        for _ in 0..MAX_STACKED {
            if !self.is_mounted(path).await? {
                return Ok(());
            }
            self.mounter.unmount(path).await.map_err(failed_to("unmount", path))?;
        }
        Err(failed_to("unmount", path)(io::Error::other("more mounts are stacked on it")))
    }

    async fn is_mounted(&self, path: &Path) -> Result<bool, PublishError> {
        let mounted = self.mounter.mount_points().await;
        Ok(mounted.map_err(failed_to("search the mount table for", path))?.contains(path))
    }

    async fn lock(&self, key: &str) -> Result<OwnedMutexGuard<()>, PublishError> {
        let lock = {
            let mut locks = self.locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key.to_owned(), Arc::downgrade(&lock));
            lock
        };
        timeout(WAIT_FOR_SHARE, lock.lock_owned()).await.map_err(|_| PublishError::Busy)
    }
}

/// The target as the mount table would spell it. The target itself is not touched, since it may
/// be a dead mount.
async fn resolve(target: &Path) -> Result<PathBuf, PublishError> {
    for ancestor in target.ancestors().skip(1) {
        match fs::canonicalize(ancestor).await {
            Ok(real) => return Ok(real.join(target.strip_prefix(ancestor).unwrap_or(target))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(failed_to("resolve", ancestor)(error)),
        }
    }
    Ok(target.to_owned())
}
