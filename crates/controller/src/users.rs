//! Which PVs use which access point. Empty where the controller has no Kubernetes.

use std::collections::{BTreeSet, HashMap};

use efs_core::ids::AccessPointId;
use parking_lot::Mutex;

#[derive(Default)]
pub struct VolumeUsers(Mutex<UserIndex>);

#[derive(Default)]
pub struct UserIndex {
    by_pv: HashMap<String, User>,
    by_access_point: HashMap<AccessPointId, BTreeSet<String>>,
}

/// What matters about a PV when deciding the fate of its access point.
#[derive(Debug, Clone)]
pub struct User {
    pub pv: String,
    pub access_point: AccessPointId,
    /// The namespace and name of its claim.
    pub claim: Option<(String, String)>,
    pub has_delete_policy: bool,
    /// Whether it names a provisioner secret.
    pub has_secret: bool,
    pub is_due_for_deletion: bool,
}

impl VolumeUsers {
    pub fn of(&self, access_point: &AccessPointId) -> Vec<User> {
        let index = self.0.lock();
        let names = index.by_access_point.get(access_point).into_iter().flatten();
        names.filter_map(|pv| index.by_pv.get(pv).cloned()).collect()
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
        if let Some(old) = self.by_pv.remove(pv)
            && let Some(names) = self.by_access_point.get_mut(&old.access_point)
            && names.remove(pv)
            && names.is_empty()
        {
            self.by_access_point.remove(&old.access_point);
        }
        if let Some(user) = user {
            self.by_access_point.entry(user.access_point.clone()).or_default().insert(pv.into());
            self.by_pv.insert(pv.into(), user);
        }
    }
}
