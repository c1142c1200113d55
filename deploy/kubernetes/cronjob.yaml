# Monthly retraining. The study's `spark.master` and `ray.address` send its stages to the clusters.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: stablerisk-retrain
spec:
  schedule: "0 3 5 * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # Exit status 3 is an alert. The Job fails at once, since a retry would find the run done and succeed.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {containerName: retrain, operator: In, values: [3]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: retrain
              image: stablerisk:0.3.0
              # The end of the log, which has the alerts, becomes the failed pod's message.
              terminationMessagePolicy: FallbackToLogsOnError
              command: [sh, -c]
              # The same as-of date on a retry, so that a run that was done is not done again.
              args: ['stablerisk retrain /study/study.yaml --as-of "$(date +%Y-%m-01)" --workspace "$WORKSPACE" --fail-on-alert']
              env:
                - {name: WORKSPACE, value: "s3://your-bucket/workspace"}
                # Executors call the driver back, and cannot resolve the pod's name.
                - {name: SPARK_LOCAL_HOSTNAME, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              envFrom:
                - secretRef: {name: stablerisk-credentials}
              volumeMounts:
                - {name: study, mountPath: /study}
          volumes:
            - name: study
              configMap: {name: stablerisk-study}
