package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
)

const plainMachine = "coresPerCache: 4\nmemoryPerNode: 64Gi\n"

// deploymentOf has so many containers with the same fields.
func deploymentOf(name string, replicas, containers int, fields string) string {
	var list []string
	for i := range containers {
		list = append(list, fmt.Sprintf(`{"name": "c%d"%s}`, i, fields))
	}
	const form = `{"kind": "Deployment", "metadata": {"name": %q},
		"spec": {"replicas": %d, "template": {"spec": {"containers": [%s]}}}}`
	return fmt.Sprintf(form, name, replicas, strings.Join(list, ","))
}

func TestPlanCopiesOnlyWhatItReadsOfATemplate(t *testing.T) {
	manifest := deploymentOf("a", 400, 1, `, "args": ["`+strings.Repeat("x", 200_000)+`"]`)
	out := expectExit(t, 0, "plan", "-f", write(t, "a.json", manifest), "--machine", write(t, "m.yaml", plainMachine))
	contains(t, out, "a-399")
}

func TestPlanNamesTheLimitOfWhatExpands(t *testing.T) {
	longName := `, "resources": {"limits": {"example.com/` + strings.Repeat("x", 100_000) + `": 1}}`
	oneByte := `, "resources": {"limits": {"cpu": "1m", "memory": 1}}`
	var sizes []string
	for i := range 17 {
		sizes = append(sizes, fmt.Sprintf("%dKi: 1", 4<<i))
	}
	longYAML := "kind: Pod\nspec:\n  containers:\n" + strings.Repeat("  - name: a\n", 250_000)
	small := deploymentOf("a", 1, 1, "")
	for _, c := range []struct{ manifest, machine, flag, want string }{
		{deploymentOf("a", 101, 1000, ""), "", "", "limit of 100000 containers"},
		{longYAML, "", "", "limit of 500000 values"},
		{deploymentOf("a", 700, 1, longName), "", "", "limit of 64 MiB"},
		{deploymentOf("a", 1, 200, oneByte), "sockets: 32", "--count", "limit of 100000 containers"},
		{small, "devices: {x.io/a: {perNode: 1}, x.io/b: {perNode: 500000}}", "", "limit of 500000 devices"},
		{small, "hugepagesPerNode: {" + strings.Join(sizes, ", ") + "}", "", "limit of 16"},
	} {
		machine := write(t, "m.yaml", plainMachine+c.machine)
		args := []string{"plan", "-f", write(t, "a.json", c.manifest), "--machine", machine}
		contains(t, expectExit(t, command.ExitBadInput, append(args, strings.Fields(c.flag)...)...), c.want)
	}
}

func TestOneInterruptEndsACommandThatWaitsForInput(t *testing.T) {
	for _, args := range [][]string{{"plan", "-f", "-"}, {"replay", "/dev/stdin"}} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
		cmd.Env = append(os.Environ(), asCommand+"=1")
		stdin, err := cmd.StdinPipe()
		expect.NoError(t, err)
		expect.NoError(t, cmd.Start())
		_, err = stdin.Write(make([]byte, 1<<20)) // more than a pipe holds, so the command is reading
		expect.NoError(t, err)
		expect.NoError(t, cmd.Process.Signal(os.Interrupt))
		giveUp := time.AfterFunc(expect.WaitBudget, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait() // the exit code says how it has ended
		giveUp.Stop()
		expect.Equal(t, cmd.ProcessState.ExitCode(), 130)
	}
}

func TestEveryFormatEscapesWhatATerminalWouldObey(t *testing.T) {
	const name = "a\u202eb\u2028\n\u0085\x7f\U000e0041'é"
	manifest := `{"kind": "Pod", "metadata": {"name": "a\u202eb\u2028\n\u0085\u007f\udb40\udc41'é"},
		"spec": {"containers": [{"name": "\u200bc"}]}}`
	args := []string{"plan", "-f", write(t, "a.json", manifest), "--machine", write(t, "m.yaml", plainMachine), "-o"}
	for _, format := range []string{"text", "json", "yaml"} {
		out := expectExit(t, 0, append(args, format)...)
		if strings.ContainsAny(out, "\u202e\u2028\u0085\x7f\U000e0041\u200b") {
			t.Errorf("%s: %q", format, out)
		}
	}
	var plan struct{ Pods []struct{ Name string } }
	expect.NoError(t, yaml.Unmarshal([]byte(expectExit(t, 0, append(args, "yaml")...)), &plan))
	expect.Equal(t, plan.Pods[0].Name, name)
}
