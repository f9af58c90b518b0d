//go:build release

package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

const (
	module   = "github.com/berth/berth"
	checkout = "../.."
)

func read(t *testing.T, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	expect.NoError(t, err)
	return string(text)
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	expect.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// A user has set git and Go up as the README says, with a local repository that has the working tree's files.
type user struct {
	env         []string
	bin, commit string
}

func newUser(t *testing.T) *user {
	t.Helper()
	u, repository := &user{bin: t.TempDir()}, t.TempDir()
	git := []string{"--git-dir", repository, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"}
	u.run(t, repository, "git", "init", "--bare", "--initial-branch", "main")
	u.run(t, checkout, "git", append(git, "add", "--all")...)
	u.run(t, checkout, "git", append(git, "commit", "--message", "The working tree")...)
	u.commit = u.run(t, repository, "git", "rev-parse", "main")

	// The module cache is the user's own, so that this commit stays out of the real one, which serves it.
	setting := func(name string) string { return u.run(t, ".", "go", "env", name) }
	u.env = []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GOPRIVATE=" + module, "GOBIN=" + u.bin, "GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw " + setting("GOFLAGS"),
		"GOPROXY=file://" + setting("GOMODCACHE") + "/cache/download," + setting("GOPROXY"),
	}
	return u
}

func (u *user) run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), u.env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, &stderr, out)
	}
	return strings.TrimSpace(string(out))
}

// versions returns the build list of the module in dir, after its replacements.
func (u *user) versions(t *testing.T, dir string) map[string]string {
	t.Helper()
	versions := map[string]string{}
	for line := range strings.Lines(u.run(t, dir, "go", "list", "-m", "-e", "-f", "{{.Path}} {{with .Replace}}{{.Version}}{{else}}{{.Version}}{{end}}", "all")) {
		path, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		versions[path] = version
	}
	return versions
}
