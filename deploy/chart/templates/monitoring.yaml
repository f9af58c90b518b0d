{{- /* berth.monitoringMetadata takes (list $ NAME LABELS). */}}
{{- define "berth.monitoringMetadata" -}}
{{- $ := index . 0 -}}
name: {{ index . 1 }}
namespace: {{ quote $.Release.Namespace }}
labels: {{ merge (dict "app.kubernetes.io/part-of" "berth") $.Values.monitoring.labels (index . 2) | include "berth.flatMap" }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "berth.monitoringMetadata" (list . "berth" dict) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: berth-daemon}
  podMetricsEndpoints:
  - port: metrics
    # The alerts and the dashboard show the label instance.
    relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- if .Values.scheduler.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "berth.monitoringMetadata" (list . "berth-scheduler" dict) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth-scheduler}
  podMetricsEndpoints:
  - port: metrics
    scheme: https
    tlsConfig: {insecureSkipVerify: true} # the scheduler signs its own certificate, and the scrape has no credential
{{- end }}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.monitoringMetadata" (list . "berth" dict) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.monitoringMetadata" (list . "berth-dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  berth.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
