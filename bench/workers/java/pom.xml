<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <!-- Taskbell's plain Java and Spring Boot workers, on this checkout's clients. -->
  <parent>
    <groupId>io.taskbell</groupId>
    <artifactId>bench</artifactId>
    <version>0.2.0</version>
    <relativePath>../..</relativePath>
  </parent>
  <artifactId>bench-workers</artifactId>

  <dependencies>
    <dependency>
      <groupId>io.taskbell</groupId>
      <artifactId>bench-handlers</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>io.taskbell</groupId>
      <artifactId>taskbell-spring-boot-starter</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-jdbc</artifactId>
    </dependency>
  </dependencies>
</project>
