<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <!-- The other schedulers. Each one's class explains its settings. -->
  <parent>
    <groupId>io.taskbell</groupId>
    <artifactId>bench</artifactId>
    <version>0.2.0</version>
    <relativePath>..</relativePath>
  </parent>
  <artifactId>bench-peers</artifactId>

  <properties>
    <db-scheduler.version>16.7.1</db-scheduler.version>
    <jobrunr.version>9.0.1</jobrunr.version>
    <quartz.version>2.5.2</quartz.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.taskbell</groupId>
      <artifactId>bench-handlers</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>com.github.kagkarlsson</groupId>
      <artifactId>db-scheduler</artifactId>
      <version>${db-scheduler.version}</version>
    </dependency>
    <dependency>
      <groupId>org.jobrunr</groupId>
      <artifactId>jobrunr</artifactId>
      <version>${jobrunr.version}</version>
    </dependency>
    <dependency>
      <groupId>org.quartz-scheduler</groupId>
      <artifactId>quartz</artifactId>
      <version>${quartz.version}</version>
    </dependency>
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
    </dependency>
  </dependencies>

  <build>
    <resources>
      <resource>
        <directory>src/main/resources</directory>
        <!-- For titles.properties. -->
        <filtering>true</filtering>
      </resource>
    </resources>
  </build>
</project>
