//! Debian's nginx, in front of servers.

use std::process::Command;

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::process::Process;
use crate::remote::xxl_job::executor::Port;
use crate::services::eventually;

pub struct Nginx {
    _process: Process,
    _port: Port,
    _folder: TempDir,
}

/// The origin by the name `localhost`, which makes it another site than a provider at 127.0.0.1.
pub fn origin(port: &Port) -> String {
    port.url().trim_end_matches('/').replace("127.0.0.1", "localhost")
}

impl Nginx {
    /// Each route is a `location` and its `proxy_pass`. The buffers keep their default sizes.
    pub async fn start(port: Port, routes: &[(&str, String)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = port.url().replace("http:", "").replace('/', "");
        let locations =
            routes.iter().map(|(path, to)| format!("location {path} {{ proxy_pass {to}; }}\n"));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr; events {{}}
            http {{
                access_log off; {}
                proxy_http_version 1.1;
                proxy_set_header Upgrade $http_upgrade;
                proxy_set_header Connection $http_connection;
                proxy_set_header X-Forwarded-For $remote_addr;
                proxy_set_header X-Forwarded-Proto $scheme;
                server {{ listen {address}; {} location / {{ return 410; }} }}
            }}",
            temporary.map(|name| format!("{name}_temp_path {name};")).concat(),
            String::from_iter(locations),
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let process = Process::spawn("nginx", command);
        eventually("nginx listens", async || TcpStream::connect(&address).await.ok()).await;
        Self { _process: process, _port: port, _folder: folder }
    }
}
