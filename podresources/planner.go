package podresources

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

type plannerService struct {
	berthv1.UnimplementedPlannerServer

	node Node

	mu       sync.Mutex // has concurrent calls share one encoding
	snapshot *ledger.Snapshot
	encoded  []byte
}

func (s *plannerService) GetView(context.Context, *berthv1.GetViewRequest) (*berthv1.GetViewResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if view := s.node.View(); view.Snapshot() != s.snapshot {
		encoded, err := view.Encode()
		if errors.Is(err, planner.ErrTooLarge) {
			return nil, status.Error(codes.ResourceExhausted, err.Error())
		}
		if err != nil {
			return nil, status.Error(codes.Internal, err.Error())
		}
		s.snapshot = view.Snapshot()
		s.encoded = encoded
	}
	return &berthv1.GetViewResponse{View: s.encoded, Revision: s.snapshot.Revision()}, nil
}
