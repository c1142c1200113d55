# Training on KubeRay, once the SparkApplication has built the cohort.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: stablerisk-train
spec:
  entrypoint: stablerisk train /study/study.yaml --workspace s3://your-bucket/workspace --set ray.workers=2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec: &pod
          containers:
            - name: ray
              image: stablerisk:0.3.0
              envFrom:
                - secretRef: {name: stablerisk-credentials}
              resources:
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: study, mountPath: /study}
          volumes:
            - name: study
              configMap: {name: stablerisk-study}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec: *pod
