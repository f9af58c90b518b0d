// Package measure times rivals in turns, and prints their ratios as rows of a table.
package measure

import (
	"fmt"
	"slices"
	"time"
)

// Header starts the table.
const Header = "| case | Berth | compared with | samples | ratio | target | met |\n|---|---|---|---|---|---|---|"

// timeCap is the most time that one series gets.
const timeCap = 60 * time.Second

// A Series is the timings of one contestant.
type Series struct {
	// Sample does the work once, and returns how long the part that counts took.
	Sample func() time.Duration
	// Batch is how many samples it takes in each of its turns.
	Batch int

	samples []time.Duration
	spent   time.Duration
	capped  bool // its first sample did not end within the cap
}

// Timed returns how long a call takes.
func Timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// Whole returns a series in which all of each call counts.
func Whole(batch int, do func()) *Series {
	return &Series{Batch: batch, Sample: func() time.Duration { return Timed(do) }}
}

// Interleave gives each series a turn in each round, so that all meet the same noise. It stops early
// when another round would take one of them beyond the cap.
func Interleave(rounds int, all ...*Series) {
	for round := 1; round <= rounds; round++ {
		for _, s := range all {
			s.turn()
		}
		wouldOverrun := func(s *Series) bool { return s.spent+s.spent/time.Duration(round) > timeCap }
		if slices.ContainsFunc(all, wouldOverrun) {
			return
		}
	}
}

func (s *Series) turn() {
	done := make(chan []time.Duration, 1)
	go func() {
		samples := make([]time.Duration, s.Batch)
		for i := range samples {
			samples[i] = s.Sample()
		}
		done <- samples
	}()
	start := time.Now()
	select {
	case samples := <-done:
		s.samples = append(s.samples, samples...)
	case <-time.After(timeCap - s.spent):
		s.capped = s.samples == nil
		if s.capped {
			s.samples = []time.Duration{timeCap}
		}
	}
	s.spent += time.Since(start)
}

// A Figure is one time that stands for a series.
type Figure struct {
	Time    time.Duration
	Samples int
}

// Percentile is for a series that has had a turn.
func (s *Series) Percentile(p int) Figure {
	return Figure{slices.Sorted(slices.Values(s.samples))[len(s.samples)*p/100], len(s.samples)}
}

// Median is Percentile(50).
func (s *Series) Median() Figure { return s.Percentile(50) }

// Mean also counts what only few samples meet, such as work in the background.
func (s *Series) Mean() Figure {
	var sum time.Duration
	for _, sample := range s.samples {
		sum += sample
	}
	return Figure{sum / time.Duration(len(s.samples)), len(s.samples)}
}

// String has three digits.
func (f Figure) String() string {
	unit := time.Nanosecond
	for f.Time >= 1000*unit {
		unit *= 10
	}
	return f.Time.Round(unit).String()
}

// A Row is one result.
type Row struct {
	Case, Berth, Other, Samples, Ratio, Target string
	Met                                        bool
}

// Print writes the row to standard output.
func (r Row) Print() {
	met := "yes"
	if !r.Met {
		met = "**no**"
	}
	fmt.Printf("| %s | %s | %s | %s | %s | %s | %s |\n", r.Case, r.Berth, r.Other, r.Samples, r.Ratio, r.Target, met)
}

func times(ratio float64) string {
	if ratio < 10 {
		return fmt.Sprintf("%.2fx", ratio)
	}
	return fmt.Sprintf("%.0fx", ratio)
}

// Faster reports a case in which Berth must beat the kubelet by a factor.
func Faster(name string, berth, kubelet *Series, target float64) {
	ours := berth.Median()
	theirs := kubelet.Median()
	ratio := float64(theirs.Time) / float64(ours.Time)
	over := ""
	if kubelet.capped {
		over = "over "
	}
	Row{
		Case:    name,
		Berth:   ours.String(),
		Other:   "kubelet: " + over + theirs.String(),
		Samples: fmt.Sprintf("%d, %d", ours.Samples, theirs.Samples),
		Ratio:   over + times(ratio) + " faster",
		Target:  fmt.Sprintf("at least %vx", target),
		Met:     ratio >= target,
	}.Print()
}

// Within reports a case in which Berth may cost at most a multiple of a yardstick.
func Within(name string, ours Figure, yardstick string, theirs Figure, target float64) {
	ratio := float64(ours.Time) / float64(theirs.Time)
	Row{
		Case:    name,
		Berth:   ours.String(),
		Other:   yardstick + ": " + theirs.String(),
		Samples: fmt.Sprintf("%d, %d", ours.Samples, theirs.Samples),
		Ratio:   times(ratio),
		Target:  fmt.Sprintf("at most %vx", target),
		Met:     ratio <= target,
	}.Print()
}
