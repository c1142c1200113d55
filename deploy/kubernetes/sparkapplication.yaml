# Ingest and cohort on the Kubeflow Spark operator.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: stablerisk-cohort
spec:
  type: Python
  mode: cluster
  image: stablerisk:0.2.0
  sparkVersion: 4.2.0
  mainApplicationFile: local:///opt/stablerisk/entry.py
  arguments: [cohort, /study/study.yaml, --workspace, "s3://your-bucket/workspace"]
  deps:
    packages: ["io.delta:delta-spark_4.2_2.13:4.4.1", "org.apache.hadoop:hadoop-aws:3.5.0"]
  sparkConf:
    spark.jars.ivy: /tmp/ivy
    spark.sql.extensions: io.delta.sql.DeltaSparkSessionExtension
    spark.sql.catalog.spark_catalog: org.apache.spark.sql.delta.catalog.DeltaCatalog
  volumes:
    - name: study
      configMap: {name: stablerisk-study}
  driver:
    cores: 2
    memory: 4g
    serviceAccount: spark
    envFrom:
      - secretRef: {name: stablerisk-credentials}
    volumeMounts:
      - {name: study, mountPath: /study}
  executor:
    instances: 4
    cores: 4
    memory: 8g
    envFrom:
      - secretRef: {name: stablerisk-credentials}
