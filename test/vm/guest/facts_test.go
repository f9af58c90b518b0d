//go:build vm

package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
)

// facts describe a node in a way that does not depend on the boot. A key starts with the kind of fact.
type facts map[string]string

var (
	// These cgroup files can be written, and show processes or usage.
	usageFile = regexp.MustCompile(`/cgroup\.(procs|threads)$|\.(pressure|peak)$`)
	sandboxID = regexp.MustCompile(`[0-9a-f]{64}`)
	// These fields differ from boot to boot.
	fleetingField = regexp.MustCompile(`(?i)Time$|At$|\.bootID$|\.(container|image)ID$|^node\.images`)
	// The values of these metrics' labels are facts too. Those of others name addresses, pods or errors.
	labelledMetric = regexp.MustCompile(`_manager_|_aligned_|_device_plugin_|^dra_|^kubernetes_`)
)

func gatherFacts(t *testing.T) facts {
	t.Helper()
	pods, err := get[v1.PodList](t.Context(), apiServer+podsPath)
	expect.NoError(t, err)
	node, err := get[v1.Node](t.Context(), apiServer+"/api/v1/nodes/node")
	expect.NoError(t, err)
	config, err := get[json.RawMessage](t.Context(), kubeletURL+"/configz")
	expect.NoError(t, err)

	f := facts{}
	f.addCgroups(t, pods.Items)
	f.addJSON("configz", config)
	f.addJSON("node", encode(t, node.Status))
	for _, pod := range pods.Items {
		f.addJSON("pod."+pod.Name, encode(t, pod.Status))
	}
	for _, path := range []string{"/metrics", "/metrics/resource"} {
		f.addMetrics(t, path)
	}
	return f
}

func encode[T any](t *testing.T, value T) json.RawMessage {
	t.Helper()
	text, err := json.Marshal(value)
	expect.NoError(t, err)
	return text
}

// addCgroups adds each file that can be written and read, with names in place of the pods' and containers' ids.
func (f facts) addCgroups(t *testing.T, pods []v1.Pod) {
	t.Helper()
	var names []string
	for _, pod := range pods {
		uid := string(pod.UID)
		names = append(names, uid, "["+pod.Name+"]", strings.ReplaceAll(uid, "-", "_"), "["+pod.Name+"]")
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			names = append(names, strings.TrimPrefix(c.ContainerID, "containerd://"), "["+c.Name+"]")
		}
	}
	rename := strings.NewReplacer(names...)
	expect.NoError(t, fs.WalkDir(os.DirFS("/sys/fs"), "cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || usageFile.MatchString(path) {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.Mode().Perm()&0o600 == 0o600 {
			f[sandboxID.ReplaceAllString(rename.Replace(path), "[sandbox]")] = read("/sys/fs/" + path)
		}
		return err
	}))
}

// addJSON adds each leaf under its path.
func (f facts) addJSON(path string, text json.RawMessage) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch {
	case fleetingField.MatchString(path):
	case json.Unmarshal(text, &object) == nil && len(object) > 0:
		for key, value := range object {
			f.addJSON(path+"."+key, value)
		}
	case json.Unmarshal(text, &list) == nil && len(list) > 0:
		for i, value := range list {
			f.addJSON(fmt.Sprint(path, ".", i), value)
		}
	default:
		f[path] = string(text)
	}
}

// addMetrics adds each series, with its type.
func (f facts) addMetrics(t *testing.T, path string) {
	t.Helper()
	text, err := call(t.Context(), http.MethodGet, kubeletURL+path, nil)
	expect.NoError(t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	expect.NoError(t, err)
	for name, family := range families {
		for _, series := range family.GetMetric() {
			var labels []string
			for _, label := range series.GetLabel() {
				if labelledMetric.MatchString(name) {
					labels = append(labels, label.GetName()+"="+label.GetValue())
				} else {
					labels = append(labels, label.GetName())
				}
			}
			f[fmt.Sprintf("%s/%s{%s}", path[1:], name, strings.Join(labels, ","))] = family.GetType().String()
		}
	}
}
