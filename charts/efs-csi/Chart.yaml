apiVersion: v2
name: efs-csi
description: Amazon EFS storage for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [aws, efs, csi, storage]
