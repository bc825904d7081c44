# Where aws-efs-csi-driver's chart has a value for something, it has the same key here.

# The value of the label app.kubernetes.io/name, which is part of the workloads' selectors.
nameOverride: ""

# Build these with `cargo xtask images`. A blank tag means the chart's appVersion.
images:
  # The controller's image.
  slim:
    repository: localhost/efs-csi
    tag: ""
    pullPolicy: IfNotPresent
  # The node plugin's image, which has efs-utils.
  mounter:
    repository: localhost/efs-csi-mounter
    tag: ""
    pullPolicy: IfNotPresent

# Names of Secrets.
imagePullSecrets: []

controller:
  create: true
  name: efs-csi-controller
  replicaCount: 2
  logLevel: 2
  # Tags for each access point. AmazonEFSCSIDriverPolicy allows none.
  tags: {}
  workerThreads: 100
  leaderElectionLeaseDuration: 15s
  leaderElectionRenewDeadline: 10s
  healthPort: 9909
  serviceAccount:
    create: true
    name: efs-csi-controller-sa
    # For IRSA, set eks.amazonaws.com/role-arn here.
    annotations: {}
  # Set AWS_REGION here unless IRSA or Pod Identity injects it.
  env: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: efs.csi.aws.com/agent-not-ready, operator: Exists}
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  volumes: []
  volumeMounts: []

node:
  logLevel: 2
  kubeletPath: /var/lib/kubelet
  healthPort: 9809
  serviceAccount:
    create: true
    name: efs-csi-node-sa
    annotations: {}
  env: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid]}
  podAnnotations: {}
  podLabels: {}
  volumes: []
  volumeMounts: []

# Each has a name, and may have annotations, parameters, mountOptions, reclaimPolicy and
# volumeBindingMode.
storageClasses: []
