{{- /* berth.metadata takes (list $ NAME), and makes that of an object in the release's namespace. */}}
{{- define "berth.metadata" -}}
name: {{ index . 1 }}
namespace: {{ quote (index . 0).Release.Namespace }}
labels:
  app.kubernetes.io/part-of: berth
{{- end }}

{{- /* berth.clusterMetadata takes a name. */}}
{{- define "berth.clusterMetadata" -}}
name: {{ . }}
labels:
  app.kubernetes.io/part-of: berth
{{- end }}

{{- /* berth.image takes (list $ PROGRAM). */}}
{{- define "berth.image" -}}
{{- $ := index . 0 -}}
image: {{ printf "%s/%s:%s" $.Values.image.registry (index . 1) ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{- end }}

{{- define "berth.pullSecrets" -}}
imagePullSecrets: [{{ range $i, $name := .Values.image.pullSecrets }}{{ if $i }}, {{ end }}{name: {{ quote $name }}}{{ end }}]
{{- end }}

{{- /* berth.arg quotes a container's argument. The kubelet would expand $(NAME) in it. */}}
{{- define "berth.arg" -}}
{{ replace "$" "$$" . | quote }}
{{- end }}

{{- /* berth.flatMap writes a map of strings and whole numbers. toYaml would turn some line breaks into spaces. */}}
{{- define "berth.flatMap" -}}
{{- $fields := list }}
{{- range $key, $value := . }}
{{- $fields = append $fields (printf "%q: %s" $key (kindIs "string" $value | ternary (quote $value) (int64 $value | toString))) }}
{{- end }}
{{- printf "{%s}" (join ", " $fields) }}
{{- end }}

{{- /* berth.daemons lists the service accounts of the DaemonSets that the values ask for, separated by spaces. */}}
{{- define "berth.daemons" -}}
{{- $names := list "berth-observer" }}
{{- range .Values.pools }}
{{- $names = append $names (include "berth.daemonOf" .) }}
{{- end }}
{{- $names | uniq | sortAlpha | join " " }}
{{- end }}

{{- /* berth.daemonOf takes a pool. */}}
{{- define "berth.daemonOf" -}}
{{ eq (.host | default "agent") "agent" | ternary "berth-agent" "berth-publisher" }}
{{- end }}

{{- /* berth.binding takes (list $ NAME CLUSTER_ROLE ACCOUNTS). */}}
{{- define "berth.binding" -}}
{{- $ := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "berth.clusterMetadata" (index . 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote (index . 2) }}}
subjects:
{{- range index . 3 }}
- {kind: ServiceAccount, name: {{ . }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
