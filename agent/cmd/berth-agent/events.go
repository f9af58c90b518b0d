package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/kubelet"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/notices"
)

// reporter makes Events of a daemon's findings.
func (c *cluster) reporter(findings func(context.Context) []*berthv1.Finding) notices.Reporter {
	return notices.Reporter{Node: c.options.node, Findings: findings, UIDOf: c.UIDOf, Send: c.createEvent}
}

// findingsOf returns what a host adds to the report for berth doctor.
func findingsOf(ctx context.Context, complete func(context.Context, *berthv1.Report)) []*berthv1.Finding {
	report := &berthv1.Report{}
	complete(ctx, report)
	return report.GetFindings()
}

// reportExit says on the Node why the daemon ends.
func (c *cluster) reportExit(ctx context.Context, cause error) {
	finding := &berthv1.Finding{Kind: "exit", Fault: true, Problem: fmt.Sprintf("%s has ended: %v", c.options.daemon(), cause)}
	if errors.Is(cause, berth.ErrInvalidConfig) || errors.Is(cause, kubelet.ErrPins) {
		finding.Kind = "configuration"
	}
	if err := c.createEvent(ctx, c.reporter(nil).NoticeOf(finding)); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot create an Event")
	}
}

func (c *cluster) createEvent(ctx context.Context, notice notices.Notice) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	namespace := cmp.Or(notice.Object.Namespace, v1.NamespaceDefault)
	now := metav1.Now()
	return c.events.CreateEvent(ctx, &v1.Event{
		ObjectMeta:          metav1.ObjectMeta{Namespace: namespace, GenerateName: c.options.daemon() + "-"},
		InvolvedObject:      notice.Object,
		Type:                v1.EventTypeWarning,
		Reason:              notice.Reason,
		Message:             notice.Message,
		Source:              v1.EventSource{Component: c.options.daemon(), Host: c.options.node},
		ReportingController: c.options.daemon(),
		ReportingInstance:   c.options.node,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	})
}
