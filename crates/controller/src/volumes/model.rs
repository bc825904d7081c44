//! Random lives of volumes whose paths nest and coincide, under a controller that keeps dying,
//! against a model of what their owners were promised.

mod world;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use csi_proto::AccessMode;
use csi_proto::csi::{CreateVolumeRequest, DeleteVolumeRequest, VolumeCapability};
use efs_core::access::Access;
use efs_core::directory::ClaimMetadata;
use efs_core::handle::{Service, VolumeHandle};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::world::World;
use super::{
    Abandoned, Deletion, GID, Made, NoJournal, ON_DELETE, Order, VolumeError, Volumes,
    content_source,
};
use crate::users::User;

const PATTERNS: &[&str] =
    &["/", "a", "a", "a/b", "a/b/c", "d/e", "${.PV.name}", "${.PV.name}", "a/${.PV.name}"];
const KINDS: &[(&str, &str)] = &[
    ("provisioningMode", "efs-ap"),
    ("provisioningMode", "efs-dir"),
    ("enforceIdentity", "false"),
];
const POLICIES: &[&str] = &["", "", "retain", "delete", "delete", "archive"];

/// Proof that the runs reach what they are meant to.
static PURGED: AtomicUsize = AtomicUsize::new(0);
static CLONED: AtomicUsize = AtomicUsize::new(0);
static CRASHED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Clone)]
enum Step {
    Create {
        pattern: &'static str,
        kind: (&'static str, &'static str),
        policy: &'static str,
        source: Option<Index>,
    },
    Write(Index),
    Delete(Index),
    /// Takes up again what a crash left unfinished.
    Resume(Index),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Creating,
    Abandoning,
    Live,
    Deleting,
    Gone,
}

struct Volume {
    order: Order,
    phase: Phase,
    was_interrupted: bool,
    policy: &'static str,
    /// Its PV, from when it is handed out.
    user: User,
    handle: String,
    owner: (u32, u32),
    /// Each holds its own name.
    files: BTreeSet<String>,
}

struct Model {
    world: World,
    controller: Volumes,
    deletes_data: bool,
    volumes: Vec<Volume>,
    writes: usize,
}

impl Model {
    fn directory(&self, volume: &Volume) -> PathBuf {
        self.world.root.join(&volume.order.plan.root.to_string()[1..])
    }

    fn pick(&self, index: Index, phases: &[Phase]) -> Option<usize> {
        let numbers: Vec<_> = (0..self.volumes.len())
            .filter(|it| phases.contains(&self.volumes[*it].phase))
            .collect();
        (!numbers.is_empty()).then(|| *index.get(&numbers))
    }

    async fn order(
        &mut self,
        pattern: &str,
        kind: (&str, &str),
        policy: &'static str,
        source: Option<Index>,
    ) -> Option<usize> {
        let (name, own) =
            (format!("pvc-{}", self.volumes.len()), self.world.root.metadata().unwrap());
        // Only root can give files away.
        let [uid, gid] = [own.uid(), own.gid()]
            .map(|id| if own.uid() == 0 { String::new() } else { id.to_string() });
        let parameters = [
            kind,
            ("fileSystemId", "fs-0123abcd"),
            ("basePath", "/base"),
            ("subPathPattern", pattern),
            ("ensureUniqueDirectory", "false"),
            ("onDelete", policy),
            ("uid", &uid),
            ("gid", &gid),
            ("csi.storage.k8s.io/pv/name", &name),
        ];
        let source =
            source.and_then(|index| self.pick(index, &[Phase::Live])).map(|it| &self.volumes[it]);
        let request = CreateVolumeRequest {
            parameters: parameters.map(|(key, value)| (key.into(), value.into())).into(),
            volume_capabilities: vec![VolumeCapability::mounted(
                AccessMode::MultiNodeMultiWriter,
                "",
                vec![],
            )],
            volume_content_source: source.map(|it| content_source(it.handle.clone())),
            name,
            ..Default::default()
        };
        let order =
            self.controller.order(&request, Some(ClaimMetadata::default()), None).await.ok()?;
        let (files, (user, handle, owner)) =
            (source.map(|it| it.files.clone()).unwrap_or_default(), Default::default());
        self.volumes.push(Volume {
            order,
            phase: Phase::Creating,
            was_interrupted: false,
            policy,
            user,
            handle,
            owner,
            files,
        });
        Some(self.volumes.len() - 1)
    }

    /// One attempt at whatever the volume waits for, as the provisioner makes it.
    async fn advance(&mut self, number: usize) -> Result<(), VolumeError> {
        let Volume { order, phase, user, handle, .. } = &self.volumes[number];
        let plan = &order.plan;
        self.volumes[number].phase = match phase {
            Phase::Creating => match self.controller.create(order, &NoJournal).await {
                Ok(made) => self.hand_out(number, made),
                Err(error) if self.world.life.load(Ordering::SeqCst) < 0 => return Err(error),
                Err(_) => Phase::Abandoning,
            },
            Phase::Abandoning => {
                let (pv, file_system, token) =
                    (&plan.name, &plan.class.file_system, plan.token.clone());
                let create = Abandoned {
                    pv,
                    service: Service::Efs,
                    file_system,
                    root: &plan.root,
                    token,
                    is_shared: false,
                    has_files: order.has_files,
                };
                self.controller.abandon(&create, &Access::default()).await?;
                self.volumes[number].files.clear();
                Phase::Gone
            }
            Phase::Deleting => {
                let request =
                    DeleteVolumeRequest { volume_id: handle.clone(), ..Default::default() };
                let deletion = self.controller.delete(&request, Some(user)).await?;
                self.world.users.set(&user.pv, None);
                self.check_deletion(&self.volumes[number], &deletion);
                Phase::Gone
            }
            settled => *settled,
        };
        Ok(())
    }

    fn hand_out(&mut self, number: usize, Made { volume: made, annotations }: Made) -> Phase {
        let (handle, volume) =
            (VolumeHandle::parse(&made.volume_id).unwrap(), &mut self.volumes[number]);
        volume.user = User {
            pv: volume.order.plan.name.clone(),
            file_system: handle.file_system_id(),
            access_point: handle.access_point_id(),
            path: handle.path.clone().unwrap_or("/".into()),
            gid: annotations.get(GID).map(|gid| gid.parse().unwrap()),
            on_delete: annotations.get(ON_DELETE).cloned(),
            ..User::default()
        };
        let access_point = self
            .world
            .live_access_points()
            .into_iter()
            .find(|it| Some(&it.id) == volume.user.access_point.as_ref());
        let rule = &volume.order.plan.class.identity;
        let owner = access_point
            .and_then(|it| it.owner)
            .unwrap_or_else(|| rule.with_number(volume.user.gid.unwrap()));
        (volume.handle, volume.owner) = (made.volume_id, (owner.uid, owner.gid));
        self.world.users.set(&volume.user.pv, Some(volume.user.clone()));
        CLONED.fetch_add(usize::from(!volume.files.is_empty()), Ordering::Relaxed);
        Phase::Live
    }

    /// As a pod does. EFS makes the root of an access point at its first mount.
    fn write(&mut self, number: usize) {
        self.writes += 1;
        let (directory, name) =
            (self.directory(&self.volumes[number]), format!("file-{}", self.writes));
        let (uid, gid) = self.volumes[number].owner;
        if !directory.exists() {
            assert!(
                self.volumes[number].user.access_point.is_some(),
                "a directory was handed out unmade"
            );
            fs::create_dir_all(&directory)
                .and_then(|()| chown(&directory, Some(uid), Some(gid)))
                .unwrap();
        }
        fs::write(directory.join(&name), &name)
            .and_then(|()| chown(directory.join(&name), Some(uid), Some(gid)))
            .unwrap();
        self.volumes[number].files.insert(name);
    }

    fn check_deletion(&self, volume: &Volume, deletion: &Deletion) {
        match deletion {
            Deletion::Archived(place) => {
                assert_holds(&self.world.root.join(&place.split_once(':').unwrap().1[1..]), volume);
            }
            // A repeat finds it gone, whatever the first attempt made of its files.
            Deletion::Gone if !volume.files.is_empty() && !volume.was_interrupted => {
                assert!(
                    volume.files.iter().all(|name| !self.directory(volume).join(name).exists())
                );
                PURGED.fetch_add(1, Ordering::Relaxed);
            }
            _ => {}
        }
    }

    fn check_promises(&self) {
        let is_retained =
            |it: &Volume| it.policy == "retain" || (it.policy.is_empty() && !self.deletes_data);
        for volume in &self.volumes {
            if volume.phase == Phase::Live
                || (is_retained(volume) && matches!(volume.phase, Phase::Deleting | Phase::Gone))
            {
                assert_holds(&self.directory(volume), volume);
            }
        }
        let live = self
            .volumes
            .iter()
            .filter(|it| it.phase == Phase::Live && it.order.plan.class.identity.gid.is_none());
        assert_eq!(
            live.clone().map(|it| it.owner).collect::<BTreeSet<_>>().len(),
            live.count(),
            "a GID is shared"
        );
    }

    async fn take(&mut self, step: Step, life: Option<i64>) {
        let number = match step {
            Step::Create { pattern, kind, policy, source } => {
                self.order(pattern, kind, policy, source).await
            }
            Step::Resume(index) => {
                self.pick(index, &[Phase::Creating, Phase::Abandoning, Phase::Deleting])
            }
            Step::Write(index) => {
                return self.pick(index, &[Phase::Live]).into_iter().for_each(|it| self.write(it));
            }
            Step::Delete(index) => {
                self.pick(index, &[Phase::Live, Phase::Creating]).inspect(|&number| {
                    let volume = &mut self.volumes[number];
                    volume.phase = if volume.phase == Phase::Live {
                        Phase::Deleting
                    } else {
                        Phase::Abandoning
                    };
                    if volume.phase == Phase::Deleting {
                        volume.user.is_due_for_deletion = true;
                        self.world.users.set(&volume.user.pv, Some(volume.user.clone()));
                    }
                })
            }
        };
        let Some(number) = number else { return };
        self.world.life.store(life.unwrap_or(i64::MAX), Ordering::SeqCst);
        let outcome = self.advance(number).await;
        self.volumes[number].was_interrupted = outcome.is_err();
        if life.is_some() {
            CRASHED.fetch_add(usize::from(outcome.is_err()), Ordering::Relaxed);
            self.controller = self.world.start_controller(self.deletes_data);
        }
        if self.volumes[number].phase == Phase::Live {
            self.write(number);
        }
    }

    async fn check_settles(&mut self) {
        for number in (0..self.volumes.len()).flat_map(|number| [number; 2]) {
            self.advance(number).await.unwrap();
            self.check_promises();
        }
        let live = || self.volumes.iter().filter(|it| it.phase == Phase::Live);
        assert_eq!(
            self.world.live_access_points().len(),
            live().filter(|it| it.user.access_point.is_some()).count()
        );
        let count = |part| {
            fs::read_dir(self.world.root.join(".efs-csi").join(part)).map_or(0, Iterator::count)
        };
        assert_eq!(
            ["volumes", "staging", "trash"].map(count),
            [live().filter(|it| it.order.has_files).count(), 0, 0]
        );
    }
}

fn assert_holds(directory: &Path, volume: &Volume) {
    for name in &volume.files {
        let content = fs::read_to_string(directory.join(name)).ok();
        assert_eq!(
            content.as_ref(),
            Some(name),
            "{} lost a file in {}",
            volume.order.plan.name,
            directory.display()
        );
    }
}

#[test]
fn no_live_volume_ever_loses_a_byte() {
    let create = (
        select(PATTERNS),
        select(KINDS),
        select(POLICIES),
        prop::option::weighted(0.3, any::<Index>()),
    )
        .prop_map(|(pattern, kind, policy, source)| Step::Create {
            pattern,
            kind,
            policy,
            source,
        });
    let step = prop_oneof![
        4 => create,
        1 => any::<Index>().prop_map(Step::Write),
        4 => any::<Index>().prop_map(Step::Delete),
        2 => any::<Index>().prop_map(Step::Resume),
    ];
    let lives = (
        any::<bool>(),
        prop::collection::vec((step, prop::option::weighted(0.4, 0..20_i64)), 1..30),
    );
    let config = Config {
        rng_seed: RngSeed::Fixed(2049),
        failure_persistence: None,
        max_shrink_iters: 500,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&lives, |(deletes_data, steps)| {
        // Flushes to a disk would take most of the time.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let mut world = World { root: root.path().into(), ..World::default() };
                let controller = world.start_controller(deletes_data);
                let mut model =
                    Model { world, controller, deletes_data, volumes: Vec::new(), writes: 0 };
                for (step, life) in steps {
                    model.take(step, life).await;
                    model.check_promises();
                }
                model.check_settles().await;
            },
        );
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let reached = [&PURGED, &CLONED, &CRASHED].map(|count| count.load(Ordering::Relaxed));
    assert!(reached.iter().all(|count| *count > 30), "{reached:?}");
}
