//! A whole move against moto, which others wrote.

use anyhow::Result;
use efs_lab::moto::{Moto, field};

use crate::scene::{A, B, Scene, pair, to_b};

#[test]
#[ignore = "needs the lab: cargo xtask test"]
fn moto_agrees_on_a_move() -> Result<()> {
    let mut scene = Scene::idle()?;
    let moto = Moto::start(&scene)?;
    let tag = "TagSpecification.1.ResourceType=volume&TagSpecification.1.Tag.1.Key=team&TagSpecification.1.Tag.1.Value=blue";
    let made = moto.ec2(&scene, &format!("CreateVolume&AvailabilityZone={A}&Size=7&VolumeType=gp3&Iops=3300&Throughput=200&Encrypted=true&{tag}"))?;
    scene
        .apply_all(&pair("data", field(&made, "volumeId")?, "plain"))
        .and_then(|()| scene.bound_volume("data"))?;
    scene.command.arg("--move-retention=0s").env("AWS_ENDPOINT_URL", &moto.endpoint);
    scene.restart().and_then(|()| scene.apply(&to_b("data")))?;
    scene.status("data", "Succeeded").and_then(|_| scene.leftovers())?;

    let left = moto.ec2(&scene, "DescribeVolumes")?;
    assert_eq!(
        (
            left.matches("<volumeId>").count(),
            scene.bound_volume("data")?["spec"]["csi"]["volumeHandle"].as_str()
        ),
        (1, field(&left, "volumeId").ok())
    );
    for (name, expected) in [
        ("availabilityZone", B),
        ("size", "7"),
        ("volumeType", "gp3"),
        ("iops", "3300"),
        ("throughput", "200"),
        ("encrypted", "true"),
    ] {
        assert_eq!(field(&left, name)?, expected);
    }
    assert_eq!(
        (field(&left, "kmsKeyId")?, left.contains(">blue<")),
        (field(&made, "kmsKeyId")?, true)
    );
    assert!(!moto.ec2(&scene, "DescribeSnapshots")?.contains(field(&made, "volumeId")?));
    Ok(())
}
