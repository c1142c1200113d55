# Ingest and cohort on the Kubeflow Spark operator.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: stablerisk-cohort
spec:
  type: Python
  mode: cluster
  image: stablerisk:0.3.0
  sparkVersion: 4.2.0
  mainApplicationFile: local:///opt/stablerisk/entry.py
  arguments: [cohort, /study/study.yaml, --workspace, "s3://your-bucket/workspace"]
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
    # The work is done in Python, outside Java's heap.
    memory: 2g
    memoryOverhead: 8g
    envFrom:
      - secretRef: {name: stablerisk-credentials}
