//! `taskbell import elasticjob` on Spring's XML files.

use std::fs;

use serde_json::Value;

use super::super::pairs;
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

const CONTEXT: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE beans PUBLIC "-//SPRING//DTD BEAN 2.0//EN" "spring-beans-2.0.dtd">
<beans>
  <bean id="files" abstract="true"
        class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer"/>
  <bean parent="files">
    <property name="locations"><list><value>classpath:conf/*.properties</value></list></property>
  </bean>
  <import resource="jobs-*.xml"/>
  <import resource="classpath:META-INF/cxf/cxf.xml"/>
</beans>"#;

const VERSION_2: &str = r#"<?xml version="1.0" encoding="ISO-8859-1"?>
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:zk="http://www.dangdang.com/schema/ddframe/reg"
       xmlns:j="http://www.dangdang.com/schema/ddframe/job">
  <import resource="context.xml"/>
  <zk:zookeeper id="registry" server-lists="${zk}" namespace="shop" digest="hunter2"/>
  <j:simple id="${settle.name}" class="com.example.Settle" registry-center-ref="registry"
            cron="${settle.cron}" sharding-total-count="${settle.shards:2}" overwrite="true"
            sharding-item-parameters="${settle.cities}" failover="true" job-parameter=""
            job-sharding-strategy-class="a.b.OdevitySortByNameJobShardingStrategy">
    <j:listener class="com.example.Audit"/>
  </j:simple>
  <j:dataflow id="sync" job-ref="syncBean" registry-center-ref="registry" cron="0 0 2 * * ?"
              sharding-total-count="1" streaming-process="true" misfire="false" overwrite="true"/>
  <j:bean id="old" class="com.example.Old" regCenter="registry" cron="0 0 4 * * ?"
          shardingTotalCount="3" disabled="true" fetchDataCount="10"/>
  <!-- <j:simple id="retired" class="com.example.Retired" cron="0 0 1 * * ?"/> -->
  <bean id="byHand" class="com.dangdang.ddframe.job.lite.spring.api.SpringJobScheduler"/>
  <beans profile="test,live">
    <j:script id="export" registry-center-ref="registry" cron="0 0 3 * * ?" overwrite="true"
              sharding-total-count="1" script-command-line="/opt/export.sh 'a b'"/>
  </beans>
  <beans profile="!live">
    <j:simple id="fake" class="com.example.Fake" cron="0 0 5 * * ?" sharding-total-count="1"/>
  </beans>
</beans>"#;

const VERSION_3: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:context="http://www.springframework.org/schema/context"
       xmlns:elasticjob="http://shardingsphere.apache.org/schema/elasticjob">
  <context:property-placeholder location="classpath:late.properties"/>
  <bean id="base" abstract="true" class="com.example.Sync"/>
  <bean name="other,syncBean" parent="base"/>
  <elasticjob:job id="mail" job-ref="mailer" registry-center-ref="registry" overwrite="true"
                  sharding-total-count="1" job-parameter='{"to": "${to}"}' description="邮件"/>
  <elasticjob:job id="ping" job-type="HTTP" registry-center-ref="registry" overwrite="true"
                  sharding-total-count="1" cron="0 0 6 * * ?" time-zone="GMT+08:00">
    <props>
      <prop key="http.uri">http://127.0.0.1:9/ping?a=1&amp;b=2</prop>
      <prop key="http.method"> GET </prop>
    </props>
  </elasticjob:job>
</beans>"#;

const HANDLERS: &str = r#"[handlers."export"]
command = ["/opt/export.sh", "a b"]

[handlers."ping"]
url = "http://127.0.0.1:9/ping?a=1&b=2"
method = "GET"
"#;

#[tokio::test]
async fn jobs_of_each_version_are_found_through_imports_and_placeholders() {
    let rig = Rig::new(Engine::Sqlite).await;
    for folder in ["resources/spring", "resources/conf"] {
        fs::create_dir_all(rig.folder.join(folder)).unwrap();
    }
    let context = rig.file("resources/spring/context.xml", CONTEXT);
    rig.file("resources/spring/jobs-2.xml", VERSION_2);
    rig.file("resources/spring/jobs-3.xml", format!("\u{feff}{}", VERSION_3.replace('\n', "\r\n")));
    // The comment is in GBK.
    rig.file("resources/conf/a.properties", b"# \xb6\xd4\nsettle.name=settle\nsettle.cron=unused");
    let cities = r"settle.cities=0=\u5317\u4eac,1=上海";
    rig.file("resources/conf/b.properties", format!("settle.cron=0 0 1 * * ?\n{cities}"));
    rig.file("resources/late.properties", "settle.cron=unused\nto=unused");
    let boot = rig.file("resources/application.yml", "spring.profiles.active: live\nto: ops");

    let (shell, import) = (Shell::beside(&rig), "import elasticjob --zone UTC --start now --json");
    let stdout = shell.exits(0, import, &[&context, &boot]).await.stdout;
    assert!(!stdout.contains("hunter2") && stdout.contains("com.example.Sync needs"), "{stdout}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(report["handlers"], HANDLERS);
    let notes = pairs(&report["not_carried"], ["place", "setting"]).join(", ");
    assert_eq!(
        notes.replace(context.trim_end_matches("context.xml"), ""),
        "jobs-2.xml: profile !live, context.xml: classpath:META-INF/cxf/cxf.xml, \
         jobs-2.xml: zookeeper, settle: class, settle: ${settle.shards}, settle: listener, \
         sync: job-ref, sync: streaming-process, old: class, old: overwrite, old: fetchDataCount, \
         byHand: bean, mail: job-ref, ping: shardingContext"
    );
    assert_eq!(
        rig.imported("status, cronString, timeZoneId, dataMap, options").await,
        [
            r#"export|0|0 0 3 * * ?|UTC|NULL|{"failover":false,"max_attempts":1,"misfire":"once"}"#,
            r#"mail|0|NULL|UTC|{"to": "ops"}|{"description":"邮件","failover":false,"max_attempts":1}"#,
            r#"old|2|0 0 4 * * ?|UTC|NULL|{"failover":false,"max_attempts":1,"misfire":"once","shards":3,"strategy":"average"}"#,
            r#"ping|0|0 0 6 * * ?|GMT+08:00|NULL|{"failover":false,"max_attempts":1,"misfire":"once","timeout":"5s"}"#,
            r#"settle|0|0 0 1 * * ?|UTC|NULL|{"failover":true,"max_attempts":1,"misfire":"once","shard_params":"0=北京,1=上海","shards":2,"strategy":"odevity"}"#,
            r#"sync|0|0 0 2 * * ?|UTC|NULL|{"failover":false,"max_attempts":1,"misfire":"skip"}"#,
        ]
    );
    let before = rig.imported_state().await;
    shell.exits(0, import, &[&context, &boot]).await;
    assert_eq!(rig.imported_state().await, before);
}

#[tokio::test]
async fn a_value_that_cannot_be_known_stops_the_import() {
    let rig = Rig::new(Engine::Sqlite).await;
    for (text, error) in [
        (VERSION_3.to_owned(), "mail: job-parameter: nothing sets ${to}"),
        (VERSION_3.replace("${to}", "#{mail.to}"), "mail: job-parameter: is a Spring expression"),
        (
            VERSION_3.replace("location=", r#"placeholderPrefix="$[" location="#),
            "placeholderPrefix: only",
        ),
        (VERSION_3.replace("</props>", ""), "jobs.xml: is not XML"),
    ] {
        let file = rig.file("jobs.xml", text);
        let output = Shell::beside(&rig).exits(5, "import elasticjob --paused", &[&file]).await;
        assert!(output.stderr.contains(error), "{output:?}");
    }
}

#[tokio::test]
async fn keys_orders_and_repeated_ids_count_as_in_spring_and_a_missing_file_prunes_nothing() {
    let rig = Rig::new(Engine::Sqlite).await;
    let beans = |content: String| {
        let job = r#"xmlns:j="http://www.dangdang.com/schema/ddframe/job""#;
        let context = r#"xmlns:c="http://www.springframework.org/schema/context""#;
        format!("<beans {job} {context}>{content}</beans>")
    };
    let job = |id, key| {
        format!(
            r#"<j:simple id="{id}" class="A" cron="0 0 ${{{key}}} * * ?" sharding-total-count="1"/>"#
        )
    };
    rig.file("default.properties", "job.1-1=3\njob.11=4\nJOB_1_1=5\nhour=6");
    rig.file("prod.properties", "hour=7");
    let more = rig.file("more.xml", beans(job("b", "hour") + &job("c", "job.11")));
    let rest = r#"<c:property-placeholder location="classpath:default.properties" order="2"/>
        <c:property-placeholder location="classpath:prod.properties" order="1"/>
        <import resource="more.xml"/>"#;
    let main = rig.file("main.xml", beans(job("a", "job.1-1") + &job("b", "job.11") + rest));
    let (shell, import) = (Shell::beside(&rig), "import elasticjob --zone UTC --paused --prune");
    shell.exits(0, import, &[&main]).await;
    let crons = ["a|0 0 3 * * ?", "b|0 0 7 * * ?", "c|0 0 4 * * ?"];
    assert_eq!(rig.imported("cronString").await, crons);

    fs::remove_file(more).unwrap();
    let stderr = shell.exits(6, import, &[&main]).await.stderr;
    assert!(stderr.contains("would delete c, whose job may be in more.xml"), "{stderr}");
    assert_eq!(rig.imported("cronString").await, crons);
}
