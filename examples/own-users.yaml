# Pods keep their own user ids, so chown works, and a database owns its data directory.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: efs-own-users
provisioner: efs.csi.aws.com
parameters:
  fileSystemId: fs-0123456789abcdef0
  enforceIdentity: "false"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: database
spec:
  storageClassName: efs-own-users
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
