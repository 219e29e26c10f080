package main

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/fleet/jobfile"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/workload"
)

const (
	dstackTarget, kubernetesTarget = "dstack", "k8s"
	// jobWait allows for one node that has to pull an engine's image while the others have it.
	jobWait = 10 * time.Minute
)

// notForwarded are the flags of kvtune fleet that a written job sets itself, or that name a file which no node has or hands back.
var notForwarded = []string{"hosts", "rank", "prefill", "decode", "token-file", "base-env", "config", "out", "html"}

type fleetInitCommand struct {
	spec   jobfile.Spec
	dir    string
	binary string
	force  bool

	fleet     fleetCommand
	forwarded *pflag.FlagSet
	typed     map[string]string // the forwarded flags' values, as they were given
}

func newFleetInitCommand() *cobra.Command {
	c := fleetInitCommand{forwarded: pflag.NewFlagSet("fleet", pflag.ContinueOnError), typed: map[string]string{}}
	cmd := &cobra.Command{
		Use:   "init dstack|k8s [FILE...]",
		Short: "Write the dstack task or Kubernetes Job that runs kvtune fleet",
		Long: `Writes a folder with a ready task or Job, and this binary in compressed parts. From the files that deploy
the workers it copies their image, resources, fleet, number and workload. The workload and search flags go into the job.`,
		Example: `  kvtune fleet init dstack service.dstack.yml --model Qwen3-8B --input-tokens 6000
  kvtune fleet init k8s prefill.yaml decode.yaml --budget 3m
  kvtune fleet init dstack --image vllm/vllm-openai --fleet gpus --prefill-nodes 2 --decode-nodes 2`,
		Args:      cobra.MinimumNArgs(1),
		ValidArgs: []string{dstackTarget, kubernetesTarget},
		RunE:      c.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.dir, "out", "o", "kvtune-fleet", "the `folder` to write")
	flags.BoolVar(&c.force, "force", false, "replace a job that is in the folder already")
	flags.StringVar(&c.spec.Name, "name", "kvtune-fleet", "the `name` of the task or Job")
	flags.StringVar(&c.spec.Image, "image", "", "the `image` to run (default the workers')")
	flags.StringSliceVar(&c.spec.Fleets, "fleet", nil, "the dstack `fleet` to run on (default the workers')")
	flags.Var(countFlag(&c.spec.Nodes.Prefill, 1), "prefill-nodes", "how many prefill nodes to take (default the workers' fewest replicas)")
	flags.Var(countFlag(&c.spec.Nodes.Decode, 1), "decode-nodes", "how many decode nodes to take (default the workers' fewest replicas)")
	flags.StringVar(&c.spec.Secret, "token-secret", "", "take the token from the dstack secret of this `name`, or from the key token of that Kubernetes Secret (default a new token)")
	flags.StringVar(&c.binary, "binary", "", "ship this Linux build of kvtune, not the running `file`")
	flags.StringVar(&c.spec.Binary.URL, "binary-url", "", "ship nothing, and have the nodes download kvtune, or a .tar.gz of it, from this `URL`")
	flags.StringVar(&c.spec.Binary.SHA256, "binary-sha256", "", "the `checksum` of what --binary-url gives")
	cmd.MarkFlagsMutuallyExclusive("binary", "binary-url")

	c.fleet.register(c.forwarded)
	c.fleet.wait, c.forwarded.Lookup("wait").DefValue = jobWait, jobWait.String()
	c.forwarded.VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(notForwarded, flag.Name) {
			flag.Value = rememberedFlag{flag.Value, func(text string) { c.typed[flag.Name] = text }}
			flags.AddFlag(flag)
		}
	})
	return cmd
}

// A rememberedFlag reports the text that was typed, which a value's String method does not always reproduce.
type rememberedFlag struct {
	pflag.Value
	remember func(string)
}

func (f rememberedFlag) Set(text string) error {
	f.remember(text)
	return f.Value.Set(text)
}

func (c *fleetInitCommand) run(cmd *cobra.Command, args []string) error {
	target := strings.ToLower(args[0])
	write := map[string]func(jobfile.Spec) (*jobfile.Job, error){dstackTarget: jobfile.Dstack, kubernetesTarget: jobfile.Kubernetes}[target]
	switch {
	case write == nil:
		return usagef("want dstack or k8s, not %q", args[0])
	case c.spec.Binary.SHA256 != "" && c.spec.Binary.URL == "":
		return usagef("--binary-sha256 goes with --binary-url")
	case c.spec.Fleets != nil && target != dstackTarget:
		return usagef("--fleet is for dstack")
	}
	servers, _, err := deploy.Find(args[1:], cmd.InOrStdin())
	if err != nil {
		return err
	}
	if c.spec.Workers, err = jobfile.WorkersAmong(servers); err != nil {
		return err
	}
	if err := c.spec.Check(); err != nil {
		return usageError{err}
	}
	if err := c.forward(servers); err != nil {
		return err
	}
	if err := c.spec.Binary.Load(c.binary); err != nil {
		return err
	}
	job, err := write(c.spec)
	if err != nil {
		return err
	}
	if err := c.save(cmd, job, args[1:]); err != nil {
		return err
	}
	for _, warning := range job.Warnings {
		logrus.Warn(warning)
	}
	written := report.FleetJob{Header: result.HeaderOf("fleet init"), Files: job.Paths(c.dir), Nodes: job.Nodes, Next: job.NextSteps(c.dir)}
	return emit(cmd, written, report.FleetInit)
}

// forward gives the job its flags. They are checked here, and not minutes later on machines that cost money.
func (c *fleetInitCommand) forward(servers []*deploy.Server) error {
	if err := c.takeWorkload(deploy.WorkersOf(servers, new(redact.Redactor))); err != nil {
		return err
	}
	config, err := c.fleet.plan()
	if err != nil {
		return err
	}
	if c.typed["preset"] != "" {
		if err := jobfile.ExpandPreset(c.typed, *config.Job.Workload); err != nil {
			return err
		}
	}
	if c.typed["from-log"] != "" {
		return usagef("a job cannot read --from-log; give its figures with --descriptors and --descriptor-size")
	}
	if c.typed["model"] != "" {
		if c.typed["model"], err = c.spec.ShipModel(c.typed["model"], config.Job.Workload.Model); errors.Is(err, jobfile.ErrOnlyCached) {
			return usageError{err}
		} else if err != nil {
			return err
		}
	}
	c.typed["wait"], c.spec.Multipath = config.Wait.String(), c.fleet.job.local.Multipath.Wanted
	c.forwarded.VisitAll(func(flag *pflag.Flag) {
		if text, given := c.typed[flag.Name]; given {
			if flag.NoOptDefVal != "" {
				c.spec.Flags = append(c.spec.Flags, "--"+flag.Name+"="+text)
			} else {
				c.spec.Flags = append(c.spec.Flags, "--"+flag.Name, text)
			}
		}
	})
	c.spec.Duration = jobfile.TimeLimit(config.Wait, config.Search.Budget)
	return nil
}

// takeWorkload fills in the flags from the workers' files, as --config does.
func (c *fleetInitCommand) takeWorkload(workers unit.PerRole[[]worker.Worker]) error {
	if err := worker.CheckBackend(workers); err != nil {
		logrus.Warnf("%v; %s", err, finding.Hint(err))
	}
	load := &c.fleet.job.workload
	read, err := worker.WorkloadOf(workers)
	switch {
	case err != nil:
		return err
	case read.Model != nil || !load.needsModel():
	case read.ModelError == nil:
		logrus.Warn("the job replays the default workload; --model and --input-tokens, or --preset, give yours")
	case load.firstGiven(modelFlagNames) != "":
		return workload.ModelMissing(read.ModelError)
	default:
		logrus.Warnf("%v; so the job replays a bare shape and no model, unless you give --model", read.ModelError)
		err = c.forwarded.Set("descriptors", strconv.Itoa(workload.DefaultDescriptors))
	}
	return cmp.Or(err, load.fill(c.forwarded, read))
}

// save refuses to replace a file of the user's before it writes anything.
func (c *fleetInitCommand) save(cmd *cobra.Command, job *jobfile.Job, inputs []string) error {
	if err := job.CheckAbsent(c.dir); err != nil && !c.force {
		return finding.WithHint(err, "--force replaces it, and --out names another folder")
	}
	return job.Write(c.dir, func(path string) error { return checkOutput(cmd, "out", path, inputs...) })
}
