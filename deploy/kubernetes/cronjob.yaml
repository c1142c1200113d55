# Monthly retraining, in this pod or on the clusters that the study names in `spark.master` and `ray.address`.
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
          serviceAccountName: stablerisk
          automountServiceAccountToken: false
          securityContext: {fsGroup: 185}
          containers:
            - name: retrain
              image: stablerisk:0.3.0
              # The end of the log, which has the alerts, becomes the failed pod's message.
              terminationMessagePolicy: FallbackToLogsOnError
              # The same as-of date on a retry, so that a run that was done is not done again.
              args:
                - sh
                - -c
                - exec stablerisk retrain /study/study.yaml --as-of "$(date +%Y-%m-01)" --workspace "$WORKSPACE" --fail-on-alert
              env:
                - {name: WORKSPACE, value: "s3://your-bucket/workspace"}
                - {name: STABLERISK_LOGS, value: /home/stablerisk/.local/state/stablerisk}
                # Executors call the driver back, and cannot resolve the pod's name.
                - {name: SPARK_LOCAL_HOSTNAME, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              envFrom:
                - secretRef: {name: stablerisk-credentials}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: study, mountPath: /study}
                - {name: logs, mountPath: /home/stablerisk/.local/state/stablerisk}
          volumes:
            - name: study
              configMap: {name: stablerisk-study}
            - name: logs
              persistentVolumeClaim: {claimName: stablerisk-logs}
