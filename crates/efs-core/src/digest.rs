//! The one hash that stored names derive from.

use std::fmt::Write;

use sha2::{Digest, Sha256};

/// Lower-case hex SHA-256. Tokens, directories and mount points derive from it, so it is fixed.
pub fn sha256_hex(text: &str) -> String {
    Sha256::digest(text).iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
