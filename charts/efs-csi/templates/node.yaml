{{- with .Values.node -}}
{{- $kubelet := clean .kubeletPath }}
{{- $sidecars := $.Values.sidecars }}
{{- $flags := list
  (list "force-unmount-after-timeout" .forceUnmountAfterTimeout "false")
  (list "unmount-timeout" .unmountTimeout "30s")
  (list "efs-cloudwatch-log-enabled" .efsCloudWatchLogEnabled "false")
  (list "s3files-cloudwatch-log-enabled" .s3filesCloudWatchLogEnabled "true")
  (list "s3files-cloudwatch-metrics-enabled" .s3filesCloudWatchMetricsEnabled "true")
  (list "efs-utils-conf-overrides" .efsUtilsConfOverrides "")
  (list "s3files-utils-conf-overrides" .s3filesUtilsConfOverrides "")
  (list "vol-metrics-opt-in" .volMetricsOptIn "false")
  (list "vol-metrics-refresh-period" .volMetricsRefreshPeriod "240")
  (list "vol-metrics-fs-rate-limit" .volMetricsFsRateLimit "5") }}
{{- if .maxInflightMountCallsOptIn }}
{{- $flags = concat $flags (list
  (list "max-inflight-mount-calls-opt-in" .maxInflightMountCallsOptIn "")
  (list "max-inflight-mount-calls" .maxInflightMountCalls "")) }}
{{- end }}
{{- if .volumeAttachLimitOptIn }}
{{- $flags = concat $flags (list
  (list "volume-attach-limit-opt-in" .volumeAttachLimitOptIn "")
  (list "volume-attach-limit" .volumeAttachLimit "")) }}
{{- end }}
{{- $env := dict
  "CSI_NODE_MEMORY_LIMIT" (dict "valueFrom" (dict "resourceFieldRef" (dict "resource" "limits.memory")))
  "PORT_RANGE_UPPER_BOUND" (dict "value" (include "efs-csi.text" $.Values.portRangeUpperBound)) }}
{{- if .serviceAccount.disableMutation }}{{ $_ := set $env "DISABLE_TAINT_WATCHER" (dict "value" "true") }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: efs-csi-node
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "efs-csi.labelsWith" (list $ .additionalLabels) | nindent 4 }}
spec:
  {{- include "efs-csi.rollout" (list . "updateStrategy") | nindent 2 }}
  selector:
    matchLabels: {{- include "efs-csi.podSelector" (list $ "efs-csi-node") | nindent 6 }}
  template:
    metadata: {{- include "efs-csi.podMetadata" (list $ . "efs-csi-node" 3302) | nindent 6 }}
    spec:
      {{- include "efs-csi.podSpec" (list $ .) | nindent 6 }}
      priorityClassName: {{ .priorityClassName | default "" | quote }}
      # The kernel reaches each mount's proxy on the loopback of the namespace it was mounted in.
      hostNetwork: true
      # Proxies outlive the mount helper that starts them. This has the sandbox reap them.
      shareProcessNamespace: true
      {{- with .hostAliases }}
      hostAliases:
        {{- range $id, $target := . }}
        - ip: {{ $target.ip | quote }}
          hostnames: [{{ printf "%s.efs.%s.amazonaws.com" $id $target.region | quote }}]
        {{- end }}
      {{- end }}
      securityContext: {{- include "efs-csi.securityContext" .securityContext | nindent 8 }}
      containers:
        - name: efs-plugin
          {{- include "efs-csi.image" (list $ $.Values.images.mounter) | nindent 10 }}
          command: [/usr/bin/efs-csi-node]
          args:
            - --endpoint=unix://{{ $kubelet }}/plugins/efs.csi.aws.com/csi.sock
            - --state-dir={{ $kubelet }}/plugins/efs-csi-mounts
            {{- if not $sidecars.enabled }}
            - --kubelet-dir={{ $kubelet }}
            {{- end }}
            {{- print (include "efs-csi.flags" $flags) (include "efs-csi.commonFlags" (list $ . 3302)) | trim | nindent 12 }}
          env: {{- include "efs-csi.env" (list $ . $env) | nindent 12 }}
          securityContext: {privileged: true, runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
          {{- include "efs-csi.container" (list $ . 3302) | nindent 10 }}
          volumeMounts:
            - {name: kubelet-dir, mountPath: {{ $kubelet }}, mountPropagation: Bidirectional}
            - {name: efs-state-dir, mountPath: /var/run/efs}
            - {name: efs-utils-config, mountPath: /var/amazon/efs}
            - {name: efs-utils-config-legacy, mountPath: /etc/amazon/efs-legacy}
            {{- with .volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if $sidecars.enabled }}
        - name: csi-driver-registrar
          {{- include "efs-csi.sidecar" (list $ $sidecars.nodeDriverRegistrar dict) | nindent 10 }}
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path={{ $kubelet }}/plugins/efs.csi.aws.com/csi.sock
            {{- include "efs-csi.flags" (list (list "v" .logLevel "")) | trim | nindent 12 }}
          volumeMounts:
            - {name: plugin-dir, mountPath: /csi}
            - {name: registration-dir, mountPath: /registration}
        {{- include "efs-csi.livenessSidecar" (list $ . "plugin-dir" dict) | nindent 8 }}
        {{- end }}
      volumes:
        - {name: kubelet-dir, hostPath: {path: {{ $kubelet }}, type: Directory}}
        # Live mounts depend on the state and the private key that efs-utils keeps in these three.
        - {name: efs-state-dir, hostPath: {path: /var/run/efs, type: DirectoryOrCreate}}
        - {name: efs-utils-config, hostPath: {path: /var/amazon/efs, type: DirectoryOrCreate}}
        - {name: efs-utils-config-legacy, hostPath: {path: /etc/amazon/efs, type: DirectoryOrCreate}}
        {{- if $sidecars.enabled }}
        - {name: plugin-dir, hostPath: {path: {{ $kubelet }}/plugins/efs.csi.aws.com, type: DirectoryOrCreate}}
        - {name: registration-dir, hostPath: {path: {{ $kubelet }}/plugins_registry, type: Directory}}
        {{- end }}
        {{- with .volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
