<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.taskbell</groupId>
    <artifactId>taskbell-spring-tests</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>taskbell-spring-tests-boot4</artifactId>

  <properties>
    <spring-boot.version>${spring-boot4.version}</spring-boot.version>
    <mybatis-boot.version>${mybatis-boot4.version}</mybatis-boot.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-micrometer-tracing-opentelemetry</artifactId>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-opentelemetry</artifactId>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <profiles>
    <!-- Runs the tests of transactions again, on PostgreSQL. -->
    <profile>
      <id>postgres</id>
      <activation>
        <property>
          <name>services</name>
        </property>
      </activation>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-surefire-plugin</artifactId>
            <executions>
              <execution>
                <id>postgres</id>
                <goals>
                  <goal>test</goal>
                </goals>
                <configuration>
                  <test>PostgresIT,TasksIT,TransactionalHandlerIT,OwnTransactionIT,StepsIT</test>
                  <systemPropertyVariables>
                    <engine>postgres</engine>
                  </systemPropertyVariables>
                  <reportNameSuffix>postgres</reportNameSuffix>
                </configuration>
              </execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
