# A file system, its network, a class called "shared", and a claim. Needs operator.enabled.
apiVersion: efs-csi.io/v1alpha1
kind: ElasticFileSystem
metadata:
  name: shared
spec: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  storageClassName: shared
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
