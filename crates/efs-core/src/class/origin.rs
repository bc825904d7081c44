//! Whether a class has a file system made, and for whom.

use super::Mode;
use crate::directory::ClaimNames;
use crate::file_system::NewFileSystem;
use crate::input::{BadInput, Parameters};

const CREATE: &str = "createFileSystem";

pub(super) enum Request {
    None,
    Stated(NewFileSystem),
    /// By settings alone.
    Implied(NewFileSystem),
}

impl Request {
    /// Beside a named file system, settings are left unread: existing classes have stray ones.
    pub fn take_from(
        parameters: &mut Parameters,
        is_named: bool,
        mode: Option<Mode>,
    ) -> Result<Self, BadInput> {
        let (is_shared, is_per_claim) =
            (parameters.boolean(CREATE)? == Some(true), mode == Some(Mode::FileSystem));
        let refuse = |remedy| Err(refusal(is_per_claim, remedy));
        if is_named {
            return if is_shared || is_per_claim {
                refuse("the class also names a file system; keep only one")
            } else {
                Ok(Self::None)
            };
        } else if is_shared && is_per_claim {
            return refuse(
                "that makes a file system for each claim, and createFileSystem one for all; keep only one",
            );
        } else if is_shared && mode == Some(Mode::S3Files) {
            return refuse("S3 Files file systems cannot be made; set fileSystemId");
        }
        Ok(match NewFileSystem::take_from(parameters, !is_shared)? {
            (new, _) if is_shared || is_per_claim => Self::Stated(new),
            (new, true) if mode.is_none() => Self::Implied(new),
            _ => Self::None,
        })
    }

    /// An unknown key may be a misspelt `fileSystemId`, which must not cost a file system a claim.
    pub fn resolve(
        self,
        knows_all_keys: bool,
        claim: &ClaimNames,
    ) -> Result<Option<NewFileSystem>, BadInput> {
        let new = match self {
            Self::Stated(new) => new,
            Self::Implied(new) if knows_all_keys => new,
            _ => return Ok(None),
        };
        claim
            .metadata
            .as_ref()
            .ok_or_else(|| refusal(new.is_per_claim, ClaimNames::NEEDS_BUILT_IN))?;
        Ok(Some(new))
    }
}

fn refusal(is_per_claim: bool, remedy: &str) -> BadInput {
    let (key, value) = if is_per_claim { ("provisioningMode", "efs-fs") } else { (CREATE, "true") };
    BadInput::value(key, value, remedy)
}
