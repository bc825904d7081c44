//! The faults that real mounts will not produce on demand. Real mounts are tested in the lab.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use efs_core::handle::VolumeHandle;
use efs_core::mount::{MountRequest, NodeFacts};
use rstest::rstest;
use tempfile::TempDir;
use tokio::sync::Notify;
use tonic::Code;

use super::*;

/// A mount table in memory. The name of the file system chooses how `mount` misbehaves.
#[derive(Default)]
struct FakeHost {
    table: Mutex<Vec<PathBuf>>,
    stuck: Mutex<HashSet<PathBuf>>,
    is_hanging: Notify,
}

#[async_trait]
impl Mounter for FakeHost {
    async fn mount_points(&self) -> io::Result<HashSet<PathBuf>> {
        Ok(self.table.lock().iter().cloned().collect())
    }

    async fn mount(&self, spec: &MountSpec, at: &Path) -> io::Result<()> {
        match spec.source.as_str() {
            "fs-fails:/" => return Err(io::Error::other("access denied by server")),
            _ if spec.options.has("mounttargetip") => return Err(io::Error::other("no route")),
            "fs-lies:/" => {}
            "fs-hangs:/" => {
                self.is_hanging.notify_one();
                std::future::pending::<()>().await;
            }
            _ => self.table.lock().push(at.to_owned()),
        }
        Ok(())
    }

    async fn bind(&self, _: &Path, target: &Path) -> io::Result<()> {
        self.table.lock().push(target.to_owned());
        Ok(())
    }

    async fn unmount(&self, at: &Path) -> io::Result<()> {
        if self.stuck.lock().contains(at) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let mut table = self.table.lock();
        let position = table.iter().rposition(|point| point == at).unwrap();
        table.remove(position);
        Ok(())
    }
}

struct Node {
    root: TempDir,
    host: Arc<FakeHost>,
}

impl Node {
    fn new() -> Self {
        Self { root: tempfile::tempdir().unwrap(), host: Arc::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    async fn start_plugin(&self) -> Arc<SharedMounts> {
        Arc::new(SharedMounts::open(self.host.clone(), &self.path("state")).await.unwrap())
    }

    /// Mounts, mount directories and records.
    fn counts(&self) -> [usize; 3] {
        let entries = |name| std::fs::read_dir(self.path(name)).unwrap().count();
        [self.host.table.lock().len(), entries("state/mounts"), entries("state/targets")]
    }
}

fn spec(handle: &str) -> MountSpec {
    let handle = &VolumeHandle::parse(handle).unwrap();
    let request =
        MountRequest { handle, attributes: &BTreeMap::new(), options: &[], read_only: false };
    MountSpec::new(&request, &NodeFacts::default(), &mut Vec::new()).unwrap()
}

#[rstest]
#[case("fs-fails", "access denied by server")]
#[case("fs-lies", "mounted nothing")]
#[tokio::test]
async fn a_failed_mount_binds_nothing_and_leaves_nothing(
    #[case] handle: &str,
    #[case] cause: &str,
) {
    let node = Node::new();
    let error =
        node.start_plugin().await.publish(&node.path("a"), &spec(handle)).await.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(node.counts(), [0, 0, 0]);
    assert!(!node.path("a").exists());
}

#[tokio::test]
async fn a_hung_mount_holds_up_only_its_own_target() {
    let node = Node::new();
    let (plugin, target, hangs) = (node.start_plugin().await, node.path("a"), spec("fs-hangs"));
    tokio::select! {
        _ = plugin.publish(&target, &hangs) => panic!("the mount should hang"),
        () = async {
            node.host.is_hanging.notified().await;
            plugin.publish(&node.path("b"), &spec("fs-1")).await.unwrap();
            plugin.unpublish(&node.path("b")).await.unwrap();
            assert_eq!(plugin.publish(&target, &hangs).await.unwrap_err().code(), Code::Aborted);
            assert_eq!(plugin.unpublish(&target).await.unwrap_err().code(), Code::Aborted);
        } => {}
    }
}

#[tokio::test]
async fn a_shared_mount_that_would_not_go_is_released_by_the_retry() {
    let node = Node::new();
    let plugin = node.start_plugin().await;
    plugin.publish(&node.path("a"), &spec("fs-1")).await.unwrap();
    node.host.stuck.lock().insert(plugin.state.source(&spec("fs-1").key()));
    assert_eq!(plugin.unpublish(&node.path("a")).await.unwrap_err().code(), Code::Internal);
    node.host.stuck.lock().clear();
    node.start_plugin().await.unpublish(&node.path("a")).await.unwrap();
    assert_eq!(node.counts(), [0, 0, 0]);
}

#[tokio::test]
async fn a_restart_releases_only_what_nobody_uses() {
    let node = Node::new();
    let plugin = node.start_plugin().await;
    for (target, handle) in [("a", "fs-1"), ("b", "fs-1"), ("c", "fs-2")] {
        plugin.publish(&node.path(target), &spec(handle)).await.unwrap();
    }
    for target in ["b", "c"] {
        node.host.unmount(&node.path(target)).await.unwrap();
    }
    std::fs::write(node.path("state/targets/torn.json"), "{\"vers").unwrap();
    node.start_plugin().await.sweep().await;
    assert_eq!(*node.host.table.lock(), [plugin.state.source(&spec("fs-1").key()), node.path("a")]);
    assert_eq!(node.counts(), [2, 1, 1]);
}

#[tokio::test]
async fn after_a_reboot_a_target_is_mounted_afresh() {
    let node = Node::new();
    node.start_plugin().await.publish(&node.path("a"), &spec("fs-1")).await.unwrap();
    node.host.table.lock().clear();
    node.start_plugin().await.publish(&node.path("a"), &spec("fs-2")).await.unwrap();
    assert_eq!(node.counts(), [2, 1, 1]);
}

#[tokio::test]
async fn files_under_an_unmounted_target_are_not_deleted() {
    let node = Node::new();
    std::fs::create_dir(node.path("a")).unwrap();
    std::fs::write(node.path("a/precious"), "").unwrap();
    assert!(node.start_plugin().await.unpublish(&node.path("a")).await.is_err());
    assert!(node.path("a/precious").exists());
}

#[tokio::test]
async fn reads_format_1_and_refuses_a_later_one() {
    let node = Node::new();
    node.start_plugin().await;
    let record = node.path("state/targets/x.json");
    std::fs::write(&record, r#"{"version":1,"target":"/pod/mount","key":"abc"}"#).unwrap();
    let key = node.start_plugin().await.state.key_of(Path::new("/pod/mount"));
    assert_eq!(key.as_deref(), Some("abc"));

    std::fs::write(&record, r#"{"version":2}"#).unwrap();
    let error = SharedMounts::open(node.host.clone(), &node.path("state")).await.err().unwrap();
    assert!(error.to_string().contains("format 2") && record.exists(), "{error}");
}

#[tokio::test]
async fn a_dead_mount_target_address_gives_way_to_the_name() {
    let (node, handle) = (Node::new(), &VolumeHandle::parse("fs-1").unwrap());
    let attributes = &[("mounttargetip".into(), "192.0.2.1".into())].into();
    let request = MountRequest { handle, attributes, options: &[], read_only: false };
    let pinned = MountSpec::new(&request, &NodeFacts::default(), &mut Vec::new()).unwrap();
    node.start_plugin().await.publish(&node.path("a"), &pinned).await.unwrap();
    assert_eq!(node.counts(), [2, 1, 1]);
}
