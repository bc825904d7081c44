//! The EFS API.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::BehaviorVersion;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_efs::operation::create_access_point::CreateAccessPointError;
use aws_sdk_efs::operation::create_access_point::builders::CreateAccessPointFluentBuilder;
use aws_sdk_efs::types::{CreationInfo, LifeCycleState, PosixUser, RootDirectory, Tag};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use efs_core::cloud::{
    AccessPoint, Cloud, CloudError, CloudErrorKind as Kind, Creation, Lane, LifeCycle, Listed,
    NewAccessPoint,
};
use efs_core::identity::Identity;
use efs_core::ids::{AccessPointId, ClientToken, FileSystemId};

use crate::caller::Caller;

const CREATE: &str = "elasticfilesystem:CreateAccessPoint";
const DESCRIBE: &str = "elasticfilesystem:DescribeAccessPoints";
const DELETE: &str = "elasticfilesystem:DeleteAccessPoint";
const DESCRIBE_FILE_SYSTEMS: &str = "elasticfilesystem:DescribeFileSystems";
const PAGE_SIZE: i32 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("no AWS region is known; set AWS_REGION")]
pub struct NoRegion;

pub struct Efs {
    client: aws_sdk_efs::Client,
    caller: Caller,
}

/// The SDK has two types with these fields: one for a create's reply and one for a listing.
macro_rules! access_point {
    ($reply:expr) => {{
        let reply = $reply;
        let id = reply.access_point_id().and_then(|id| AccessPointId::parse(id).ok());
        let file_system = reply.file_system_id().and_then(|id| FileSystemId::parse(id).ok());
        id.zip(file_system).map(|(id, file_system)| AccessPoint {
            token: ClientToken::reported(reply.client_token().unwrap_or(id.as_str()).to_owned()),
            root: reply.root_directory().and_then(RootDirectory::path).unwrap_or("/").to_owned(),
            identity: reply.posix_user().and_then(identity),
            tags: reply.tags().iter().map(|tag| (tag.key().into(), tag.value().into())).collect(),
            state: life_cycle(reply.life_cycle_state()),
            id,
            file_system,
        })
    }};
}

impl Efs {
    /// Takes the region, endpoint and credentials from the SDK's standard chains.
    pub async fn from_environment() -> Result<Self, NoRegion> {
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let shared = aws_config::defaults(BehaviorVersion::latest()).http_client(http).load().await;
        shared.region().ok_or(NoRegion)?;
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(10));
        let config = aws_sdk_efs::config::Builder::from(&shared)
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts.build())
            .build();
        Ok(Self { client: aws_sdk_efs::Client::from_conf(config), caller: Caller::default() })
    }

    fn create_request(
        &self,
        new: &NewAccessPoint,
    ) -> Result<CreateAccessPointFluentBuilder, aws_sdk_efs::error::BuildError> {
        let (uid, gid) = (new.identity.uid.into(), new.identity.gid.into());
        let owner = CreationInfo::builder().owner_uid(uid).owner_gid(gid);
        let owner = owner.permissions(&new.permissions).build()?;
        let root = RootDirectory::builder().path(new.root.to_string()).creation_info(owner).build();
        let mut request = (self.client.create_access_point())
            .client_token(new.token.as_str())
            .file_system_id(new.file_system.as_str())
            .posix_user(PosixUser::builder().uid(uid).gid(gid).build()?)
            .root_directory(root);
        for (key, value) in &new.tags {
            request = request.tags(Tag::builder().key(key).value(value).build()?);
        }
        Ok(request)
    }
}

#[async_trait]
impl Cloud for Efs {
    async fn create_access_point(&self, new: &NewAccessPoint) -> Result<Creation, CloudError> {
        let request = self.create_request(new).map_err(|error| CloudError {
            action: CREATE,
            kind: Kind::Rejected,
            message: error.to_string(),
            may_have_acted: false,
        })?;
        let attempt = || async {
            match request.clone().send().await {
                Ok(reply) => Ok(access_point!(reply).map(Creation::Made)),
                Err(error) => match error.as_service_error() {
                    Some(CreateAccessPointError::AccessPointAlreadyExists(taken)) => {
                        Ok(AccessPointId::parse(taken.access_point_id())
                            .ok()
                            .map(Creation::TokenTaken))
                    }
                    _ => Err(error),
                },
            }
        };
        self.caller.call(CREATE, Lane::Create, attempt).await?.ok_or_else(|| incomplete(CREATE))
    }

    async fn describe_access_point(
        &self,
        id: &AccessPointId,
        lane: Lane,
    ) -> Result<Option<AccessPoint>, CloudError> {
        let attempt = || self.client.describe_access_points().access_point_id(id.as_str()).send();
        match self.caller.call(DESCRIBE, lane, attempt).await {
            Ok(reply) => (reply.access_points().first())
                .map(|found| access_point!(found).ok_or_else(|| incomplete(DESCRIBE)))
                .transpose(),
            Err(error) if error.kind == Kind::AccessPointNotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn list_access_points(
        &self,
        file_system: &FileSystemId,
        lane: Lane,
    ) -> Result<Vec<Listed>, CloudError> {
        let request = self.client.describe_access_points().file_system_id(file_system.as_str());
        let (mut listing, mut next_page) = (Vec::new(), None);
        loop {
            let page = request.clone().max_results(PAGE_SIZE).set_next_token(next_page);
            let page = self.caller.call(DESCRIBE, lane, || page.clone().send()).await?;
            for found in page.access_points() {
                let found = access_point!(found).ok_or_else(|| incomplete(DESCRIBE))?;
                if found.state != LifeCycle::Leaving {
                    listing.push(found.listed());
                }
            }
            next_page = page.next_token.filter(|token| !token.is_empty());
            if next_page.is_none() {
                return Ok(listing);
            }
        }
    }

    async fn delete_access_point(&self, id: &AccessPointId) -> Result<(), CloudError> {
        let attempt = || self.client.delete_access_point().access_point_id(id.as_str()).send();
        match self.caller.call(DELETE, Lane::Delete, attempt).await {
            Err(error) if error.kind != Kind::AccessPointNotFound => Err(error),
            _ => Ok(()),
        }
    }

    async fn zone_of(&self, file_system: &FileSystemId) -> Result<Option<String>, CloudError> {
        let request = self.client.describe_file_systems().file_system_id(file_system.as_str());
        let attempt = || request.clone().send();
        let reply = self.caller.call(DESCRIBE_FILE_SYSTEMS, Lane::Create, attempt).await?;
        let found =
            reply.file_systems().first().ok_or_else(|| incomplete(DESCRIBE_FILE_SYSTEMS))?;
        Ok(found.availability_zone_name.clone())
    }
}

fn identity(user: &PosixUser) -> Option<Identity> {
    Some(Identity { uid: user.uid().try_into().ok()?, gid: user.gid().try_into().ok()? })
}

fn life_cycle(state: Option<&LifeCycleState>) -> LifeCycle {
    match state {
        Some(LifeCycleState::Deleting | LifeCycleState::Deleted) => LifeCycle::Leaving,
        Some(LifeCycleState::Error) => LifeCycle::Failed,
        _ => LifeCycle::Live,
    }
}

fn incomplete(action: &'static str) -> CloudError {
    let message = "the reply lacks an id".into();
    CloudError { action, kind: Kind::Transient, message, may_have_acted: true }
}
