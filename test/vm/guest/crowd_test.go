//go:build vm

package guest

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
)

const (
	crowdSize      = 30
	startingAtOnce = 4
	churns         = 3
)

// TestCrowd has the agent move many containers at once, on the containerd that the host has put in /out.
func TestCrowd(t *testing.T) {
	installPrograms(t)
	c := &cluster{containerd: startContainerd(t), pinned: census{}}
	loadProbeImage(t)
	defer savePodLogs()
	inOrder(t, step{"the agent starts", c.deploy}, step{"a crowd comes", c.gather}, step{"pinned pods come and go", c.churn})
}

func crowdMember(i int) string { return fmt.Sprint("shared-", i) }

func (c *cluster) gather(t *testing.T) {
	for i := range crowdSize {
		createPod(t, probePod(crowdMember(i), ""))
		if i >= startingAtOnce {
			atStart(t, crowdMember(i-startingAtOnce)+".c0")
		}
	}
	c.awaitCrowd(t)
}

// churn has each pinned pod come while the last one goes.
func (c *cluster) churn(t *testing.T) {
	var last string
	for i := range churns {
		name := fmt.Sprint("pinned-", i)
		createPod(t, probePod(name, small))
		if last != "" {
			deletePod(t, last)
			delete(c.pinned, last+".c0")
		}
		c.expectPinned(t, name+".c0", 2)
		c.awaitCrowd(t)
		last = name
	}
	deletePod(t, last)
	clear(c.pinned)
	c.awaitCrowd(t)
	expect.NoError(t, agentHealth(t))
}

var allowedCPUs = regexp.MustCompile(`Cpus_allowed_list:\s*(\S+)`)

// awaitCrowd asks the kernel, since waking each container would take long.
func (c *cluster) awaitCrowd(t *testing.T) {
	t.Helper()
	pool := allCPUs
	for _, pinned := range c.pinned {
		pool = pool.Difference(pinned.cpus)
	}
	for i := range crowdSize {
		status := fmt.Sprintf("/proc/%d/status", atStart(t, crowdMember(i)+".c0").pid)
		eventually(t, func() error {
			match := allowedCPUs.FindStringSubmatch(read(status))
			if match == nil {
				return errors.New(crowdMember(i) + " has exited")
			}
			cpus, err := cpuset.Parse(match[1])
			return errors.Join(err, want("the CPUs of "+crowdMember(i), cpus.String(), pool.String()))
		})
	}
	c.pinned.verify(t)
}
