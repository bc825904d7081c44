//! Which PVs use which access point or directory. Empty where the controller has no Kubernetes.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use efs_core::ids::{AccessPointId, FileSystemId};
use parking_lot::Mutex;

#[derive(Default)]
pub struct VolumeUsers(Mutex<UserIndex>);

#[derive(Default)]
#[expect(clippy::struct_field_names, reason = "each is named for its key")]
pub struct UserIndex {
    by_pv: HashMap<String, User>,
    /// Under `None` are those without one.
    by_access_point: HashMap<Option<AccessPointId>, BTreeSet<String>>,
    /// The PVs that have each shaped path.
    by_shaped_path: HashMap<(Option<FileSystemId>, String), BTreeSet<String>>,
}

/// What matters about a PV when deciding the fate of its access point or its files.
#[derive(Debug, Clone, Default)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct User {
    pub pv: String,
    pub file_system: Option<FileSystemId>,
    pub access_point: Option<AccessPointId>,
    /// From the root of its access point, or else of the file system.
    pub path: String,
    /// Its directory on the file system, if its claim had a say in that.
    pub shaped_path: Option<String>,
    /// The group that its pods are given.
    pub gid: Option<u32>,
    /// Its annotation, as written.
    pub on_delete: Option<String>,
    /// The namespace and name of its claim.
    pub claim: Option<(String, String)>,
    pub has_own_file_system: bool,
    pub has_delete_policy: bool,
    /// Whether it names a provisioner secret.
    pub has_secret: bool,
    pub is_due_for_deletion: bool,
}

impl User {
    pub fn namespace(&self) -> Option<String> {
        self.claim.as_ref().map(|(namespace, _)| namespace.clone())
    }

    pub fn is_directory_on(&self, file_system: &FileSystemId) -> bool {
        self.access_point.is_none() && self.file_system.as_ref() == Some(file_system)
    }
}

impl VolumeUsers {
    pub fn of(&self, access_point: &AccessPointId) -> Vec<User> {
        self.with(Some(access_point), |_| true)
    }

    /// The PVs that name a directory there, and no access point.
    pub fn directories_on(&self, file_system: &FileSystemId) -> Vec<User> {
        self.with(None, |user| user.is_directory_on(file_system))
    }

    fn with(
        &self,
        access_point: Option<&AccessPointId>,
        keep: impl Fn(&User) -> bool,
    ) -> Vec<User> {
        let index = self.0.lock();
        let names = index.by_access_point.get(&access_point.cloned()).into_iter().flatten();
        names.filter_map(|pv| index.by_pv.get(pv)).filter(|user| keep(user)).cloned().collect()
    }

    pub fn is_inside_shaped(&self, file_system: &FileSystemId, path: &str) -> bool {
        let index = self.0.lock();
        let mut parents = path.match_indices('/').map(|(end, _)| path[..end].to_owned());
        parents.any(|it| index.by_shaped_path.contains_key(&(Some(file_system.clone()), it)))
    }

    pub fn has_pv(&self, pv: &str) -> bool {
        self.0.lock().by_pv.contains_key(pv)
    }

    pub fn set(&self, pv: &str, user: Option<User>) {
        self.0.lock().set(pv, user);
    }

    pub fn replace(&self, index: UserIndex) {
        *self.0.lock() = index;
    }
}

impl UserIndex {
    pub fn set(&mut self, pv: &str, user: Option<User>) {
        if let Some(old) = self.by_pv.remove(pv) {
            unlist(&mut self.by_access_point, &old.access_point, pv);
            if let Some(path) = old.shaped_path {
                unlist(&mut self.by_shaped_path, &(old.file_system, path), pv);
            }
        }
        if let Some(user) = user {
            self.by_access_point.entry(user.access_point.clone()).or_default().insert(pv.into());
            if let Some(path) = user.shaped_path.clone() {
                self.by_shaped_path
                    .entry((user.file_system.clone(), path))
                    .or_default()
                    .insert(pv.into());
            }
            self.by_pv.insert(pv.into(), user);
        }
    }
}

fn unlist<K: Hash + Eq>(lists: &mut HashMap<K, BTreeSet<String>>, key: &K, pv: &str) {
    if lists.get_mut(key).is_some_and(|names| names.remove(pv) && names.is_empty()) {
        lists.remove(key);
    }
}
