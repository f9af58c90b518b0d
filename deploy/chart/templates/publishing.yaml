{{- if .Values.scheduler.enabled }}
{{- $daemons := include "berth.daemons" . | splitList " " }}
{{- $users := list }}
{{- range $daemons }}
{{- $users = append $users (printf "system:serviceaccount:%s:%s" $.Release.Namespace .) }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.clusterMetadata" "berth-publishing" | nindent 2 }}
rules:
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, create, update, delete]}
---
{{ include "berth.binding" (list . "berth-publishing" "berth-publishing" $daemons) }}
---
# RBAC cannot keep a node to its own object. A pod's token names its node, so this policy can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" "berth-publishing" | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [topology.node.k8s.io]
      apiVersions: ["*"]
      resources: [noderesourcetopologies]
      operations: [CREATE, UPDATE, DELETE]
  matchConditions:
  - name: is-berth
    expression: >-
      request.userInfo.username in {{ toJson $users }}
  validations:
  - expression: >-
      request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([]) ==
        [(object == null ? oldObject : object).metadata.name]
    message: a node may write only the NodeResourceTopology of its own name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "berth.clusterMetadata" "berth-publishing" | nindent 2 }}
spec:
  policyName: berth-publishing
  validationActions: [Deny]
{{- end }}
