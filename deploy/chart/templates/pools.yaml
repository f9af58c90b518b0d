{{- /* The DaemonSets have no checksum of these files, since the daemons follow a change without a restart. */}}
{{- range $name, $pool := .Values.pools }}
{{- $classNames := list }}
{{- range $pool.classes }}
{{- if has .name $classNames }}
{{- fail (printf "pools.%s.classes: %s is defined twice" $name .name) }}
{{- end }}
{{- if and (eq (.devicePairing | default "") "required") (eq (include "berth.daemonOf" $pool) "berth-agent") }}
{{- fail (printf "pools.%s.classes: %s has devicePairing: required, which needs host: berth-kubelet" $name .name) }}
{{- end }}
{{- $classNames = append $classNames .name }}
{{- end }}
{{- if and $pool.defaultClass (not (has $pool.defaultClass $classNames)) }}
{{- fail (printf "pools.%s.defaultClass: %s is not one of the pool's classes" $name $pool.defaultClass) }}
{{- end }}
{{- $file := set (omit $pool "host") "followHints" $.Values.scheduler.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list $ (print "berth-pool-" $name)) | nindent 2 }}
data:
  pool.json: |
    {{- toPrettyJson $file | nindent 4 }}
{{- end }}
