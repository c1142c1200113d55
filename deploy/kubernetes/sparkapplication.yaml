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
  # The driver, too, works in Python.
  memoryOverheadFactor: "1.0"
  volumes:
    - name: study
      configMap: {name: stablerisk-study}
    - name: logs
      persistentVolumeClaim: {claimName: stablerisk-logs}
  driver:
    cores: 2
    memory: 4g
    serviceAccount: stablerisk
    podSecurityContext: {fsGroup: 185}
    env:
      - {name: STABLERISK_LOGS, value: /home/stablerisk/.local/state/stablerisk}
    envFrom:
      - secretRef: {name: stablerisk-credentials}
    volumeMounts:
      - {name: study, mountPath: /study}
      - {name: logs, mountPath: /home/stablerisk/.local/state/stablerisk}
  executor:
    instances: 4
    serviceAccount: stablerisk
    cores: 4
    # The work is done in Python, outside Java's heap.
    memory: 2g
    memoryOverhead: 8g
    envFrom:
      - secretRef: {name: stablerisk-credentials}
