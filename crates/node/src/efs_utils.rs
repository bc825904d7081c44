//! From our flags and variables to the configuration of efs-utils.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use efs_core::input::parse_bool;
use efs_host::efs_utils::{Directories, EFS_CONF, Edits, S3_FILES_CONF, Setting};
use efs_host::watchdog;
use efs_runtime::health::Probe;
use efs_runtime::process::Process;

/// efs-utils needs this many ports, from 20049 up, for a thousand mounts.
const LEAST_UPPER_PORT: u16 = 21_049;

/// Spelt so that clap takes the list as one value.
type Overrides = Vec<Setting>;

#[derive(Debug, Args)]
pub struct EfsUtilsSettings {
    /// Host directory for the configuration and private key of efs-utils
    #[arg(long, default_value = "/var/amazon/efs", value_name = "DIR")]
    efs_utils_config_dir_path: PathBuf,
    /// Used in its place if it holds an efs-utils.conf
    #[arg(long, default_value = "/etc/amazon/efs-legacy", value_name = "DIR")]
    efs_utils_config_legacy_dir_path: PathBuf,
    /// The files that efs-utils shipped. Without them, efs-utils and its watchdog are left to the host
    #[arg(long, default_value = "/etc/amazon/efs-static-files/", value_name = "DIR")]
    efs_utils_static_files_path: PathBuf,
    /// Send the logs of EFS mounts to CloudWatch
    #[arg(long)]
    efs_cloudwatch_log_enabled: bool,
    /// The same for S3 Files mounts
    #[arg(long, default_value_t = true)]
    s3files_cloudwatch_log_enabled: bool,
    /// Let the proxies of S3 Files mounts publish metrics
    #[arg(long, default_value_t = true)]
    s3files_cloudwatch_metrics_enabled: bool,
    /// Changes to efs-utils.conf, as "section:key=value,section:key=value"; the file must know each key
    #[arg(long, default_value = "", value_name = "LIST", value_parser = Setting::parse_list)]
    efs_utils_conf_overrides: Overrides,
    /// The same for s3files-utils.conf
    #[arg(long, default_value = "", value_name = "LIST", value_parser = Setting::parse_list)]
    s3files_utils_conf_overrides: Overrides,
}

impl EfsUtilsSettings {
    /// Writes the configuration of efs-utils. Returns whether there is one of ours to configure.
    pub fn configure(&self, region: Option<&str>, is_debugging: bool) -> anyhow::Result<bool> {
        if !self.efs_utils_static_files_path.is_dir() {
            // A host's own efs-utils has a watchdog already, and two would corrupt its state.
            let path = self.efs_utils_static_files_path.display();
            anyhow::ensure!(
                self.efs_utils_conf_overrides.is_empty()
                    && self.s3files_utils_conf_overrides.is_empty(),
                "overrides of efs-utils need its files at --efs-utils-static-files-path={path}"
            );
            return Ok(false);
        }
        let directories = Directories {
            read_from: "/etc/amazon/efs".into(),
            preferred: self.efs_utils_config_dir_path.clone(),
            legacy: self.efs_utils_config_legacy_dir_path.clone(),
            shipped: self.efs_utils_static_files_path.clone(),
            state: "/var/run/efs".into(),
        };
        directories
            .prepare(&self.edits(region, is_debugging)?)
            .context("cannot configure efs-utils")?;
        Ok(true)
    }

    fn edits(&self, region: Option<&str>, is_debugging: bool) -> anyhow::Result<[Edits; 2]> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let is_on = |name| {
            let parsed = variable(name).map(|it| {
                parse_bool(&it)
                    .map_err(|allowed| anyhow::anyhow!("invalid {name} {it:?}: {allowed}"))
            });
            parsed.unwrap_or(Ok(false))
        };
        let upper_port = variable("PORT_RANGE_UPPER_BOUND").map_or(LEAST_UPPER_PORT, |text| {
            text.trim().parse().ok().filter(|&port| port >= LEAST_UPPER_PORT).unwrap_or_else(|| {
                tracing::warn!(
                    "PORT_RANGE_UPPER_BOUND {text:?} is ignored: use {LEAST_UPPER_PORT} to 65535"
                );
                LEAST_UPPER_PORT
            })
        });
        let level = if is_debugging { "DEBUG" } else { "INFO" };
        let mut common = vec![
            Setting::new("DEFAULT", "logging_level", &level),
            Setting::new(
                "mount",
                "fips_mode_enabled",
                &(is_on("FIPS_ENABLED")? | is_on("AWS_USE_FIPS_ENDPOINT")?),
            ),
            Setting::new("mount", "port_range_upper_bound", &upper_port),
            Setting::new("client-info", "source", &"k8s"),
        ];
        // Without it, every mount asks instance metadata.
        common.extend(region.map(|region| Setting::new("mount", "region", &region)));
        let efs = [
            Setting::new("mount", "stunnel_debug_enabled", &is_debugging),
            Setting::new("cloudwatch-log", "enabled", &self.efs_cloudwatch_log_enabled),
        ];
        let s3_files = [
            Setting::new("proxy", "proxy_logging_level", &level),
            Setting::new("proxy", "metrics_enabled", &self.s3files_cloudwatch_metrics_enabled),
            Setting::new("cloudwatch-log", "enabled", &self.s3files_cloudwatch_log_enabled),
        ];
        let edits = |file, own: &[Setting], flag, overrides: &Overrides| Edits {
            file,
            ours: [&common, own].concat(),
            overrides: (flag, overrides.clone()),
        };
        Ok([
            edits(EFS_CONF, &efs, "--efs-utils-conf-overrides", &self.efs_utils_conf_overrides),
            edits(
                S3_FILES_CONF,
                &s3_files,
                "--s3files-utils-conf-overrides",
                &self.s3files_utils_conf_overrides,
            ),
        ])
    }
}

pub fn start_watchdog(process: &Process) {
    if let Ok(program) = which::which(watchdog::PROGRAM) {
        let health = process.health.clone();
        // Not liveness: a restart would kill every proxy too.
        let report = move |problem| health.report(Probe::Readiness, watchdog::PROGRAM, problem);
        tokio::spawn(async move { watchdog::supervise(&program, report).await });
    }
}
