package main

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/diagnose/collect"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

type diagnoseFlags struct {
	evidence           evidenceFlags
	peer               peerFlags
	workload           workloadFlags
	linkRate, flowRate unit.Rate
	memory             string
	save               string
	minRate            unit.Rate
}

func newDiagnoseCommand() *cobra.Command {
	var f diagnoseFlags
	cmd := &cobra.Command{
		Use:   "diagnose [HOST[:PORT]]",
		Short: "Say why prefill/decode throughput is low, from env, logs, metrics, a running worker or the link",
		Long: `Say why prefill/decode throughput is low, from whatever evidence there is, in any combination.

It gives a verdict, then each cause with its evidence and its fix, then what could not be checked.
It only reads, and sends nothing to the workers but a scrape of a metrics URL that you name.
With --kube or --dstack it gathers all of that itself, from every running worker, and loads no link.
With HOST it also probes the link to kvtune serve there, which loads that link for some seconds.`,
		Example: `  kvtune diagnose --kube --save before.json
  kvtune diagnose --kube --from kv.json --before before.json
  kvtune diagnose --prefill-env p.env --decode-env d.env --decode-log decode.log
  kubectl logs decode-0 | kvtune diagnose --decode-log - --config deploy.yaml
  kvtune diagnose --decode-metrics http://10.0.0.6:8000/metrics --link-gbps 25
  kvtune diagnose --pid auto --from kv.json --save diagnosis.json`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.evidence.register(flags)
	f.peer.ends.register(flags)
	flags.Var(rateFlag(&f.linkRate), "link-gbps", "what many flows get between the hosts, as from iperf3 -P 8")
	flags.Var(rateFlag(&f.flowRate), "flow-gbps", "what one flow gets")
	flags.Var(choiceFlag(&f.memory, "cuda", "host"), "memory", "where the workers keep KV (default cuda)")
	flags.StringVar(&f.save, "save", "", "write the diagnosis and its facts to this `file`, for --from")
	flags.Var(rateFlag(&f.minRate), "min-gbps", "exit with 3 if the workers' KV rate is below this, or is not seen")
	f.peer.register(flags)
	flags.Lookup("role").Usage = "what this host is, and a --pid whose command line does not show it"
	f.workload.register(flags)
	// No workload is assumed here, so the other commands' defaults would mislead.
	for _, name := range slices.Concat(modelFlagNames, shapeFlagNames, []string{"concurrency"}) {
		flags.Lookup(name).DefValue = ""
	}
	return cmd
}

func (f *diagnoseFlags) run(cmd *cobra.Command, args []string) error {
	target, err := f.peer.ends.resolve(cmd.Flags(), f.peer.role)
	if err != nil {
		return err
	}
	f.evidence.sources.Live = target
	sources, host, err := f.evidence.resolve(args)
	switch {
	case err != nil:
		return err
	case host == "" && !f.evidence.given() && f.linkRate == 0 && f.flowRate == 0:
		return usagef("nothing to diagnose: give an env, a log, metrics, a deployment file, a --pid, a HOST, --kube or --dstack RUN")
	case host != "" && target.Given():
		return usagef("a HOST is probed from here, which says nothing of the workers' link; pass the result of kvtune probe %s with --from", target.Flags())
	case f.linkRate > 0 && f.flowRate > f.linkRate:
		return usagef("--flow-gbps is one flow's rate, and cannot be above --link-gbps")
	}
	if err := checkOutput(cmd, "save", f.save, f.evidence.files()...); err != nil {
		return err
	}
	progress := report.NewProgress(cmd.ErrOrStderr())
	sources.Role, sources.Stdin, sources.Progress, sources.Announce = f.peer.role, cmd.InOrStdin(), progress.Step, announce
	sources.Secrets = []string{os.Getenv(tokenVariable)}
	// The workers are watched before the probe, whose traffic would disturb them.
	facts, err := collect.Facts(cmd.Context(), sources)
	progress.Done()
	if err != nil {
		return err
	}
	workload, err := f.describedWorkload(facts)
	if err != nil {
		return err
	}
	if host != "" {
		probed, err := (&measurement{cmd: cmd, peer: &f.peer, host: host}).run(tune.Task{}, trial.Local{})
		if err != nil {
			return err
		}
		facts.Link = probed.Link
	}
	f.addStated(facts, workload)
	if facts.Empty() {
		return finding.WithHint(errors.New("nothing to diagnose: the files hold no message of vLLM, SGLang, NIXL, UCX or Mooncake that kvtune reads"),
			"pass a worker's whole log, from its start; UCX_LOG_LEVEL=info with UCX_LOG_FILE=stderr makes it say more")
	}
	return f.deliver(cmd, facts)
}

// addStated lays the flags over what a saved diagnosis brought.
func (f *diagnoseFlags) addStated(facts *diagnose.Facts, workload *diagnose.Workload) {
	if f.linkRate > 0 {
		facts.LinkRate = f.linkRate
	}
	if f.flowRate > 0 {
		facts.FlowRate = f.flowRate
	}
	if f.memory != "" {
		facts.HostMemory = f.memory == "host"
	}
	if workload != nil {
		facts.Workload = workload
	}
}

func (f *diagnoseFlags) deliver(cmd *cobra.Command, facts *diagnose.Facts) error {
	diagnosis := diagnose.Judge(facts)
	// The file comes first, since a reader such as head can end the program while it prints.
	var saveErr error
	if f.save != "" {
		withFacts := diagnosis
		withFacts.Facts = facts
		saveErr = result.Save(f.save, withFacts)
	}
	if err := errors.Join(saveErr, emit(cmd, diagnosis, (*report.Printer).Diagnosis)); err != nil {
		return err
	}
	return cmp.Or(gate(diagnosis.Rate, f.minRate), verdictOf(diagnosis.Findings))
}

// describedWorkload takes only what the flags give, or the workers say of themselves.
func (f *diagnoseFlags) describedWorkload(facts *diagnose.Facts) (*diagnose.Workload, error) {
	load := &f.workload
	typed := load.given()
	if !typed && facts.Workload != nil {
		return nil, nil // a saved diagnosis has its own
	}
	read, unsized := worker.WorkloadOf(facts.Accounts())
	if read.Warnings = nil; unsized == nil {
		unsized = load.fill(load.set, read)
	}
	if load.needsModel() {
		unsized = cmp.Or(unsized, read.ModelError)
	}
	j, err := load.resolve()
	if err != nil && typed && (unsized == nil || !load.needsModel()) {
		return nil, err
	}
	given := func(names ...string) bool { return load.firstGiven(names) != "" }
	described := &diagnose.Workload{MaxTTFT: cmp.Or(j.MaxTTFT, load.values.MaxTTFT)}
	switch unsized = cmp.Or(unsized, err); {
	case unsized != nil:
		described.Unsized = finding.Printable(unsized.Error())
	case given("preset") || given(shapeFlagNames...) || (given("model") && given("input-tokens")):
		described.Bytes = j.Transfer.Bytes
	case given("model", "input-tokens"):
		// Half a description still says what the user has in mind, as long as the rest is not passed off as known.
		described.Bytes, described.Assumed = j.Transfer.Bytes, describeDefault(j, given("model"))
	case !typed:
		return nil, nil
	}
	if described.Bytes > 0 && j.Workload != nil {
		described.Notes = j.Workload.Notes()
		described.Stated = slices.DeleteFunc(load.stated, func(s worker.Stated) bool { return s.From == worker.FromDefault })
	}
	if given("preset", "concurrency") {
		described.Concurrency = cmp.Or(j.Concurrency, load.values.Concurrency)
	}
	if j.Workload != nil && given("preset", "shared-prefix-tokens") {
		described.SharedPrefix = &j.Workload.SharedPrefixTokens
	}
	return described, nil
}

func describeDefault(j tune.Job, modelGiven bool) string {
	if modelGiven {
		return strconv.Itoa(j.Workload.InputTokens) + " input tokens"
	}
	return "the model " + j.Workload.Model.Name
}
