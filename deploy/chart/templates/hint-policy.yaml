{{- if .Values.scheduler.enabled }}
{{- /* The second user is for berth-scheduler in kube-scheduler's place. */}}
{{- $own := list (printf "system:serviceaccount:%s:berth-scheduler" .Release.Namespace) "system:kube-scheduler" }}
{{- $writers := list }}
{{- range concat $own .Values.scheduler.extraHintWriters }}
{{- $writers = append $writers (quote .) }}
{{- end }}
# Only the scheduler may write a pod's annotation berth/place.
#
# Creating a pod is not restricted. A hint names its pod's UID, which the API server chooses, so a node ignores any
# hint that a pod was created with.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" "berth-hints" | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: ["*"]
      resources: ["pods/*"] # the pod itself and all its subresources, since a status update can change annotations too
      operations: [UPDATE]
    - apiGroups: [""]
      apiVersions: ["*"]
      resources: [pods/binding, bindings] # the API server copies a Binding's annotations to the pod
      operations: [CREATE]
  matchConditions:
  - name: changes-the-hint
    expression: >-
      object.metadata.?annotations[?"berth/place"].orValue("") !=
        (oldObject == null ? "" : oldObject.metadata.?annotations[?"berth/place"].orValue(""))
  validations:
  - expression: |-
      request.userInfo.username in [{{ join ", " $writers }}]
    message: only the scheduler may add, change or remove the annotation berth/place
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "berth.clusterMetadata" "berth-hints" | nindent 2 }}
spec:
  policyName: berth-hints
  validationActions: [Deny]
{{- end }}
