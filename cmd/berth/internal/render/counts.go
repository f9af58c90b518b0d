package render

import (
	"fmt"
	"io"
	"strconv"
)

// Counts say how many copies of some pods fit. The JSON names are the output of berth plan --count.
type Counts struct {
	Pods []Count `json:"pods"`
}

// Count is for one pod by itself.
type Count struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Count is nil for a pod that holds nothing, of which only the scheduler's totals limit the copies.
	Count *int `json:"count"`
	// Next is the refusal of one more.
	Next string `json:"next,omitempty"`
}

// Write has a row for each pod, and then the refusals.
func (c Counts) Write(out io.Writer) error {
	rows := [][]string{{"NAMESPACE", "POD", "COPIES THAT FIT"}}
	for _, pod := range c.Pods {
		count := "any number: it has nothing of its own"
		if pod.Count != nil {
			count = strconv.Itoa(*pod.Count)
		}
		rows = append(rows, []string{pod.Namespace, pod.Name, count})
	}
	err := table(out, "", rows)
	for _, pod := range c.Pods {
		if err == nil && pod.Next != "" {
			_, err = fmt.Fprintf(out, "\nOne more is refused: %s\n", Printable(pod.Next))
		}
	}
	return err
}
