package plugins_test

import (
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
)

const (
	gpu     = "example.com/gpu"
	nic     = "example.com/nic"
	twoCPUs = "cpu=2 memory=1Gi"
	withGPU = twoCPUs + " " + gpu + "=1"
	onePair = gpu + "=1 " + nic + "=1"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	goleak.VerifyTestMain(m)
}

// allDevices returns the GPUs and then the NICs of the container c0.
func allDevices(grant berth.Grant) string {
	devices := grant.Container("c0").Devices
	return strings.Join(slices.Concat(devices[gpu], devices[nic]), " ")
}
