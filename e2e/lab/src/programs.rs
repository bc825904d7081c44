//! The programs that the lab needs: from PATH, else from Debian or conda-forge, else from their
//! makers. Nothing is installed that would start a service.

mod sources;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, bail};

use self::sources::Source;
use crate::{Tier, is_root};

const KUBERNETES: &str = "1.34.3";

pub struct Program {
    name: &'static str,
    sources: &'static [Source],
}

macro_rules! debian {
    ($name:literal, $package:literal) => {
        Program { name: $name, sources: &[Source::Installed($package)] }
    };
}

macro_rules! kubernetes {
    ($name:literal, $package:literal) => {
        Program {
            name: $name,
            sources: &[
                Source::Conda($package, KUBERNETES),
                Source::Release {
                    file: concat!("https://dl.k8s.io/release/vVERSION/bin/linux/ARCH/", $name),
                    checksums: concat!(
                        "https://dl.k8s.io/release/vVERSION/bin/linux/ARCH/",
                        $name,
                        ".sha256"
                    ),
                    version: KUBERNETES,
                },
            ],
        }
    };
}

pub const BUILDAH: Program = debian!("buildah", "buildah");

pub const READELF: Program = debian!("readelf", "binutils");
pub const PROMTOOL: Program = Program {
    name: "promtool",
    sources: &[Source::Unpacked("prometheus"), Source::Unpacked("promtool")],
};

/// Another party's imitation of AWS.
pub const MOTO: Program =
    Program { name: "moto_server", sources: &[Source::Python("moto[server]==5.2.7")] };

/// The C compiler and library for another architecture.
pub fn cross_compiler(architecture: &str) -> Program {
    if architecture == "arm64" {
        debian!("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
    } else {
        debian!("x86_64-linux-gnu-gcc", "gcc-x86-64-linux-gnu libc6-dev-amd64-cross")
    }
}

const EVERY_LAB: &[Program] = &[debian!("curl", "curl")];

const NAMESPACES: &[Program] = &[
    debian!("ip", "iproute2"),
    debian!("mount", "mount"),
    debian!("nsenter", "util-linux"),
    debian!("unshare", "util-linux"),
    Program { name: "tini", sources: &[Source::Unpacked("tini")] },
];

pub const HELM: Program = Program {
    name: "helm",
    sources: &[
        Source::Conda("kubernetes-helm", "4"),
        Source::Release {
            file: "https://get.helm.sh/helm-vVERSION-linux-ARCH.tar.gz",
            checksums: "https://get.helm.sh/helm-vVERSION-linux-ARCH.tar.gz.sha256sum",
            version: "4.2.0",
        },
    ],
};

const CONTROL_PLANE: &[Program] = &[
    Program {
        name: "etcd",
        sources: &[
            Source::Unpacked("etcd-server"),
            Source::Conda("etcd", "3.4"),
            Source::Release {
                file: "https://github.com/etcd-io/etcd/releases/download/vVERSION/etcd-vVERSION-linux-ARCH.tar.gz",
                checksums: "https://github.com/etcd-io/etcd/releases/download/vVERSION/SHA256SUMS",
                version: "3.5.21",
            },
        ],
    },
    kubernetes!("kube-apiserver", "kubernetes-server"),
    kubernetes!("kube-controller-manager", "kubernetes-server"),
    kubernetes!("kube-scheduler", "kubernetes-server"),
    kubernetes!("kubectl", "kubernetes-client"),
    HELM,
];

const NODE: &[Program] = &[
    kubernetes!("kubelet", "kubernetes-node"),
    kubernetes!("kube-proxy", "kubernetes-node"),
    Program { name: "containerd", sources: &[Source::Unpacked("containerd")] },
    Program { name: "runc", sources: &[Source::Unpacked("runc")] },
    // A CNI plugin; the others lie beside it.
    Program { name: "host-local", sources: &[Source::Unpacked("containernetworking-plugins")] },
    debian!("iptables", "iptables"),
    debian!("mmdebstrap", "mmdebstrap"),
    BUILDAH,
    debian!("strip", "binutils"),
];

/// What makes a guest. QEMU and the kernel come with it.
pub const GUEST: [&Program; 4] = [
    &debian!("cpio", "cpio"),
    &debian!("depmod", "kmod"),
    &debian!("mmdebstrap", "mmdebstrap"),
    &debian!("strip", "binutils"),
];

pub fn needed_by(tier: Tier) -> Vec<&'static Program> {
    let groups = [
        (true, EVERY_LAB),
        (is_root(), NAMESPACES),
        (tier != Tier::Mounts, CONTROL_PLANE),
        (tier != Tier::Mounts && is_root(), &[PROMTOOL]),
        (tier == Tier::Cluster, NODE),
    ];
    groups.into_iter().filter(|(is_needed, _)| *is_needed).flat_map(|(_, group)| group).collect()
}

/// Fetches what is missing, or fails with one message that lists it all.
pub fn ensure(programs: &[&Program], progress: &dyn Fn(&str)) -> anyhow::Result<()> {
    let cache = cache_dir()?;
    fs::create_dir_all(&cache)?;
    // Tests start labs side by side.
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    let mut missing = Vec::new();
    for Program { name, sources } in programs {
        let mut failures = Vec::new();
        for source in *sources {
            if find(name).is_ok() {
                break;
            }
            progress(&format!("Fetching {name} from {source}"));
            let problem = source.fetch(name, &cache).err().map(|error| format!("{error:#}"));
            let problem = problem.unwrap_or_else(|| "it is not in there".into());
            failures
                .push(format!("\n    {source}: {}", problem.lines().next().unwrap_or_default()));
        }
        if find(name).is_err() {
            missing.push(format!("\n  {name}, from one of:{}", failures.concat()));
        }
    }
    if !missing.is_empty() {
        bail!("install these programs on PATH, and run the command again:{}", missing.concat());
    }
    Ok(())
}

pub fn find(name: &str) -> anyhow::Result<PathBuf> {
    which::which_in(name, Some(search_path()?), "/").with_context(|| format!("{name} is missing"))
}

/// The user's PATH, and then wherever [`ensure`] puts things.
pub fn search_path() -> anyhow::Result<OsString> {
    let (users, cache) = (std::env::var_os("PATH").unwrap_or_default(), cache_dir()?);
    let system = ["/usr/sbin", "/sbin", "/usr/lib/cni"].map(PathBuf::from);
    let ours = sources::BIN_DIRS.map(|directory| cache.join(directory));
    Ok(std::env::join_paths(std::env::split_paths(&users).chain(system).chain(ours))?)
}

pub(crate) fn cache_dir() -> anyhow::Result<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = configured.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(cache.context("set HOME or XDG_CACHE_HOME")?.join("efs-csi/programs"))
}
