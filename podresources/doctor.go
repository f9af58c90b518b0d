package podresources

import (
	"context"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/notices"
)

// WithReport lets a host add what it knows of itself to each report for berth doctor. The report comes with the
// running containers that the ledger has. complete must be safe for concurrent use.
func WithReport(complete func(context.Context, *berthv1.Report)) Option {
	return func(o *options) { o.completeReport = complete }
}

// A reloader has a configuration that may be out of date. A berth.Node is one.
type reloader interface{ ReloadError() error }

type doctorService struct {
	berthv1.UnimplementedDoctorServer

	source   Source
	complete func(context.Context, *berthv1.Report)
}

func (s doctorService) GetReport(ctx context.Context, _ *berthv1.GetReportRequest) (*berthv1.Report, error) {
	report := &berthv1.Report{}
	for _, pod := range s.source.Snapshot().Pods() {
		for _, run := range pod.Runs() {
			if run.ID != "" {
				running := &berthv1.RunningContainer{PodUid: string(run.Pod), Name: run.Name, Id: run.ID}
				report.Containers = append(report.Containers, running)
			}
		}
	}
	if node, reloads := s.source.(reloader); reloads {
		if err := node.ReloadError(); err != nil {
			report.Findings = append(report.Findings, notices.OfReloadError(err))
		}
	}
	if s.complete != nil {
		s.complete(ctx, report)
	}
	return report, nil
}
