{{- with .Values.operator }}{{ if .enabled -}}
{{ include "efs-csi.serviceAccount" (list $ .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: efs-csi-operator
  labels: {{- include "efs-csi.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [efs-csi.io], resources: [elasticfilesystems], verbs: [get, list, watch, patch]}
  - {apiGroups: [efs-csi.io], resources: [elasticfilesystems/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
{{ include "efs-csi.binding" (list $ . "ClusterRoleBinding" "efs-csi-operator" "ClusterRole" "efs-csi-operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: efs-csi-operator
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "efs-csi.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [efs-csi-operator], verbs: [get, update]}
---
{{ include "efs-csi.binding" (list $ . "RoleBinding" "efs-csi-operator" "Role" "efs-csi-operator") }}
{{- end }}{{ end }}
