package manifests

import (
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
)

// These are the labels that controllers give their pods, and that the pods of a plan have too.
const (
	leaderSetLabel     = "leaderworkerset.sigs.k8s.io/name"
	jobSetLabel        = "jobset.sigs.k8s.io/jobset-name"
	replicatedJobLabel = "jobset.sigs.k8s.io/replicatedjob-name"
	rayClusterLabel    = "ray.io/cluster"
	rayNodeTypeLabel   = "ray.io/node-type"
	rayGroupLabel      = "ray.io/group"
	kubeflowJobLabel   = "training.kubeflow.org/job-name"
	kubeflowRoleLabel  = "training.kubeflow.org/replica-type"
	volcanoJobLabel    = "volcano.sh/job-name"
	volcanoTaskLabel   = "volcano.sh/task-spec"
)

var (
	knownLabels = []string{
		batchv1.JobNameLabel, leaderSetLabel, jobSetLabel, replicatedJobLabel, rayClusterLabel, rayNodeTypeLabel,
		rayGroupLabel, kubeflowJobLabel, kubeflowRoleLabel, volcanoJobLabel, volcanoTaskLabel,
	}
	controllerDomains = []string{
		"apps.kubernetes.io", "batch.kubernetes.io", "statefulset.kubernetes.io", "leaderworkerset.sigs.k8s.io",
		"jobset.sigs.k8s.io", "ray.io", "training.kubeflow.org", "volcano.sh",
	}
)

// IsUnknownLabel is true of a controller's label that the pods of a plan lack, such as a pod's index.
func IsUnknownLabel(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.Contains(controllerDomains, domain) && !slices.Contains(knownLabels, key)
}
