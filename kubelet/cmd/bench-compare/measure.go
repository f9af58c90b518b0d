package main

import (
	"fmt"
	"slices"
	"time"
)

// kubeletCap is the most time that the kubelet gets for one case.
const kubeletCap = 30 * time.Second

// A series is the timings of one contestant.
type series struct {
	// sample does the work once, and returns how long the part that counts took.
	sample func() time.Duration
	// batch is how many samples it takes in each of its turns.
	batch   int
	samples []time.Duration
	spent   time.Duration
	capped  bool // its first sample did not end within the cap
}

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

func whole(batch int, do func()) *series {
	return &series{batch: batch, sample: func() time.Duration { return timed(do) }}
}

// interleave gives each series a turn in each round, so that all meet the same noise. It stops early
// when another round would take one of them beyond the cap.
func interleave(rounds int, all ...*series) {
	for round := 1; round <= rounds; round++ {
		for _, s := range all {
			s.turn()
		}
		if slices.ContainsFunc(all, func(s *series) bool { return s.spent+s.spent/time.Duration(round) > kubeletCap }) {
			return
		}
	}
}

func (s *series) turn() {
	done := make(chan []time.Duration, 1)
	go func() {
		samples := make([]time.Duration, s.batch)
		for i := range samples {
			samples[i] = s.sample()
		}
		done <- samples
	}()
	start := time.Now()
	select {
	case samples := <-done:
		s.samples = append(s.samples, samples...)
	case <-time.After(kubeletCap - s.spent):
		if s.capped = s.samples == nil; s.capped {
			s.samples = []time.Duration{kubeletCap}
		}
	}
	s.spent += time.Since(start)
}

func (s *series) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s.samples))[len(s.samples)*p/100]
}

func (s *series) median() time.Duration { return s.percentile(50) }

func short(d time.Duration) string {
	unit := time.Nanosecond
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}

func row(name, ours, theirs, ratio, target string, met bool) {
	fmt.Printf("| %s | %s | %s | %s | %s | %s |\n", name, ours, theirs, ratio, target, map[bool]string{true: "yes", false: "**no**"}[met])
}

func times(ratio float64) string {
	if ratio < 10 {
		return fmt.Sprintf("%.2fx", ratio)
	}
	return fmt.Sprintf("%.0fx", ratio)
}

// faster reports a case in which Berth must beat the kubelet by a factor.
func faster(name string, berth, kubelet *series, target float64) {
	ratio, over := float64(kubelet.median())/float64(berth.median()), ""
	if kubelet.capped {
		over = "over "
	}
	row(name, short(berth.median()), "kubelet: "+over+short(kubelet.median()), over+times(ratio)+" faster", fmt.Sprintf("at least %vx", target), ratio >= target)
}

// within reports a case in which Berth may cost at most a multiple of a yardstick.
func within(name string, ours time.Duration, yardstick string, theirs time.Duration, target float64) {
	ratio := float64(ours) / float64(theirs)
	row(name, short(ours), yardstick+": "+short(theirs), times(ratio), fmt.Sprintf("at most %vx", target), ratio <= target)
}
