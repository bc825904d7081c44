//! Mounts through `mount -t efs`; binds and unmounts through the kernel.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use efs_core::mount::{MountSpec, Mounter};
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::table;

/// efs-utils puts no limit on its third attempt.
const HELPER_LIMIT: Duration = Duration::from_mins(3);
const SYSCALL_LIMIT: Duration = Duration::from_secs(30);

pub struct HostMounter {
    /// Helpers that may run at once. The rest queue in order.
    helpers: Semaphore,
    force_unmount_after: Option<Duration>,
}

impl HostMounter {
    pub fn new(max_helpers: Option<usize>, force_unmount_after: Option<Duration>) -> Self {
        let helpers = max_helpers.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        Self { helpers: Semaphore::new(helpers), force_unmount_after }
    }
}

#[async_trait]
impl Mounter for HostMounter {
    async fn mount_points(&self) -> io::Result<HashSet<PathBuf>> {
        off_thread(SYSCALL_LIMIT, table::mount_points).await
    }

    async fn mount(&self, spec: &MountSpec, at: &Path) -> io::Result<()> {
        let _turn =
            timeout(HELPER_LIMIT, self.helpers.acquire()).await.map_err(|_| late(HELPER_LIMIT))?;
        let mut command = Command::new("mount");
        command.args(["-t", spec.service.name()]);
        if !spec.options.is_empty() {
            command.args(["-o", &spec.options.to_string()]);
        }
        command.arg(&spec.source).arg(at).stdin(Stdio::null()).kill_on_drop(true);
        tracing::debug!(command = ?command.as_std(), "mounting");
        let output =
            timeout(HELPER_LIMIT, command.output()).await.map_err(|_| late(HELPER_LIMIT))??;
        if output.status.success() {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        // Every mount in a container prints this.
        let said = stderr.lines().filter(|line| !line.contains("unrecognized init system"));
        let said = said.map(str::trim).collect::<Vec<_>>().join(" ");
        Err(io::Error::other(format!("{said} ({})", output.status)))
    }

    async fn bind(&self, source: &Path, target: &Path) -> io::Result<()> {
        let (source, target) = (source.to_owned(), target.to_owned());
        off_thread(SYSCALL_LIMIT, move || Ok(mount_bind(source, target)?)).await
    }

    async fn unmount(&self, at: &Path) -> io::Result<()> {
        let attempt = |limit, flags: UnmountFlags| {
            let at = at.to_owned();
            off_thread(limit, move || Ok(unmount(at, flags | UnmountFlags::NOFOLLOW)?))
        };
        let limit = self.force_unmount_after.unwrap_or(SYSCALL_LIMIT);
        match attempt(limit, UnmountFlags::empty()).await {
            Err(error)
                if error.kind() == io::ErrorKind::TimedOut
                    && self.force_unmount_after.is_some() =>
            {
                tracing::warn!(path = %at.display(), "the unmount hangs; forcing it");
                attempt(SYSCALL_LIMIT, UnmountFlags::FORCE).await
            }
            outcome => outcome,
        }
    }
}

/// A call into a hung mount cannot be interrupted, so it gets a thread that we can abandon.
async fn off_thread<T: Send + 'static>(
    limit: Duration,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    timeout(limit, tokio::task::spawn_blocking(call)).await.map_err(|_| late(limit))??
}

fn late(limit: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs()))
}
