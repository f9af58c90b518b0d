package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/opencontainers/cgroups"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	nodeutil "k8s.io/component-helpers/node/util"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	remote "k8s.io/cri-client/pkg"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet"
	"k8s.io/kubernetes/pkg/kubelet/cadvisor"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/eviction"
	"k8s.io/utils/cpuset"
)

// nodeConfig also settles the server's cgroup driver and root.
func nodeConfig(ctx context.Context, s *options.KubeletServer) (cm.NodeConfig, error) {
	if err := askCgroupDriver(ctx, s); err != nil {
		return cm.NodeConfig{}, fmt.Errorf("ask the runtime for its cgroup driver: %w", err)
	}
	if s.CgroupsPerQOS {
		s.CgroupRoot = cmp.Or(s.CgroupRoot, "/")
	}
	name, nameErr := nodeutil.GetHostname(s.HostnameOverride)
	allocatable, allocatableErr := allocatableConfig(s)
	qosReserved, qosErr := cm.ParseQOSReserved(s.QOSReserved)
	if err := errors.Join(nameErr, allocatableErr, qosErr); err != nil {
		return cm.NodeConfig{}, err
	}
	node := cm.NodeConfig{NodeName: types.NodeName(name), KubeletRootDir: s.RootDirectory, NodeAllocatableConfig: allocatable, QOSReserved: *qosReserved}

	node.CgroupDriver, node.CgroupRoot, node.CgroupsPerQOS, node.CgroupVersion = s.CgroupDriver, s.CgroupRoot, s.CgroupsPerQOS, 1
	if cgroups.IsCgroup2UnifiedMode() {
		node.CgroupVersion = 2
	}
	node.KubeletCgroupsName, node.RuntimeCgroupsName, node.SystemCgroupsName = s.KubeletCgroups, s.RuntimeCgroups, s.SystemCgroups
	node.KubeletOOMScoreAdj, node.ProtectKernelDefaults, node.PodPidsLimit = s.OOMScoreAdj, s.ProtectKernelDefaults, s.PodPidsLimit

	node.EnforceCPULimits, node.CPUCFSQuotaPeriod = s.CPUCFSQuota, s.CPUCFSQuotaPeriod.Duration
	node.CPUManagerPolicy, node.CPUManagerPolicyOptions = s.CPUManagerPolicy, s.CPUManagerPolicyOptions
	node.CPUManagerReconcilePeriod = s.CPUManagerReconcilePeriod.Duration
	node.MemoryManagerPolicy, node.MemoryManagerReservedMemory = s.MemoryManagerPolicy, s.ReservedMemory
	node.MemoryReservationPolicy, node.MemoryThrottlingFactor = s.MemoryReservationPolicy, s.MemoryThrottlingFactor
	node.TopologyManagerPolicy, node.TopologyManagerScope, node.TopologyManagerPolicyOptions = s.TopologyManagerPolicy, s.TopologyManagerScope, s.TopologyManagerPolicyOptions
	return node, nil
}

func askCgroupDriver(ctx context.Context, s *options.KubeletServer) error {
	service, err := remote.NewRemoteRuntimeServiceBuilder().WithEndpoint(s.ContainerRuntimeEndpoint).WithConnectionTimeout(s.RuntimeRequestTimeout.Duration).Build(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = service.Close(ctx) }()
	config, err := service.RuntimeConfig(ctx)
	switch {
	case status.Code(err) == codes.Unimplemented:
		return nil // the configured one stands
	case config.GetLinux() == nil:
	case config.GetLinux().GetCgroupDriver() == runtimeapi.CgroupDriver_SYSTEMD:
		s.CgroupDriver = "systemd"
	default:
		s.CgroupDriver = "cgroupfs"
	}
	return err
}

func allocatableConfig(s *options.KubeletServer) (config cm.NodeAllocatableConfig, err error) {
	config.KubeReservedCgroupName, config.SystemReservedCgroupName = s.KubeReservedCgroup, s.SystemReservedCgroup
	config.EnforceNodeAllocatable = sets.New(s.EnforceNodeAllocatable...)
	if config.ReservedSystemCPUs, err = cpuset.Parse(s.ReservedSystemCPUs); err != nil {
		return config, fmt.Errorf("reservedSystemCPUs: %w", err)
	}
	// A list of reserved CPUs replaces both amounts.
	if count := config.ReservedSystemCPUs.Size(); count > 0 {
		delete(s.KubeReserved, string(v1.ResourceCPU))
		system := map[string]string{}
		maps.Copy(system, s.SystemReserved)
		system[string(v1.ResourceCPU)], s.SystemReserved = strconv.Itoa(count), system
	}
	var kubeErr, systemErr error
	config.KubeReserved, kubeErr = reservation("kubeReserved", s.KubeReserved)
	config.SystemReserved, systemErr = reservation("systemReserved", s.SystemReserved)
	if !s.ExperimentalNodeAllocatableIgnoreEvictionThreshold {
		config.HardEvictionThresholds, err = eviction.ParseThresholdConfig(nil, s.EvictionHard, nil, nil, nil)
	}
	return config, errors.Join(kubeErr, systemErr, err)
}

func reservation(field string, amounts map[string]string) (v1.ResourceList, error) {
	list := v1.ResourceList{}
	for name, text := range amounts {
		quantity, err := resource.ParseQuantity(text)
		if err != nil || quantity.Sign() < 0 || !slices.Contains([]string{"cpu", "memory", "ephemeral-storage", "pid"}, name) {
			return nil, fmt.Errorf("%s: %s=%s is not an amount of cpu, memory, ephemeral-storage or pid", field, name, text)
		}
		list[v1.ResourceName(name)] = quantity
	}
	return list, nil
}

// newCAdvisor watches the pods' cgroups, and those of the kubelet, the runtime and the system.
func newCAdvisor(ctx context.Context, s *options.KubeletServer) (cadvisor.Interface, error) {
	logger := klog.FromContext(ctx)
	own, err := cm.GetKubeletContainer(logger, s.KubeletCgroups)
	if err != nil {
		logger.Info("Going without the kubelet's own statistics", "cause", err)
	}
	roots := []string{cm.NodeAllocatableRoot(s.CgroupRoot, s.CgroupsPerQOS, s.CgroupDriver), own, s.RuntimeCgroups, s.SystemCgroups}
	return cadvisor.New(logger, cadvisor.NewImageFsInfoProvider(s.ContainerRuntimeEndpoint), s.RootDirectory,
		slices.DeleteFunc(roots, func(root string) bool { return root == "" }),
		cadvisor.UsingLegacyCadvisorStats(s.ContainerRuntimeEndpoint), s.LocalStorageCapacityIsolation, false)
}

// lateRecorder stands in for the recorder that app.Run makes, which is there before the first event.
type lateRecorder struct{ deps *kubelet.Dependencies }

func (r lateRecorder) Event(object runtime.Object, kind, reason, message string) {
	r.deps.Recorder.Event(object, kind, reason, message)
}

func (r lateRecorder) Eventf(object runtime.Object, kind, reason, format string, values ...any) {
	r.deps.Recorder.Eventf(object, kind, reason, format, values...)
}

func (r lateRecorder) AnnotatedEventf(object runtime.Object, annotations map[string]string, kind, reason, format string, values ...any) {
	r.deps.Recorder.AnnotatedEventf(object, annotations, kind, reason, format, values...)
}
