package manifests

// The custom resources that make pods. Their types have only the fields that say which pods, and how many.

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

type leaderWorkerSetSpec struct {
	Replicas *int32 `json:"replicas"`
	Group    struct {
		// Size counts the leader.
		Size   *int32              `json:"size"`
		Leader *v1.PodTemplateSpec `json:"leaderTemplate"`
		Worker v1.PodTemplateSpec  `json:"workerTemplate"`
	} `json:"leaderWorkerTemplate"`
}

func ofLeaderWorkerSet(o resource[leaderWorkerSetSpec]) podSource {
	group := o.Spec.Group
	groups, size := countOr(o.Spec.Replicas, 1), countOr(group.Size, 1)
	labels := map[string]string{leaderSetLabel: o.Name}
	if group.Leader == nil {
		return only(role{template: group.Worker, replicas: groups * size, labels: labels})
	}
	return podSource{roles: []role{
		{name: "leader", template: *group.Leader, replicas: groups, labels: labels},
		{name: "worker", template: group.Worker, replicas: groups * (size - 1), labels: labels},
	}}
}

type jobSetSpec struct {
	Suspend bool `json:"suspend"`
	Jobs    []struct {
		Name     string                  `json:"name"`
		Replicas *int32                  `json:"replicas"`
		Template batchv1.JobTemplateSpec `json:"template"`
	} `json:"replicatedJobs"`
}

func ofJobSet(o resource[jobSetSpec]) podSource {
	s := podSource{isSuspended: o.Spec.Suspend}
	for _, job := range o.Spec.Jobs {
		s.roles = append(s.roles, role{
			name:     job.Name,
			template: job.Template.Spec.Template,
			replicas: countOr(job.Replicas, 1) * podsAtOnce(job.Template.Spec),
			labels:   map[string]string{jobSetLabel: o.Name, replicatedJobLabel: job.Name},
		})
	}
	return s
}

type rayClusterSpec struct {
	Suspend bool `json:"suspend"`
	Head    struct {
		Template v1.PodTemplateSpec `json:"template"`
	} `json:"headGroupSpec"`
	Workers []struct {
		Name        string             `json:"groupName"`
		Replicas    int32              `json:"replicas"`
		MinReplicas int32              `json:"minReplicas"`
		MaxReplicas *int32             `json:"maxReplicas"`
		Hosts       int32              `json:"numOfHosts"`
		Suspend     bool               `json:"suspend"`
		Template    v1.PodTemplateSpec `json:"template"`
	} `json:"workerGroupSpecs"`
	Autoscales bool `json:"enableInTreeAutoscaling"`
	Autoscaler struct {
		Resources *v1.ResourceRequirements `json:"resources"`
	} `json:"autoscalerOptions"`
}

func ofRayCluster(o resource[rayClusterSpec]) podSource { return o.Spec.pods(o.Name) }

func (c rayClusterSpec) pods(cluster string) podSource {
	labelsOf := func(nodeType, group string) map[string]string {
		return map[string]string{rayClusterLabel: cluster, rayNodeTypeLabel: nodeType, rayGroupLabel: group}
	}
	head := role{name: "head", template: c.Head.Template, replicas: 1, labels: labelsOf("head", "headgroup")}
	if c.Autoscales {
		resources := ptr.Deref(c.Autoscaler.Resources, v1.ResourceRequirements{Limits: cpuAndMemory("500m", "512Mi")})
		head.template.Spec.Containers = append(head.template.Spec.Containers, v1.Container{Name: "autoscaler", Resources: resources})
	}
	s := podSource{roles: []role{head}, isSuspended: c.Suspend}
	for _, group := range c.Workers {
		if group.Suspend {
			continue
		}
		replicas := min(int64(max(group.Replicas, group.MinReplicas)), countOr(group.MaxReplicas, math.MaxInt32))
		s.roles = append(s.roles, role{
			name:     group.Name,
			template: group.Template,
			replicas: replicas * int64(max(group.Hosts, 1)),
			labels:   labelsOf("worker", group.Name),
		})
	}
	return s
}

func cpuAndMemory(cpu, memory string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: apiresource.MustParse(cpu), v1.ResourceMemory: apiresource.MustParse(memory)}
}

type rayServiceSpec struct {
	Cluster rayClusterSpec `json:"rayClusterConfig"`
}

func ofRayService(o resource[rayServiceSpec]) podSource { return o.Spec.Cluster.pods(o.Name) }

type rayJobSpec struct {
	Suspend bool `json:"suspend"`
	// Cluster is nil for a job on a cluster that runs already.
	Cluster   *rayClusterSpec     `json:"rayClusterSpec"`
	Mode      string              `json:"submissionMode"`
	Submitter *v1.PodTemplateSpec `json:"submitterPodTemplate"`
}

func ofRayJob(o resource[rayJobSpec]) (s podSource) {
	if o.Spec.Cluster != nil {
		s = o.Spec.Cluster.pods(o.Name)
	}
	s.isSuspended = o.Spec.Suspend
	submitter := v1.Container{Name: "ray-job-submitter"}
	submitter.Resources = v1.ResourceRequirements{Requests: cpuAndMemory("500m", "200Mi"), Limits: cpuAndMemory("1", "1Gi")}
	switch {
	case o.Spec.Mode == "SidecarMode" && o.Spec.Cluster != nil:
		head := &s.roles[0].template.Spec
		head.Containers = append(head.Containers, submitter)
	case o.Spec.Mode == "" || o.Spec.Mode == "K8sJobMode":
		standard := v1.PodTemplateSpec{Spec: v1.PodSpec{Containers: []v1.Container{submitter}}}
		s.roles = append(s.roles, role{name: "submitter", template: ptr.Deref(o.Spec.Submitter, standard), replicas: 1})
	}
	return s
}

// kubeflowRoles are by their type, such as Master or Worker.
type kubeflowRoles map[string]struct {
	Replicas *int32             `json:"replicas"`
	Template v1.PodTemplateSpec `json:"template"`
}

// A kubeflowJobSpec has the roles of its own kind, and no others.
type kubeflowJobSpec struct {
	RunPolicy struct {
		Suspend bool `json:"suspend"`
	} `json:"runPolicy"`
	JAX     kubeflowRoles `json:"jaxReplicaSpecs"`
	MPI     kubeflowRoles `json:"mpiReplicaSpecs"`
	MX      kubeflowRoles `json:"mxReplicaSpecs"`
	Paddle  kubeflowRoles `json:"paddleReplicaSpecs"`
	PyTorch kubeflowRoles `json:"pytorchReplicaSpecs"`
	TF      kubeflowRoles `json:"tfReplicaSpecs"`
	XGBoost kubeflowRoles `json:"xgbReplicaSpecs"`
}

func ofKubeflowJob(o resource[kubeflowJobSpec]) podSource {
	spec := o.Spec
	s := podSource{isSuspended: spec.RunPolicy.Suspend}
	for _, roles := range []kubeflowRoles{spec.JAX, spec.MPI, spec.MX, spec.Paddle, spec.PyTorch, spec.TF, spec.XGBoost} {
		for _, kind := range slices.Sorted(maps.Keys(roles)) {
			name := strings.ToLower(kind)
			s.roles = append(s.roles, role{
				name:     name,
				template: roles[kind].Template,
				replicas: countOr(roles[kind].Replicas, 1),
				labels:   map[string]string{kubeflowJobLabel: o.Name, kubeflowRoleLabel: name},
			})
		}
	}
	if len(spec.PyTorch) > 1 {
		s.notices = []string{"by default the training operator gives a PyTorchJob's workers an init container that makes " +
			"them Burstable, and so unpinned; the plan assumes that its --pytorch-init-container-template-file mends that"}
	}
	return s
}

type volcanoJobSpec struct {
	PriorityClassName string `json:"priorityClassName"`
	Tasks             []struct {
		Name     string             `json:"name"`
		Replicas int32              `json:"replicas"`
		Template v1.PodTemplateSpec `json:"template"`
	} `json:"tasks"`
}

func ofVolcanoJob(o resource[volcanoJobSpec]) (s podSource) {
	for _, task := range o.Spec.Tasks {
		spec := &task.Template.Spec
		spec.SchedulerName = cmp.Or(spec.SchedulerName, "volcano")
		spec.PriorityClassName = cmp.Or(spec.PriorityClassName, o.Spec.PriorityClassName)
		s.roles = append(s.roles, role{
			name:     task.Name,
			template: task.Template,
			replicas: int64(task.Replicas),
			labels:   map[string]string{volcanoJobLabel: o.Name, volcanoTaskLabel: task.Name},
		})
	}
	return s
}
