//! The state directory: `mounts/KEY` is a shared mount, and `targets/HASH.json` a bind of one.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use efs_core::digest::sha256_hex;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::fs;

const VERSION: u64 = 1;

pub struct StateDir {
    mounts: PathBuf,
    records: PathBuf,
    keys_by_target: Mutex<HashMap<PathBuf, String>>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    target: PathBuf,
    key: String,
}

impl StateDir {
    pub async fn open(path: &Path) -> io::Result<Self> {
        for part in ["mounts", "targets"] {
            // Every tenant's files are reachable from here.
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path.join(part)).await?;
        }
        // The mount table, and the watchdog that reads it, know a path only without symlinks.
        let path = fs::canonicalize(path).await?;
        let (mounts, records) = (path.join("mounts"), path.join("targets"));
        let mut keys_by_target = HashMap::new();
        let mut entries = fs::read_dir(&records).await?;
        while let Some(entry) = entries.next_entry().await? {
            match read(&entry.path()).await? {
                Some(record) => drop(keys_by_target.insert(record.target, record.key)),
                None => fs::remove_file(entry.path()).await?,
            }
        }
        Ok(Self { mounts, records, keys_by_target: Mutex::new(keys_by_target) })
    }

    pub fn source(&self, key: &str) -> PathBuf {
        self.mounts.join(key)
    }

    pub fn key_of(&self, target: &Path) -> Option<String> {
        self.keys_by_target.lock().get(target).cloned()
    }

    pub fn targets(&self) -> Vec<PathBuf> {
        self.keys_by_target.lock().keys().cloned().collect()
    }

    pub fn counts(&self) -> (usize, usize) {
        let keys_by_target = self.keys_by_target.lock();
        (keys_by_target.values().collect::<HashSet<_>>().len(), keys_by_target.len())
    }

    pub fn has_other_targets(&self, key: &str, except: &Path) -> bool {
        self.keys_by_target.lock().iter().any(|(target, used)| used == key && target != except)
    }

    pub async fn add(&self, target: &Path, key: &str) -> io::Result<()> {
        let record = Record { version: VERSION, target: target.to_owned(), key: key.to_owned() };
        fs::write(self.record_path(target), serde_json::to_vec(&record)?).await?;
        self.keys_by_target.lock().insert(record.target, record.key);
        Ok(())
    }

    pub async fn remove(&self, target: &Path) -> io::Result<()> {
        unless_absent(fs::remove_file(self.record_path(target)).await)?;
        self.keys_by_target.lock().remove(target);
        Ok(())
    }

    fn record_path(&self, target: &Path) -> PathBuf {
        self.records.join(format!("{}.json", sha256_hex(&target.to_string_lossy())))
    }
}

/// `None` for a torn record, which has no bind: either the writer died before making one, or
/// the machine went down and took all mounts with it.
async fn read(path: &Path) -> io::Result<Option<Record>> {
    let record: Value = serde_json::from_slice(&fs::read(path).await?).unwrap_or_default();
    if let Some(version) = record["version"].as_u64().filter(|&version| version > VERSION) {
        return Err(io::Error::other(format!(
            "{} has format {version}; run the release that wrote it, or drain the node first",
            path.display()
        )));
    }
    Ok(serde_json::from_value(record).ok())
}

/// Never recursive: whatever is inside may be somebody's data.
pub async fn remove_empty_dir(path: &Path) -> io::Result<()> {
    unless_absent(fs::remove_dir(path).await)
}

fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
