use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use efs_sim::{FileSystem, Simulator};

/// Simulated Amazon EFS. GET /_sim/snapshot shows its state; POST /_sim/settings injects faults.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "127.0.0.1:4566")]
    listen: SocketAddr,
    /// A file system that exists from the start; may be repeated
    #[arg(long, value_name = "ID")]
    file_system: Vec<String>,
    /// Serve mounts on this socket; needs root
    #[arg(long, requires = "data")]
    nfs_socket: Option<PathBuf>,
    /// Where the file systems keep their files
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let simulator = Simulator::default();
    for id in arguments.file_system {
        simulator.state().add_file_system(FileSystem { id, ..FileSystem::default() });
    }
    if let (Some(socket), Some(data)) = (arguments.nfs_socket, arguments.data) {
        efs_sim::nfs::server::start(simulator.clone(), &socket, data)?;
    }
    println!("serving on {}", simulator.serve(arguments.listen).await?);
    std::future::pending().await
}
