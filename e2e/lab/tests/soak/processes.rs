//! Two controllers and an operator, which come back as pods would.

use std::process::Command;

use anyhow::{Result, ensure};
use efs_lab::{Driver, Lab, Tier};
use serde_json::json;

const TIMES: [&str; 5] = [
    "--leader-election",
    "--leader-election-lease-duration=4s",
    "--leader-election-renew-deadline=3s",
    "--leader-election-retry-period=200ms",
    "--settle-time=1s",
];
const NAMES: [&str; 3] = ["first", "second", "operator"];

pub fn start_lab() -> Result<Lab> {
    let lab = Lab::start(Tier::ControlPlane, &|_| {})?;
    lab.install_chart(&["--set=operator.enabled=true,operator.replicaCount=0,controller.replicaCount=0,node.nodeSelector.no=node"])?;
    lab.kubectl("wait --for=condition=Established crd --all")?;
    let spec = json!({"providerID": format!("aws:///us-east-1a/i-{:017x}", 1)});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": spec}))
        .map(|()| lab)
}

pub struct Processes<'a> {
    lab: &'a Lab,
    all: Vec<(Command, Driver)>,
}

impl<'a> Processes<'a> {
    pub fn start(lab: &'a Lab) -> Result<Self> {
        let start = |name| {
            let mut command =
                if name == NAMES[2] { lab.operator()? } else { lab.controller(None)? };
            if name == NAMES[2] {
                command.arg("--poll-interval=200ms");
            } else {
                command.args([
                    "--data-access",
                    &format!("--data-dir={}/{name}", lab.directory().display()),
                ]);
            }
            let running = lab.spawn(command.args(TIMES).env("POD_NAME", name))?;
            Ok((command, running))
        };
        Ok(Self { lab, all: NAMES.into_iter().map(start).collect::<Result<_>>()? })
    }

    /// A leader that cannot reach the API server exits, and that is right. A panic is not.
    pub fn revive(&mut self) -> Result<()> {
        for (command, running) in &mut self.all {
            ensure!(!running.log().contains("panicked"), "{}", running.log());
            if running.outcome()?.is_some() {
                *running = self.lab.spawn(command)?;
            }
        }
        Ok(())
    }

    pub fn end_leader(&mut self, is_sudden: bool) -> Result<()> {
        let holder = self.lab.get("lease efs-csi-aws-com --namespace=kube-system")?["spec"]["holderIdentity"].take();
        let leader = &mut self.all[usize::from(holder == NAMES[1])].1;
        if is_sudden { leader.kill() } else { leader.terminate() }
    }

    pub fn kill_operator(&mut self) -> Result<()> {
        self.all[2].1.kill()
    }
}
