//! Makes certificates with OpenSSL.

use std::path::Path;
use std::process::Command;

pub const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
/// The arguments for a certificate of 127.0.0.1.
pub const LOOPBACK: &str = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

pub fn openssl(folder: &Path, arguments: &str) {
    let made = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output();
    assert!(made.as_ref().is_ok_and(|output| output.status.success()), "{made:?}");
}

/// Writes `NAME.pem` and `NAME.key`. It is self-signed, unless `more` names a CA.
pub fn certificate(folder: &Path, name: &str, key_type: &str, more: &str) {
    let files = format!("-keyout {name}.key -out {name}.pem");
    let request = format!("req -config /dev/null -x509 -subj /CN={name} -noenc");
    openssl(folder, &format!("{request} -newkey {key_type} {files} {more}"));
}
