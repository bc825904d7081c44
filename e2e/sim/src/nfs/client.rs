//! The stand-in for `mount.efs`.

use std::ffi::CString;
use std::fs::File;
use std::io::{BufRead, BufReader, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use rustix::mount::{MountFlags, mount};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::command_line::CommandLine;
use super::{DEFAULT_SOCKET, Verdict};

/// What `mount.nfs4` exits with.
const NFS_FAILURE: u8 = 32;

pub fn run(arguments: &[String]) -> anyhow::Result<ExitCode> {
    eprintln!("Could not start amazon-efs-mount-watchdog, unrecognized init system");
    let line = CommandLine::parse(arguments)?;
    let source = format!("127.0.0.1:{}", line.request.path);
    let mut answer = ask(&line)?;
    // efs-utils tries three times, since a new access point refuses mounts for a moment.
    for _ in 0..2 {
        if matches!(answer.1, Verdict::AccessDenied) {
            std::thread::sleep(Duration::from_millis(250));
            answer = ask(&line)?;
        }
    }
    let refusal = match answer {
        (server, Verdict::Granted { enforces_identity }) => {
            return attach(&server, &line, &source, enforces_identity).map(|()| ExitCode::SUCCESS);
        }
        (_, Verdict::UnknownFileSystem) => {
            anyhow::bail!(
                "Failed to resolve \"{}.efs.{}\"",
                line.request.file_system,
                crate::REGION
            )
        }
        (_, Verdict::AccessDenied) => format!("access denied by server while mounting {source}"),
        (_, Verdict::NoSuchPath) => format!("mounting {source} failed: No such file or directory"),
    };
    eprintln!("b'mount.nfs4: {refusal}'");
    Ok(ExitCode::from(NFS_FAILURE))
}

fn ask(line: &CommandLine) -> anyhow::Result<(UnixStream, Verdict)> {
    let socket = std::env::var("EFS_SIM_SOCKET").unwrap_or_else(|_| DEFAULT_SOCKET.into());
    let mut server =
        UnixStream::connect(&socket).with_context(|| format!("cannot reach {socket}"))?;
    writeln!(server, "{}", serde_json::to_string(&line.request)?)?;
    let mut reply = String::new();
    BufReader::new(&server).read_line(&mut reply)?;
    Ok((server, serde_json::from_str(&reply)?))
}

fn attach(
    server: &UnixStream,
    line: &CommandLine,
    source: &str,
    enforces_identity: bool,
) -> anyhow::Result<()> {
    let device = File::options().read(true).write(true).open("/dev/fuse")?;
    // Under an enforced identity the caller's own does not matter, so the kernel must not check it.
    let checks = if enforces_identity { "" } else { ",default_permissions" };
    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0,allow_other{checks}",
        device.as_raw_fd()
    );
    let flags = if line.is_read_only { MountFlags::RDONLY } else { MountFlags::empty() };
    mount(source, &line.mount_point, "fuse.efs", flags, Some(&*CString::new(options)?))
        .with_context(|| format!("mount point {}", line.mount_point.display()))?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [device.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(server, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty())?;
    Ok(())
}
