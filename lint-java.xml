<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <!-- For scripts/lint-java, which sets `files`. Spotless reads only below its POM's folder. -->
  <groupId>io.taskbell</groupId>
  <artifactId>lint-java</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <build>
    <directory>target/lint-java</directory>
    <!-- google-java-format and Checkstyle are at their last versions that run on Java 17. -->
    <plugins>
      <plugin>
        <groupId>com.diffplug.spotless</groupId>
        <artifactId>spotless-maven-plugin</artifactId>
        <version>3.5.1</version>
        <configuration>
          <lineEndings>UNIX</lineEndings>
          <java>
            <includes>
              <include>${files}</include>
            </includes>
            <googleJavaFormat>
              <version>1.28.0</version>
            </googleJavaFormat>
          </java>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <dependencies>
          <dependency>
            <groupId>com.puppycrawl.tools</groupId>
            <artifactId>checkstyle</artifactId>
            <version>12.3.1</version>
          </dependency>
        </dependencies>
        <configuration>
          <sourceDirectories>
            <sourceDirectory>${project.basedir}</sourceDirectory>
          </sourceDirectories>
          <includes>${files}</includes>
          <includeResources>false</includeResources>
          <includeTestResources>false</includeTestResources>
          <checkstyleRules>
            <module name="Checker">
              <module name="FileLength">
                <property name="max" value="400"/>
              </module>
              <module name="TreeWalker">
                <module name="AvoidStarImport"/>
                <module name="ConstantName"/>
                <module name="DefaultComesLast"/>
                <module name="EmptyCatchBlock"/>
                <module name="EmptyStatement"/>
                <module name="EqualsHashCode"/>
                <module name="FallThrough"/>
                <module name="InvalidJavadocPosition"/>
                <module name="LocalVariableName"/>
                <module name="MemberName"/>
                <module name="MethodLength">
                  <property name="max" value="80"/>
                </module>
                <module name="MethodName"/>
                <module name="ModifierOrder"/>
                <module name="MultipleVariableDeclarations"/>
                <module name="NeedBraces"/>
                <module name="NoFinalizer"/>
                <module name="OneTopLevelClass"/>
                <module name="OuterTypeFilename"/>
                <module name="ParameterName"/>
                <module name="SimplifyBooleanExpression"/>
                <module name="SimplifyBooleanReturn"/>
                <module name="StringLiteralEquality"/>
                <module name="TodoComment"/>
                <module name="TypeName"/>
                <module name="UnusedImports"/>
                <module name="UnusedLocalVariable"/>
                <module name="UpperEll"/>
              </module>
            </module>
          </checkstyleRules>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
