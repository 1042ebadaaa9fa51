//! A server of a test's own, to crash or reconfigure.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub(crate) struct Server {
    pub(crate) dir: TempDir,
    pub(crate) url: String,
}

impl Server {
    pub(crate) fn start(kind: &str) -> Self {
        if kind == "dynamodb" {
            // Only the script that sets this also keeps the AWS SDK away from any real account.
            support::server("DYNAMODB");
        }
        let dir = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir()
            .unwrap();
        let mut server = Self { dir, url: String::new() };
        server.url = server.script(&["start", kind]);
        server
    }

    pub(crate) fn kill(&self) {
        self.script(&["kill"]);
    }

    pub(crate) fn restart(&self) {
        self.script(&["restart"]);
    }

    fn script(&self, arguments: &[&str]) -> String {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/server"));
        let output =
            script.args(arguments).arg(self.dir.path()).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "scripts/server {arguments:?} failed");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.script(&["stop"]);
    }
}
