//! The node plugin with real mounts: `mount -t efs`, the stand-in helper, and binds.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::PathBuf;

use anyhow::Result;
use csi_proto::AccessMode;
use csi_proto::csi::node_client::NodeClient;
use csi_proto::csi::{NodePublishVolumeRequest, NodeUnpublishVolumeRequest, VolumeCapability};
use efs_lab::shell::{Run, wait_until};
use efs_lab::{Driver, FILE_SYSTEM as FS, Lab, Tier};
use efs_sim::Seed;
use futures::future::try_join_all;
use rstest::rstest;
use tonic::transport::Channel;
use tonic::{Code, Status};

struct Node {
    client: NodeClient<Channel>,
    plugin: Driver,
    lab: Lab,
}

impl Node {
    async fn start() -> Result<Self> {
        let lab = Lab::start(Tier::Mounts, &|_| {})?;
        // Kubelet's directory is a symlink on many nodes, and the mount table shows its target.
        fs::create_dir(lab.directory().join("real kubelet"))?;
        symlink("real kubelet", lab.directory().join("kubelet"))?;
        let (plugin, client) = Self::launch(&lab).await?;
        Ok(Self { client, plugin, lab })
    }

    async fn launch(lab: &Lab) -> Result<(Driver, NodeClient<Channel>)> {
        let home = lab.directory().display();
        let endpoint = format!("unix://{home}/csi.sock");
        let flags = [format!("--endpoint={endpoint}"), format!("--state-dir={home}/kubelet/state")];
        let plugin = lab.spawn(lab.node_plugin()?.args(flags))?;
        wait_until("the plugin", || Ok(plugin.log().contains("serving")))?;
        Ok((plugin, NodeClient::connect(endpoint).await?))
    }

    async fn kill_and_restart(self) -> Result<Self> {
        drop(self.plugin);
        let (plugin, client) = Self::launch(&self.lab).await?;
        Ok(Self { client, plugin, lab: self.lab })
    }

    fn access_point(&self, path: &str, id: u32) -> Result<String> {
        let (token, path) = (path.into(), path.into());
        self.lab.seed_access_point(&Seed {
            file_system: FS.into(),
            token,
            path,
            id: Some(id),
            ..Seed::default()
        })
    }

    fn target(&self, pod: &str) -> String {
        format!("{}/kubelet/pods/{pod}/mount", self.lab.directory().display())
    }

    /// A file as that pod sees it.
    fn file(&self, pod: &str, name: &str) -> PathBuf {
        self.lab.proc_dir().join(format!("root{}/{name}", self.target(pod)))
    }

    /// A file as the server has it.
    fn stored(&self, path: &str) -> PathBuf {
        self.lab.directory().join(format!("efs/{FS}{path}"))
    }

    fn request(&self, pod: &str, handle: &str, options: &str) -> NodePublishVolumeRequest {
        let capability =
            VolumeCapability::mounted(AccessMode::SingleNodeWriter, "", vec![options.into()]);
        NodePublishVolumeRequest {
            volume_id: handle.into(),
            target_path: self.target(pod),
            volume_capability: Some(capability),
            ..Default::default()
        }
    }

    async fn send(&self, request: NodePublishVolumeRequest) -> Result<(), Status> {
        self.client.clone().node_publish_volume(request).await.map(drop)
    }

    async fn publish(&self, pod: &str, handle: &str) -> Result<(), Status> {
        self.send(self.request(pod, handle, "")).await
    }

    async fn unpublish(&self, pod: &str) -> Result<(), Status> {
        let request =
            NodeUnpublishVolumeRequest { volume_id: FS.into(), target_path: self.target(pod) };
        self.client.clone().node_unpublish_volume(request).await.map(drop)
    }

    /// Shared mounts and binds together.
    fn mount_count(&self) -> Result<usize> {
        Ok(fs::read_to_string(self.lab.proc_dir().join("mountinfo"))?
            .matches(" - fuse.efs ")
            .count())
    }
}

#[tokio::test]
#[ignore = "needs the lab: cargo xtask test"]
async fn many_targets_share_one_mount_until_the_last_goes() -> Result<()> {
    let mut node = Node::start().await?;
    let handle = format!("{FS}::{}", node.access_point("/shared", 1000)?);
    let pods: Vec<_> = (0..100).map(|number| format!("pod-{number}")).collect();
    try_join_all(pods.iter().map(|pod| node.publish(pod, &handle))).await?;
    assert_eq!((node.lab.aws()?.mounts.len(), node.mount_count()?), (1, 101));
    fs::write(node.file("pod-0", "note"), "hello")?;

    node = node.kill_and_restart().await?;
    try_join_all(pods[..99].iter().map(|pod| node.unpublish(pod))).await?;
    assert_eq!(
        (node.mount_count()?, &*fs::read_to_string(node.file("pod-99", "note"))?),
        (2, "hello")
    );
    node.publish("late", &handle).await?;
    assert_eq!(node.lab.aws()?.mounts.len(), 1);

    try_join_all(["pod-99", "late"].map(|pod| node.unpublish(pod))).await?;
    assert_eq!(node.mount_count()?, 0);
    for kept in ["mounts", "targets"] {
        assert_eq!(fs::read_dir(node.lab.directory().join("kubelet/state").join(kept))?.count(), 0);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab: cargo xtask test"]
async fn publishing_is_repeatable_and_unpublishing_removes_the_target() -> Result<()> {
    let node = Node::start().await?;
    for _ in 0..10 {
        node.publish("pod", FS).await?;
    }
    assert_eq!(node.mount_count()?, 2);
    let read_only = NodePublishVolumeRequest { readonly: true, ..node.request("pod", FS, "") };
    assert_eq!(node.send(read_only).await.unwrap_err().code(), Code::AlreadyExists);
    for _ in 0..2 {
        node.unpublish("pod").await?;
        assert!(!node.file("pod", "").exists());
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab: cargo xtask test"]
async fn every_released_handle_form_shows_the_right_directory() -> Result<()> {
    let node = Node::start().await?;
    let access_point = node.access_point("/root", 0)?;
    for directory in ["/", "/a/", "/root/", "/root/a/"] {
        fs::create_dir_all(node.stored(directory))?;
        fs::write(node.stored(&format!("{directory}marker")), directory)?;
    }
    let forms = [
        ("FS", "/"),
        ("FS:", "/"),
        ("FS::", "/"),
        ("FS:/a", "/a/"),
        ("FS:a", "/a/"),
        ("FS:/a:", "/a/"),
        ("FS::AP", "/root/"),
        ("FS:/a:AP", "/root/a/"),
        ("efs:FS::AP", "/root/"),
        ("s3files:FS::AP", "/root/"),
        ("FS.efs.us-east-1.amazonaws.com", "/"),
        ("us-east-1a.FS.efs.us-east-1.amazonaws.com:/a", "/a/"),
    ];
    for (form, directory) in forms {
        node.publish(form, &form.replace("FS", FS).replace("AP", &access_point)).await?;
        assert_eq!(fs::read_to_string(node.file(form, "marker"))?, directory, "{form}");
    }
    Ok(())
}

#[rstest]
#[case::read_only_many(AccessMode::MultiNodeReaderOnly, false, "")]
#[case::read_only_pod(AccessMode::MultiNodeMultiWriter, true, "rw")]
#[case::mount_option(AccessMode::MultiNodeMultiWriter, false, "ro")]
#[tokio::test]
#[ignore = "needs the lab: cargo xtask test"]
async fn a_reader_beside_a_writer_cannot_write(
    #[case] mode: AccessMode,
    #[case] readonly: bool,
    #[case] options: &str,
) -> Result<()> {
    let (node, handle) = (Node::start().await?, format!("{FS}:/shared"));
    fs::create_dir_all(node.stored("/shared"))?;
    node.publish("writer", &handle).await?;
    let volume_capability = Some(VolumeCapability::mounted(mode, "", vec![options.into()]));
    node.send(NodePublishVolumeRequest {
        readonly,
        volume_capability,
        ..node.request("reader", &handle, "")
    })
    .await?;
    fs::write(node.file("writer", "note"), "hello")?;
    assert_eq!(fs::read_to_string(node.file("reader", "note"))?, "hello");
    assert_eq!(
        fs::write(node.file("reader", "note"), "").unwrap_err().kind(),
        ErrorKind::ReadOnlyFilesystem
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab: cargo xtask test"]
async fn an_access_point_binds_even_root_to_its_identity() -> Result<()> {
    let node = Node::start().await?;
    let (owner, stranger) = (node.access_point("/private", 1000)?, node.access_point("/", 2000)?);
    node.publish("owner", &format!("{FS}::{owner}")).await?;
    node.publish("stranger", &format!("{FS}::{stranger}")).await?;
    let note = node.file("owner", "note");
    fs::write(&note, "secret")?;
    let stored = fs::metadata(node.stored("/private/note"))?;
    assert_eq!(
        (stored.uid(), stored.gid(), fs::metadata(node.stored("/private"))?.mode() & 0o7777),
        (1000, 1000, 0o700)
    );
    assert_eq!(chown(&note, Some(472), None).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(
        fs::read(node.file("stranger", "private/note")).unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab: cargo xtask test"]
async fn a_refused_mount_says_why_and_leaves_nothing() -> Result<()> {
    let node = Node::start().await?;
    let status = node.publish("pod", &format!("{FS}::fsap-0123456789abcdef0")).await.unwrap_err();
    assert!(status.message().contains("access denied by server"), "{status}");
    assert!(!status.message().contains("init system") && !node.file("pod", "").exists());
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab: cargo xtask test"]
async fn a_mount_that_the_incumbent_made_is_kept_and_then_removed() -> Result<()> {
    let node = Node::start().await?;
    fs::create_dir_all(node.target("pod"))?;
    let mut mount = node.lab.command("mount");
    mount.env("EFS_SIM_SOCKET", node.lab.directory().join("sim/nfs.sock"));
    mount.args(["-t", "efs", "-o", "tls", FS, &node.target("pod")]).read()?;
    node.publish("pod", FS).await?;
    assert_eq!(node.mount_count()?, 1);
    node.unpublish("pod").await?;
    assert_eq!(node.mount_count()?, 0);
    Ok(())
}
