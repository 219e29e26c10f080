package live

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/worker"
)

// A dstackJob is one replica of a service, as `dstack run get --json` prints it.
type dstackJob struct {
	Spec struct {
		Replica     int               `json:"replica_num"`
		Job         int               `json:"job_num"`
		Group       string            `json:"replica_group"`
		Image       string            `json:"image_name"`
		Commands    []string          `json:"commands"`
		Env         map[string]string `json:"env"`
		ServicePort uint16            `json:"service_port"`
	} `json:"job_spec"`
	// Submissions are its starts, the present one last. One that did not fail was scaled down or replaced.
	Submissions []struct {
		Status     string `json:"status"`
		Reason     string `json:"termination_reason"`
		ExitStatus *int   `json:"exit_status"`
		FinishedAt string `json:"finished_at"`
		Host       struct {
			Instance   string `json:"instance_id"`
			InternalIP string `json:"internal_ip"`
		} `json:"job_provisioning_data"`
	} `json:"job_submissions"`

	run string
	ssh SSH
}

func (d *Deployment) findJobs(ctx context.Context) error {
	name := d.target.Dstack
	d.Name = "dstack run " + name
	printed, err := output(ctx, []string{"dstack", "run", "get", name, "--json"})
	if err != nil {
		return finding.WithHint(fmt.Errorf("dstack run get %s: %w", name, err), "this needs dstack's CLI, 0.20.7 or later, and a run that dstack ps lists; DSTACK_PROJECT picks the project")
	}
	// A notice of a newer release may come first.
	if start := bytes.Index(printed, []byte("\n{")); start >= 0 && printed[0] != '{' {
		printed = printed[start:]
	}
	var run struct {
		Jobs []*dstackJob `json:"jobs"`
	}
	if err := json.NewDecoder(bytes.NewReader(printed)).Decode(&run); err != nil {
		return fmt.Errorf("dstack printed something other than a run: %w", err)
	}
	var replicas []*Replica
	for _, job := range run.Jobs {
		if job == nil || len(job.Submissions) == 0 {
			continue
		}
		job.run, job.ssh = name, d.target.SSH
		r := job.replica()
		if status := job.Submissions[len(job.Submissions)-1].Status; slices.Contains([]string{"terminated", "aborted", "done"}, status) || (status == "failed" && !r.LastExit.Recent()) {
			continue
		}
		servers, routers, err := deploy.InPod(r.Name, job.asPod(), d.secrets)
		if err != nil {
			return err
		}
		d.Routers = append(d.Routers, routers...)
		if len(servers) > 0 {
			r.take(servers[0], nil, []uint16{job.Spec.ServicePort})
			replicas = append(replicas, r)
		}
	}
	d.choose(replicas)
	return nil
}

func (j *dstackJob) replica() *Replica {
	now := j.Submissions[len(j.Submissions)-1]
	r := &Replica{platform: j, ending: now.Status == "terminating", Instance: worker.Instance{
		Name: fmt.Sprintf("%s/replica-%d", j.run, j.Spec.Replica), Node: now.Host.Instance, Image: j.Spec.Image,
		Running: now.Status == "running", Ready: now.Status == "running",
	}}
	if j.Spec.Job > 0 {
		r.Name += fmt.Sprintf("/job-%d", j.Spec.Job)
	}
	r.address, _ = netip.ParseAddr(now.Host.InternalIP) // without it, the replica's own list of addresses stands in
	if !r.Running {
		r.State = now.Status
	}
	for i, s := range j.Submissions {
		if s.Status != "failed" || (s.ExitStatus == nil && i < len(j.Submissions)-1) {
			continue // one that found no capacity never ran
		}
		finished, _ := time.Parse(time.RFC3339, s.FinishedAt) // an exit at an unknown time counts as long ago
		r.LastExit = &worker.Exit{Code: *cmp.Or(s.ExitStatus, new(int)), Reason: s.Reason, Ago: ago(finished)}
		if i < len(j.Submissions)-1 {
			r.Restarts++
		}
	}
	return r
}

// asPod writes a job as a pod manifest, so that the reader of containers can read it.
// A job's own spec shows what it runs, even while its service is being updated.
func (j *dstackJob) asPod() string {
	text := func(value string) string {
		quoted, _ := json.Marshal(value) // a string always can be
		return string(quoted)
	}
	var env, command []string
	for _, name := range slices.Sorted(maps.Keys(j.Spec.Env)) {
		env = append(env, fmt.Sprintf(`{"name":%s,"value":%s}`, text(name), text(j.Spec.Env[name])))
	}
	for _, word := range j.Spec.Commands {
		command = append(command, text(word))
	}
	return fmt.Sprintf(`{"kind":"Pod","metadata":{"name":%s},"spec":{"containers":[{"name":"main","image":%s,"command":[%s],"env":[%s]}]}}`,
		text(j.Spec.Group), text(j.Spec.Image), strings.Join(command, ","), strings.Join(env, ","))
}

func (j *dstackJob) command(verb string) []string {
	return []string{"dstack", verb, "--replica", strconv.Itoa(j.Spec.Replica), "--job", strconv.Itoa(j.Spec.Job), j.run}
}

// interruptAtEOF runs a command, and interrupts it when its stdin closes, which happens however kvtune ends.
// Only on SIGINT does dstack attach take its hosts out of ssh's config again.
const interruptAtEOF = `exec 3<&0; { read -r _ <&3; kill -INT $$; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-`

var sshAlias = regexp.MustCompile("use `ssh (\\w[\\w.-]*)`")

func (j *dstackJob) attach(ctx context.Context, r *Replica) (func(), error) {
	cmd := exec.Command("sh", slices.Concat([]string{"-c", interruptAtEOF, "sh"}, j.command("attach"))...)
	// Ctrl-C is not to reach it as well, since a second signal would cut its cleaning short.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "FORCE_COLOR=") }), "COLUMNS=1000")
	printed, prints := io.Pipe()
	cmd.Stdout, cmd.Stderr = prints, prints
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // what it printed says more
		_ = prints.Close()
		close(ended)
	}()
	detach := func() {
		_ = stdin.Close()
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		<-ended
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute) // its own retries take nearly that
	defer cancel()
	defer context.AfterFunc(ctx, detach)()
	var said remote.LastLines
	defer func() { go func() { _, _ = io.Copy(io.Discard, printed) }() }()
	for lines := bufio.NewScanner(io.TeeReader(printed, &said)); lines.Scan(); {
		if match := sshAlias.FindStringSubmatch(lines.Text()); match != nil {
			r.shell = j.ssh.shell(match[1])
			r.shell.Prelude = "if [ -r /dstack/profile ]; then . /dstack/profile; fi" // a login lacks the job's env
			return detach, nil
		}
	}
	return detach, finding.WithHint(errors.New("dstack attach: "+cmp.Or(lastLine(&said), "it ended")), "check that %s works", shell.Join(j.command("attach")...))
}

func (j *dstackJob) log(previous bool) []string {
	if previous {
		return nil
	}
	return j.command("logs")
}

func (*dstackJob) pages([]uint16) []metrics.Page { return nil }

func (*dstackJob) explain(ctx context.Context, err error) error { return host{}.explain(ctx, err) }
