{{- /*
berth.needs takes a pool, and lists the fields of a class for which its agent needs more rights, separated by spaces.

isolation is the agent's default. It is not needed only if every pod gets a class, and no class has a partition.
*/}}
{{- define "berth.needs" -}}
{{- $needs := list }}
{{- $everyPodHasClass := false }}
{{- range .classes }}
{{- $selectsAll := and (hasKey . "selector") (not .selector) }}
{{- if and (or $selectsAll (eq .name ($.defaultClass | default ""))) (not .namespaces) }}
{{- $everyPodHasClass = true }}
{{- end }}
{{- if and (ne (.isolation | default "") "none") (eq (.cpus | default "exclusive") "exclusive") }}
{{- $needs = append $needs "isolation" }}
{{- end }}
{{- if eq (.interrupts | default "") "away" }}
{{- $needs = append $needs "interrupts" }}
{{- end }}
{{- if .wakeLatency }}
{{- $needs = append $needs "wakeLatency" }}
{{- end }}
{{- end }}
{{- if not $everyPodHasClass }}
{{- $needs = append $needs "isolation" }}
{{- end }}
{{- $needs | uniq | sortAlpha | join " " }}
{{- end }}
