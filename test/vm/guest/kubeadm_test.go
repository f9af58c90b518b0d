//go:build vm

package guest

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
)

// These are the example names of the getting-started page.
const (
	exampleNode     = "node-1"
	exampleRegistry = "registry.example.com/berth"
)

// startUnit runs a daemon under systemd. $PKI in its flags stands for kubeadm's folder of certificates.
func startUnit(t *testing.T, program, flags string) {
	t.Helper()
	args := []string{"--unit", program, "-p", "Restart=always", "-p", "StandardError=append:/out/" + program + ".log", program}
	mustRun(t, "systemd-run", append(args, strings.Fields(strings.ReplaceAll(flags, "$PKI", "/etc/kubernetes/pki"))...)...)
}

// startControlPlane has kubeadm's certificates, authorizers and admission plugins.
func startControlPlane(t *testing.T, moreControllers ...string) {
	t.Helper()
	write(t, "/run/tokens.csv", adminToken+",admin,admin,system:masters\n")
	// This does kube-proxy's work for the one Service that there is.
	for _, chain := range []string{"OUTPUT", "PREROUTING"} {
		mustRun(t, "iptables", strings.Fields("-t nat -A "+chain+" -d 10.96.0.1 -p tcp --dport 443 -j DNAT --to 192.0.2.1:6443")...)
	}
	startUnit(t, "etcd", "--data-dir /var/lib/etcd --log-level error")
	startUnit(t, "kube-apiserver", `--etcd-servers http://127.0.0.1:2379 --advertise-address 192.0.2.1
		--service-cluster-ip-range 10.96.0.0/12 --token-auth-file /run/tokens.csv
		--authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction
		--client-ca-file $PKI/ca.crt --tls-cert-file $PKI/apiserver.crt --tls-private-key-file $PKI/apiserver.key
		--requestheader-client-ca-file $PKI/front-proxy-ca.crt --requestheader-allowed-names front-proxy-client
		--requestheader-username-headers X-Remote-User
		--kubelet-client-certificate $PKI/apiserver-kubelet-client.crt --kubelet-client-key $PKI/apiserver-kubelet-client.key
		--kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc
		--service-account-key-file $PKI/sa.pub --service-account-signing-key-file $PKI/sa.key`)
	eventually(t, func() error {
		_, err := call(t.Context(), http.MethodGet, apiServer+"/readyz", nil)
		return err
	})
	// The API server's certificate for the kubelet is in this group.
	mustShell(t, `kubectl get clusterrolebinding kubeadm:cluster-admins ||
		kubectl create clusterrolebinding kubeadm:cluster-admins --clusterrole cluster-admin --group kubeadm:cluster-admins`)
	// The other controllers have nothing to do here, and are slow to start.
	controllers := []string{
		"daemonset", "deployment", "replicaset", "garbagecollector", "nodelifecycle", "serviceaccount", "root-ca-cert-publisher",
	}
	controllers = append(controllers, moreControllers...)
	startUnit(t, "kube-controller-manager", `--kubeconfig /etc/kubernetes/controller-manager.conf --leader-elect=false
		--secure-port 0 --use-service-account-credentials --root-ca-file $PKI/ca.crt --service-account-private-key-file $PKI/sa.key
		--controllers `+strings.Join(controllers, ","))
	startUnit(t, "kube-scheduler", "--kubeconfig /etc/kubernetes/scheduler.conf --leader-elect=false --secure-port 0")
}

// startCluster returns once the node takes pods.
func startCluster(t *testing.T, moreControllers ...string) {
	t.Helper()
	expect.NoError(t, errors.Join(os.RemoveAll(probeDir), os.Mkdir(probeDir, 0o755))) // it is from before a reboot
	mustRun(t, "systemctl", "start", "containerd")
	startControlPlane(t, moreControllers...)
	startUnit(t, "kubelet", `--kubeconfig /etc/kubernetes/kubelet.conf --config /etc/e2e/like-kubeadm.yaml
		--hostname-override `+exampleNode+` --node-ip 192.0.2.1 --housekeeping-interval 50s`)
	eventually(t, func() error {
		node, nodeErr := get[v1.Node](t.Context(), apiServer+"/api/v1/nodes/"+exampleNode)
		_, accountErr := get[v1.ServiceAccount](t.Context(), apiServer+"/api/v1/namespaces/default/serviceaccounts/default")
		return errors.Join(nodeErr, accountErr, want("the node's taints", len(node.Spec.Taints), 0))
	})
	t.Log(versionOf(t, "containerd"), versionOf(t, "kubelet"), versionOf(t, "kube-apiserver"))
}

// loadShippedImages stands in for "make push" and the node's pulls.
func loadShippedImages(t *testing.T) {
	t.Helper()
	mustRun(t, "systemctl", "start", "containerd")
	for _, name := range []string{"pause", "busybox", "berth-agent", "berth-scheduler"} {
		file := "/etc/e2e/images/" + name + ".tar"
		mustRun(t, "ctr", "-n", "k8s.io", "images", "import", "--local", "--base-name", exampleRegistry+"/"+name, file)
	}
	loadProbeImage(t)
}

// runProbePod leaves the node to kube-scheduler, and waits for the pod's start.
func runProbePod(t *testing.T, name, container string) {
	t.Helper()
	pod := probePod(name, container)
	pod.Spec.NodeName = ""
	createPod(t, pod)
	atStart(t, name+".c0")
}
