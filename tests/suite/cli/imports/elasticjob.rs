//! `taskbell import elasticjob`, which reads Spring configuration files.

mod xml;

use serde_json::Value;

use super::pairs;
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

const YAML: &str = r#"
spring.profiles.active: live
elasticjob:
  regCenter: {serverLists: "zk:2181", digest: hunter2}
  jobs:
    settleJob:
      elasticJobClass: com.example.Settle
      cron: 0 0/5 * * * ?   # a comment
      timeZone: GMT+08:00
      shardingTotalCount: 1
      shardingItemParameters: 0=北京,1=上海
      jobParameter: '{"rate": 1.10}'
      failover: yes
      misfire: true
    exportJob:
      elasticJobType: SCRIPT
      cron: ${EXPORT_CRON}
      disabled: true
      props:
        script.command.line: /opt/export.sh "a b"
    pingJob:
      elasticJobType: HTTP
      jobParameter: plain
      props: {http: {uri: "http://127.0.0.1:9/hunter2", method: get, read.timeout.milliseconds: 1500}}
---
spring.config.activate.on-profile: test
elasticjob.jobs.settleJob.cron: 0 * * * * ?
"#;

const PROPERTIES: &str = r#"
! The same jobs
elasticjob.reg-center.server-lists=zk:2181
elasticjob.jobs.settleJob.elastic-job-class=com.example.Settle
elasticjob.jobs.settleJob.cron = 0 0/5 * * * ?
elasticjob.jobs.settleJob.time-zone: GMT+08:00
elasticjob.jobs.settleJob.sharding-total-count=2
elasticjob.jobs.settleJob.sharding-item-parameters=0=\u5317\u4eac,\
    1=上海
elasticjob.jobs.settleJob.job-parameter={"rate": 1.10}
elasticjob.jobs.settleJob.failover=true
elasticjob.jobs.settleJob.misfire=TRUE
elasticjob.jobs.exportJob.elastic-job-type=SCRIPT
elasticjob.jobs.exportJob.cron=${EXPORT_CRON}
elasticjob.jobs.exportJob.disabled=true
elasticjob.jobs.exportJob.props.script.command.line=/opt/export.sh 'a b'
elasticjob.jobs.pingJob.elastic-job-type=HTTP
elasticjob.jobs.pingJob.job-parameter=plain
elasticjob.jobs.pingJob.props.http.uri=http://127.0.0.1:9/hunter2
elasticjob.jobs.pingJob.props.http.method=GET
elasticjob.jobs.pingJob.props.http.read.timeout.milliseconds=1500
#---
spring.config.activate.on-profile=test
elasticjob.jobs.settleJob.cron=0 * * * * ?
"#;

const HANDLERS: &str = r#"[handlers."exportjob"]
command = ["/opt/export.sh", "a b"]

[handlers."pingjob"]
url = "http://127.0.0.1:9/hunter2"
method = "GET"
"#;

#[tokio::test]
async fn yaml_and_properties_give_the_same_tasks_through_a_server() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    let import = async |role, code, file: &str, more: &[&str]| {
        let line = "import elasticjob --zone Europe/Paris --start 2090-01-01 --json";
        let more = [&[file, "--set", "EXPORT_CRON=0 0 1 * * ?"], more].concat();
        Shell::at(&api.origin, role).exits(code, line, &more).await.stdout
    };
    let yaml = rig.file("app.yml", format!("\u{feff}{}", YAML.replace('\n', "\r\n")));
    rig.file("app-live.properties", "elasticjob.jobs.settleJob.sharding-total-count=2");

    let worker = rig.file("worker.toml", "slots = 2");
    import("viewer", 4, &yaml, &["--handlers", &worker]).await;
    assert_eq!(std::fs::read_to_string(worker).unwrap(), "slots = 2");

    let report: Value = serde_json::from_str(&import("operator", 0, &yaml, &[]).await).unwrap();
    assert_eq!(report["handlers"], HANDLERS);
    assert_eq!(
        pairs(&report["not_carried"], ["place", "setting"])[1..],
        [
            "elasticjob: reg-center",
            "exportJob: overwrite",
            "pingJob: overwrite",
            "pingJob: job-parameter",
            "pingJob: shardingContext",
            "settleJob: overwrite",
            "settleJob: elastic-job-class"
        ]
    );
    assert_eq!(
        rig.imported("type, status, cronString, timeZoneId, nextTriggerTime, dataMap, options")
            .await,
        [
            r#"exportJob|exportJob|2|0 0 1 * * ?|Europe/Paris|2090-01-01 00:00:00.000|NULL|{"failover":false,"max_attempts":1,"misfire":"skip"}"#,
            r#"pingJob|pingJob|0|NULL|Europe/Paris|9000-01-01 00:00:00.000|"plain"|{"failover":false,"max_attempts":1,"timeout":"1s 500ms"}"#,
            r#"settleJob|settleJob|0|0 0/5 * * * ?|GMT+08:00|2089-12-31 23:00:00.000|{"rate": 1.10}|{"failover":true,"max_attempts":1,"misfire":"once","misfire_after":"5s","shard_params":"0=北京,1=上海","shards":2,"strategy":"average"}"#,
        ]
    );
    assert!(rig.audit().await.contains(&"token:operator|pause|exportJob".into()));

    let again = import("operator", 0, &rig.file("same.properties", PROPERTIES), &[]).await;
    let again: Value = serde_json::from_str(&again).unwrap();
    let unchanged = ["exportJob: unchanged", "pingJob: unchanged", "settleJob: unchanged"];
    assert_eq!(pairs(&again["tasks"], ["id", "change"]), unchanged);
    assert_eq!(again["handlers"], HANDLERS);

    let other = "elasticjob: {regCenter.namespace: mail, jobs.send.elasticJobClass: Send}";
    let other = import("operator", 0, &rig.file("app.yml", other), &[]).await;
    assert!(!other.contains("orphaned"), "{other}");
}
