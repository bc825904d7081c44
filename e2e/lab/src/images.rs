//! The driver's images, built alike for users and for the lab.

use std::path::Path;
use std::process::Command;

use crate::repository;
use crate::shell::Run;

/// The programs in the images.
pub const PROGRAMS: [&str; 2] = ["efs-csi-controller", "efs-csi-node"];

pub struct Recipe<'a> {
    /// Where [`PROGRAMS`] are.
    pub programs: &'a Path,
    pub registry: &'a str,
    pub tag: &'a str,
    /// `None` leaves the Containerfile's default.
    pub base_image: Option<&'a str>,
    pub efs_utils_package: Option<&'a str>,
}

impl Recipe<'_> {
    /// Returns the images' names. `builder` gives the `build` command of buildah, podman or docker.
    pub fn build(&self, builder: impl Fn() -> Command) -> anyhow::Result<Vec<String>> {
        let context = tempfile::tempdir()?;
        for program in PROGRAMS {
            copy_stripped(&self.programs.join(program), context.path())?;
        }
        let arguments =
            [("BASE_IMAGE", self.base_image), ("EFS_UTILS_PACKAGE", self.efs_utils_package)];
        let arguments =
            arguments.map(|(name, value)| Some(format!("--build-arg={name}={}", value?)));
        let build = |(stage, name)| {
            let image = format!("{}/{name}:{}", self.registry.trim_end_matches('/'), self.tag);
            builder()
                .args(["--target", stage, "--tag", &image, "--file"])
                .arg(repository().join("images/Containerfile"))
                .args(arguments.iter().flatten())
                .arg(context.path())
                .read()?;
            Ok(image)
        };
        [("slim", "efs-csi"), ("mounter", "efs-csi-mounter")].into_iter().map(build).collect()
    }
}

pub(crate) fn copy_stripped(program: &Path, into: &Path) -> anyhow::Result<()> {
    let copy = into.join(program.file_name().unwrap_or_default());
    Command::new("strip").arg(program).arg("-o").arg(copy).read().map(drop)
}
