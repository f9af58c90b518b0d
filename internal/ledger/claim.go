package ledger

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// ClaimPhase is how far a claim's drivers have got.
type ClaimPhase string

// A claim is on record before its drivers are first called, and until they have all unprepared it.
const (
	ClaimPreparing   ClaimPhase = "preparing"
	ClaimPrepared    ClaimPhase = "prepared"
	ClaimUnpreparing ClaimPhase = "unpreparing" // it has no users, and takes none
)

// Claim is a ResourceClaim's entry in the ledger. Its phase, devices and users change together, so
// that no pod can join a claim that is being torn down. The JSON names are the checkpoint's format.
type Claim struct {
	UID       types.UID  `json:"uid"`
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	Phase     ClaimPhase `json:"phase"`
	// Allocation lists the devices that the scheduler chose. It is empty after an import.
	Allocation []string      `json:"allocation,omitempty"`
	Drivers    []ClaimDriver `json:"drivers,omitempty"`
	Users      []ClaimUser   `json:"users,omitempty"`
	// LastUser is the pod whose leaving began the teardown.
	LastUser types.UID `json:"lastUser,omitempty"`
	// BootID is the boot in which the drivers last prepared it, if that is known.
	BootID string `json:"bootID,omitempty"`

	// Confirmed is set once the drivers have prepared the claim for this process.
	Confirmed bool `json:"-"`
	// Busy is set while the drivers are being called. Only that caller clears it.
	Busy bool `json:"-"`

	revision uint64
}

// ClaimDriver is one driver's part of a claim.
type ClaimDriver struct {
	Name          string        `json:"name"`
	SkipPrepare   bool          `json:"skipPrepare,omitempty"`
	SkipUnprepare bool          `json:"skipUnprepare,omitempty"`
	Devices       []ClaimDevice `json:"devices,omitempty"`
}

// ClaimDevice is a device as its driver has prepared it.
type ClaimDevice struct {
	Pool    string `json:"pool"`
	Name    string `json:"name"`
	ShareID string `json:"shareID,omitempty"`
	// Requests are those of the claim that the device serves. None means all.
	Requests   []string `json:"requests,omitempty"`
	CDIDevices []string `json:"cdiDevices,omitempty"`
}

// ClaimUser is a pod that keeps a claim from being torn down.
type ClaimUser struct {
	Pod types.UID `json:"pod"`
	// Ready is set once all the pod's claims are prepared. From then on its containers may use
	// them, and it stays a user until it is freed.
	Ready bool `json:"ready,omitempty"`
}

// ClaimRef is a container's use of a claim.
type ClaimRef struct {
	// Name is what the pod calls the claim.
	Name string `json:"name"`
	// Claim is the ResourceClaim's name. It is empty if that has yet to be made from its template.
	Claim string `json:"claim,omitempty"`
	// Request limits the use to the devices of one request.
	Request string `json:"request,omitempty"`
}

// String returns namespace/name.
func (c *Claim) String() string { return c.Namespace + "/" + c.Name }

// Clone returns a copy whose lists of drivers and users may be changed.
func (c *Claim) Clone() *Claim {
	clone := *c
	clone.Drivers, clone.Users = slices.Clone(c.Drivers), slices.Clone(c.Users)
	return &clone
}

// User returns a pod's entry among the users, or nil.
func (c *Claim) User(pod types.UID) *ClaimUser {
	if at := slices.IndexFunc(c.Users, func(u ClaimUser) bool { return u.Pod == pod }); at >= 0 {
		return &c.Users[at]
	}
	return nil
}

// Without returns a copy that the pod has left. If it was the last user, the teardown begins.
func (c *Claim) Without(pod types.UID) *Claim {
	c = c.Clone()
	if c.Users = slices.DeleteFunc(c.Users, func(u ClaimUser) bool { return u.Pod == pod }); len(c.Users) == 0 {
		c.Phase, c.LastUser, c.Confirmed = ClaimUnpreparing, pod, false
	}
	return c
}

// Pods returns the claim's users, or during its teardown its last user.
func (c *Claim) Pods() (uids []types.UID) {
	for _, user := range c.Users {
		uids = append(uids, user.Pod)
	}
	if c.LastUser != "" {
		uids = append(uids, c.LastUser)
	}
	return uids
}

// ClaimedDevice is a device that a container has through a claim.
type ClaimedDevice struct {
	Driver string
	ClaimDevice
}

// Devices returns the devices that serve a request, or all if that is empty.
func (c *Claim) Devices(request string) (devices []ClaimedDevice) {
	matches := func(name string) bool {
		parent, _, _ := strings.Cut(name, "/") // a prioritized list has subrequests
		return name == request || parent == request
	}
	for _, driver := range c.Drivers {
		for _, device := range driver.Devices {
			if request == "" || len(device.Requests) == 0 || slices.ContainsFunc(device.Requests, matches) {
				devices = append(devices, ClaimedDevice{driver.Name, device})
			}
		}
	}
	return devices
}

// Claim returns a claim in any phase, or nil.
func (s *Snapshot) Claim(uid types.UID) *Claim {
	claim, _ := s.claims.Get(uid)
	return claim
}

// Claims returns the claims of every phase, by UID.
func (s *Snapshot) Claims() []*Claim {
	return slices.SortedFunc(s.claims.Values(), func(a, b *Claim) int { return cmp.Compare(a.UID, b.UID) })
}

// ClaimsOf returns the claims that a pod uses, and those that are being torn down since it left.
func (s *Snapshot) ClaimsOf(pod types.UID) (claims []*Claim) {
	uids, _ := s.claimsOf.Get(pod)
	for _, uid := range uids {
		claims = append(claims, s.Claim(uid))
	}
	return claims
}

// ClaimFor returns the claim behind a container's reference, or nil unless the pod is ready to use it.
func (s *Snapshot) ClaimFor(pod types.UID, ref ClaimRef) *Claim {
	for _, claim := range s.ClaimsOf(pod) {
		if user := claim.User(pod); claim.Name == ref.Claim && user != nil && user.Ready {
			return claim
		}
	}
	return nil
}
