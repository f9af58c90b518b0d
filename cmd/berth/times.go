package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
)

// timeFlag needs the word `time` in the usage, in backquotes, from which the help takes the name of the value.
func timeFlag(cmd *cobra.Command, value *time.Time, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		*value, err = parseTime(text, time.Now())
		return err
	})
}

var layoutsWithDate = []string{
	time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly,
}

// parseTime takes a time without a zone for a local one, and one without a date for the latest that has passed.
func parseTime(text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil {
		return now.Add(-ago.Abs()), nil
	}
	for _, layout := range layoutsWithDate {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		clock, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		year, month, day := now.Date()
		t := time.Date(
			year, month, day, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), now.Location(),
		)
		if t.After(now) {
			t = t.AddDate(0, 0, -1)
		}
		return t, nil
	}
	return time.Time{}, errors.New(
		`must be such as 03:10, "2026-01-31 03:10:05", 2026-01-31T03:10:05Z, or 90m for so long ago`,
	)
}
