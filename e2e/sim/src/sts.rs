//! `AssumeRole`.

use axum::http::StatusCode;

use crate::caller::ASSUMED;
use crate::{Operation, Simulator};

pub fn assume_role(
    sim: &Simulator,
    arn: &str,
    external_id: Option<&String>,
) -> (StatusCode, String) {
    let mut aws = sim.state();
    if aws.admit(Operation::AssumeRole).is_some()
        || aws.settings.roles.get(arn).map(Option::as_ref) != Some(external_id)
    {
        let message = format!("{} may not call sts:AssumeRole on {arn}", crate::error::CALLER);
        let error = format!("<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>");
        return (StatusCode::FORBIDDEN, format!("<ErrorResponse>{error}</ErrorResponse>"));
    }
    let account = arn.split(':').nth(4).unwrap_or_default();
    let reply = format!(
        "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{ASSUMED}{account}</AccessKeyId>\
         <SecretAccessKey>assumed-secret</SecretAccessKey><SessionToken>assumed-token</SessionToken>\
         <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
    );
    (StatusCode::OK, reply)
}
