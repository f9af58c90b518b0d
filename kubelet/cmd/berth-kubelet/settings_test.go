package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/kubernetes/cmd/kubelet/app"
)

func TestItTakesEveryFlagOfTheKubelet(t *testing.T) {
	var usage bytes.Buffer
	stock := app.NewKubeletCommand(t.Context())
	stock.SetOut(&usage)
	if err := stock.Usage(); err != nil {
		t.Fatal(err)
	}
	s, err := readSettings(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	ours, theirs := s.flagz().GetFlagz(), regexp.MustCompile(`(?m)^ +(?:-\w, )?--([\w-]+)`).FindAllStringSubmatch(usage.String(), -1)
	for _, flag := range theirs {
		if _, known := ours[flag[1]]; !known && flag[1] != "help" {
			t.Errorf("--%s is missing", flag[1])
		}
	}
	if len(theirs) < 100 {
		t.Errorf("the kubelet's usage has only %d flags", len(theirs))
	}
}

func TestFlagsBeatDropInsWhichBeatTheFile(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"kubelet.yaml": head + "maxPods: 1\npodPidsLimit: 1\nport: 1\nstaticPodPath: pods\nfeatureGates: {MemoryQoS: true, PodLevelResourceManagers: true}\nkubeReserved: {cpu: '1', memory: 1Gi}\nreservedSystemCPUs: 0-2",
		"1.conf":       head + "maxPods: 2\npodPidsLimit: 9",
		"2.conf":       head + "podPidsLimit: 2",
		"3.ignored":    "featureGates: {Novel: true}",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := readSettings(t.Context(), []string{"--config", filepath.Join(dir, "kubelet.yaml"), "--config-dir", dir, "--max-pods=3", "--feature-gates=PodLevelResourceManagers=false", "--berth-align-claims", "--berth-follow-hints"})
	if err != nil {
		t.Fatal(err)
	}
	reserved, err := allocatableConfig(&s.KubeletServer)
	got := fmt.Sprint(s.MaxPods, s.PodPidsLimit, s.Port, s.FeatureGates, s.StaticPodPath == filepath.Join(dir, "pods"), s.alignClaims,
		s.followHints, reserved.KubeReserved.Cpu(), reserved.SystemReserved.Cpu(), len(reserved.HardEvictionThresholds), err)
	if want := "3 2 1 map[MemoryQoS:true PodLevelResourceManagers:false] true true true 0 3 5 <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for file, want := range map[string]string{"absent": "absent: no such file", "3.ignored": "unrecognized feature gate: Novel"} {
		if _, err := readSettings(t.Context(), []string{"--config", filepath.Join(dir, file)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The container manager tells by nil that a reservation which it is to enforce is missing.
func TestAnAbsentReservationIsNil(t *testing.T) {
	s, err := readSettings(t.Context(), []string{"--kube-reserved=cpu=1", "--reserved-cpus=0"})
	if err != nil {
		t.Fatal(err)
	}
	config, err := allocatableConfig(&s.KubeletServer)
	if err != nil || config.KubeReserved != nil {
		t.Errorf("got %#v and %v, want nil", config.KubeReserved, err)
	}
}
