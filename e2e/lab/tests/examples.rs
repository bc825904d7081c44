//! Each manifest in `examples/`, as it stands, with pods on real nodes. They share one cluster.

use std::sync::LazyLock;

use anyhow::Result;
use efs_lab::objects::{With, pod};
use efs_lab::shell::wait_until;
use efs_lab::{FILE_SYSTEM as FS, Lab, NODES, Tier, repository};
use serde_json::{Value, json};

static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::start(Tier::Cluster, &|_| {}).unwrap();
    let controller = json!({
        "dataAccess": true,
        "volumes": [{"name": "efs-sim", "hostPath": {"path": "/run/efs-sim"}}],
        "volumeMounts": [{"name": "efs-sim", "mountPath": "/run/efs-sim"}],
    });
    lab.install_chart(&["--wait", "--set-json", &json!({"controller": controller}).to_string()])
        .unwrap();
    lab
});

fn apply(example: &str) -> Result<()> {
    LAB.apply(&std::fs::read_to_string(repository().join(format!("examples/{example}.yaml")))?)
}

/// Starts a pod that has its claim's name.
fn run(claim: &str, node: usize, context: &Value) -> Result<()> {
    LAB.apply(
        &pod(claim, NODES[node].0, claim).with(json!({"spec": {"securityContext": context}})),
    )?;
    LAB.wait_until_running(claim)
}

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn an_enforced_identity_overrides_fs_group_and_chown() -> Result<()> {
    apply("dynamic-provisioning")?;
    run("data", 0, &json!({"runAsUser": 1000, "fsGroup": 1000}))?;
    let owners = LAB.exec("data", "touch /data/file && stat -c %u:%g /data /data/file")?;
    assert!(owners.lines().all(|owner| owner.starts_with("500")), "{owners}");
    assert!(LAB.exec("data", "chown 472:472 /data").is_err());
    Ok(())
}

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn without_an_enforced_identity_pods_own_their_files_and_root_can_chown() -> Result<()> {
    apply("own-users")?;
    run("database", 0, &json!({"runAsUser": 1001}))?;
    assert_eq!(LAB.exec("database", "mkdir /data/pg && stat -c %u /data/pg")?, "1001");
    LAB.apply(&pod("init", NODES[1].0, "database"))?;
    LAB.wait_until_running("init")?;
    assert_eq!(LAB.exec("init", "chown 472:472 /data && stat -c %u:%g /data")?, "472:472");
    Ok(())
}

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn a_claim_that_chose_its_user_and_path_gets_them() -> Result<()> {
    apply("claim-overrides")?;
    run("postgres", 0, &json!({"runAsUser": 1001}))?;
    assert_eq!(LAB.exec("postgres", "mkdir /data/pg && stat -c %u /data/pg")?, "1001");
    assert!(LAB.stored(FS, "tenants/default/postgres/pg").exists());
    Ok(())
}

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn a_pod_reaches_a_plain_directory_through_its_group() -> Result<()> {
    apply("directories")?;
    run("scratch", 1, &json!({"runAsUser": 1234}))?;
    let gid =
        LAB.bound_volume("scratch")?["metadata"]["annotations"]["pv.beta.kubernetes.io/gid"].take();
    assert_eq!(LAB.exec("scratch", "touch /data/file && stat -c %g /data/file")?, gid);
    assert!(LAB.aws()?.access_points.iter().all(|it| !it.path.starts_with("/teams")));
    assert_eq!(std::fs::read_dir(LAB.stored(FS, "teams/blue"))?.count(), 1);
    Ok(())
}

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn a_deleted_claims_files_are_archived() -> Result<()> {
    apply("on-delete")?;
    run("reports", 0, &json!({}))?;
    LAB.exec("reports", "echo hello > /data/note")?;
    let pv = LAB.bound_volume("reports")?["metadata"]["name"].take();
    LAB.kubectl("delete pod/reports pvc/reports --wait=false")?;
    let message = LAB.event(pv.as_str().unwrap(), "FilesArchived")?;
    let archive = LAB.stored(FS, message.rsplit(':').next().unwrap());
    assert_eq!(std::fs::read_to_string(archive.join("note"))?, "hello\n");
    Ok(())
}

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn a_claim_is_resized_under_its_pod_and_a_clone_matches_it() -> Result<()> {
    apply("expansion")?;
    run("growing", 0, &json!({}))?;
    LAB.exec("growing", "cd /data && mkdir d && head -c 99999 /dev/urandom > d/f && chmod 640 d/f && ln d/f hard && ln -s d/f soft")?;
    LAB.kubectl(
        r#"patch pvc growing --patch={"spec":{"resources":{"requests":{"storage":"10Gi"}}}}"#,
    )?;
    wait_until("the new size", || {
        Ok(LAB.get("pvc growing")?["status"]["capacity"]["storage"] == "10Gi")
    })?;

    apply("clone")?;
    run("copy", 1, &json!({}))?;
    let survey =
        "cd /data && find . -mindepth 1 | sort | xargs stat -c '%N %A %h %y' && md5sum d/f";
    assert_eq!(LAB.exec("copy", survey)?, LAB.exec("growing", survey)?);
    Ok(())
}
