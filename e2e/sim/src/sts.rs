//! `AssumeRole`.

use axum::Form;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;

use crate::caller::ASSUMED;
use crate::{Operation, Simulator};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AssumeRole {
    role_arn: String,
    external_id: Option<String>,
}

pub async fn assume_role(
    State(sim): State<Simulator>,
    Form(request): Form<AssumeRole>,
) -> (StatusCode, String) {
    let (mut aws, arn) = (sim.state(), &request.role_arn);
    if aws.admit(Operation::AssumeRole).is_some()
        || aws.settings.roles.get(arn) != Some(&request.external_id)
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
