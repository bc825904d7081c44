//! `cargo xtask images`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use clap::Args;
use efs_lab::images::{PROGRAMS, Recipe};
use efs_lab::programs::{self, BUILDAH, STRIP};
use efs_lab::shell::Run;
use serde_json::Value;

use crate::cargo;
use crate::progress::{detail, step};

const BUILDERS: [&str; 3] = ["buildah", "podman", "docker"];

#[derive(Args)]
pub struct Options {
    /// What the images' names start with
    #[arg(long, default_value = "localhost")]
    registry: String,
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    tag: String,
    /// In place of Amazon Linux 2023, such as a mirror of it
    #[arg(long, value_name = "IMAGE")]
    base_image: Option<String>,
    /// What dnf installs for mount.efs; blank if the base image has it
    #[arg(long, value_name = "PACKAGE")]
    efs_utils_package: Option<String>,
    /// By default the first of these on PATH
    #[arg(long, value_parser = BUILDERS)]
    builder: Option<String>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let on_path = BUILDERS.into_iter().find(|builder| programs::find(builder).is_ok());
    let builder = options.builder.as_deref().or(on_path).unwrap_or(BUILDERS[0]);
    programs::ensure(if builder == "buildah" { &[&STRIP, &BUILDAH] } else { &[&STRIP] }, &step)?;
    let builder = programs::find(builder)?;

    step("Compiling for release");
    cargo("build --locked --release").args(PROGRAMS.map(|it| format!("--package={it}"))).show()?;
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --format-version=1 --no-deps").read()?)?;
    let target =
        metadata["target_directory"].as_str().context("Cargo names no target directory")?;

    step(&format!("Building the images with {}", builder.display()));
    let recipe = Recipe {
        programs: &PathBuf::from(target).join("release"),
        registry: &options.registry,
        tag: &options.tag,
        base_image: options.base_image.as_deref(),
        efs_utils_package: options.efs_utils_package.as_deref(),
    };
    let images = recipe.build(|| {
        let mut build = Command::new(&builder);
        build.arg("build");
        build
    })?;
    detail(&images.join("\n"));
    Ok(())
}
