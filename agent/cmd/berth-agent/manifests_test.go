package main

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/testing/expect"
)

var daemons = []string{"agent", "observer", "publisher"}

func podOf(t *testing.T, daemon string) *v1.Pod {
	t.Helper()
	text, err := os.ReadFile("../../deploy/berth-" + daemon + ".yaml")
	expect.NoError(t, err)
	objects, err := document.Split(text)
	expect.NoError(t, err)
	var set appsv1.DaemonSet
	expect.NoError(t, json.Unmarshal(objects[len(objects)-1], &set))
	return &v1.Pod{Spec: set.Spec.Template.Spec}
}

func TestEachNodeGetsOneDaemon(t *testing.T) {
	for pool, wanted := range map[string]string{"": "observer", "gpu": "agent", "berth-kubelet": "publisher"} {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelOSStable: "linux"}}}
		if pool != "" {
			node.Labels["berth/pool"] = pool
		}
		var running []string
		for _, daemon := range daemons {
			matches, err := nodeaffinity.GetRequiredNodeAffinity(podOf(t, daemon)).Match(node)
			expect.NoError(t, err)
			if matches {
				running = append(running, daemon)
			}
		}
		expect.Equal(t, strings.Join(running, " "), wanted)
	}
}

func TestEachContainerMayUseTheHostsFilesUnderSELinux(t *testing.T) {
	for _, daemon := range daemons {
		spec := podOf(t, daemon).Spec
		for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
			if options := c.SecurityContext.SELinuxOptions; options == nil || options.Type != "spc_t" {
				t.Errorf("the %s's container %s has the SELinux options %v", daemon, c.Name, options)
			}
		}
	}
}
