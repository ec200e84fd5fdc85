//! `taskbell alert test` and `taskbell check`, with every type of channel.

use crate::process::{taskbell, taskbell_with};
use crate::support::alert_receivers::{Smtp, Webhooks, certified};

#[tokio::test]
async fn each_channel_is_tried_and_its_answer_is_shown() {
    let (folder, hooks) = (tempfile::tempdir().unwrap(), Webhooks::start().await);
    let tls = certified(folder.path());
    let (starttls, smtps) = (Smtp::start(Some(tls.clone()), false), Smtp::start(Some(tls), true));
    let plain = Smtp::start(None, false);
    let mail = |name: &str, scheme: &str, smtp: &Smtp| {
        format!(
            "[alerts.{name}]\ntype = 'smtp'\nurl = '{scheme}://127.0.0.1:{}'\nusername = 'bell'\n\
             password_file = 'secret'\nfrom = 'Bell <bell@example.com>'\n\
             to = 'a@example.com, b@example.com'\n",
            smtp.port,
        )
    };
    let settings = [
        hooks.channel("webhook", "webhook", "headers = { Authorization = 'Bearer hunter2' }"),
        hooks.channel("slack", "Slack", ""),
        hooks.channel("dingtalk", "dingtalk", "secret_file = 'secret'\nlanguage = 'zh'"),
        hooks.channel("wecom", "wecom", ""),
        hooks.channel("feishu", "feishu", ""),
        hooks.channel("refusing", "dingtalk", ""),
        mail("starttls", "smtp", &starttls),
        mail("smtps", "smtps", &smtps),
        mail("plain", "smtp", &plain),
    ];
    let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
    let (config, certificate) = (path("taskbell.toml"), path("cert.pem"));
    std::fs::write(&config, settings.concat()).unwrap();
    std::fs::write(path("secret"), "hunter2\n").unwrap();
    let variables =
        [("SSL_CERT_FILE", &certificate[..]), ("TASKBELL_ALERTS__FEISHU__SECRET", "hunter2")];

    let tried = taskbell_with(&["alert", "test", "--config", &config], &variables).await;
    assert!(
        !tried.status.success() && tried.stderr.contains("2 of 9 channels failed"),
        "{tried:?}"
    );
    for said in [
        "(signed): sent, 200 OK, code 0: success",
        "(TLS) to a@example.com b@example.com: sent, 250 queued",
        "FAILED, answered 200 OK, code 310000: sign not match",
        "set starttls = false",
    ] {
        assert!(tried.stdout.contains(said), "{}", tried.stdout);
    }
    assert_eq!(hooks.posts("webhook")[0].headers["authorization"], "Bearer hunter2");
    let signed = &hooks.posts("dingtalk")[0];
    assert!(signed.uri.query().unwrap().starts_with("key=hunter2&timestamp="));
    assert_eq!(signed.body["text"]["content"], "[Taskbell] 告警渠道 dingtalk 的测试消息");
    for lines in [starttls.lines(), smtps.lines()] {
        for line in ["tls AUTH PLAIN AGJlbGwAaHVudGVyMg==", "tls RCPT TO:<b@example.com>"] {
            assert!(lines.contains(&line.into()), "{lines:#?}");
        }
    }
    assert!(!plain.lines().concat().contains("AUTH"));

    let untrusted = taskbell(&["alert", "test", "SMTPS", "--config", &config]).await;
    assert!(
        untrusted.stdout.contains("certificate") && untrusted.stderr.contains("1 of 1"),
        "{untrusted:?}"
    );
    let checked = taskbell_with(&["check", "--config", &config], &variables).await;
    let line =
        format!("alerts dingtalk: dingtalk {} (signed), all apps, language zh-CN", hooks.url);
    assert!(checked.stdout.contains(&line), "{checked:?}");
    assert!(!format!("{tried:?} {untrusted:?} {checked:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_mistake_in_a_channel_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (hook, mail) =
        ("type = 'slack'\nurl = 'https://h/hunter2'", "type = 'smtp'\nfrom = 'a@b.c'");
    for (settings, more, cause) in [
        ("url = 'https://h/hunter2'", "", "alerts.ops: type is missing"),
        (hook, "apps = ['shpo']", "alerts.ops.apps: no app is named \"shpo\""),
        (hook, "kinds = 'failed, late'", "\"late\" is not one of unreachable, no_worker"),
        (hook, "secret = 'hunter2'", "alerts.ops.secret: unknown setting"),
        (mail, "url = 'smtp://me:hunter2@h'", "set username and password"),
        (mail, "url = 'smtp://h:465'", "write smtps://"),
        (mail, "url = 'smtp://h'\nto = \"a@b.c\\r\\nBcc: d@e.f\"", "is not an address"),
    ] {
        std::fs::write(&file, format!("[alerts.ops]\n{settings}\n{more}")).unwrap();
        let said = taskbell(&["check", "--config", file.path().to_str().unwrap()]).await.stderr;
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}
