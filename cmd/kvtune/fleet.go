package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/fleet"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
)

// fleetBudget is longer than a tune's, since the pairs are checked too.
const fleetBudget = time.Minute

type fleetCommand struct {
	job     jobFlags
	search  searchFlags
	control controlFlags
	outcome outcomeFlags

	hosts, rank string
	roles       fleet.Roles
	port        uint16
	wait        time.Duration
}

func newFleetCommand() *cobra.Command {
	var c fleetCommand
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Calibrate all nodes of a multi-node job",
		Long: `Run this same command on every node. The nodes find each other from dstack's variables, or from --hosts
and --rank. kvtune tunes on one fast pair, checks the result on every prefill-decode pair, and sends from all
prefill nodes into one decode node. Rank 0 prints the result, and --from reads it back from that rank's log.`,
		Example: `  kvtune fleet init dstack service.dstack.yml    # writes a task that runs the next line
  kvtune fleet --prefill 1,2 --decode 3-4 --model Qwen3-8B
  KVTUNE_TOKEN=$SECRET kvtune fleet --hosts 10.0.0.5,10.0.0.6,10.0.0.7 --rank 0
  dstack logs kvtune-fleet > fleet.log && kvtune env --from fleet.log`,
		RunE: c.run,
	}
	c.register(cmd.Flags())
	cmd.AddCommand(newFleetInitCommand())
	return cmd
}

func (c *fleetCommand) register(flags *pflag.FlagSet) {
	c.job.register(flags)
	c.search.register(flags)
	c.control.register(flags)
	c.outcome.register(flags)
	registerDetails(flags)
	c.search.options.Budget, flags.Lookup("budget").DefValue = fleetBudget, fleetBudget.String()
	flags.Lookup("budget").Usage = "the time that the run may take once the nodes have started; a large fleet is sampled within it" + longerWithMultipath
	flags.Lookup("min-gbps").Usage = "exit with 3 if any pair's rate is below this"
	flags.StringVar(&c.hosts, "hosts", "", "every node as HOST or HOST:PORT, in a `list` by rank (default DSTACK_NODES_IPS)")
	flags.StringVar(&c.rank, "rank", "", "this node's `place` among the hosts, from 0 (default DSTACK_NODE_RANK, then JOB_COMPLETION_INDEX)")
	flags.Var(ranksFlag{&c.roles.Prefill}, "prefill", "the prefill nodes, such as 1,2 or 1-4 (default: the first half of those with a GPU)")
	flags.Var(ranksFlag{&c.roles.Decode}, "decode", "the decode nodes (default: the other nodes with a GPU)")
	flags.Uint16Var(&c.port, "port", agent.DefaultPort, "the port on which each node listens")
	flags.DurationVar(&c.wait, "wait", fleet.DefaultWait, "how long to wait for nodes that start late")
}

// A ranksFlag adds to its list each time that it is given.
type ranksFlag struct{ target *[]int }

func (ranksFlag) Type() string   { return "ranks" }
func (ranksFlag) String() string { return "" }

func (f ranksFlag) Set(text string) error {
	ranks, err := fleet.ParseRanks(text)
	*f.target = slices.Compact(slices.Sorted(slices.Values(append(ranks, *f.target...))))
	return err
}

// plan reads the flags that are the same on every node.
func (c *fleetCommand) plan() (config fleet.Config, err error) {
	config = fleet.Config{Roles: c.roles, Wait: c.wait}
	if config.Search, err = c.search.resolve(&c.job); err != nil {
		return config, err
	}
	switch {
	case config.Search.Budget > fleet.MaxBudget:
		return config, usagef("--budget must be at most %s", fleet.MaxBudget)
	case c.wait < time.Second || c.wait > fleet.MaxBudget:
		return config, usagef("--wait must be from 1s to %s", fleet.MaxBudget)
	case c.port == 0:
		return config, usagef("--port must be from 1 to 65535")
	}
	if config.Job, err = c.job.resolve(); err != nil {
		return config, err
	}
	return config, tune.CheckPorts(c.control.ports, config.Job.Transfer, c.job.local.Multipath.Wanted)
}

func (c *fleetCommand) run(cmd *cobra.Command, args []string) error {
	if _, err := c.job.configure(cmd, args, 0); err != nil {
		return err
	}
	config, err := c.plan()
	if err != nil {
		return err
	}
	if config.Roster, err = fleet.NewRoster(c.hosts, c.rank, int(c.port), os.Getenv); err == nil {
		err = fleet.CheckRoles(c.roles, len(config.Roster.Hosts))
	}
	if err != nil {
		return usageError{err}
	}
	if config.Roster.Rank == 0 {
		if err := c.outcome.check(cmd, c.job.config.files...); err != nil {
			return err
		}
	}
	if config.Agent, err = c.agentConfig(cmd); err != nil {
		return err
	}
	// A job runs on a pseudo-terminal, and its log is no place for a line that rewrites itself.
	config.Progress = report.NewProgress(struct{ io.Writer }{cmd.ErrOrStderr()}).Step
	r, err := fleet.Run(cmd.Context(), config)
	if err != nil {
		return err
	}
	if r == nil {
		return emit(cmd, followerDone{result.HeaderOf("fleet"), config.Roster.Rank}, func(*report.Printer, followerDone) {
			logrus.Info("done; the result is in the log of rank 0")
		})
	}
	return c.deliver(cmd, r)
}

// followerDone is the document of every rank but 0.
type followerDone struct {
	result.Header
	Rank int `json:"rank"`
}

func (c *fleetCommand) agentConfig(cmd *cobra.Command) (agent.Config, error) {
	token, err := c.control.token()
	if err != nil {
		return agent.Config{}, err
	}
	if token == "" {
		if token = fleet.RunID(os.Getenv); token == "" {
			return agent.Config{}, usageError{finding.WithHint(errors.New("no token was given, and there is no run id to stand in"),
				"set %s or --token-file to the same secret on every node", tokenVariable)}
		}
		logrus.Warnf("%s is not set, so the run id is the token; that is no real secret, since anyone who can list the run knows it", tokenVariable)
	}
	local, err := c.job.local.Resolve(cmd.Context(), trial.Libraries{})
	if err != nil {
		return agent.Config{}, err
	}
	return c.control.config(token, local)
}

// deliver prints the record first, so that the advice is what ends the log.
func (c *fleetCommand) deliver(cmd *cobra.Command, r *result.Result) error {
	c.outcome.describe(cmd, r, nil)
	record, err := result.Record(r.Essentials())
	if err != nil {
		return err
	}
	log := cmd.OutOrStdout()
	if wantsJSON(cmd) {
		log = cmd.ErrOrStderr()
	}
	fmt.Fprintf(log, "These lines hold the recommendation, so that --from can read this log:\n%s\n", record)
	var slowest unit.Rate
	if len(r.Pairs) > 0 {
		slowest = slices.MinFunc(r.Pairs, func(a, b result.Pair) int { return cmp.Compare(a.Rate, b.Rate) }).Rate
	}
	return c.outcome.deliver(cmd, r, slowest, report.Fleet)
}
