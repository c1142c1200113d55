<!-- delta-spark, as an independent reader of the workspace's tables. `make test-cluster` copies them into .cache/jars. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>stablerisk</groupId>
  <artifactId>cluster-jars</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>io.delta</groupId>
      <artifactId>delta-spark_4.2_2.13</artifactId>
      <version>4.4.1</version>
    </dependency>
  </dependencies>
</project>
