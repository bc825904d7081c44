//! Installed as `/sbin/mount.efs` in the lab.

fn main() -> std::process::ExitCode {
    efs_sim::nfs::client::run(&std::env::args().skip(1).collect::<Vec<_>>()).unwrap_or_else(
        |error| {
            eprintln!("{error:#}");
            std::process::ExitCode::FAILURE
        },
    )
}
