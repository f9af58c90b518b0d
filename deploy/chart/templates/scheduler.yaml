{{- if .Values.scheduler.enabled }}
{{- $scheduler := .Values.scheduler }}
{{- if not (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail (printf "scheduler.enabled needs Kubernetes 1.34 or later, and the cluster has %s" .Capabilities.KubeVersion.Version) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list . "berth-scheduler") | nindent 2 }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {resourceNamespace: {{ quote .Release.Namespace }}, resourceName: berth-scheduler}
    profiles:
    - schedulerName: berth-scheduler
      pluginConfig:
      - {name: Berth, args: {requireView: {{ $scheduler.requireView }}}}
---
# A second scheduler, for the pods that say schedulerName: berth-scheduler.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list . "berth-scheduler") | nindent 2 }}
spec:
  replicas: {{ int $scheduler.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-scheduler
      annotations:
        berth/require-view: {{ quote $scheduler.requireView }} # the scheduler reads its configuration only at its start
    spec:
      serviceAccountName: berth-scheduler
      {{- include "berth.pullSecrets" . | nindent 6 }}
      priorityClassName: berth
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $scheduler.nodeSelector | include "berth.flatMap" }}
      {{- with $scheduler.tolerations }}
      tolerations:
      {{- range . }}
      - {{ include "berth.flatMap" . }}
      {{- end }}
      {{- end }}
      containers:
      - name: scheduler
        {{- include "berth.image" (list . "berth-scheduler") | nindent 8 }}
        args:
        - --config=/etc/berth/config.yaml
        {{- if .Values.monitoring.podMonitor }}
        - --authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics
        {{- end }}
        ports:
        - {name: metrics, containerPort: 10259}
        resources:
          {{- toYaml $scheduler.resources | nindent 10 }}
        livenessProbe:
          httpGet: {scheme: HTTPS, port: metrics, path: /livez}
          initialDelaySeconds: 15
        readinessProbe:
          httpGet: {scheme: HTTPS, port: metrics, path: /readyz}
        securityContext:
          runAsUser: 65534
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
      - {name: config, configMap: {name: berth-scheduler}}
{{- end }}
