package planner

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/viewpb"
)

// aliases gives each name of one kind another, in the order in which it is asked for them.
type aliases struct {
	format string
	given  map[string]string
}

func newAliases(format string) *aliases { return &aliases{format, map[string]string{}} }

func (a *aliases) replace(name *string) {
	if *name != "" && a.given[*name] == "" {
		a.given[*name] = fmt.Sprintf(a.format, len(a.given)+1)
	}
	*name = a.given[*name]
}

func (a *aliases) replaceAll(names []string) {
	for i := range names {
		a.replace(&names[i])
	}
}

// Anonymized returns a view that plans alike, with made-up UIDs, device ids, and names of pods, containers,
// claims and namespaces, and made-up values in the classes' selectors. The names of resources and classes stay.
func (v *View) Anonymized() (*View, error) {
	message := encodeView(v)
	namespaces := newAliases("namespace-%d")
	namespaces.given["default"] = "default"
	values := newAliases("value-%d")
	for _, c := range message.GetPolicies().GetClasses() {
		for _, requirement := range slices.Concat(c.GetSelector().GetLabels(), c.GetSelector().GetExpressions()) {
			values.replaceAll(requirement.GetValues())
		}
		c.Namespaces = slices.Clone(c.GetNamespaces())
		namespaces.replaceAll(c.GetNamespaces())
	}
	uids, names, outside := newAliases("uid-%d"), newAliases("pod-%d"), newAliases("claim-%d")
	pools, outsideIDs := newAliases("pool-%d"), newAliases("outside-device-%d")
	for _, pod := range message.GetPods() {
		uids.replace(&pod.Uid)
		names.replace(&pod.Name)
		namespaces.replace(&pod.Namespace)
		containers := newAliases("container-%d")
		for _, c := range pod.GetContainers() {
			containers.replace(&c.Name)
			for _, device := range c.GetOutside() {
				outside.replace(&device.Name)
				outside.replace(&device.Claim)
				pools.replace(&device.Pool)
				outsideIDs.replace(&device.Id)
			}
		}
		containers.replaceAll(pod.GetRunning())
	}
	anonymizeDevices(message)
	return new(decoder).view(message)
}

// anonymizeDevices keeps the order of the ids, by which the planner chooses.
func anonymizeDevices(message *viewpb.View) {
	var groups []*viewpb.Devices
	for _, resource := range message.GetResources() {
		groups = append(groups, resource.GetDevices()...)
	}
	for _, pod := range message.GetPods() {
		for _, c := range pod.GetContainers() {
			for _, grant := range c.GetGrants() {
				groups = append(groups, grant.GetDevices()...)
			}
		}
	}
	var all []string
	for _, group := range groups {
		all = append(all, group.GetIds()...)
	}
	slices.Sort(all)
	ids := newAliases(fmt.Sprintf("device-%%0%dd", len(fmt.Sprint(len(all)))))
	ids.replaceAll(all)
	for _, group := range groups {
		ids.replaceAll(group.GetIds())
	}
}
