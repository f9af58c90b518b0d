package scheduler

import (
	"testing"

	configv1 "k8s.io/kube-scheduler/config/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/testing/expect"
)

func TestEnableKeepsWhatAProfileSays(t *testing.T) {
	const (
		berth   = "{enabled: [{name: Berth}]}"
		weight  = "multiPoint: {enabled: [{name: Berth, weight: 5}]}, "
		lighter = "multiPoint: {enabled: [{name: Berth, weight: 1}]}, postFilter: {disabled: [{name: Berth}]}"
	)
	for given, want := range map[string]string{
		"":      weight + "postFilter: " + berth + ", bind: " + berth + ", reserve: " + berth,
		lighter: lighter + ", bind: " + berth + ", reserve: " + berth,
		"reserve: {enabled: [{name: DynamicResources}, {name: Berth}]}": weight + "postFilter: " + berth + ", bind: " + berth +
			", reserve: {enabled: [{name: Berth}, {name: DynamicResources}]}",
		"multiPoint: {disabled: [{name: Berth}]}": "multiPoint: {disabled: [{name: Berth}]}",
	} {
		var got, wanted configv1.KubeSchedulerProfile
		expect.NoError(t, yaml.UnmarshalStrict([]byte("plugins: {"+given+"}"), &got))
		expect.NoError(t, yaml.UnmarshalStrict([]byte("plugins: {"+want+"}"), &wanted))
		Enable(&got)
		Enable(&got)
		gotText, err := yaml.Marshal(got)
		expect.NoError(t, err)
		wantedText, err := yaml.Marshal(wanted)
		expect.NoError(t, err)
		expect.Equal(t, string(gotText), string(wantedText))
	}
}
