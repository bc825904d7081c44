//! The same create and delete against moto, which others wrote.

use anyhow::{Context, Result};
use efs_lab::programs::{self, MOTO};
use efs_lab::shell::{Run, wait_until};
use serde_json::{Value, json};

use crate::scene::{Scene, node, object};

fn field<'a>(xml: &'a str, name: &str) -> Result<&'a str> {
    let rest =
        xml.split_once(&format!("<{name}>")).with_context(|| format!("no {name} in {xml}"))?.1;
    Ok(rest.split('<').next().unwrap_or_default())
}

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn moto_agrees_on_a_create_and_a_delete() -> Result<()> {
    programs::ensure(&[&MOTO], &|_| {})?;
    let mut scene = Scene::idle()?;
    let address = scene.listen()?.local_addr()?;
    let endpoint = format!("http://{address}");
    let _moto = scene.spawn(
        scene
            .command("moto_server")
            .args(["--host=127.0.0.1", &format!("--port={}", address.port())]),
    )?;
    scene.command.env("AWS_ENDPOINT_URL", &endpoint);
    scene.kubectl("delete nodes --all")?;
    let call = |scene: &Scene, service: &str, request: &str| {
        let signing = format!(
            "--aws-sigv4 aws:amz:us-east-1:{service} --user any:any --silent --fail-with-body {endpoint}{request}"
        );
        scene.command("curl").args(signing.split(' ')).read()
    };
    let ec2 = |scene: &Scene, query: &str| {
        call(scene, "ec2", &format!(" --data Version=2016-11-15&Action={query}"))
    };
    let efs = |scene: &Scene, path: &str| {
        anyhow::Ok(serde_json::from_str::<Value>(&call(
            scene,
            "elasticfilesystem",
            &format!("/2015-02-01/{path}"),
        )?)?)
    };
    wait_until("moto", || Ok(ec2(&scene, "DescribeVpcs").is_ok()))?;

    let vpc = field(&ec2(&scene, "CreateVpc&CidrBlock=10.1.0.0/16")?, "vpcId")?.to_owned();
    let nodes = ec2(
        &scene,
        &format!("CreateSecurityGroup&GroupName=nodes&GroupDescription=nodes&VpcId={vpc}"),
    )?;
    let nodes = field(&nodes, "groupId")?;
    for (number, zone) in ["us-east-1a", "us-east-1b"].into_iter().enumerate() {
        let subnet = ec2(
            &scene,
            &format!(
                "CreateSubnet&VpcId={vpc}&CidrBlock=10.1.{number}.0/24&AvailabilityZone={zone}"
            ),
        )?;
        let subnet = field(&subnet, "subnetId")?;
        let instance = ec2(
            &scene,
            &format!(
                "RunInstances&ImageId=ami-12c6146b&MinCount=1&MaxCount=1&SubnetId={subnet}&SecurityGroupId.1={nodes}"
            ),
        )?;
        scene.apply(&node(field(&instance, "instanceId")?, zone))?;
    }

    let spec = json!({"deletionPolicy": "Delete", "policy": r#"{"Statement": []}"#, "lifecyclePolicy": {"transitionToIA": "AFTER_7_DAYS"}});
    scene.restart().and_then(|()| scene.apply(&object("second", spec)))?;
    let status = scene.wait_for_reason("second", "Synced")?;
    let made = efs(&scene, "file-systems")?["FileSystems"].take();
    assert_eq!(
        (made.as_array().map(Vec::len), &made[0]["FileSystemId"]),
        (Some(1), &status["fileSystemId"])
    );
    assert_eq!(
        (&made[0]["Encrypted"], &made[0]["NumberOfMountTargets"]),
        (&json!(true), &json!(2))
    );
    let group = status["securityGroupId"].as_str().context("no group")?;
    let rules = ec2(&scene, &format!("DescribeSecurityGroups&GroupId.1={group}"))?;
    assert!(rules.contains("<fromPort>2049<") && rules.contains(nodes), "{rules}");

    scene.remove("second")?;
    assert_eq!(efs(&scene, "file-systems")?["FileSystems"], json!([]));
    assert!(!ec2(&scene, "DescribeSecurityGroups")?.contains(group));
    Ok(())
}
