package podresources

import (
	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/unixsock"
)

// Client is the stock v1 client, and those of Berth's own services, on a connection of their own.
// The first works against a kubelet too.
type Client struct {
	api.PodResourcesListerClient
	berthv1.NodeClient
	berthv1.PlannerClient
	berthv1.DoctorClient
	conn *grpc.ClientConn
}

// Dial returns a client of the socket. It connects on the first call.
func Dial(socket string) (*Client, error) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil, err
	}
	return &Client{
		PodResourcesListerClient: api.NewPodResourcesListerClient(conn),
		NodeClient:               berthv1.NewNodeClient(conn),
		PlannerClient:            berthv1.NewPlannerClient(conn),
		DoctorClient:             berthv1.NewDoctorClient(conn),
		conn:                     conn,
	}, nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }
