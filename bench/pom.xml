<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <!-- The Java programs of scripts/bench. -->
  <parent>
    <groupId>io.taskbell</groupId>
    <artifactId>taskbell-test-programs</artifactId>
    <version>0.2.0</version>
    <relativePath>../tests/java</relativePath>
  </parent>
  <artifactId>bench</artifactId>
  <packaging>pom</packaging>

  <modules>
    <module>../clients/java</module>
    <module>handlers</module>
    <module>peers</module>
    <module>workers/java</module>
  </modules>

  <!-- Taskbell's workers and the peers get the same driver, pool and JSON libraries. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.springframework.boot</groupId>
        <artifactId>spring-boot-dependencies</artifactId>
        <version>4.2.0</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
</project>
