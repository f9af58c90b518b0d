{{- /* A list of names with values takes the type of the values. */}}
{{- define "berth.namedValues" -}}
type: array
items:
  type: object
  required: [name, value]
  properties:
    name: {type: string}
    value: {type: {{ . }}}
{{- end }}

{{- if and .Values.scheduler.enabled .Values.scheduler.installCRD }}
{{- $name := "noderesourcetopologies.topology.node.k8s.io" }}
{{- $existing := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing }}
{{- if or (not $existing) (eq $owner .Release.Name) }}
# Version v1alpha2 of the API that github.com/k8stopologyawareschedwg defines.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  {{- include "berth.clusterMetadata" $name | nindent 2 }}
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
    helm.sh/resource-policy: keep # other programs may have begun to use it
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies, shortNames: [node-res-topo]}
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: What each NUMA node of a machine has, and has free.
        type: object
        required: [zones]
        properties:
          topologyPolicies: {type: array, items: {type: string}}
          attributes:
            {{- include "berth.namedValues" "string" | nindent 12 }}
          zones:
            type: array
            items:
              type: object
              required: [name, type]
              properties:
                name: {type: string}
                type: {type: string}
                parent: {type: string}
                attributes:
                  {{- include "berth.namedValues" "string" | nindent 18 }}
                costs:
                  {{- include "berth.namedValues" "integer" | nindent 18 }}
                resources:
                  type: array
                  items:
                    type: object
                    required: [name, capacity, allocatable, available]
                    properties:
                      name: {type: string}
                      {{- range list "capacity" "allocatable" "available" }}
                      {{ . }}: {x-kubernetes-int-or-string: true, pattern: '^[-+]?[0-9]+(\.[0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$'}
                      {{- end }}
{{- end }}
{{- end }}
