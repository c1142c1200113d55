# Training on KubeRay, once the SparkApplication has built the cohort.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: stablerisk-train
spec:
  entrypoint: >-
    /opt/stablerisk/start.sh stablerisk train /study/study.yaml --workspace s3://your-bucket/workspace
    --set ray.workers=2 --set ray.cpus_per_worker=4
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: stablerisk
          automountServiceAccountToken: false
          securityContext: {fsGroup: 185}
          containers:
            - name: ray
              image: stablerisk:0.3.0
              env:
                - {name: STABLERISK_LOGS, value: /home/stablerisk/.local/state/stablerisk}
              envFrom:
                - secretRef: {name: stablerisk-credentials}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: study, mountPath: /study}
                - {name: logs, mountPath: /home/stablerisk/.local/state/stablerisk}
          volumes:
            - name: study
              configMap: {name: stablerisk-study}
            - name: logs
              persistentVolumeClaim: {claimName: stablerisk-logs}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: stablerisk
            automountServiceAccountToken: false
            containers:
              - name: ray
                image: stablerisk:0.3.0
                envFrom:
                  - secretRef: {name: stablerisk-credentials}
                resources:
                  limits: {cpu: "4", memory: 8Gi}
