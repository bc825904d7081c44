{{- with .Values.controller }}{{ if .create -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "efs-csi.labels" $ | nindent 4 }}
spec:
  replicas: {{ .replicaCount }}
  selector:
    matchLabels:
      app: {{ .name }}
      {{- include "efs-csi.selector" $ | nindent 6 }}
  template:
    metadata: {{- include "efs-csi.podMetadata" (list $ . .name) | nindent 6 }}
    spec:
      {{- include "efs-csi.podSpec" (list $ .) | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: efs-plugin
          {{- include "efs-csi.image" (list $ $.Values.images.slim) | nindent 10 }}
          command: [/usr/bin/efs-csi-controller]
          args:
            - --endpoint=unix:///csi/csi.sock
            - --builtin-provisioner
            - --leader-election
            - --leader-election-lease-duration={{ .leaderElectionLeaseDuration }}
            - --leader-election-renew-deadline={{ .leaderElectionRenewDeadline }}
            - --worker-threads={{ .workerThreads }}
            - --health-port={{ .healthPort }}
            - --v={{ .logLevel }}
            {{- with .tags }}
            - {{ printf "--tags=%s" (include "efs-csi.tags" .) | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- with .env }}{{ toYaml . | nindent 12 }}{{ end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- include "efs-csi.container" . | nindent 10 }}
          volumeMounts:
            - {name: socket-dir, mountPath: /csi}
            {{- with .volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: socket-dir, emptyDir: {}}
        {{- with .volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}{{ end }}
