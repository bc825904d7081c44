//! The controls of a lab's simulator.

use std::net::SocketAddr;
use std::process::Command;

use efs_sim::{FileSystem, Outage, Seed, Settings, Snapshot};
use serde::Serialize;

use crate::Lab;
use crate::shell::Run;

impl Lab {
    pub fn aws_address(&self) -> SocketAddr {
        self.simulator
    }

    pub fn aws(&self) -> anyhow::Result<Snapshot> {
        Ok(serde_json::from_str(&self.control("snapshot").read()?)?)
    }

    pub fn configure_aws(&self, settings: &Settings) -> anyhow::Result<()> {
        self.post("settings", settings).map(drop)
    }

    /// Returns the new file system's id.
    pub fn add_file_system(&self, zone: Option<&str>) -> anyhow::Result<String> {
        self.add_file_system_like(FileSystem {
            zone: zone.map(Into::into),
            ..FileSystem::default()
        })
    }

    pub fn add_file_system_like(&self, model: FileSystem) -> anyhow::Result<String> {
        let id = format!("fs-0{:016x}", fastrand::u64(..));
        self.post("file-systems", &FileSystem { id: id.clone(), ..model })?;
        Ok(id)
    }

    /// Begins or ends an outage of a file system that has nothing else special about it.
    pub fn set_outage(&self, id: &str, outage: Option<Outage>) -> anyhow::Result<()> {
        self.post("file-systems", &FileSystem { id: id.into(), outage, ..FileSystem::default() })
            .map(drop)
    }

    /// Returns the new access point's id.
    pub fn seed_access_point(&self, seed: &Seed) -> anyhow::Result<String> {
        Ok(serde_json::from_str(&self.post("access-points", seed)?)?)
    }

    fn post(&self, path: &str, body: &impl Serialize) -> anyhow::Result<String> {
        self.control(path).args(["--json", "@-"]).read_with(&serde_json::to_string(body)?)
    }

    fn control(&self, path: &str) -> Command {
        let mut curl = self.command("curl");
        curl.args(["--silent", "--show-error", "--fail-with-body", "--max-time", "30"]);
        curl.arg(format!("http://{}/_sim/{path}", self.simulator));
        curl
    }
}
