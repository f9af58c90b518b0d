# Prometheus rules for berth-kubelet, berth-agent and the observer. For the Prometheus Operator, they are a PrometheusRule's spec.
groups:
- name: berth
  rules:
  - alert: BerthKeepsRefusingPods
    expr: sum by (instance, reason) (increase(berth_refusals_total[10m])) > 5
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} keeps refusing pods with {{ $labels.reason }}."
      description: berth history lists them, and berth explain POD says what would let one in.
  - alert: BerthPodsAreUnpinned
    expr: berth_unpinned_pods > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Pods on {{ $labels.instance }} have lost their CPUs or memory to a change of the machine or the policies."
      description: berth doctor names them. Make room, or recreate them on another node.
  - alert: BerthClassesAreOutOfDate
    expr: berth_config_last_reload_successful == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "The policies or classes of {{ $labels.instance }} are bad, and older ones are in force."
      description: The node's Events and berth doctor say what is wrong.
  - alert: BerthPluginTimesOut
    expr: sum by (instance, plugin) (increase(berth_plugin_timeouts_total[15m])) > 1
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.plugin }} on {{ $labels.instance }} does not answer in time."
      description: Pods that need its devices are refused. Look at the plugin's pod.
  - alert: BerthIsolationDoesNotHold
    expr: berth_isolation_failures{lasting="false"} > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The kernel on {{ $labels.instance }} does not have the {{ $labels.field }} that a pinned pod should have."
      description: Other work can reach the pod's CPUs. berth doctor names the pod and the setting.
  - alert: BerthDiskIsSlow
    expr: histogram_quantile(0.99, sum by (instance, le) (rate(berth_commit_duration_seconds_bucket[15m]))) > 0.5
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Grants on {{ $labels.instance }} wait over half a second for the disk."
      description: Each admission syncs the state folder once. Move that to a quieter disk.
  - alert: BerthPodIsStuckTerminating
    expr: min_over_time(berth_pods{phase="terminating"}[1h]) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: "A deleted pod on {{ $labels.instance }} has kept its place for an hour."
      description: One of its containers still runs. berth top marks it.
  - alert: BerthObserverIsBlind
    expr: berth_observed_kubelet_up == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The observer on {{ $labels.instance }} cannot read the kubelet."
      description: berth doctor says why.
  - alert: KubeletRefusesPodsThatFit
    expr: increase(berth_observed_refusals_total{berth_would_admit="true"}[1h]) > 0
    labels: {severity: info}
    annotations:
      summary: "The kubelet on {{ $labels.instance }} has refused a pod that Berth would have admitted."
      description: berth doctor names it.
