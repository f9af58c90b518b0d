package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cmd/berth/internal/capture"
	"github.com/berth/berth/cmd/berth/internal/live"
	"github.com/berth/berth/cmd/berth/internal/manifests"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f PATH...",
		Short: "Place manifests on a machine, and show each container's place or its refusal",
		Long: `Place pods, in order, on an empty machine, or with --socket beside the pods of a live node, which is not changed.
A path is a YAML or JSON file, a folder, or - for standard input. Deployments, StatefulSets, DaemonSets and Jobs count
with their replicas; other kinds are skipped. It exits 1 if any pod is refused, and 2 if a file is malformed.`,
	}
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "the manifests; further paths may follow")
	configFile := cmd.Flags().String("config", "", "a KubeletConfiguration (default: static CPUs and memory, best-effort, 1 CPU and 100Mi reserved)")
	classFile := cmd.Flags().String("berth-config", "", "a BerthConfiguration, which defines classes")
	sysfs := cmd.Flags().String("sysfs", "/", "a folder, .tar.gz or .tar.bz2 that holds sys/")
	socket := socketFlags(cmd)
	cmd.Flag("socket").Usage = "the socket of a Berth node to ask"
	output := formatFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	cmd.MarkFlagsMutuallyExclusive("socket", "config")
	cmd.MarkFlagsMutuallyExclusive("socket", "berth-config")
	cmd.MarkFlagsMutuallyExclusive("socket", "sysfs")
	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		pods, notices, err := manifests.Read(slices.Concat(*paths, more), cmd.InOrStdin())
		if warn(cmd, notices); err != nil {
			return err
		}
		request, err := fitRequest(pods)
		if err != nil {
			return err
		}
		var reply *berthv1.FitResponse
		if socket.path != "" {
			reply, err = askLiveNode(cmd.Context(), socket, request)
		} else {
			reply, err = askEmptyView(cmd, nodeFiles{*configFile, *classFile, *sysfs}, request)
		}
		if err != nil {
			return err
		}
		warn(cmd, caveats(pods, reply.GetState()))
		warn(cmd, ignoredClasses(pods, reply))
		return showPlan(cmd.OutOrStdout(), *output, pods, reply)
	}
	return cmd
}

func fitRequest(pods []*v1.Pod) (*berthv1.FitRequest, error) {
	request := &berthv1.FitRequest{}
	for _, pod := range pods {
		text, err := json.Marshal(pod)
		if err != nil {
			return nil, err
		}
		request.Pods = append(request.Pods, string(text))
	}
	return request, nil
}

func showPlan(out io.Writer, output format, pods []*v1.Pod, reply *berthv1.FitResponse) error {
	plan, err := render.NewPlan(pods, reply)
	if err != nil {
		return err
	}
	if output == formatText {
		err = render.Placements(out, plan, pictureFor(out))
	} else {
		err = encode(encoder{out: out, format: output}, plan)
	}
	if refused := plan.Refused(); err == nil && refused > 0 {
		return fmt.Errorf("%d of %d pods are refused", refused, len(pods))
	}
	return err
}

func askLiveNode(ctx context.Context, socket *socket, request *berthv1.FitRequest) (*berthv1.FitResponse, error) {
	client, err := socket.dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, socket.timeout)
	defer cancel()
	reply, err := client.Fit(ctx, request)
	if status.Code(err) == codes.Unimplemented {
		return nil, fmt.Errorf("%s is a kubelet's socket, and only Berth's own can plan", socket.path)
	}
	return reply, live.Explain("ask the node", socket.path, err)
}

// nodeFiles describe a node that does not run.
type nodeFiles struct{ config, classes, sysfs string }

func askEmptyView(cmd *cobra.Command, files nodeFiles, request *berthv1.FitRequest) (*berthv1.FitResponse, error) {
	config, err := planConfig(files.config, files.sysfs)
	if err == nil && files.classes != "" {
		config.Classes, err = berthconfig.Load(files.classes)
	}
	if err != nil {
		return nil, badInput{err}
	}
	view, err := planner.New(planner.Config{
		Machine:                  config.Machine,
		CPU:                      config.CPU,
		Memory:                   config.Memory,
		Alignment:                config.Alignment,
		PodLevelResourceManagers: config.PodLevelResourceManagers,
		Classes:                  config.Classes,
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", berth.ErrInvalidConfig, err)
	}
	warn(cmd, slices.Concat(missingFiles(config.Machine), view.Ignored()))
	return podresources.Fit(cmd.Context(), stillNode{view}, request)
}

// stillNode is a view as a node that never changes.
type stillNode struct{ *planner.View }

func (stillNode) Changed() <-chan struct{} { return nil }

// caveats says what the plan leaves out.
func caveats(pods []*v1.Pod, after *berthv1.State) (notes []string) {
	if len(pods) == 0 {
		return []string{"there are no pods to place"}
	}
	unknown := sets.New[string]()
	for _, pod := range pods {
		if request, err := state.NewPod(pod); err == nil {
			for _, c := range request.Containers {
				for _, devices := range c.Demand.Devices {
					unknown.Insert(string(devices.Resource))
				}
			}
		}
	}
	for _, node := range after.GetCapacity().GetNodes() {
		for _, amount := range node.GetDevices() {
			unknown.Delete(amount.GetResourceName())
		}
	}
	for _, name := range sets.List(unknown) {
		notes = append(notes, name+" is not placed, since no plugin lists its devices here")
	}
	return notes
}

// ignoredClasses names those that pods ask for on a node without any.
func ignoredClasses(pods []*v1.Pod, reply *berthv1.FitResponse) (notes []string) {
	ignored := sets.New[string]()
	for i, verdict := range reply.GetVerdicts()[:min(len(pods), len(reply.GetVerdicts()))] {
		name := pods[i].Annotations[class.Annotation]
		if name != "" && verdict.GetClass() == "" && len(verdict.GetPlaces()) > 0 {
			ignored.Insert(name)
		}
	}
	for _, name := range sets.List(ignored) {
		notes = append(notes, fmt.Sprintf("the class %.100q is ignored, since none is defined; see --berth-config", name))
	}
	return notes
}

func planConfig(file, sysfs string) (config berth.Config, err error) {
	machine, err := capture.Discover(sysfs)
	if err != nil {
		return berth.Config{}, err
	}
	if file != "" {
		config, err = kubeletconfig.Load(file)
		config.Machine = machine
		return config, err
	}
	// The kubelet's own defaults pin nothing, and would leave nothing to show.
	config = berth.Config{
		Machine:   machine,
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 1},
		Alignment: topology.Alignment{Policy: topology.PolicyBestEffort},
	}
	at := slices.IndexFunc(machine.Nodes, func(node topology.Node) bool { return node.Memory > 0 })
	if at >= 0 && machine.MissingMeminfo == "" {
		reserved := memorymanager.Reservation{Node: machine.Nodes[at].ID, Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("100Mi")}}
		config.Memory = memorymanager.Config{Policy: memorymanager.PolicyStatic, Reserved: []memorymanager.Reservation{reserved}}
	}
	return config, nil
}
