//! Provisioning and mounting at scale, against aws-efs-csi-driver where that is given.

mod calls;
mod claims;
mod contestant;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;

use crate::contestant::Contestant;

#[derive(Parser)]
struct Options {
    work: String,
    #[arg(long)]
    peer: Option<PathBuf>,
    #[arg(long)]
    sidecar: Option<PathBuf>,
    #[arg(long)]
    claims: u32,
    /// Cargo passes it
    #[arg(long)]
    bench: bool,
}

/// What one contestant did with one piece of work.
struct Outcome {
    time: Duration,
    /// The sum of its processes' peaks.
    mebibytes: f64,
    remarks: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { work, peer, sidecar, claims, .. } = Options::parse();
    let peer = |sidecar| peer.clone().map(|driver| Contestant::Peer { driver, sidecar });
    let with_sidecar = |is_tuned| peer(Some((sidecar.clone()?, is_tuned)));
    let others = match &*work {
        "claims" => vec![with_sidecar(false), with_sidecar(true)],
        "growth" => vec![Some(Contestant::Ours)],
        _ => vec![peer(None)],
    };
    let mut first = None;
    for contestant in [Contestant::Ours].into_iter().chain(others.into_iter().flatten()) {
        let Outcome { time, mebibytes, remarks } = match &*work {
            "creates" => calls::beside_many(&contestant).await?,
            "throttled" => calls::throttled(&contestant).await?,
            "pods" => calls::publishes(&contestant).await?,
            "claims" => claims::bind(&contestant, 200, 1000).await?,
            "growth" => {
                claims::bind(&contestant, if first.is_none() { claims / 10 } else { claims }, 0)
                    .await?
            }
            other => bail!("there is no benchmark {other}"),
        };
        println!("{contestant}: {time:.2?}, {mebibytes:.1} MiB; {remarks}");
        match first {
            None => first = Some((time, mebibytes)),
            Some(first) => println!(
                "  {:.1} times the first's time, {:.1} times its memory",
                time.div_duration_f64(first.0),
                mebibytes / first.1
            ),
        }
    }
    Ok(())
}
