<?xml version="1.0" encoding="UTF-8"?>
<!--
  Scenarios for the stock Java client. Profile 4 or 5 chooses the client's release, and with it the
  directory that holds what cannot be written once for both.
-->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gantry</groupId>
  <artifactId>scenarios</artifactId>
  <version>0</version>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <out>${project.basedir}/../../target/java${major}</out>
  </properties>

  <profiles>
    <profile>
      <id>4</id>
      <properties>
        <major>4</major>
        <rocketmq.version>4.9.7</rocketmq.version>
      </properties>
    </profile>
    <profile>
      <id>5</id>
      <activation>
        <activeByDefault>true</activeByDefault>
      </activation>
      <properties>
        <major>5</major>
        <rocketmq.version>5.5.1</rocketmq.version>
      </properties>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>

  <build>
    <defaultGoal>compile dependency:build-classpath</defaultGoal>
    <directory>${out}</directory>
    <resources>
      <resource>
        <directory>src-${major}</directory>
        <includes>
          <include>*.xml</include>
        </includes>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <compileSourceRoots>
            <root>${project.basedir}/src</root>
            <root>${project.basedir}/src-${major}</root>
          </compileSourceRoots>
          <compilerArgs>
            <!-- Applications still use much that the client has deprecated, so we test it. -->
            <arg>-Xlint:all,-path,-classfile,-deprecation</arg>
            <arg>-Werror</arg>
            <arg>-proc:none</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <outputFile>${out}/classpath</outputFile>
        </configuration>
      </plugin>
      <plugin>
        <groupId>com.spotify.fmt</groupId>
        <artifactId>fmt-maven-plugin</artifactId>
        <version>2.25</version>
        <configuration>
          <sourceDirectory>${project.basedir}</sourceDirectory>
          <skipTestSourceDirectory>true</skipTestSourceDirectory>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
