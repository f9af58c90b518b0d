package isolation

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

const latencyName = "pm_qos_resume_latency_us"

// The file has microseconds, but for these two values.
const (
	noIdleStates = "n/a"
	anyLatency   = "0"
)

func latencyFile(cpu int) string { return fmt.Sprintf("%s/cpu%d/power/%s", cpuDir, cpu, latencyName) }

func (r *round) matchWakeLatencies(ctx context.Context) {
	var changes []change
	var owners []*pinnedPod
	isWanted := map[string]bool{}
	for i := range r.goal.pods {
		pod := &r.goal.pods[i]
		if pod.wakeLatency < 0 || !r.canServe(WakeLatency, pod) {
			continue
		}
		for cpu := range pod.cpus.All() {
			if c, exists := r.look(ctx, latencyFile(cpu)); exists {
				c.to = stricterLatency(*c.first, pod.wakeLatency)
				isWanted[c.file] = true
				changes = append(changes, c)
				owners = append(owners, pod)
			}
		}
	}
	for _, file := range r.changedFiles(cpuDir, latencyName) {
		if isWanted[file] {
			continue
		}
		if c, exists := r.look(ctx, file); exists {
			c.to = *c.first
			changes = append(changes, c)
			owners = append(owners, nil)
		}
	}
	r.apply(ctx, changes)
	hasFailed := map[*pinnedPod]bool{}
	for i, c := range changes {
		if c.err != nil && !hasFailed[owners[i]] {
			hasFailed[owners[i]] = true
			r.fail(WakeLatency, owners[i], "", c.err)
		}
	}
}

// canServe records a failure if not. The pod was then admitted before a reboot or an upgrade.
func (r *round) canServe(field Field, pod *pinnedPod) bool {
	err := r.support[field]()
	r.fail(field, pod, "", err)
	return err == nil
}

// stricterLatency keeps an administrator's lower limit.
func stricterLatency(first string, limit time.Duration) string {
	if first == noIdleStates || limit < time.Microsecond {
		return noIdleStates
	}
	if own, err := strconv.ParseInt(first, 10, 64); err == nil && first != anyLatency && own < limit.Microseconds() {
		return first
	}
	return strconv.FormatInt(limit.Microseconds(), 10)
}
