<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <!-- Builds all the Java in the repository, and is the parent of the programs that tests start. -->
  <parent>
    <groupId>io.taskbell</groupId>
    <artifactId>taskbell-parent</artifactId>
    <version>0.2.0</version>
    <relativePath>../../clients/java</relativePath>
  </parent>
  <artifactId>taskbell-test-programs</artifactId>
  <packaging>pom</packaging>

  <modules>
    <module>../../clients/java</module>
    <module>../../clients/java/taskbell-spring-boot-starter/tests</module>
    <module>../../examples/payments</module>
    <module>../../examples/spring</module>
    <module>xxl-job-new</module>
    <module>xxl-job-old</module>
    <module>quartz-tables</module>
    <module>scripted</module>
    <module>chaos</module>
  </modules>

  <properties>
    <maven.install.skip>true</maven.install.skip>
    <maven.javadoc.skip>true</maven.javadoc.skip>
    <maven.source.skip>true</maven.source.skip>
  </properties>

  <build>
    <plugins>
      <!-- A program's classpath is target/classes:target/lib/*. -->
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <executions>
          <execution>
            <id>copy-runtime-jars</id>
            <phase>package</phase>
            <goals>
              <goal>copy-dependencies</goal>
            </goals>
            <configuration>
              <includeScope>runtime</includeScope>
              <outputDirectory>${project.build.directory}/lib</outputDirectory>
              <!-- A jar then replaces its older version. -->
              <stripVersion>true</stripVersion>
              <prependGroupId>true</prependGroupId>
              <overWriteReleases>true</overWriteReleases>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
