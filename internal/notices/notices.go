// Package notices turns a host's findings into Kubernetes Events. docs/incidents.md lists their reasons.
package notices

import (
	"context"
	"strings"
	"time"
	"unicode"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/clip"
)

const (
	// interval is also how long a finding must last. Those of a daemon that is just starting do not.
	interval = 5 * time.Second
	// faultInterval keeps a lasting fault of the node in sight. The API server drops an Event after an hour.
	faultInterval = 30 * time.Minute
	// retryInterval is for an Event that could not be created, and for a fault of the node whose text keeps changing.
	retryInterval = time.Minute
	// maxMessage is the limit of events.k8s.io, in bytes.
	maxMessage = 1024
)

// The reasons of the Events.
const (
	refused          = "BerthRefused"
	unpinned         = "BerthUnpinned"
	misaligned       = "BerthMisaligned"
	badConfiguration = "BerthBadConfiguration"
	fault            = "BerthFault"
)

func reasonOf(kind string) string {
	switch kind {
	case "refused", "needless-refusal", "resize":
		return refused
	case "unpinned", "pinned-late":
		return unpinned
	case "misaligned", "split-numa", "split-cores", "far-from-devices", "conflict":
		return misaligned
	case "configuration", "classes", "kubelet-config", "kubelet-policies", "required-plugin":
		return badConfiguration
	default:
		return fault
	}
}

// isLimitOfKernel is true for what a node cannot do at all. That gets no Event, since most nodes have such a limit.
func isLimitOfKernel(finding *berthv1.Finding) bool {
	kind := finding.GetKind()
	return !finding.GetFault() && (kind == "isolation" || kind == "interrupts")
}

// A Notice is the content of a warning Event.
type Notice struct {
	Object          v1.ObjectReference
	Reason, Message string
}

// Reporter sends a notice for each new finding.
type Reporter struct {
	// Node is its name in the cluster.
	Node     string
	Findings func(context.Context) []*berthv1.Finding
	// UIDOf returns the UID under which a pod runs, or none if the pod is gone.
	UIDOf func(types.NamespacedName) types.UID
	Send  func(context.Context, Notice) error
}

// A topic has at most one notice at a time.
type topic struct {
	kind, subject string
	pod           types.UID
}

// A record is about a topic that the last look has found.
type record struct {
	// message is that of the last try, or empty if that has failed.
	message string
	triedAt time.Time
}

// Run returns when ctx ends. It tries again after a failure, for as long as the finding lasts.
func (r Reporter) Run(ctx context.Context) {
	var records map[topic]record
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		records = r.look(ctx, records)
	}
}

func (r Reporter) look(ctx context.Context, before map[topic]record) map[topic]record {
	records := map[topic]record{}
	for _, finding := range r.Findings(ctx) {
		if isLimitOfKernel(finding) {
			continue
		}
		notice := r.NoticeOf(finding)
		about := topic{kind: finding.GetKind(), subject: finding.GetSubject(), pod: notice.Object.UID}
		if _, isRepeat := records[about]; isRepeat {
			continue
		}
		last, hasLasted := before[about]
		records[about] = last
		if hasLasted && last.isDue(finding, notice) {
			records[about] = r.send(ctx, notice)
		}
	}
	return records
}

func (r Reporter) send(ctx context.Context, notice Notice) record {
	if err := r.Send(ctx, notice); err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot create an Event", "cause", err)
		return record{triedAt: time.Now()}
	}
	return record{message: notice.Message, triedAt: time.Now()}
}

func (last record) isDue(finding *berthv1.Finding, notice Notice) bool {
	isNodeFault := finding.GetFault() && finding.GetSubject() == ""
	if last.message == "" || isNodeFault && notice.Message != last.message {
		return time.Since(last.triedAt) >= retryInterval
	}
	return isNodeFault && time.Since(last.triedAt) >= faultInterval
}

// NoticeOf puts a finding on its pod, or on the node if it has no pod or the pod is gone.
func (r Reporter) NoticeOf(finding *berthv1.Finding) Notice {
	// As in the kubelet's Events, a node's UID is its name.
	object := v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: r.Node, UID: types.UID(r.Node)}
	message := finding.GetProblem()
	if subject := finding.GetSubject(); subject != "" {
		message = subject + ": " + message
		namespace, rest, _ := strings.Cut(subject, "/")
		name, _, _ := strings.Cut(rest, "/")
		if uid := r.UIDOf(types.NamespacedName{Namespace: namespace, Name: name}); uid != "" {
			object = v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: uid}
		}
	}
	if advice := finding.GetAdvice(); advice != "" {
		message += ". What to do: " + advice
	}
	message = clip.Text(strings.Map(printable, message), maxMessage)
	return Notice{Object: object, Reason: reasonOf(finding.GetKind()), Message: message}
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
