package ledger_test

import (
	"testing"

	"go.uber.org/goleak"
	"k8s.io/klog/v2"
)

const twoCPUs = "cpu=2 memory=1Gi"

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	goleak.VerifyTestMain(m)
}
