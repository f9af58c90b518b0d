package document

import (
	"fmt"
	"regexp"
)

// Kubernetes' parser works out every digit, so 1e-999999999 would take it for ever.
const maxQuantityLength = 100

var longExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d\d`)

func checkQuantity(text string) error {
	if len(text) > maxQuantityLength {
		return fmt.Errorf("the quantity %.20q... is beyond the limit of %d characters", text, maxQuantityLength)
	}
	if longExponent.MatchString(text) {
		return fmt.Errorf("the exponent of the quantity %q is beyond the limit of 99", text)
	}
	return nil
}
