package plugin_test

import (
	"fmt"

	"github.com/berth/berth/devicemanager/plugin"
)

// A host with a plugin watcher of its own checks each plugin that it finds, and then passes it to
// berth.Node.RegisterDevicePlugin. Any other host only sets Config.Dir; examples/deviceplugin is a whole one.
func ExampleEndpoint() {
	for _, endpoint := range []plugin.Endpoint{
		{Resource: "example.com/gpu", Socket: "/run/gpu.sock", Versions: []string{"v1beta1"}},
		{Resource: "example.com/fpga", Socket: "/run/fpga.sock", Versions: []string{"v1alpha"}},
	} {
		fmt.Println(endpoint.Resource, "is usable:", endpoint.Validate() == nil)
	}
	// Output:
	// example.com/gpu is usable: true
	// example.com/fpga is usable: false
}
