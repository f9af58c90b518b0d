package testnode

import "fmt"

// BehindSwitch returns the path of a device. Switches 1 to 3 are on node 0, and 4 is on node 1.
// The GPU of switch n has the address 0000:n1:00.0, and its NIC's functions are 0000:n2:00.f.
func BehindSwitch(n, port, function int) string {
	return fmt.Sprintf(
		"pci0000:%d0/0000:00:0%d.0/0000:%[2]d0:00.0/0000:%[2]d0:0%[3]d.0/0000:%[2]d%[3]d:00.%d",
		8*(n/4), n, port, function,
	)
}
