//! The HTTP side: EFS's REST routes behind latency and faults, and the simulator's controls.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;

use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};

use crate::error::ApiError;
use crate::validation::Describe;
use crate::{Effect, Efs, Operation, Place, Simulator, s3_files, sts};

type Sim = State<Simulator>;

pub fn routes(simulator: Simulator) -> Router {
    let efs = Router::new()
        .route("/access-points", post(create_access_point).get(describe_access_points))
        .route("/access-points/{id}", delete(delete_access_point))
        .route("/file-systems", get(describe_file_systems))
        .route("/mount-targets", get(describe_mount_targets));
    let controls = Router::new()
        .route("/snapshot", get(async |State(sim): Sim| Json(sim.state().snapshot())))
        .route("/settings", post(async |State(sim): Sim, Json(it)| sim.state().settings = it))
        .route(
            "/file-systems",
            post(async |State(sim): Sim, Json(it)| sim.state().add_file_system(it)),
        )
        .route(
            "/access-points",
            post(async |State(sim): Sim, Json(it)| Json(sim.state().seed(it))),
        );
    Router::new()
        .route("/", post(sts::assume_role))
        .route("/access-points", get(s3_files::list).put(s3_files::create))
        .route("/access-points/{id}", get(s3_files::get).delete(s3_files::delete))
        .nest("/2015-02-01", efs)
        .nest("/_sim", controls)
        .with_state(simulator)
}

async fn create_access_point(State(sim): Sim, caller: Place, body: Bytes) -> Response {
    call(sim, Operation::CreateAccessPoint, move |efs, effect| {
        efs.create_access_point(&caller, &body, effect == Some(Effect::EndInError)).map(Json)
    })
    .await
}

async fn describe_access_points(
    State(sim): Sim,
    caller: Place,
    Query(query): Query<Describe>,
) -> Response {
    let describe = move |efs: &mut Efs, _| efs.describe_access_points(&caller, &query).map(Json);
    call(sim, Operation::DescribeAccessPoints, describe).await
}

async fn delete_access_point(State(sim): Sim, caller: Place, Path(id): Path<String>) -> Response {
    let delete = move |efs: &mut Efs, _| {
        efs.delete_access_point(&caller, &id).map(|()| StatusCode::NO_CONTENT)
    };
    call(sim, Operation::DeleteAccessPoint, delete).await
}

async fn describe_file_systems(
    State(sim): Sim,
    caller: Place,
    Query(query): Query<Describe>,
) -> Response {
    let describe = move |efs: &mut Efs, _| efs.describe_file_systems(&caller, &query).map(Json);
    call(sim, Operation::DescribeFileSystems, describe).await
}

async fn describe_mount_targets(
    State(sim): Sim,
    caller: Place,
    Query(query): Query<Describe>,
) -> Response {
    let describe = move |efs: &mut Efs, _| efs.describe_mount_targets(&caller, &query).map(Json);
    call(sim, Operation::DescribeMountTargets, describe).await
}

pub async fn call<T: IntoResponse>(
    sim: Simulator,
    operation: Operation,
    apply: impl FnOnce(&mut Efs, Option<Effect>) -> Result<T, ApiError> + Send + 'static,
) -> Response {
    let effect = sim.state().admit(operation);
    let latency = Duration::from_millis(sim.state().settings.latency_ms);
    // A task of its own, because AWS does not stop when its caller dies.
    let handling = tokio::spawn(async move {
        tokio::time::sleep(latency).await;
        let outcome = match effect {
            Some(Effect::Throttle) => Err(ApiError::throttled()),
            Some(Effect::Deny) => Err(ApiError::denied(&format!("{operation:?}"))),
            Some(Effect::ServerError) => {
                Err(ApiError::new(500, "InternalServerError", "Try later."))
            }
            _ => apply(&mut sim.state(), effect),
        };
        if effect == Some(Effect::LoseReply) {
            let broken = Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionReset));
            return Body::from_stream(futures::stream::iter([broken])).into_response();
        }
        outcome.into_response()
    });
    handling.await.expect("the simulator panicked")
}
