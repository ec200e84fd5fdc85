//! A server that ends TLS itself.

use std::path::PathBuf;

use reqwest::Method;
use reqwest::tls::TlsInfo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::process::taskbell;
use crate::services::{Engine, eventually};
use crate::support::api::{Api, PASSWORD, Reply};
use crate::support::certificates::{EC, LOOPBACK, certificate, openssl};
use crate::support::console_client::ConsoleClient;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

fn issue(rig: &Rig, name: &str, key_type: &str, days: u32) {
    let more = format!("-CA ca.pem -CAkey ca.key -days {days} {LOOPBACK}");
    certificate(&rig.folder, name, key_type, &more);
}

/// Gives the rig's server a certificate, and returns the file of its CA.
pub fn use_tls(rig: &mut Rig) -> PathBuf {
    let as_ca = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign";
    certificate(&rig.folder, "ca", EC, as_ca);
    issue(rig, "server", EC, 90);
    rig.top_settings = "tls_cert_file = 'server.pem'\ntls_key_file = 'server.key'".into();
    rig.folder.join("ca.pem")
}

async fn served_certificate(api: &Api) -> Vec<u8> {
    let response = api.request(Method::GET, "/healthz").send().await.unwrap();
    response.extensions().get::<TlsInfo>().unwrap().peer_certificate().unwrap().to_vec()
}

#[tokio::test]
async fn the_console_and_the_api_use_https_and_a_renewed_certificate() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    let ca = use_tls(&mut rig);
    let rig = rig.with_accounts();
    let (server, plain) = rig.api().await;
    let api = plain.trusting(&ca);
    api.post("tasks", json!({"id": "t", "type": "job"})).await.expect(201);
    let refused = plain.get("tasks").await;
    assert!(refused.status == 400 && refused.text.contains("https://"), "{refused:?}");
    let signed_in = ConsoleClient::signed_out(&api).await.try_password("admin", PASSWORD).await;
    let cookies = Vec::from_iter(signed_in.headers.get_all("set-cookie"));
    assert!(signed_in.status == 303 && !cookies.is_empty());
    assert!(cookies.iter().all(|cookie| cookie.to_str().unwrap().contains("Secure")));

    for (host, policy) in [("bell.example", "max-age=31536000"), ("bell.example:8420", "")] {
        let reply = Reply::to(api.request(Method::GET, "/healthz").header("host", host)).await;
        assert_eq!(reply.header("strict-transport-security"), policy);
    }

    let mut shell = Shell::at(&api.origin, "admin");
    assert!(shell.exits(7, "task list", &[]).await.stderr.contains("certificate"));
    shell.0.push(("SSL_CERT_FILE", ca.to_str().unwrap().into()));
    assert!(shell.ok("task list").await.contains("job"));

    let der = |name| CertificateDer::from_pem_file(rig.folder.join(name)).unwrap().to_vec();
    let replace = |from, to| std::fs::rename(rig.folder.join(from), rig.folder.join(to)).unwrap();
    let first = der("server.pem");
    issue(&rig, "renewed", "rsa:2048", 90);
    replace("renewed.pem", "server.pem");
    server.wait_for_log("tls_key_file: is not the key of the first certificate").await;
    assert_eq!(served_certificate(&plain.trusting(&ca)).await, first);
    replace("renewed.key", "server.key");
    let is_renewed = async || served_certificate(&plain.trusting(&ca)).await == der("server.pem");
    eventually("new connections get it", async || is_renewed().await.then_some(())).await;
    api.get("tasks/t").await.expect(200);

    let renewed = der("server.pem");
    openssl(&rig.folder, "x509 -in server.pem -key server.key -days -1 -out server.pem");
    server.wait_for_log("tls_cert_file: the certificate expired at").await;
    assert_eq!(served_certificate(&plain.trusting(&ca)).await, renewed);
}

#[tokio::test]
async fn files_as_people_save_them_load_and_a_wrong_one_is_named() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    use_tls(&mut rig);
    issue(&rig, "rsa", "rsa:2048", 90);
    issue(&rig, "weak", "rsa:1024", 90);
    for arguments in [
        "rsa -in rsa.key -traditional -out pkcs1.key",
        "pkey -in server.key -aes128 -passout pass:hunter2 -out locked.key",
        "pkcs12 -export -in server.pem -inkey server.key -passout pass:hunter2 -out store.p12",
        "pkcs12 -in store.p12 -passin pass:hunter2 -noenc -out both.pem",
    ] {
        openssl(&rig.folder, arguments);
    }
    let text = |name| std::fs::read_to_string(rig.folder.join(name)).unwrap();
    let (key, chain) = (text("server.key"), text("server.pem") + &text("ca.pem"));
    rig.file("notepad.pem", format!("\u{feff}{}", chain.replace('\n', "\r\n")));
    rig.file("reversed.pem", text("ca.pem") + &text("server.pem"));
    rig.file("cut.key", &key[..key.len() - 30]);
    for (certificate_file, key_file, error) in [
        ("notepad.pem", "server.key", ""),
        ("both.pem", "both.pem", ""),
        ("rsa.pem", "pkcs1.key", ""),
        ("server.pem", "", "tls_key_file is missing"),
        ("nowhere.pem", "server.key", "tls_cert_file: cannot read"),
        ("server.key", "server.pem", "tls_cert_file: the file has no BEGIN CERTIFICATE"),
        ("store.p12", "store.p12", "tls_cert_file: the file is not PEM"),
        ("reversed.pem", "server.key", "tls_key_file: is not the key of the first"),
        ("server.pem", "locked.key", "tls_key_file: the key has a passphrase"),
        ("server.pem", "cut.key", "tls_key_file: the file has no complete"),
        ("weak.pem", "weak.key", "tls_key_file: the key must be RSA of 2,048"),
        ("server.pem", &key, "tls_key_file: takes a file's path"),
    ] {
        rig.top_settings =
            format!("tls_cert_file = {certificate_file:?}\ntls_key_file = {key_file:?}");
        let command = if error.is_empty() { "check" } else { "server" };
        let output = taskbell(&[command, "--config", &rig.configure("")]).await;
        assert_eq!(output.status.success(), error.is_empty(), "{output:?}");
        assert!(output.stderr.contains(error), "{error}: {output:?}");
        assert!(!output.stderr.contains(&key.lines().nth(1).unwrap()[..40]));
    }
}

#[tokio::test]
async fn the_doctor_checks_the_certificates_dates_and_host() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    use_tls(&mut rig);
    let settings = rig.top_settings.clone();
    let mut check = async |host, days| {
        rig.top_settings = format!("{settings}\npublic_url = 'https://{host}'");
        openssl(
            &rig.folder,
            &format!("x509 -in server.pem -key server.key -days {days} -out server.pem"),
        );
        let config = rig.configure("");
        let output = taskbell(&["doctor", "--json", "--timeout", "1s", "--config", &config]).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        let found = report["checks"].as_array().unwrap().iter().find(|it| it["check"] == "tls");
        format!("{} {}", found.unwrap()["status"], found.unwrap()["message"]).replace('"', "")
    };
    assert!(check("127.0.0.1:8420", 90).await.starts_with("ok the certificate expires at"));
    assert!(check("bell.example", 90).await.starts_with("warning the certificate is not for bell"));
    assert!(check("127.0.0.1", -1).await.starts_with("failed the certificate expired at"));
}
