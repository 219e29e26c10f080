//go:build !noucx

package main

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

const projectRoot = "../.."

var (
	shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```(?:\n\nLook for `([^`]+)`)?")
	pageLink   = regexp.MustCompile(`\]\(([^):#]*)(?:#([\w-]+))?\)`)
	// These need a cluster, an sshd, a worker or a second terminal. Tests of their own set those up.
	needsMore = regexp.MustCompile(`(?m)^(?:kubectl|docker|kvtune serve)\b|--ssh|--kube|--pid|--multipath|inject deploy/|--hosts|://|fleet\.log`)
)

func manualPages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(projectRoot + "/docs/*.md")
	require.NoError(t, err)
	pages := map[string]string{}
	for _, path := range append(paths, projectRoot+"/README.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		pages[path] = string(text)
	}
	return pages
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manualPages(t)
	for path, text := range pages {
		for _, link := range pageLink.FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, path)
			if link[2] != "" {
				assert.Regexp(t, "(?im)^#+ `?"+strings.ReplaceAll(link[2], "-", "\\W+")+"`?$", pages[target], "%s: %s", path, link[0])
			}
		}
	}
}

// A reader types the manual's lines on decode, in a folder that holds the files that they name.
type reader struct {
	*testbed
	dir string
}

func newReader(t *testing.T) reader {
	r := reader{newTestbed(t, testlab.Open(t)).serve(), t.TempDir()}
	for _, source := range []string{projectRoot + "/docs/examples", "testdata/manual"} {
		require.NoError(t, os.CopyFS(r.dir, os.DirFS(source)))
	}
	require.NoError(t, os.Mkdir(filepath.Join(r.dir, "overlay"), 0o755))
	return r
}

// types runs lines with the test hosts' address and token, and with measurements cut short. Exit code 3 is an answer.
func (r reader) types(lines, budget string) string {
	address := r.Prefill.Address.String()
	lines = strings.NewReplacer("10.0.0.5", address, "10.0.0.1", address, "HOST", address, "KVTUNE_TOKEN=... ", "").Replace(lines)
	shell := r.Decode.Command(r.tb.Context(), "sh", "-ec", `
		kvtune() {
			case $1 in tune) set -- "$@" --budget `+budget+` ;; bench) set -- "$@" --rounds 1 --duration 20ms ;; esac
			command kvtune "$@" || [ $? = 3 ]
		}
		`+lines)
	shell.Env, shell.Dir = r.command(r.Decode).Env, r.dir
	output, err := shell.CombinedOutput()
	require.NoError(r.tb, err, "%s\n%s", lines, output)
	return string(output)
}

func TestTheManualsExamplesRun(t *testing.T) {
	testenv.Long(t)
	r, pages := newReader(t), manualPages(t)
	// The job pages go first and in order, since they save the result that the other pages read.
	for _, job := range []string{"calibrate", "deploy", "diagnose"} {
		path := projectRoot + "/docs/" + job + ".md"
		r.followsJob(t, pages[path])
		delete(pages, path)
	}
	testlab.Parallel(t) // only the job pages need a gain to show
	// The README has to work without anything that another page left behind.
	const readme = projectRoot + "/README.md"
	newcomer := reader{r.testbed, t.TempDir()}
	require.NoError(t, os.CopyFS(newcomer.dir, os.DirFS(projectRoot+"/docs/examples")))
	newcomer.triesExamples(t, pages[readme])
	delete(pages, readme)
	for _, path := range slices.Sorted(maps.Keys(pages)) {
		r.triesExamples(t, pages[path])
	}
}

// followsJob runs each step of a job page whole, and checks what the page says to look for.
func (r reader) followsJob(t *testing.T, page string) {
	steps := shellBlock.FindAllStringSubmatch(page, -1)
	require.NotEmpty(t, steps)
	for _, step := range steps {
		lines, want := step[1], step[2]
		assertValid(t, kvtuneCalls(t, lines))
		if !needsMore.MatchString(lines) {
			require.NotEmpty(t, want, "this step does not say what to look for:\n%s", lines)
			require.Contains(t, r.types(lines, "4s"), want)
		}
	}
}

// triesExamples checks the flags of each kvtune line of a page, and runs those that need nothing more.
func (r reader) triesExamples(t *testing.T, page string) {
	for _, block := range shellBlock.FindAllStringSubmatch(page, -1) {
		script := strings.NewReplacer("\\\n", "", "$RANK", "0").Replace(block[1])
		assertValid(t, kvtuneCalls(t, script))
		for line := range strings.Lines(script) {
			if len(kvtuneCalls(t, line)) > 0 && !needsMore.MatchString(line) {
				require.NoError(t, os.RemoveAll(filepath.Join(r.dir, "kvtune-fleet")))
				r.types(line, "1s")
			}
		}
	}
}
