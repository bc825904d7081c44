{{/* Selectors cannot change, so these are what aws-efs-csi-driver's chart selects on. */}}
{{- define "efs-csi.selector" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "aws-efs-csi-driver" | trunc 63 | trimSuffix "-" | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "efs-csi.labels" -}}
{{ include "efs-csi.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list $ IMAGE). */}}
{{- define "efs-csi.image" -}}
{{- $root := index . 0 }}{{ $image := index . 1 -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default $root.Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* A pod template's metadata. Takes (list $ VALUES APP). */}}
{{- define "efs-csi.podMetadata" -}}
{{- $root := index . 0 }}{{ $values := index . 1 -}}
labels:
  app: {{ index . 2 }}
  {{- include "efs-csi.selector" $root | nindent 2 }}
  {{- with $values.podLabels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with $values.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the pods' specs have in common. Takes (list $ VALUES). */}}
{{- define "efs-csi.podSpec" -}}
{{- $root := index . 0 }}{{ $values := index . 1 -}}
serviceAccountName: {{ $values.serviceAccount.name }}
priorityClassName: {{ $values.priorityClassName | quote }}
{{- /* Service variables would look like EFS_CSI_* settings. */}}
enableServiceLinks: false
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toJson }}
{{- with $values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A container's port, probes and resources. Takes VALUES. */}}
{{- define "efs-csi.container" -}}
ports:
  - {name: healthz, containerPort: {{ .healthPort }}, protocol: TCP}
livenessProbe:
  httpGet: {path: /healthz, port: healthz}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: healthz}
  periodSeconds: 2
  timeoutSeconds: 5
terminationMessagePolicy: FallbackToLogsOnError
{{- with .resources }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes (list $ VALUES). */}}
{{- define "efs-csi.serviceAccount" -}}
{{- $root := index . 0 }}{{ $account := (index . 1).serviceAccount -}}
{{- if $account.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ $root.Release.Namespace }}
  labels: {{- include "efs-csi.labels" $root | nindent 4 }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Binds a role to a workload. Takes (list $ VALUES KIND NAME ROLE-KIND ROLE-NAME). */}}
{{- define "efs-csi.binding" -}}
{{- $root := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 2 }}
metadata:
  name: {{ index . 3 }}
  {{- if eq (index . 2) "RoleBinding" }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
  labels: {{- include "efs-csi.labels" $root | nindent 4 }}
subjects:
  - kind: ServiceAccount
    name: {{ (index . 1).serviceAccount.name }}
    namespace: {{ $root.Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 4 }}, name: {{ index . 5 }}}
{{- end }}

{{/* A map of tags in the grammar of --tags. */}}
{{- define "efs-csi.tags" -}}
{{- $items := list }}
{{- range $key, $value := . }}
{{- $parts := list }}
{{- range list $key (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- $parts = append $parts (. | replace "\\" "\\\\" | replace " " "\\ " | replace ":" "\\:") }}
{{- end }}
{{- $items = append $items (join ":" $parts) }}
{{- end }}
{{- join " " $items }}
{{- end }}
