// Package seeded makes property tests repeatable. Import it for its effect; -rapid.seed overrides it.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // registers the flag
)

func init() {
	_ = flag.Set("rapid.seed", "1")
}
