{{- with .Values.node -}}
{{- $kubelet := clean .kubeletPath -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: efs-csi-node
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "efs-csi.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      app: efs-csi-node
      {{- include "efs-csi.selector" $ | nindent 6 }}
  template:
    metadata: {{- include "efs-csi.podMetadata" (list $ . "efs-csi-node") | nindent 6 }}
    spec:
      {{- include "efs-csi.podSpec" (list $ .) | nindent 6 }}
      # The kernel reaches each mount's proxy on the loopback of the namespace it was mounted in.
      hostNetwork: true
      containers:
        - name: efs-plugin
          {{- include "efs-csi.image" (list $ $.Values.images.mounter) | nindent 10 }}
          command: [/usr/bin/efs-csi-node]
          args:
            - --endpoint=unix://{{ $kubelet }}/plugins/efs.csi.aws.com/csi.sock
            - --kubelet-dir={{ $kubelet }}
            - --state-dir={{ $kubelet }}/plugins/efs-csi-mounts
            - --health-port={{ .healthPort }}
            - --v={{ .logLevel }}
          env:
            - {name: CSI_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CSI_NODE_MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
            {{- with .env }}{{ toYaml . | nindent 12 }}{{ end }}
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
          {{- include "efs-csi.container" . | nindent 10 }}
          volumeMounts:
            - {name: kubelet-dir, mountPath: {{ $kubelet }}, mountPropagation: Bidirectional}
            - {name: efs-state-dir, mountPath: /var/run/efs}
            {{- with .volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: kubelet-dir, hostPath: {path: {{ $kubelet }}, type: Directory}}
        - {name: efs-state-dir, hostPath: {path: /var/run/efs, type: DirectoryOrCreate}}
        {{- with .volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
