package scheduler

import (
	"slices"

	configv1 "k8s.io/kube-scheduler/config/v1"
)

// scoreWeight outweighs NodeResourcesFit and NodeResourcesBalancedAllocation, which spread what this plugin packs.
const scoreWeight = 5

// Enable adds the plugin to a profile, unless that disables it by name under multiPoint. It keeps a weight that
// the profile gives. The plugin must come before DefaultPreemption, DefaultBinder, and the Reserve of DynamicResources,
// and is put there.
func Enable(profile *configv1.KubeSchedulerProfile) {
	if profile.Plugins == nil {
		profile.Plugins = &configv1.Plugins{}
	}
	plugins := profile.Plugins
	isThis := func(p configv1.Plugin) bool { return p.Name == Name }
	if slices.ContainsFunc(plugins.MultiPoint.Disabled, isThis) {
		return
	}
	if !slices.ContainsFunc(plugins.MultiPoint.Enabled, isThis) {
		own := configv1.Plugin{Name: Name, Weight: new(int32(scoreWeight))}
		plugins.MultiPoint.Enabled = append(plugins.MultiPoint.Enabled, own)
	}
	for _, point := range []*configv1.PluginSet{&plugins.PostFilter, &plugins.Bind} {
		if !slices.ContainsFunc(slices.Concat(point.Enabled, point.Disabled), isThis) {
			point.Enabled = slices.Insert(point.Enabled, 0, configv1.Plugin{Name: Name})
		}
	}
	// In any other order, the stock plugin would reserve one set of devices and bind another.
	if reserve := &plugins.Reserve; !slices.ContainsFunc(reserve.Disabled, isThis) {
		reserve.Enabled = slices.Insert(slices.DeleteFunc(reserve.Enabled, isThis), 0, configv1.Plugin{Name: Name})
	}
}
