//! The kernel's mount table. Reading it touches no mount, so a dead server cannot block it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

const MOUNTINFO: &str = "/proc/self/mountinfo";

pub fn mount_points() -> io::Result<HashSet<PathBuf>> {
    // Before Linux 5.8 a read can skip an entry while other mounts come and go. Taking a live
    // mount for gone is the costly mistake, so an entry counts if either of two reads has it.
    let (first, second) = (std::fs::read(MOUNTINFO)?, std::fs::read(MOUNTINFO)?);
    let second = if first == second { &[] } else { &second[..] };
    Ok(parse(&first).chain(parse(second)).collect())
}

fn parse(table: &[u8]) -> impl Iterator<Item = PathBuf> {
    let lines = table.split(|&byte| byte == b'\n');
    lines.filter_map(|line| line.split(|&byte| byte == b' ').nth(4)).map(unescape)
}

/// The kernel writes a space, tab, newline or backslash as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn reads_escaped_and_non_unicode_mount_points() {
        let table =
            b"1 0 0:1 / /a\\040b\\134 rw - nfs4 127.0.0.1:/ rw\n2 1 0:2 /x /\xff rw - a b c\n";
        let points: Vec<_> =
            parse(table).map(|path| path.as_os_str().as_bytes().to_vec()).collect();
        assert_eq!(points, [&b"/a b\\"[..], b"/\xff"]);
    }

    #[test]
    fn finds_proc_in_the_real_table() {
        assert!(mount_points().unwrap().contains(&PathBuf::from("/proc")));
    }
}
