# The observer and the scheduler take no pod's place, and ordinary pods do not take theirs.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "berth.clusterMetadata" "berth" | nindent 2 }}
value: 1000000000
preemptionPolicy: Never
