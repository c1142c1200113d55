# What the CronJob, the RayJob and the SparkApplication need. Apply this first, in their namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stablerisk
  # On EKS, a role can stand in for the secret's two keys:
  # annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/stablerisk"}
---
# Spark's driver starts its executors, and removes what it made for them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stablerisk
rules:
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [create, get, list, watch, patch, update, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stablerisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stablerisk}
subjects:
  - {kind: ServiceAccount, name: stablerisk}
---
# Each entry becomes a variable in every pod. Keep the filled-in copy out of version control.
apiVersion: v1
kind: Secret
metadata:
  name: stablerisk-credentials
stringData:
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: your-key
  AWS_SECRET_ACCESS_KEY: your-secret
  # AWS_ENDPOINT_URL: for storage that is not Amazon's
  # RAY_AUTH_TOKEN: for the cluster that the study names in ray.address
---
# Mounted at /study. Code lists that the study names go beside it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stablerisk-study
data:
  study.yaml: |
    name: heart-failure
    source: {format: marketscan, path: "s3://your-bucket/claims"}
    cohort:
      outcome: heart_failure
      design: {kind: landmark, dates: [2022-01-01], every_months: 3, horizon_days: 365}
---
# Each command's output, and its engines' logs. Jobs that overlap on different nodes need ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stablerisk-logs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
