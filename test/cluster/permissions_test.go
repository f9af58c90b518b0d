package cluster

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/testing/expect"
)

// A grant reads as "agent list pods", or "agent read /run/systemd".
func grant(account, verb, object string) string {
	return fmt.Sprint(strings.TrimPrefix(account, "berth-"), " ", verb, " ", object)
}

func documentedGrants(t *testing.T) sets.Set[string] {
	page, err := os.ReadFile("../../docs/permissions.md")
	expect.NoError(t, err)
	grants := sets.New[string]()
	row := regexp.MustCompile("(?m)^\\| ([a-z, ]+) \\| `([a-z`, ]+)` \\| `([^`]+)` \\| .+ \\|$")
	for _, cells := range row.FindAllStringSubmatch(string(page), -1) {
		for who := range strings.SplitSeq(cells[1], ", ") {
			for verb := range strings.SplitSeq(cells[2], "`, `") {
				grants.Insert(grant(who, verb, cells[3]))
			}
		}
	}
	return grants
}

func rightsIn(t *testing.T, manifest []byte) (grants []string) {
	for _, kind := range []string{"Role", "ClusterRole"} {
		roles := objectsOf[rbacv1.Role](t, manifest, kind)
		for _, binding := range objectsOf[rbacv1.RoleBinding](t, manifest, kind+"Binding") {
			at := slices.IndexFunc(roles, func(role rbacv1.Role) bool { return role.Name == binding.RoleRef.Name })
			rules := []rbacv1.PolicyRule{{Verbs: []string{"role"}, Resources: []string{binding.RoleRef.Name}}}
			if at >= 0 {
				rules = roles[at].Rules
			}
			for _, subject := range binding.Subjects {
				grants = append(grants, rightsOf(subject.Name, rules)...)
			}
		}
	}
	return grants
}

func rightsOf(account string, rules []rbacv1.PolicyRule) (grants []string) {
	for _, rule := range rules {
		for _, verb := range rule.Verbs {
			for _, resource := range slices.Concat(rule.Resources, rule.NonResourceURLs) {
				grants = append(grants, grant(account, verb, resource))
			}
		}
	}
	return grants
}

func podsIn(t *testing.T, manifest []byte) (pods []v1.PodSpec) {
	for _, kind := range []string{"DaemonSet", "Deployment"} {
		for _, set := range objectsOf[appsv1.DaemonSet](t, manifest, kind) {
			pods = append(pods, set.Spec.Template.Spec)
		}
	}
	return pods
}

func mountsAndCapabilitiesOf(pod v1.PodSpec) (grants []string) {
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, capability := range c.SecurityContext.Capabilities.Add {
			grants = append(grants, grant(pod.ServiceAccountName, "capability", string(capability)))
		}
		for _, mount := range c.VolumeMounts {
			volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })]
			access := "write"
			if mount.ReadOnly {
				access = "read"
			}
			if volume.HostPath != nil {
				grants = append(grants, grant(pod.ServiceAccountName, access, volume.HostPath.Path))
			}
		}
	}
	return grants
}

func TestTheChartGrantsJustWhatTheDocsList(t *testing.T) {
	manifest, err := render(t, everything)
	expect.NoError(t, err)
	granted := sets.New(rightsIn(t, manifest)...)
	for _, pod := range podsIn(t, manifest) {
		granted.Insert(mountsAndCapabilitiesOf(pod)...)
	}
	documented := documentedGrants(t)
	if !granted.Equal(documented) {
		t.Errorf("only in the chart: %q\nonly in the docs: %q", sets.List(granted.Difference(documented)), sets.List(documented.Difference(granted)))
	}
}

func TestNoContainerOfTheChartHasAPrivilege(t *testing.T) {
	manifest, err := render(t, everything)
	expect.NoError(t, err)
	for _, pod := range podsIn(t, manifest) {
		isDaemon := pod.ServiceAccountName != "berth-scheduler"
		wanted := &v1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
			SeccompProfile:           &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
			RunAsUser:                new(int64(0)),
			SELinuxOptions:           &v1.SELinuxOptions{Type: "spc_t"},
		}
		if !isDaemon {
			wanted.RunAsUser = new(int64(65534))
			wanted.RunAsNonRoot = new(true)
			wanted.SELinuxOptions = nil
		}
		expect.Equal(t, pod.HostNetwork, isDaemon)
		expect.Equal(t, pod.HostPID || pod.HostIPC || pod.SecurityContext != nil, false)
		for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
			c.SecurityContext.Capabilities.Add = nil // the docs list those
			expect.Equal(t, c.SecurityContext.String(), wanted.String())
		}
	}
}

func TestTheChartGrantsMoreOnlyToThePoolsThatNeedIt(t *testing.T) {
	for pool, wanted := range map[string]string{
		`{}`: "SYS_ADMIN",
		`{classes: [{name: a, isolation: none, selector: {}}]}`:                          "",
		`{classes: [{name: a, isolation: none, selector: {matchLabels: {a: b}}}]}`:       "SYS_ADMIN",
		`{defaultClass: a, classes: [{name: a, isolation: none}]}`:                       "",
		`{defaultClass: a, classes: [{name: a, isolation: none, namespaces: [x]}]}`:      "SYS_ADMIN",
		`{defaultClass: a, classes: [{name: a, cpus: shared}, {name: b}]}`:               "SYS_ADMIN",
		`{defaultClass: a, classes: [{name: a, isolation: none, interrupts: away}]}`:     "/proc/irq",
		`{defaultClass: a, classes: [{name: a, isolation: none, wakeLatency: 0s}]}`:      "write /sys/devices",
		`{host: berth-kubelet, classes: [{name: a, interrupts: away, wakeLatency: 0s}]}`: "",
	} {
		manifest, err := render(t, "pools: {p: "+pool+"}")
		expect.NoError(t, err)
		var grants []string
		for _, pod := range podsIn(t, manifest) {
			grants = append(grants, mountsAndCapabilitiesOf(pod)...)
		}
		special := regexp.MustCompile(`SYS_ADMIN|/proc/irq|write /sys/devices`).FindAllString(fmt.Sprint(grants), -1)
		expect.Equal(t, pool+": "+strings.Join(special, " "), pool+": "+wanted)
	}
}
