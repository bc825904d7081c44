{{- range .Values.storageClasses }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ required "each entry of storageClasses needs a name" .name }}
  labels: {{- include "efs-csi.labels" $ | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
provisioner: efs.csi.aws.com
{{- with pick . "parameters" "mountOptions" "reclaimPolicy" "volumeBindingMode" }}
{{ toYaml . }}
{{- end }}
{{- end }}
