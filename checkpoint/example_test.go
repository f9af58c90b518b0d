package checkpoint_test

import (
	"errors"
	"fmt"
	"os"

	"github.com/berth/berth/checkpoint"
)

func Example() {
	dir, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	log, stored, err := checkpoint.Open(nil, dir)
	if err != nil {
		panic(err)
	}
	defer log.Close()

	records := stored.Records
	for _, record := range []string{`{"put":"a"}`, `{"put":"b"}`} {
		records = append(records, []byte(record))
		// A snapshot says all that is still true, and so is the time to leave out what is not.
		if err = log.Append([]byte(record), true); errors.Is(err, checkpoint.ErrNeedsSnapshot) {
			err = log.Snapshot(records)
		}
		if err != nil {
			panic(err)
		}
	}
	stored, err = checkpoint.Read(dir)
	fmt.Printf("%s %v\n", stored.Records, err)
	// Output: [{"put":"a"} {"put":"b"}] <nil>
}
